/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Declaring tests, the command line's options, and failing from any process or thread. */
#pragma once

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#include <cmocka.h>

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* Times are in nanoseconds. */
#define US ((int64_t)1000)
#define MS (1000 * US)
#define SECOND (1000 * MS)
#ifdef __SANITIZE_THREAD__
#define PATIENCE (100 * SECOND)
#else
#define PATIENCE (20 * SECOND) /* for something that must happen */
#endif
#define GLANCE (15 * MS) /* for something that must not */

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define MAX_LAUNCHERS 4

struct options {
	const char *device; /* NULL for the first */
	int gid_index;
	bool memfd;
	bool relayed;
	bool one_process;
	bool iwarp;
	const char *launchers[MAX_LAUNCHERS];
	int launcher_count;
	int daemon_pid;
	uint64_t seed;
};

extern struct options options;

enum adapters {
	INFINIBAND = 1, /* and RoCE */
	IWARP = 2,
};

/* These define a test for one kind of adapter, or for both. Its group is the name of its file. */
#define TEST(name) TEST_FOR(INFINIBAND, name)
#define IWARP_TEST(name) TEST_FOR(IWARP, name)
#define COMMON_TEST(name) TEST_FOR(INFINIBAND | IWARP, name)

#define TEST_FOR(adapters, name)                                  \
	static void name(void);                                   \
	__attribute__((constructor)) static void add_##name(void) \
	{                                                         \
		suite_add(__FILE__, #name, name, adapters);       \
	}                                                         \
	static void name(void)

void suite_add(const char *file, const char *name, void (*body)(void), unsigned adapters);

/* Says which row of a table or round of a loop is running, in case it fails. */
void scenario(const char *format, ...) __attribute__((format(printf, 1, 2)));

struct place {
	const char *file;
	int line;
};

#define HERE ((struct place){ __FILE__, __LINE__ })

/*
 * cmocka's assertions work only on the test's own thread. These work anywhere: in a peer or on
 * another thread they end the process.
 */
_Noreturn void fail_at(struct place place, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
void require_equal_at(struct place place, const char *what, int64_t value, int64_t wanted);

#define require(condition) ((condition) ? (void)0 : fail_at(HERE, "%s (errno: %m)", #condition))
#define require_equal(value, wanted) require_equal_at(HERE, #value, value, wanted)

/* For the verbs that return NULL and set errno. */
#define expect_refused(creation, error)         \
	do {                                    \
		errno = 0;                      \
		assert_null(creation);          \
		assert_int_equal(errno, error); \
	} while (0)

int64_t read_clock(clockid_t clock);
int64_t now(void);
int64_t cpu_time(void); /* of this process */
void pause_for(int64_t duration);

/* The same for each run of a test with the same --seed. For one thread only. */
uint32_t random_below(uint32_t limit);

/* For main.c. */
void suite_begin_test(void);
void suite_print_scenario(void);
