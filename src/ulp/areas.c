/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Memory that stays registered. Each adapter gets its region when it first needs one. */
#include <stdlib.h>
#include <sys/mman.h>

#include "base/sys.h"
#include "ulp/context.h"

static int area_add(struct sib_context *context, const void *memory, size_t size, int fd)
{
	struct area *area = malloc(sizeof(*area));
	if (!area)
		return failure(ENOMEM, "out of memory");

	*area = (struct area){ .start = (char *)memory, .size = size, .fd = fd };
	context_enter(context);
	list_append(&context->areas, &area->link);
	return context_leave(context, 0);
}

void *sib_alloc(struct sib_context *context, size_t size)
{
	int fd;
	void *memory = mappable_alloc(MAX(size, 1), &fd);

	if (memory && area_add(context, memory, MAX(size, 1), fd)) {
		munmap(memory, MAX(size, 1));
		sys_close(fd);
		return NULL;
	}
	return memory;
}

int sib_register(struct sib_context *context, const void *memory, size_t size)
{
	if (!size || !sys_is_mapped(memory, size))
		return failure(EFAULT, "the %zu bytes at %p are not the program's memory", size,
			       memory);
	return area_add(context, memory, size, -1);
}

static void area_free(struct sib_context *context, struct area *area)
{
	for (unsigned i = 0; i < context->adapter_count; i++) {
		keys_flush(&context->adapters[i]->shared.keys);
		if (area->regions[i])
			ibv_dereg_mr(area->regions[i]);
	}
	if (area->fd >= 0)
		munmap(area->start, area->size);
	sys_close(area->fd);
	list_remove(&area->link);
	free(area);
}

void areas_free_all(struct sib_context *context)
{
	list_for_each(struct area, area, &context->areas, link)
		area_free(context, area);
}

int sib_free(struct sib_context *context, const void *memory)
{
	if (!memory)
		return 0;
	context_enter(context);
	list_for_each(struct area, area, &context->areas, link) {
		if (area->start != memory)
			continue;
		if (area->users)
			return context_leave(context,
					     failure(EBUSY,
						     "%u operations or keys still use the memory",
						     area->users));
		area_free(context, area);
		return context_leave(context, 0);
	}
	return context_leave(
		context, failure(EINVAL, "%p is not from sib_alloc() or sib_register()", memory));
}

static struct ibv_mr *register_area(struct area *area, const struct adapter *adapter)
{
	unsigned access =
		adapter->shared.keys.strategy == SIB_KEYS_WINDOWS ? IBV_ACCESS_MW_BIND : 0;
	struct ibv_mr *mr = area->is_read_only ?
				    NULL :
				    ibv_reg_mr(adapter->shared.pd, area->start, area->size,
					       access | IBV_ACCESS_LOCAL_WRITE);

	if (mr || (!area->is_read_only && errno != EFAULT))
		return mr;
	area->is_read_only = true;
	return ibv_reg_mr(adapter->shared.pd, area->start, area->size, access);
}

/* If the whole cannot be registered, the caller's own try for its part will say why. */
struct area *area_get(struct sib_context *context, struct adapter *adapter, const void *memory,
		      size_t size, bool to_write)
{
	list_for_each(struct area, area, &context->areas, link) {
		uintptr_t offset = (uintptr_t)memory - (uintptr_t)area->start;
		struct ibv_mr **region = &area->regions[adapter->number];

		if (offset > area->size || size > area->size - offset)
			continue;
		if (!*region)
			*region = register_area(area, adapter);
		if (!*region || (to_write && area->is_read_only))
			return NULL;
		area->users++;
		return area;
	}
	return NULL;
}
