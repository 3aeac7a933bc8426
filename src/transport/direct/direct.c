/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The direct wire: the thread that posts a WQE carries it out, by running the responder on the
 * target's arena. WQEs run one at a time, oldest first. One that has to wait stays at the head of
 * its queue and holds back the rest, and the service thread or an idle poll tries it again. Only a
 * stream of RDMA writes or reads has several under way: see pipeline.h.
 */
#include <stdlib.h>

#include "hca/qp_attr.h"
#include "hca/requester.h"
#include "memory/split.h"
#include "transport/choose.h"
#include "transport/direct/bounce.h"
#include "transport/direct/deliver.h"

static void direct_destroy(struct qp *qp)
{
	if (qp->wire) {
		free(direct_of(qp)->datagrams);
		free(direct_of(qp)->pipeline.receipts);
	}
	free(qp->wire);
	free(qp->sq.ring);
}

static int direct_create(struct qp *qp)
{
	size_t port_set = port_set_words(&qp->hca->client.subnet) * sizeof(uint64_t);
	struct direct_qp *direct = qp->wire = calloc(1, sizeof(*direct));

	qp->sq.ring = malloc((size_t)(qp->sq.mask + 1) * qp->sq.wqe_size);
	if (direct && qp->type == IBV_QPT_UD)
		direct->datagrams = calloc(1, sizeof(*direct->datagrams) + port_set);
	if (direct && qp->sq.ring && (qp->type != IBV_QPT_UD || direct->datagrams))
		return 0;
	direct_destroy(qp);
	return -ENOMEM;
}

/* Closes the paths, which were looked up on attributes that may no longer hold. */
static void close_paths(struct qp *qp)
{
	struct direct_qp *direct = direct_of(qp);
	struct datagram_paths *datagrams = direct->datagrams;

	path_close(&direct->path, qp);
	path_aim(&direct->path, qp);
	for (unsigned i = 0; datagrams && i < DATAGRAM_PATHS; i++) {
		if (datagrams->paths[i])
			path_close(datagrams->paths[i], qp);
		free(datagrams->paths[i]);
		datagrams->paths[i] = NULL;
	}
	if (datagrams)
		datagrams->next_member = 0;
}

static void direct_modified(struct qp *qp, const struct transition *transition)
{
	/* These change only while the queue is empty or drained. */
	if (transition->mask & (IBV_QP_AV | IBV_QP_PKEY_INDEX | IBV_QP_PORT))
		close_paths(qp);
	else if (transition->mask & IBV_QP_PATH_MIG_STATE)
		path_aim(&direct_of(qp)->path, qp);
	/* A post on hardware cannot run out of address space, so the peer is mapped before any. */
	if (transition->to == IBV_QPS_RTS && transition->from != IBV_QPS_RTS &&
	    qp->type != IBV_QPT_UD)
		target_map(&qp->hca->client, qp->attr.dest_qp_num);
}

/* Whether the oldest WQE, which has been carried out, may complete. */
static NOINLINE bool is_placed(struct qp *qp, const struct wqe *wqe)
{
	struct sq *sq = &qp->sq;

	if (sq->progress.is_deferred) {
		sq->progress.is_deferred = false;
		sq->has_deferred_write = true;
		direct_of(qp)->deferred.end = sq->progress.deferred_end;
	}
	return !wqe->signalled || deliver_await_placement(qp);
}

static inline bool finish(struct qp *qp, const struct wqe *wqe, enum outcome outcome)
{
	struct progress *progress = &qp->sq.progress;

	if (unlikely(qp->sq.has_deferred_write || progress->is_deferred) &&
	    outcome == OUTCOME_DONE && !is_placed(qp, wqe)) {
		qp->hca->awaiting_peers += !progress->is_delivered;
		progress->is_delivered = true;
		progress->why = "a write with immediate has not been placed";
		return requester_finish(qp, OUTCOME_BUSY);
	}
	if (unlikely(progress->is_delivered))
		qp->hca->awaiting_peers--;
	return requester_finish(qp, outcome);
}

static bool direct_stop(struct qp *qp)
{
	struct progress *progress = &qp->sq.progress;

	if (!pipeline_stop(qp) || (progress->awaits_split && !split_is_over(&qp->hca->client)))
		return false;
	qp->sq.has_deferred_write = false;
	if (progress->is_delivered)
		finish(qp, sq_wqe(&qp->sq, qp->sq.next), OUTCOME_DONE);
	relay_abandon(&progress->relayed);
	bounce_abandon(qp);
	close_paths(qp);
	return true;
}

static uint32_t direct_next_psn(const struct qp *qp)
{
	return qp->sq.psn;
}

/* For a WQE whose lkey is bad: the responder admits all of it, but only one word comes back. */
static COLD enum outcome deliver_and_discard(struct qp *qp, const struct request *request)
{
	struct progress *progress = &qp->sq.progress;
	struct request first = *request;
	uint64_t word;

	first.data = &(struct iovec){ &word, sizeof(word) };
	first.length = MIN(request->length, sizeof(word));
	first.rest = request->length - first.length;

	enum outcome outcome = deliver(qp, &first, progress);

	if (outcome != OUTCOME_DONE)
		return outcome;
	progress->why = progress->bad_lkey;
	return OUTCOME_LOCAL_FAULT;
}

static bool has_begun(const struct progress *progress)
{
	return progress->moved || progress->relayed.peer;
}

/* Tries the oldest WQE. Returns false if it has to wait. */
static inline bool try_oldest(struct qp *qp)
{
	struct wqe *wqe = sq_wqe(&qp->sq, qp->sq.next);
	struct progress *progress = &qp->sq.progress;
	struct iovec data[SGE_MAX];

	if (unlikely(wqe->request.traits & IS_LOCAL))
		return qp->sq.has_deferred_write && !is_placed(qp, wqe) ?
			       requester_finish(qp, OUTCOME_BUSY) :
			       requester_run_local(qp);
	if (unlikely(progress->is_delivered))
		return finish(qp, wqe, OUTCOME_DONE);
	if (unlikely(progress->awaits_split) &&
	    (progress->awaits_split = !split_is_over(&qp->hca->client)))
		return requester_finish(qp, OUTCOME_BUSY);
	/* Not again once the peer may have seen the request, or its reply could be counted. */
	if (wqe->signalled && !has_begun(progress))
		requester_note_start(qp);

	enum ibv_wc_status status =
		unlikely(progress->bad_lkey) ? IBV_WC_SUCCESS : requester_check(qp, wqe, data);

	if (unlikely(status != IBV_WC_SUCCESS)) {
		if (!requester_fails_late(qp, wqe, status) || has_begun(progress)) {
			requester_fail_check(qp, status);
			return true;
		}
		relay_abandon(&progress->bounce.copy.relayed);
		progress->bad_lkey = progress->why;
	}
	if (unlikely(progress->bad_lkey))
		return requester_finish(qp, deliver_and_discard(qp, &wqe->request));
	if (unlikely(wqe->is_indirect))
		return finish(qp, wqe, bounce_deliver(qp, wqe));
	wqe->request.data = data;

	enum outcome outcome = deliver(qp, &wqe->request, progress);

	wqe->request.data = NULL;
	return finish(qp, wqe, outcome);
}

static FLATTEN void direct_run(struct qp *qp)
{
	struct pipeline *pipeline = &direct_of(qp)->pipeline;
	struct sq *sq = &qp->sq;
	enum ibv_qp_state state;

	for (;;) {
		state = qp_state(qp);
		if (unlikely(state >= IBV_QPS_SQE)) {
			requester_flush(qp);
			return;
		}
		if (unlikely(pipeline_is_open(qp))) {
			if (!pipeline_run(qp, requester_end(sq, state)))
				return;
			continue;
		}
		if (sq->next == requester_end(sq, state))
			break;
		if ((sq_wqe(sq, sq->next)->request.traits & (DOES_WRITE | DOES_READ)) &&
		    pipeline_is_due(pipeline) && pipeline_open(qp))
			continue;
		if (!try_oldest(qp))
			return;
	}
	if (unlikely(sq->stalled)) {
		sq->stalled = false;
		schedule_unstall(qp->hca, &sq->stall);
		/* If a peer failed the QP just now, we may have unscheduled its flush. */
		if (qp_state(qp) == IBV_QPS_ERR)
			requester_flush(qp);
	}
	requester_note_empty(qp, state);
}

const struct transport direct_transport = {
	.protocol = &infiniband_protocol,
	.runs_in_the_post = true,
	.create = direct_create,
	.destroy = direct_destroy,
	.run = direct_run,
	.run_fast = deliver_fast,
	.modified = direct_modified,
	.stop = direct_stop,
	.next_psn = direct_next_psn,
	.catch_up = pipeline_catch_up,
};
