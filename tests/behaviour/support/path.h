/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A path carries messages from one end to another, by any of the services. */
#pragma once

#include "work.h"

enum service {
	BY_RC,
	BY_SRQ, /* RC, with a shared receive queue */
	BY_XRC,
	BY_UC,
	BY_UD,
	SERVICES
};

struct path {
	enum service service;
	struct end *sender;
	struct end *receiver; /* takes the receives, and has their completions */
};

const char *service_name(enum service service);
bool is_reliable(enum service service);
bool is_offered(enum service service); /* by the adapter under test */

#define path_open(service, from, to, ...) \
	path_open_spec(service, from, to, (struct end_spec){ __VA_ARGS__ })
struct path path_open_spec(enum service service, struct peer *from, struct peer *to,
			   struct end_spec spec);

/*
 * A second sender to the same completion queue, and to the same receives where the service can
 * share them. Its one-sided requests go to the buffer of @path's receiver.
 */
struct path path_join(struct path path, struct peer *from);

/*
 * Sends short messages to a receiver that polls busily, after which an adapter may deliver in
 * another way. Both ends must be idle. It uses the last WARM_UP_ROOM bytes of their buffers.
 * An adapter may learn not to trust a queue that keeps falling idle, so use a new one each time.
 */
#define WARM_UP_ROOM 64
void warm_up(struct end *sender, struct end *receiver);

/* Another connection between the same protection domains, with new completion queues. */
struct pair pair_beside(struct pair pair);
void pair_close(struct pair pair);

/* Destroys the queue pair of an end in this process, and makes one with the same capacities. */
void end_replace_qp(struct end *end, struct ibv_qp_init_attr_ex init);

/* For an end in the calling process. The domain goes with the context. */
struct ibv_xrcd *xrc_open_domain(struct end *end, bool shared);
/* Gives the end an XRC queue, in the domain that all processes share or in another. */
uint32_t xrc_make_queue(struct end *end, bool is_shared);
void xrc_connect(struct end *sender, struct end *target);
