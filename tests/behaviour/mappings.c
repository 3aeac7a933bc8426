/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What allocators, forks and threads do to memory while it is registered. */
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/work.h"

#define BLOCKS 24
#define BLOCK_MAX (256 * KIB) /* on both sides of glibc's threshold for a mapping of its own */
#define STEPS 2500
#define WORDS (128 * KIB / sizeof(uint64_t))

struct block {
	uint8_t *bytes;
	size_t length;
	uint32_t mark;
	struct ibv_mr *mr;
	bool is_reachable; /* the region is still over these bytes */
};

static uint8_t *map_private(size_t length)
{
	void *bytes =
		mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	require(bytes != MAP_FAILED);
	return bytes;
}

static struct ibv_mr *lend(struct pair pair, void *bytes, size_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(pair.near->pd, bytes, length, ALL_RIGHTS);

	require(mr);
	return mr;
}

static void transfer(struct pair pair, enum ibv_wr_opcode opcode, const struct ibv_mr *mr,
		     size_t at, uint32_t length)
{
	pair.far->remote.buffer = (uintptr_t)mr->addr;
	post(pair.far, opcode, .length = length, .remote_at = at, .rkey = mr->rkey);
	expect_success(pair.far, 0);
}

static void write_to(struct pair pair, const struct ibv_mr *mr, uint32_t mark)
{
	fill(pair.far, 0, mr->length, mark);
	transfer(pair, IBV_WR_RDMA_WRITE, mr, 0, mr->length);
}

static bool holds(const uint8_t *bytes, size_t length, uint32_t mark)
{
	return pattern_span(bytes, length, mark) == length;
}

TEST(a_region_that_starts_and_ends_within_pages_is_reached_whole_and_no_further)
{
	struct pair pair = pair_connected();
	size_t length = 200 * KIB + 3, before = 101;
	uint8_t *bytes = map_private(256 * KIB);
	struct ibv_mr *mr = lend(pair, bytes + before, length);

	write_to(pair, mr, 1);
	assert_true(holds(bytes, before, BLANK) && holds(bytes + before, length, 1) &&
		    holds(bytes + before + length, 4 * KIB, BLANK));
	pattern_write(bytes + before, length, 2);
	for (size_t at = 0; at < length; at += length / 3) {
		transfer(pair, IBV_WR_RDMA_READ, mr, at, length - at);
		expect_bytes(pair.far, 0, length - at, 2 + at);
	}
	assert_int_equal(ibv_dereg_mr(mr), 0);
	assert_true(holds(bytes + before, length, 2));
	munmap(bytes, 256 * KIB);
}

TEST(registered_pages_can_be_discarded_grown_and_unmapped)
{
	struct pair pair = pair_connected();
	size_t length = 256 * KIB, half = length / 2;

	for (int how = 0; how < 4; how++) {
		uint8_t *bytes = map_private(length);
		struct ibv_mr *mr = lend(pair, bytes, half);

		scenario("way %d", how);
		write_to(pair, mr, 7);
		if (how == 0) {
			require(!madvise(bytes + half / 2, half / 2, MADV_DONTNEED));
			assert_true(holds(bytes + half / 2, half / 2, BLANK));
		} else if (how == 1) {
			require(!munmap(bytes + half / 2, half / 2));
		} else if (how == 2) {
			require(!mprotect(bytes, half / 2, PROT_READ));
		} else {
			bytes = mremap(bytes, length, 64 * length, MREMAP_MAYMOVE);
			require(bytes != MAP_FAILED && !munmap(bytes + length, 63 * length));
		}
		assert_int_equal(ibv_dereg_mr(mr), 0);
		assert_true(holds(bytes, half / 2, 7) && holds(bytes + half, half, BLANK));
		assert_int_equal(getentropy(bytes, 1),
				 how == 2 ? -1 : 0); /* it is still read-only */
		munmap(bytes, length);
	}
}

/* Runs @check in a child, whose stores are its own. */
static void check_in_child(bool (*check)(void *), void *argument)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(!check(argument));
	require(child > 0 && waitpid(child, &status, 0) == child);
	assert_int_equal(status, 0);
}

static bool wipe_words(void *words)
{
	return memset(words, 0, WORDS * sizeof(uint64_t));
}

static long write_each_word(struct end *end, void *rkey)
{
	for (size_t i = 0; i < WORDS; i++) {
		post(end, IBV_WR_RDMA_WRITE, .length = sizeof(uint64_t), .at = i * sizeof(uint64_t),
		     .remote_at = i * sizeof(uint64_t), .rkey = *(uint32_t *)rkey);
		expect_success(end, 0);
	}
	return 0;
}

TEST(a_fork_loses_none_of_the_writes_that_are_arriving)
{
	struct end *near = end_open(THIS_PROCESS), *far = end_open(peer_start());
	size_t length = WORDS * sizeof(uint64_t);

	ends_connect(near, far);
	fill(far, 0, length, 3);
	for (int round = 0; round < 4; round++) {
		_Atomic uint64_t *words = (void *)map_private(length);
		struct ibv_mr *mr = lend((struct pair){ near, far }, (void *)words, length);

		far->remote.buffer = (uintptr_t)words;
		end_begin(far, write_each_word, &mr->rkey, sizeof(mr->rkey));
		for (size_t some = random_below(WORDS / 2); !words[some];)
			sched_yield();
		check_in_child(wipe_words, (void *)words);
		end_finish(far, NULL, 0);
		assert_true(holds((void *)words, length, 3));
		assert_int_equal(ibv_dereg_mr(mr), 0);
		munmap((void *)words, length);
	}
}

struct counting {
	volatile uint64_t *words;
	_Atomic uint64_t passes;
	atomic_bool stops;
};

static void *count_in_every_word(void *argument)
{
	struct counting *counting = argument;

	for (; !counting->stops; counting->passes++)
		for (size_t i = 0; i < WORDS; i += 64)
			counting->words[i]++;
	return NULL;
}

TEST(another_threads_stores_outlast_registration_and_deregistration)
{
	struct pair pair = pair_connected();
	size_t length = WORDS * sizeof(uint64_t);

	for (int round = 0; round < 8; round++) {
		struct counting counting = { .words = (void *)map_private(length) };
		struct ibv_mr *mr = round % 2 ? lend(pair, (void *)counting.words, length) : NULL;
		pthread_t thread;

		require(!pthread_create(&thread, NULL, count_in_every_word, &counting));
		while (!counting.passes)
			sched_yield();
		assert_int_equal(ibv_dereg_mr(mr ?: lend(pair, (void *)counting.words, length)), 0);
		counting.stops = true;
		pthread_join(thread, NULL);
		for (size_t i = 0; i < WORDS; i += 64)
			assert_int_equal(counting.words[i], counting.passes);
		munmap((void *)counting.words, length);
	}
}

static bool check_and_spoil(void *argument)
{
	struct block *blocks = argument;
	bool is_sound = true;

	for (struct block *block = blocks; block < blocks + BLOCKS; block++) {
		is_sound &= holds(block->bytes, block->length, block->mark);
		pattern_write(block->bytes, block->length, block->mark + 1);
	}
	return is_sound;
}

/* The region stays, over memory that is then somebody else's. */
static void reallocate(struct block *block)
{
	size_t length = 1 + (random_below(BLOCK_MAX) >> random_below(3) * 2), kept = 0;
	uint32_t how = random_below(3);

	if (how) {
		free(block->bytes);
		block->bytes = how == 1 ? malloc(length) : calloc(1, length);
		require(block->bytes && (how == 1 || holds(block->bytes, length, BLANK)));
	} else {
		require((block->bytes = realloc(block->bytes, length)));
		kept = length < block->length ? length : block->length;
	}
	pattern_write(block->bytes + kept, length - kept, block->mark + kept);
	block->length = length;
	block->is_reachable = false;
}

static void take_step(struct pair pair, struct block *blocks)
{
	struct block *block = &blocks[random_below(BLOCKS)];
	uint32_t dice = random_below(100);

	assert_true(holds(block->bytes, block->length, block->mark));
	if (dice < 25) {
		reallocate(block);
	} else if (dice < 65) {
		if (block->mr)
			assert_int_equal(ibv_dereg_mr(block->mr), 0);
		block->mr = dice < 55 ? lend(pair, block->bytes, block->length) : NULL;
		block->is_reachable = block->mr;
	} else if (dice < 96 && block->is_reachable) {
		write_to(pair, block->mr, block->mark = 1 + random_below(1000));
	} else if (dice == 99) {
		check_in_child(check_and_spoil, blocks);
	} else if (dice >= 96) {
		malloc_trim(0);
	}
}

TEST(the_heap_stays_sound_through_random_allocations_registrations_and_forks)
{
	struct pair pair = pair_connected(.bytes = BLOCK_MAX);
	struct block blocks[BLOCKS];

	for (struct block *block = blocks; block < blocks + BLOCKS; block++) {
		*block = (struct block){ .mark = 1 };
		reallocate(block);
	}
	for (int step = 0; step < STEPS; step++) {
		scenario("step %d", step);
		take_step(pair, blocks);
	}
	for (struct block *block = blocks; block < blocks + BLOCKS; block++) {
		assert_true(!block->mr || !ibv_dereg_mr(block->mr));
		assert_true(holds(block->bytes, block->length, block->mark));
		free(block->bytes);
	}
}
