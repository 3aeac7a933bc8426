/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "transport/direct/path.h"

#include <errno.h>
#include <string.h>

/* Header sizes, for the counters (IBTA vol. 1, 5.2). The VCRC is not counted. */
enum {
	EVERY_PACKET = 8 + 12 + 4, /* LRH, BTH and ICRC */
	DETH = 8,
	XRCETH = 4,
	RETH = 16,
	ATOMIC_ETH = 28,
	AETH = 4,
	IMMEDIATE = 4, /* or the IETH */
};

static void flow_end(struct path *path, struct hca *hca)
{
	if (!path->flow)
		return;
	flow_fold(path->flow, &hca->subnet);
	arena_flow_free(hca, path->flow);
	path->flow = NULL;
}

static void flow_aim(struct flow *flow, const struct path *path)
{
	flow->half[FLOW_OUT].from = path->from_port;
	flow->half[FLOW_OUT].dlid = path->to.dlid;
	flow->half[FLOW_BACK].from = path->to_port;
	flow->half[FLOW_BACK].dlid = path->origin.lid;
}

void path_close(struct path *path, struct qp *qp)
{
	if (path->target.peer)
		responder_let_go(&path->target, qp->qpn);
	if (path->dock.peer)
		responder_let_go(&path->dock, qp->qpn);
	target_close(&path->dock);
	target_close(&path->target);
	flow_end(path, qp->hca);
	memset(path, 0, sizeof(*path));
}

static void describe_sender(struct path *path, const struct qp *qp)
{
	const struct port *port = &qp->hca->subnet.ports[path->from_port];

	path->origin = (struct origin){
		.qpn = qp->qpn,
		.lid = port->lid | (path->to.src_path_bits & (BIT(port->lmc) - 1)),
		.pkey = port->pkeys[qp->attr.pkey_index],
		.type = qp->type,
		.mtu = qp->attr.path_mtu,
		.sl = qp->attr.ah_attr.sl & 0xf,
	};
}

static const char *find_route(struct path *path, const struct qp *qp)
{
	const struct subnet *subnet = &qp->hca->subnet;
	const struct ibv_ah_attr *av = &qp->attr.ah_attr;

	path->to_port = path->to.port;
	if (path->to_port != NO_PORT)
		return NULL;
	path->to_port = route_unicast(subnet, path->from_port, path->to.dlid, NULL);
	if (path->to_port == NO_PORT)
		return "no route leads to the destination LID";

	const struct port *port = &subnet->ports[path->to_port];
	path->origin.dlid_path_bits = path->to.dlid & (BIT(port->lmc) - 1);
	if (av->is_global && port_find_gid(port, &av->grh.dgid) < 0)
		return "the port with the destination LID does not have the destination GID";
	if (is_reliable(qp->type) &&
	    route_unicast(subnet, path->to_port, path->origin.lid, NULL) != path->from_port)
		return "no route leads back from the destination";
	return NULL;
}

/* Keeps the old target until the new one is known, since we may be filling a receive there. */
static int reopen_target(struct path *path, struct qp *qp)
{
	struct target target;
	int err = target_open(&target, qp->hca, qp->hca->subnet.ports[path->to_port].node,
			      path->to.qpn);

	if (!err) {
		target_close(&path->target);
		path->target = target;
	}
	return err;
}

static void name_lines(struct qp *qp, const struct path *path)
{
	const struct target *target = &path->target;
	const void *lines[QP_LINES] = {
		qp->rq->view.wqes,
		qp->rq->view.tickets,
		qp->block,
		path,
		&target->terms.rq,
		&target->cq,
		&target->rq,
		&path->flow,
		path->flow,
		target->block,
		&target->block->took,
		target->rq.tickets,
	};

	for (unsigned i = 0; i < QP_LINES; i++)
		__atomic_store_n(&qp->lines[i], lines[i], __ATOMIC_RELAXED);
}

APART enum outcome path_resolve(struct path *path, struct qp *qp, const char **why)
{
	struct hca *hca = qp->hca;

	flow_end(path, hca);
	path->usable = false;
	path->short_max = 0;
	path->epoch = load_acquire(hca->subnet.epoch);
	path->from_port = hca_port(hca, qp->attr.port_num);
	describe_sender(path, qp);
	if ((*why = find_route(path, qp)))
		return OUTCOME_DROPPED;

	int err = reopen_target(path, qp);
	if (err == -EAGAIN)
		return OUTCOME_STALE;
	if (err) {
		*why = err == -ESRCH ? "the destination has no queue pair of that number" :
				       "this process has no descriptor or address space left for "
				       "the peer's queues";
		return OUTCOME_DROPPED;
	}
	if ((*why = responder_admit_path(&path->target, &path->origin, path->to_port)))
		return OUTCOME_DROPPED;

	path->usable = true;
	if (path->to.port == NO_PORT && (path->flow = arena_flow_alloc(hca)))
		flow_aim(path->flow, path);
	if (path->flow && qp->type == IBV_QPT_RC)
		path->short_max = mtu_bytes(MIN(path->origin.mtu, path->target.terms.mtu));
	name_lines(qp, path);
	return OUTCOME_DONE;
}

static inline struct traffic packets_of(uint32_t packets, bool global, uint64_t bytes)
{
	return (struct traffic){
		packets, (uint64_t)packets * (EVERY_PACKET + (global ? GRH_SIZE : 0)) + bytes
	};
}

struct traffic request_traffic(const struct request *request, const struct origin *origin,
			       bool global)
{
	uint64_t xrc = origin->type == IBV_QPT_XRC_SEND ? XRCETH : 0;

	if (request->traits & FETCHES)
		return packets_of(1, global,
				  xrc + (request->traits & DOES_READ ? RETH : ATOMIC_ETH));
	return packets_of(
		request->packets, global,
		xrc * request->packets + align_up(request->length, 4) +
			(origin->type == IBV_QPT_UD ? DETH : 0) +
			(request->traits & DOES_WRITE ? RETH : 0) +
			(request->traits & (HAS_IMMEDIATE | INVALIDATES) ? IMMEDIATE : 0));
}

void flow_count(struct flow *flow, const struct origin *origin, const struct request *request,
		bool global)
{
	flow_add(flow, FLOW_OUT, request_traffic(request, origin, global));
	if (request->traits & FETCHES)
		flow_add(
			flow, FLOW_BACK,
			packets_of(request->packets, global,
				   align_up(request->length, 4) + MIN(request->packets, 2) * AETH));
	else if (is_reliable(origin->type))
		flow_add(flow, FLOW_BACK, packets_of(1, global, AETH));
}

static COLD void count_at_once(const struct path *path, const struct qp *qp,
			       const struct request *request, bool global)
{
	struct flow once = { 0 };

	flow_aim(&once, path);
	flow_count(&once, &path->origin, request, global);
	flow_fold(&once, &qp->hca->subnet);
}

void path_count(struct path *path, const struct qp *qp, const struct request *request, bool global)
{
	if (likely(path->flow))
		flow_count(path->flow, &path->origin, request, global);
	else
		count_at_once(path, qp, request, global);
}
