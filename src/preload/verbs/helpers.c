/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * libibverbs' functions that need no device. A program that opens "libibverbs.so.1" is given this
 * library, so they have to be here too, with the results that programs expect to print.
 */
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/interpose.h"
#include "base/util.h"

/* Exported by libibverbs, but declared only in its private headers. */
const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size);
int ibv_dontfork_range(void *base, size_t size);
int ibv_dofork_range(void *base, size_t size);

#define PICK(names, i) ((size_t)(i) < ARRAY_SIZE(names) && (names)[i] ? (names)[i] : "unknown")

EXPORT const char *ibv_wc_status_str(enum ibv_wc_status status)
{
	static const char *const names[] = {
		"success",
		"local length error",
		"local QP operation error",
		"local EE context operation error",
		"local protection error",
		"Work Request Flushed Error",
		"memory management operation error",
		"bad response error",
		"local access error",
		"remote invalid request error",
		"remote access error",
		"remote operation error",
		"transport retry counter exceeded",
		"RNR retry counter exceeded",
		"local RDD violation error",
		"remote invalid RD request",
		"aborted error",
		"invalid EE context number",
		"invalid EE context state",
		"fatal error",
		"response timeout error",
		"general error",
		"TM error",
		"TM software rendezvous",
	};

	return PICK(names, status);
}

EXPORT const char *ibv_event_type_str(enum ibv_event_type event)
{
	static const char *const names[] = {
		"CQ error",
		"local work queue catastrophic error",
		"invalid request local work queue error",
		"local access violation work queue error",
		"communication established",
		"send queue drained",
		"path migrated",
		"path migration request error",
		"local catastrophic error",
		"port active",
		"port error",
		"LID change",
		"P_Key change",
		"SM change",
		"SRQ catastrophic error",
		"SRQ limit reached",
		"last WQE reached",
		"client reregistration",
		"GID table change",
		"WQ fatal",
		"Device link speed change",
	};

	return PICK(names, event);
}

EXPORT const char *ibv_node_type_str(enum ibv_node_type node_type)
{
	static const char *const names[] = {
		NULL,
		"InfiniBand channel adapter",
		"InfiniBand switch",
		"InfiniBand router",
		"iWARP NIC",
		"usNIC",
		"usNIC UDP",
		"unspecified",
	};

	return PICK(names, node_type);
}

EXPORT const char *ibv_port_state_str(enum ibv_port_state port_state)
{
	static const char *const names[] = {
		"no state change (NOP)", "down", "init", "armed", "active", "active defer",
	};

	return PICK(names, port_state);
}

/* By enum ibv_rate: the multiple of 2.5 Gb/s, where libibverbs has one, and the signalling rate. */
static const struct {
	int multiple, mbps;
} rates[] = {
	[IBV_RATE_2_5_GBPS] = { 1, 2500 },
	{ 4, 10000 },
	{ 12, 30000 },
	{ 2, 5000 },
	{ 8, 20000 },
	{ 16, 40000 },
	{ 24, 60000 },
	{ 32, 80000 },
	{ 48, 120000 },
	{ 0, 14062 },
	{ 0, 56250 },
	{ 0, 112500 },
	{ 0, 168750 },
	{ 0, 25781 },
	{ 0, 103125 },
	{ 0, 206250 },
	{ 0, 309375 },
	{ 11, 28125 },
	{ 20, 53125 },
	{ 160, 425000 },
	{ 240, 637500 },
	{ 320, 850000 },
	{ 480, 1275000 },
};

EXPORT int ibv_rate_to_mult(enum ibv_rate rate)
{
	return rate < ARRAY_SIZE(rates) && rates[rate].multiple ? rates[rate].multiple : -1;
}

EXPORT int ibv_rate_to_mbps(enum ibv_rate rate)
{
	return rate < ARRAY_SIZE(rates) && rates[rate].mbps ? rates[rate].mbps : -1;
}

EXPORT enum ibv_rate mult_to_ibv_rate(int mult)
{
	for (size_t rate = 0; mult && rate < ARRAY_SIZE(rates); rate++)
		if (rates[rate].multiple == mult)
			return rate;
	return IBV_RATE_MAX;
}

EXPORT enum ibv_rate mbps_to_ibv_rate(int mbps)
{
	for (size_t rate = 0; mbps && rate < ARRAY_SIZE(rates); rate++)
		if (rates[rate].mbps == mbps)
			return rate;
	return IBV_RATE_MAX;
}

/* No page is pinned, so registered memory needs no protecting from a fork. */
EXPORT int ibv_fork_init(void)
{
	return 0;
}

EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

EXPORT int ibv_dontfork_range(UNUSED void *base, UNUSED size_t size)
{
	return 0;
}

EXPORT int ibv_dofork_range(UNUSED void *base, UNUSED size_t size)
{
	return 0;
}

EXPORT const char *ibv_get_sysfs_path(void)
{
	return "/sys";
}

/* Returns the length of the text, less its newline, or -1. */
EXPORT int ibv_read_sysfs_file(const char *dir, const char *file, char *buf, size_t size)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", dir, file);
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return -1;
	ssize_t length = read(fd, buf, size);
	close(fd);

	if (length > 0 && buf[length - 1] == '\n')
		length--;
	if (length < 0 || (size_t)length == size)
		return -1;
	buf[length] = '\0';
	return length;
}
