/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* QP numbers, and handing a shared QP on to one of its followers (hca/shared_qp.h). */
#include <sys/mman.h>

#include "base/sys.h"
#include "daemon/daemon.h"
#include "shm/layout.h"

/*
 * A QP number is a slot of the registry, below a generation that starts at 1. Generation 15 is left
 * out, since with the last slot it would be the multicast QP number.
 */
#define QP_GENERATIONS 14

/* The slot that was freed last is used first, so that few pages of the registry are touched. */
static struct {
	uint32_t used, free_count;
	uint32_t free[QPS_MAX];
} qp_slots;

int64_t call_qp_alloc(struct call *call)
{
	struct registry *registry = call->daemon->registry;

	if (!qp_slots.free_count && qp_slots.used == QPS_MAX)
		return -ENOMEM;

	uint32_t slot =
		qp_slots.free_count ? qp_slots.free[--qp_slots.free_count] : qp_slots.used++;
	struct qp_entry *entry = &registry->qps[slot];
	uint32_t qpn = (entry->number / QPS_MAX % QP_GENERATIONS + 1) * QPS_MAX + slot;

	entry->block = entry->follows = 0;
	entry->is_shared = false;
	entry->number = qpn;
	entry->client = call->connection->client;
	registry->qps_end = qp_slots.used;
	call->connection->qp_count++;
	return qpn;
}

/* NULL if the QP's client has gone, or is going. */
static struct connection *owner_of(const struct daemon *daemon, const struct qp_entry *entry)
{
	struct connection *owner = daemon->clients[entry->client % CLIENTS_MAX];

	return entry->client && owner && owner->client == entry->client ? owner : NULL;
}

static bool read_block(const struct connection *owner, ref_t ref, struct qp_block *block)
{
	return ref && pread(owner->arena, block, sizeof(*block), ref * (off_t)CACHE_LINE) ==
			      sizeof(*block);
}

int64_t call_qp_follow(struct call *call)
{
	const struct ipc_follow *wanted = &call->request->follow;
	struct qp_entry *follower = registry_qp(call->daemon->registry, wanted->follower);
	struct qp_entry *shared = registry_qp(call->daemon->registry, wanted->qpn);
	const struct connection *owner = owner_of(call->daemon, shared);
	struct qp_block block;

	if (follower->client != call->connection->client)
		return -EINVAL;
	if (!owner || shared == follower || shared->number != wanted->qpn || shared->follows ||
	    !read_block(owner, shared->block, &block))
		return -ENOENT;

	const struct qpc *qpc = qpc_in_force(&block, block.state_word);

	if (qpc->type != IBV_QPT_XRC_RECV || qpc->xrcd != wanted->xrcd)
		return -ENOENT;
	follower->follows = wanted->qpn;
	shared->is_shared = true;
	return block.state_word & STATE_EVENTS;
}

/* The heir keeps what names things in its own arena, and takes all the rest. */
static void copy_connection(struct qp_block *to, struct qp_block *from)
{
	uint32_t version = to->state_word & ~(STATE_VERSION - 1);
	const struct qpc *own = qpc_in_force(to, version);
	struct qpc *next = qpc_in_force(to, version + STATE_VERSION);

	*next = *qpc_in_force(from, from->state_word);
	next->pd = own->pd;
	next->cq = own->cq;
	next->rq = own->rq;
	next->sender.send_cq = own->sender.send_cq;
	next->sender.sends = own->sender.sends;
	next->sender.wqe_size = own->sender.wqe_size;
	next->sender.order = own->sender.order;
	to->expected_psn = from->expected_psn;
	to->may_lag_in_psn = state_of(from->state_word) >= IBV_QPS_RTR;
	to->key_fault = from->key_fault;
	to->state_word = (version + STATE_VERSION) | (from->state_word & (STATE_VERSION - 1));
}

static bool bequeath(struct qp_block *from, const struct connection *heir, ref_t ref)
{
	uint64_t offset = ref * (uint64_t)CACHE_LINE, start = page_floor(offset);
	size_t size = offset - start + sizeof(*from);
	char *pages = sys_map_file(heir->arena, start, size, PROT_READ | PROT_WRITE);

	if (pages)
		copy_connection((struct qp_block *)(pages + (offset - start)), from);
	sys_unmap(pages, size);
	return pages;
}

/* Returns false if no follower is left to take the QP. */
static bool hand_on(struct daemon *daemon, const struct connection *owner, struct qp_entry *shared)
{
	struct qp_block block;

	if (!read_block(owner, shared->block, &block))
		return false;
	for (uint32_t slot = 0; slot < qp_slots.used; slot++) {
		const struct qp_entry *follower = &daemon->registry->qps[slot];
		struct connection *heir =
			follower->follows == shared->number ? owner_of(daemon, follower) : NULL;

		if (!heir || !bequeath(&block, heir, follower->block))
			continue;
		shared->block = follower->block;
		shared->client = heir->client;
		heir->qp_count++;
		handle_raise(daemon, registry_client(daemon->registry, heir->client)->doorbell);
		return true;
	}
	return false;
}

static bool qp_free(struct daemon *daemon, struct connection *connection, uint32_t slot)
{
	struct qp_entry *entry = &daemon->registry->qps[slot];

	if (entry->client != connection->client || !connection->qp_count)
		return false;
	connection->qp_count--;
	if (entry->is_shared && hand_on(daemon, connection, entry))
		return true;
	if (daemon->wire->ops->forget)
		daemon->wire->ops->forget(daemon->wire, entry->number);
	entry->client = entry->block = 0;
	qp_slots.free[qp_slots.free_count++] = slot;
	return true;
}

int64_t call_qp_free(struct call *call)
{
	return qp_free(call->daemon, call->connection, call->request->qpn % QPS_MAX) ? 0 : -EINVAL;
}

void qps_drop_client(struct daemon *daemon, struct connection *connection)
{
	for (uint32_t slot = qp_slots.used; connection->qp_count && slot--;)
		qp_free(daemon, connection, slot);
}

void qps_forget_adapter(struct daemon *daemon, uint32_t node)
{
	for (uint32_t slot = 0; daemon->wire->ops->forget && slot < qp_slots.used; slot++) {
		const struct qp_entry *qp = &daemon->registry->qps[slot];

		if (qp->client && registry_client(daemon->registry, qp->client)->node == node)
			daemon->wire->ops->forget(daemon->wire, qp->number);
	}
}
