/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The stages that clients share with the service, mapped and registered.
 *
 * A cookie has 32 bits for an address, and not every adapter can register memory under another
 * address than its own. So stages are mapped below 2 GiB, where a program that is position
 * independent has nothing.
 */
#include <stdlib.h>
#include <sys/mman.h>

#include "rds/service/service.h"

#define LOW_MEMORY (256 * MIB)
#define IDLE_STAGES_MAX 32

static char *map_low(struct client *client, uint32_t index)
{
	bool *is_taken = client->service->place_is_taken;

	for (size_t i = 0; i < ARRAY_SIZE(client->service->place_is_taken); i++) {
		if (is_taken[i])
			continue;

		char *wanted = (char *)(LOW_MEMORY + i * STAGE_SIZE);
		char *bytes = mmap(wanted, STAGE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
				   client->file, (off_t)(STAGES_OFFSET + index * STAGE_SIZE));

		if (bytes == MAP_FAILED)
			return NULL;
		is_taken[i] = true; /* by us, or by something else */
		if (bytes == wanted)
			return bytes;
		munmap(bytes, STAGE_SIZE);
	}
	return NULL;
}

static void unlist(struct stage *stage)
{
	stage->domain->service->idle_stage_count -= !list_empty(&stage->link);
	list_remove(&stage->link);
}

static void stage_free(struct stage *stage)
{
	struct service *service = stage->domain->service;

	unlist(stage);
	if (stage->mr)
		ibv_dereg_mr(stage->mr);
	if (stage->bytes) {
		service->place_is_taken[((uintptr_t)stage->bytes - LOW_MEMORY) / STAGE_SIZE] =
			false;
		munmap(stage->bytes, STAGE_SIZE);
	}
	free(stage);
}

static struct stage *stage_new(struct client *client, uint32_t index, uint32_t size)
{
	struct domain *domain = client->domain;
	unsigned access =
		IBV_ACCESS_LOCAL_WRITE |
		(domain->shared.keys.strategy == SIB_KEYS_WINDOWS ? IBV_ACCESS_MW_BIND : 0);
	struct stage *stage = malloc(sizeof(*stage));

	if (!stage)
		return NULL;
	*stage = (struct stage){
		.client = client, .domain = domain, .index = index, .bytes = map_low(client, index)
	};
	list_init(&stage->link);
	if (stage->bytes &&
	    (stage->mr = ibv_reg_mr(domain->shared.pd, stage->bytes, pow2_ceil(size), access)))
		return stage;
	stage_free(stage);
	return NULL;
}

struct stage *stage_get(struct client *client, uint32_t index, uint32_t size)
{
	struct service *service = client->service;

	if (index >= STAGES || !size || size > STAGE_SIZE)
		return NULL;
	list_for_each(struct stage, idle, &service->idle_stages, link) {
		if (idle->client != client || idle->index != index)
			continue;
		unlist(idle);
		if (idle->mr->length >= size)
			return idle;
		stage_free(idle);
	}

	struct stage *stage = stage_new(client, index, size);

	if (stage || !service->idle_stage_count)
		return stage;
	/* The idle ones may hold the last places, or all the memory that may be locked. */
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed one has left the list */
	list_for_each(struct stage, idle, &service->idle_stages, link)
		stage_free(idle);
	return stage_new(client, index, size);
}

void stage_put(struct stage *stage, const struct client *client)
{
	struct service *service = stage->domain->service;

	if (!client) {
		stage_free(stage);
		return;
	}
	if (service->idle_stage_count == IDLE_STAGES_MAX)
		stage_free(container_of(service->idle_stages.next, struct stage, link));
	list_append(&service->idle_stages, &stage->link);
	service->idle_stage_count++;
}

void stages_drop(struct client *client)
{
	list_for_each(struct stage, idle, &client->service->idle_stages, link)
		if (idle->client == client)
			stage_free(idle);
}
