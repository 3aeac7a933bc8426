/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* `softib rds serve`: claims the host's socket, and runs the service behind it. */
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/log.h"
#include "base/sys.h"
#include "rds/cli/cli.h"
#include "rds/service/service.h"

#define HANDOVER_TIME (5 * SEC) /* for another that is starting or ending */

static bool is_answered(const struct sockaddr_un *address)
{
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	bool answers = fd >= 0 && !connect(fd, (const struct sockaddr *)address, sizeof(*address));

	sys_close(fd);
	return answers;
}

/* The lock is held until this process ends. Returns 0 or -errno; -EEXIST has not been logged. */
static int take_lock(const struct sockaddr_un *address)
{
	char path[sizeof(address->sun_path) + sizeof(".lock")];

	snprintf(path, sizeof(path), "%s", address->sun_path);
	mkdir(dirname(path), 0777);
	snprintf(path, sizeof(path), "%s.lock", address->sun_path);

	int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);

	if (lock < 0)
		return fail(EACCES, "cannot open %s: %s (" ENV_RDS " names another place)", path,
			    strerror(errno));
	for (uint64_t end = clock_now() + HANDOVER_TIME; flock(lock, LOCK_EX | LOCK_NB);
	     sys_sleep(MSEC)) {
		if (is_answered(address) || clock_now() > end) {
			close(lock);
			return -EEXIST;
		}
	}
	return 0;
}

static int open_door(const struct sockaddr_un *address)
{
	int door = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	struct stat old;

	if (!lstat(address->sun_path, &old) && S_ISSOCK(old.st_mode))
		unlink(address->sun_path);
	if (door >= 0 && !bind(door, (const struct sockaddr *)address, sizeof(*address)) &&
	    !listen(door, SOMAXCONN))
		return door;
	sys_close(door);
	return fail(EADDRINUSE, "cannot listen at %s: %s", address->sun_path, strerror(errno));
}

/* The caller's process ends when the returned descriptor is closed, and the child goes on. */
static int detach(void)
{
	int ready[2];
	char nothing;

	closefrom(STDERR_FILENO + 1);
	while ((ready[0] = open("/dev/null", O_RDWR)) >= 0 && ready[0] <= STDERR_FILENO)
		;
	sys_close(ready[0]);

	pid_t child = pipe2(ready, O_CLOEXEC) ? -1 : fork();

	if (child < 0)
		return fail(EAGAIN, "cannot start the RDS service: %s", strerror(errno));
	close(ready[child ? 1 : 0]);
	if (child)
		_exit(read(ready[0], &nothing, 1) < 0);
	setsid();
	return ready[1];
}

static void let_go_of_the_caller(int ready)
{
	int null = open("/dev/null", O_RDWR | O_CLOEXEC);

	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		dup2(null, fd);
	sys_close(null);
	if (chdir("/"))
		log_debug("staying in the caller's directory");
	close(ready);
}

static void allow_many_sockets(void)
{
	struct rlimit limit;

	if (!getrlimit(RLIMIT_NOFILE, &limit))
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

int command_serve(const struct options *options)
{
	static struct service service;
	struct sockaddr_un address;
	int ready = options->is_on_demand ? detach() : 0;
	int err = ready < 0 ? ready :
		  service_address(&address) ?
			      fail(ENAMETOOLONG, ENV_RDS " is too long for a socket's name") :
			      take_lock(&address);

	if (err == -EEXIST && !options->is_on_demand)
		log_error("an RDS service already answers at %s", address.sun_path);

	int door = err ? err : open_door(&address);

	if (door < 0)
		return EXIT_FAILURE;
	allow_many_sockets();
	err = service_open(&service, door, options->is_on_demand);
	if (!err && options->is_on_demand)
		let_go_of_the_caller(ready);
	else if (!err)
		printf("serving RDS at %s\n", address.sun_path);
	if (!err)
		err = service_run(&service);
	unlink(address.sun_path);
	service_close(&service);
	return err ? EXIT_FAILURE : EXIT_SUCCESS;
}
