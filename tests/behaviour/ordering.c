/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What may be assumed about the order of completions, and of bytes in memory. */
#include <sched.h>

#include "support/work.h"

TEST(requests_of_mixed_kinds_and_sizes_complete_in_order)
{
	const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
					       IBV_WR_ATOMIC_FETCH_AND_ADD };
	const uint32_t lengths[] = { 0, 8, 3000, 20 * KIB, 300 * KIB, MIB + 1 };
	struct pair pair = pair_connected(.depth = 256, .bytes = 2 * MIB);
	uint32_t sent[256], sends = 0;

	for (uint32_t id = 0; id < 256; id++) {
		enum ibv_wr_opcode opcode = opcodes[random_below(COUNT(opcodes))];
		uint32_t length = lengths[random_below(COUNT(lengths))];

		if (opcode == IBV_WR_SEND)
			sent[sends++] = length;
		post(pair.near, opcode, .id = id,
		     .length = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? 8 : length);
	}
	for (uint32_t id = 0; id < sends; id++)
		receive(pair.far, .id = id, .length = 2 * MIB);
	for (uint32_t id = 0; id < 256; id++)
		expect_success(pair.near, id);
	for (uint32_t id = 0; id < sends; id++)
		assert_int_equal(expect_success(pair.far, id).byte_len, sent[id]);
}

/* The near end polls nothing. Its sends have the even ids, and the replies the odd ones. */
static void exchange(struct pair pair, uint32_t first, uint32_t end)
{
	for (uint32_t id = first; id < end; id += 2) {
		receive(pair.far, .id = id);
		receive(pair.near, .id = id + 1, .length = 8);
		post(pair.near, IBV_WR_SEND, .id = id);
		expect_success(pair.far, id);
		post(pair.far, IBV_WR_SEND, .id = id + 1);
		expect_success(pair.far, id + 1);
	}
}

COMMON_TEST(one_queue_gives_sends_and_receives_in_order_of_time)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);

	exchange(pair, 0, 40);
	for (uint32_t id = 0; id < 40; id++)
		expect_success(pair.near, id);
}

TEST(deregistering_and_resizing_keep_the_order_of_unpolled_completions)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);
	struct end *near = pair.near;
	struct ibv_mr *mr = near->mr;

	near->mr = ibv_reg_mr(near->pd, mr->addr, mr->length, IBV_ACCESS_LOCAL_WRITE);
	assert_non_null(near->mr);
	exchange(pair, 0, 10);
	assert_int_equal(ibv_dereg_mr(near->mr), 0);
	near->mr = mr;
	exchange(pair, 10, 20);
	assert_int_equal(ibv_resize_cq(near->cq, 2 * near->cq->cqe), 0);
	exchange(pair, 20, 30);
	for (uint32_t id = 0; id < 30; id++)
		expect_success(near, id);
}

TEST(a_waiting_send_holds_back_later_requests)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);

	fill(pair.near, 0, 8, 7);
	post(pair.near, IBV_WR_SEND, .id = 1);
	post(pair.near, IBV_WR_RDMA_WRITE, .id = 2, .length = 8);
	expect_no_completion(pair.near);
	expect_bytes(pair.far, 0, 8, BLANK);

	receive(pair.far, .id = 3);
	expect_success(pair.near, 1);
	expect_success(pair.near, 2);
	expect_bytes(pair.far, 0, 8, 7);
}

COMMON_TEST(a_write_is_in_memory_when_a_later_send_is_received)
{
	struct pair pair = pair_connected(.bytes = 2 * MIB);

	for (uint32_t round = 1; round <= 8; round++) {
		fill(pair.far, 0, 2 * MIB, round);
		receive(pair.near, .id = round);
		post(pair.far, IBV_WR_RDMA_WRITE, .length = 2 * MIB, .unsignalled = true);
		post(pair.far, IBV_WR_SEND, .id = round);
		expect_success(pair.near, round);
		expect_bytes(pair.near, 2 * MIB - 8, 8, round + 2 * MIB - 8);
		expect_bytes(pair.near, 0, 2 * MIB, round);
		expect_success(pair.far, round);
	}
}

COMMON_TEST(a_read_sees_an_earlier_write)
{
	struct pair pair = pair_connected(.bytes = 4 * MIB);

	fill(pair.near, 0, 2 * MIB, 7);
	post(pair.near, IBV_WR_RDMA_WRITE, .length = 2 * MIB, .unsignalled = true);
	post(pair.near, IBV_WR_RDMA_READ, .at = 2 * MIB, .length = 8, .remote_at = 2 * MIB - 8);
	expect_success(pair.near, 0);
	expect_bytes(pair.near, 2 * MIB, 8, 7 + 2 * MIB - 8);
}

COMMON_TEST(a_fenced_request_sends_what_an_earlier_read_fetched)
{
	struct pair pair = pair_connected(.bytes = 4 * MIB);

	fill(pair.far, 0, 2 * MIB, 7);
	receive(pair.far, .at = 2 * MIB, .length = 100);
	post(pair.near, IBV_WR_RDMA_READ, .length = 2 * MIB, .unsignalled = true);
	post(pair.near, IBV_WR_SEND, .at = 2 * MIB - 100, .length = 100, .flags = IBV_SEND_FENCE);
	expect_success(pair.far, 0);
	expect_bytes(pair.far, 2 * MIB, 100, 7 + 2 * MIB - 100);
}

COMMON_TEST(a_fenced_write_does_not_disturb_an_earlier_read)
{
	struct pair pair = pair_connected(.bytes = 4 * MIB);

	fill(pair.far, 0, 2 * MIB, 7);
	post(pair.near, IBV_WR_RDMA_READ, .length = 2 * MIB, .unsignalled = true);
	post(pair.near, IBV_WR_RDMA_WRITE, .at = 2 * MIB, .length = 100, .remote_at = 2 * MIB - 100,
	     .flags = IBV_SEND_FENCE);
	expect_success(pair.near, 0);
	expect_bytes(pair.near, 0, 2 * MIB, 7);
	await_placement(pair.near);
	expect_bytes(pair.far, 2 * MIB - 100, 100, BLANK);
}

COMMON_TEST(more_reads_than_may_be_outstanding_wait_their_turn)
{
	struct pair pair = pair_open(.type = IBV_QPT_RC);

	pair.near->attr.max_rd_atomic = pair.far->attr.max_dest_rd_atomic = 1;
	pair_connect(pair);
	fill(pair.far, 0, 64 * 4000, 7);
	for (uint32_t id = 0; id < 64; id++)
		post(pair.near, IBV_WR_RDMA_READ, .id = id, .at = id * 4000, .length = 4000,
		     .remote_at = id * 4000);
	for (uint32_t id = 0; id < 64; id++)
		expect_success(pair.near, id);
	expect_bytes(pair.near, 0, 64 * 4000, 7);
}

struct watch {
	uint32_t at;
	uint32_t length;
	uint32_t rounds;
};

static long write_on_request(struct end *end, void *argument)
{
	const struct watch *watch = argument;

	expect_success(end, 1);
	for (uint32_t round = 1; round <= watch->rounds; round++) {
		bool is_last = round == watch->rounds;

		fill(end, 0, watch->length, round);
		if (!is_last)
			receive(end, .id = 1);
		post(end, IBV_WR_RDMA_WRITE, .id = 2, .length = watch->length,
		     .remote_at = watch->at);

		/* The next request may come before the write that has caused it completes. */
		struct ibv_wc first = next_completion(end);

		require_equal(first.status, IBV_WC_SUCCESS);
		if (!is_last)
			expect_success(end, first.wr_id == 1 ? 2 : 1);
	}
	return 0;
}

/* Spins for a while before yielding, so as to look at memory while the write is under way. */
static uint64_t take_word(_Atomic uint64_t *word)
{
	int64_t deadline = now() + PATIENCE;

	for (unsigned spins = 1; !*word; spins++) {
		if (spins % 4096 == 0) {
			require(now() < deadline);
			sched_yield();
		}
	}
	return atomic_exchange(word, 0);
}

/*
 * The target does what latency benchmarks and MPI do: it spins on the last word, clears it, and
 * trusts all before it. A word stored in parts would be seen torn, and one stored twice would
 * return. The few bytes of a ragged end may follow the word.
 */
static void watch_last_word(struct end *writer, struct end *target, struct watch watch)
{
	size_t stop = watch.at + watch.length, last = stop / 8 * 8 - 8, body = last - watch.at;
	size_t tail = stop - last - 8, recent = body < 256 ? body : 256;

	scenario("%u bytes at offset %u", watch.length, watch.at);
	fill(target, 0, stop, BLANK);
	receive(writer, .id = 1);
	end_begin(writer, write_on_request, &watch, sizeof(watch));
	for (uint32_t round = 1; round <= watch.rounds; round++) {
		post(target, IBV_WR_SEND, .id = round);
		uint64_t word = take_word((_Atomic uint64_t *)(target->buffer + last));

		expect_bytes(target, last - recent, recent, round + body - recent);
		expect_bytes(target, watch.at, body, round);
		assert_int_equal(pattern_span((uint8_t *)&word, 8, round + body), 8);
		expect_success(target, round);
	}
	end_finish(writer, &watch, sizeof(watch));
	await_placement(writer);
	assert_int_equal(word_at(target, last), 0);
	expect_bytes(target, last + 8, tail, watch.rounds + body + 8);
}

COMMON_TEST(the_last_word_of_a_write_is_written_last_whole_and_once)
{
	const struct watch watches[] = {
		{ 0, 8, 200 },	      { 0, 16, 200 },	 { 3, 21, 2000 },  { 8, 72, 200 },
		{ 0, 61, 200 },	      { 24, 1000, 200 }, { 0, 4104, 100 }, { 5, 20003, 100 },
		{ 0, 256 * KIB, 20 }, { 0, MIB + 8, 8 },
	};
	struct end *writer = end_open(peer_start(), .bytes = 2 * MIB);
	struct end *target = end_open(THIS_PROCESS, .bytes = 2 * MIB);

	ends_connect(writer, target);
	for (size_t i = 0; i < COUNT(watches); i++)
		watch_last_word(writer, target, watches[i]);
}

/* Stores two patterns in turn in the first word, until the second word is written. */
static long flip_word(struct end *end, void *argument)
{
	_Atomic uint64_t *words = (_Atomic uint64_t *)end->buffer;
	int64_t deadline = now() + PATIENCE;

	(void)argument;
	for (uint64_t turn = 1; !words[1]; turn++) {
		atomic_store_explicit(&words[0], turn % 2 ? UINT64_MAX : 0, memory_order_relaxed);
		if (turn % 4096 == 0) {
			require(now() < deadline);
			sched_yield();
		}
	}
	return 0;
}

COMMON_TEST(a_read_of_one_word_gets_it_whole)
{
	struct end *owner = end_open(peer_start(), .bytes = 4 * KIB);
	struct end *reader = end_open(THIS_PROCESS, .bytes = 4 * KIB);

	ends_connect(owner, reader);
	fill(owner, 0, 16, BLANK);
	end_begin(owner, flip_word, NULL, 0);
	for (unsigned round = 0; round < 2000; round++) {
		size_t at = round % 5 * sizeof(uint64_t);

		post(reader, IBV_WR_RDMA_READ, .at = at, .length = sizeof(uint64_t));
		expect_success(reader, 0);

		uint64_t word = word_at(reader, at);

		assert_true(word == 0 || word == UINT64_MAX);
	}
	fill(reader, 0, sizeof(uint64_t), 1);
	post(reader, IBV_WR_RDMA_WRITE, .length = sizeof(uint64_t), .remote_at = sizeof(uint64_t));
	expect_success(reader, 0);
	end_finish(owner, NULL, 0);
}
