/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Regions and transfers, in the stages that clients share with the service.
 *
 * A cookie has 32 bits for an address, and not every adapter can register memory under another
 * address than its own. So stages are mapped below 2 GiB, where a program that is position
 * independent has nothing.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "base/sys.h"
#include "rds/service/service.h"

#define LOW_MEMORY (256 * MIB)

static char *map_low(struct client *client, uint32_t stage)
{
	bool *is_taken = client->service->region_is_taken;

	for (size_t i = 0; i < REGIONS_MAX; i++) {
		if (is_taken[i])
			continue;

		char *wanted = (char *)(LOW_MEMORY + i * STAGE_SIZE);
		char *bytes = mmap(wanted, STAGE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
				   client->file, (off_t)(STAGES_OFFSET + stage * STAGE_SIZE));

		if (bytes == MAP_FAILED)
			return NULL;
		is_taken[i] = true; /* by us, or by something else */
		if (bytes == wanted)
			return bytes;
		munmap(bytes, STAGE_SIZE);
	}
	return NULL;
}

static void region_free(struct domain *domain, struct region *region)
{
	if (region->key)
		key_release(&domain->keys, region->key);
	if (region->bytes) {
		domain->service
			->region_is_taken[((uintptr_t)region->bytes - LOW_MEMORY) / STAGE_SIZE] =
			false;
		munmap(region->bytes, STAGE_SIZE);
	}
	list_remove(&region->link);
	free(region);
}

static struct region *region_new(struct client *client, const struct record *record,
				 unsigned access)
{
	bool is_sound = record->stage < STAGES && record->size && record->size <= STAGE_SIZE;
	struct region *region = is_sound ? malloc(sizeof(*region)) : NULL;

	if (!region)
		return NULL;
	*region = (struct region){ .bytes = map_low(client, record->stage), .size = record->size };
	list_init(&region->link);
	if (region->bytes && !key_make(&client->domain->keys, NULL, NULL, region->bytes,
				       region->size, access, &region->key))
		return region;
	region_free(client->domain, region);
	return NULL;
}

int64_t region_register(struct client *client, const struct record *record)
{
	if (!client->port || !client->domain)
		return -EOPNOTSUPP;

	struct region *region =
		region_new(client, record, IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);

	if (!region)
		return -ENOMEM;
	region->is_for_one_use = record->flags & RDS_RDMA_USE_ONCE;
	list_append(&client->regions, &region->link);
	return (int64_t)rds_cookie(region->key->rkey, (uintptr_t)region->bytes);
}

int region_deregister(struct client *client, uint32_t key, bool only_if_for_one_use)
{
	list_for_each(struct region, region, &client->regions, link) {
		if (region->key->rkey == key && (region->is_for_one_use || !only_if_for_one_use)) {
			region_free(client->domain, region);
			return 0;
		}
	}
	return -EINVAL;
}

void regions_free(struct client *client)
{
	list_for_each(struct region, region, &client->regions, link)
		region_free(client->domain, region);
}

static bool writes(const struct record *record)
{
	return record->flags & RDS_RDMA_READWRITE;
}

struct transfer *transfer_new(struct client *client, const struct record *record)
{
	unsigned sink =
		client->domain->sink_needs_key ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_LOCAL_WRITE;
	struct transfer *transfer = malloc(sizeof(*transfer));
	struct region *region =
		transfer ? region_new(client, record, writes(record) ? 0 : sink) : NULL;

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

	*sge = (struct ibv_sge){ (uintptr_t)region->bytes, region->size, region->key->lkey };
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
	region_free(peer->domain, transfer->region);
	if (transfer->client)
		transfer_report(transfer->client, transfer->record, status);
	list_remove(&transfer->link);
	free(transfer);
}
