/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "manager.h"

#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "work.h"

struct call {
	struct sockaddr_storage destination;
	struct note note;
};

struct news {
	struct note note; /* that is expected */
	int length, status;
	bool matches;
};

static struct rdma_cm_id *new_id(struct end *end)
{
	struct rdma_cm_id *id;

	end->events = end->events ?: rdma_create_event_channel();
	require(end->events && rdma_create_id(end->events, &id, NULL, RDMA_PS_TCP) == 0);
	return id;
}

static void replace_id(struct end *end, struct rdma_cm_id *id)
{
	require(!end->id || rdma_destroy_id(end->id) == 0);
	end->id = id;
}

static long take_news(struct end *end, void *argument)
{
	struct news *news = argument;
	struct rdma_cm_event *event;

	require(becomes_readable(end->events->fd, PATIENCE));
	require(rdma_get_cm_event(end->events, &event) == 0);

	struct rdma_cm_event copy = *event;
	const struct rdma_conn_param *param = &event->param.conn;

	news->status = event->status;
	news->length = param->private_data_len;
	news->matches = news->length == news->note.length &&
			pattern_span(param->private_data, news->length, news->note.mark) ==
				news->note.length;
	rdma_ack_cm_event(event);
	if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST)
		replace_id(end, copy.id);
	return copy.event;
}

void expect_news_at(struct place place, struct end *end, enum rdma_cm_event_type type,
		    struct note note)
{
	struct news news = { .note = note };
	enum rdma_cm_event_type got = end_call(end, take_news, &news, sizeof(news));

	if (got != type)
		fail_at(place, "expected %s, got %s with status %d", rdma_event_str(type),
			rdma_event_str(got), news.status);
	if (!news.matches)
		fail_at(place, "%d bytes of private data came, which are not the %d that were sent",
			news.length, note.length);
}

static long listen_here(struct end *end, void *argument)
{
	const struct addrinfo hints = { .ai_flags = AI_NUMERICHOST };
	struct call *call = argument;
	struct addrinfo *own;

	if (!end->listener) {
		end->listener = new_id(end);
		if (getaddrinfo(getenv(ADDRESS_VARIABLE), NULL, &hints, &own))
			fail_at(HERE, ADDRESS_VARIABLE " has no IP address");
		require(rdma_bind_addr(end->listener, own->ai_addr) == 0);
		require(rdma_listen(end->listener, 1) == 0);
		freeaddrinfo(own);
	}
	call->destination = end->listener->route.addr.src_storage;
	return 0;
}

static struct rdma_conn_param parameters(const struct end *end, const struct note *note)
{
	static _Thread_local uint8_t data[UINT8_MAX];

	pattern_write(data, note->length, note->mark);
	return (struct rdma_conn_param){ .private_data = data,
					 .private_data_len = note->length,
					 .responder_resources = end->attr.max_dest_rd_atomic,
					 .initiator_depth = end->attr.max_rd_atomic,
					 .rnr_retry_count = end->attr.rnr_retry,
					 .qp_num = end->self.qpn };
}

static long ask(struct end *end, void *argument)
{
	struct call *call = argument;
	struct rdma_conn_param param = parameters(end, &call->note);
	struct sockaddr *destination = (struct sockaddr *)&call->destination;

	replace_id(end, new_id(end));
	require(rdma_resolve_addr(end->id, NULL, destination, PATIENCE / MS) == 0);
	expect_news(end, RDMA_CM_EVENT_ADDR_RESOLVED, NO_NOTE);
	require(rdma_resolve_route(end->id, PATIENCE / MS) == 0);
	expect_news(end, RDMA_CM_EVENT_ROUTE_RESOLVED, NO_NOTE);
	require(rdma_connect(end->id, &param) == 0);
	return 0;
}

void manager_call(struct end *active, struct end *passive, struct note note)
{
	struct call call = { .note = note };

	end_call(passive, listen_here, &call, sizeof(call));
	end_call(active, ask, &call, sizeof(call));
}

static long accept_request(struct end *end, void *note)
{
	struct rdma_conn_param param = parameters(end, note);

	require(rdma_accept(end->id, &param) == 0);
	return 0;
}

void manager_accept(struct end *passive, struct note note)
{
	end_call(passive, accept_request, &note, sizeof(note));
}

static long reject_request(struct end *end, void *note)
{
	struct rdma_conn_param param = parameters(end, note);

	require(rdma_reject(end->id, param.private_data, param.private_data_len) == 0);
	return 0;
}

void manager_reject(struct end *passive, struct note note)
{
	end_call(passive, reject_request, &note, sizeof(note));
}

static long disconnect(struct end *end, void *unused)
{
	(void)unused;
	require(rdma_disconnect(end->id) == 0);
	return 0;
}

void manager_disconnect(struct end *end)
{
	end_call(end, disconnect, NULL, 0);
}

void manager_connect(struct end *active, struct end *passive)
{
	end_advance(active, IBV_QPS_INIT);
	end_advance(passive, IBV_QPS_INIT);
	manager_call(active, passive, NO_NOTE);
	expect_news(passive, RDMA_CM_EVENT_CONNECT_REQUEST, NO_NOTE);
	manager_accept(passive, NO_NOTE);
	expect_news(active, RDMA_CM_EVENT_ESTABLISHED, NO_NOTE);
	expect_news(passive, RDMA_CM_EVENT_ESTABLISHED, NO_NOTE);
}

long manager_leave(struct end *end)
{
	long failures = 0;

	failures += end->id && rdma_destroy_id(end->id);
	failures += end->listener && rdma_destroy_id(end->listener);
	if (end->events)
		rdma_destroy_event_channel(end->events);
	return failures;
}
