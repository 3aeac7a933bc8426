/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * mlockall(MCL_CURRENT) in a process that has an adapter open. The library's tables and arenas are
 * large and sparse. Linux would count all of them against the limit of locked memory and then fill
 * them, so the program's own mappings are locked one by one instead.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/interpose.h"
#include "base/sys.h"
#include "memory/maps.h"

static bool is_ours(const struct mapping *mapping)
{
	static const char *const files[] = { "/memfd:softib-arena ", "/memfd:softib-subnet ",
					     "/memfd:softib-registry ", "/memfd:softib-context " };

	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		if (!strncmp(mapping->path, files[i], strlen(files[i])))
			return true;
	return sys_is_in_table(mapping->start);
}

static bool next_mapping(FILE *maps, struct mapping *mapping)
{
	char *line = NULL;
	size_t size = 0;
	bool found = getline(&line, &size, maps) > 0 && !maps_parse_line(line, mapping);

	free(line);
	return found;
}

/* A reservation that could never fit is left out: malloc makes one for the service thread. */
static bool program_fits_limit(FILE *maps)
{
	struct mapping mapping;
	struct rlimit limit;
	uint64_t total = 0;

	if (getrlimit(RLIMIT_MEMLOCK, &limit))
		return false;
	while (next_mapping(maps, &mapping)) {
		uint64_t size = mapping.end - mapping.start;

		if (!is_ours(&mapping) && (mapping.readable || size <= limit.rlim_cur))
			total += size;
	}
	rewind(maps);
	return total <= limit.rlim_cur;
}

static int lock_program(FILE *maps, int flags)
{
	struct mapping mapping;

	/* This checks the flags and the process's privileges, and fills no page. */
	int err = NEXT(mlockall)(flags | MCL_ONFAULT) ? -errno : 0;

	if (err && (err != -ENOMEM || !program_fits_limit(maps)))
		return err;
	/* Had it succeeded, it would have ended an earlier MCL_FUTURE. */
	if (err && !(flags & MCL_FUTURE))
		munlockall();
	if (flags & MCL_FUTURE)
		NEXT(mlockall)(flags & ~MCL_CURRENT);
	while (next_mapping(maps, &mapping)) {
		void *start = (void *)(uintptr_t)mapping.start;
		size_t size = mapping.end - mapping.start;

		if (is_ours(&mapping))
			munlock(start, size);
		else /* As in Linux, a mapping that cannot be filled is no error. */
			mlock2(start, size, flags & MCL_ONFAULT ? MLOCK_ONFAULT : 0);
	}
	return 0;
}

EXPORT int mlockall(int flags)
{
	int saved = errno;
	FILE *maps = (flags & MCL_CURRENT) && sys_has_tables() ? fopen(OWN_MAPS, "rce") : NULL;

	if (!maps)
		return NEXT(mlockall)(flags);

	int err = lock_program(maps, flags);

	fclose(maps);
	errno = err ? -err : saved;
	return err ? -1 : 0;
}
