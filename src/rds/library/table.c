/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which descriptors are AF_RDS sockets. */
#include <signal.h>
#include <sys/stat.h>

#include "base/sys.h"
#include "rds/library/socket.h"

#define DESCRIPTORS BIT(20) /* Linux's usual ceiling. Only pages that are used take memory. */

static struct endpoint *_Atomic *_Atomic table;
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static pid_t owner; /* a child of vfork() shares the table, but not the descriptors */

static void lock(void)
{
	pthread_mutex_lock(&table_lock);
}

static void unlock(void)
{
	pthread_mutex_unlock(&table_lock);
}

static void unlock_in_child(void)
{
	owner = getpid();
	unlock();
}

static void make_table(void)
{
	owner = getpid();
	if (!pthread_atfork(lock, unlock, unlock_in_child))
		table = sys_map_zeroes(DESCRIPTORS * sizeof(void *));
}

static bool is_listed(int fd)
{
	struct endpoint *_Atomic *entries = load_acquire(&table);

	return entries && (unsigned)fd < DESCRIPTORS && load_relaxed(&entries[fd]);
}

static void release(struct endpoint *endpoint)
{
	if (endpoint && !--endpoint->users)
		endpoint_free(endpoint);
}

static void replace(int fd, struct endpoint *endpoint)
{
	if (getpid() != owner)
		return;
	if (endpoint)
		endpoint->users++;
	lock();
	endpoint = atomic_exchange(&table[fd], endpoint);
	unlock();
	release(endpoint);
}

int table_add(int fd, struct endpoint *endpoint)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, make_table);
	if (!table || (unsigned)fd >= DESCRIPTORS)
		return table ? -EMFILE : -ENOMEM;
	replace(fd, endpoint);
	return 0;
}

void table_remove(int fd)
{
	if (is_listed(fd))
		replace(fd, NULL);
}

bool sock_get(int fd, struct sock *sock)
{
	struct stat file;

	if (likely(!is_listed(fd)))
		return false;
	lock();

	struct endpoint *endpoint = table[fd];

	if (endpoint)
		endpoint->users++;
	unlock();
	if (!endpoint)
		return false;
	/* A descriptor can end in ways that we do not see, such as close_range(). */
	if (fstat(fd, &file) || !S_ISSOCK(file.st_mode) || file.st_ino != endpoint->inode) {
		table_remove(fd);
		release(endpoint);
		return false;
	}
	*sock = (struct sock){ fd, endpoint, endpoint->channel };
	return true;
}

void sock_put(struct sock *sock)
{
	release(sock->endpoint);
}
