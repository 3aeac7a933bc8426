/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Following a queue pair through its life, and giving its engine turns. */
#include "transport/packet/endpoint.h"

#include <errno.h>
#include <stdlib.h>

#define OPEN_TRIES 8
#define RETRY_MIN (50 * USEC)
#define RETRY_MAX (50 * MSEC)
/* Links within a fabric lose nothing: an unreliable sender waits for a receiver this far behind. */
#define BACKLOG_MAX (INBOX_MAX / 4)

static const struct port *port_of(const struct endpoint *endpoint)
{
	return &endpoint->network->hca->subnet.ports[endpoint->target.terms.port];
}

static void transmit(struct engine *engine, struct frame *frame, const struct request *datagram)
{
	struct endpoint *endpoint = endpoint_of(engine);
	const struct qp_terms *terms = &endpoint->target.terms;

	frame->envelope = network_address(port_of(endpoint), datagram ? &datagram->datagram.route :
									&terms->wire.address);
	frame->from = terms->port;
	frame->sender = endpoint->qpn;
	if (!(frame->packet.shape & IS_RESPONSE)) {
		bool is_remote = envelope_is_roce(&frame->envelope) &&
				 frame->envelope.dgid.global.interface_id !=
					 frame->envelope.sgid.global.interface_id;

		endpoint->receiver = is_remote ? 0 : frame->packet.qpn;
	}
	network_send(endpoint->network, frame);
}

static bool excuses(struct engine *engine)
{
	const struct endpoint *endpoint = endpoint_of(engine);
	const struct endpoint *peer = endpoint_find(endpoint->network, endpoint->receiver);

	return peer && peer->is_live && peer->engine.receiver.part.frames;
}

static void abandon(struct engine *engine, enum activity activity)
{
	struct endpoint *endpoint = endpoint_of(engine);

	if (activity == EXECUTING) {
		receives_abandon(endpoint);
		return;
	}
	relay_abandon(&endpoint->copies[activity].relayed);
	endpoint->copies[activity].moved = 0;
}

static const struct engine_ops operations = {
	.peek = sends_peek,
	.move = sends_move,
	.complete = sends_complete,
	.excuses = excuses,
	.execute = receives_execute,
	.reject = receives_reject,
	.abandon = abandon,
	.transmit = transmit,
};

static bool terms_are_sound(const struct hca *hca, const struct qp_terms *terms)
{
	return terms->port < hca->subnet.count.ports && terms->wire.order <= log2_ceil(WR_MAX) &&
	       terms->wire.wqe_size >= sizeof(struct wqe) &&
	       terms->wire.wqe_size % _Alignof(struct wqe) == 0 &&
	       (terms->type == IBV_QPT_UD ||
		(terms->mtu >= IBV_MTU_256 && terms->mtu <= IBV_MTU_4096));
}

static int open_once(struct endpoint *endpoint)
{
	struct hca *hca = endpoint->network->hca;
	uint32_t client = registry_qp(hca->link.registry, endpoint->qpn)->client;
	struct target target;
	int err = target_open(&target, hca, registry_client(hca->link.registry, client)->node,
			      endpoint->qpn);

	if (err)
		return err;

	const struct wire_terms *wire = &target.terms.wire;
	struct send_block *sends = NULL;
	struct cq_view send_cq;
	if (target_admits(&target) && terms_are_sound(hca, &target.terms) &&
	    cq_view_open(&send_cq, target.peer, wire->send_cq))
		sends = peer_at(target.peer, wire->sends,
				sizeof(*sends) + ((size_t)wire->wqe_size << wire->order));
	fence_acquire();
	if (!sends || !target_is_current(&target)) {
		err = target_is_current(&target) ? -ENOTCONN : -EAGAIN;
		target_close(&target);
		return err;
	}
	/* Another life's receive is none of the engine's business. */
	if (endpoint->is_live && wire->life != endpoint->life) {
		target_close(&target);
		return -ESTALE;
	}
	target_close(&endpoint->target);
	endpoint->target = target;
	endpoint->sends = sends;
	endpoint->send_cq = send_cq;
	return 0;
}

/* Leaves the old target in place unless the queue pair admits requests, in the engine's life. */
static int reopen(struct endpoint *endpoint)
{
	int err = -EAGAIN;

	if (likely(endpoint->target.peer && target_is_current(&endpoint->target)))
		return 0;
	for (unsigned tries = 0; err == -EAGAIN && tries < OPEN_TRIES; tries++)
		err = open_once(endpoint);
	return err;
}

bool endpoint_is_current(struct endpoint *endpoint)
{
	return !reopen(endpoint);
}

static struct engine_terms terms_of(const struct endpoint *endpoint)
{
	const struct qp_terms *terms = &endpoint->target.terms;

	return (struct engine_terms){
		.service = terms->type == IBV_QPT_RC ? PACKET_RC :
			   terms->type == IBV_QPT_UC ? PACKET_UC :
			   terms->type == IBV_QPT_UD ? PACKET_UD :
						       PACKET_XRC,
		.timeout = terms->wire.timeout,
		.retry_count = terms->wire.retry_count,
		.rnr_retry = terms->wire.rnr_retry,
		.fetches_max = terms->wire.max_rd_atomic,
		.pkey = port_of(endpoint)->pkeys[terms->pkey_index % PKEYS_PER_PORT],
		.mtu = terms->type == IBV_QPT_UD ? PAYLOAD_MAX : mtu_bytes(terms->mtu),
		.qpn = endpoint->qpn,
		.dest_qpn = terms->dest_qpn,
	};
}

static void charge(struct endpoint *endpoint, uint32_t packets)
{
	endpoint->network->in_flight += packets - endpoint->charged;
	endpoint->network->senders += !!packets - !!endpoint->charged;
	endpoint->charged = packets;
}

static void end_life(struct endpoint *endpoint)
{
	if (!endpoint->is_live)
		return;
	/* Its owner may have carried out a relayed write, seen it, and gone. That is acknowledged.
	 */
	if (endpoint->engine.receiver.part.frames)
		engine_digest(&endpoint->engine, endpoint->network->timers.now);
	engine_fini(&endpoint->engine);
	target_close(&endpoint->target);
	target_close(&endpoint->dock);
	charge(endpoint, 0);
	timer_stop(&endpoint->network->timers, &endpoint->timer);
	list_remove(&endpoint->waiting_link);
	endpoint->is_live = endpoint->has_sent = false;
	endpoint->why = NULL;
}

/* Brings the engine into line with the queue pair. Returns 0 if it may run. */
static int refresh(struct endpoint *endpoint)
{
	int err = reopen(endpoint);

	if (unlikely(err) && err != -EAGAIN && endpoint->is_live) {
		end_life(endpoint);
		err = reopen(endpoint);
	}
	if (unlikely(err))
		return err;
	endpoint->engine.terms = terms_of(endpoint);
	if (unlikely(!endpoint->is_live)) {
		engine_init(&endpoint->engine, endpoint->target.block->expected_psn);
		endpoint->life = endpoint->target.terms.wire.life;
		endpoint->is_live = true;
	}
	return 0;
}

void endpoint_schedule(struct endpoint *endpoint)
{
	if (list_empty(&endpoint->send_link))
		list_append(&endpoint->network->to_send, &endpoint->send_link);
}

static void schedule_digest(struct endpoint *endpoint)
{
	if (list_empty(&endpoint->digest_link))
		list_append(&endpoint->network->to_digest, &endpoint->digest_link);
}

void endpoint_rouse(struct endpoint *endpoint)
{
	list_remove(&endpoint->waiting_link);
	endpoint->polls = false;
	schedule_digest(endpoint);
	endpoint_schedule(endpoint);
}

static void timer_expired(struct timer *timer)
{
	endpoint_schedule(container_of(timer, struct endpoint, timer));
}

struct endpoint *endpoint_get(struct network *network, uint32_t qpn)
{
	const struct qp_entry *entry = registry_qp(network->hca->link.registry, qpn);
	struct endpoint *endpoint = endpoint_find(network, qpn);

	if (likely(endpoint) || !entry->client || entry->number != qpn ||
	    network->endpoints[qpn % QPS_MAX] || !(endpoint = malloc(sizeof(*endpoint))))
		return endpoint;
	*endpoint = (struct endpoint){ .engine = { &operations, &network->pool },
				       .network = network,
				       .qpn = qpn,
				       .timer.expired = timer_expired };
	list_init(&endpoint->digest_link);
	list_init(&endpoint->send_link);
	list_init(&endpoint->waiting_link);
	return network->endpoints[qpn % QPS_MAX] = endpoint;
}

void endpoint_free(struct endpoint *endpoint)
{
	end_life(endpoint);
	timer_stop(&endpoint->network->timers, &endpoint->timer);
	list_remove(&endpoint->digest_link);
	list_remove(&endpoint->send_link);
	list_remove(&endpoint->waiting_link);
	endpoint->network->endpoints[endpoint->qpn % QPS_MAX] = NULL;
	free(endpoint);
}

static bool awaits_relay(const struct endpoint *endpoint)
{
	return endpoint->copies[GATHERING].relayed.peer ||
	       endpoint->copies[SCATTERING].relayed.peer ||
	       endpoint->engine.receiver.part.progress.relayed.peer;
}

/* Arranges the next turn. One that waits is tried in every turn, so its timer need only cause one.
 */
static void conclude(struct endpoint *endpoint, enum engine_wish wish)
{
	struct network *network = endpoint->network;
	struct engine *engine = &endpoint->engine;
	uint64_t now = network->timers.now,
		 deadline = endpoint->is_live ? engine_deadline(engine) : NEVER;

	if (wish != WISH_NOTHING && list_empty(&endpoint->waiting_link))
		list_append(&network->waiting, &endpoint->waiting_link);
	if (wish == WISH_TURN)
		endpoint_schedule(endpoint);
	endpoint->polls |= wish == WISH_RETRY && (!endpoint->is_live || !awaits_relay(endpoint));
	if (endpoint->polls) {
		endpoint->waiting_since = endpoint->waiting_since ? endpoint->waiting_since : now;
		deadline =
			MIN(deadline, now + MIN(MAX((now - endpoint->waiting_since) / 8, RETRY_MIN),
						RETRY_MAX));
	}
	if (deadline == NEVER)
		timer_stop(&network->timers, &endpoint->timer);
	else
		timer_start(&network->timers, &endpoint->timer,
			    deadline > now ? deadline - now : 0);
	if (!endpoint->is_live)
		return;

	charge(endpoint, engine_in_flight(engine));
	if (unlikely(engine->retransmitted | engine->dropped)) {
		network_count(network, endpoint->target.terms.port, COUNTER_RETRANSMITTED,
			      engine->retransmitted);
		network_count(network, endpoint->target.terms.port, COUNTER_RCV_ERRORS,
			      engine->dropped);
		engine->retransmitted = engine->dropped = 0;
	}
}

const char *endpoint_receive(struct endpoint *endpoint, struct frame *frame)
{
	int err = refresh(endpoint);
	const char *why = err == -ESRCH ? "the destination has no queue pair of that number" :
			  err ? "the peer's queue pair is not ready to receive, or is in error" :
				receives_admit(endpoint, frame);

	if (why)
		return why;
	engine_receive(&endpoint->engine, frame);
	schedule_digest(endpoint);
	return NULL;
}

/* An answer that is lost is its requester's loss. */
void endpoint_note_loss(struct endpoint *endpoint, const struct frame *frame, const char *why)
{
	if ((frame->packet.shape & IS_RESPONSE) && frame->to != NO_PORT)
		endpoint = endpoint_find(endpoint->network, endpoint->target.terms.dest_qpn);
	if (endpoint)
		endpoint->why = why;
}

void endpoint_digest(struct endpoint *endpoint)
{
	struct engine *engine = &endpoint->engine;

	list_remove(&endpoint->digest_link);
	refresh(endpoint);
	if (!endpoint->is_live)
		return;

	enum engine_wish wish = engine_digest(engine, endpoint->network->timers.now);
	if (engine->sender.running &&
	    engine->sender.current != load_relaxed(&endpoint->sends->handed))
		endpoint_schedule(endpoint);
	conclude(endpoint, wish);
}

/* All senders together keep within the budget, and each has a fair share of it. */
static uint32_t allowance_of(const struct endpoint *endpoint)
{
	const struct network *network = endpoint->network;
	const struct endpoint *peer = endpoint_find(network, endpoint->receiver);
	uint32_t others = MIN(network->in_flight - endpoint->charged, network->budget);
	uint32_t share = network->budget / (network->senders + !endpoint->charged);

	if (!engine_is_reliable(&endpoint->engine) && peer && peer->is_live &&
	    peer->engine.receiver.inbox_size > BACKLOG_MAX)
		return 0;
	return MAX(MIN(share, network->budget - others), 1);
}

/* The owner moves sends->first when it has dealt with requests itself. */
static int start_sender(struct endpoint *endpoint)
{
	struct engine *engine = &endpoint->engine;
	uint32_t handed = load_acquire(&endpoint->sends->handed),
		 first = load_acquire(&endpoint->sends->first);

	if (likely(endpoint->has_sent && first == endpoint->first) ||
	    (int32_t)(handed - first) <= 0)
		return 0;

	uint32_t psn = endpoint->has_sent ? engine->sender.unsent : endpoint->sends->psn;
	fence_acquire();
	if (!target_is_current(&endpoint->target) || engine_start(engine, first, psn))
		return -EAGAIN;
	endpoint->first = first;
	endpoint->has_sent = true;
	return 0;
}

void endpoint_send(struct endpoint *endpoint)
{
	int err = refresh(endpoint);

	list_remove(&endpoint->send_link);
	if (err || (err = start_sender(endpoint))) {
		conclude(endpoint, err == -EAGAIN ? WISH_RETRY : WISH_NOTHING);
		return;
	}

	uint32_t allowance = allowance_of(endpoint);
	enum engine_wish wish =
		engine_send(&endpoint->engine, endpoint->network->timers.now, allowance);
	conclude(endpoint, allowance ? wish : WISH_RETRY);
	if (!endpoint->polls)
		endpoint->waiting_since = 0;
}
