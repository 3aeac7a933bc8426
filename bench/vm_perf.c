/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A ping-pong of bare process_vm_writev() calls, which is the least that a write to ordinary memory
 * can cost. It prints the seconds for one way.
 *
 * usage: vm_perf lat PORT 8 COUNT [SERVER]
 */
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/uio.h>

#include "base/clock.h"
#include "meeting.h"

static _Atomic uint64_t mailbox;

int main(int argc, char **argv)
{
	MUST(argc >= 5 && strtoul(argv[3], NULL, 10) == sizeof(mailbox));

	const char *server = argv[5];
	uint64_t count = strtoul(argv[4], NULL, 10), round;
	struct iovec here = { &round, sizeof(round) };
	struct {
		struct iovec mailbox;
		int64_t pid;
	} other = { { (void *)&mailbox, sizeof(mailbox) }, getpid() };
	int fd = meet(server, argv[2]);

	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
	swap(fd, &other, sizeof(other));

	uint64_t start = clock_now();

	for (round = 1; round <= count; round++) {
		while (!server && mailbox != round)
			;
		MUST(process_vm_writev((pid_t)other.pid, &here, 1, &other.mailbox, 1, 0) > 0);
		while (server && mailbox != round)
			;
	}
	printf("%g\n", (double)(clock_now() - start) / SEC / (double)(2 * count));
	swap(fd, &round, sizeof(round));
	return 0;
}
