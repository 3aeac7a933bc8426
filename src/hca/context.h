/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An ibv_context: the objects made through it, and its asynchronous events. */
#ifndef SOFTIB_HCA_CONTEXT_H
#define SOFTIB_HCA_CONTEXT_H

#include "hca/hca.h"

/* The part that all objects have in common. */
struct object {
	struct list link;
	struct context *context;
	enum object_kind kind;
	unsigned users; /* other objects that depend on it; under hca.lock */
	unsigned events_taken; /* asynchronous events that the program has been given */
	struct listing *listing; /* NULL for an address handle or an MW */
	const struct stack *made_at; /* the observer's */
};

struct context {
	struct list link;
	struct hca *hca;
	struct list objects[OBJECT_KINDS], channels; /* under hca.lock */
	struct list ended_mrs; /* under hca.lock: see mr_end() */
	bool is_closing; /* see context_begin_closing() */
	struct listing *listing;

	_Atomic size_t device_memory; /* bytes in use */

	int event_fd; /* a semaphore with one count for each queued event */
	pthread_mutex_t events_lock;
	struct list events;
	bool has_last_event; /* under that lock */
};

struct event {
	struct list link;
	enum ibv_event_type type;
	struct object *object; /* NULL for a port's or the adapter's */
	uint8_t port;
};

/* Refuses with -EOPNOTSUPP unless the adapter has @capability. */
int hca_require(const struct hca *hca, enum capability capability);

/* Refuses with -EIO if the adapter has been removed since the process opened it. */
int hca_check_associated(const struct hca *hca);

int context_init(struct context *context, struct hca *hca);
/* softib is about to destroy what is left in it. From now on no other thread removes an object. */
void context_begin_closing(struct context *context);
/* It has no objects left. */
void context_fini(struct context *context);

void context_raise(struct context *context, enum ibv_event_type type, struct object *object,
		   uint8_t port);
/* No event follows those that are queued. */
void context_end_events(struct context *context);
/*
 * Blocks unless the program has made .event_fd non-blocking. A cancellation point. Gives -EIO after
 * the last event.
 */
int context_next_event(struct context *context, struct event *event);

static inline void object_raise(struct object *object, enum ibv_event_type type)
{
	context_raise(object->context, type, object, 0);
}

/*
 * Shows an object in the inventory (shm/inventory.h), or updates what is shown. This is for those
 * that the program has been given, so the ones that softib makes for itself stay out.
 */
void object_show(struct object *object, struct listed is);
void object_show_held(struct object *object, struct listed is); /* under hca.lock */
void context_show(struct context *context);

/* 0 if it is not shown. */
static inline uint32_t object_number(const struct object *object)
{
	return load_relaxed(&object->listing->number);
}

/* The caller of these holds hca.lock. Adding fails if the profile allows no more. */
int object_add(struct object *object, struct context *context, enum object_kind kind);
const char *object_kind_name(enum object_kind kind);

/* Counts a user more, or one fewer. */
static inline void object_use(struct object *object, int step)
{
	object->users += step;
	if (object->listing)
		store_relaxed(&object->listing->users, object->users);
}

/* Fails with -EBUSY if the object has users. */
int object_check_unused(const struct object *object);
/* Also withdraws its events that the program has not taken. */
void object_remove(struct object *object);

#endif
