/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "memory/aside.h"

#include "base/sys.h"
#include "memory/maps.h"
#include "shm/guard.h"

/* So much address space is gone through before any is used again. */
#define FAR_SPAN_SHIFT 3
#define LOW_SPAN_SHIFT 10 /* ThreadSanitizer reserves the far span, and leaves this one */
#define FAR_TRIES 8

static void *map_zeroes_at(uint64_t address, size_t length, long flags)
{
	long at = syscall(SYS_mmap, address, length, (long)(PROT_READ | PROT_WRITE),
			  flags | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1L, 0L);

	return at == -1 ? NULL : (void *)at;
}

/* The kernel hands addresses out from the top down, and a program's heap starts near either end. */
static void *map_zeroes_in_span(unsigned shift, size_t length)
{
	static uint64_t used;
	uint64_t span = pow2_ceil((uintptr_t)&used) >> shift;
	void *at = NULL;

	for (unsigned tries = 0; !at && tries < FAR_TRIES; tries++) {
		at = map_zeroes_at(2 * span + (used & (span - 1)), length, MAP_FIXED_NOREPLACE);
		used += at ? page_ceiling(length) : span / FAR_TRIES;
	}
	return at;
}

void *aside_map_zeroes(size_t length)
{
	void *at = map_zeroes_in_span(FAR_SPAN_SHIFT, length);

	if (!at)
		at = map_zeroes_in_span(LOW_SPAN_SHIFT, length);
	return at ?: sys_map_zeroes(length);
}

bool aside_copy_plainly(uint64_t address, void *bytes, size_t length, bool writes)
{
	void *at = (void *)(uintptr_t)address;
	struct guard guard = guard_none();
	uint64_t word = 0;

	if (writes && length == sizeof(word) && address % sizeof(word) == 0) /* whole and once */
		return safe_copy(&word, bytes, sizeof(word)) &&
		       guarded_store((uint64_t *)at, word, &guard);
	return writes ? safe_copy(at, bytes, length) : safe_copy(bytes, at, length);
}

bool aside_copy(uint64_t address, void *bytes, size_t length, bool writes)
{
	if (!maps_allow((void *)(uintptr_t)address, length, writes))
		return maps_copy_by_force(address, bytes, length, writes);
	return aside_copy_plainly(address, bytes, length, writes);
}

/* Zeroes are left out, so that pages which the program never touched cost nothing. */
static NOINLINE void copy(uint64_t start, uint64_t end, uint64_t to)
{
	static uint64_t block[512]; /* under extents_lock() */

	if (!maps_allow((void *)(uintptr_t)start, end - start, false)) {
		maps_copy_by_force(start, (char *)(uintptr_t)to, end - start, false);
		return;
	}
	for (; start < end; start += sizeof(block), to += sizeof(block)) {
		uint64_t bits = 0;

		if (!safe_copy(block, (void *)(uintptr_t)start, sizeof(block)))
			continue;
		for (size_t i = 0; i < ARRAY_SIZE(block); i++)
			bits |= block[i];
		if (sys_runs_on_valgrind() || bits)
			safe_copy((void *)(uintptr_t)to, block, sizeof(block));
	}
}

/* An old length of 0 maps shared pages again. MREMAP_DONTUNMAP needs Linux 5.7. */
static bool remap(uint64_t start, uint64_t end, uint64_t to, bool is_shared)
{
	uint64_t length = end - start;
	long flags = MREMAP_MAYMOVE | MREMAP_FIXED | (is_shared ? 0 : MREMAP_DONTUNMAP);

	if (syscall(SYS_mremap, start, is_shared ? 0 : length, length, flags, to) == -1) {
		/* The kernel may have cleared the destination before it refused. */
		map_zeroes_at(to, length, MAP_FIXED);
		return false;
	}
	if (syscall(SYS_mprotect, to, length, (long)(PROT_READ | PROT_WRITE)))
		syscall(SYS_mprotect, to, length, (long)PROT_READ);
	return true;
}

void aside_fill(uint64_t start, uint64_t end, uint64_t to, enum aside_method method)
{
	struct mapping mapping;

	for (uint64_t at = start; at < end; at = mapping.end) {
		int err = maps_find_from(at, &mapping);

		if (err == -ENOENT || (!err && mapping.start >= end))
			break;
		if (err) /* The kernel does not tell, so take the likeliest. */
			mapping = (struct mapping){ .start = at, .end = end };

		uint64_t first = MAX(at, mapping.start), last = MIN(end, mapping.end);
		bool remaps = method == ASIDE_MOVE || (method == ASIDE_LEAVE && mapping.shared);

		if (!remaps || !remap(first, last, to + (first - start), mapping.shared))
			copy(first, last, to + (first - start));
	}
	syscall(SYS_madvise, to, end - start, (long)MADV_DONTFORK);
}

static void find_discarded(uint64_t start, uint64_t end, void (*lost)(uint64_t start, uint64_t end))
{
	uint64_t page = getpagesize(), first_lost = start;
	unsigned char present[256];

	for (uint64_t at = start, i = 0; at < end; at += page, i = (i + 1) % sizeof(present)) {
		if (!i && syscall(SYS_mincore, at, MIN(end - at, sizeof(present) * page), present))
			return;
		/* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult) */
		if (!(present[i] & 1))
			continue;
		if (first_lost < at)
			lost(first_lost, at);
		first_lost = at + page;
	}
	if (first_lost < end)
		lost(first_lost, end);
}

void aside_find_losses(uint64_t start, uint64_t end, bool were_present,
		       void (*lost)(uint64_t start, uint64_t end))
{
	struct mapping mapping;

	for (uint64_t at = start; at < end; at = mapping.end) {
		int err = maps_find_from(at, &mapping);

		if (err && err != -ENOENT)
			return;
		if (err || mapping.start >= end)
			mapping.start = mapping.end = end;
		if (mapping.start > at)
			lost(at, mapping.start);
		if (were_present && !mapping.shared)
			find_discarded(MAX(at, mapping.start), MIN(end, mapping.end), lost);
	}
}
