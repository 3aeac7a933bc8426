/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "preload/net/endpoint.h"

#include <errno.h>
#include <stddef.h>
#include <string.h>

#include "base/interpose.h"

#ifndef IPPROTO_MPTCP
#define IPPROTO_MPTCP 262
#endif

/* Linux still takes the form of RFC 2133, which ends before the scope. */
#define SHORTEST_IPV6_ADDRESS offsetof(struct sockaddr_in6, sin6_scope_id)

static struct endpoint decode_ipv6(const struct sockaddr_in6 *in6)
{
	const struct in6_addr *ip = &in6->sin6_addr;
	struct endpoint endpoint = { AF_INET6, ENDPOINT_IPV6_OTHER, 0, ntohs(in6->sin6_port) };

	if (IN6_IS_ADDR_V4MAPPED(ip))
		return endpoint_ipv4(AF_INET6, ntohl(ip->s6_addr32[3]), endpoint.port);
	if (IN6_IS_ADDR_UNSPECIFIED(ip))
		endpoint.kind = ENDPOINT_IPV6_ANY;
	else if (IN6_IS_ADDR_LOOPBACK(ip))
		endpoint.kind = ENDPOINT_IPV6_LOOPBACK;
	return endpoint;
}

bool endpoint_decode(const struct sockaddr *address, socklen_t length, struct endpoint *out)
{
	union socket_address copy = { 0 }; /* The program's need not be aligned. */

	if (!address || length < sizeof(copy.in) || length > sizeof(struct sockaddr_storage))
		return false;
	memcpy(&copy, (const void *)address, length < sizeof(copy) ? length : sizeof(copy));
	if (copy.any.sa_family == AF_INET)
		*out = endpoint_ipv4(AF_INET, ntohl(copy.in.sin_addr.s_addr),
				     ntohs(copy.in.sin_port));
	else if (copy.any.sa_family == AF_INET6 && length >= SHORTEST_IPV6_ADDRESS)
		*out = decode_ipv6(&copy.in6);
	else
		return false;
	return true;
}

socklen_t endpoint_encode(struct endpoint endpoint, union socket_address *out)
{
	if (endpoint.family == AF_INET) {
		out->in = (struct sockaddr_in){ .sin_family = AF_INET,
						.sin_port = htons(endpoint.port),
						.sin_addr.s_addr = htonl(endpoint.ipv4) };
		return sizeof(out->in);
	}
	out->in6 =
		(struct sockaddr_in6){ .sin6_family = AF_INET6, .sin6_port = htons(endpoint.port) };
	if (endpoint.kind == ENDPOINT_IPV4) {
		out->in6.sin6_addr.s6_addr32[2] = htonl(0xffff);
		out->in6.sin6_addr.s6_addr32[3] = htonl(endpoint.ipv4);
	}
	return sizeof(out->in6);
}

int socket_bind(int fd, struct endpoint local)
{
	union socket_address address;
	socklen_t length = endpoint_encode(local, &address);

	return NEXT(bind)(fd, &address.any, length) ? -errno : 0;
}

int socket_connect(int fd, struct endpoint peer)
{
	union socket_address address;
	socklen_t length = endpoint_encode(peer, &address);

	return NEXT(connect)(fd, &address.any, length) ? -errno : 0;
}

int socket_local(int fd, struct endpoint *local)
{
	union socket_address address = { 0 };
	socklen_t length = sizeof(address);

	if (getsockname(fd, &address.any, &length))
		return -errno;
	return endpoint_decode(&address.any, length, local) ? 0 : -EAFNOSUPPORT;
}

int socket_get_option(int fd, int level, int name)
{
	int value = 0;
	socklen_t length = sizeof(value);

	return getsockopt(fd, level, name, &value, &length) ? -errno : value;
}

int socket_set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value)) ? -errno : 0;
}

bool socket_is_tcp(int fd)
{
	int protocol = socket_get_option(fd, SOL_SOCKET, SO_PROTOCOL);

	return (protocol == IPPROTO_TCP || protocol == IPPROTO_MPTCP) &&
	       socket_get_option(fd, SOL_SOCKET, SO_TYPE) == SOCK_STREAM;
}

bool socket_is_udp(int fd)
{
	return socket_get_option(fd, SOL_SOCKET, SO_PROTOCOL) == IPPROTO_UDP &&
	       socket_get_option(fd, SOL_SOCKET, SO_TYPE) == SOCK_DGRAM;
}

bool socket_is_ipv6_only(int fd)
{
	return socket_get_option(fd, IPPROTO_IPV6, IPV6_V6ONLY) > 0;
}
