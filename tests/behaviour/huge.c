/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The longest message, 2 GiB. To spare memory, all of a buffer but its two ends is one piece of
 * a file, mapped again and again.
 */
#include <sys/mman.h>
#include <unistd.h>

#include "support/work.h"

#define LONGEST (2 * GIB)
#define PIECE (8 * MIB)
#define LAST (LONGEST - PIECE)

static long fold_buffer(struct end *end, void *unused)
{
	int fd = memfd_create("piece", MFD_CLOEXEC);

	(void)unused;
	require(fd >= 0 && ftruncate(fd, PIECE) == 0);
	end_deregister(end);
	for (size_t at = PIECE; at < LAST; at += PIECE)
		require(mmap(end->buffer + at, PIECE, PROT_READ | PROT_WRITE,
			     MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0) != MAP_FAILED);
	end_register(end, 0, end->spec.bytes, ALL_RIGHTS);
	close(fd);
	return 0;
}

static void mark_pieces(struct end *end, uint32_t mark)
{
	fill(end, 0, 2 * PIECE, mark);
	fill(end, LAST, PIECE + 1, mark + 1);
}

static void expect_pieces(struct end *end, uint32_t mark)
{
	expect_bytes(end, 0, 2 * PIECE, mark);
	expect_bytes(end, LAST, PIECE, mark + 1);
}

TEST(a_message_of_2_gib_is_sent_written_and_read)
{
	struct pair pair = pair_open(.bytes = LONGEST + PIECE, .sparse = true);

	end_call(pair.near, fold_buffer, NULL, 0);
	end_call(pair.far, fold_buffer, NULL, 0);
	pair_connect(pair);

	mark_pieces(pair.near, 10);
	receive(pair.far, .length = LONGEST + 1);
	post(pair.near, IBV_WR_SEND, .length = LONGEST);
	expect_success(pair.near, 0);
	assert_int_equal(expect_success(pair.far, 0).byte_len, LONGEST);
	expect_pieces(pair.far, 10);

	mark_pieces(pair.near, 20);
	post(pair.near, IBV_WR_RDMA_WRITE, .length = LONGEST);
	expect_success(pair.near, 0);
	expect_pieces(pair.far, 20);
	expect_bytes(pair.far, LONGEST, 1, BLANK);

	mark_pieces(pair.far, 30);
	post(pair.near, IBV_WR_RDMA_READ, .length = LONGEST);
	assert_int_equal(expect_success(pair.near, 0).byte_len, LONGEST);
	expect_pieces(pair.near, 30);
}

COMMON_TEST(a_longer_message_is_a_length_error)
{
	/* The second length is 1 when it is added up in 32 bits. */
	const struct span messages[][3] = { { { 0, GIB }, { 0, GIB }, { 0, 1 } },
					    { { 0, LONGEST }, { 0, LONGEST }, { 0, 1 } } };

	for (size_t i = 0; i < COUNT(messages); i++) {
		struct pair pair =
			pair_connected(.bytes = LONGEST + PIECE, .sparse = true, .sges = 3);

		scenario("message %zu", i);
		fill(pair.near, 0, 8, 7);
		post(pair.near, IBV_WR_RDMA_WRITE, .spans = messages[i], .span_count = 3);
		expect_completion(pair.near, 0, IBV_WC_LOC_LEN_ERR);
		expect_bytes(pair.far, 0, 8, BLANK);
	}
}
