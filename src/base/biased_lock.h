/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A lock that its usual holder takes with no atomic instruction, for the queues on the hot path.
 *
 * The first thread to take it many times in a row becomes its favourite for good. While the bias
 * is on, the favourite only sets .is_inside and looks at the bias again. Any other thread takes the
 * plain lock, turns the bias off and makes every thread of the process pass a barrier
 * (membarrier(2)); then one of the two sees the other. That costs microseconds, so the bias comes
 * back only after another long run.
 *
 * Unlike a spinlock's, taking it is no fence.
 */
#ifndef SOFTIB_BASE_BIASED_LOCK_H
#define SOFTIB_BASE_BIASED_LOCK_H

#include "base/spinlock.h"

struct biased_lock {
	const void *_Atomic bias; /* the favourite, or NULL */
	atomic_bool is_inside;
	struct spinlock plain;
	/* Under that. */
	uint16_t run;
	const void *last;
	const void *_Atomic favourite;
};

/* Until this has been called, no lock has a bias. It is for a process that has one thread. */
void biased_locks_allow(void);

/* With @waits false, it gives up if the lock is held. */
bool biased_lock_slowly(struct biased_lock *lock, bool waits);

extern THREAD_LOCAL char this_thread; /* only its address counts */

static inline void biased_lock(struct biased_lock *lock)
{
	if (likely(load_relaxed(&lock->bias) == &this_thread)) {
		store_relaxed(&lock->is_inside, true);
		atomic_signal_fence(memory_order_seq_cst);
		if (likely(load_acquire(&lock->bias)))
			return;
		store_release(&lock->is_inside, false);
	}
	biased_lock_slowly(lock, true);
}

static inline void biased_unlock(struct biased_lock *lock)
{
	/* The release pairs with the acquire of a thread that has turned the bias off. */
	if (likely(load_relaxed(&lock->favourite) == &this_thread &&
		   load_relaxed(&lock->is_inside)))
		store_release(&lock->is_inside, false);
	else
		spin_unlock(&lock->plain);
}

/* If not, whoever takes it from now on sees what the caller has stored before its last fence. */
static inline bool biased_may_be_held(const struct biased_lock *lock)
{
	const void *favourite = lock->favourite;

	return lock->plain.held || (favourite && favourite != &this_thread);
}

#endif
