/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "preload/verbs/objects.h"

#include <string.h>

int check_own(struct ibv_context *context)
{
	if (likely(!is_inherited(context)))
		return 0;
	check_inherited_use();
	return refuse(EIO, "this context was opened before a fork; the child has to open its own");
}

int check_usable(struct ibv_context *context)
{
	return check_own(context) ?: hca_check_associated(to_context(context)->hca);
}

static bool is_switched_on(const char *variable)
{
	const char *value = getenv(variable);

	return value && strcmp(value, "0") != 0;
}

int check_destroyable(struct ibv_context *context)
{
	const struct hca *hca = to_context(context)->hca;

	if (!client_is_disassociated(&hca->client) || to_context(context)->is_closing ||
	    is_switched_on("RDMAV_ALLOW_DISASSOC_DESTROY") ||
	    is_switched_on("MLX4_DEVICE_FATAL_CLEANUP"))
		return 0;
	return hca_refuse(hca, EIO,
			  "nothing of a removed adapter can be destroyed unless "
			  "RDMAV_ALLOW_DISASSOC_DESTROY=1 is set");
}

void *object_alloc(struct ibv_context *context, size_t size)
{
	int err = check_usable(context);

	return err ? to_null(NULL, err) : calloc(1, size);
}

int check_call(struct ibv_context *context, enum verb verb)
{
	int err = check_usable(context);

	return err ? err : check_fault(context, verb);
}

void *object_alloc_for(struct ibv_context *context, size_t size, enum verb verb)
{
	int err = check_call(context, verb);

	return err ? to_null(NULL, err) : calloc(1, size);
}

int check_capable(struct ibv_context *context, enum capability capability)
{
	int err = check_usable(context);

	return err ? err : hca_require(to_context(context)->hca, capability);
}

void context_list(struct ibv_context *context, struct list *head, struct list *link)
{
	pthread_mutex_lock(&context->mutex);
	list_append(head, link);
	pthread_mutex_unlock(&context->mutex);
}

void context_unlist(struct ibv_context *context, struct list *link)
{
	pthread_mutex_lock(&context->mutex);
	list_remove(link);
	pthread_mutex_unlock(&context->mutex);
}
