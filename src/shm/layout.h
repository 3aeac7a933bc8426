/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The layout of a client's arena. That is the memfd which holds all that a peer must see in order
 * to act as the client's adapter: its keys, the states of its QPs, its receive queues and its CQs.
 *
 * The arena is mapped in segments that double in size, so it grows without moving. It starts with
 * struct arena_head. The rest is a heap, addressed by ref_t.
 *
 * Peers cache pointers into the heap, and the owner frees without asking them. So the blocks that a
 * peer touches first (struct qp_block, cq_block, srq_block and channel_block) are only ever reused
 * as the same type. A peer touches everything else only under a lock or a DMA slot, and after it
 * has found the QP's state word unchanged.
 */
#ifndef SOFTIB_SHM_LAYOUT_H
#define SOFTIB_SHM_LAYOUT_H

#include <sys/uio.h>

#include "fabric/route.h"
#include "shm/limits.h"

/* An offset in the arena, in cache lines. 0 is none. */
typedef uint32_t ref_t;

#define SEGMENT_0_SIZE (32 * MIB)
#define SEGMENTS 13 /* 128 GiB */
#define BLOCK_SIZE 512

static inline uint64_t segment_start(unsigned k)
{
	return k ? SEGMENT_0_SIZE << (k - 1) : 0;
}

static inline uint64_t segment_size(unsigned k)
{
	return k ? segment_start(k) : SEGMENT_0_SIZE;
}

static inline unsigned segment_of(uint64_t offset)
{
	return log2_ceil(offset / SEGMENT_0_SIZE + 1);
}

/* Blocks fall into 64 buckets, so that one word can say which of them need looking at. */
#define BUCKETS 64

static inline unsigned bucket_of(ref_t block)
{
	return block / (BLOCK_SIZE / CACHE_LINE) % BUCKETS;
}

/* See shm/lock.h. */
struct shared_lock {
	_Atomic uint64_t word;
};

/* ---- Memory: see memory/ ---- */

/* In region.access, beside the verbs' flags. */
#define REGION_RELAXED BIT(14) /* stands for IBV_ACCESS_RELAXED_ORDERING */
#define REGION_DIVERTED BIT(15) /* see memory/extents.h */

struct region {
	uint32_t pd;
	uint16_t access;
	uint16_t backing; /* 1 + an index into backings[], or 0 if it cannot be mapped */
	uint64_t iova, length;
	uint64_t address; /* in the owner */
};

struct key_entry {
	_Atomic uint32_t key; /* stored last; 0 if free or revoked */
	_Atomic uint32_t version; /* see ibv_rereg_mr(), which keeps the key */
	struct region region;
};

/* See memory/window.h. */
struct window_entry {
	_Atomic uint64_t word; /* stored last */
	uint32_t qpn; /* the only QP that may use it, or 0 for any in its PD */
	uint32_t region_key;
	struct region region;
};

/* One of the owner's mappings of a file, which peers can map too. */
struct backing_entry {
	_Atomic uint32_t handle; /* stored last; 0 if free */
	uint64_t address, length, offset;
};

#define DMA_SPANS 31

/* See shm/dma.h. */
struct dma_slot {
	OWN_LINE _Atomic uint64_t holder;
	_Atomic ref_t qp;
	_Atomic uint32_t key;
	union {
		struct iovec span[DMA_SPANS];
		_Atomic uint64_t guard; /* the first span's address: see shm/guard.h */
	};
};

enum access_op {
	ACCESS_WRITE,
	ACCESS_READ,
	ACCESS_FETCH_ADD,
	ACCESS_COMPARE_SWAP,
};

/* One access to the memory behind one key. */
struct access {
	uint8_t op;
	bool ordered; /* a write whose last word must land last */
	uint32_t key, pd, rights;
	uint32_t qpn; /* at which an rkey has arrived; 0 for an lkey */
	uint32_t length;
	uint64_t iova;
	uint64_t compare_add, swap;
};

#define ACCESS_MAX MIB
#define RELAY_RINGS 32
#define RELAY_ENTRIES 256
#define RELAY_BUFFER (256 * KIB)

/* See memory/relay.h. */
struct relay_entry {
	uint64_t iova;
	uint64_t address; /* in the MR of .lkey; or if that is 0, a position in the ring's buffer */
	uint32_t key, lkey, length;
	uint16_t rights;
	uint8_t op;
	bool ordered;
};

/* What holds for all the entries of a ring. */
struct relay_terms {
	uint32_t qp_owner; /* the client in whose arena .qp is */
	ref_t qp;
	uint32_t state_word, pd, qpn;
	uint32_t requester_pd; /* of the lkeys, in a ring that is pulled; otherwise 0 */
	uint8_t one; /* for the kernel to copy to .batch_is_done */
	uint64_t compare_add, swap;
	uint64_t head_address; /* where the requester has mapped this arena */
};

struct relay_ring {
	/* The requester's. */
	OWN_LINE struct relay_terms terms;
	OWN_LINE _Atomic uint32_t tail;
	_Atomic uint32_t popped;

	/* Mostly the owner's. */
	OWN_LINE _Atomic uint64_t state; /* the requester's id << 32 | enum relay_state */
	_Atomic uint32_t head;
	_Atomic int32_t result; /* of the entry at .head, once the ring has halted */
	_Atomic uint32_t batch_end; /* with the next, see memory/pull.h */
	_Atomic uint8_t batch_is_done;

	OWN_LINE struct relay_entry entries[RELAY_ENTRIES];
};

/* See memory/split.h. */
struct split_offer {
	OWN_LINE _Atomic uint32_t state;
	_Atomic uint32_t holder; /* the client that is making an offer, or 0 */
	struct split_job {
		uint32_t client;
		ref_t qp;
		uint32_t state_word;
		uint64_t address; /* in the requester */
		struct access access;
	} job;
};

/* ---- CQs: see shm/cq_ring.h ---- */

enum cqe_flags {
	CQE_INLINE = BIT(0), /* the payload is in .data */
	CQE_IN_RING = BIT(1), /* it is in the payload ring, ending at .payload_end */
	CQE_SKIP_GRH = BIT(2), /* it belongs GRH_SIZE bytes into the buffer */
	CQE_GRH = BIT(3),
	CQE_IMM = BIT(4),
	CQE_WRITE = BIT(5),
	CQE_SOLICITED = BIT(6),
	CQE_INVALIDATED = BIT(7), /* .imm is the key */
};

/*
 * The CQE of a send that the daemon has carried out. Its .data has the wr_id, .slot the opcode, and
 * .imm the position after the WQE.
 */
#define CQE_SENT (CQE_INLINE | CQE_IN_RING)

#define CQE_WORDS 4

/* A receive's completion. */
struct cqe {
	union {
		struct {
			uint32_t seq; /* 1 + its position; storing this publishes it */
			uint32_t qpn;
			uint32_t length;
			uint32_t imm;
			uint32_t payload_end;
			uint32_t source; /* SL << 24 | QP number */
			uint16_t slot; /* of the receive WQE */
			uint16_t slid;
			uint8_t generation; /* the low bits of the QP's */
			uint8_t status;
			uint8_t flags;
			uint8_t path_bits;
		};
		uint64_t words[CQE_WORDS];
	};
	char data[32];
};
static_assert(sizeof(struct cqe) == CACHE_LINE, "a short send costs one cache line");

/* The bits of cq_block.notify. The upper half is the client that still has to signal. */
#define NOTIFY_SOLICITED UINT64_C(1)
#define NOTIFY_ANY UINT64_C(2)
#define NOTIFY_EVENT UINT64_C(4) /* the unit of a count of events */
#define NOTIFY_EVENTS UINT64_C(0xfffffffc)

struct cq_layout {
	ref_t ring, payload, channel;
	uint32_t size, payload_size; /* powers of two */
	uint32_t channel_handle;
	bool stamped; /* an entry's data end with the time at which it was published */
};

struct cq_block {
	/* The producers', under the lock. Positions run free. */
	OWN_LINE struct shared_lock lock;
	_Atomic uint32_t tail;
	uint32_t payload_tail;
	uint32_t head_seen, payload_head_seen;
	ref_t filling; /* the QP of the CQE at .tail */

	OWN_LINE struct cq_layout layout;
	atomic_bool overrun;
	atomic_bool is_busy_polled; /* see responder/placement.h */
	atomic_bool needs_collecting; /* a payload could not be placed */

	OWN_LINE _Atomic uint64_t notify;
	atomic_bool is_signal_watched; /* the owner knows that a client still has to signal */

	/* The consumer's. Its release pairs with a producer's acquire: copied out, then reused. */
	OWN_LINE _Atomic uint32_t head;
	_Atomic uint32_t payload_head;
	/* The payloads before this position are in their buffers. It is never behind .head. */
	_Atomic uint32_t placed;
	struct shared_lock placing;
};

struct channel_block {
	_Atomic uint64_t pending; /* buckets that may hold a queue with an event */
};

/* ---- Receive queues: see shm/rq_ring.h ---- */

struct recv_wqe {
	uint64_t wr_id;
	uint32_t num_sge;
	struct ibv_sge sge[];
};

/* Stands for one posted receive, and says enough that a sender seldom has to read the WQE. */
union recv_credit {
	struct {
		uint16_t lap; /* 1 + how often the ring had wrapped; it makes the credit valid */
		uint16_t slot;
		uint16_t room; /* bytes that fit, all lkeys having been good ... */
		uint16_t epoch; /* ... at this arena_head.recv_epoch */
	};
	uint64_t word;
};

struct rq_layout {
	ref_t credits, wqes;
	ref_t srq; /* 0 for a QP's own queue */
	uint32_t pd;
	uint8_t order; /* 2^order slots, and twice as many credits */
	uint8_t max_sge;
};

static inline size_t recv_wqe_size(const struct rq_layout *layout)
{
	return sizeof(struct recv_wqe) + layout->max_sge * sizeof(struct ibv_sge);
}

#define SRQ_LIMIT_REACHED BIT(31)

struct srq_block {
	OWN_LINE struct shared_lock lock;
	uint32_t taken;
	ref_t taker; /* the QP that is taking credit number .taken right now */
	_Atomic uint32_t limit;
};

/* ---- QPs ---- */

/*
 * A QP's state word holds its enum ibv_qp_state, its state of path migration, the asynchronous
 * events that peers have caused, and a version. The version rises with every ibv_modify_qp(), and
 * over every reuse of the block. So a peer can cache all that it knows of the QP, and check that
 * cache with one load. It can also put the QP in ERR, and say why, with one compare-and-swap.
 */
#define STATE_MASK 7u
#define STATE_ESTABLISHED BIT(3) /* a request came in RTR */
#define STATE_INVALID_REQUEST BIT(4)
#define STATE_ACCESS_ERROR BIT(5)
#define STATE_FATAL BIT(6)
#define STATE_REARM BIT(7) /* see responder/migration.h */
#define STATE_ARMED BIT(8)
#define STATE_MIGRATED BIT(9) /* the alternate path of the QP context is in use */
#define STATE_MIGRATION_ERROR BIT(10)
#define STATE_VERSION BIT(11) /* the unit */

#define STATE_ERRORS (STATE_INVALID_REQUEST | STATE_ACCESS_ERROR | STATE_FATAL)
#define STATE_EVENTS (STATE_ESTABLISHED | STATE_ERRORS | STATE_MIGRATED | STATE_MIGRATION_ERROR)
#define STATE_MIGRATION (STATE_REARM | STATE_ARMED | STATE_MIGRATED | STATE_MIGRATION_ERROR)

static inline enum ibv_qp_state state_of(uint32_t state_word)
{
	return state_word & STATE_MASK;
}

static inline uint32_t with_state(uint32_t state_word, enum ibv_qp_state state)
{
	return (state_word & ~STATE_MASK) | state;
}

static inline enum ibv_mig_state migration_of(uint32_t state_word)
{
	if (state_word & STATE_ARMED)
		return IBV_MIG_ARMED;
	return state_word & STATE_REARM ? IBV_MIG_REARM : IBV_MIG_MIGRATED;
}

/* The word of an armed QP, once that has migrated. */
static inline uint32_t with_migration(uint32_t state_word)
{
	return (state_word & ~STATE_ARMED) | STATE_MIGRATED;
}

/* The type of the hidden QP inside an XRC SRQ: see hca/xrc.h. */
#define QPT_XRC_SRQ (IBV_QPT_XRC_RECV + 1)

static inline bool is_reliable(unsigned type)
{
	return type != IBV_QPT_UC && type != IBV_QPT_UD;
}

/* What the daemon needs in order to run the send queue: see transport/proxy/owner.h. */
struct qpc_sender {
	struct ibv_ah_attr address;
	ref_t send_cq, sends;
	uint16_t wqe_size;
	uint8_t order; /* the ring has 2^order WQEs */
	uint8_t timeout, retry_count, rnr_retry, max_rd_atomic;
};

struct qpc_alternate {
	struct ibv_ah_attr address;
	uint32_t port;
	uint16_t pkey_index;
	uint8_t timeout;
};

/* The QP context: the attributes that peers need, as the last ibv_modify_qp() left them. */
struct qpc {
	uint32_t qpn, dest_qpn, qkey;
	uint32_t port; /* its index in the subnet */
	uint32_t pd, access;
	uint32_t xrcd; /* its XRC domain, or 0 */
	ref_t cq;
	struct rq_layout rq;
	uint16_t dlid, pkey_index;
	uint8_t type, mtu, min_rnr_timer, max_dest_rd_atomic;
	uint32_t generation; /* rises with each reset */
	struct qpc_sender sender;
	struct qpc_alternate alternate;
};

/* The last receive that a QP has taken. It is being filled until qp_block.done equals .count. */
union recv_taken {
	struct {
		uint32_t next; /* 1 + the position of its credit */
		uint16_t count;
		uint16_t slot;
	};
	uint64_t word;
};

struct qp_block {
	OWN_LINE _Atomic uint32_t state_word;
	struct qpc qpc[2]; /* the version in the state word picks one */

	/* The requesters'. */
	OWN_LINE _Atomic uint32_t expected_psn;
	_Atomic uint8_t key_fault; /* enum key_fault, for the message about STATE_ACCESS_ERROR */
	/* It was copied from a block where a request may still have been under way. */
	atomic_bool may_lag_in_psn;
	uint16_t done; /* under the CQ's lock */
	_Atomic uint64_t taken;
	_Atomic uint64_t reserved_by; /* client id << 32 | QP number, of the sender that fills it */
};

static inline struct qpc *qpc_in_force(struct qp_block *block, uint32_t state_word)
{
	return &block->qpc[state_word / STATE_VERSION % 2];
}

/* Makes a copy of the context describe the path that is in use under @state_word. */
static inline void qpc_follow_migration(struct qpc *qpc, uint32_t state_word)
{
	if (!(state_word & STATE_MIGRATED))
		return;
	qpc->port = qpc->alternate.port;
	qpc->dlid = qpc->alternate.address.dlid;
	qpc->pkey_index = qpc->alternate.pkey_index;
	qpc->sender.address = qpc->alternate.address;
	qpc->sender.timeout = qpc->alternate.timeout;
}

static_assert(sizeof(struct qp_block) <= BLOCK_SIZE && sizeof(struct cq_block) <= BLOCK_SIZE,
	      "blocks are one size");

enum errand_state {
	ERRAND_CLAIMED = 1,
	ERRAND_ASKED,
	ERRAND_ANSWERED,
};

/* Another process's ibv_modify_qp(), for the owner to carry out: see hca/shared_qp.h. */
struct qp_errand {
	_Atomic uint64_t word; /* that process's client << 32 | enum errand_state; or 0 */
	uint32_t qpn, mask;
	int32_t result;
	struct ibv_qp_attr attr;
};

/* ---- The head ---- */

#define DMA_SLOTS 64
#define SHARED_FILES 1024 /* of the program's own files */
#define MOVES 64 /* see memory/move.h */
#define BACKINGS (SHARED_FILES + MOVES)
#define TALLIES 65536

struct arena_head {
	/* These outlive the owner, so that a requester still learns what has been done. */
	char relay_buffers[RELAY_RINGS][RELAY_BUFFER];
	struct relay_ring relay_rings[RELAY_RINGS];

	/* From here on, the daemon empties the arena when its owner has gone. */
	OWN_LINE uint64_t cookie;
	uint64_t cookie_address; /* where a peer that can reach the owner's memory finds the same */
	int32_t tid; /* of the service thread: unlike the process id, it ends at an exec */
	bool relay_only;
	uint32_t key_base; /* so that one process's keys seldom happen to work for another */
	_Atomic uint32_t recv_epoch; /* rises when a key that a receive has used is revoked */
	_Atomic uint32_t remappings; /* see dma_block() */
	_Atomic ref_t inventory; /* its newest sheet: see shm/inventory.h */

	/* The CQs that may hold unplaced payloads, by bucket: see responder/placement.h. */
	_Atomic uint64_t deferring_buckets;
	_Atomic ref_t deferring[BUCKETS];

	OWN_LINE _Atomic uint64_t attention; /* buckets with something for the owner to see to */
	atomic_bool relay_is_ready, relay_is_invited;
	_Atomic uint32_t tallies_end;

	OWN_LINE atomic_bool relay_is_watched;
	_Atomic uint32_t relay_rings_used; /* ever */

	/* For sharers: see memory/foreign.h and hca/sharing.h. */
	OWN_LINE _Atomic uint32_t claimed_index;
	_Atomic uint32_t windows_end; /* the slots from this one on have never been used */
	_Atomic uint32_t revocations, revocations_reaped;

	OWN_LINE struct qp_errand qp_errand;

	struct split_offer split;
	struct dma_slot dma_slots[DMA_SLOTS];
	struct backing_entry backings[BACKINGS];
	struct key_entry keys[MR_MAX];
	struct window_entry windows[MW_MAX];
	struct padded_tally {
		OWN_LINE struct tally tally;
	} tallies[TALLIES];
};
static_assert(sizeof(struct arena_head) < SEGMENT_0_SIZE, "the head is in the first segment");

#define ARENA_EMPTIED_FROM offsetof(struct arena_head, cookie)

#define KEY_TAG 0xffu

/*
 * A key is an index above a tag that changes with each reuse. The indices of MWs follow those
 * of MRs.
 */
static inline uint32_t key_slot(uint32_t key_base, uint32_t key)
{
	return ((key >> 8) - key_base) % MR_MAX;
}

static inline bool region_covers(const struct region *region, uint64_t iova, uint64_t length)
{
	return iova >= region->iova && length <= region->length &&
	       iova - region->iova <= region->length - length;
}

#endif
