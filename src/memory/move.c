/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which pages are moved, and when they go back. */
#include "memory/move.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/sys.h"
#include "ipc/environment.h"
#include "memory/pages.h"
#include "shm/client.h"
#include "shm/dma.h"

#define BUDGET_DEFAULT 64
#define BYTES_PER_MOVE (4 * MIB)
#define TRIES_PER_MOVE 16 /* a try looks at every MR */
#define PROBE_SIZE (8 * KIB) /* too large for the caches that mallinfo() leaves out */
#define HOLD_OFF_TIME (20 * MSEC)

/* None of it is on the heap, which may itself be on moved pages. */
static struct move {
	struct pages pages; /* .length is 0 if it is free */
	struct span *owner; /* whose adapter shares them with peers; or NULL */
	uint32_t handle;
} moves[MOVES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static THREAD_LOCAL bool has_lock; /* our own free() may come back here */
static pthread_rwlock_t awake = PTHREAD_RWLOCK_INITIALIZER;
static atomic_uint own_threads, moves_in_force;
static struct list spans = { &spans, &spans };
static struct {
	uint64_t moves, bytes, tries;
} spent;

void move_thread_begins(void)
{
	own_threads++;
	move_thread_wakes();
}

void move_thread_ends(void)
{
	move_thread_sleeps();
	own_threads--;
}

void move_thread_sleeps(void)
{
	pthread_rwlock_unlock(&awake);
}

void move_thread_wakes(void)
{
	pthread_rwlock_rdlock(&awake);
}

static bool has_no_other_threads(void)
{
	unsigned own = own_threads;

	return sys_thread_count() == 1 + own && own == own_threads;
}

/* A service thread may be waiting for a lock that the caller holds, so this gives up. */
static bool hold_others_off(void)
{
	struct timespec limit = to_timespec(clock_now() + HOLD_OFF_TIME);
	return has_no_other_threads() &&
	       !pthread_rwlock_clockwrlock(&awake, CLOCK_MONOTONIC, &limit);
}

static bool overlaps(const struct span *span, const struct pages *pages)
{
	return span->start < pages->start + pages->length && pages->start < span->end &&
	       span->start != span->end;
}

static bool is_registered(const struct pages *pages)
{
	list_for_each(struct span, span, &spans, link)
		if (overlaps(span, pages))
			return true;
	return false;
}

/*
 * Other allocators count on what madvise() does to private pages, and valgrind would see garbage. A
 * symbol's address does not tell who serves it, so this sees whether glibc notices an allocation.
 */
static bool malloc_is_glibcs(void)
{
	void *libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
	struct mallinfo (*ask)(void) = libc ? dlsym(libc, "mallinfo") : NULL;
	struct mallinfo before = ask ? ask() : (struct mallinfo){ 0 };
	void *volatile probe = malloc(PROBE_SIZE);
	struct mallinfo after = ask ? ask() : before;

	free(probe);
	if (libc)
		dlclose(libc);
	return after.uordblks != before.uordblks || after.hblkhd != before.hblkhd;
}

static bool limits_file_size(void)
{
	struct rlimit limit;

	return getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur != RLIM_INFINITY;
}

static bool budget_allows(uint64_t length)
{
	const char *setting = getenv(ENV_MOVES);
	uint64_t budget =
		setting && *setting ? MIN(strtoull(setting, NULL, 10), UINT32_MAX) : BUDGET_DEFAULT;

	return spent.moves < budget && spent.bytes + length <= budget * BYTES_PER_MOVE &&
	       spent.tries++ < budget * TRIES_PER_MOVE;
}

static const char *objection(const struct pages *pages)
{
	if (moves_in_force == MOVES || !budget_allows(pages->length))
		return "the budget has run out";
	if (!has_no_other_threads())
		return "the process has other threads";
	if (sys_runs_on_valgrind())
		return "the process runs on valgrind";
	if (!malloc_is_glibcs())
		return "malloc is not glibc's";
	if (limits_file_size())
		return "the size of files is limited";
	if (is_registered(pages))
		return "another MR overlaps them";
	return pages_are_plain(pages) ? NULL : "they are not in one private anonymous mapping";
}

static struct backing_entry *entry_of(const struct move *move)
{
	return &move->owner->local->self->head->backings[SHARED_FILES + (move - moves)];
}

static void share(struct move *move, struct span *span, struct region *region)
{
	int64_t handle = link_give(&span->local->link, IPC_SHARE_FILE, move->pages.fd);

	if (handle <= 0)
		return;
	move->owner = span;
	move->handle = handle;

	struct backing_entry *entry = entry_of(move);

	entry->address = move->pages.start;
	entry->length = move->pages.length;
	entry->offset = 0;
	entry->handle = handle;
	region->backing = SHARED_FILES + (move - moves) + 1;
}

static void withdraw(struct move *move)
{
	if (!move->owner)
		return;
	entry_of(move)->handle = 0;
	link_call(&move->owner->local->link,
		  (struct ipc_request){ .op = IPC_UNSHARE, .handle = move->handle }, NULL, NULL);
	move->owner = NULL;
}

static const char *move_in(struct pages pages, struct span *span, struct region *region)
{
	struct move *move = moves;

	if (!hold_others_off())
		return "softib's own thread is busy";

	int err = pages_share(&pages);

	pthread_rwlock_unlock(&awake);
	if (err)
		return strerror(-err);
	while (move->pages.length)
		move++;
	move->pages = pages;
	moves_in_force++;
	spent.moves++;
	spent.bytes += pages.length;
	share(move, span, region);
	return NULL;
}

/* A signal handler's stores would be lost too, and it might fork. */
static void begin(sigset_t *old)
{
	sigset_t all;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, old);
	pthread_mutex_lock(&lock);
	has_lock = true;
}

static void end(const sigset_t *old)
{
	has_lock = false;
	pthread_mutex_unlock(&lock);
	pthread_sigmask(SIG_SETMASK, old, NULL);
}

void move_enter(struct span *span, struct client *local, struct region *region)
{
	uint64_t page = getpagesize(), first = align_up(region->address, page);
	sigset_t signals;

	*span = (struct span){ .start = region->address, .end = region->address + region->length };
	if (!local)
		return;
	span->local = local;
	begin(&signals);
	if (!region->backing && !(region->access & (IBV_ACCESS_ON_DEMAND | REGION_DIVERTED)) &&
	    span->end / page > first / page) {
		struct pages pages = { .start = first, .length = span->end / page * page - first };
		const char *why = objection(&pages);

		if (why || (why = move_in(pages, span, region)))
			log_debug("not moving the %" PRIu64 " bytes at %#" PRIx64 ": %s",
				  pages.length, pages.start, why);
	}
	list_append(&spans, &span->link);
	end(&signals);
}

/* At each adapter by which peers reach these pages. */
static void shut_peers_out(const struct pages *pages, bool shuts)
{
	list_for_each(struct span, span, &spans, link) {
		if (!overlaps(span, pages))
			continue;
		if (shuts)
			dma_block(span->local->self);
		else
			dma_unblock(span->local->self);
	}
}

static void bring_back(struct move *move)
{
	shut_peers_out(&move->pages, true);
	withdraw(move);

	bool is_alone = hold_others_off();

	bool are_back = pages_unshare(&move->pages, is_alone);

	if (is_alone)
		pthread_rwlock_unlock(&awake);
	shut_peers_out(&move->pages, false);
	if (!are_back)
		return;
	move->pages.length = 0;
	moves_in_force--;
}

void move_leave(struct span *span, bool brings_back)
{
	sigset_t signals;

	if (!span->local)
		return;
	begin(&signals);
	list_remove(&span->link);
	for (struct move *move = moves; move < moves + MOVES; move++) {
		if (move->owner == span)
			withdraw(move);
		if (brings_back && move->pages.length && overlaps(span, &move->pages) &&
		    !is_registered(&move->pages))
			bring_back(move);
	}
	end(&signals);
}

static void bring_back_within(const struct span *range)
{
	for (struct move *move = moves; move < moves + MOVES; move++)
		if (move->pages.length && overlaps(range, &move->pages))
			bring_back(move);
}

void move_back(uint64_t start, uint64_t end_address)
{
	int saved = errno;
	sigset_t signals;

	if (likely(!load_relaxed(&moves_in_force)) || has_lock)
		return;
	begin(&signals);
	bring_back_within(&(struct span){ .start = start, .end = end_address });
	end(&signals);
	errno = saved;
}

bool move_made(const struct mapping *mapping)
{
	bool is_ours = false;
	sigset_t signals;

	if (!moves_in_force)
		return false;
	begin(&signals);
	for (const struct move *move = moves; move < moves + MOVES; move++)
		is_ours |= move->pages.length && pages_hold(&move->pages, mapping);
	end(&signals);
	return is_ours;
}

/* No other thread can move pages meanwhile, as it would not be alone. */
void move_before_fork(void)
{
	move_back(0, UINT64_MAX);
}

void move_forget(void)
{
	lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	awake = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
	own_threads = 0;
	list_init(&spans);
	memset(&spent, 0, sizeof(spent));
}
