/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "memory/split.h"

#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/iov.h"
#include "base/sys.h"
#include "shm/client.h"

#define PATIENCE_FACTOR 2 /* times what the requester's own part has taken */
#define SKIPS_MAX 64

/* The low bits of an offer's state. Above them it counts the offers. */
enum stage {
	SPLIT_IDLE,
	SPLIT_OPEN,
	SPLIT_TAKEN,
	SPLIT_DONE,
	STAGES
};

static uint32_t at_stage(uint32_t state, enum stage stage)
{
	return state - state % STAGES + stage;
}

static bool advance(struct split_offer *split, uint32_t state, enum stage from, enum stage to)
{
	return atomic_compare_exchange_strong(&split->state, &(uint32_t){ at_stage(state, from) },
					      at_stage(state, to));
}

bool split_is_over(struct client *local)
{
	return dma_is_drained(local->self, SPLIT_KEY, 0);
}

void split_await(struct client *local)
{
	for (unsigned steps = 0; !split_is_over(local);)
		backoff(&steps);
}

/* After each offer that came to nothing, more and more are left out. */
static bool is_worth_asking(struct peer *peer, const struct access *access, bool *is_mapped)
{
	struct grant grant;
	unsigned skips = load_relaxed(&peer->split_skips);

	if (skips) {
		store_relaxed(&peer->split_skips, skips - 1);
		return false;
	}
	if (!peer->local->self || peer == peer->local->self || peer->relay_only ||
	    !load_relaxed(&peer->copy_works) || key_check(peer, access, &grant) || grant.window ||
	    grant_is_diverted(peer, &grant))
		return false;
	/* A partial first page has not been moved, and goes by itself. */
	if (grant.region.backing > SHARED_FILES &&
	    grant_address(&grant, access) < align_up(grant.region.address, getpagesize()))
		return false;
	*is_mapped = grant.region.backing;
	return true;
}

static void remember(struct peer *peer, bool was_taken)
{
	unsigned pause = was_taken ? 0 : MIN(2 * load_relaxed(&peer->split_pause) + 1, SKIPS_MAX);

	store_relaxed(&peer->split_pause, pause);
	store_relaxed(&peer->split_skips, pause / 2);
}

/* Returns its state; or 0 if another requester is making one. */
static uint32_t offer(const struct dma *dma, const struct access *part, const void *buffer)
{
	struct client *local = dma->peer->local;
	struct split_offer *split = &dma->peer->head->split;
	uint32_t holder = load_relaxed(&split->holder);

	if ((holder && !client_is_gone(local, holder)) ||
	    !atomic_compare_exchange_strong(&split->holder, &holder, local->id))
		return 0;

	uint32_t state = at_stage(split->state + STAGES, SPLIT_OPEN);

	split->state = at_stage(state, SPLIT_IDLE); /* a dead holder's may still be open */
	fence_release();
	split->job =
		(struct split_job){ local->id, dma->qp, dma->state_seen, (uintptr_t)buffer, *part };
	split->state = state;
	return state;
}

/* Returns the stage that it had reached. */
static enum stage end_offer(struct split_offer *split, uint32_t state, uint64_t deadline)
{
	while (split->state == at_stage(state, SPLIT_TAKEN) && clock_now() < deadline)
		cpu_relax();

	enum stage stage = atomic_exchange(&split->state, at_stage(state, SPLIT_IDLE)) % STAGES;

	store_release(&split->holder, 0);
	return stage;
}

int split_copy(const struct dma *dma, const struct access *access, const struct iovec *data,
	       size_t offset, bool *awaits_split)
{
	struct peer *peer = dma->peer;
	struct access ours = *access, theirs;
	struct iovec pieces[SGE_MAX + 1];
	uint32_t state = 0;
	bool is_mapped;

	if (!is_worth_asking(peer, access, &is_mapped))
		return mr_copy(dma, access, data, offset);
	access_limit(&ours, ACCESS_MAX);
	theirs = ours;
	/* An owner that has to be woken starts late, and it copies through the kernel. */
	ours.length = align_up(ours.length / 8 * (access->qpn || is_mapped ? 5 : 4), CACHE_LINE);
	ours.ordered = false;
	theirs.iova += ours.length;
	theirs.length = access_body(&theirs) - ours.length;
	if (iov_slice(data, offset + ours.length, theirs.length, pieces) != 1 ||
	    !(state = offer(dma, &theirs, pieces->iov_base)))
		return mr_copy(dma, access, data, offset);

	/* A receiver probably polls, and a mapped copy is half over before a sleeper wakes. */
	if (access->qpn && !is_mapped)
		client_wake(peer->local, peer->id);

	uint64_t start = clock_now();
	int n = mr_copy(dma, &ours, data, offset);
	enum stage stage = end_offer(&peer->head->split, state,
				     start + (1 + PATIENCE_FACTOR) * (clock_now() - start));

	remember(peer, stage == SPLIT_DONE);
	if ((*awaits_split = stage == SPLIT_TAKEN && !split_is_over(peer->local)))
		return COPY_BUSY;
	if (stage != SPLIT_DONE || n != (int)ours.length)
		return n;
	add_relaxed(&peer->local->entry->moved[METHOD_COPY], theirs.length);
	return n + (int)theirs.length;
}

/* The kernel reads only the remote address from a slot, so our own side cannot be cancelled. */
static bool copy(const struct dma *here, const struct dma *there, const struct split_job *job)
{
	const struct access *access = &job->access;
	struct grant grant;

	there->slot->span[0].iov_len = access->length;
	store_relaxed(&there->slot->guard, job->address);
	dma_guard_at_requester(here->slot, job->client);
	store_release(&there->slot->key, SPLIT_KEY);
	store_release(&here->slot->key, access->key);
	fence_full();
	if (key_check(here->peer, access, &grant) || grant.window || !dma_may_touch(here) ||
	    grant_is_diverted(here->peer, &grant) || !dma_may_touch(there))
		return false;

	struct iovec own = { (void *)(uintptr_t)grant_address(&grant, access), access->length };

	return sys_copy_with(there->peer->tid, access->op != ACCESS_WRITE, &own, 1,
			     there->slot->span, 1) == access->length;
}

static bool copy_for_requester(struct client *local, struct peer *requester,
			       const struct split_job *job, uint32_t state)
{
	const struct qp_block *qp = peer_at(local->self, job->qp, sizeof(*qp));
	struct dma here = { .peer = local->self,
			    .qp = job->qp,
			    .state_word = qp ? &qp->state_word : NULL,
			    .state_seen = job->state_word };
	struct dma there = { .peer = requester,
			     .state_word = &local->self->head->split.state,
			     .state_seen = state };
	bool is_done = false;

	if (!qp || job->access.op > ACCESS_READ || job->access.length > ACCESS_MAX ||
	    !load_relaxed(&requester->copy_works) || !dma_claim(&here))
		return false;
	if (dma_claim(&there)) {
		is_done = copy(&here, &there, job);
		dma_end(&there);
	}
	dma_end(&here);
	return is_done;
}

static void take_offer(struct client *local)
{
	struct split_offer *split = &local->self->head->split;
	uint32_t state = load_acquire(&split->state);
	struct split_job job = split->job;
	struct peer *requester;

	if (state % STAGES != SPLIT_OPEN || !advance(split, state, SPLIT_OPEN, SPLIT_TAKEN))
		return;

	bool is_known = !peer_get(local, job.client, &requester);
	bool is_done = is_known &&
		       copy_for_requester(local, requester, &job, at_stage(state, SPLIT_TAKEN));

	advance(split, state, SPLIT_TAKEN, is_done ? SPLIT_DONE : SPLIT_IDLE);
	if (is_known)
		peer_put(requester);
}

/* A signal handler that ran in between might never release the slots, or wait for them itself. */
void split_serve(struct client *local)
{
	sigset_t all, old;

	if (likely(load_relaxed(&local->self->head->split.state) % STAGES != SPLIT_OPEN))
		return;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	take_offer(local);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
}
