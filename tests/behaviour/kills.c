/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Peers that are killed, at rest and at any instruction. */
#include <signal.h>
#include <unistd.h>

#include "support/traffic.h"
#include "support/usage.h"

#define KILLS 200

static struct pair pair_with_victim(void)
{
	struct pair pair = { end_open(THIS_PROCESS, .type = IBV_QPT_RC),
			     end_open(peer_start(), .type = IBV_QPT_RC) };

	pair.near->attr.timeout = 14; /* 67 ms */
	pair.near->attr.retry_cnt = 3;
	return pair_connect(pair);
}

/* News of a death takes time, and until then requests may succeed, as they do on hardware. */
static void expect_requests_to_start_failing(struct end *end, enum ibv_wr_opcode opcode)
{
	int64_t deadline = now() + PATIENCE;
	struct ibv_wc wc;

	do {
		require(now() < deadline);
		post(end, opcode, .length = 8);
		wc = next_completion(end);
	} while (wc.status == IBV_WC_SUCCESS);
	assert_int_equal(wc.status, IBV_WC_RETRY_EXC_ERR);
	expect_state(end, IBV_QPS_ERR);
}

TEST(requests_to_a_dead_peer_run_out_of_retries)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
					       IBV_WR_ATOMIC_FETCH_AND_ADD };

	for (size_t i = 0; i < COUNT(opcodes); i++) {
		struct pair pair = pair_with_victim();

		scenario("%s", opcode_name(opcodes[i]));
		post(pair.near, opcodes[i], .length = 8);
		expect_success(pair.near, 0);
		receive(pair.near, .id = 1);
		peer_kill(pair.far->owner);
		expect_requests_to_start_failing(pair.near, opcodes[i]);
		expect_flush(pair.near, 1);
	}
}

TEST(a_send_that_would_wait_for_ever_fails_when_its_receiver_dies)
{
	struct pair pair = pair_with_victim();

	post(pair.near, IBV_WR_SEND, .id = 1);
	expect_no_completion(pair.near);
	assert_int_equal(ibv_req_notify_cq(pair.near->cq, 0), 0);
	peer_kill(pair.far->owner);
	assert_true(take_notification(pair.near, PATIENCE));
	expect_completion(pair.near, 1, IBV_WC_RETRY_EXC_ERR);
}

COMMON_TEST(messages_that_arrived_outlive_their_sender)
{
	const uint32_t lengths[] = { 8, 1000, 60 * KIB };
	struct pair pair = pair_with_victim();

	fill(pair.far, 0, 60 * KIB, 7);
	for (size_t i = 0; i < COUNT(lengths); i++) {
		receive(pair.near, .id = i, .at = i * 64 * KIB, .length = lengths[i]);
		post(pair.far, IBV_WR_SEND, .length = lengths[i]);
		expect_success(pair.far, 0);
	}
	peer_kill(pair.far->owner);
	for (size_t i = 0; i < COUNT(lengths); i++) {
		expect_success(pair.near, i);
		expect_bytes(pair.near, i * 64 * KIB, lengths[i], 7);
	}
}

/* The child lives until the test closes the peer's socket. */
static long fork_and_linger(void *unused)
{
	pid_t child = fork();
	char nothing;

	(void)unused;
	if (child == 0)
		_exit(read(STDIN_FILENO, &nothing, 1));
	return child;
}

TEST(a_child_does_not_keep_its_dead_parents_queue_pairs_alive)
{
	struct pair pair = pair_with_victim();

	assert_true(peer_call(pair.far->owner, fork_and_linger, NULL, 0) > 0);
	int lifeline = dup(pair.far->owner->socket);

	peer_kill(pair.far->owner);
	post(pair.near, IBV_WR_SEND, .id = 1);
	struct ibv_wc wc = next_completion(pair.near);

	close(lifeline);
	assert_int_equal(wc.status, IBV_WC_RETRY_EXC_ERR);
}

static void kill_one_caller(struct station *station)
{
	struct peer *victim = peer_start();
	struct flow *flow = station_call(station, victim, true).flow;

	station_await_progress(station, flow, 1);
	struct ambush *ambush = ambush_lay(victim, SIGKILL, 3 * MS);

	flow->doomed = true;
	while (!ambush->sprung) {
		station_step(station);
		require(!flow->failed || ambush->sprung);
	}
	ambush_await(ambush);
}

static bool all_victims_are_closed(const struct station *station)
{
	for (int i = 0; i < station->flow_count; i++)
		if (station->flows[i].doomed && !station->flows[i].closed)
			return false;
	return true;
}

TEST(a_station_shared_with_200_dying_peers_serves_a_healthy_one_and_loses_no_receive)
{
	struct station station;

	station_open(&station);
	struct caller healthy = station_call(&station, peer_start(), false);

	station_await_progress(&station, healthy.flow, 10);
	struct usage before = usage_now();

	for (int kill = 1; kill <= KILLS; kill++) {
		scenario("kill %d", kill);
		kill_one_caller(&station);
		station_await_progress(&station, healthy.flow, 2);
	}
	scenario("after the kills");
	for (int64_t deadline = now() + PATIENCE; !all_victims_are_closed(&station);) {
		require(now() < deadline);
		station_step(&station);
	}
	uint32_t datagrams = station.datagrams_received, notifications = station.notifications;

	station_await_progress(&station, healthy.flow, 200);
	assert_true(station.datagrams_received > datagrams);
	assert_true(station.notifications > notifications);
	station_hang_up(&station, healthy);
	struct usage after = usage_now();

	assert_in_range(after.descriptors, 0, before.descriptors + KILLS / 4);
	if (!SANITIZED)
		assert_in_range(after.mappings, 0, before.mappings + KILLS / 2);
	station_count_receives(&station);
}

static long build_and_tear_down(void *unused)
{
	(void)unused;
	for (int64_t deadline = now() + PATIENCE; now() < deadline;) {
		struct end *one = end_open(THIS_PROCESS, .srq_depth = 4);
		struct end *other = end_open(THIS_PROCESS, .type = IBV_QPT_RC);

		ends_connect(one, other);
		expect_delivery(other, one);
		ends_close();
	}
	return 0;
}

TEST(peers_killed_while_they_create_and_destroy_objects_harm_nobody)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);

	for (int kill = 1; kill <= 40; kill++) {
		struct peer *victim = peer_start();

		scenario("kill %d", kill);
		peer_request(victim, build_and_tear_down, NULL, 0);
		ambush_await(ambush_lay(victim, SIGKILL, 8 * MS));
		expect_delivery(pair.near, pair.far);
	}
	pair = pair_connected(.type = IBV_QPT_RC);
	expect_delivery(pair.far, pair.near);
}
