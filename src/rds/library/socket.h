/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An AF_RDS socket, as a program's process sees it. Functions return -errno. */
#ifndef SOFTIB_RDS_LIBRARY_SOCKET_H
#define SOFTIB_RDS_LIBRARY_SOCKET_H

#include <linux/rds.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "base/list.h"
#include "rds/channel.h"

/* For how many calls a program that has waited inside one is taken to go on doing so. */
#define HABIT 16

struct endpoint {
	_Atomic unsigned users; /* descriptors, and calls under way */
	ino_t inode;
	_Atomic uint64_t trusted_until; /* the service was seen alive just before */
	_Atomic unsigned waits_to_send, waits_to_receive; /* count down from HABIT */
	struct channel *channel;
	const struct board *board;
	struct list stages; /* those of this process, under the channel's lock */
};

/* Dups share the endpoint, so a call has its own descriptor. */
struct sock {
	int fd;
	struct endpoint *endpoint;
	struct channel *channel;
};

/* table.c: which descriptors are ours. For any other, these take no lock. */
bool sock_get(int fd, struct sock *sock);
void sock_put(struct sock *sock);
/* By another thread, during this call. The number may belong to another file by now. */
bool sock_was_closed(const struct sock *sock);
int table_add(int fd, struct endpoint *endpoint);
void table_remove(int fd);
void table_remove_range(unsigned first, unsigned last);

/* open.c */
int sock_open(int type, int protocol);
void endpoint_free(struct endpoint *endpoint);

/* calls.c */
void sock_lock(struct sock *sock);
void sock_unlock(struct sock *sock);
bool service_is_gone(const struct sock *sock);
void sock_kick(struct sock *sock);
bool sock_blocks(const struct sock *sock, int flags);
/* What the kernel checks before any protocol sees a message. */
int message_check(const struct msghdr *message);
/* Counts a call that did not wait. Returns whether the habit was still there. */
bool habit_fade(_Atomic unsigned *habit);
/* These two need the lock. The first waits for the service to make room. */
char *sock_reserve(struct sock *sock, const struct record *record, uint64_t *tail);
int64_t sock_ask(struct sock *sock, struct record record);

/* names.c */
int name_decode(const void *name, socklen_t length, uint32_t *address, uint16_t *port);
void name_encode(void *name, socklen_t *length, uint32_t address, uint16_t port);
int sock_bind(struct sock *sock, const struct sockaddr *name, socklen_t length);
int sock_connect(struct sock *sock, const struct sockaddr *name, socklen_t length);
int sock_name(struct sock *sock, bool of_peer, struct sockaddr *name, socklen_t *length);

/* options.c. They return PASS_ON for what the Unix socket does as well. */
#define PASS_ON INT32_MIN
int sock_set(struct sock *sock, int level, int name, const void *value, socklen_t size);
int sock_query(struct sock *sock, int level, int name, void *value, socklen_t *size);

/* send.c and receive.c */
ssize_t sock_send(struct sock *sock, const struct msghdr *message, int flags);
ssize_t sock_receive(struct sock *sock, struct msghdr *message, int flags);

/* memory.c. All need the lock. */
int region_make(struct sock *sock, const struct rds_get_mr_args *args, bool is_for_one_datagram,
		uint64_t *cookie);
int region_free(struct sock *sock, uint64_t cookie);
bool region_exists(struct sock *sock, uint64_t cookie);
/* Fills in the record's transfer. */
int transfer_make(struct sock *sock, const struct rds_rdma_args *args, struct record *record);
void transfer_end(struct sock *sock, uint32_t stage, bool has_succeeded);
void regions_before_send(struct sock *sock, uint64_t cookie);
void regions_after_receive(struct sock *sock, const struct record *datagram);
/* Forgets them without telling the service, which other processes may still use. */
void stages_forget(struct endpoint *endpoint);

#endif
