/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "transport/proxy/owner.h"

#include <sched.h>
#include <stdlib.h>

#include "base/sys.h"
#include "hca/requester.h"

#define YIELD_MAX MSEC

static enum pool pool_of(const struct sq *sq)
{
	return pool_for(sizeof(struct send_block) + (size_t)(sq->mask + 1) * sq->wqe_size);
}

int proxied_create(struct qp *qp)
{
	struct proxied *proxied = qp->wire = calloc(1, sizeof(*proxied));

	if (proxied)
		proxied->block = arena_alloc(&qp->hca->client, pool_of(&qp->sq), &qp->sq.ring_ref);
	if (!proxied || !proxied->block) {
		free(proxied);
		return -ENOMEM;
	}
	qp->sq.ring = proxied->block->wqes;
	return 0;
}

void proxied_destroy(struct qp *qp)
{
	arena_free(&qp->hca->client, pool_of(&qp->sq), qp->sq.ring_ref);
	free(qp->wire);
}

void proxied_ring(const struct qp *qp)
{
	struct registry *registry = qp->hca->client.link.registry;

	if (doorbell_press(&registry->doorbells, qp->qpn % QPS_MAX))
		client_wake(&qp->hca->client, registry->wire_client);
}

/* ---- Running the send queue ---- */

static void advance(struct qp *qp, uint32_t done)
{
	struct sq *sq = &qp->sq;

	if (done - sq->next <= proxied_of(qp)->handed - sq->next)
		sq->next = done;
}

/* The daemon is idle, and is to go on from @position. */
static void skip_to(struct proxied *proxied, uint32_t position)
{
	proxied->handed = position;
	store_release(&proxied->block->first, position);
	store_release(&proxied->block->handed, position);
}

/* Before this process adds a CQE: those of earlier WQEs are in the shared ring, and go first. */
static void collect_cqes(struct qp *qp)
{
	cq_lock(qp->send_cq);
	cq_collect_locked(qp->send_cq);
	cq_unlock(qp->send_cq, NEWS_NONE);
}

/* Learns how far the daemon has got, and fails the oldest WQE if the daemon says so. */
static void follow_daemon(struct qp *qp)
{
	struct proxied *proxied = proxied_of(qp);
	struct send_block *block = proxied->block;
	struct sq *sq = &qp->sq;

	if ((int32_t)(sq->next - proxied->handed) > 0)
		skip_to(proxied, sq->next);

	uint32_t failure = load_acquire(&block->failure);

	advance(qp, load_acquire(&block->done));
	if (likely(!failure))
		return;
	block->failure = OUTCOME_DONE;
	block->why[sizeof(block->why) - 1] = '\0';
	sq->progress.why = block->why;
	if (sq->next == proxied->handed)
		return;
	collect_cqes(qp);
	requester_fail(qp, MIN(failure, OUTCOME_LOCAL_FAULT));
}

/* Copies a short payload into its WQE, which spares the daemon a system call or a relay. */
static void stage(const struct sq *sq, struct wqe *wqe, const struct iovec *data)
{
	char *room = wqe_stage(wqe, wqe->num_sge);

	wqe->is_staged = !wqe->is_inline && !wqe->is_indirect &&
			 !(wqe->request.traits & (FETCHES | IS_FENCED)) &&
			 wqe->request.length <= (char *)wqe + sq->wqe_size - room &&
			 payload_gather(room, data, 0, wqe->request.length);
}

/*
 * Gives the daemon the WQEs up to @end, or up to the first that is this process's business. If that
 * one has failed its check, this returns the status.
 */
static enum ibv_wc_status hand_over(struct qp *qp, uint32_t end)
{
	struct proxied *proxied = proxied_of(qp);
	enum ibv_wc_status status = IBV_WC_SUCCESS;
	uint32_t position = proxied->handed;
	struct iovec data[SGE_MAX];

	for (; position != end; position++) {
		struct wqe *wqe = sq_wqe(&qp->sq, position);

		if (wqe->request.traits & IS_LOCAL)
			break;
		status = requester_check(qp, wqe, data);
		if (status != IBV_WC_SUCCESS && !requester_fails_late(qp, wqe, status))
			break;
		status = IBV_WC_SUCCESS;
		stage(&qp->sq, wqe, data);
	}
	if (position != proxied->handed) {
		leaves_process(&qp->hca->client);
		proxied->handed = position;
		store_release(&proxied->block->handed, position);
		proxied_ring(qp);
	}
	return status;
}

/* Asks for an alert when the daemon is done, or for none. Returns whether it is done already. */
static bool ask_for_alert(struct proxied *proxied, bool wanted)
{
	/* Sequentially consistent, as the daemon's two are: one of us sees the other. */
	if (load_relaxed(&proxied->block->wants_alert) != wanted)
		proxied->block->wants_alert = wanted;
	return wanted && proxied->block->done == proxied->handed;
}

/* Deals with the oldest WQE, which the daemon cannot have. Returns false if it has to wait. */
static bool run_here(struct qp *qp, enum ibv_wc_status status)
{
	collect_cqes(qp);
	if (status == IBV_WC_SUCCESS)
		return requester_run_local(qp);
	requester_fail_check(qp, status);
	return true;
}

void proxied_run(struct qp *qp)
{
	struct proxied *proxied = proxied_of(qp);
	struct sq *sq = &qp->sq;

	/* First, so that whatever schedules the queue after this is not lost. */
	sq->stalled = false;
	if (unlikely(load_relaxed(&qp->hca->schedule.stall_count)))
		schedule_unstall(qp->hca, &sq->stall);

	for (bool goes_on = true; goes_on;) {
		follow_daemon(qp);

		enum ibv_qp_state state = qp_state(qp);
		uint32_t end = requester_end(sq, state);

		if (unlikely(state >= IBV_QPS_SQE)) {
			requester_flush(qp);
			return;
		}

		enum ibv_wc_status status = hand_over(qp, end);

		if (likely(sq->next != proxied->handed)) {
			goes_on = ask_for_alert(proxied, proxied->handed != end || sq->draining);
		} else if (sq->next != end) {
			goes_on = run_here(qp, status);
		} else {
			goes_on = ask_for_alert(proxied, false);
			requester_note_empty(qp, state);
		}
	}
}

/* ---- Changes of state ---- */

/* The daemon reads the QP context for each packet, so only the PSN needs passing on. */
void proxied_modified(struct qp *qp, const struct transition *transition)
{
	if (transition->mask & IBV_QP_SQ_PSN)
		proxied_of(qp)->block->psn = qp->sq.psn;
}

uint32_t proxied_next_psn(const struct qp *qp)
{
	return proxied_of(qp)->block->psn;
}

bool proxied_stop(struct qp *qp)
{
	struct peer *self = qp->hca->client.self;
	struct proxied *proxied = proxied_of(qp);
	struct sq *sq = &qp->sq;

	if ((int32_t)(proxied->handed - sq->next) > 0) {
		if (!cq_is_quiet(&qp->send_cq->view, self) || !dma_qp_is_drained(self, qp->ref))
			return false;
		advance(qp, proxied->block->done);
		proxied_ring(qp); /* so that their share of the window goes to others */

		/* The daemon may have died between publishing a CQE and counting it. */
		cq_lock(qp->send_cq);
		cq_collect_locked(qp->send_cq);
		advance(qp, sq->reported);
		cq_unlock(qp->send_cq, NEWS_NONE);
	} else if (sq->next != sq->tail) {
		collect_cqes(qp);
	}
	proxied->block->failure = OUTCOME_DONE;
	proxied->block->wants_alert = false;
	skip_to(proxied, sq->tail);
	proxied->handed = sq->next;
	return true;
}

void proxied_reset(struct qp *qp)
{
	struct send_block *block = proxied_of(qp)->block;

	cq_collect(qp->send_cq);
	proxied_of(qp)->handed = qp->sq.reported = 0;
	block->handed = block->first = block->done = block->psn = 0;
	block->cause[0] = '\0';
}

/* ---- Keeping in step with the daemon ---- */

void proxied_catch_up(struct hca *hca, struct qp *qp)
{
	const struct send_block *block = qp ? proxied_of(qp)->block : NULL;

	if (!block || (block->handed != block->done && block->handed != block->first))
		link_call(&hca->client.link, (struct ipc_request){ .op = IPC_CATCH_UP }, NULL,
			  NULL);
}

bool proxied_yield(struct hca *hca)
{
	struct doorbells *doorbells = &hca->client.link.registry->doorbells;
	const struct timespec limit = to_timespec(YIELD_MAX);

	if (hca->client.fatal || load_relaxed(&doorbells->cpu) != sched_getcpu() ||
	    doorbells->asleep)
		return false;
	/* The daemon sets .asleep and then looks for sleepers, so one of us sees the other. */
	doorbells->sleepers = 1;
	if (!doorbells->asleep)
		syscall(SYS_futex, &doorbells->sleepers, FUTEX_WAIT, 1, &limit, NULL, 0);
	return true;
}

bool proxied_alerted(struct qp *qp)
{
	struct send_block *block = proxied_of(qp)->block;
	enum log_level level = atomic_exchange(&block->cause_level, LOG_LEVEL_OFF);

	if (level != LOG_LEVEL_OFF)
		log_line(level, HCA_FORMAT "QP %#x: %.*s", HCA_NAME(qp->hca), qp->qpn,
			 (int)sizeof(block->cause), block->cause);
	if (block->failure || (block->wants_alert && block->done == block->handed))
		schedule_stall(qp->hca, &qp->sq.stall, 0, false);
	return false;
}
