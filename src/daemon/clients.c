/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Clients, and cleaning up when one goes. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/process.h"
#include "base/sys.h"
#include "daemon/daemon.h"
#include "shm/layout.h"

static uint32_t enrol(struct daemon *daemon, struct connection *connection, uint32_t slot,
		      uint32_t node, uint32_t arena, uint32_t doorbell)
{
	struct client_entry *entry = &daemon->registry->clients[slot];

	memset(entry, 0, sizeof(*entry));
	entry->node = node;
	entry->arena = arena;
	entry->doorbell = doorbell;
	entry->pid = connection->pid;
	process_read_command(connection->pid, entry->command);

	daemon->clients_made = daemon->clients_made % (UINT32_MAX >> CLIENT_SLOT_BITS) + 1;
	daemon->clients[slot] = connection;
	if (slot >= daemon->registry->clients_end)
		daemon->registry->clients_end = slot + 1;
	connection->client = daemon->clients_made << CLIENT_SLOT_BITS | slot;
	entry->id = connection->client;
	return connection->client;
}

int64_t client_add_inside(struct daemon *daemon, struct connection *connection, int doorbell)
{
	*connection = (struct connection){ .daemon = daemon, .pid = getpid(), .arena = -1 };
	list_init(&connection->handles);

	int64_t handle = handle_add(connection, &doorbell, false);
	return handle < 0 ? handle : enrol(daemon, connection, 0, EVERY_NODE, 0, handle);
}

int64_t call_attach(struct call *call)
{
	struct daemon *daemon = call->daemon;
	struct connection *connection = call->connection;
	uint32_t node = call->request->node, slot = 0;
	struct stat file;

	if (connection->client || node >= daemon->subnet.count.nodes ||
	    daemon->subnet.nodes[node].type != IBV_NODE_CA || fstat(call->given.fd[0], &file) ||
	    (size_t)file.st_size < SEGMENT_0_SIZE)
		return -EINVAL;
	if (node_is_removed(&daemon->subnet.nodes[node]))
		return -ENXIO;
	while (slot < CLIENTS_MAX && daemon->clients[slot])
		slot++;
	if (slot == CLIENTS_MAX)
		return -EUSERS;

	connection->arena = call->given.fd[0];
	int64_t arena = handle_add(connection, &call->given.fd[0], true);
	int64_t doorbell = handle_add(connection, &call->given.fd[1], false);
	if (arena < 0 || doorbell < 0)
		return -ENOMEM;

	connection->head = sys_map_file(connection->arena, 0, sizeof(struct arena_head),
					PROT_READ | PROT_WRITE);

	return enrol(daemon, connection, slot, node, arena, doorbell);
}

int64_t call_is_stopped(struct call *call)
{
	const struct connection *client =
		call->daemon->clients[call->request->client % CLIENTS_MAX];

	return client && client->client == call->request->client && process_is_stopped(client->pid);
}

static void flush_tallies(struct daemon *daemon, const struct connection *client)
{
	if (client->head)
		arena_flush_tallies(client->head, &daemon->subnet);
}

void clients_flush_tallies(struct daemon *daemon)
{
	for (uint32_t slot = 0; slot < MIN(daemon->registry->clients_end, CLIENTS_MAX); slot++)
		if (daemon->clients[slot])
			flush_tallies(daemon, daemon->clients[slot]);
}

void clients_wake(struct daemon *daemon, uint32_t node)
{
	const struct registry *registry = daemon->registry;

	for (uint32_t slot = 0; slot < MIN(registry->clients_end, CLIENTS_MAX); slot++)
		if (daemon->clients[slot] &&
		    (node == EVERY_NODE || node == registry->clients[slot].node))
			handle_raise(daemon, registry->clients[slot].doorbell);
}

void clients_disassociate(struct daemon *daemon, uint32_t node)
{
	struct registry *registry = daemon->registry;

	for (uint32_t slot = 0; slot < MIN(registry->clients_end, CLIENTS_MAX); slot++) {
		if (daemon->clients[slot] && registry->clients[slot].node == node) {
			registry->clients[slot].is_disassociated = true;
			mcast_drop_client(daemon, daemon->clients[slot]->client);
		}
	}
	qps_forget_adapter(daemon, node);
	clients_wake(daemon, node);
}

/* Has every client unmap what has gone. */
static void announce_departure(struct daemon *daemon)
{
	daemon->registry->departures++;
	clients_wake(daemon, EVERY_NODE);
}

int64_t call_unshare(struct call *call)
{
	struct handle *handle = handle_find(call->daemon, call->request->handle);
	if (!handle || handle->owner != call->connection)
		return -ENOENT;

	/* Whoever has mapped the file would otherwise keep all its pages alive. */
	bool mapped = handle->is_file && handle->fetched;
	handle_drop(handle);
	if (mapped)
		announce_departure(call->daemon);
	return 0;
}

/*
 * Peers repair what the client left in their arenas themselves, once they see that its id has
 * gone. Its own arena is emptied: that frees the memory even while peers keep it mapped, and
 * cancels any copy to a process id that may now be given to somebody else.
 */
void client_remove(struct daemon *daemon, struct connection *connection)
{
	uint32_t id = connection->client;

	registry_client(daemon->registry, id)->id = 0;
	daemon->clients[id % CLIENTS_MAX] = NULL;
	mcast_drop_client(daemon, id);
	qps_drop_client(daemon, connection);
	flush_tallies(daemon, connection);
	sys_unmap(connection->head, sizeof(*connection->head));
	sys_punch(connection->arena, ARENA_EMPTIED_FROM,
		  segment_start(SEGMENTS) - ARENA_EMPTIED_FROM);
	announce_departure(daemon);
}
