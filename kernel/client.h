/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The client's side of a job (wire/offload.h). The caller's thread runs all of it.
 *
 * A link is the client's view of one worker. It has a slot for each chunk that the worker may hold,
 * with a buffer for the result and two keys:
 *
 *	FREE -> QUEUED -> SENT -> ANSWERED -> FREE
 *	                  |       |           the keys are dead, and the result has been delivered
 *	                  |       the keys are being invalidated
 *	                  they are registered
 *
 * A free slot takes the first chunk that waits, so faster workers get more. To give a worker up is
 * to stop its channel, which ends its keys, and to mark its chunks as waiting again.
 *
 * A chunk is queued whether or not there is a credit to send it with. So while any chunk is left,
 * some worker is running out of time, and the job has an end whatever the workers do.
 */
#ifndef SOFTIB_KERNEL_CLIENT_H
#define SOFTIB_KERNEL_CLIENT_H

#include <linux/ktime.h>
#include <softib/offload_pages.h>

#include "channel.h"
#include "wire/offload.h"

enum {
	SIB_INPUT,
	SIB_OUTPUT,
	SIB_SLOT_KEYS
};

#define SIB_SLOTS_MAX (SIB_KEYS_MAX / SIB_SLOT_KEYS)

struct sib_slot {
	enum {
		SIB_SLOT_FREE,
		SIB_SLOT_QUEUED,
		SIB_SLOT_SENT,
		SIB_SLOT_ANSWERED
	} state;
	unsigned long index;
	struct sib_key keys[SIB_SLOT_KEYS];
	u64 ticket; /* of their invalidation */
	void *result;
	struct page **result_pages;
	size_t result_size;
};

struct sib_link {
	enum {
		SIB_LINK_DIALLING,
		SIB_LINK_OPENING,
		SIB_LINK_READY,
		SIB_LINK_CLOSED
	} state;
	struct sib_client *client;
	struct sib_pages_worker *worker;
	struct sib_channel *channel;

	struct sib_slot *slots;
	unsigned int nr_slots, in_hand;
	size_t result_room;
	ktime_t heard_at, finished_at;
	bool owes_pong;
};

struct sib_client {
	struct sib_pages_job job; /* with its defaults */
	struct sib_link *links;
	struct sib_bell bell;
	ktime_t clock; /* by which workers are timed */
	int error; /* ends the job */

	unsigned long nr_chunks, nr_delivered;
	unsigned long *waiting; /* a bit for each chunk */
	unsigned long first_waiting; /* none before it is set */
};

/* A function that fails for a link has told its worker why, by one of these. */
__printf(3, 4) int sib_link_blame(struct sib_link *link, int error, const char *format, ...);
int sib_link_check(struct sib_link *link, int channel_error);
int sib_link_protocol_broken(struct sib_link *link);

/* link.c */
void sib_link_open(struct sib_link *link, struct sib_client *client,
		   struct sib_pages_worker *worker);
/* Does all that can be done now, and closes the link if it has failed. */
void sib_link_step(struct sib_link *link);
void sib_link_close(struct sib_link *link);

/* slots.c */
int sib_slots_create(struct sib_link *link, unsigned int window);
/* Only after the channel has been stopped. Their chunks wait again. */
void sib_slots_destroy(struct sib_link *link);
/* Gives waiting chunks to the free slots, and sends one if it can. */
int sib_slots_dispatch(struct sib_link *link);
/* The slot in which the worker has that chunk, or NULL. */
struct sib_slot *sib_slots_find(struct sib_link *link, u64 index);
int sib_slots_answer(struct sib_link *link, const struct offload_result *result);
/* Passes on the results whose keys are dead. */
void sib_slots_deliver(struct sib_link *link);

#endif
