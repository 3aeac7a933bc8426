/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/guard.h"

#include <dlfcn.h>

/* Preemption seldom strikes one holder twice; a debugger's step does every time. */
#define RESTARTS_MAX 8

ptrdiff_t guarded_descriptor_at;

#if HAVE_SEQUENCES

enum {
	RSEQ_CPU_ID = 4,
	RSEQ_CS = 8,
};

/* From the thread pointer to struct rseq, or 0 if glibc has not registered one. */
static ptrdiff_t area;

/* A sequence that announces itself here runs as plain instructions. */
static ptrdiff_t unread_descriptor_at(void)
{
	static THREAD_LOCAL uint64_t unread;

	return (char *)&unread - thread_pointer();
}

void guarded_init(void)
{
	/* Looked up by name, as glibc has them only from 2.35. */
	const unsigned *size = dlsym(RTLD_DEFAULT, "__rseq_size");
	const ptrdiff_t *offset = dlsym(RTLD_DEFAULT, "__rseq_offset");

	if (size && *size && offset)
		area = *offset;
	else
		dlerror();
	guarded_descriptor_at = area ? area + RSEQ_CS : unread_descriptor_at();
}

bool guarded_works(void)
{
	return area && *(volatile int32_t *)(thread_pointer() + area + RSEQ_CPU_ID) >= 0;
}

#else

static ptrdiff_t unread_descriptor_at(void)
{
	return 0;
}

void guarded_init(void)
{
}

bool guarded_works(void)
{
	return false;
}

#endif

COLD bool guard_make_irrevocable(struct guard *guard)
{
	uint64_t expected = guard->value;

	guard->descriptor_at = unread_descriptor_at();
	if (!atomic_compare_exchange_strong(guard->word, &expected,
					    guard->value | GUARD_IRREVOCABLE))
		return false;
	guard->value |= GUARD_IRREVOCABLE;
	return true;
}

COLD struct guard guard_after_restart(struct guard guard)
{
	if (++guard.restarts > RESTARTS_MAX)
		guard_make_irrevocable(&guard);
	return guard;
}

NOINLINE enum step guarded_copy_long(void *to, const void *from, size_t length, struct guard *guard)
{
	struct stretch left = { to, from, length };
	enum step step;

	/* Starting a string instruction costs more than all of such a copy. */
	if (length > 16 && length <= 32 &&
	    sequence_copy_words(to, from, MAX(length - 16, 8), guard) == STEP_DONE) {
		left = (struct stretch){ left.to + length - 16, left.from + length - 16, 16 };
		length = left.length;
		if (sequence_copy_words(left.to, left.from, length, guard) == STEP_DONE)
			return STEP_DONE;
	}
	while (unlikely((step = sequence_copy(&left, guard)) == STEP_RESTARTED)) {
		if (left.length == length)
			*guard = guard_after_restart(*guard);
		length = left.length;
	}
	return step;
}

enum step guarded_stream(char *to, const char *from, size_t length, struct guard *guard)
{
#ifdef HAVE_STREAMING
	size_t head = MIN(-(uintptr_t)to % CACHE_LINE, length), tail = (length - head) % CACHE_LINE;
	struct stretch left = { to + head, from + head, length - head - tail };
	enum step step = head ? guarded_copy(to, from, head, guard) : STEP_DONE;

	while (left.length && (step == STEP_DONE || step == STEP_RESTARTED)) {
		size_t before = left.length;

		step = sequence_stream(&left, guard);
		if (step == STEP_RESTARTED && left.length == before)
			*guard = guard_after_restart(*guard);
	}
	return step == STEP_DONE && tail ? guarded_copy(left.to, left.from, tail, guard) : step;
#else
	return guarded_copy(to, from, length, guard);
#endif
}

struct guard guard_none(void)
{
	static _Atomic uint64_t word = GUARD_IRREVOCABLE;

	faults_expect();
	return (struct guard){ &word, GUARD_IRREVOCABLE, unread_descriptor_at(), 0 };
}
