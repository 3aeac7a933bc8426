/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "responder/target.h"

#include <errno.h>

static bool open_views(struct target *target)
{
	return cq_view_open(&target->cq, target->peer, target->qpc.cq) &&
	       rq_view_open(&target->rq, target->peer, &target->qpc.rq);
}

static int read_block(struct target *target, uint32_t qpn)
{
	target->block = peer_at(target->peer, target->ref, sizeof(struct qp_block));
	if (!target->block)
		return peer_is_alive(target->peer) ? -ENOMEM : -ESRCH;
	target->state_word = target->block->state_word;
	target->qpc = load_racy(qpc_in_force(target->block, target->state_word));
	qpc_follow_migration(&target->qpc, target->state_word);

	bool mapped = !target_admits(target) || open_views(target);

	fence_acquire();
	if (!peer_is_alive(target->peer))
		return -ESRCH;
	if (target->block->state_word != target->state_word)
		return -EAGAIN;
	if (target->qpc.qpn != qpn)
		return -ESRCH;
	return mapped ? 0 : -ENOMEM;
}

int target_open(struct target *target, struct client *local, uint32_t node, uint32_t qpn)
{
	const struct qp_entry *entry = registry_qp(local->link.registry, qpn);
	uint32_t client = entry->client;
	const struct client_entry *owner = registry_client(local->link.registry, client);

	*target = (struct target){ .ref = entry->block };
	if (!target->ref || owner->node != node)
		return -ESRCH;
	/* A process that is stopped has not failed its QPs yet, and its adapter may be back. */
	if (owner->is_disassociated || client_is_disassociated(local))
		return -ESRCH;

	int err = peer_get(local, client, &target->peer);
	if (!err)
		err = read_block(target, qpn);
	if (err)
		target_close(target);
	/* A shared QP outlives its owner, and the daemon is about to hand it on. */
	if (err == -ESRCH && entry->is_shared && entry->client && entry->number == qpn)
		return -EAGAIN;
	return err;
}

int target_find(struct target *target, struct client *local, uint32_t qpn)
{
	struct registry *registry = local->link.registry;
	uint32_t client = registry_qp(registry, qpn)->client;

	return target_open(target, local, registry_client(registry, client)->node, qpn);
}

void target_map(struct client *local, uint32_t qpn)
{
	struct target target;
	int err = -EAGAIN;

	/* Its owner is probably taking it through the same few states at this moment. */
	for (unsigned tries = 0; err == -EAGAIN && tries <= IBV_QPS_RTS; tries++)
		err = target_find(&target, local, qpn);
	if (!err)
		open_views(&target);
	target_close(&target);
}

void target_close(struct target *target)
{
	peer_put(target->peer);
	target->peer = NULL;
}

bool target_change_state(struct target *target, uint32_t to)
{
	uint32_t from = target->state_word;

	if (!atomic_compare_exchange_strong(&target->block->state_word, &from, to))
		return false;
	peer_alert(target->peer, target->ref);
	return true;
}

bool target_fail(struct target *target, uint32_t event)
{
	return target_change_state(target, with_state(target->state_word, IBV_QPS_ERR) | event);
}

void target_unreserve(const struct target *target, uint32_t qpn)
{
	uint64_t ours = reservation_word(target->peer->local, qpn);

	if (target->block->reserved_by == ours)
		atomic_compare_exchange_strong(&target->block->reserved_by, &ours, 0);
}

void target_advance_psn(const struct target *target, uint32_t psn)
{
	struct dma dma = target_dma(target);

	for (unsigned steps = 0; !dma_begin(&dma);)
		backoff(&steps);
	/* The slot keeps the block from being reused, if its QP is still there now. */
	for (bool is_settled = false; !is_settled && peer_is_alive(target->peer);) {
		uint32_t state_word = target->block->state_word;
		const struct qpc *qpc = qpc_in_force(target->block, state_word);
		bool is_same = state_of(state_word) >= IBV_QPS_RTR &&
			       state_of(state_word) < IBV_QPS_ERR &&
			       load_racy(&qpc->qpn) == target->qpc.qpn &&
			       load_racy(&qpc->generation) == target->qpc.generation;

		fence_acquire();
		is_settled = target->block->state_word == state_word;
		if (is_settled && is_same)
			store_relaxed(&target->block->expected_psn, psn);
	}
	dma_end(&dma);
}
