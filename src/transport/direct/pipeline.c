/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "transport/direct/pipeline.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "hca/requester.h"
#include "transport/direct/deliver.h"

/* A long WQE goes through the ring's buffer in parts, so that both ends copy at once. */
#define PART_MAX (32 * KIB)
/* In a pulled ring, up to here a payload costs less in the buffer than by reference. */
#define WRITE_BY_VALUE_MAX KIB
#define READ_BY_VALUE_MAX (8 * KIB)
#define GATHERED_MAX (16 * KIB)

/* Looking at what the target has done costs a cache miss, so only some posts do. */
#define POSTS_PER_LOOK 32

/* A stream has this many WQEs whose completions have not been polled. */
#define STREAM_MIN 4
#define PAUSE_MIN 16
#define PAUSE_MAX 4096
#define LOOKS 64
#define SHORT_RUN 3
#define SHORT_RUNS_MAX 8
#define CARRIED_ENOUGH 1024

/* How long the target may take over a batch. */
#define PATIENCE (300 * USEC)
#define CHECK_PERIOD MSEC
#define CHECK_PERIOD_MAX (50 * MSEC)
#define CATCH_UP_TIME (10 * MSEC)

static struct pipeline *pipeline_of(const struct qp *qp)
{
	return &direct_of(qp)->pipeline;
}

static struct path *path_of(const struct qp *qp)
{
	return &direct_of(qp)->path;
}

/* Each invitation costs both ends a wake-up, so those that come to little get ever rarer. */
static void pause_pulling(struct pipeline *pipeline)
{
	if (pipeline->carried >= CARRIED_ENOUGH)
		pipeline->pause = 0;
	pipeline->pause = MIN(MAX(2 * pipeline->pause, PAUSE_MIN), PAUSE_MAX);
	pipeline->until_look = pipeline->pause;
	pipeline->looks_left = pipeline->carried = pipeline->short_runs = 0;
}

/* ---- Pushing ---- */

static inline bool is_plain(const struct wqe *wqe)
{
	return (wqe->request.opcode == IBV_WR_RDMA_WRITE ||
		wqe->request.opcode == IBV_WR_RDMA_READ) &&
	       wqe->request.length;
}

/* Whether the kernel is the way to the pages, for us and for the target. */
static inline bool suits_pulling(const struct wqe *wqe, const struct grant *grant)
{
	if (grant->window || grant->region.backing || (grant->region.access & REGION_DIVERTED))
		return false;
	return (STORES_ARE_ORDERED || (wqe->request.traits & DOES_READ)) &&
	       wqe->request.length < (wqe->num_sge == 1 ? RELAY_BUFFER : GATHERED_MAX);
}

/* Makes the checks of both ends. The target makes its own again when it copies. */
static inline bool admit(struct qp *qp, struct wqe *wqe, struct iovec *data, struct access *access,
			 struct grant *grant)
{
	const struct pipeline *pipeline = pipeline_of(qp);
	const struct path *path = path_of(qp);

	if (!is_plain(wqe) || (pipeline->has_reads && !(wqe->request.traits & DOES_READ)) ||
	    !path_is_current(path, qp) || requester_check(qp, wqe, data) != IBV_WC_SUCCESS ||
	    wqe->is_indirect ||
	    !responder_admits_plainly(&path->target, &path->origin, &wqe->request, access, grant))
		return false;
	if (pipeline->is_pulled)
		return suits_pulling(wqe, grant);
	return path->target.peer->relay_only || !grant->region.backing;
}

static inline bool goes_by_value(const struct wqe *wqe)
{
	uint32_t most = wqe->request.traits & DOES_READ ? READ_BY_VALUE_MAX : WRITE_BY_VALUE_MAX;

	return wqe->request.length <= most || wqe->is_inline || wqe->num_sge > 1;
}

/* Returns false if the push has given an error. */
static inline bool keep_receipt(struct pipeline *pipeline, const struct access *access, int err)
{
	if (likely(!err))
		pipeline->receipts[(pipeline->ring.tail - 1) % RELAY_ENTRIES] =
			(struct relay_receipt){ access->length, pipeline->ring.payload_tail };
	return !err;
}

static inline bool push_pulled(struct pipeline *pipeline, const struct wqe *wqe,
			       const struct iovec *data, const struct access *access,
			       const struct grant *grant)
{
	if (goes_by_value(wqe))
		return keep_receipt(pipeline, access, relay_push(&pipeline->ring, access, data, 0));
	return pull_keeps_words_whole(access, grant_address(grant, access),
				      (uintptr_t)data->iov_base) &&
	       keep_receipt(pipeline, access,
			    relay_push_reference(&pipeline->ring, access, wqe->sge));
}

static inline bool push_parts(struct pipeline *pipeline, const struct iovec *data,
			      const struct access *whole)
{
	while (pipeline->pushed < whole->length) {
		struct access part = *whole;

		part.iova += pipeline->pushed;
		part.length -= pipeline->pushed;
		access_limit(&part, PART_MAX);
		if (!keep_receipt(pipeline, &part,
				  relay_push(&pipeline->ring, &part, data, pipeline->pushed)))
			return false;
		pipeline->pushed += part.length;
	}
	pipeline->pushed = 0;
	return true;
}

/* Returns whether all of the next WQE is in the ring. */
static inline bool push(struct qp *qp)
{
	struct pipeline *pipeline = pipeline_of(qp);
	struct wqe *wqe = sq_wqe(&qp->sq, pipeline->next);
	struct iovec data[SGE_MAX];
	struct access access;
	struct grant grant;

	if (pipeline->is_pulled && (pipeline->until_look || !relay_is_watched(pipeline->ring.peer)))
		return false;
	if (!admit(qp, wqe, data, &access, &grant))
		return false;
	if (wqe->signalled && !pipeline->pushed)
		wqe->arrivals = cq_arrivals(qp->send_cq);
	pipeline->has_reads = access.op == ACCESS_READ;
	if (!(pipeline->is_pulled ? push_pulled(pipeline, wqe, data, &access, &grant) :
				    push_parts(pipeline, data, &access)))
		return false;
	pipeline->next++;
	return true;
}

/* ---- Completing ---- */

/* Delivers a read that has come through the ring, unless its buffers have lost their lkey. */
static bool fetch(struct qp *qp, struct wqe *wqe, struct relay_receipt receipt)
{
	const struct pipeline *pipeline = pipeline_of(qp);
	struct iovec data[SGE_MAX];

	return (pipeline->is_pulled && !goes_by_value(wqe)) ||
	       (requester_check(qp, wqe, data) == IBV_WC_SUCCESS && !wqe->is_indirect &&
		relay_fetch(&pipeline->ring, receipt, data, qp->sq.progress.moved));
}

/* Pops @count entries. Returns false if one of them has to be done again, the ordinary way. */
static inline bool complete(struct qp *qp, uint32_t count)
{
	struct pipeline *pipeline = pipeline_of(qp);
	struct sq *sq = &qp->sq;
	uint64_t bytes = 0;

	for (; count; count--) {
		struct wqe *wqe = sq_wqe(sq, sq->next);
		struct relay_receipt receipt =
			pipeline->receipts[pipeline->ring.popped % RELAY_ENTRIES];

		if ((wqe->request.traits & DOES_READ) && unlikely(!fetch(qp, wqe, receipt)))
			break;
		relay_pop(&pipeline->ring, receipt);
		bytes += receipt.length;
		if (sq->progress.moved + receipt.length < wqe->request.length) {
			sq->progress.moved += receipt.length;
			continue;
		}
		sq->progress.moved = 0;
		path_count(path_of(qp), qp, &wqe->request, qp->attr.ah_attr.is_global);
		sq->arrivals = wqe->arrivals;
		requester_succeed_plainly(qp);
		pipeline->run++;
	}
	relay_acknowledge(&pipeline->ring);
	add_relaxed(&qp->hca->client.entry->moved[pipeline->is_pulled ? METHOD_COPY : METHOD_RELAY],
		    bytes);
	return !count;
}

/* A program that waits for each WQE is better off if the poster copies. */
static void note_empty_ring(struct pipeline *pipeline)
{
	pipeline->carried = MIN(pipeline->carried + pipeline->run, CARRIED_ENOUGH);
	pipeline->short_runs =
		pipeline->is_pulled && pipeline->run < SHORT_RUN ? pipeline->short_runs + 1 : 0;
	pipeline->run = 0;
	if (pipeline->short_runs >= SHORT_RUNS_MAX)
		pause_pulling(pipeline);
}

static bool is_empty(const struct pipeline *pipeline)
{
	return pipeline->ring.popped == pipeline->ring.tail;
}

static void close_ring(struct qp *qp)
{
	struct pipeline *pipeline = pipeline_of(qp);
	const struct target *target = &path_of(qp)->target;

	target_advance_psn(target, qp->sq.psn);
	qp->sq.progress.generation = target->qpc.generation;
	relay_abandon(&pipeline->ring);
	schedule_unstall(qp->hca, &qp->sq.stall);
	store_relaxed(&qp->sq.is_pipelined, false);
	qp->hca->awaiting_peers--;
}

bool pipeline_stop(struct qp *qp)
{
	struct pipeline *pipeline = pipeline_of(qp);
	struct sq *sq = &qp->sq;
	uint32_t done, part;

	if (!pipeline_is_open(qp))
		return true;
	pipeline->is_recalled = true;
	if (!relay_recall(&pipeline->ring, &done, &part))
		return false;
	if (complete(qp, done) && !is_empty(pipeline) && !pipeline->has_reads)
		sq->progress.moved +=
			MIN(part, sq_wqe(sq, sq->next)->request.length - 1 - sq->progress.moved);
	note_empty_ring(pipeline);
	/* At least the next WQE takes the ordinary way, which finds out what is wrong with it. */
	if (pipeline->is_pulled)
		pause_pulling(pipeline);
	else
		pipeline->until_look = 1;
	sq->arrivals = sq->next != pipeline->next ? sq_wqe(sq, sq->next)->arrivals : sq->arrivals;
	close_ring(qp);
	return true;
}

/* ---- Waiting ---- */

static void schedule_check(struct qp *qp, uint64_t now)
{
	uint64_t delay = MAX((now - pipeline_of(qp)->still_since) / 8, CHECK_PERIOD);

	schedule_stall(qp->hca, &qp->sq.stall, now + MIN(delay, CHECK_PERIOD_MAX), true);
}

/* Returns whether to go on at once. */
static NOINLINE bool await_target(struct qp *qp)
{
	struct pipeline *pipeline = pipeline_of(qp);
	uint64_t now = clock_now();

	if (pipeline->popped_seen != pipeline->ring.popped) {
		pipeline->popped_seen = pipeline->ring.popped;
		pipeline->still_since = now;
	}

	uint64_t still = now - pipeline->still_since;

	if ((pipeline->is_recalled || relay_has_halted(&pipeline->ring) ||
	     (pipeline->is_pulled && still > PATIENCE)) &&
	    pipeline_stop(qp))
		return true;
	/* A post makes no fence, so it may have missed that the target has stopped watching. */
	if (still > PATIENCE)
		relay_notify(pipeline->ring.peer);
	schedule_check(qp, now);
	/* The target may have rung before that, or we may have put off a flush. */
	return !pipeline->is_recalled &&
	       (relay_count_done(&pipeline->ring) || relay_has_halted(&pipeline->ring) ||
		qp_state(qp) == IBV_QPS_ERR);
}

static void notify(const struct pipeline *pipeline)
{
	if (!pipeline->is_pulled && pipeline->ring.tail - pipeline->ring.popped >= STREAM_MIN)
		relay_invite(pipeline->ring.peer);
	else
		relay_notify(pipeline->ring.peer);
}

FLATTEN bool pipeline_run(struct qp *qp, uint32_t end)
{
	struct pipeline *pipeline = pipeline_of(qp);
	uint32_t tail = pipeline->ring.tail;

	if (unlikely(pipeline->is_recalled))
		return await_target(qp);
	if (pipeline->next + 1 == end && end % POSTS_PER_LOOK &&
	    tail - pipeline->ring.popped >= STREAM_MIN && relay_is_watched(pipeline->ring.peer) &&
	    push(qp))
		return false;

	uint32_t done = relay_count_done(&pipeline->ring);

	if (done) {
		pipeline->is_recalled = !complete(qp, done);
		if (unlikely(pipeline->is_recalled))
			return true;
		if (is_empty(pipeline))
			note_empty_ring(pipeline);
	}
	while (pipeline->next != end && push(qp))
		;
	if (is_empty(pipeline)) {
		close_ring(qp);
		return true;
	}
	if (pipeline->ring.tail == tail)
		return await_target(qp);
	if (!relay_is_watched(pipeline->ring.peer))
		notify(pipeline);
	return false;
}

/* ---- Opening ---- */

/* Returns whether the target is watching. Until it is, the poster goes on copying. */
static bool invite(struct qp *qp)
{
	struct pipeline *pipeline = pipeline_of(qp);
	struct peer *peer = path_of(qp)->target.peer;

	if (qp->sq.tail - load_relaxed(&qp->sq.retired) < STREAM_MIN && !pipeline->carried) {
		pipeline->until_look = STREAM_MIN;
		return false;
	}
	if (relay_is_watched(peer)) {
		pipeline->looks_left = 0;
		return true;
	}
	if (!pipeline->pause || pipeline->looks_left == 1 ||
	    (pipeline->carried && pipeline->carried < CARRIED_ENOUGH)) {
		pause_pulling(pipeline);
	} else if (pipeline->looks_left) {
		pipeline->looks_left--;
	} else {
		pipeline->looks_left = LOOKS;
		relay_invite(peer);
	}
	return false;
}

/* A program that posts to many QPs before it polls leaves their rings finished but not free. */
static bool claim_ring(struct qp *qp, const struct access *access)
{
	static THREAD_LOCAL bool is_making_room;
	struct pipeline *pipeline = pipeline_of(qp);
	struct dma dma = target_dma(&path_of(qp)->target);
	uint32_t pd = pipeline->is_pulled ? qp->pd->number : 0;

	if (relay_open(&pipeline->ring, &dma, access, pd))
		return true;
	if (is_making_room || !qp->hca->awaiting_peers)
		return false;
	is_making_room = true;
	schedule_run_first_stall(&qp->hca->schedule, NEVER);
	is_making_room = false;
	return relay_open(&pipeline->ring, &dma, access, pd);
}

/* Looking at each WQE would slow down those that have a faster way, such as into mapped memory. */
static void note_misfit(struct pipeline *pipeline)
{
	if (++pipeline->short_runs < SHORT_RUNS_MAX && (pipeline->carried || !pipeline->is_pulled))
		return;
	pause_pulling(pipeline);
	if (!pipeline->is_pulled)
		pipeline->until_look = SHORT_RUNS_MAX * PAUSE_MIN;
}

static bool is_fresh(const struct progress *progress)
{
	return !progress->moved && !progress->relayed.peer && !progress->bad_lkey &&
	       !progress->awaits_split && !progress->is_delivered && !progress->faulted &&
	       !progress->bounce.copy.relayed.peer && !progress->bounce.is_gathered;
}

NOINLINE bool pipeline_open(struct qp *qp)
{
	struct pipeline *pipeline = pipeline_of(qp);
	struct sq *sq = &qp->sq;
	struct wqe *wqe = sq_wqe(sq, sq->next);
	const struct target *target = &path_of(qp)->target;
	struct iovec data[SGE_MAX];
	struct access access;
	struct grant grant;

	/* The checker decides itself when a WQE runs. */
	if (qp->type != IBV_QPT_RC || qp->hca->observer || target->peer == qp->hca->client.self) {
		pipeline->until_look = PAUSE_MAX;
		return false;
	}
	if (!target->peer || !is_fresh(&sq->progress))
		return false;
	pipeline->is_pulled = load_relaxed(&target->peer->copy_works);
	pipeline->has_reads = false;
	if (!admit(qp, wqe, data, &access, &grant) ||
	    sq->psn != load_relaxed(&target->block->expected_psn)) {
		if (is_plain(wqe))
			note_misfit(pipeline);
		return false;
	}
	if (pipeline->is_pulled && !invite(qp))
		return false;
	if (!pipeline->receipts)
		pipeline->receipts = malloc(RELAY_ENTRIES * sizeof(*pipeline->receipts));
	if (!pipeline->receipts || !claim_ring(qp, &access))
		return false;
	store_relaxed(&sq->is_pipelined, true);
	qp->hca->awaiting_peers++;
	memset(&sq->progress, 0, sizeof(sq->progress));
	sq->waiting_for = OUTCOME_DONE;
	sq->stalled = false; /* Each post adds to the pipeline. */
	pipeline->is_recalled = false;
	pipeline->next = sq->next;
	pipeline->pushed = pipeline->popped_seen = 0;
	push(qp);
	if (is_empty(pipeline)) {
		close_ring(qp);
		return false;
	}
	notify(pipeline);
	pipeline->still_since = clock_now();
	schedule_check(qp, pipeline->still_since);
	return true;
}

/*
 * @qp may be half made, but then its pipeline is not open. The lock is only tried, since a signal
 * handler may end the program in the middle of a post.
 */
static void drain(struct qp *qp)
{
	uint64_t deadline = clock_now() + CATCH_UP_TIME;
	bool is_first = true;
	uint32_t end = 0;

	for (unsigned steps = 0; pipeline_is_open(qp) && clock_now() < deadline; backoff(&steps)) {
		if (!spin_trylock(&qp->sq.lock))
			continue;
		if (is_first)
			end = qp->sq.tail;
		is_first = false;
		if (pipeline_is_open(qp))
			qp->hca->transport->run(qp);

		bool is_done = !pipeline_is_open(qp) || (int32_t)(qp->sq.next - end) >= 0;

		if (!is_done)
			deadline = pipeline_of(qp)->still_since + CATCH_UP_TIME;
		spin_unlock(&qp->sq.lock);
		if (is_done)
			return;
	}
}

void pipeline_catch_up(struct hca *hca, struct qp *qp)
{
	if (likely(!hca->awaiting_peers))
		return;
	if (qp) {
		drain(qp);
		return;
	}
	spin_lock(&hca->send_queues_lock);
	list_for_each(struct qp, each, &hca->send_queues, sq.link)
		drain(each);
	spin_unlock(&hca->send_queues_lock);
}
