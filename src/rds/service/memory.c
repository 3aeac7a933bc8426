/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Regions and transfers, in clients' stages. */
#include <errno.h>
#include <stdlib.h>

#include "rds/service/service.h"

/* @client is NULL if it has gone. */
static void region_free(struct region *region, const struct client *client)
{
	if (region->key)
		key_release(&region->stage->domain->shared.keys, region->key);
	stage_put(region->stage, client);
	list_remove(&region->link);
	free(region);
}

static struct region *region_new(struct client *client, const struct record *record)
{
	struct region *region = malloc(sizeof(*region));
	struct stage *stage = region ? stage_get(client, record->stage, record->size) : NULL;

	if (!stage) {
		free(region);
		return NULL;
	}
	*region = (struct region){ .stage = stage, .size = record->size };
	list_init(&region->link);
	return region;
}

int64_t region_register(struct client *client, const struct record *record)
{
	struct counters *counters = &client->service->counters;

	if (!client->port || !client->domain)
		return -EOPNOTSUPP;

	struct region *region = region_new(client, record);

	if (!region)
		return -ENOMEM;
	if (key_make_for_all(&client->domain->shared.keys, region->stage->mr, region->stage->bytes,
			     region->size, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
			     &region->key)) {
		region_free(region, client);
		return -ENOMEM;
	}
	++*(region->key->mw ? &counters->keys_bound : &counters->keys_registered);
	region->is_for_one_use = record->flags & RDS_RDMA_USE_ONCE;
	list_append(&client->regions, &region->link);
	return (int64_t)rds_cookie(region->key->rkey, (uintptr_t)region->stage->bytes);
}

int region_deregister(struct client *client, uint32_t key, bool only_if_for_one_use)
{
	list_for_each(struct region, region, &client->regions, link) {
		if (region->key->rkey == key && (region->is_for_one_use || !only_if_for_one_use)) {
			region_free(region, client);
			return 0;
		}
	}
	return -EINVAL;
}

void regions_free(struct client *client)
{
	list_for_each(struct region, region, &client->regions, link)
		region_free(region, client);
	stages_drop(client);
}

static bool writes(const struct record *record)
{
	return record->flags & RDS_RDMA_READWRITE;
}

struct transfer *transfer_new(struct client *client, const struct record *record)
{
	struct transfer *transfer = malloc(sizeof(*transfer));
	struct region *region = transfer ? region_new(client, record) : NULL;

	if (region && !writes(record) && client->domain->sink_needs_key &&
	    key_make_sink(&client->domain->shared.keys, NULL, false, region->stage->bytes,
			  region->size, &region->key)) {
		region_free(region, client);
		region = NULL;
	}
	if (!region) {
		free(transfer);
		return NULL;
	}
	*transfer = (struct transfer){ .record = *record, .region = region, .client = client };
	list_init(&transfer->link);
	return transfer;
}

void transfer_describe(const struct transfer *transfer, struct ibv_send_wr *wr, struct ibv_sge *sge)
{
	const struct region *region = transfer->region;

	*sge = (struct ibv_sge){ (uintptr_t)region->stage->bytes, region->size,
				 region->key ? region->key->lkey : region->stage->mr->lkey };
	*wr = (struct ibv_send_wr){ .opcode = writes(&transfer->record) ? IBV_WR_RDMA_WRITE :
									  IBV_WR_RDMA_READ,
				    .sg_list = sge,
				    .num_sge = 1,
				    .send_flags = IBV_SEND_SIGNALED,
				    .wr.rdma = { transfer->record.remote, transfer->record.key } };
}

/* The library has to hear of every read, to bring its bytes home. */
void transfer_report(struct client *client, struct record record, int status)
{
	record.type = RECORD_TRANSFERRED;
	record.length = 0;
	record.status = status;
	if (status && client->channel->wants_errors)
		record.flags |= RDS_RDMA_NOTIFY_ME;
	if (writes(&record))
		client->channel->stage_is_taken[record.stage % STAGES] = false;
	if (!writes(&record) || (record.flags & RDS_RDMA_NOTIFY_ME))
		client_deliver(client, &record, "", NULL);
}

/* The datagram of one that has failed is not sent again: it would vouch for the transfer. */
void transfer_finish(struct peer *peer, struct transfer *transfer, int status)
{
	struct counters *counters = &peer->service->counters;

	if (transfer->datagram) {
		transfer->datagram->transfer = NULL;
		transfer->datagram->is_cancelled |= status != RDS_RDMA_SUCCESS;
	}
	if (status == RDS_RDMA_SUCCESS)
		++*(writes(&transfer->record) ? &counters->rdma_writes : &counters->rdma_reads);
	region_free(transfer->region, transfer->client);
	if (transfer->client)
		transfer_report(transfer->client, transfer->record, status);
	list_remove(&transfer->link);
	free(transfer);
}
