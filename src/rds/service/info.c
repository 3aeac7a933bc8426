/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The answers to RDS_INFO_*, in Linux's layouts. */
#include <arpa/inet.h>
#include <string.h>

#include "rds/service/service.h"

struct page {
	char *bytes;
	size_t size, room;
};

static void add(struct page *page, const void *entry, size_t size)
{
	if (page->size + size <= page->room)
		memcpy(page->bytes + page->size, entry, size);
	page->size += size;
}

static void add_counters(struct page *page, const struct counters *counters)
{
#define COUNTER_ENTRY(name) { #name, counters->name },
	const struct rds_info_counter entries[] = { FOR_EACH_COUNTER(COUNTER_ENTRY) };

	add(page, entries, sizeof(entries));
}

static void add_connection(struct page *page, const struct peer *peer)
{
	struct rds_info_connection entry = {
		.next_tx_seq = peer->next_sequence,
		.next_rx_seq = peer->next_expected,
		.laddr = htonl(peer->local),
		.faddr = htonl(peer->remote),
		.transport = "infiniband",
		.flags = (peer->connection.sending ? RDS_INFO_CONNECTION_FLAG_SENDING : 0) |
			 (peer->state == PEER_UP   ? RDS_INFO_CONNECTION_FLAG_CONNECTED :
			  peer->state != PEER_DOWN ? RDS_INFO_CONNECTION_FLAG_CONNECTING :
						     0)
	};

	if (peer->domain->verbs->device->transport_type == IBV_TRANSPORT_IWARP)
		strncpy((char *)entry.transport, "iwarp", sizeof(entry.transport));
	add(page, &entry, sizeof(entry));
}

static void add_socket(struct page *page, const struct client *client)
{
	const struct channel *channel = client->channel;
	struct rds_info_socket entry = { .sndbuf = channel->send_limit,
					 .rcvbuf = channel->receive_limit,
					 .bound_addr = htonl(client->address),
					 .bound_port = htons(client->port),
					 .connected_addr = htonl(channel->peer_address),
					 .connected_port = htons(channel->peer_port) };

	add(page, &entry, sizeof(entry));
}

int64_t info_write(struct client *client, uint64_t name)
{
	const struct service *service = client->service;
	struct page page = { .bytes = client->channel->info,
			     .room = sizeof(client->channel->info) };

	if (name == RDS_INFO_COUNTERS)
		add_counters(&page, &service->counters);
	if (name == RDS_INFO_CONNECTIONS)
		list_for_each(struct peer, peer, &service->peers, link)
			add_connection(&page, peer);
	if (name == RDS_INFO_SOCKETS)
		list_for_each(struct client, other, &service->clients, link)
			add_socket(&page, other);
	return page.size <= page.room ? (int64_t)page.size : -EOVERFLOW;
}
