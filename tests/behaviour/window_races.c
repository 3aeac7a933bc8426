/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Windows that close while a peer is using them, running, stopped or dead. */
#include <signal.h>
#include <string.h>

#include "support/window.h"

#define HALF (2 * MIB)
#define ROUNDS 18

/* Writes through a window until that fails, or the test has had enough. */
static long hammer(struct end *end, void *argument)
{
	uint32_t key = *(uint32_t *)argument;
	bool failed = false;

	for (uint32_t n = 0; !peer_interrupted(); n++) {
		if (failed) {
			pause_for(100 * US);
			continue;
		}
		post(end, IBV_WR_RDMA_WRITE, .length = n % 2 ? HALF : 8, .rkey = key);
		failed = next_completion(end).status != IBV_WC_SUCCESS;
	}
	return 0;
}

/* A write that is refused meanwhile fails the queue pair, which may flush the request. */
static void await_closed(struct end *end)
{
	enum ibv_wc_status status = next_completion(end).status;

	if (status == IBV_WC_WR_FLUSH_ERR)
		end_move(end, IBV_QPS_ERR);
	else
		assert_int_equal(status, IBV_WC_SUCCESS);
}

static void invalidate(struct end *end)
{
	post(end, IBV_WR_LOCAL_INV, .invalidate = end->mw->rkey);
	await_closed(end);
}

static void unbind(struct end *end)
{
	post_bind(end, .length = 0);
	await_closed(end);
}

/* The writer's offsets mean the other half from now on. */
static void move_under_the_same_key(struct end *end)
{
	invalidate(end);
	post_bind(end, .at = HALF, .length = HALF, .same_key = true,
		  .rights = REMOTE_RIGHTS | IBV_ACCESS_ZERO_BASED);
	await_closed(end);
}

static struct pair start_hammering(struct peer *peer, enum ibv_mw_type type)
{
	struct end *target = end_open(THIS_PROCESS, .bytes = 2 * HALF, .rights = BINDABLE);
	struct end *writer = end_open(peer, .bytes = HALF);
	unsigned zero_based = type == IBV_MW_TYPE_2 ? IBV_ACCESS_ZERO_BASED : 0;

	ends_connect(target, writer);
	window_open(target, type);
	uint32_t key = bind_window(target, .length = HALF, .rights = REMOTE_RIGHTS | zero_based);

	if (zero_based)
		writer->remote.buffer = 0;
	fill(writer, 0, HALF, 7);
	end_begin(writer, hammer, &key, sizeof(key));
	await_word(target, 0);
	return (struct pair){ target, writer };
}

static void expect_final(struct peer *peer, enum ibv_mw_type type, void (*shut)(struct end *),
			 int signal)
{
	struct pair pair = start_hammering(peer, type);
	uint32_t key;

	if (signal)
		ambush_await(ambush_lay(peer, signal, 2 * MS));
	else
		pause_for(random_below(2 * MS));
	shut(pair.near);
	memset(pair.near->buffer, 0, HALF);
	if (signal != SIGKILL) {
		peer_continue(peer);
		pause_for(2 * MS);
		peer_interrupt(peer);
		end_finish(pair.far, &key, sizeof(key));
		end_close(pair.far);
	}
	expect_bytes(pair.near, 0, HALF, BLANK);
	end_close(pair.near);
}

static void expect_always_final(enum ibv_mw_type type, void (*shut)(struct end *))
{
	struct peer *peer = peer_start();

	for (int round = 0; round <= ROUNDS; round++) {
		int signal = round == ROUNDS ? SIGKILL : round % 3 ? SIGSTOP : 0;

		scenario("round %d, with signal %d", round, signal);
		expect_final(peer, type, shut, signal);
	}
}

COMMON_TEST(invalidation_completes_and_is_final_wherever_the_writer_is)
{
	expect_always_final(IBV_MW_TYPE_2, invalidate);
}

COMMON_TEST(a_key_that_is_bound_again_no_longer_reaches_its_old_place)
{
	expect_always_final(IBV_MW_TYPE_2, move_under_the_same_key);
}

TEST(unbinding_completes_and_is_final_wherever_the_writer_is)
{
	expect_always_final(IBV_MW_TYPE_1, unbind);
}

TEST(deallocation_returns_and_is_final_wherever_the_writer_is)
{
	expect_always_final(IBV_MW_TYPE_2, window_close);
}
