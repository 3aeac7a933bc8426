/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A subnet with its management plane, in one process and on a clock of the test's own. */
#ifndef SOFTIB_TESTS_UNIT_PLANE_H
#define SOFTIB_TESTS_UNIT_PLANE_H

#include <stdlib.h>

#include "base/sys.h"
#include "fabric/topology.h"
#include "mgmt/mgmt.h"

struct plane {
	struct subnet subnet;
	struct mgmt mgmt;
	void *block;
	struct registry *registry;
};

static inline void plane_count(UNUSED struct mgmt *mgmt)
{
}

static inline void plane_changed(UNUSED struct mgmt *mgmt, UNUSED uint32_t node)
{
}

/* Carries every MAD in flight, @later nanoseconds from the last time. */
static inline void plane_run(struct plane *plane, uint64_t later)
{
	mgmt_run(&plane->mgmt, plane->mgmt.timers.now + later);
}

/* Nothing has run yet, so the ports are in INIT. */
static inline struct plane *plane_new(const char *spec, bool builtin_sm)
{
	static const struct mgmt_hooks hooks = { plane_count, plane_changed, NULL };
	struct plane *plane = calloc(1, sizeof(*plane));
	struct topology topology;

	if (!plane || topology_load(&topology, spec))
		abort();
	plane->block = calloc(1, subnet_bytes(topology.count));
	plane->registry = sys_map_zeroes(sizeof(*plane->registry));
	if (!plane->block || !plane->registry)
		abort();
	subnet_format(&plane->subnet, plane->block, topology.count);
	topology_build(&topology, &plane->subnet);
	topology_free(&topology);
	plane->mgmt = (struct mgmt){ .subnet = &plane->subnet,
				     .registry = plane->registry,
				     .hooks = &hooks };
	if (mgmt_init(&plane->mgmt, builtin_sm))
		abort();
	return plane;
}

static inline void plane_free(struct plane *plane)
{
	mgmt_fini(&plane->mgmt);
	free(plane->block);
	sys_unmap(plane->registry, sizeof(*plane->registry));
	free(plane);
}

#endif
