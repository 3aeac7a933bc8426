/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * CQs, as their owner sees them.
 *
 * A CQ is two rings, and a poll merges them in order of time. Receives complete in the shared ring
 * (shm/cq_ring.h), to which any sender adds. Sends and flushes are decided by this process, so they
 * complete in a private ring and never wait for a peer. Where the daemon carries the sends, those
 * that succeed complete in the shared ring too.
 *
 * A CQE in the shared ring still depends on its QP, and on its lkey if its payload has not been
 * placed. So before one of those goes away, the owner "collects": it moves every CQE from the
 * shared ring to its place in the private one, and places the payloads on the way.
 */
#ifndef SOFTIB_HCA_CQ_H
#define SOFTIB_HCA_CQ_H

#include "base/spinlock.h"
#include "hca/channel.h"
#include "hca/cq_placement.h"
#include "shm/cq_ring.h"

struct local_cqe {
	struct ibv_wc wc;
	struct qp *qp;
	uint32_t retire; /* of a send: polling it frees the send queue up to here */
	uint32_t follows; /* of a send: the shared ring's entries before this position go first */
	bool is_send;
	bool is_solicited; /* of a receive */
};

/* The observer's record of a CQ's events, and of a completion that may wake nobody. */
struct cq_vigil {
	_Atomic uint64_t since; /* the arming, or the latest poll after it; 0 if there is none */
	const struct stack *_Atomic armed_at;
	_Atomic pid_t thread; /* that has armed it */
	_Atomic uint8_t drain; /* see check/completions.c */
	atomic_bool was_solicited, has_unpolled_event;
};

struct cq {
	struct object object;
	struct hca *hca;
	struct cq_view view;

	struct spinlock lock;
	_Atomic uint32_t head; /* of the shared ring */
	struct local_cqe *local;
	uint64_t *stamps; /* one for each of those, or NULL */
	uint32_t local_head;
	_Atomic uint32_t local_count;
	_Atomic uint32_t arrivals; /* a hint: what cq_arrivals() last gave */
	bool broken; /* it has overrun */
	atomic_bool is_announced; /* the program has taken an event, and not polled since */

	struct cq_layout layout;
	struct pd *parent;
	struct watch watch;
	uint32_t asked; /* entries, which may be fewer than it got */
	bool failed;
	/* The observer's: completions that posted requests are going to add. */
	_Atomic uint32_t promised;
	struct cq_vigil vigil;
	struct channel *channel;
	struct list channel_link;
	struct tick tick;
	uint64_t notify_seen; /* cq_block.notify, as the last tick found it */
	struct poll_history polling;
	/* Under the channel's lock. */
	unsigned events_taken;
	unsigned repeats, repeats_taken; /* signals repeated for a dead producer */
};

struct cq_spec {
	int entries;
	struct channel *channel;
	struct pd *parent; /* a parent domain, or NULL */
	bool stamped;
};

/* It holds at least so many entries; view.size says how many. */
int cq_init(struct cq *cq, struct context *context, const struct cq_spec *spec);
/* Keeps the completions. A queue never shrinks. */
int cq_resize(struct cq *cq, int entries);
int cq_fini(struct cq *cq);

int cq_poll(struct cq *cq, int count, struct ibv_wc *wc);
/* Takes one. If the queue is stamped, *@stamp is its time by clock_now(). */
bool cq_poll_one(struct cq *cq, struct ibv_wc *wc, uint64_t *stamp);
/* Unless hca.has_only_new_events, a completion that is already there gives an event too. */
void cq_arm(struct cq *cq, bool solicited_only);
/* How many unpolled completions there are, or solicited ones and errors; it counts up to 2. */
unsigned cq_count_unpolled(struct cq *cq, bool solicited_only);
/* Whether any of the unpolled completions has succeeded. */
bool cq_holds_success(struct cq *cq);
/* The position of the first entry of the shared ring that has not been published. Takes no lock. */
uint32_t cq_arrivals(struct cq *cq);

/* Adds completions: cq_lock(), cq_push() for each, then cq_unlock() with what to announce. */
enum cq_news {
	NEWS_NONE,
	NEWS_PLAIN,
	NEWS_ERROR,
};

static inline void cq_lock(struct cq *cq)
{
	spin_lock(&cq->lock);
}

/* The entry to fill. If the queue is full it overruns, and the result is NULL. */
struct local_cqe *cq_push(struct cq *cq);
void cq_unlock(struct cq *cq, enum cq_news news);

/* The caller holds the lock. */
void cq_collect_locked(struct cq *cq);
/* Waits until earlier producers have finished, and then collects. */
void cq_collect(struct cq *cq);

/* Removes the completions of @qp from the private ring. */
void cq_purge(struct cq *cq, const struct qp *qp);

#endif
