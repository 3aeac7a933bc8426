/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The shared ring of a CQ, as its producers see it. Any sender may be one. The ring carries the
 * CQEs of receives, and the short payloads that travel with them (responder/placement.h).
 *
 * A producer holds the CQ's lock. It fills the CQE at the tail, publishes it by storing its
 * sequence number, and then finishes: it raises the completion event, counts the receive as done in
 * the QP, and advances the tail. If it dies or loses the lock before the publishing store, nothing
 * has happened. If it does so after, the next holder finishes for it in cq_repair().
 *
 * Once one guarded store has failed, all later ones do. So only the last result needs checking.
 */
#ifndef SOFTIB_SHM_CQ_RING_H
#define SOFTIB_SHM_CQ_RING_H

#include <string.h>

#include "base/clock.h"
#include "shm/lock.h"

/* Above this, one copy by the kernel beats two through the ring. */
#define CQ_PAYLOAD_MAX (16 * KIB)
/* Up to here they still pay if the first goes past the caches: see guarded_stream(). */
#define CQ_STREAMED_MAX (64 * KIB)

/* A CQ as this process has it mapped. */
struct cq_view {
	struct cq_block *block;
	struct cqe *ring;
	char *payload;
	struct channel_block *channel; /* NULL if it has none */
	uint32_t size, payload_size;
	ref_t ref;
	uint32_t channel_handle;
	int channel_fd; /* the owner's own; -1 for others */
	bool stamped;
};

/* Where in cqe.data a stamped queue's entries have their time. */
#define CQE_STAMP_AT 24

/* Returns false if the block does not describe a queue that can be mapped. */
bool cq_view_open(struct cq_view *view, struct peer *peer, ref_t ref);

/* Disarms the queue and counts an event, if it is armed for this. cq_signal() must follow. */
bool cq_fire(const struct cq_view *view, struct peer *owner, bool solicited);
/* Wakes whoever waits on the channel. Call it with no shared lock held. */
void cq_signal(const struct cq_view *view, struct client *local);

/* For the holder of a dirty lock. Returns whether to call cq_signal(). */
bool cq_repair(const struct cq_view *view, struct peer *owner, struct lock_hold *hold);

/* For the owner: whether all earlier producers have finished. It does not wait for long. */
bool cq_is_quiet(const struct cq_view *view, struct peer *self);

/* The entry at @position, if it has been published. */
static inline const struct cqe *cq_published(const struct cqe *ring, uint32_t size,
					     uint32_t position)
{
	const struct cqe *cqe = &ring[position & (size - 1)];

	return __atomic_load_n(&cqe->seq, __ATOMIC_ACQUIRE) == position + 1 ? cqe : NULL;
}

/* The entry to fill, or NULL if the queue is full. */
static inline struct cqe *cq_next_entry(const struct cq_view *view, struct guard *guard)
{
	struct cq_block *block = view->block;
	uint32_t tail = load_relaxed(&block->tail);

	if (unlikely(tail - block->head_seen >= view->size)) {
		uint32_t head = load_acquire(&block->head);

		guarded_store(&block->head_seen, head, guard);
		if (tail - head >= view->size)
			return NULL;
	}
	return &view->ring[tail & (view->size - 1)];
}

static inline uint32_t payload_span(uint32_t length)
{
	return align_up(length, CACHE_LINE);
}

/* Takes @length bytes of the payload ring, in one piece; returns NULL if there is no room. */
static inline char *cq_take_payload(const struct cq_view *view, struct guard *guard,
				    uint32_t length)
{
	struct cq_block *block = view->block;
	uint32_t mask = view->payload_size - 1, span = payload_span(length);
	uint32_t start = block->payload_tail;

	if ((start & mask) + span > view->payload_size)
		start = (start | mask) + 1;
	if (start + span - block->payload_head_seen > view->payload_size) {
		uint32_t head = load_acquire(&block->payload_head);

		guarded_store(&block->payload_head_seen, head, guard);
		if (start + span - head > view->payload_size)
			return NULL;
	}
	guarded_store(&block->payload_tail, start + span, guard);
	return view->payload + (start & mask);
}

static inline bool cqe_has_payload(const struct cqe *cqe)
{
	uint8_t where = cqe->flags & CQE_SENT;

	return where && where != CQE_SENT;
}

/* Where the @length bytes of the payload of @cqe are, or NULL if the entry makes no sense. */
static inline const char *cqe_payload(const struct cq_view *view, const struct cqe *cqe,
				      uint32_t length)
{
	if (cqe->flags & CQE_INLINE)
		return length <= sizeof(cqe->data) ? cqe->data : NULL;

	uint32_t start = (cqe->payload_end - payload_span(length)) & (view->payload_size - 1);

	return length <= view->payload_size - start ? view->payload + start : NULL;
}

/* The payload of a write with immediate starts with this, which says where the rest belongs. */
struct write_address {
	uint64_t iova;
	uint32_t rkey, pd;
};

/* The bytes of such a write, which are @sge's; or NULL if the entry makes no sense. */
static inline const char *cqe_write_payload(const struct cq_view *view, const struct cqe *cqe,
					    struct ibv_sge *sge, uint32_t *pd)
{
	uint32_t length = MIN(cqe->length, CQ_PAYLOAD_MAX);
	const char *payload = cqe_payload(view, cqe, sizeof(struct write_address) + length);
	struct write_address to;

	if (unlikely(!payload))
		return NULL;
	memcpy(&to, payload, sizeof(to));
	*sge = (struct ibv_sge){ to.iova, length, to.rkey };
	*pd = to.pd;
	return payload + sizeof(to);
}

/* The members of struct cqe that a producer chooses. They are all wide, to suit registers. */
struct cqe_fields {
	uint64_t qpn, length, imm, source;
	uint64_t slot, slid, generation, status, flags, path_bits;
};

/* A CQE without its data, as the words that cq_publish() stores. */
struct cqe_header {
	uint64_t words[CQE_WORDS];
};

static inline uint64_t word_of(uint64_t first, uint64_t second)
{
	static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
		      "the first member is the low half");
	uint64_t word = first | second << 32;

	__asm__ volatile("" : "+r"(word)); /* here and now: see cq_header() */
	return word;
}

/*
 * The header of @entry, for the tail of the ring. Call this before storing the CQE's data.
 *
 * The consumer is polling the CQE's cache line, so all stores to it have to come in one burst, or
 * the line changes hands twice. Loading a word from narrower members would stall that burst until
 * its first store had completed. So the words are put together in registers, beforehand.
 */
static inline struct cqe_header cq_header(const struct cq_view *view,
					  const struct cqe_fields *entry)
{
	return (struct cqe_header){ {
		word_of(load_relaxed(&view->block->tail) + 1, entry->qpn),
		word_of(entry->length, entry->imm),
		word_of(view->block->payload_tail, entry->source),
		word_of(entry->slot | entry->slid << 16,
			(entry->generation & UINT8_MAX) | entry->status << 8 | entry->flags << 16 |
				entry->path_bits << 24),
	} };
}

/*
 * Publishes the CQE at @cqe. It completes the receive that @qp took last, if that is not 0. Returns
 * false if the lock has been lost; otherwise call cq_finish().
 */
static inline bool cq_publish(const struct cq_view *view, struct guard *guard, struct cqe *cqe,
			      const struct cqe_header *header, ref_t qp)
{
	struct cq_block *block = view->block;

	if (block->filling != qp)
		guarded_store(&block->filling, qp, guard);
	if (unlikely(view->stamped))
		guarded_store((uint64_t *)(cqe->data + CQE_STAMP_AT), clock_now(), guard);
	guarded_store(&cqe->words[3], header->words[3], guard);
	guarded_store(&cqe->words[2], header->words[2], guard);
	guarded_store(&cqe->words[1], header->words[1], guard);
	/* Pairs with the acquire in cq_published(): a CQE is written before it is seen. */
	leaves_process(&cqe->seq);
	return guarded_store(&cqe->words[0], header->words[0], guard);
}

/* What follows the publishing store. Returns whether to call cq_signal(). */
static inline bool cq_finish(const struct cq_view *view, struct guard *guard, struct peer *owner,
			     struct qp_block *qp, bool solicited)
{
	bool fired = view->channel && cq_fire(view, owner, solicited);

	if (qp)
		guarded_store(&qp->done,
			      ((union recv_taken){ .word = load_relaxed(&qp->taken) }).count,
			      guard);
	guarded_store(&view->block->tail, load_relaxed(&view->block->tail) + 1, guard);
	return fired;
}

#endif
