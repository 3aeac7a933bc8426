/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Stores and copies that another process can cancel while this one is stopped.
 *
 * A guard is a word in shared memory, together with the value that its holder expects there. A
 * guarded store or copy runs only while the word has that value. Checking the word first would not
 * be enough, since the thread might be stopped between the check and the store. So both are in one
 * restartable sequence (rseq(2)): the kernel sends a thread that was descheduled inside it back to
 * the check. To cancel a holder, change the word, and then make sure that the holder is stopped.
 *
 * A word with GUARD_IRREVOCABLE must not be changed. A thread that has no restartable sequences
 * sets that bit from the start. So does one that a debugger is stepping, since every step would
 * restart its sequence.
 *
 * These copies behave as DMA does on hardware: a sanitizer does not see them, and a bad address
 * gives an error instead of a signal (shm/faults.h). Payload is copied through memory/copy.h, which
 * is built on them.
 */
#ifndef SOFTIB_SHM_GUARD_H
#define SOFTIB_SHM_GUARD_H

#include "shm/faults.h"
#include "shm/rseq.h"

#define GUARD_IRREVOCABLE BIT64(63)

/* Finds the C library's rseq area. Call it once before the rest. */
void guarded_init(void);

/* Whether the calling thread's stores can be cancelled. */
bool guarded_works(void);

extern ptrdiff_t guarded_descriptor_at; /* for guard.descriptor_at */

static inline struct guard guard_for(_Atomic uint64_t *word, uint64_t value)
{
	faults_expect();
	return (struct guard){ word, value, guarded_descriptor_at, 0 };
}

static inline bool guard_holds(const struct guard *guard)
{
	return *guard->word == guard->value;
}

/* From here on the holder cannot be cancelled. Returns false if it has been already. */
bool guard_make_irrevocable(struct guard *guard);

/*
 * A sequence has been restarted before it made any progress.
 *
 * The slow paths here and in shm/lock.h work on a copy of the guard. If its address reached them,
 * the compiler would keep it in memory, and with it the whole request that a fast path is made for.
 */
struct guard guard_after_restart(struct guard guard);

static inline enum step guarded_store_sized(void *to, uint64_t value, size_t size,
					    struct guard *guard)
{
	enum step step;

	leaves_process(to);
	while (unlikely((step = sequence_store(to, value, size, guard)) == STEP_RESTARTED))
		*guard = guard_after_restart(*guard);
	return step;
}

static inline bool step_is_done(enum step step)
{
	return step == STEP_DONE;
}

/* One store, with release order. Returns whether it was made. */
#define guarded_store(to, value, guard) \
	step_is_done(guarded_store_sized((void *)(to), value, sizeof(*(to)), guard))

enum step guarded_copy_long(void *to, const void *from, size_t length, struct guard *guard);

/* Unless the result is STEP_DONE, any part of the bytes may have been copied. */
static inline enum step guarded_copy(void *to, const void *from, size_t length, struct guard *guard)
{
	if (length >= 8 && length <= 16 &&
	    likely(sequence_copy_words(to, from, length, guard) == STEP_DONE))
		return STEP_DONE;

	struct guard copy = *guard;
	enum step step = guarded_copy_long(to, from, length, &copy);

	*guard = copy;
	return step;
}

/*
 * The same into a ring that another processor empties. Taking the cache lines back from that one
 * can cost several times the copy, so this goes past the caches. It may store a byte twice.
 */
enum step guarded_stream(char *to, const char *from, size_t length, struct guard *guard);

/* A guard that nobody can cancel, for a copy that only has to survive a fault. */
struct guard guard_none(void);

/* memcpy(), except that it returns false if it meets a fault. */
static inline bool safe_copy(void *to, const void *from, size_t length)
{
	struct guard guard = guard_none();

	return guarded_copy(to, from, length, &guard) == STEP_DONE;
}

#endif
