/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * From a peer's queue to the adapter, and what acknowledgements and completions free.
 *
 * With flow control every fragment takes a credit, and so does an acknowledgement. The last credit
 * is spent only on one that gives credits, so the two sides cannot both run out.
 */
#include <stdlib.h>
#include <string.h>

#include "rds/service/service.h"

#define ACK_INTERVAL (256 * KIB) /* of buffers, after which one is asked for */
#define CREDITS_AT_ONCE 255

static_assert(SEND_DEPTH * sizeof(struct rds_header) <= RDS_FRAGMENT, "one buffer holds all acks");

void buffers_put(struct domain *domain, struct list *buffers)
{
	list_for_each(struct buffer, buffer, buffers, link)
		slab_put(&domain->shared.slab, buffer);
	list_init(buffers);
}

/* With no @payload, the fragments are left to be filled. */
static int cut(struct domain *domain, struct datagram *datagram, const char *payload)
{
	uint32_t at = 0;

	list_init(&datagram->fragments);
	do {
		uint32_t size = MIN(datagram->heading.length - at, RDS_FRAGMENT);
		struct buffer *buffer = slab_get(&domain->shared.slab);

		if (!buffer)
			return -ENOMEM;
		if (payload)
			memcpy(buffer->bytes + sizeof(struct rds_header), payload + at, size);
		buffer->length = sizeof(struct rds_header) + size;
		list_append(&datagram->fragments, &buffer->link);
		at += size;
	} while (at < datagram->heading.length);
	return 0;
}

static void disown(struct datagram *datagram)
{
	if (datagram->client)
		client_give_room(datagram->client, datagram->heading.length);
	datagram->client = NULL;
}

/* A transfer that has been posted ends by itself. */
static void datagram_free(struct peer *peer, struct datagram *datagram)
{
	if (datagram->transfer && list_empty(&datagram->transfer->link))
		transfer_finish(peer, datagram->transfer, RDS_RDMA_CANCELED);
	else if (datagram->transfer)
		datagram->transfer->datagram = NULL;
	peer->pongs -= !datagram->heading.source_port;
	disown(datagram);
	buffers_put(peer->domain, &datagram->fragments);
	list_remove(&datagram->link);
	free(datagram);
}

struct datagram *datagram_queue(struct peer *peer, struct heading heading, const char *payload)
{
	struct datagram *datagram = malloc(sizeof(*datagram));

	if (!datagram)
		return NULL;
	heading.sequence = peer->next_sequence++;
	peer->bytes_since_ack += MAX(heading.length, RDS_FRAGMENT);
	if (peer->bytes_since_ack >= ACK_INTERVAL)
		heading.flags |= RDS_WANTS_ACK;
	if (heading.flags & RDS_WANTS_ACK)
		peer->bytes_since_ack = 0;
	*datagram = (struct datagram){ .heading = heading };
	peer->pongs += !heading.source_port;
	list_append(&peer->queue, &datagram->link);
	if (!cut(peer->domain, datagram, payload))
		return datagram;
	datagram_free(peer, datagram);
	return NULL;
}

int outbound_start(struct peer *peer)
{
	struct connection *connection = &peer->connection;

	connection->map =
		(struct datagram){ .heading = { .length = RDS_MAP_SIZE, .flags = RDS_IS_MAP },
				   .is_map = true };
	connection->map_is_due = true;
	connection->acks = slab_get(&peer->domain->shared.slab);

	int err = cut(peer->domain, &connection->map, NULL);

	return connection->acks ? err : -ENOMEM;
}

static bool has_room(const struct peer *peer)
{
	return !peer->connection.failure &&
	       (uint16_t)(peer->connection.posted - peer->connection.completed) <
		       peer->domain->send_depth;
}

static bool has_credit(const struct connection *connection)
{
	return !connection->has_credits || connection->credits > (connection->owed ? 0 : 1);
}

static void post(struct peer *peer, struct ibv_send_wr *wr)
{
	struct connection *connection = &peer->connection;
	struct ibv_send_wr *bad;

	wr->wr_id = (uint64_t)connection->member.token << 32 | WR_IS_SEND | ++connection->posted;
	if ((uint16_t)(connection->posted - connection->signalled) >= peer->domain->send_depth / 4)
		wr->send_flags |= IBV_SEND_SIGNALED;
	if (wr->send_flags & IBV_SEND_SIGNALED)
		connection->signalled = connection->posted;
	if (ibv_post_send(connection->id->qp, wr, &bad))
		peer_fail(peer, "the adapter refuses a request");
}

static void post_fragment(struct peer *peer, struct heading heading, struct ibv_sge sge,
			  void *header, unsigned flags)
{
	struct connection *connection = &peer->connection;

	heading.ack = peer->next_expected ? peer->next_expected - 1 : 0;
	heading.credits = connection->has_credits ? MIN(connection->owed, CREDITS_AT_ONCE) : 0;
	heading_encode(&heading, header);
	connection->owed = connection->has_credits ? connection->owed - heading.credits : 0;
	connection->credits -= connection->has_credits;
	connection->ack_is_wanted = connection->ack_is_owed = false;
	post(peer,
	     &(struct ibv_send_wr){
		     .opcode = IBV_WR_SEND, .sg_list = &sge, .num_sge = 1, .send_flags = flags });
}

static void send_ack(struct peer *peer)
{
	struct buffer *acks = peer->connection.acks;
	char *header =
		acks->bytes + peer->connection.posted % SEND_DEPTH * sizeof(struct rds_header);

	post_fragment(peer, (struct heading){ 0 },
		      (struct ibv_sge){ (uintptr_t)header, sizeof(struct rds_header), acks->lkey },
		      header, IBV_SEND_SOLICITED);
	peer->service->counters.acks_sent++;
}

static void send_fragment(struct peer *peer)
{
	struct connection *connection = &peer->connection;
	struct datagram *datagram = connection->sending;
	struct buffer *buffer = connection->next_fragment;
	bool is_last = buffer->link.next == &datagram->fragments;

	post_fragment(peer, datagram->heading,
		      (struct ibv_sge){ (uintptr_t)buffer->bytes, buffer->length, buffer->lkey },
		      buffer->bytes,
		      (is_last ? IBV_SEND_SOLICITED : 0) |
			      (is_last && datagram->is_map ? IBV_SEND_SIGNALED : 0));
	peer->service->counters.fragments_sent++;
	peer->service->last_sent = peer->service->timers.now;
	connection->next_fragment = container_of(buffer->link.next, struct buffer, link);
	if (!is_last)
		return;
	connection->sending = NULL;
	if (datagram->is_map) {
		connection->map_is_busy = true;
		connection->map_count = connection->posted;
	} else {
		list_append(&peer->unacknowledged, &datagram->link);
	}
}

static void begin(struct connection *connection, struct datagram *datagram)
{
	connection->sending = datagram;
	connection->next_fragment = container_of(datagram->fragments.next, struct buffer, link);
}

static void begin_map(struct peer *peer)
{
	const char *from = (const char *)peer->service->board->maps[peer->local_host];

	list_for_each(struct buffer, buffer, &peer->connection.map.fragments, link) {
		memcpy(buffer->bytes + sizeof(struct rds_header), from, RDS_FRAGMENT);
		from += RDS_FRAGMENT;
	}
	peer->connection.map_is_due = false;
	peer->service->counters.maps_sent++;
	begin(&peer->connection, &peer->connection.map);
}

static void begin_datagram(struct peer *peer, struct datagram *datagram)
{
	struct transfer *transfer = datagram->transfer;
	struct ibv_send_wr wr;
	struct ibv_sge sge;

	list_remove(&datagram->link);
	if (transfer) {
		transfer_describe(transfer, &wr, &sge);
		post(peer, &wr);
		transfer->count = peer->connection.posted;
		list_append(&peer->transfers, &transfer->link);
	}
	if (datagram->heading.flags & RDS_IS_RETRANSMITTED)
		peer->service->counters.retransmissions++;
	if (datagram->is_silent)
		datagram_free(peer, datagram);
	else
		begin(&peer->connection, datagram);
}

/* Not by the adapter's fence: two of Linux's siw that wait at theirs answer no reads, for ever. */
static bool is_fenced(const struct datagram *datagram)
{
	return datagram->transfer && (datagram->transfer->record.flags &
				      (RDS_RDMA_FENCE | RDS_RDMA_READWRITE)) == RDS_RDMA_FENCE;
}

static bool send_next(struct peer *peer)
{
	struct connection *connection = &peer->connection;

	if (connection->sending && (!has_credit(connection) || is_fenced(connection->sending)))
		return false;
	if (connection->sending)
		send_fragment(peer);
	else if (connection->map_is_due && !connection->map_is_busy)
		begin_map(peer);
	else if (!list_empty(&peer->queue))
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed one has left the queue */
		begin_datagram(peer, container_of(peer->queue.next, struct datagram, link));
	else
		return false;
	if (connection->sending && !has_credit(connection))
		peer->service->counters.waits_for_credit++;
	return true;
}

/* An empty write needs no credit and no key. */
static void probe(struct peer *peer)
{
	static const uint8_t clear[RDS_MAP_SIZE];

	peer->connection.wants_probe = false;
	if (peer->connection.sending || !list_empty(&peer->unacknowledged) ||
	    memcmp((const void *)peer->service->board->maps[peer->remote_host], clear,
		   sizeof(clear)) != 0)
		post(peer, &(struct ibv_send_wr){ .opcode = IBV_WR_RDMA_WRITE,
						  .send_flags = IBV_SEND_SIGNALED });
}

bool outbound_send(struct peer *peer, bool is_idle)
{
	struct connection *connection = &peer->connection;
	uint16_t before = connection->posted;

	if (!connection->may_send)
		return false;
	while (has_room(peer) && send_next(peer))
		;
	if (has_room(peer) && has_credit(connection) &&
	    (connection->ack_is_wanted || (is_idle && connection->ack_is_owed) ||
	     (connection->has_credits && connection->owed >= MAX(peer->domain->window / 4, 2))))
		send_ack(peer);
	if (unlikely(connection->wants_probe) && has_room(peer))
		probe(peer);
	return connection->posted != before;
}

void outbound_complete(struct peer *peer, const struct ibv_wc *wc)
{
	struct connection *connection = &peer->connection;
	struct transfer *transfer = list_first(&peer->transfers, struct transfer, link);
	uint16_t count = wc->wr_id & WR_COUNT_MASK;

	connection->completed = count;
	if (count == connection->map_count)
		connection->map_is_busy = false;
	if (transfer && transfer->count == count)
		transfer_finish(peer, transfer,
				!wc->status			    ? RDS_RDMA_SUCCESS :
				wc->status == IBV_WC_REM_ACCESS_ERR ? RDS_RDMA_REMOTE_ERROR :
								      RDS_RDMA_DROPPED);
}

/* After a connection has ended, those that were sent are at the front of the queue. */
void outbound_acknowledge(struct peer *peer, uint64_t ack)
{
	if (ack >= peer->next_sequence) /* it is for an earlier service, whose clock was ahead */
		return;
	list_for_each(struct datagram, datagram, &peer->unacknowledged, link) {
		if (datagram->heading.sequence > ack)
			return;
		datagram_free(peer, datagram);
	}
	list_for_each(struct datagram, datagram, &peer->queue, link) {
		if (datagram->heading.sequence > ack ||
		    !(datagram->heading.flags & RDS_IS_RETRANSMITTED))
			return;
		datagram_free(peer, datagram);
	}
}

void outbound_stop(struct peer *peer)
{
	struct connection *connection = &peer->connection;

	if (connection->sending && !connection->sending->is_map)
		list_append(&peer->unacknowledged, &connection->sending->link);
	list_for_each(struct transfer, transfer, &peer->transfers, link)
		transfer_finish(peer, transfer, RDS_RDMA_DROPPED);

	struct list *front = peer->queue.next;

	list_for_each(struct datagram, datagram, &peer->unacknowledged, link) {
		list_remove(&datagram->link);
		datagram->heading.flags |= RDS_IS_RETRANSMITTED | RDS_WANTS_ACK;
		if (datagram->is_cancelled)
			datagram_free(peer, datagram);
		else
			list_append(front, &datagram->link);
	}
	buffers_put(peer->domain, &connection->map.fragments);
	if (connection->acks)
		slab_put(&peer->domain->shared.slab, connection->acks);
}

static bool release(struct datagram *datagram, const struct client *client, bool cancels,
		    uint16_t port)
{
	if (!cancels && datagram->transfer && datagram->transfer->client == client)
		datagram->transfer->client = NULL;
	if (datagram->client != client || (cancels && datagram->heading.destination_port != port))
		return false;
	datagram->is_cancelled |= cancels;
	disown(datagram);
	return cancels;
}

/* The adapter may still read those that have been begun, so they stay until they are acknowledged.
 */
void outbound_release(struct peer *peer, struct client *client, bool cancels, uint16_t port)
{
	list_for_each(struct datagram, datagram, &peer->queue, link)
		if (release(datagram, client, cancels, port))
			datagram_free(peer, datagram);
	list_for_each(struct datagram, datagram, &peer->unacknowledged, link)
		release(datagram, client, cancels, port);
	if (peer->connection.sending)
		release(peer->connection.sending, client, cancels, port);
	list_for_each(struct transfer, transfer, &peer->transfers, link)
		if (!cancels && transfer->client == client)
			transfer->client = NULL;
}

void outbound_drop_orphans(struct peer *peer)
{
	list_for_each(struct datagram, datagram, &peer->queue, link)
		if (!datagram->client)
			datagram_free(peer, datagram);
}
