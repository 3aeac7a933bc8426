/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "memory/extents.h"

#include <pthread.h>

#include "base/intervals.h"
#include "base/sys.h"
#include "memory/aside.h"

#define POOL_GROWTH (64 * KIB)
/* The quick tests count the extents in each granule of addresses, modulo so many. */
#define GRANULE_SHIFT 18
#define GRANULES 4096

struct extent {
	struct interval at;
	uint64_t home; /* the registered address of its first page */
	struct region_pages *owner;
	struct list link; /* in its owner's list, or in the spares */
	bool is_aside;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, copies_lock = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL bool has_lock;
static _Atomic pid_t process;

static struct interval *by_address;
static struct list spares = { &spares, &spares };
atomic_uint extent_count;
static atomic_uint granule_counts[GRANULES];
static atomic_bool granule_is_freed[GRANULES];

bool extents_lock(void)
{
	pid_t none = 0, self = getpid();

	if (has_lock || (!atomic_compare_exchange_strong(&process, &none, self) && none != self))
		return false;
	has_lock = true;
	pthread_mutex_lock(&lock);
	return true;
}

void extents_unlock(void)
{
	pthread_mutex_unlock(&lock);
	has_lock = false;
}

void extents_hold_copies(bool holds)
{
	if (holds)
		pthread_mutex_lock(&copies_lock);
	else
		pthread_mutex_unlock(&copies_lock);
}

void extents_forget(void)
{
	lock = copies_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	process = 0;
	by_address = NULL;
	list_init(&spares);
	extent_count = 0;
	for (unsigned i = 0; i < GRANULES; i++)
		store_relaxed(&granule_counts[i], 0);
}

/* ---- The quick tests ---- */

static uint64_t granules_in(uint64_t start, uint64_t end)
{
	if (end <= start)
		return 0;
	return MIN(((end - 1) >> GRANULE_SHIFT) - (start >> GRANULE_SHIFT) + 1, GRANULES);
}

static unsigned granule(uint64_t start, uint64_t step)
{
	return ((start >> GRANULE_SHIFT) + step) % GRANULES;
}

bool extents_may_overlap(uint64_t start, uint64_t end)
{
	for (uint64_t n = load_relaxed(&extent_count) ? granules_in(start, end) : 0; n--;)
		if (load_relaxed(&granule_counts[granule(start, n)]))
			return true;
	return false;
}

void extents_note_freed(uint64_t start, uint64_t end)
{
	for (uint64_t n = granules_in(start, end); n--;) {
		unsigned i = granule(start, n);

		if (load_relaxed(&granule_counts[i]) && !load_relaxed(&granule_is_freed[i]))
			store_relaxed(&granule_is_freed[i], true);
	}
}

bool extents_may_be_freed(uint64_t start, uint64_t end)
{
	for (uint64_t n = granules_in(start, end); n--;)
		if (load_relaxed(&granule_is_freed[granule(start, n)]))
			return true;
	return false;
}

static void count(const struct interval *at, int step)
{
	extent_count += step;
	for (uint64_t n = granules_in(at->start, at->end); n--;) {
		unsigned i = granule(at->start, n), users = load_relaxed(&granule_counts[i]) + step;

		store_relaxed(&granule_counts[i], users);
		if (!users)
			store_relaxed(&granule_is_freed[i], false);
	}
}

/* ---- The index ---- */

static struct extent *extent_of(struct interval *at)
{
	return container_of(at, struct extent, at);
}

static void enter(struct extent *extent)
{
	intervals_add(&by_address, &extent->at);
	count(&extent->at, 1);
}

/* The new range is counted before the old one is not, since the quick tests take no lock. */
static void change_range(struct extent *extent, uint64_t start, uint64_t end)
{
	struct interval was = extent->at;

	intervals_remove(&by_address, &extent->at);
	extent->at.start = start;
	extent->at.end = end;
	enter(extent);
	count(&was, -1);
}

static struct extent *take_spare(void)
{
	struct extent *more = list_empty(&spares) ? aside_map_zeroes(POOL_GROWTH) : NULL;

	for (size_t i = 0; more && i < POOL_GROWTH / sizeof(*more); i++)
		list_append(&spares, &more[i].link);

	struct extent *extent = list_first(&spares, struct extent, link);

	if (extent)
		list_remove(&extent->link);
	return extent;
}

void region_pages_init(struct region_pages *pages, struct client *local, uint32_t key,
		       const struct region *region)
{
	bool follows = !region->length || (region->access & IBV_ACCESS_ON_DEMAND);
	bool is_opaque = region->access & REGION_DIVERTED;
	struct extent *extent = follows || is_opaque ? NULL : take_spare();

	*pages = (struct region_pages){
		.local = extent ? local : NULL,
		.key = key,
		.start = page_floor(region->address),
		.end = page_ceiling(region->address + region->length),
		.is_writable = region->access & IBV_ACCESS_LOCAL_WRITE,
		.is_opaque = is_opaque,
	};
	list_init(&pages->extents);
	list_init(&pages->chosen);
	if (!extent)
		return;
	*extent = (struct extent){ .at = { .start = pages->start, .end = pages->end },
				   .home = pages->start,
				   .owner = pages };
	list_append(&pages->extents, &extent->link);
	enter(extent);
}

void region_pages_fini(struct region_pages *pages)
{
	list_for_each(struct extent, extent, &pages->extents, link) {
		intervals_remove(&by_address, &extent->at);
		count(&extent->at, -1);
		if (extent->is_aside)
			extents_unmap_unused(extent->at.start, extent->at.end);
		list_remove(&extent->link);
		list_append(&spares, &extent->link);
	}
	list_remove(&pages->chosen);
}

static bool is_home(const struct extent *extent)
{
	return !extent->is_aside && extent->at.start == extent->home;
}

bool region_pages_are_home(const struct region_pages *pages)
{
	list_for_each(struct extent, extent, &pages->extents, link)
		if (!is_home(extent))
			return false;
	return true;
}

bool region_pages_range_is_home(const struct region_pages *pages, uint64_t start, uint64_t end)
{
	bool has_locked = extents_lock(), result = true;

	list_for_each(struct extent, extent, &pages->extents, link)
		if (extent->home < end &&
		    start < extent->home + (extent->at.end - extent->at.start))
			result = result && is_home(extent);
	if (has_locked)
		extents_unlock();
	return result;
}

static bool copy_extents(const struct region_pages *pages, uint64_t address, char *bytes,
			 size_t length, bool writes)
{
	list_for_each(struct extent, extent, &pages->extents, link) {
		uint64_t offset = address - extent->home, size = extent->at.end - extent->at.start;

		if (offset >= size)
			continue;

		size_t n = MIN(length, size - offset);
		stale_copy_hook *hook = pages->on_stale_copy; /* A post may clear it meanwhile. */

		if (hook && !is_home(extent))
			hook(pages, address);
		if (!aside_copy(extent->at.start + offset, bytes, n, writes))
			return false;
		address += n;
		bytes += n;
		length -= n;
		if (!length)
			return true;
	}
	return false;
}

bool region_pages_copy(const struct region_pages *pages, uint64_t address, void *bytes,
		       size_t length, bool writes)
{
	if (length && pages->is_opaque)
		return aside_copy_plainly(address, bytes, length, writes);
	if (!length || !pages->local)
		return !length || aside_copy(address, bytes, length, writes);
	/* A signal handler must not wait here for its own thread. */
	bool had_lock = has_lock;

	has_lock = true;
	extents_hold_copies(true);

	bool is_done = copy_extents(pages, address, bytes, length, writes);

	extents_hold_copies(false);
	has_lock = had_lock;
	return is_done;
}

/* Pages that have been set aside are out of the program's reach. */
static bool is_chosen(struct interval *at)
{
	return !extent_of(at)->is_aside && !list_empty(&extent_of(at)->owner->chosen);
}

/* The arguments of extents_choose(), which runs under the lock. */
static bool (*choice_wants)(const struct region_pages *pages);
static struct list *choice;

static bool choose(struct interval *at)
{
	struct region_pages *pages = extent_of(at)->owner;

	if (!extent_of(at)->is_aside && !is_chosen(at) && (!choice_wants || choice_wants(pages)))
		list_append(choice, &pages->chosen);
	return false;
}

void extents_choose(uint64_t start, uint64_t end, bool (*wanted)(const struct region_pages *pages),
		    struct list *chosen)
{
	choice_wants = wanted;
	choice = chosen;
	if (start < end)
		intervals_find(by_address, start, end, choose);
}

static bool find_run(uint64_t *start, uint64_t *end, bool (*counts)(struct interval *at))
{
	struct interval *at =
		*start < *end ? intervals_find(by_address, *start, *end, counts) : NULL;
	uint64_t reached;

	if (!at)
		return false;
	*start = MAX(*start, at->start);
	do
		reached = at->end;
	while (reached < *end && (at = intervals_find(by_address, reached, reached + 1, counts)));
	*end = MIN(*end, reached);
	return true;
}

bool extents_find_run(uint64_t *start, uint64_t *end)
{
	return find_run(start, end, is_chosen);
}

/* Returns the part from @address on, or NULL if there is no memory for it. */
static struct extent *split(struct extent *extent, uint64_t address)
{
	struct extent *rest = take_spare();

	if (!rest)
		return NULL;
	*rest = *extent;
	rest->at.start = address;
	rest->home += address - extent->at.start;
	list_append(extent->link.next, &rest->link);
	enter(rest);
	change_range(extent, extent->at.start, address);
	return rest;
}

void extents_relocate(uint64_t start, uint64_t end, uint64_t to, bool goes_aside)
{
	for (struct interval *at;
	     start < end && (at = intervals_find(by_address, start, end, is_chosen));) {
		struct extent *extent =
			at->start < start ? split(extent_of(at), start) : extent_of(at);

		if (!extent || (extent->at.end > end && !split(extent, end)))
			return;
		extent->is_aside = goes_aside;
		change_range(extent, extent->at.start - start + to, extent->at.end - start + to);
	}
}

static bool is_aside(struct interval *at)
{
	return extent_of(at)->is_aside;
}

void extents_unmap_unused(uint64_t start, uint64_t end)
{
	while (start < end) {
		uint64_t used = start, used_end = end;

		if (!find_run(&used, &used_end, is_aside))
			used = end;
		if (used > start)
			syscall(SYS_munmap, start, used - start);
		start = used_end;
	}
}
