/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The processor's own instructions for guarded copies and stores (shm/rseq.h). */
#include <signal.h>
#include <sys/mman.h>

#include "unit.h"

#include "base/sys.h"
#include "shm/faults.h"
#include "shm/guard.h"

#define LONGEST 200 /* some rounds of the widest loop, and every remainder */
#define EVERY_WIDTH 191 /* two such rounds, and a step of each smaller size */
#define ALIGNMENTS 16
#define INBOXES 64
#define MARK 0x80
#define INTERRUPTIONS 1000

static _Atomic uint64_t word = 1;

static void ignore_signal(UNUSED int number)
{
}

TEST(a_copy_of_any_length_and_alignment_changes_just_its_bytes)
{
	char from[LONGEST + ALIGNMENTS], to[LONGEST + 2 * ALIGNMENTS], expected[sizeof(to)];
	struct guard guard = guard_for(&word, 1);

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = 1 + i;
	for (size_t length = 0; length <= LONGEST; length++) {
		for (size_t offset = 1; offset <= ALIGNMENTS; offset++) {
			const char *source = from + random_below(ALIGNMENTS);

			memset(to, 0, sizeof(to));
			memset(expected, 0, sizeof(expected));
			memcpy(expected + offset, source, length);
			assert_int_equal(guarded_copy(to + offset, source, length, &guard),
					 STEP_DONE);
			assert_memory_equal(to, expected, sizeof(to));
		}
	}
}

TEST(a_streamed_copy_changes_just_its_bytes_however_it_is_interrupted)
{
	static char from[16 * KIB], to[sizeof(from) + 2 * CACHE_LINE], expected[sizeof(to)];

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = (char)(1 + i % 251);
	signal(SIGALRM, ignore_signal);
	ualarm(200, 200);
	for (unsigned round = 0; round < 5000; round++) {
		_Atomic uint64_t own_word = 1;
		struct guard guard = guard_for(&own_word, 1);
		size_t length = random_below(round % 2 ? LONGEST : sizeof(from) - ALIGNMENTS);
		size_t offset = 1 + random_below(CACHE_LINE);
		const char *source = from + random_below(ALIGNMENTS);

		memset(to, 0, sizeof(to));
		memset(expected, 0, sizeof(expected));
		memcpy(expected + offset, source, length);
		assert_int_equal(guarded_stream(to + offset, source, length, &guard), STEP_DONE);
		assert_true(!memcmp(to, expected, sizeof(to)));
	}
	ualarm(0, 0);
}

TEST(a_store_has_the_size_of_its_target)
{
	struct guard guard = guard_for(&word, 1);
	uint64_t value = 0x8182838485868788, doubles[2] = { 0 };
	uint32_t singles[2] = { 0 };
	uint16_t halves[2] = { 0 };

	assert_true(guarded_store(doubles, value, &guard));
	assert_true(guarded_store(singles, value, &guard));
	assert_true(guarded_store(halves, value, &guard));
	assert_int_equal(doubles[0], value);
	assert_int_equal(singles[0], 0x85868788);
	assert_int_equal(halves[0], 0x8788);
	assert_int_equal(doubles[1] | singles[1] | halves[1], 0);
}

TEST(nothing_is_stored_once_the_word_has_changed)
{
	struct guard guard = guard_for(&word, 1 | BIT64(62));
	uint64_t from[LONGEST / 8], to[LONGEST / 8] = { 0 }, zeros[LONGEST / 8] = { 0 };

	memset(from, 1, sizeof(from));
	assert_false(guarded_store(to, 1, &guard));
	for (size_t length = 0; length <= LONGEST; length++)
		assert_int_equal(guarded_copy(to, from, length, &guard), STEP_CANCELLED);
	assert_int_equal(guarded_stream((char *)to, (char *)from, LONGEST, &guard), STEP_CANCELLED);
	assert_memory_equal(to, zeros, sizeof(to));
}

static void expect_faults_at(char *hole)
{
	struct guard guard = guard_for(&word, 1);
	char bytes[LONGEST] = { 0 };

	assert_int_equal(guarded_store_sized(hole, 1, 8, &guard), STEP_FAULTED);
	for (size_t length = 1; length <= LONGEST; length++) {
		char *last_is_bad = hole + 1 - length;

		assert_int_equal(guarded_copy(last_is_bad, bytes, length, &guard), STEP_FAULTED);
		assert_int_equal(guarded_copy(bytes, last_is_bad, length, &guard), STEP_FAULTED);
		assert_int_equal(guarded_stream(bytes, last_is_bad, length, &guard), STEP_FAULTED);
		assert_false(safe_copy(last_is_bad, bytes, length));
		assert_true(safe_copy(bytes, hole - length, length));
	}
}

TEST(a_fault_is_the_result_of_its_step)
{
	size_t page = getpagesize();
	int file = sys_memfd("short", page);
	char *at = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);

	if (!HAVE_SEQUENCES)
		skip();
	faults_catch();
	expect_faults_at(at + page); /* SIGBUS */
	assert_int_equal(mprotect(at + page, page, PROT_NONE), 0);
	expect_faults_at(at + page); /* SIGSEGV */
	munmap(at, 2 * page);
	close(file);
}

/* None crosses a page: arm64 itself repeats the first part of a store that faults half way. */
static _Alignas(256) unsigned char inboxes[INBOXES][256];
static volatile sig_atomic_t filling, marks, is_armed;

/* Like a program that watches its buffer, it changes the bytes that it has seen arrive. */
static void mark_arrivals(UNUSED int number)
{
	for (size_t i = 0; filling < INBOXES && i < EVERY_WIDTH; i++) {
		unsigned char *byte = &inboxes[filling][i];

		if (*byte && !(*byte & MARK)) {
			*byte |= MARK;
			marks++;
		}
	}
	is_armed = false;
}

/* Under emulation, a short alarm goes off before the call that sets it has returned. */
static void set_alarm(void)
{
	for (unsigned most = 100; !is_armed; most = MIN(2 * most, 100000)) {
		is_armed = true;
		ualarm(1 + random_below(most), 0);
	}
}

static void fill_inboxes(const unsigned char *from)
{
	for (filling = 0; filling < INBOXES; filling++) {
		_Atomic uint64_t own_word = 1;
		struct guard guard = guard_for(&own_word, 1);

		assert_int_equal(guarded_copy(inboxes[filling], from, EVERY_WIDTH, &guard),
				 STEP_DONE);
	}
}

/* Returns how many marks the inboxes still had. */
static int empty_inboxes(const unsigned char *from)
{
	int found = 0;

	for (size_t n = 0; n < INBOXES; n++) {
		if (!memcmp(inboxes[n], from, EVERY_WIDTH))
			continue;
		for (size_t i = 0; i < EVERY_WIDTH; i++) {
			found += !!(inboxes[n][i] & MARK);
			assert_int_equal(inboxes[n][i] & ~MARK, from[i]);
		}
	}
	memset(inboxes, 0, sizeof(inboxes));
	return found;
}

TEST(an_interrupted_copy_stores_each_byte_once)
{
	unsigned char from[EVERY_WIDTH];

	for (size_t i = 0; i < sizeof(from); i++)
		from[i] = 1 + i % (MARK - 1);
	signal(SIGALRM, mark_arrivals);
	for (unsigned round = 0; round < INTERRUPTIONS; round++) {
		set_alarm();
		while (is_armed) {
			marks = 0;
			fill_inboxes(from);
			assert_int_equal(empty_inboxes(from), marks);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_copy_of_any_length_and_alignment_changes_just_its_bytes),
		cmocka_unit_test(a_streamed_copy_changes_just_its_bytes_however_it_is_interrupted),
		cmocka_unit_test(a_store_has_the_size_of_its_target),
		cmocka_unit_test(nothing_is_stored_once_the_word_has_changed),
		cmocka_unit_test(a_fault_is_the_result_of_its_step),
		cmocka_unit_test(an_interrupted_copy_stores_each_byte_once),
	};

	guarded_init();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
