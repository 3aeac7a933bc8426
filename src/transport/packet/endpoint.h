/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * One queue pair as the daemon serves it: an engine, and its owner's queues mapped as a peer maps
 * them. The owner may modify, reset or fail it at any moment, so every use checks the gate.
 */
#ifndef SOFTIB_TRANSPORT_PACKET_ENDPOINT_H
#define SOFTIB_TRANSPORT_PACKET_ENDPOINT_H

#include "hca/handoff.h"
#include "hca/responder.h"
#include "transport/packet/engine.h"
#include "transport/packet/network.h"

struct endpoint {
	struct engine engine; /* good while .is_live */
	struct network *network;
	uint32_t qpn;
	bool is_live, has_sent;
	uint32_t life; /* that the engine belongs to */

	struct target target;
	struct target dock; /* of the XRC shared receive queue that was named last */
	struct iovec assembly; /* room for an XRC send that is still coming in */
	struct send_block *sends;
	struct cq_view send_cq;
	uint32_t first; /* sends->first, when the sender was started */

	/* A copy of a request's own memory, for GATHERING and SCATTERING. */
	struct copy {
		struct relayed relayed;
		uint32_t moved;
	} copies[2];

	uint32_t datagram_source; /* of the one that it received last */
	uint32_t charged; /* its share of network.in_flight */
	uint32_t receiver; /* the queue pair of this fabric that it sent to last, or 0 */
	const char *why; /* the latest cause of a lost packet, or of a local fault */

	struct list digest_link, send_link, waiting_link;
	struct timer timer;
	bool polls; /* it waits for something that rings no bell */
	uint64_t waiting_since;
};

static inline struct endpoint *endpoint_of(struct engine *engine)
{
	return container_of(engine, struct endpoint, engine);
}

static inline struct endpoint *endpoint_find(const struct network *network, uint32_t qpn)
{
	struct endpoint *endpoint = network->endpoints[qpn % QPS_MAX];

	return endpoint && endpoint->qpn == qpn ? endpoint : NULL;
}

/* The same, making it if the fabric has such a queue pair. */
struct endpoint *endpoint_get(struct network *network, uint32_t qpn);
void endpoint_free(struct endpoint *endpoint);

/* Takes @frame and returns NULL; or returns why it is not for this queue pair. */
const char *endpoint_receive(struct endpoint *endpoint, struct frame *frame);
void endpoint_note_loss(struct endpoint *endpoint, const struct frame *frame, const char *why);

/* These take it off the network's list of the same name. */
void endpoint_digest(struct endpoint *endpoint);
void endpoint_send(struct endpoint *endpoint);
/* Has it try again what it was waiting for. */
void endpoint_rouse(struct endpoint *endpoint);
/* Has it send in the next turn. */
void endpoint_schedule(struct endpoint *endpoint);

/* For the engine's operations: whether the engine's queue pair is still there, mapping it anew. */
bool endpoint_is_current(struct endpoint *endpoint);

/* endpoint_sends.c: the operations on the send queue. */
bool sends_peek(struct engine *engine, uint32_t position, struct request *request);
enum outcome sends_move(struct engine *engine, enum activity activity, uint32_t position,
			uint32_t offset, const struct iovec *data, uint32_t length);
bool sends_complete(struct engine *engine, uint32_t position, enum outcome outcome,
		    const char *why);

/* endpoint_receives.c: those on the responder. */
const char *receives_admit(const struct endpoint *endpoint, const struct frame *frame);
enum outcome receives_execute(struct engine *engine, struct request *request,
			      const struct frame *frame, struct progress *progress);
void receives_reject(struct engine *engine);
void receives_abandon(struct endpoint *endpoint);

#endif
