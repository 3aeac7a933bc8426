/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the files of the iWARP wire share. */
#ifndef SOFTIB_TRANSPORT_IWARP_STREAM_H
#define SOFTIB_TRANSPORT_IWARP_STREAM_H

#include "transport/iwarp/rdmap.h"
#include "transport/iwarp/rnic.h"
#include "transport/proxy/proxy_qp.h"

#define QUEUE_SIZE (512 * KIB)
#define HANDSHAKE_TIME (10 * SEC) /* for a peer's request, and for its RTR */

enum stream_state {
	STREAM_BOUND,
	STREAM_LISTENING,
	STREAM_DIALING,
	STREAM_ASKING, /* the request has been sent */
	STREAM_GREETED, /* the request has not come yet */
	STREAM_OFFERED, /* to the program */
	STREAM_READYING, /* accepted, and its owner has not been told that it runs */
	STREAM_RUNNING,
	STREAM_CLOSING,
	STREAM_CLOSED,
};

struct stream {
	struct rnic *rnic;
	void *owner; /* NULL once it has been released */
	struct list ready_link, waiting_link, greeted_link;
	enum stream_state state;
	struct timer timer; /* for the state's time limit */
	struct timer retry;
	bool is_late;
	bool has_news; /* for its owner: .news and .err */
	enum stream_news news;
	int err;

	struct source socket;
	bool may_read, may_write, has_hung_up, is_shut;
	union ip_address peer;
	uint16_t port;

	/* The handshake. */
	struct stream *listener; /* while it is GREETED */
	unsigned refusals;
	uint8_t frame[MPA_FRAME_MAX]; /* the request to send, or the peer's frame so far */
	size_t frame_size;
	struct greeting request, reply;

	struct proxy_qp qp; /* .qpn is 0 unless it has one */
	struct rdmap rdmap;
	struct queue in, out; /* they have no memory while they are empty */
	bool has_warned, has_sent;
	bool is_local; /* Both its ends are on this adapter. */
	unsigned nudges;
};

static inline struct stream *stream_of(const struct rnic *rnic, uint32_t qpn)
{
	struct stream *stream = rnic->streams[qpn % QPS_MAX];

	return stream && stream->qp.qpn == qpn ? stream : NULL;
}

/* stream.c. Takes @fd over. */
struct stream *stream_new(struct rnic *rnic, int fd);
int stream_watch(struct stream *stream);
void stream_schedule(struct stream *stream);
/* It may stay in @state for @limit, or NEVER. */
void stream_enter(struct stream *stream, enum stream_state state, uint64_t limit);
/* Has it tried again in every turn; and sees to it that there is one soon, for NEEDS_RETRY. */
void stream_await(struct stream *stream, enum rdmap_need need);
void stream_tell(struct stream *stream, enum stream_news news, int err);
/* Ends it in any state. Its owner hears of that, with @err if it had not been established. */
void stream_end(struct stream *stream, int err);
int stream_take_qp(struct stream *stream, uint32_t qpn);
/* Notes in `softib status` why a connection has not come about. */
void stream_complain(const struct stream *stream, const char *why);
/* Closes its socket at once, and enters CLOSED. */
void stream_close(struct stream *stream);
/* Gives the queue memory if it has none. */
bool queue_prepare(struct rnic *rnic, struct queue *queue);
void queue_release(struct rnic *rnic, struct queue *queue);

/* setup.c: a turn in the states before READYING. */
void setup_turn(struct stream *stream);

/* traffic.c. Takes the QP to RTS, and enters READYING. */
int traffic_start(struct stream *stream, const struct mpa_params *params, bool is_initiator);
void traffic_turn(struct stream *stream);

/*
 * socket.c. Each makes one call at most. They return 0, or the error that ends the stream, which is
 * -EPIPE after a FIN.
 */
int socket_read(struct stream *stream);
int socket_write(struct stream *stream);
/* A turn in CLOSING. Returns whether it is over. */
bool socket_linger(struct stream *stream);

#endif
