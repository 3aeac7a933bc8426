/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "cli/queue_pairs.h"

#include "base/sys.h"
#include "cli/arrays.h"

struct owned_qp {
	uint32_t client, slot;
	ref_t block;
};

static int by_owner(const void *left, const void *right)
{
	const struct owned_qp *a = left, *b = right;

	if (a->client % CLIENTS_MAX != b->client % CLIENTS_MAX)
		return COMPARE(a->client % CLIENTS_MAX, b->client % CLIENTS_MAX);
	return COMPARE(a->client, b->client) ?: COMPARE(a->slot, b->slot);
}

static void list_qps(const struct registry *registry, struct fabric_processes *list)
{
	uint32_t end = registry->qps_end;

	end = MIN(end, QPS_MAX);
	list->qps = array_new(end, sizeof(*list->qps));
	for (uint32_t slot = 0; slot < end; slot++) {
		struct owned_qp qp = { registry->qps[slot].client, slot,
				       registry->qps[slot].block };

		if (qp.block && qp.client && !registry->qps[slot].follows &&
		    registry->clients[qp.client % CLIENTS_MAX].id == qp.client)
			list->qps[list->qp_count++] = qp;
	}
	qsort(list->qps, list->qp_count, sizeof(*list->qps), by_owner);
}

void fabric_list_processes(const struct fabric *fabric, struct fabric_processes *list)
{
	const struct registry *registry = fabric->link.registry;
	uint32_t end = registry->clients_end, next = 0;

	end = MIN(end, CLIENTS_MAX);
	*list = (struct fabric_processes){ .all = array_new(end, sizeof(*list->all)) };
	list_qps(registry, list);
	for (uint32_t slot = 0; slot < end; slot++) {
		struct fabric_process process = { .client = &registry->clients[slot] };
		uint32_t id = process.client->id;

		for (; next < list->qp_count && list->qps[next].client % CLIENTS_MAX == slot;
		     next++)
			if (list->qps[next].client == id && !process.qp_count++)
				process.qps = &list->qps[next];
		if (id && id != registry->wire_client && client_is_alive(process.client, id))
			list->all[list->count++] = process;
	}
}

void fabric_processes_free(struct fabric_processes *list)
{
	free(list->all);
	free(list->qps);
}

void process_each_qp(struct fabric *fabric, const struct fabric_process *process, qp_visitor *visit,
		     void *context)
{
	int arena = process->qp_count ? link_fetch(&fabric->link, process->client->arena) : -1;

	for (uint32_t i = 0; arena >= 0 && i < process->qp_count; i++) {
		struct qp_block block;

		if (pread(arena, &block, sizeof(block), process->qps[i].block * CACHE_LINE) !=
		    sizeof(block))
			continue;

		struct qp_snapshot qp = { process->client, *qpc_in_force(&block, block.state_word),
					  state_of(block.state_word), block.expected_psn };

		qpc_follow_migration(&qp.qpc, block.state_word);
		if (qp.qpc.qpn) /* Otherwise its owner has just gone. */
			visit(context, &qp);
	}
	sys_close(arena);
}
