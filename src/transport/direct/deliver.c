/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "base/iov.h"

#include "transport/direct/deliver.h"

#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A target that keeps changing is left for later. */
#define STALE_TRIES 8

/* Runs the responder at the end of @path. @route is a datagram's. */
static inline enum outcome respond(struct qp *qp, struct path *path, const struct request *request,
				   const struct ibv_ah_attr *route, struct progress *progress)
{
	bool xrc = qp->type == IBV_QPT_XRC_SEND;
	struct arrival arrival = { &path->target, xrc ? &path->srq_qp : &path->target,
				   &path->origin, request, progress };

	for (unsigned tries = 0; tries < STALE_TRIES; tries++) {
		enum outcome outcome = likely(path_is_current(path, qp)) ?
					       OUTCOME_DONE :
					       path_resolve(path, qp, &progress->why);

		if (route && outcome == OUTCOME_DONE) {
			path->origin.sl = route->sl & 0xf;
			path->origin.has_grh = route->is_global;
			if (route->is_global && path->to.port == NO_PORT &&
			    port_find_gid(&qp->hca->client.subnet.ports[path->to_port],
					  &route->grh.dgid) < 0) {
				progress->why = "the port with the destination LID does not have "
						"the destination GID";
				return OUTCOME_DROPPED;
			}
		}
		if (likely(outcome == OUTCOME_DONE))
			outcome = unlikely(xrc) ? responder_run_xrc(&arrival) :
						  responder_run(&arrival);
		if (likely(outcome != OUTCOME_STALE))
			return outcome;
	}
	return OUTCOME_BUSY;
}

/* An unreliable request that is lost half way must not keep the receive from other senders. */
static void count_unreliable(struct qp *qp, struct path *path, const struct request *request,
			     bool global)
{
	if (path->target.peer)
		target_unreserve(&path->target, qp->qpn);
	if (path->to.port == NO_PORT)
		path_count(path, qp, request, global);
}

/*
 * Whether a request that the owner has carried out is only cut off from a QP that still expects its
 * PSN. That is like a lost acknowledgement: the request is tried again, which advances the PSN.
 */
static COLD bool is_cut_off(struct qp *qp, const struct path *path, const struct progress *progress)
{
	struct target target;

	if (path->usable || !is_reliable(qp->type))
		return false;

	int err = target_find(&target, &qp->hca->client, qp->attr.dest_qp_num);

	target_close(&target);
	if (err)
		return err == -EAGAIN;
	return target_admits(&target) && target.qpc.generation == progress->generation;
}

static enum outcome send_connected(struct qp *qp, const struct request *request,
				   struct progress *progress)
{
	const struct ibv_ah_attr *av = &qp->attr.ah_attr;
	struct path *path = &direct_of(qp)->path;
	enum outcome outcome = respond(qp, path, request, NULL, progress);
	/* A program that has seen a relayed write may be gone before we come to complete it. */
	if (unlikely(progress->executed) && outcome != OUTCOME_BUSY &&
	    !is_cut_off(qp, path, progress))
		outcome = OUTCOME_DONE;
	if (likely(outcome == OUTCOME_DONE))
		path_count(path, qp, request, av->is_global);
	else if (qp->type == IBV_QPT_UC && outcome < OUTCOME_BUSY)
		count_unreliable(qp, path, request, av->is_global);
	return outcome;
}

static struct path *datagram_path(struct qp *qp, struct destination to)
{
	struct datagram_paths *known = direct_of(qp)->datagrams;
	struct path **place = &known->paths[(to.qpn + (to.port != NO_PORT)) % DATAGRAM_PATHS];
	struct path *path = *place;

	if (unlikely(!path) && !(path = *place = calloc(1, sizeof(*path))))
		return NULL;
	if (unlikely(path->to.qpn != to.qpn || path->to.port != to.port ||
		     path->to.dlid != to.dlid || path->to.src_path_bits != to.src_path_bits)) {
		path_close(path, qp);
		path->to = to;
	}
	return path;
}

/* @packet is @request as the receiver gets it. */
static enum outcome send_to(struct qp *qp, struct destination to, const struct request *request,
			    const struct request *packet, struct progress *progress)
{
	const struct ibv_ah_attr *route = &request->datagram.route;
	struct path *path = datagram_path(qp, to);
	if (unlikely(!path))
		return OUTCOME_BUSY;

	enum outcome outcome = respond(qp, path, packet, route, progress);
	if (outcome < OUTCOME_BUSY)
		count_unreliable(qp, path, request, route->is_global);
	return outcome;
}

static enum outcome send_multicast(struct qp *qp, const struct request *request,
				   const struct request *packet, struct progress *progress)
{
	const struct ibv_ah_attr *route = &request->datagram.route;
	const struct registry *registry = qp->hca->client.link.registry;
	const struct subnet *subnet = &qp->hca->client.subnet;
	struct datagram_paths *known = direct_of(qp)->datagrams;
	uint32_t from = hca_port(qp->hca, qp->attr.port_num),
		 end = MIN(registry->mcast_end, MCAST_MEMBERS_MAX);

	route_multicast(subnet, from, route->dlid, NULL, known->reached);
	for (; route->is_global && known->next_member < end; known->next_member++) {
		const struct mcast_entry *member = &registry->mcast[known->next_member];
		struct destination to = { member->qpn, 0, route->dlid, route->src_path_bits };

		to.port = member->port;
		if (member_is_reached(member, subnet, route->dlid, &route->grh.dgid,
				      known->reached) &&
		    to.port < subnet->count.ports && member->qpn == to.qpn) {
			enum outcome outcome = send_to(qp, to, request, packet, progress);

			if (outcome >= OUTCOME_BUSY)
				return outcome;
		}
		progress->moved = 0;
		progress->faulted = false;
	}
	known->next_member = 0;

	struct traffic traffic =
		request_traffic(request, &(struct origin){ .type = IBV_QPT_UD }, true);
	route_multicast(subnet, from, route->dlid, &traffic, known->reached);
	return OUTCOME_DONE;
}

static void make_grh(const struct qp *qp, const struct request *request, struct ibv_grh *grh)
{
	const struct ibv_global_route *route = &request->datagram.route.grh;
	const struct port *port =
		&qp->hca->client.subnet.ports[hca_port(qp->hca, qp->attr.port_num)];
	struct traffic traffic =
		request_traffic(request, &(struct origin){ .type = IBV_QPT_UD }, false);

	struct envelope envelope = {
		.kind = port_envelope(port, route),
		.traffic_class = route->traffic_class,
		.hop_limit = route->hop_limit,
		.flow_label = route->flow_label,
		.sgid = port_gid(port, route->sgid_index),
		.dgid = route->dgid,
	};

	envelope_to_grh(&envelope, traffic.bytes - sizeof(struct lrh), grh);
}

static NOINLINE enum outcome send_datagram(struct qp *qp, const struct request *request,
					   struct progress *progress)
{
	const struct ibv_ah_attr *route = &request->datagram.route;
	const struct request *packet = request;
	struct iovec data[SGE_MAX + 1];
	struct request with_grh;
	struct ibv_grh grh;

	if (route->is_global) {
		make_grh(qp, request, &grh);
		data[0] = (struct iovec){ &grh, GRH_SIZE };
		iov_slice(request->data, 0, request->length, data + 1);
		with_grh = *request;
		with_grh.data = data;
		with_grh.length += GRH_SIZE;
		packet = &with_grh;
	}
	if (route->dlid >= LID_MULTICAST && request->datagram.qpn == QPN_MULTICAST)
		return send_multicast(qp, request, packet, progress);
	return send_to(qp,
		       (struct destination){ request->datagram.qpn, NO_PORT, route->dlid,
					     route->src_path_bits },
		       request, packet, progress);
}

FLATTEN enum outcome deliver(struct qp *qp, const struct request *request,
			     struct progress *progress)
{
	if (unlikely(progress->relayed.peer)) {
		enum outcome outcome = responder_collect(request, progress);

		if (outcome != OUTCOME_DONE)
			return outcome;
	}
	return qp->type == IBV_QPT_UD ? send_datagram(qp, request, progress) :
					send_connected(qp, request, progress);
}

bool deliver_await_placement(struct qp *qp)
{
	struct direct_qp *direct = direct_of(qp);
	const struct target *target = &direct->path.target;

	qp->sq.has_deferred_write =
		target->peer && !placement_await(target->peer, target->cq.block, &direct->deferred,
						 qp->recv_cq->view.block);
	return !qp->sq.has_deferred_write;
}

/* Returns whether a signalled request may complete. If not, it is left to wait in the queue. */
static NOINLINE bool may_complete(struct qp *qp)
{
	if (deliver_await_placement(qp))
		return true;
	qp->sq.progress.is_delivered = true;
	qp->hca->awaiting_peers++;
	return false;
}

static inline bool deliver_short(struct qp *qp, const struct short_request *request)
{
	struct direct_qp *direct = direct_of(qp);
	struct path *path = &direct->path;

	/* The responder checks that the target is current, under its lock or its DMA slot. */
	if (unlikely(request->length - 1 >= path->short_max ||
		     path->epoch != load_acquire(qp->hca->client.subnet.epoch)))
		return false;
	if (!(request->traits & TAKES_RECEIVE) && pipeline_is_due(&direct->pipeline))
		return false;
	if (!responder_run_fast(&path->target, &path->origin, qp->sq.psn, request,
				&direct->deferred.end))
		return false;

	struct request counted = { .traits = request->traits,
				   .length = request->length,
				   .packets = 1 };

	tally_request(path->tally, &(struct origin){ .type = IBV_QPT_RC }, &counted,
		      qp->attr.ah_attr.is_global);
	if (is_write_with_immediate(request->traits))
		qp->sq.has_deferred_write = true;
	return likely(!qp->sq.has_deferred_write) || !request->is_signalled || may_complete(qp);
}

static NOINLINE FLATTEN bool deliver_any_short(struct qp *qp, const struct short_request *request)
{
	return deliver_short(qp, request);
}

/* A plain send gets a copy of the code in which its traits are constant. */
FLATTEN bool deliver_fast(struct qp *qp, const struct short_request *request)
{
	if (request->traits != DOES_SEND)
		return deliver_any_short(qp, request);
	return deliver_short(qp, &(struct short_request){ .data = request->data,
							  .length = request->length,
							  .traits = DOES_SEND,
							  .is_signalled = request->is_signalled });
}
