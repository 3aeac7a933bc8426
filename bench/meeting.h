/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How the two ends of a measuring program find each other: by TCP, as perftest's do. */
#ifndef SOFTIB_BENCH_MEETING_H
#define SOFTIB_BENCH_MEETING_H

#include <err.h>
#include <netdb.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : err(EXIT_FAILURE, "%s", #condition))

/* Connects to @server; or, if that is NULL, waits for a client. Returns the socket. */
static inline int meet(const char *server, const char *port)
{
	struct addrinfo hints = { .ai_family = AF_INET, .ai_socktype = SOCK_STREAM }, *found;
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	hints.ai_flags = server ? 0 : AI_PASSIVE;
	MUST(fd >= 0 && !getaddrinfo(server, port, &hints, &found));
	if (server) {
		MUST(!connect(fd, found->ai_addr, found->ai_addrlen));
	} else {
		MUST(!bind(fd, found->ai_addr, found->ai_addrlen) && !listen(fd, 1));
		MUST((fd = accept(fd, NULL, NULL)) >= 0);
	}
	freeaddrinfo(found);
	return fd;
}

/* Gives the other end these bytes, and takes its own in their place. */
static inline void swap(int fd, void *bytes, size_t size)
{
	MUST(send(fd, bytes, size, 0) == (ssize_t)size);
	MUST(recv(fd, bytes, size, MSG_WAITALL) == (ssize_t)size);
}

#endif
