/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Timers for code that reads no clock: its owner says what the time is, and asks when to say so
 * again. They need no memory of their own, so starting one cannot fail.
 */
#ifndef SOFTIB_BASE_TIMER_H
#define SOFTIB_BASE_TIMER_H

#include "base/clock.h"
#include "base/util.h"

/* Stopped when it is all zeroes but for .expired. */
struct timer {
	void (*expired)(struct timer *timer);
	uint64_t at;
	/* A pairing heap. .before is the elder sibling, or the first child's parent. */
	struct timer *child, *next, *before;
};

struct timers {
	uint64_t now;
	struct timer *root;
};

/* Starts it anew if it is running. */
void timer_start(struct timers *timers, struct timer *timer, uint64_t delay);
/* Harmless if it is not running. */
void timer_stop(struct timers *timers, struct timer *timer);

/* Moves the time on, and calls those that are due, earliest first. They have stopped by then. */
void timers_run(struct timers *timers, uint64_t now);

static inline bool timer_is_running(const struct timers *timers, const struct timer *timer)
{
	return timer == timers->root || timer->before;
}

static inline uint64_t timers_deadline(const struct timers *timers)
{
	return timers->root ? timers->root->at : NEVER;
}

#endif
