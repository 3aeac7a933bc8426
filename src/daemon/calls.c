/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The table of requests (ipc/messages.h), and the handlers that need no file of their own. */
#include <errno.h>
#include <string.h>

#include "daemon/daemon.h"
#include "ipc/interfaces.h"
#include "kernel_abi/netlink/nldev.h"

static int64_t call_hello(struct call *call)
{
	call->lent = (struct ipc_fds){ 2, { call->daemon->subnet_fd, call->daemon->registry_fd } };
	return 0;
}

static int64_t call_persist(struct call *call)
{
	call->daemon->registry->persistent = true;
	return 0;
}

static int64_t call_stop(struct call *call)
{
	call->daemon->stopping = true;
	return 0;
}

static int64_t call_count(struct call *call)
{
	clients_flush_tallies(call->daemon);
	faults_run(call->daemon, clock_now());
	return 0;
}

static int64_t call_open(struct call *call)
{
	static const struct device_type *const types[DEVICE_KINDS] = {
		[DEVICE_UMAD] = &umad_type,
		[DEVICE_ISSM] = &issm_type,
		[DEVICE_RDMA_CM] = &ucma_type,
	};
	const struct ipc_open *wanted = &call->request->open;

	if (wanted->kind >= DEVICE_KINDS || !types[wanted->kind])
		return -ENOENT;

	int err = device_open(&call->daemon->devices, types[wanted->kind], wanted,
			      call->given.fd[0], call->connection->pid);
	if (!err)
		call->given.fd[0] = -1;
	return err;
}

static int64_t call_listeners(struct call *call)
{
	return ucma_write_listeners(&call->daemon->devices.ucma, call->given.fd[0]);
}

struct daemon_nldev {
	struct nldev nldev;
	const struct daemon *daemon;
};

static int arena_of(const struct nldev *nldev, uint32_t slot)
{
	const struct connection *client =
		container_of(nldev, struct daemon_nldev, nldev)->daemon->clients[slot];

	return client ? client->arena : -1;
}

static int64_t call_netlink(struct call *call)
{
	struct daemon *daemon = call->daemon;
	struct daemon_nldev source = {
		{ &daemon->subnet, daemon->registry, &daemon->devices.ucma, arena_of }, daemon
	};

	return nldev_answer_file(&source.nldev, call->request->host, call->given.fd[0]);
}

static int64_t call_sysfs(struct call *call)
{
	clients_flush_tallies(call->daemon);
	return sysfs_refresh(&call->daemon->sysfs, call->request->host);
}

static int64_t call_set_cables(struct call *call)
{
	const struct ipc_cables *cables = &call->request->cables;
	unsigned found = 0;

	if ((uint64_t)cables->first + cables->count > call->daemon->subnet.count.ports)
		return -EINVAL;
	for (uint32_t port = cables->first; port < cables->first + cables->count; port++)
		found += !mgmt_set_cable(&call->daemon->mgmt, port, cables->connected);
	return found;
}

static bool is_daemons_address(uint32_t address)
{
	uint32_t ours[INTERFACES_MAX];

	for (unsigned i = interfaces_list(ours); i--;)
		if (ours[i] == address)
			return true;
	return false;
}

/*
 * Lets a container's own IP address stand for its host. The latest claim counts, since containers
 * come back with each other's addresses.
 */
static int64_t call_claim_address(struct call *call)
{
	const struct ipc_claim *claim = &call->request->claim;
	struct subnet *subnet = &call->daemon->subnet;

	if (claim->host >= subnet->count.hosts || !claim->address)
		return -EINVAL;
	/* All the hosts that run beside the daemon share those. */
	if (!claim->insists && is_daemons_address(claim->address))
		return 0;

	for (struct host *host = subnet->hosts; host < subnet->hosts + subnet->count.hosts; host++)
		for (unsigned i = 0; i < HOST_ADDRESSES; i++)
			if (host->addresses[i] == claim->address)
				host->addresses[i] = 0;

	uint32_t *addresses = subnet->hosts[claim->host].addresses;
	unsigned kept = 0;
	while (kept < HOST_ADDRESSES - 1 && addresses[kept])
		kept++;
	memmove(addresses + 1, addresses, kept * sizeof(*addresses));
	addresses[0] = claim->address;
	return 1;
}

static const struct {
	call_handler *handler;
	unsigned fds; /* how many descriptors come with it */
	bool for_clients; /* it is valid only after IPC_ATTACH */
} calls[IPC_OPS] = {
	[IPC_HELLO] = { call_hello, 0, false },
	[IPC_LEASE] = { call_lease, 1, false },
	[IPC_PERSIST] = { call_persist, 0, false },
	[IPC_STOP] = { call_stop, 0, false },
	[IPC_STOP_IF_UNUSED] = { call_stop_if_unused, 0, false },
	[IPC_COUNT] = { call_count, 0, false },
	[IPC_ATTACH] = { call_attach, 2, false },
	[IPC_SHARE] = { call_share, 1, true },
	[IPC_SHARE_FILE] = { call_share_file, 1, true },
	[IPC_UNSHARE] = { call_unshare, 0, true },
	[IPC_FETCH] = { call_fetch, 0, false },
	[IPC_RAISE] = { call_raise, 0, true },
	[IPC_IS_STOPPED] = { call_is_stopped, 0, true },
	[IPC_QP_ALLOC] = { call_qp_alloc, 0, true },
	[IPC_QP_FOLLOW] = { call_qp_follow, 0, true },
	[IPC_QP_FREE] = { call_qp_free, 0, true },
	[IPC_MCAST_ATTACH] = { call_mcast_attach, 0, true },
	[IPC_MCAST_DETACH] = { call_mcast_detach, 0, true },
	[IPC_CLAIM_ADDRESS] = { call_claim_address, 0, false },
	[IPC_XRCD_OPEN] = { call_xrcd_open, 1, true },
	[IPC_XRCD_CLOSE] = { call_xrcd_close, 0, true },
	[IPC_OPEN] = { call_open, 1, false },
	[IPC_LISTENERS] = { call_listeners, 1, false },
	[IPC_NETLINK] = { call_netlink, 1, false },
	[IPC_SET_CABLES] = { call_set_cables, 0, false },
	[IPC_SYSFS] = { call_sysfs, 0, false },
	[IPC_ISOLATE] = { call_isolate, 2, false },
	[IPC_CATCH_UP] = { call_catch_up, 0, true },
	[IPC_FAULT] = { call_fault, 0, false },
	[IPC_CAPTURE] = { call_capture, 1, false },
	[IPC_CAPTURE_END] = { call_capture_end, 0, false },
};

int64_t call_dispatch(struct call *call)
{
	const struct ipc_request *request = call->request;

	if (request->op >= IPC_OPS || (calls[request->op].for_clients && !call->connection->client))
		return -EINVAL;
	/* Descriptors go missing when we have no room for them. */
	if (call->given.count < calls[request->op].fds)
		return -ENFILE;
	return calls[request->op].handler(call);
}
