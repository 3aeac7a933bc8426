/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hca/context.h"

#include <stdlib.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "base/sys.h"

static const struct {
	const char *name;
	enum limit limit;
} kinds[OBJECT_KINDS] = {
	[OBJECT_PD] = { "protection domain", LIMIT_PD },
	[OBJECT_MR] = { "memory region", LIMIT_MR },
	[OBJECT_CQ] = { "completion queue", LIMIT_CQ },
	[OBJECT_QP] = { "queue pair", LIMIT_QP },
	[OBJECT_SRQ] = { "shared receive queue", LIMIT_SRQ },
	[OBJECT_AH] = { "address handle", LIMIT_AH },
	[OBJECT_MW] = { "memory window", LIMIT_MW },
};

const char *object_kind_name(enum object_kind kind)
{
	return kinds[kind].name;
}

NOINLINE int hca_require(const struct hca *hca, enum capability capability)
{
	if (profile_has(hca->client.subnet.profile, capability))
		return 0;
	return hca_refuse(hca, EOPNOTSUPP, "the adapter has no %s, under the profile %.255s",
			  capability_rows[capability].noun, hca->client.subnet.profile->source);
}

int hca_check_associated(const struct hca *hca)
{
	if (!client_is_disassociated(&hca->client))
		return 0;
	return hca_refuse(hca, EIO, "the context has lost its adapter by `softib fault remove`");
}

int context_init(struct context *context, struct hca *hca)
{
	*context = (struct context){
		.hca = hca,
		.event_fd = eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE),
		.events_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	if (context->event_fd < 0)
		return -errno;
	list_init(&context->events);
	list_init(&context->channels);
	list_init(&context->ended_mrs);
	for (unsigned kind = 0; kind < OBJECT_KINDS; kind++)
		list_init(&context->objects[kind]);

	pthread_mutex_lock(&hca->lock);

	int err = hca_check_associated(hca);

	if (!err && !(context->listing = arena_listing_alloc(&hca->client)))
		err = -ENOMEM;
	if (!err)
		list_append(&hca->contexts, &context->link);
	pthread_mutex_unlock(&hca->lock);
	if (err)
		sys_close(context->event_fd);
	return err;
}

void context_begin_closing(struct context *context)
{
	pthread_mutex_lock(&context->hca->lock);
	context->is_closing = true;
	pthread_mutex_unlock(&context->hca->lock);
}

void context_fini(struct context *context)
{
	pthread_mutex_lock(&context->hca->lock);
	list_remove(&context->link);
	arena_listing_free(&context->hca->client, context->listing);
	pthread_mutex_unlock(&context->hca->lock);

	list_for_each(struct event, event, &context->events, link)
		free(event);
	sys_close(context->event_fd);
}

NOINLINE void context_raise(struct context *context, enum ibv_event_type type,
			    struct object *object, uint8_t port)
{
	struct event *event = malloc(sizeof(*event));
	if (!event)
		return;
	*event = (struct event){ .type = type, .object = object, .port = port };

	pthread_mutex_lock(&context->events_lock);
	if (context->has_last_event) {
		free(event);
	} else {
		list_append(&context->events, &event->link);
		eventfd_raise(context->event_fd);
	}
	pthread_mutex_unlock(&context->events_lock);
}

void context_end_events(struct context *context)
{
	pthread_mutex_lock(&context->events_lock);
	context->has_last_event = true;
	eventfd_raise_for_good(context->event_fd);
	pthread_mutex_unlock(&context->events_lock);
}

int context_next_event(struct context *context, struct event *event)
{
	struct event *first = NULL;
	bool has_ended = false;

	/* A count has no event if that was withdrawn after we had read it. */
	while (!first && !has_ended) {
		eventfd_t count;

		if (eventfd_read(context->event_fd, &count))
			return -errno;
		pthread_mutex_lock(&context->events_lock);
		first = list_first(&context->events, struct event, link);
		if (first) {
			list_remove(&first->link);
			if (first->object)
				first->object->events_taken++;
		}
		has_ended = context->has_last_event;
		pthread_mutex_unlock(&context->events_lock);
	}
	if (!first)
		return hca_check_associated(context->hca);
	*event = *first;
	free(first);
	return 0;
}

/* Each client counts its own objects, so a death gives them back with no more ado. */
static uint64_t adapter_total(const struct hca *hca, enum object_kind kind)
{
	const struct registry *registry = hca->client.link.registry;
	uint32_t end = MIN(registry->clients_end, CLIENTS_MAX);
	uint64_t total = 0;

	for (const struct client_entry *c = registry->clients; c < registry->clients + end; c++)
		if (c->id && c->node == hca->client.node && !c->is_disassociated)
			total += c->objects[kind];
	return total;
}

int object_add(struct object *object, struct context *context, enum object_kind kind)
{
	struct hca *hca = context->hca;
	uint32_t limit = hca_limit(hca, kinds[kind].limit);
	int err = hca_require(hca, limit_rows[kinds[kind].limit].needs);

	if (err)
		return err;
	if (hca->client.fatal)
		return hca_refuse(hca, EIO, "no new %s: %s", kinds[kind].name, hca->client.fatal);
	hca->client.entry->objects[kind]++;
	if (adapter_total(hca, kind) > limit) {
		hca->client.entry->objects[kind]--;
		return hca_refuse(hca, ENOMEM, "the adapter has room for only %u %ss", limit,
				  kinds[kind].name);
	}
	*object = (struct object){ .context = context, .kind = kind };
	if (kind != OBJECT_AH && kind != OBJECT_MW &&
	    !(object->listing = arena_listing_alloc(&hca->client))) {
		hca->client.entry->objects[kind]--;
		return -ENOMEM;
	}
	list_append(&context->objects[kind], &object->link);
	observe(hca, made, object);
	return 0;
}

static void listing_show(const struct hca *hca, struct listing *listing, unsigned kind)
{
	uint32_t number = load_relaxed(&listing->number);

	listing->kind = kind;
	while (!number)
		number = add_relaxed(&hca->client.link.registry->listed[kind], 1) + 1;
	/* Pairs with the daemon's acquire: the listing is written before it is seen. */
	store_release(&listing->number, number);
}

void object_show_held(struct object *object, struct listed is)
{
	is.context = load_relaxed(&object->context->listing->number);
	object->listing->is = is;
	listing_show(object->context->hca, object->listing, object->kind);
}

void object_show(struct object *object, struct listed is)
{
	struct hca *hca = object->context->hca;

	pthread_mutex_lock(&hca->lock);
	object_show_held(object, is);
	pthread_mutex_unlock(&hca->lock);
}

void context_show(struct context *context)
{
	listing_show(context->hca, context->listing, LISTED_CONTEXT);
}

int object_check_unused(const struct object *object)
{
	if (!object->users)
		return 0;
	return hca_refuse(object->context->hca, EBUSY, "the %s is still used by %u other objects",
			  kinds[object->kind].name, object->users);
}

void object_remove(struct object *object)
{
	struct context *context = object->context;

	list_remove(&object->link);
	arena_listing_free(&context->hca->client, object->listing);
	context->hca->client.entry->objects[object->kind]--;

	pthread_mutex_lock(&context->events_lock);
	list_for_each(struct event, event, &context->events, link) {
		if (event->object != object)
			continue;
		list_remove(&event->link);
		free(event);
		eventfd_take_back(context->event_fd, 1);
	}
	pthread_mutex_unlock(&context->events_lock);
}
