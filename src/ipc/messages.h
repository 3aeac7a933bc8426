/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The requests that the library and the command make of the daemon. Each is one datagram on a
 * SOCK_SEQPACKET connection and gets one reply. Closing the connection gives back everything
 * that was obtained through it.
 */
#ifndef SOFTIB_IPC_MESSAGES_H
#define SOFTIB_IPC_MESSAGES_H

#include <stdint.h>

#include "ipc/device.h"
#include "ipc/fault.h"

#define IPC_FDS_MAX 4

enum ipc_op {
	/* No fields. Replies with the subnet's and the registry's memfds. */
	IPC_HELLO,
	/* Keeps the fabric up until the enclosed descriptor can be read or hangs up. */
	IPC_LEASE,
	/* Keeps the fabric up until IPC_STOP. */
	IPC_PERSIST,
	IPC_STOP,
	/* Stops the fabric, and replies 1, if it is not to stay and the caller is its only user. */
	IPC_STOP_IF_UNUSED,
	/* Brings the ports' counters up to date, and starts the fault rules that are due. */
	IPC_COUNT,
	/* Makes the caller a client of .node, given its arena and doorbell. Replies its id. */
	IPC_ATTACH,
	/* Replies with a handle by which others can fetch the enclosed eventfd. */
	IPC_SHARE,
	/* The same for a file, enclosed as O_PATH, which the daemon opens to read and write. */
	IPC_SHARE_FILE,
	/* Closes the descriptor behind .handle. */
	IPC_UNSHARE,
	/* Replies with the descriptor behind .handle. */
	IPC_FETCH,
	/* Signals the eventfd behind .handle, for a caller with no descriptor to spare. */
	IPC_RAISE,
	/* Replies 1 if every thread of .client is stopped. */
	IPC_IS_STOPPED,
	/* Replies with a QP number. */
	IPC_QP_ALLOC,
	/* Makes one QP a follower of another (hca/shared_qp.h). Replies with that one's events. */
	IPC_QP_FOLLOW,
	IPC_QP_FREE,
	IPC_MCAST_ATTACH,
	IPC_MCAST_DETACH,
	/* Replies with the number of the enclosed file's XRC domain; .oflags as for open(2). */
	IPC_XRCD_OPEN,
	IPC_XRCD_CLOSE,
	/* Makes the enclosed socket the far end of a file of /dev/infiniband: see ipc/device.h. */
	IPC_OPEN,
	/* Cuts or restores cables. Replies with their number, once the built-in SM has swept. */
	IPC_SET_CABLES,
	/* Makes the /sys of .host if it is missing, and updates its counters: see ipc/sysfs.h. */
	IPC_SYSFS,
	/*
	 * Replies with the namespaces of .host: see isolate/isolate.h. If it has to be made, the
	 * two enclosed memfds become its /etc/ld.so.preload and its PATH_ENVIRONMENT.
	 */
	IPC_ISOLATE,
	/* Writes each rdma_cm listener to the enclosed memfd. Replies how many there are. */
	IPC_LISTENERS,
	/*
	 * Replaces the NETLINK_RDMA request in the enclosed memfd with .host's answer. Replies its
	 * size.
	 */
	IPC_NETLINK,
	/* Replies 1 if the address now stands for the host, or 0 if it is the daemon's own. */
	IPC_CLAIM_ADDRESS,
	/* Replies once the packet wire has had a few turns. */
	IPC_CATCH_UP,
	/* Adds the rule .fault, or carries it out: see ipc/fault.h. */
	IPC_FAULT,
	/* Writes a pcap stream to the enclosed socket. */
	IPC_CAPTURE,
	/* Ends that stream after the packets so far. Replies how many were left out. */
	IPC_CAPTURE_END,
	IPC_OPS,
};

struct ipc_claim {
	uint32_t host, address;
	uint32_t insists; /* even if the address is one of the daemon's own */
};

struct ipc_open {
	uint32_t kind; /* enum device_kind */
	uint32_t host, unit;
};

/* Those of consecutive ports. */
struct ipc_cables {
	uint32_t first, count, connected;
};

/* An id of the connection manager that listens. */
struct ipc_listener {
	uint32_t host;
	int32_t pid;
	uint16_t space, port;
	char address[48];
};

struct ipc_follow {
	uint32_t follower, qpn, xrcd;
};

struct ipc_mcast {
	uint32_t qpn;
	uint32_t port; /* its index in the subnet */
	uint8_t mgid[16];
	uint16_t mlid;
};

/* Both messages begin with the sender's build identity, in every version. */
struct ipc_request {
	uint64_t build;
	uint32_t op;
	union {
		uint32_t node, handle, client, qpn, host, oflags, xrcd;
		struct ipc_mcast mcast;
		struct ipc_follow follow;
		struct ipc_open open;
		struct ipc_cables cables;
		struct ipc_claim claim;
		struct fault fault;
	};
};

struct ipc_reply {
	uint64_t build;
	int32_t error; /* 0 or -errno */
	uint32_t value;
};

/* A digest of the sources that decide what shared memory and these messages mean. */
extern const uint64_t ipc_build;

#endif
