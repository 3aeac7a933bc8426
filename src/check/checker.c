/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "check/checker.h"

#include "base/clock.h"
#include "base/sys.h"

struct checker checker;

static struct spinlock lock;
static THREAD_LOCAL bool has_lock;
static THREAD_LOCAL pid_t thread_id;

void checker_lock(void)
{
	has_lock = true;
	spin_lock(&lock);
}

void checker_unlock(void)
{
	spin_unlock(&lock);
	has_lock = false;
}

bool checker_lock_unless_held(void)
{
	if (has_lock)
		return false;
	checker_lock();
	return true;
}

bool checker_try_lock(void)
{
	uint64_t deadline = clock_now() + 100 * MSEC;

	if (has_lock)
		return false;
	for (unsigned steps = 0; !(has_lock = spin_trylock(&lock)) && clock_now() < deadline;)
		backoff(&steps);
	return has_lock;
}

uint32_t swap_lkey(const struct hca *hca, uint32_t key)
{
	return hca->is_harsh && !is_spared(RULE_BAD_KEY) ? key ^ LKEY_FLIP : key;
}

pid_t this_thread(void)
{
	if (!thread_id)
		thread_id = syscall(SYS_gettid);
	return thread_id;
}

bool is_only_thread(void)
{
	return sys_thread_count() == 1 + checker.adapters;
}

void checker_after_fork(void)
{
	checker_unlock();
	checker.latest = NULL;
	checker.adapters = 0;
	thread_id = 0;
}
