/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Peers that are stopped, as in a debugger, at rest and at any instruction. */
#include <signal.h>
#include <string.h>

#include "support/traffic.h"

#define LENGTH (100 * KIB)

/* Where a stopped process's memory is out of reach, the posts must still return. */
static void continue_if_relayed(struct peer *peer)
{
	if (options.relayed)
		peer_continue(peer);
}

TEST(requests_of_every_kind_complete_while_their_target_is_stopped)
{
	struct end *near = end_open(THIS_PROCESS, .bytes = 4 * LENGTH);
	struct end *far = end_open(peer_start(), .bytes = 4 * LENGTH);

	ends_connect(near, far);
	fill(near, 0, LENGTH, 7);
	receive(far, .id = 1, .at = LENGTH, .length = 8);
	receive(far, .id = 2, .at = 2 * LENGTH, .length = LENGTH);
	peer_stop(far->owner);
	post(near, IBV_WR_SEND, .id = 1, .length = 8);
	post(near, IBV_WR_SEND, .id = 2, .length = LENGTH);
	post(near, IBV_WR_RDMA_WRITE, .id = 3, .length = LENGTH);
	post(near, IBV_WR_RDMA_READ, .id = 4, .at = LENGTH, .length = LENGTH);
	post(near, IBV_WR_ATOMIC_FETCH_AND_ADD, .id = 5, .at = 2 * LENGTH, .length = 8,
	     .remote_at = 3 * LENGTH, .compare_add = 5);
	continue_if_relayed(far->owner);
	for (uint64_t id = 1; id <= 5; id++)
		expect_success(near, id);
	expect_bytes(near, LENGTH, LENGTH, 7);

	peer_continue(far->owner);
	expect_success(far, 1);
	expect_success(far, 2);
	expect_bytes(far, LENGTH, 8, 7);
	expect_bytes(far, 2 * LENGTH, LENGTH, 7);
	assert_int_equal(word_at(far, 3 * LENGTH), 5);
}

TEST(a_long_stop_uses_up_no_retries)
{
	struct end *near = end_open(THIS_PROCESS, .type = IBV_QPT_RC);
	struct end *far = end_open(peer_start(), .type = IBV_QPT_RC);

	near->attr.timeout = 15; /* 134 ms */
	near->attr.retry_cnt = 1;
	ends_connect(near, far);
	peer_stop(far->owner);
	post(near, IBV_WR_RDMA_READ, .id = 1, .length = LENGTH);
	pause_for(400 * MS);
	peer_continue(far->owner);
	expect_success(near, 1);
}

COMMON_TEST(a_requester_can_flush_and_close_while_its_target_is_stopped)
{
	struct end *near = end_open(THIS_PROCESS, .type = IBV_QPT_RC);
	struct end *far = end_open(peer_start(), .type = IBV_QPT_RC);

	ends_connect(near, far);
	fill(far, 0, LENGTH, 7);
	peer_stop(far->owner);
	post(near, IBV_WR_RDMA_READ, .id = 1, .length = LENGTH);
	end_move(near, IBV_QPS_ERR);
	struct ibv_wc wc = next_completion(near);

	assert_true(wc.status == IBV_WC_SUCCESS || wc.status == IBV_WC_WR_FLUSH_ERR);
	end_destroy_qp(near);
	end_deregister(near);
	fill(near, 0, LENGTH, BLANK);

	peer_continue(far->owner);
	expect_no_completion(far);
	expect_bytes(near, 0, LENGTH, BLANK);
}

static void write_and_read_back(struct end *near, struct peer *stopped, uint32_t mark)
{
	fill(near, 0, LENGTH, mark);
	post(near, IBV_WR_RDMA_WRITE, .length = LENGTH, .unsignalled = true);
	post(near, IBV_WR_RDMA_READ, .at = LENGTH, .length = LENGTH);
	continue_if_relayed(stopped);
	expect_success(near, 0);
	expect_bytes(near, LENGTH, LENGTH, mark);
}

TEST(a_peer_stopped_in_mid_traffic_blocks_no_post_and_loses_nothing)
{
	struct peer *victim = peer_start();
	struct end *side = end_open(THIS_PROCESS, .type = IBV_QPT_RC);
	struct station station;

	ends_connect(side, end_open(victim, .type = IBV_QPT_RC));
	station_open(&station);
	struct caller caller = station_call(&station, victim, false);

	for (uint32_t stop = 1; stop <= 100; stop++) {
		scenario("stop %u", stop);
		station_await_progress(&station, caller.flow, 5);
		struct ambush *ambush = ambush_lay(victim, SIGSTOP, MS);

		while (!ambush->sprung)
			station_step(&station);
		ambush_await(ambush);
		for (int step = 0; step < 50; step++)
			station_step(&station);
		write_and_read_back(side, victim, stop);
		peer_continue(victim);
	}
	station_hang_up(&station, caller);
	station_count_receives(&station);
}

#define TARGET_BYTES (2 * MIB)
#define TARGET_RECEIVES 2048

/* Stores into the other end's buffer in every way until a request fails. */
static long hammer(struct end *end, void *unused)
{
	static const struct work blows[] = {
		{ .opcode = IBV_WR_RDMA_WRITE, .length = 8 },
		{ .opcode = IBV_WR_RDMA_WRITE, .length = TARGET_BYTES },
		{ .opcode = IBV_WR_SEND, .length = 200 },
		{ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD, .at = 8, .length = 8, .compare_add = 1 },
		{ .opcode = IBV_WR_SEND, .length = TARGET_BYTES / 2 },
	};

	(void)unused;
	for (uint32_t n = 0;; n++) {
		const struct work *blow = &blows[n % COUNT(blows)];

		if (blow->opcode == IBV_WR_SEND && n >= 2 * TARGET_RECEIVES)
			continue;
		require_equal(post_work(end, blow), 0);
		enum ibv_wc_status status = next_completion(end).status;

		if (status != IBV_WC_SUCCESS)
			return status;
	}
}

static void drain(struct end *end)
{
	struct ibv_wc wc[64];

	while (ibv_poll_cq(end->cq, COUNT(wc), wc) > 0)
		;
}

static void fail_and_drain(struct end *end)
{
	end_move(end, IBV_QPS_ERR);
	drain(end);
}

static void expect_final(struct peer *peer, void (*withdraw)(struct end *), bool stopped)
{
	struct end *target =
		end_open(THIS_PROCESS, .bytes = TARGET_BYTES, .depth = TARGET_RECEIVES);
	struct end *writer = end_open(peer, .bytes = TARGET_BYTES);

	writer->attr.timeout = 13; /* 34 ms */
	writer->attr.retry_cnt = 1;
	ends_connect(target, writer);
	fill(writer, 0, TARGET_BYTES, 7);
	for (int n = 0; n < TARGET_RECEIVES; n++)
		receive(target, .length = TARGET_BYTES);
	end_begin(writer, hammer, NULL, 0);
	await_word(target, 0);
	if (stopped)
		ambush_await(ambush_lay(peer, SIGSTOP, 2 * MS));
	else
		pause_for(random_below(2 * MS));

	withdraw(target);
	memset(target->buffer, 0, TARGET_BYTES);
	peer_continue(peer);
	assert_int_not_equal(end_finish(writer, NULL, 0), IBV_WC_SUCCESS);
	drain(target);
	expect_bytes(target, 0, TARGET_BYTES, BLANK);
	end_close(writer);
	end_close(target);
}

/* The call must return whether the writer runs or is stopped, and be the end of its writing. */
static void expect_always_final(void (*withdraw)(struct end *), int rounds)
{
	struct peer *peer = peer_start();

	for (int round = 0; round < rounds; round++) {
		bool stopped = round % 3;

		scenario("round %d, with the writer %s", round, stopped ? "stopped" : "running");
		expect_final(peer, withdraw, stopped);
	}
}

TEST(deregistration_returns_and_is_final_wherever_the_writer_is)
{
	expect_always_final(end_deregister, 45);
}

TEST(the_error_state_is_reached_and_final_wherever_the_writer_is)
{
	expect_always_final(fail_and_drain, 12);
}

TEST(destruction_returns_and_is_final_wherever_the_writer_is)
{
	expect_always_final(end_destroy_qp, 12);
}

/* Leaves the requester stopped, perhaps before it has learnt that the first word has changed. */
static struct pair land_unheard(enum ibv_wr_opcode opcode)
{
	struct end *requester = end_open(peer_start(), .type = IBV_QPT_RC);
	struct end *target = end_open(peer_start(), .type = IBV_QPT_RC);

	ends_connect(requester, target);
	set_word(requester, 0, 5);
	receive(target, .id = 2);
	peer_stop(target->owner);
	post(requester, opcode, .id = 1, .length = 8, .compare_add = 5);
	peer_stop(requester->owner);
	peer_continue(target->owner);
	await_word(target, 0);
	return (struct pair){ requester, target };
}

static long deregister_buffer(struct end *end, void *unused)
{
	(void)unused;
	end_deregister(end);
	return 0;
}

TEST(deregistering_what_has_just_been_written_is_no_error)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM,
					       IBV_WR_ATOMIC_FETCH_AND_ADD };

	for (size_t i = 0; i < COUNT(opcodes); i++) {
		scenario("%s", opcode_name(opcodes[i]));
		struct pair pair = land_unheard(opcodes[i]);

		end_call(pair.far, deregister_buffer, NULL, 0);
		peer_continue(pair.near->owner);
		expect_success(pair.near, 1);
		if (opcodes[i] == IBV_WR_RDMA_WRITE_WITH_IMM)
			expect_success(pair.far, 2);
		expect_state(pair.far, IBV_QPS_RTS);
		expect_no_event(pair.far);
	}
}

TEST(an_atomic_is_not_repeated_at_a_target_that_has_been_reset_since)
{
	for (int resets = 1; resets <= 2; resets++) {
		scenario("%d resets", resets);
		struct pair pair = land_unheard(IBV_WR_ATOMIC_FETCH_AND_ADD);

		for (int i = 0; i < resets; i++)
			end_move(pair.far, IBV_QPS_RESET);
		end_advance(pair.far, IBV_QPS_RTS);
		peer_continue(pair.near->owner);
		expect_success(pair.near, 1);
		pause_for(GLANCE);
		assert_int_equal(word_at(pair.far, 0), 5);
		assert_int_equal(end_query(pair.far).rq_psn, pair.near->self.psn);
	}
}

static long poll_until_interrupted(struct end *end, void *unused)
{
	(void)unused;
	while (!peer_interrupted())
		for (int i = 0; i < 1000; i++)
			drain(end);
	return 0;
}

/* An adapter may have the target's processor do part of a long copy. */
TEST(a_target_stopped_during_long_reads_holds_none_up_and_stores_nothing_later)
{
	struct end *near = end_open(THIS_PROCESS, .bytes = MIB);
	struct end *far = end_open(peer_start(), .bytes = MIB);

	ends_connect(near, far);
	fill(far, 0, MIB, 7);
	for (uint32_t stop = 1; stop <= 30; stop++) {
		scenario("stop %u", stop);
		end_begin(far, poll_until_interrupted, NULL, 0);
		struct ambush *ambush = ambush_lay(far->owner, SIGSTOP, 2 * MS);

		do {
			memset(near->buffer, 0, MIB);
			post(near, IBV_WR_RDMA_READ, .length = MIB);
			if (options.relayed)
				break;
			expect_success(near, 0);
		} while (!ambush->sprung);
		ambush_await(ambush);
		continue_if_relayed(far->owner);
		if (options.relayed)
			expect_success(near, 0);
		expect_bytes(near, 0, MIB, 7);
		memset(near->buffer, 0, MIB);
		peer_continue(far->owner);
		peer_interrupt(far->owner);
		end_finish(far, NULL, 0);
		expect_bytes(near, 0, MIB, BLANK);
	}
}
