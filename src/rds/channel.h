/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Between a program's socket and the service.
 *
 * The descriptor that the program holds is a Unix socket to the service, so that poll() and epoll
 * need no help. Datagrams go through two rings in shared memory, and the socket carries only:
 *
 *	a token		to the program. It lies there while something can be received.
 *	a kick		to the service, if that is asleep.
 *	a plug		to the service, which leaves it unread while the send buffer is full. The
 *			socket is then not writable.
 *
 * Either side watches the rings for a moment before it sleeps, and then needs none of them. A
 * program that has lately waited inside its calls evidently does not wait in poll(), so it is
 * given its token late, and its plug only when a send is refused or goes to sleep.
 * Addresses and ports are in host order.
 */
#ifndef SOFTIB_RDS_CHANNEL_H
#define SOFTIB_RDS_CHANNEL_H

#include <pthread.h>

#include "base/clock.h"
#include "wire/rds.h"

#define ENV_RDS "SOFTIB_RDS" /* the service's socket, or RDS_BY_KERNEL */
#define ENV_RDS_START "SOFTIB_RDS_START" /* a program that starts the service on demand */
#define ENV_RDS_WAKE "SOFTIB_RDS_WAKE" /* one that starts the service at a pinged address */
#define RDS_DEFAULT_SOCKET "/run/softib-rds"
#define RDS_BY_KERNEL "kernel"

#define CHANNEL_VERSION 2
#define WATCH_TIME (200 * USEC)
#define PLUG_SIZE 1500 /* over a quarter of the least send buffer */

#define RING_SIZE (4 * MIB)
#define BUFFER_DEFAULT 106496 /* Linux's, as set: getsockopt() gives twice that */
#define BUFFER_MAX (16 * MIB)
#define QUEUED_MAX 1024 /* datagrams of one socket that are not acknowledged */
#define HOSTS_MAX 256
#define STAGES 256 /* for the regions and transfers of one socket */
#define STAGE_SIZE MIB

enum record_type {
	RECORD_SKIP, /* to the start of the ring */
	RECORD_DATAGRAM,
	/* To the program. */
	RECORD_EASED, /* .token is the mask of ports */
	RECORD_TRANSFERRED,
	/* To the service, which answers each. */
	RECORD_BIND,
	RECORD_CANCEL,
	RECORD_INTRODUCE, /* puts .address on the board */
	RECORD_REGISTER,
	RECORD_DEREGISTER,
	RECORD_INFO, /* .token is one of RDS_INFO_* */
};

/* Followed by .length bytes. */
struct record {
	uint32_t type, length;
	uint32_t address; /* the other end's */
	uint16_t port;
	uint16_t flags; /* of RDS_RDMA_* */
	uint64_t cookie, token;
	/* A region, or a transfer if .size is not 0. */
	uint64_t remote;
	uint32_t key, size, stage;
	bool has_key; /* a datagram that has arrived names the .key that its sender used */
	int32_t status;
};
static_assert(sizeof(struct record) == CACHE_LINE, "records are whole lines");

/* One producer and one consumer. Whatever either writes here, the other stays inside it. */
struct ring {
	OWN_LINE _Atomic uint64_t tail;
	OWN_LINE _Atomic uint64_t head;
	OWN_LINE char bytes[RING_SIZE];
};

struct channel {
	pthread_mutex_t lock; /* among the program's threads and processes */
	uint32_t address, peer_address;
	uint16_t port, peer_port;
	_Atomic uint32_t send_limit, receive_limit;
	_Atomic bool monitors, wants_errors;
	_Atomic bool stage_is_taken[STAGES];
	uint32_t stage_turns[STAGES]; /* how often each has been taken */

	OWN_LINE _Atomic uint32_t queued_bytes, queued;
	_Atomic uint32_t progress; /* a futex: counts the times that a send may have got room */
	_Atomic uint32_t senders; /* that wait on it */
	_Atomic uint64_t awaited; /* the mask of congested ports that sends have met */
	_Atomic uint64_t refused; /* and of those for which they have failed */
	_Atomic int processor; /* on which the program last waited */

	OWN_LINE _Atomic int64_t unread;
	_Atomic uint64_t news_end; /* in the ring; what follows is not worth a token */
	_Atomic uint64_t watched_until; /* a receiver looks at the ring, and needs no token */
	_Atomic bool has_token, has_kick, has_plug;
	_Atomic bool wants_kick; /* once something has been received */

	OWN_LINE _Atomic uint32_t answers; /* a futex */
	int64_t answer; /* or -errno */
	char info[256 * KIB];

	struct ring out, in;
};

/* The channel's file goes on with the stages, in which remote memory access takes place. */
#define STAGES_OFFSET (16 * MIB)
#define CHANNEL_FILE_SIZE (STAGES_OFFSET + STAGES * STAGE_SIZE)
static_assert(sizeof(struct channel) <= STAGES_OFFSET, "the stages follow the channel");

/* What the service shows to all programs. */
struct board {
	_Atomic bool is_asleep;
	OWN_LINE _Atomic uint32_t count;
	_Atomic uint32_t addresses[HOSTS_MAX];
	_Atomic uint8_t maps[HOSTS_MAX][RDS_MAP_SIZE];
};

/* The service's first message, with the descriptors of a channel and of the board. */
struct welcome {
	uint32_t version, size;
};

static inline bool channel_is_full(const struct channel *channel)
{
	return channel->queued_bytes >= channel->send_limit || channel->queued >= QUEUED_MAX;
}

/* What a datagram counts for until it is read. Empty ones are not free. */
static inline uint32_t unread_cost(uint32_t length)
{
	return MAX(length, sizeof(struct record));
}

static inline bool channel_has_news(const struct channel *channel)
{
	return (int64_t)(channel->news_end - channel->in.head) > 0;
}

/* Returns where the payload goes, or NULL if there is no room. *@tail is for ring_commit(). */
char *ring_reserve(struct ring *ring, const struct record *record, uint64_t *tail);
void ring_commit(struct ring *ring, uint64_t tail);

/* Returns the first record's payload. NULL if there is none, or it makes no sense. */
const char *ring_peek(struct ring *ring, struct record *record);
void ring_consume(struct ring *ring, const struct record *record);

/* The index of @address on the board, or -1. */
int board_find(const struct board *board, uint32_t address);

/*
 * Lets others run while the caller watches for work, unless it ought to sleep instead: a processor
 * that is given to a busy stranger comes back late, whereas a sleeper that is woken goes first.
 */
bool yield_if_worthwhile(void);

/* Whether this process's recent yields have let others run. */
bool processor_is_shared(void);

/* Returns 0 or -errno. */
int futex_sleep(_Atomic uint32_t *word, uint32_t value, uint64_t ns);
void futex_rouse(_Atomic uint32_t *word);

/* Runs a program that ends once a service listens, which leaves that no child of ours. */
void run_starter(char **argv);

/* The service's socket, for bind() and connect(). Returns 0 or -ENAMETOOLONG. */
struct sockaddr_un;
int service_address(struct sockaddr_un *address);

#endif
