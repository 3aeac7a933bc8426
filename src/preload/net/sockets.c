/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The socket calls that softib stands in front of. Each decides by the address alone. */
#include <errno.h>
#include <stddef.h>
#include <stdlib.h>

#include "base/interpose.h"
#include "preload/net/hosts.h"
#include "preload/net/localhost.h"
#include "preload/net/source.h"

/* As a destination, the wildcard means localhost too. */
static bool is_localhost(struct endpoint peer)
{
	return peer.ipv4 == INADDR_LOOPBACK || peer.kind == ENDPOINT_IPV6_LOOPBACK ||
	       endpoint_is_wildcard(peer);
}

static int bind_on_host(int fd, const struct sockaddr *address, socklen_t length)
{
	const struct host_entry *self = hosts_self();
	const char *container = getenv(ENV_ADDRESS);
	struct endpoint local;

	if (!self || !endpoint_decode(address, length, &local) || !endpoint_is_wildcard(local) ||
	    !local.port)
		return PASS_THROUGH;
	/* A container has ports of its own already, and its peers come from outside its loopback.
	 */
	if (container && *container)
		return PASS_THROUGH;
	return localhost_bind(fd, local, self->address);
}

static int connect_on_host(int fd, const struct sockaddr *address, socklen_t length)
{
	const struct host_entry *self = hosts_self();
	struct endpoint peer;

	if (!self || !endpoint_decode(address, length, &peer))
		return PASS_THROUGH;
	if (is_host_address(peer.ipv4))
		return source_connect(fd, peer, self->address);
	if (is_localhost(peer) && peer.port)
		return localhost_connect(fd, peer, self->address);
	return PASS_THROUGH;
}

static int to_libc(int err)
{
	if (!err)
		return 0;
	errno = -err;
	return -1;
}

EXPORT int bind(int fd, const struct sockaddr *address, socklen_t length)
{
	int saved_errno = errno;
	int result = bind_on_host(fd, address, length);

	errno = saved_errno;
	return result == PASS_THROUGH ? NEXT(bind)(fd, address, length) : to_libc(result);
}

EXPORT int connect(int fd, const struct sockaddr *address, socklen_t length)
{
	int saved_errno = errno;
	int result = connect_on_host(fd, address, length);

	errno = saved_errno;
	return result == PASS_THROUGH ? NEXT(connect)(fd, address, length) : to_libc(result);
}

/* This host, if @address is a host's; otherwise NULL. */
static const struct host_entry *sender_for(const struct sockaddr *address, socklen_t length)
{
	struct endpoint peer;

	if (!endpoint_decode(address, length, &peer) || !is_host_address(peer.ipv4))
		return NULL;
	return hosts_self();
}

EXPORT ssize_t sendto(int fd, const void *data, size_t size, int flags,
		      const struct sockaddr *address, socklen_t length)
{
	const struct host_entry *self = sender_for(address, length);

	if (!self)
		return NEXT(sendto)(fd, data, size, flags, address, length);

	struct iovec payload = { (void *)data, size };
	struct msghdr message = { .msg_name = (void *)address,
				  .msg_namelen = length,
				  .msg_iov = &payload,
				  .msg_iovlen = 1 };

	return source_send(fd, &message, flags, self->address);
}

EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	const struct host_entry *self =
		message ? sender_for(message->msg_name, message->msg_namelen) : NULL;

	return self ? source_send(fd, message, flags, self->address) :
		      NEXT(sendmsg)(fd, message, flags);
}
