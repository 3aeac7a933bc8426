/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An open adapter: a client (shm/client.h), and the objects that the process has made through it.
 *
 * Functions in this layer return 0 or -errno. Locks are taken in this order:
 *
 *	hca.lock		creating, modifying and destroying; never taken to post or poll
 *	qp.sq.lock
 *	cq.lock
 *	rq.lock, and the leaves: MWs, events, the schedule, peers, the link
 */
#ifndef SOFTIB_HCA_HCA_H
#define SOFTIB_HCA_HCA_H

#include "hca/observer.h"
#include "hca/schedule.h"
#include "hca/service.h"
#include "hca/transport.h"
#include "memory/backing.h"
#include "memory/keys.h"
#include "shm/client.h"

struct hca_options {
	/* Sets .transport, and may set .observer and .is_harsh, once the client has attached. */
	int (*equip)(struct hca *hca);
	bool relay_only; /* see struct client */
	bool moves_pages; /* see memory/move.h */
	bool strict; /* see check/check.h */
};

struct hca {
	const struct transport *transport;
	const struct observer *observer; /* usually NULL */
	/* It gives no more than was asked for, where a ConnectX and softib round up or forgive. */
	bool is_harsh;
	bool has_only_new_events; /* see cq_arm() */
	struct client client;
	struct hca_options options;

	struct keys keys, window_keys;
	/* For which MWs exist, and the MRs that they are bound to. */
	struct spinlock windows_lock;
	struct qp *_Atomic *qps; /* by slot */
	struct spinlock send_queues_lock; /* nobody who holds a send queue's lock takes it */
	struct list send_queues;
	atomic_uint awaiting_peers; /* send queues whose WQEs a peer is carrying out */
	struct schedule schedule;
	struct service service;

	pthread_mutex_t lock;
	struct list contexts;
	struct backings backings;
	struct list followers; /* see hca/shared_qp.h */
	atomic_bool has_followed;
	atomic_bool has_made_qp;
};

/* Attaches to the adapter with @guid in the fabric in @dir. Logs the cause of a failure. */
int hca_open(const char *dir, uint64_t guid, const struct hca_options *options, struct hca **out);
/* It has no contexts left. */
void hca_close(struct hca *hca);
/* In the child of a fork: closes the descriptors that would make the parent seem alive. */
void hca_disown(struct hca *hca);

static inline struct hca *hca_of(const struct client *local)
{
	return container_of(local, struct hca, client);
}

/* The index in the subnet of one of the adapter's ports, or NO_PORT. */
static inline uint32_t hca_port(const struct hca *hca, unsigned number)
{
	return node_port(&hca->client.subnet.nodes[hca->client.node], number);
}

/* Where the counters of a QP are. Before it has a port, that is the first. */
static inline struct port *hca_counted_port(const struct hca *hca, unsigned number)
{
	return &hca->client.subnet.ports[hca_port(hca, number ? number : 1)];
}

static inline const struct protocol *hca_protocol(const struct hca *hca)
{
	return hca->transport->protocol;
}

/*
 * On hardware a verb that takes a queue away lasts far longer than a WQE does, and programs come to
 * rely on that. So such a verb first lets the transport finish what it can.
 */
static inline void hca_catch_up(struct hca *hca, struct qp *qp)
{
	if (hca->transport->catch_up)
		hca->transport->catch_up(hca, qp);
}

static inline uint64_t hca_limit(const struct hca *hca, enum limit limit)
{
	return profile_limit(hca->client.subnet.profile, limit);
}

#define HCA_FORMAT CLIENT_FORMAT
#define HCA_NAME(hca) CLIENT_NAME(&(hca)->client)
#define hca_refuse(hca, code, ...) client_refuse(&(hca)->client, code, __VA_ARGS__)
#define hca_decline(hca, code, format, ...) \
	decline(code, HCA_FORMAT format, HCA_NAME(hca), ##__VA_ARGS__)

#endif
