/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A work request on its way from a send queue to a responder, and what can come of it. */
#ifndef SOFTIB_RESPONDER_REQUEST_H
#define SOFTIB_RESPONDER_REQUEST_H

#include "memory/sge_copy.h"

/* What an operation does; see the table in hca/sq.c. */
enum request_traits {
	DOES_SEND = BIT(0),
	DOES_WRITE = BIT(1),
	DOES_READ = BIT(2),
	DOES_ATOMIC = BIT(3),
	HAS_IMMEDIATE = BIT(4),
	IS_SOLICITED = BIT(5),
	IS_LOCAL = BIT(6), /* it never leaves the adapter */
	INVALIDATES = BIT(7), /* the key in .imm */
	IS_FENCED = BIT(8),
	IS_LOST = BIT(9), /* with IS_LOCAL: the checker has it complete without doing anything */
};
#define TAKES_RECEIVE (DOES_SEND | HAS_IMMEDIATE)
#define FETCHES (DOES_READ | DOES_ATOMIC)

/* IBV_WR_ATOMIC_WRITE and IBV_WC_ATOMIC_WRITE, which older headers lack. */
#define WR_ATOMIC_WRITE 15
#define WC_ATOMIC_WRITE 9

struct bind {
	uint32_t window, region; /* mw.key, and mr.key or 0 */
	uint32_t access;
	uint8_t tag; /* of the new key */
	uint64_t address, length;
};

struct request {
	uint8_t opcode; /* enum ibv_wr_opcode */
	uint16_t traits;
	uint32_t length;
	/*
	 * A message that comes in packets is executed in parts. A part is its bytes from .offset up
	 * to .length, and .rest more are to follow; of a send, it is known only whether any are.
	 */
	uint32_t offset, rest;
	uint32_t imm;
	uint32_t psn, packets;
	union {
		uint32_t srqn; /* for XRC */
		uint32_t ah_tag; /* for UD: tells the checker which AH .route is a copy of */
	};
	const struct iovec *data; /* the requester's side */
	union {
		struct {
			uint64_t address, compare_add, swap;
			uint32_t key;
		} remote;
		struct {
			struct ibv_ah_attr route;
			uint32_t qpn, qkey;
		} datagram;
		struct bind bind;
	};
};

static inline bool is_atomic(const struct request *request)
{
	return (request->traits & DOES_ATOMIC) || request->opcode == WR_ATOMIC_WRITE;
}

static inline bool is_write_with_immediate(unsigned traits)
{
	return (traits & (DOES_WRITE | HAS_IMMEDIATE)) == (DOES_WRITE | HAS_IMMEDIATE);
}

#define SHORT_SGES 2 /* such as a header and its payload */

/* The commonest request: a send or an RDMA write on RC, with immediate or without. */
struct short_request {
	struct iovec *data; /* SHORT_SGES of them, or one for a plain send that has no more */
	uint64_t length;
	uint64_t address; /* These three are not set for a send with no other trait. */
	uint32_t rkey, imm;
	unsigned traits;
	bool is_signalled;
};

enum outcome {
	OUTCOME_DONE,
	/* What the responder answers, or fails to. */
	OUTCOME_DROPPED,
	OUTCOME_NOT_READY,
	OUTCOME_INVALID_REQUEST,
	OUTCOME_ACCESS_ERROR,
	OUTCOME_OPERATION_ERROR,
	/* These have no counterpart on hardware, and use up no retry. */
	OUTCOME_BUSY, /* another process holds something; try again soon */
	OUTCOME_RELAYED, /* try again when relay_is_over() */
	OUTCOME_STALE, /* look the responder up again; never leaves the transport */
	/* The requester's own errors, which every service reports. */
	OUTCOME_LOCAL_FAULT,
	OUTCOME_BIND_ERROR,
	OUTCOMES,
};

/* How far the WQE at the head of a send queue has got. All zeroes before the first try. */
struct progress {
	uint32_t moved;
	bool executed; /* the owner has done all of it for us */
	bool faulted;
	bool found_no_receive;
	bool is_deferred; /* it is a write whose payload waits in the CQ, before .deferred_end */
	bool is_delivered; /* and its CQE waits for such a write */
	bool awaits_split; /* see memory/split.h */
	uint8_t rnr_timer; /* with OUTCOME_NOT_READY */
	uint8_t key_fault; /* enum key_fault, with OUTCOME_ACCESS_ERROR */
	uint32_t deferred_end;
	uint32_t generation; /* of the QP to which those bytes went */
	const char
		*bad_lkey; /* why the response to a read or an atomic is going to fail, or NULL */
	const char *why; /* of any outcome but DONE */
	struct relayed relayed;
	struct bounce_progress {
		struct sge_copy copy;
		bool is_gathered, is_sent;
	} bounce; /* see transport/direct/bounce.h */
};

#endif
