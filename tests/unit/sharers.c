/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Processes that share PDs get different keys, even if chance has given them the same range. */
#include <stdlib.h>

#include "unit.h"

#include "base/sys.h"
#include "memory/foreign.h"
#include "memory/key_check.h"
#include "memory/window.h"
#include "shm/client.h"

#define BASE 5000
#define PD 7

static struct registry *registry;
static struct process {
	struct client client;
	struct peer views[2];
	struct peer *by_slot[CLIENTS_MAX];
	struct keys keys;
} processes[2];

/* Two clients of one adapter, each of which has the other mapped already. */
static void set_up(uint32_t second_base)
{
	struct arena_head *heads[] = { sys_map_zeroes(sizeof(struct arena_head)),
				       sys_map_zeroes(sizeof(struct arena_head)) };

	registry = sys_map_zeroes(sizeof(*registry));
	registry->clients_end = 2;
	for (uint32_t i = 0; i < 2; i++) {
		struct process *process = &processes[i];

		registry->clients[i].id = CLIENTS_MAX + i;
		registry->clients[i].key_base = i ? second_base : BASE;
		process->client = (struct client){ .id = CLIENTS_MAX + i,
						   .entry = &registry->clients[i],
						   .self = &process->views[i],
						   .link.registry = registry,
						   .peers.by_slot = process->by_slot };
		for (uint32_t j = 0; j < 2; j++) {
			process->views[j] = (struct peer){ .local = &process->client,
							   .entry = &registry->clients[j],
							   .head = heads[j],
							   .id = CLIENTS_MAX + j,
							   .key_base = j ? second_base : BASE,
							   .users = 1 };
			process->by_slot[j] = &process->views[j];
		}
		assert_int_equal(keys_init(&process->keys, registry->clients[i].key_base, MR_MAX),
				 0);
	}
}

static uint32_t register_in(struct process *process, uint32_t pd)
{
	const struct peer *self = process->client.self;
	uint32_t key = foreign_alloc_key(self, &process->keys);
	struct key_entry *entry = &self->head->keys[key_slot(self->key_base, key)];

	entry->region = (struct region){ .pd = pd, .length = 8, .address = self->id };
	entry->key = key;
	return key;
}

/* The client whose memory @key names at a QP of @process, or 0. */
static uint64_t owner_at(const struct process *process, uint32_t key, uint32_t pd)
{
	struct access access = { .key = key, .pd = pd, .length = 8 };
	struct grant grant;

	return key_check_shared(process->client.self, &access, &grant, NULL) ? 0 :
									       grant.region.address;
}

static void every_key_of_a_shared_pd_names_one_process(void **state)
{
	static uint32_t keys[6000];

	(void)state;
	set_up(BASE + 100);
	/* More than wait in quarantine, so that going round those would never find a free one. */
	for (unsigned i = 0; i < 3000; i++)
		keys[i] = register_in(&processes[0], PD);
	sharers_join(&processes[1].client, processes[0].client.id);
	for (unsigned i = 3000; i < ARRAY_SIZE(keys); i++)
		keys[i] = register_in(&processes[i % 2], PD);
	for (unsigned i = 0; i < ARRAY_SIZE(keys); i++) {
		for (unsigned j = 0; j < i; j++)
			assert_true(keys[i] >> 8 != keys[j] >> 8);
		for (unsigned at = 0; at < 2; at++)
			assert_int_equal(owner_at(&processes[at], keys[i], PD),
					 CLIENTS_MAX + (i < 3000 ? 0 : i % 2));
	}
}

static void equal_keys_from_before_the_sharing_are_told_apart_by_their_pds(void **state)
{
	(void)state;
	set_up(BASE);

	uint32_t key = register_in(&processes[0], PD);

	assert_int_equal(register_in(&processes[1], PD + 1), key);
	assert_int_equal(owner_at(&processes[1], key, PD), 0);
	sharers_join(&processes[1].client, processes[0].client.id);
	assert_int_equal(owner_at(&processes[1], key, PD), processes[0].client.id);
	assert_int_equal(owner_at(&processes[1], key, PD + 1), processes[1].client.id);
}

static void an_index_is_passed_over_if_another_has_claimed_it_or_has_a_window_there(void **state)
{
	(void)state;
	set_up(BASE + MR_MAX);
	sharers_join(&processes[1].client, processes[0].client.id);

	const struct peer *first = processes[0].client.self;

	first->head->windows[0].word = ((union window_word){ .state = WINDOW_FREE }).word;
	assert_true(foreign_claim_index(first, (BASE + MR_MAX + 1) << 8));
	assert_int_equal(register_in(&processes[1], PD) >> 8, BASE + MR_MAX + 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_key_of_a_shared_pd_names_one_process),
		cmocka_unit_test(equal_keys_from_before_the_sharing_are_told_apart_by_their_pds),
		cmocka_unit_test(
			an_index_is_passed_over_if_another_has_claimed_it_or_has_a_window_there),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
