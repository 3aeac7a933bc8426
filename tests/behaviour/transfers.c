/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Sends, writes and reads on connected queue pairs: the right bytes, and only those. */
#include <arpa/inet.h>

#include "support/work.h"

#define GUARD 64
#define IMMEDIATE 0x01020384

static const enum ibv_qp_type connected_types[] = { IBV_QPT_RC, IBV_QPT_UC };

static bool takes_a_receive(enum ibv_wr_opcode opcode)
{
	return opcode != IBV_WR_RDMA_WRITE && opcode != IBV_WR_RDMA_READ;
}

static void check_arrival(const struct ibv_wc *wc, enum ibv_wr_opcode opcode, uint32_t length)
{
	bool written = opcode == IBV_WR_RDMA_WRITE_WITH_IMM;

	assert_int_equal(wc->opcode, written ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV);
	assert_int_equal(wc->byte_len, length);
	assert_int_equal(wc->wc_flags & IBV_WC_WITH_IMM,
			 opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM);
	if (opcode != IBV_WR_SEND)
		assert_int_equal(ntohl(wc->imm_data), IMMEDIATE);
}

static void check_departure(const struct ibv_wc *wc, enum ibv_wr_opcode opcode, uint32_t length)
{
	if (opcode == IBV_WR_RDMA_READ) {
		assert_int_equal(wc->opcode, IBV_WC_RDMA_READ);
		assert_int_equal(wc->byte_len, length);
	} else if (opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM) {
		assert_int_equal(wc->opcode, IBV_WC_SEND);
	} else {
		assert_int_equal(wc->opcode, IBV_WC_RDMA_WRITE);
	}
}

/* Moves one message between places of random alignment. */
static void transfer(struct pair pair, enum ibv_wr_opcode opcode, uint32_t length)
{
	bool read = opcode == IBV_WR_RDMA_READ;
	struct end *source = read ? pair.far : pair.near, *sink = read ? pair.near : pair.far;
	size_t from = random_below(GUARD), to = GUARD + random_below(GUARD);
	uint32_t mark = 1 + random_below(1 << 20);

	scenario("%s %s of %u bytes from offset %zu to %zu", type_name(source->spec.type),
		 opcode_name(opcode), length, from, to);
	fill(source, from, length + GUARD, mark);
	fill(sink, 0, to + length + GUARD, BLANK);
	if (opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
		receive(pair.far, .id = 2);
	else if (takes_a_receive(opcode))
		receive(pair.far, .id = 2, .at = to, .length = length + random_below(2) * GUARD);
	post(pair.near, opcode, .id = 1, .at = read ? to : from, .length = length,
	     .remote_at = read ? from : to, .immediate = IMMEDIATE);
	struct ibv_wc wc = expect_success(pair.near, 1);

	check_departure(&wc, opcode, length);
	if (opcode == IBV_WR_RDMA_WRITE)
		await_placement(pair.near);
	if (takes_a_receive(opcode)) {
		wc = expect_success(pair.far, 2);
		check_arrival(&wc, opcode, length);
	}
	expect_bytes(sink, to, length, mark);
	expect_bytes(sink, 0, to, BLANK);
	expect_bytes(sink, to + length, GUARD, BLANK);
}

static void transfer_every_size(enum ibv_qp_type type, enum ibv_wr_opcode opcode)
{
	struct pair pair = pair_connected(.type = type, .bytes = 4 * MIB);

	for (uint32_t length = 0; length <= 72; length++)
		transfer(pair, opcode, length);
	for (uint32_t boundary = 128; boundary <= MIB; boundary *= 2)
		for (uint32_t length = boundary - 1; length <= boundary + 1; length++)
			transfer(pair, opcode, length);
	transfer(pair, opcode, 3 * MIB + 5);
}

COMMON_TEST(rc_sends_of_every_size_arrive_whole)
{
	transfer_every_size(IBV_QPT_RC, IBV_WR_SEND);
}

TEST(rc_sends_of_every_size_carry_immediate_data)
{
	transfer_every_size(IBV_QPT_RC, IBV_WR_SEND_WITH_IMM);
}

COMMON_TEST(rc_writes_of_every_size_arrive_whole)
{
	transfer_every_size(IBV_QPT_RC, IBV_WR_RDMA_WRITE);
}

TEST(rc_writes_of_every_size_carry_immediate_data)
{
	transfer_every_size(IBV_QPT_RC, IBV_WR_RDMA_WRITE_WITH_IMM);
}

COMMON_TEST(rc_reads_of_every_size_arrive_whole)
{
	transfer_every_size(IBV_QPT_RC, IBV_WR_RDMA_READ);
}

TEST(uc_sends_of_every_size_arrive_whole)
{
	transfer_every_size(IBV_QPT_UC, IBV_WR_SEND);
}

TEST(uc_writes_of_every_size_carry_immediate_data)
{
	transfer_every_size(IBV_QPT_UC, IBV_WR_RDMA_WRITE_WITH_IMM);
}

TEST(every_path_mtu_carries_longer_messages)
{
	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= IBV_MTU_4096; mtu++) {
		struct pair pair = pair_open(.type = IBV_QPT_RC);

		if (mtu > pair.near->attr.path_mtu)
			break;
		pair.near->attr.path_mtu = pair.far->attr.path_mtu = mtu;
		pair_connect(pair);
		transfer(pair, IBV_WR_SEND, 10000);
		transfer(pair, IBV_WR_RDMA_WRITE, 10000);
		transfer(pair, IBV_WR_RDMA_READ, 10000);
	}
}

TEST(sequence_numbers_wrap_around)
{
	struct pair pair = pair_open(.type = IBV_QPT_RC);

	pair.near->self.psn = pair.near->attr.sq_psn = 0xfffffd;
	pair_connect(pair);
	transfer(pair, IBV_WR_RDMA_READ, 8);
	transfer(pair, IBV_WR_SEND, 5 * pair.near->mtu);
	transfer(pair, IBV_WR_RDMA_WRITE, 8);
}

TEST(a_queue_pair_can_be_connected_to_itself)
{
	struct end *end = end_open(THIS_PROCESS, .type = IBV_QPT_RC);

	ends_connect(end, end);
	fill(end, 0, 5000, 7);
	receive(end, .id = 1, .at = 8 * KIB, .length = 5000);
	post(end, IBV_WR_SEND, .length = 5000, .unsignalled = true);
	expect_success(end, 1);
	post(end, IBV_WR_RDMA_READ, .id = 2, .at = 16 * KIB, .length = 5000, .remote_at = 8 * KIB);
	expect_success(end, 2);
	expect_bytes(end, 16 * KIB, 5000, 7);
}

TEST(writes_around_the_mtu_reach_a_sleeping_target)
{
	for (size_t i = 0; i < COUNT(connected_types); i++) {
		struct pair pair = pair_connected(.type = connected_types[i]);
		uint32_t mtu = pair.near->mtu;

		fill(pair.near, 0, mtu + 1, 7);
		for (uint32_t length = mtu - 1; length <= mtu + 1; length++) {
			scenario("%s, %u bytes", type_name(connected_types[i]), length);
			fill(pair.far, 0, 4 * mtu, BLANK);
			post(pair.near, IBV_WR_RDMA_WRITE, .length = length, .unsignalled = true);
			post(pair.near, IBV_WR_RDMA_WRITE, .length = 8, .remote_at = 3 * mtu);
			expect_success(pair.near, 0);
			await_word(pair.far, 3 * mtu);
			expect_bytes(pair.far, 0, length, 7);
			expect_bytes(pair.far, length, GUARD, BLANK);
		}
		expect_no_completion(pair.far);
	}
}

TEST(a_write_with_immediate_leaves_the_receive_buffer_alone)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);

	fill(pair.near, 0, 100, 7);
	receive(pair.far, .id = 1, .length = 8);
	post(pair.near, IBV_WR_RDMA_WRITE_WITH_IMM, .length = 100, .remote_at = KIB);
	assert_int_equal(expect_success(pair.far, 1).byte_len, 100);
	expect_bytes(pair.far, 0, KIB, BLANK);
	expect_bytes(pair.far, KIB, 100, 7);
}

#define PIECES 30

/* Cuts a message into uneven pieces, laid out last to first with gaps between them. */
static void cut(struct span *spans, uint32_t length)
{
	uint32_t at = 0;

	for (int i = PIECES - 1; i >= 0; i--) {
		uint32_t piece = i ? 1 + random_below(length / (i + 1)) : length;

		spans[i] = (struct span){ at, piece };
		at += piece + GUARD;
		length -= piece;
	}
}

static void fill_spans(struct end *end, const struct span *spans, uint32_t mark)
{
	for (int i = 0; i < PIECES; mark += spans[i++].length)
		fill(end, spans[i].at, spans[i].length, mark);
}

static void expect_spans(struct end *end, const struct span *spans, uint32_t mark)
{
	for (int i = 0; i < PIECES; mark += spans[i++].length) {
		expect_bytes(end, spans[i].at, spans[i].length, mark);
		expect_bytes(end, spans[i].at + spans[i].length, GUARD, BLANK);
	}
}

static const uint32_t scattered_lengths[] = { PIECES, 200, 5000, 100 * KIB, 2 * MIB + 3 };

COMMON_TEST(a_send_gathers_from_30_pieces_and_scatters_into_30_others)
{
	for (size_t i = 0; i < COUNT(scattered_lengths); i++) {
		struct pair pair = pair_connected(.sges = PIECES, .bytes = 3 * MIB);
		struct span gather[PIECES], scatter[PIECES];

		scenario("%u bytes", scattered_lengths[i]);
		cut(gather, scattered_lengths[i]);
		cut(scatter, scattered_lengths[i]);
		fill_spans(pair.near, gather, 7);
		receive(pair.far, .spans = scatter, .span_count = PIECES);
		post(pair.near, IBV_WR_SEND, .spans = gather, .span_count = PIECES);
		assert_int_equal(expect_success(pair.far, 0).byte_len, scattered_lengths[i]);
		expect_spans(pair.far, scatter, 7);
	}
}

TEST(a_write_gathers_and_a_read_scatters_30_pieces)
{
	for (size_t i = 0; i < COUNT(scattered_lengths); i++) {
		struct pair pair = pair_connected(.sges = PIECES, .bytes = 3 * MIB);
		struct span spans[PIECES];

		scenario("%u bytes", scattered_lengths[i]);
		cut(spans, scattered_lengths[i]);
		fill_spans(pair.near, spans, 7);
		post(pair.near, IBV_WR_RDMA_WRITE, .spans = spans, .span_count = PIECES);
		expect_success(pair.near, 0);
		expect_bytes(pair.far, 0, scattered_lengths[i], 7);

		cut(spans, scattered_lengths[i]);
		fill(pair.near, 0, 3 * MIB, BLANK);
		post(pair.near, IBV_WR_RDMA_READ, .spans = spans, .span_count = PIECES);
		expect_success(pair.near, 0);
		expect_spans(pair.near, spans, 7);
	}
}

COMMON_TEST(empty_pieces_are_skipped_and_spare_ones_untouched)
{
	const struct span gather[] = { { 0, 0 }, { 0, 10 }, { 500, 0 }, { 10, 20 } };
	const struct span scatter[] = { { 0, 25 }, { 100, 0 }, { 200, 25 }, { 300, 25 } };
	struct pair pair = pair_connected(.sges = 4);

	fill(pair.near, 0, KIB, 7);
	receive(pair.far, .spans = scatter, .span_count = 4);
	post(pair.near, IBV_WR_SEND, .spans = gather, .span_count = 4);
	assert_int_equal(expect_success(pair.far, 0).byte_len, 30);
	expect_bytes(pair.far, 0, 25, 7);
	expect_bytes(pair.far, 25, 175, BLANK);
	expect_bytes(pair.far, 200, 5, 7 + 25);
	expect_bytes(pair.far, 205, KIB, BLANK);
}

/* With no receive posted the requests must wait, so the data can only come from a copy. */
TEST(inline_data_is_taken_at_the_post_and_needs_no_key)
{
	const struct span spans[] = { { 0, 1 }, { 1, 99 } };
	struct pair pair = pair_connected(.max_inline = 100, .sges = 2);
	uint32_t no_key = ~pair.near->mr->lkey;

	fill(pair.near, 0, 100, 7);
	post(pair.near, IBV_WR_SEND, .id = 1, .spans = spans, .span_count = 2,
	     .flags = IBV_SEND_INLINE, .lkey = no_key);
	fill(pair.near, 0, 100, 9);
	post(pair.near, IBV_WR_RDMA_WRITE, .id = 2, .length = 100, .remote_at = KIB,
	     .flags = IBV_SEND_INLINE, .lkey = no_key);
	fill(pair.near, 0, 100, BLANK);

	receive(pair.far, .length = 100);
	expect_success(pair.near, 1);
	expect_success(pair.near, 2);
	expect_success(pair.far, 0);
	expect_bytes(pair.far, 0, 100, 7);
	expect_bytes(pair.far, KIB, 100, 9);
}

COMMON_TEST(an_empty_read_or_write_checks_no_key)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);
	uint32_t no_key = ~pair.far->self.rkey;

	post(pair.near, IBV_WR_RDMA_WRITE, .id = 1, .rkey = no_key, .remote_at = GIB);
	post(pair.near, IBV_WR_RDMA_READ, .id = 2, .rkey = no_key, .remote_at = GIB);
	expect_success(pair.near, 1);
	expect_success(pair.near, 2);
}

TEST(a_burst_of_unpolled_sends_never_finds_the_receiver_not_ready)
{
	const uint32_t lengths[] = { 8, 200, 4 * KIB, 8 * KIB, 60 * KIB };

	for (size_t i = 0; i < COUNT(lengths); i++) {
		uint32_t length = lengths[i], count = length < 8 * KIB ? 4096 : 16 * MIB / length;
		struct end_spec spec = { .depth = count, .bytes = count * length };
		struct end *sender = end_open_spec(far_side(), spec);
		struct end *receiver = end_open_spec(THIS_PROCESS, spec);

		scenario("%u sends of %u bytes", count, length);
		sender->attr.rnr_retry = 0;
		ends_connect(sender, receiver);
		fill(sender, 0, spec.bytes, 7);
		for (uint32_t n = 0; n < count; n++)
			receive(receiver, .id = n, .at = n * length, .length = length);
		for (uint32_t n = 0; n < count; n++)
			post(sender, IBV_WR_SEND, .id = n, .at = n * length, .length = length,
			     .unsignalled = n + 1 < count);
		expect_success(sender, count - 1);
		end_close(sender);
		for (uint32_t n = 0; n < count; n++)
			assert_int_equal(expect_success(receiver, n).byte_len, length);
		expect_bytes(receiver, 0, spec.bytes, 7);
		end_close(receiver);
	}
}
