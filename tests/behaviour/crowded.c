/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Several requesters at one target, with a time-out short enough for a link that loses packets. */
#include "support/work.h"

#define ROUNDS 40
#define PIECE (24 * KIB + 5)
#define AREA (ROUNDS * PIECE)
#define RESULTS_AT (2 * AREA / 8 * 8 + 8)
#define BYTES (RESULTS_AT + ROUNDS * 8)
#define TIMEOUT_CODE 14 /* 67 ms */

/* Writes its area piece by piece, reads each piece back, and counts each with an atomic. */
static long write_read_and_count(struct end *end, void *argument)
{
	uint32_t number = *(uint32_t *)argument;

	fill(end, 0, AREA, 1000 * number + 1);
	for (uint32_t round = 0; round < ROUNDS; round++) {
		size_t at = round * PIECE, there = number * AREA + at;

		post(end, IBV_WR_RDMA_WRITE, .id = 3 * round, .at = at, .length = PIECE,
		     .remote_at = there);
		post(end, IBV_WR_RDMA_READ, .id = 3 * round + 1, .at = AREA + at, .length = PIECE,
		     .remote_at = there);
		post(end, IBV_WR_ATOMIC_FETCH_AND_ADD, .id = 3 * round + 2,
		     .at = RESULTS_AT + 8 * round, .length = 8, .remote_at = RESULTS_AT,
		     .compare_add = 1);
	}
	for (uint32_t id = 0; id < 3 * ROUNDS; id++)
		expect_success(end, id);
	return 0;
}

TEST(two_writers_data_arrives_whole_and_each_atomic_runs_once)
{
	struct end *target = end_open(THIS_PROCESS, .bytes = BYTES), *writers[2];
	bool fetched[2 * ROUNDS] = { false };

	for (uint32_t i = 0; i < 2; i++) {
		struct end *way = end_open(THIS_PROCESS, .beside = target);

		writers[i] = end_open(peer_start(), .bytes = BYTES, .depth = 3 * ROUNDS);
		writers[i]->attr.timeout = TIMEOUT_CODE;
		ends_connect(writers[i], way);
		writers[i]->remote.rkey = target->self.rkey;
		writers[i]->remote.buffer = target->self.buffer;
	}
	for (uint32_t i = 0; i < 2; i++)
		end_begin(writers[i], write_read_and_count, &i, sizeof(i));
	for (uint32_t i = 0; i < 2; i++) {
		end_finish(writers[i], &(uint32_t){ 0 }, sizeof(i));
		expect_bytes(target, i * AREA, AREA, 1000 * i + 1);
		expect_bytes(writers[i], AREA, AREA, 1000 * i + 1);
		for (uint32_t round = 0; round < ROUNDS; round++) {
			uint64_t old = word_at(writers[i], RESULTS_AT + 8 * round);

			assert_true(old < 2 * ROUNDS && !fetched[old]);
			fetched[old] = true;
		}
	}
	assert_int_equal(word_at(target, RESULTS_AT), 2 * ROUNDS);
}
