/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Joins the packet wire's network to the daemon's loop, and to its calls. */
#include "daemon/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/eventfd.h>

#include "base/sys.h"

/* Waking up costs more than a packet does, so the daemon keeps looking for this long after one. */
#define LINGER (50 * USEC)

/* The calls that a peer makes of the daemon, which cannot wait for itself on a socket. */
static int64_t call_inside(struct link *link, const struct ipc_request *request,
			   struct ipc_fds *take)
{
	struct wire *wire = container_of(link, struct wire, hca.link);
	struct call call = { .daemon = wire->daemon,
			     .connection = &wire->client,
			     .request = request };
	int64_t result = call_dispatch(&call);

	if (take && call.lent.count) {
		take->fd[0] = fcntl(call.lent.fd[0], F_DUPFD_CLOEXEC, 0);
		take->count = take->fd[0] >= 0;
	}
	return result;
}

static void observe(struct network *network, const struct frame *frame)
{
	capture_frame(container_of(network, struct wire, network)->daemon, frame);
}

static void stay_awake(struct wire *wire)
{
	wire->awake_until = clock_now() + LINGER;
}

static void doorbell_rung(struct daemon *daemon, struct source *doorbell)
{
	eventfd_t count;

	eventfd_read(doorbell->fd, &count);
	stay_awake(daemon->wire);
}

static void socket_ready(struct daemon *daemon, UNUSED struct source *socket)
{
	daemon->wire->readable = true;
}

static int join_clients(struct wire *wire)
{
	struct daemon *daemon = wire->daemon;
	int doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	int64_t id = doorbell < 0 ? -errno : client_add_inside(daemon, &wire->client, doorbell);

	if (id < 0)
		return id;
	wire->doorbell = (struct source){ .fd = doorbell, .ready = doorbell_rung };
	wire->hca.link = (struct link){ .sock = -1,
					.registry = daemon->registry,
					.subnet = daemon->subnet_block,
					.inside = call_inside };
	daemon->registry->wire_client = id;

	int err = hca_init_inside(&wire->hca, id, doorbell);
	return err ? err : loop_add(daemon, &wire->doorbell);
}

int wire_start(struct daemon *daemon)
{
	static const struct network_hooks hooks = { wire_give_mad, observe };
	static struct wire wire;

	wire.daemon = daemon;
	wire.network = (struct network){ .hca = &wire.hca, .hooks = &hooks, .udp = daemon->udp };
	daemon->wire = &wire;

	int err = join_clients(&wire);
	if (!err)
		err = network_init(&wire.network);
	if (err || !daemon->udp)
		return err;
	wire.socket = (struct source){ .fd = daemon->udp->fd, .ready = socket_ready };
	return loop_add(daemon, &wire.socket);
}

uint64_t wire_run(struct daemon *daemon)
{
	struct wire *wire = daemon->wire;
	uint64_t carried = wire->network.carried,
		 deadline = network_run(&wire->network, wire->readable);

	wire->readable = false;
	if (wire->network.carried != carried)
		stay_awake(wire);
	else if (deadline && wire->network.timers.now < wire->awake_until)
		sched_yield();
	return wire->network.timers.now < wire->awake_until ? 0 : deadline;
}

bool wire_doze(struct daemon *daemon)
{
	return !daemon->wire || network_doze(&daemon->wire->network);
}

void wire_forget(struct daemon *daemon, uint32_t qpn)
{
	if (daemon->wire)
		network_forget(&daemon->wire->network, qpn);
}
