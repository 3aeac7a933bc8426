/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The numbers that the daemon has handed out, in memory that every process maps.
 *
 * A client is one process's attachment to one adapter. Its id is a slot here and a generation,
 * so an id that was left behind in a lock word is recognised once its owner is gone.
 */
#ifndef SOFTIB_IPC_REGISTRY_H
#define SOFTIB_IPC_REGISTRY_H

#include <linux/futex.h>
#include <string.h>

#include "ipc/check.h"
#include "ipc/doorbells.h"
#include "ipc/fault.h"

#define CLIENT_SLOT_BITS 12
#define CLIENTS_MAX BIT(CLIENT_SLOT_BITS)
#define QP_SLOT_BITS 20
#define QPS_MAX BIT(QP_SLOT_BITS) /* in the whole fabric */
#define QPS_PER_ADAPTER 262144
#define MCAST_MEMBERS_MAX 65536 /* in the whole fabric */
#define ATOMIC_STRIPES 512

enum object_kind {
	OBJECT_PD,
	OBJECT_MR,
	OBJECT_CQ,
	OBJECT_QP,
	OBJECT_SRQ,
	OBJECT_AH,
	OBJECT_MW,
	OBJECT_KINDS,
};

/* How a requester copies to and from a peer's memory: see memory/copy.h. */
enum copy_method {
	METHOD_MAP,
	METHOD_COPY,
	METHOD_RELAY,
	METHODS,
};

struct client_entry {
	/* Stored last by the daemon, and 0 once all of the client's threads have ended. */
	OWN_LINE _Atomic uint32_t id;
	/*
	 * A robust futex, held by the client's service thread. The kernel marks it as the process
	 * dies, so peers stop at once and do not race with the daemon's clean-up.
	 */
	_Atomic uint32_t life;
	uint32_t node;
	/* Its adapter has been removed. That is for good: one that comes back has new clients. */
	atomic_bool is_disassociated;
	uint32_t arena, doorbell; /* handles */
	int32_t pid; /* as the daemon sees it */
	char command[16];
	uint32_t key_base; /* the client's copy of arena_head.key_base */
	atomic_bool is_sharer; /* see shm/sharers.h */

	/* Written by the client. */
	OWN_LINE _Atomic uint32_t objects[OBJECT_KINDS];
	_Atomic uint64_t moved[METHODS]; /* bytes, as a requester */
};

struct qp_entry {
	_Atomic uint32_t client;
	_Atomic uint32_t block; /* in the client's arena; written by the client */
	_Atomic uint32_t number;
	/* See hca/shared_qp.h. */
	_Atomic uint32_t follows;
	atomic_bool is_shared;
};

struct mcast_entry {
	_Atomic uint32_t qpn; /* stored last; 0 if the entry is free */
	uint32_t port;
	uint8_t mgid[16];
	uint16_t mlid;
};

#define REASONS 128
#define ISOLATION_CAUSE_SIZE 512

/* Why a verb was refused or a request failed. It outlasts the process. */
struct reason {
	_Atomic uint64_t number; /* from 1, stored last; 0 while it is being written */
	_Atomic uint64_t count; /* of times in a row */
	int64_t time;
	int32_t pid;
	char command[16];
	bool was_hidden; /* The process did not print it. */
	char text[467];
};

struct registry {
	uint64_t identity; /* random, so that no other fabric has it */
	char topology[256];
	bool builtin_sm;
	bool is_isolated;
	char isolation_cause[ISOLATION_CAUSE_SIZE]; /* of the latest IPC_ISOLATE that failed */
	atomic_bool persistent;
	struct check_settings check;
	uint32_t wire_client; /* the daemon's own id if it is the adapter; 0 on the direct wire */
	/* For each table below, the slots from this one on are unused. */
	_Atomic uint32_t clients_end, qps_end, mcast_end;
	/* Rises when a client goes or a shared file is withdrawn. All clients are then woken. */
	_Atomic uint32_t departures;

	/* The last number in an inventory, for each kind of object and then for contexts. */
	_Atomic uint32_t listed[OBJECT_KINDS + 1];
	_Atomic uint32_t handles_made; /* for PDs and device memory */

	_Atomic uint64_t reasons_made;
	struct reason reasons[REASONS]; /* the latest, by their numbers */

	struct faults faults;
	struct doorbells doorbells;
	struct client_entry clients[CLIENTS_MAX];
	struct qp_entry qps[QPS_MAX];
	struct mcast_entry mcast[MCAST_MEMBERS_MAX];
	/* For each node, the locks that make atomic operations atomic. */
	_Atomic uint64_t atomic_locks[][ATOMIC_STRIPES];
};

static_assert(DOORBELLS >> QP_SLOT_BITS == 1, "each QP has a doorbell");

static inline struct client_entry *registry_client(struct registry *registry, uint32_t id)
{
	return &registry->clients[id % CLIENTS_MAX];
}

/* The bits of a QP number above its slot are a generation. */
static inline struct qp_entry *registry_qp(struct registry *registry, uint32_t qpn)
{
	return &registry->qps[qpn % QPS_MAX];
}

/* Copies the reason that has @number. Returns false if it has been, or is being, written over. */
static inline bool registry_read_reason(const struct registry *registry, uint64_t number,
					struct reason *reason)
{
	const struct reason *shared = &registry->reasons[number % REASONS];
	bool was_whole = shared->number == number;

	memcpy(reason, shared, sizeof(*reason));
	return was_whole && shared->number == number;
}

/* Whether client @id still answers requests. */
static inline bool client_is_alive(const struct client_entry *entry, uint32_t id)
{
	return entry->id == id && !(entry->life & FUTEX_OWNER_DIED);
}

#endif
