/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The daemon does for a fabric what the kernel does for real adapters: it hands out numbers and
 * descriptors, serves /dev/infiniband and /sys (kernel_abi/), runs the management plane (mgmt/),
 * and cleans up after a process that has died. It has one thread, which sleeps while it has no
 * work.
 *
 * A request (ipc/messages.h) arrives in connections.c, and the table in calls.c names its handler.
 * The files are listed below from the top down: each calls only those that follow it.
 */
#ifndef SOFTIB_DAEMON_DAEMON_H
#define SOFTIB_DAEMON_DAEMON_H

#include "kernel_abi/device.h"
#include "kernel_abi/sysfs/sysfs.h"
#include "transport/wire.h"

/* One connection to the daemon's socket. Closing it gives back all that it has obtained. */
struct connection {
	struct source source;
	struct daemon *daemon;
	struct list link;
	pid_t pid;
	bool is_service; /* asked at once, since /proc forgets it before the socket closes */
	struct list handles;

	uint32_t client; /* its id, once it has attached to an adapter */
	int arena;
	struct arena_head *head; /* NULL if it could not be mapped */
	uint32_t qp_count;
};

/* What the daemon alone knows of the rule at the same place in the registry. */
struct rule_state {
	struct daemon *daemon;
	struct fault_entry *rule;
	struct timer phase_end;
	struct timer beat; /* of a flap, or of a counter that rises */
	uint64_t began;
	bool is_down; /* of a flap */
};

struct daemon {
	struct loop loop;
	struct source signals, listener;
	struct source links; /* netlink, for the interface of --roce */
	struct source claim; /* on its addresses: see claim.c */
	int spare; /* closed for a moment to accept a caller when descriptors have run out */
	struct list connections, leases, captures;
	bool stopping;

	const char *dir;
	int lock;
	struct files {
		int reservation; /* see ipc/reservation.h */
		struct source changes; /* of the directory, by inotify */
		struct timer delay;
	} files;
	struct lifetime {
		bool is_private, was_used;
		uint64_t deadline; /* NEVER while the fabric is in use */
		bool searches_again; /* at the deadline, instead of ending */
	} lifetime;
	struct isolation {
		struct ipc_fds fabric; /* its namespaces */
		struct host_in_use **hosts; /* NULL without --isolate */
		uint64_t due; /* the next refresh of their counters */
	} isolation;

	struct rule_state rules[FAULTS_MAX];

	struct subnet subnet;
	struct registry *registry;
	int subnet_fd, registry_fd;
	void *subnet_block;
	struct wire *wire;
	struct mgmt mgmt;
	struct devices devices;
	struct sysfs sysfs;

	struct connection *clients[CLIENTS_MAX];
	struct hash handles;
	uint32_t clients_made, handles_made, xrcds_made;
};

/* A request with what came with it, and its reply. */
struct call {
	struct daemon *daemon;
	struct connection *connection;
	const struct ipc_request *request;
	struct ipc_fds given; /* a handler takes one by setting it to -1 */
	struct ipc_fds lent; /* go with the reply, and stay open */
};

/* Returns the reply's value, or -errno. */
typedef int64_t call_handler(struct call *call);

/* files.c: logs the cause of a failure. */
int files_write_hosts(const struct daemon *daemon);
/* From now on, a directory that is deleted is restored. */
void files_watch(struct daemon *daemon);
/* Restores the directory if that is due. @is_asked_for: a process has found a file missing. */
void files_check(struct daemon *daemon, bool is_asked_for);

/* connections.c: makes the socket, in place of any earlier one. */
int connections_listen(struct daemon *daemon);

/* calls.c */
call_handler call_dispatch;

/* ethernet.c: makes the fabric's one port an Ethernet one with this address. */
int ethernet_start(struct daemon *daemon, const char *address, const char *settings);
/* Has a RoCE port follow its interface from now on, unless netlink is refused. */
void ethernet_watch(struct daemon *daemon);

/* claim.c: gives the hosts a network that no other fabric has. Logs the cause of a failure. */
int claim_network(struct daemon *daemon);
/* Waits for a fabric with this @wire and address that is about to end. Any other is let be. */
void claim_machine_address(struct daemon *daemon, const union ibv_gid *address, const char *wire);

/* lifetime.c: when the fabric ends, or has to ask again. A result of @now or less is its end. */
uint64_t lifetime_deadline(struct daemon *daemon, uint64_t now);
/* Whether it is going to end unless somebody new comes. */
bool lifetime_is_ending(struct daemon *daemon);
call_handler call_lease, call_stop_if_unused;

/*
 * members.c: returns the id of a member of the fabric; 0 if there is none; -EAGAIN if it is
 * too early to tell; or -ESRCH if there is one, but /proc numbers it for another PID namespace.
 */
pid_t members_find(const struct daemon *daemon);
/* Whether @pid is an on-demand RDS service. That ends by itself, and is no member. */
bool process_is_service(pid_t pid);

/* hotplug.c: removes an adapter from its host, or puts it back, unless it is so already. */
void hotplug_set(struct daemon *daemon, uint32_t node, bool present);

/* wire.c */
int wire_start(struct daemon *daemon);
/* Gives the wire a turn. Returns when the next is due. */
uint64_t wire_run(struct daemon *daemon);
/* Returns whether the daemon may sleep now. */
bool wire_doze(struct daemon *daemon);
/* The management plane's hook. */
bool wire_take_mad(struct mgmt *mgmt, struct mad *mad);
call_handler call_catch_up;

/* isolation.c: gives the hosts their network too. Logs the cause of a failure. */
int isolation_start(struct daemon *daemon);
/* Call it before each turn of the loop. Returns when the next call is due. */
uint64_t isolation_run(struct daemon *daemon, uint64_t now);
void isolation_adapter_changed(struct daemon *daemon, uint32_t node);
/* The adapter has been removed or added, and its host's tree shows that. */
void isolation_adapter_plugged(struct daemon *daemon, uint32_t node);
call_handler call_isolate;

/* faults.c: starts the rules whose bytes have passed. Returns when to call it again. */
uint64_t faults_run(struct daemon *daemon, uint64_t now);
call_handler call_fault;

/* fault_effects.c: what a rule does as it comes into force, and as it ceases to be. */
void fault_begin(struct daemon *daemon, const struct fault *fault, struct rule_state *state);
void fault_end(struct daemon *daemon, const struct fault *fault, struct rule_state *state);
/* Plugs the adapters at the rule's place in, or unplugs them. */
void fault_plug(struct daemon *daemon, const struct fault *fault, bool present);

/* capture.c */
void capture_frame(struct daemon *daemon, const struct frame *frame);
void capture_mad(struct daemon *daemon, const struct mad *mad);
/* Ends the captures of @owner. Returns how many packets they have had to leave out. */
int64_t captures_end(struct daemon *daemon, const struct connection *owner);
call_handler call_capture, call_capture_end;

/* clients.c */
#define EVERY_NODE UINT32_MAX
/* Makes the daemon itself a client, of no one adapter. Takes @doorbell; returns the id. */
int64_t client_add_inside(struct daemon *daemon, struct connection *connection, int doorbell);
void client_remove(struct daemon *daemon, struct connection *connection);
/* Has the clients of adapter @node look for its events. */
void clients_wake(struct daemon *daemon, uint32_t node);
/* Cuts the clients of adapter @node off for good. They keep their numbers until they close. */
void clients_disassociate(struct daemon *daemon, uint32_t node);
/* Brings the ports' counters up to date. Do so before any route changes, too. */
void clients_flush_tallies(struct daemon *daemon);
call_handler call_attach, call_is_stopped, call_unshare;

/* qps.c */
/* The client has left daemon.clients, and its arena has not been emptied yet. */
void qps_drop_client(struct daemon *daemon, struct connection *connection);
/* Has the wire drop what it keeps for the QPs of adapter @node. */
void qps_forget_adapter(struct daemon *daemon, uint32_t node);
call_handler call_qp_alloc, call_qp_follow, call_qp_free;

/* mcast.c */
void mcast_drop_client(struct daemon *daemon, uint32_t client);
call_handler call_mcast_attach, call_mcast_detach;

/* handles.c: a descriptor that one client has shared, and that others fetch by its number. */
struct handle {
	struct hash_node number; /* never 0 */
	struct list link;
	struct connection *owner;
	int fd;
	bool is_file; /* as opposed to an eventfd */
	bool fetched;
	uint32_t xrcd; /* the XRC domain that it holds open, or 0 */
};

/* Returns the number, and then has taken *@fd over and set it to -1. */
int64_t handle_add(struct connection *owner, int *fd, bool is_file);
struct handle *handle_find(struct daemon *daemon, uint32_t number);
void handle_drop(struct handle *handle);
/* Adds one to the eventfd. Returns -ENOENT if there is none with this number. */
int handle_raise(struct daemon *daemon, uint32_t number);
call_handler call_share, call_share_file, call_fetch, call_raise, call_xrcd_open, call_xrcd_close;

#endif
