// SPDX-License-Identifier: GPL-2.0-only
/* The chunks that one worker has: their keys, their buffers and their results. */
#include <linux/highmem.h>
#include <linux/pfn.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "client.h"

/* ---- Making and freeing ---- */

/* It is zeroed and serves one worker, so a result that was never written gives nothing away. */
static int create_output(struct sib_slot *slot, struct ib_pd *pd, size_t room)
{
	slot->result = vzalloc(room);
	slot->result_pages = kvmalloc_array(PFN_UP(room), sizeof(struct page *), GFP_KERNEL);
	if (!slot->result || !slot->result_pages)
		return -ENOMEM;
	flush_kernel_vmap_range(slot->result, room);
	for (size_t i = 0; i < PFN_UP(room); i++)
		slot->result_pages[i] = vmalloc_to_page(slot->result + i * PAGE_SIZE);
	return sib_key_init(&slot->keys[SIB_OUTPUT], pd, room, DMA_FROM_DEVICE);
}

static int check_sizes(struct sib_link *link)
{
	const struct sib_pages_job *job = &link->client->job;
	u64 limit = sib_key_limit(link->channel->pd);

	if (link->result_room > job->max_result)
		return sib_link_blame(link, -EMSGSIZE,
				      "it wants %zu bytes for a result, and the job allows %zu",
				      link->result_room, job->max_result);
	if (max(job->chunk_size, link->result_room) > limit)
		return sib_link_blame(
			link, -EMSGSIZE,
			"the adapter's keys cover only %llu bytes; use smaller chunks", limit);
	return 0;
}

int sib_slots_create(struct sib_link *link, unsigned int window)
{
	const struct sib_client *client = link->client;
	unsigned int count = min_t(unsigned long, min(window, SIB_SLOTS_MAX), client->nr_chunks);
	struct ib_pd *pd = link->channel->pd;
	int err = check_sizes(link);

	if (err)
		return err;
	link->slots = kcalloc(count, sizeof(*link->slots), GFP_KERNEL);
	err = link->slots ? 0 : -ENOMEM;
	while (!err && link->nr_slots < count) {
		struct sib_slot *slot = &link->slots[link->nr_slots++];

		err = sib_key_init(&slot->keys[SIB_INPUT], pd, client->job.chunk_size,
				   DMA_TO_DEVICE);
		if (!err && link->result_room)
			err = create_output(slot, pd, link->result_room);
	}
	return err ? sib_link_blame(link, err, "cannot make the buffers and keys for it") : 0;
}

static void take_back(struct sib_link *link, const struct sib_slot *slot)
{
	struct sib_client *client = link->client;

	__set_bit(slot->index, client->waiting);
	client->first_waiting = min(client->first_waiting, slot->index);
	link->worker->chunks_taken_back++;
	sib_bell_ring(&client->bell);
}

void sib_slots_destroy(struct sib_link *link)
{
	for (unsigned int i = 0; i < link->nr_slots; i++) {
		struct sib_slot *slot = &link->slots[i];

		sib_key_destroy(&slot->keys[SIB_INPUT]);
		sib_key_destroy(&slot->keys[SIB_OUTPUT]);
		kvfree(slot->result_pages);
		vfree(slot->result);
		if (slot->state != SIB_SLOT_FREE)
			take_back(link, slot);
	}
	kfree(link->slots);
}

/* ---- Handing out ---- */

static void take_chunk(struct sib_link *link, struct sib_slot *slot)
{
	struct sib_client *client = link->client;

	client->first_waiting =
		find_next_bit(client->waiting, client->nr_chunks, client->first_waiting);
	if (client->first_waiting == client->nr_chunks)
		return;
	slot->index = client->first_waiting;
	slot->state = SIB_SLOT_QUEUED;
	__clear_bit(slot->index, client->waiting);
	link->in_hand++;
}

static int expose(struct sib_key *key, struct page *const *pages, size_t size,
		  struct offload_remote *remote)
{
	int err = sib_key_map(key, pages, size);

	if (err)
		return err;
	offload_set(remote->address, key->mr->iova);
	offload_set(remote->size, size);
	offload_set(remote->key, key->mr->rkey);
	remote->access = key->direction == DMA_TO_DEVICE ? OFFLOAD_READ : OFFLOAD_WRITE;
	return 0;
}

static int send_chunk(struct sib_link *link, struct sib_slot *slot)
{
	const struct sib_pages_job *job = &link->client->job;
	size_t offset = slot->index * job->chunk_size;
	struct offload_message message;
	int err;

	offload_init(&message, OFFLOAD_CHUNK);
	offload_set(message.chunk.index, slot->index);
	err = expose(&slot->keys[SIB_INPUT], job->pages + PFN_DOWN(offset),
		     min(job->size - offset, job->chunk_size), &message.chunk.input);
	if (!err && link->result_room)
		err = expose(&slot->keys[SIB_OUTPUT], slot->result_pages, link->result_room,
			     &message.chunk.output);
	if (err)
		return sib_link_blame(link, err, "the adapter cannot map chunk %lu", slot->index);

	slot->state = SIB_SLOT_SENT;
	err = sib_channel_send(link->channel, &message, offload_size(OFFLOAD_CHUNK), slot->keys,
			       SIB_SLOT_KEYS);
	return sib_link_check(link, err);
}

int sib_slots_dispatch(struct sib_link *link)
{
	struct sib_slot *next = NULL;

	for (unsigned int i = 0; i < link->nr_slots; i++) {
		struct sib_slot *slot = &link->slots[i];

		if (slot->state == SIB_SLOT_FREE)
			take_chunk(link, slot);
		if (slot->state == SIB_SLOT_QUEUED && (!next || slot->index < next->index))
			next = slot;
	}
	return next && sib_channel_can_send(link->channel) ? send_chunk(link, next) : 0;
}

/* ---- Results ---- */

struct sib_slot *sib_slots_find(struct sib_link *link, u64 index)
{
	for (unsigned int i = 0; i < link->nr_slots; i++)
		if (link->slots[i].state == SIB_SLOT_SENT && link->slots[i].index == index)
			return &link->slots[i];
	return NULL;
}

int sib_slots_answer(struct sib_link *link, const struct offload_result *result)
{
	struct sib_slot *slot = sib_slots_find(link, offload_get(result->index));
	int err;

	if (!slot || offload_get(result->size) > link->result_room)
		return sib_link_protocol_broken(link);
	slot->result_size = offload_get(result->size);
	slot->state = SIB_SLOT_ANSWERED;
	err = sib_channel_invalidate(link->channel, slot->keys, SIB_SLOT_KEYS, &slot->ticket);
	return sib_link_check(link, err);
}

static void deliver(struct sib_link *link, struct sib_slot *slot)
{
	struct sib_client *client = link->client;
	int err;

	sib_key_unmap(&slot->keys[SIB_INPUT]);
	sib_key_unmap(&slot->keys[SIB_OUTPUT]);
	if (slot->result)
		invalidate_kernel_vmap_range(slot->result, link->result_room);
	err = client->job.result(client->job.context, slot->index, slot->result ?: "",
				 slot->result_size);
	client->error = min(err, 0);
	client->nr_delivered++;

	slot->state = SIB_SLOT_FREE;
	link->in_hand--;
	link->finished_at = client->clock;
	link->worker->chunks++;
}

void sib_slots_deliver(struct sib_link *link)
{
	for (unsigned int i = 0; i < link->nr_slots && !link->client->error; i++) {
		struct sib_slot *slot = &link->slots[i];

		if (slot->state == SIB_SLOT_ANSWERED &&
		    sib_channel_is_done(link->channel, slot->ticket))
			deliver(link, slot);
	}
}
