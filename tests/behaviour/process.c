/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Living in somebody else's process: fork, signals, descriptors and CPU time. */
#include <sched.h>
#include <signal.h>
#include <unistd.h>

#include "support/usage.h"
#include "support/work.h"

#define LENGTH (100 * KIB)

static long match_inherited(void *buffer)
{
	return pattern_span(*(uint8_t **)buffer, LENGTH, 7);
}

COMMON_TEST(registered_memory_is_inherited_like_any_other_and_stays_the_parents)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);

	fill(pair.near, 0, LENGTH, 7);
	struct peer *child = peer_fork();

	fill(pair.far, 0, LENGTH, 9);
	post(pair.far, IBV_WR_RDMA_WRITE, .length = LENGTH);
	expect_success(pair.far, 0);
	await_placement(pair.far);
	expect_bytes(pair.near, 0, LENGTH, 9);
	assert_int_equal(peer_call(child, match_inherited, &pair.near->buffer, sizeof(void *)),
			 options.memfd ? 0 : LENGTH);

	fill(pair.near, 0, LENGTH, 11);
	post(pair.far, IBV_WR_RDMA_READ, .length = LENGTH);
	expect_success(pair.far, 0);
	expect_bytes(pair.far, 0, LENGTH, 11);
}

TEST(a_child_opens_the_adapter_anew_and_its_death_spares_the_parent)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);

	expect_delivery(pair.near, pair.far);
	struct end *in_child = end_open(peer_fork(), .type = IBV_QPT_RC);
	struct end *in_parent = end_open(THIS_PROCESS, .beside = pair.near);

	ends_connect(in_parent, in_child);
	expect_delivery(in_child, in_parent);
	fill(in_parent, 0, LENGTH, 7);
	post(in_parent, IBV_WR_RDMA_WRITE, .length = LENGTH);
	expect_success(in_parent, 0);
	expect_bytes(in_child, 0, LENGTH, 7);

	peer_kill(in_child->owner);
	expect_delivery(pair.near, pair.far);
	expect_delivery(pair.far, pair.near);
}

static long do_nothing(void *unused)
{
	(void)unused;
	return 0;
}

COMMON_TEST(a_child_that_exits_takes_no_completion_or_event_with_it)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);

	fill(pair.far, 0, 100, 7);
	receive(pair.near, .id = 1, .length = 100);
	assert_int_equal(ibv_req_notify_cq(pair.near->cq, 0), 0);
	post(pair.far, IBV_WR_SEND, .length = 100);
	expect_success(pair.far, 0);
	struct peer *child = peer_fork();

	peer_call(child, do_nothing, NULL, 0);
	peer_dismiss(child);
	assert_true(take_notification(pair.near, PATIENCE));
	expect_success(pair.near, 1);
	expect_bytes(pair.near, 0, 100, 7);
}

/* Enough of everything to start whatever threads and timers the adapter needs. */
static struct pair exercised_pair(struct peer *peer)
{
	struct pair pair = { end_open(THIS_PROCESS, .type = IBV_QPT_RC),
			     end_open(peer, .type = IBV_QPT_RC) };

	pair_connect(pair);
	post(pair.far, IBV_WR_SEND, .length = LENGTH);
	expect_no_completion(pair.far);
	receive(pair.near, .length = LENGTH);
	expect_success(pair.far, 0);
	expect_success(pair.near, 0);
	post(pair.near, IBV_WR_RDMA_READ, .length = LENGTH);
	expect_success(pair.near, 0);
	return pair;
}

struct signal_state {
	uintptr_t handlers[NSIG];
	bool blocked[NSIG];
};

static long read_signal_state(void *data)
{
	struct signal_state *state = data;
	struct sigaction action;
	sigset_t blocked;

	require_equal(pthread_sigmask(SIG_BLOCK, NULL, &blocked), 0);
	for (int number = 1; number < NSIG; number++) {
		if (sigaction(number, NULL, &action) == 0)
			state->handlers[number] = (uintptr_t)action.sa_handler;
		state->blocked[number] = sigismember(&blocked, number) == 1;
	}
	return 0;
}

TEST(using_the_adapter_changes_no_signal_handler_or_mask)
{
	struct signal_state before = { 0 }, after = { 0 };
	struct peer *peer = peer_start();

	peer_call(peer, read_signal_state, &before, sizeof(before));
	exercised_pair(peer);
	peer_call(peer, read_signal_state, &after, sizeof(after));
	for (int number = 1; number < NSIG; number++) {
		scenario("signal %d", number);
		assert_int_equal(after.handlers[number], before.handlers[number]);
		assert_int_equal(after.blocked[number], before.blocked[number]);
		if (!SANITIZED)
			assert_in_range(after.handlers[number], (uintptr_t)SIG_DFL,
					(uintptr_t)SIG_IGN);
	}
}

/* If another thread were open to the signal, it would end the process. */
static long collect_own_signal(void *unused)
{
	sigset_t wanted;

	(void)unused;
	sigemptyset(&wanted);
	sigaddset(&wanted, SIGTERM);
	require_equal(pthread_sigmask(SIG_BLOCK, &wanted, NULL), 0);
	require(kill(getpid(), SIGTERM) == 0);
	return sigwaitinfo(&wanted, NULL);
}

TEST(no_hidden_thread_takes_the_programs_signals)
{
	struct pair pair = exercised_pair(peer_start());

	assert_int_equal(peer_call(pair.far->owner, collect_own_signal, NULL, 0), SIGTERM);
}

static long read_usage(void *usage)
{
	*(struct usage *)usage = usage_now();
	return 0;
}

TEST(opening_and_closing_again_and_again_leaks_no_descriptor_or_mapping)
{
	struct peer *peer = peer_start();
	struct usage before, after;

	for (int round = 0; round < 60; round++) {
		struct pair pair = { end_open(THIS_PROCESS, .type = IBV_QPT_RC),
				     end_open(peer, .srq_depth = 4) };

		expect_delivery(pair_connect(pair).near, pair.far);
		expect_delivery(pair.far, pair.near);
		end_close(pair.near);
		end_close(pair.far);
		peer_call(peer, read_usage, round < 10 ? &before : &after, sizeof(before));
	}
	assert_in_range(after.descriptors, 0, before.descriptors + 4);
	if (!SANITIZED)
		assert_in_range(after.mappings, 0, before.mappings + 16);
}

static long measure_idleness(void *unused)
{
	int64_t before = cpu_time();

	(void)unused;
	pause_for(500 * MS);
	return cpu_time() - before;
}

TEST(an_idle_connection_uses_no_cpu)
{
	struct pair pair = exercised_pair(peer_start());

	receive(pair.far, .length = 8);
	assert_in_range(peer_call(pair.far->owner, measure_idleness, NULL, 0), 0, 10 * MS);
}

#define VOLLEYS 1000

struct player {
	int core;
	bool serves;
};

/* Returns the CPU time used. */
static long play_on_one_core(struct end *end, void *argument)
{
	const struct player *player = argument;
	int64_t before = cpu_time();
	cpu_set_t cores;

	CPU_ZERO(&cores);
	CPU_SET(player->core, &cores);
	require(sched_setaffinity(0, sizeof(cores), &cores) == 0);
	for (int volley = 0; volley < VOLLEYS; volley++) {
		if (!player->serves)
			expect_success(end, 0);
		receive(end, .length = 8);
		post(end, IBV_WR_SEND, .length = 8, .unsignalled = true);
		if (player->serves)
			expect_success(end, 0);
	}
	return cpu_time() - before;
}

/* A poller that kept the core would use a time slice, a millisecond or more, on each volley. */
TEST(two_pollers_on_one_core_take_turns)
{
	int core = sched_getcpu();
	struct player players[] = { { core, true }, { core, false } };
	struct end *ends[] = { end_open(peer_start(), .depth = 2 * VOLLEYS),
			       end_open(peer_start(), .depth = 2 * VOLLEYS) };

	ends_connect(ends[0], ends[1]);
	receive(ends[1], .length = 8);
	for (int i = 0; i < 2; i++)
		end_begin(ends[i], play_on_one_core, &players[i], sizeof(players[i]));
	for (int i = 0; i < 2; i++)
		assert_in_range(end_finish(ends[i], &players[i], sizeof(players[i])), 0,
				VOLLEYS * 500 * US);
}

static void *serve_without_main_thread(void *unused)
{
	(void)unused;
	/* What /proc says of a process is what it says of its first thread. */
	while (access("/proc/self/exe", F_OK) == 0)
		pause_for(MS);
	_exit(peer_main());
}

static long end_main_thread(void *unused)
{
	pthread_t successor;

	require_equal(pthread_create(&successor, NULL, serve_without_main_thread, unused), 0);
	pthread_exit(NULL);
}

COMMON_TEST(a_process_works_on_after_its_main_thread_has_ended)
{
	struct peer *peer = peer_start();

	peer_request(peer, end_main_thread, NULL, 0);
	struct end *near = end_open(THIS_PROCESS, .type = IBV_QPT_RC);
	struct end *far = end_open(peer, .type = IBV_QPT_RC);

	ends_connect(near, far);
	fill(near, 0, LENGTH, 7);
	post(near, IBV_WR_RDMA_WRITE, .length = LENGTH);
	expect_success(near, 0);
	await_placement(near);
	expect_bytes(far, 0, LENGTH, 7);
}
