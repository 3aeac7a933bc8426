/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Look-ups on a handle ignore preloaded libraries, so a program that opens libibverbs itself is
 * given this library in its place.
 *
 * The loader finds the caller's RUNPATH and $ORIGIN from its return address. So the wrapper must
 * end in a real tail call, and this file is always optimised and never instrumented.
 */
#include <string.h>

#include "base/interpose.h"

static __attribute__((noinline)) const char *substitute(const char *file)
{
	static const char soname[] = "libibverbs.so";
	const char *slash = file ? strrchr(file, '/') : NULL, *name = slash ? slash + 1 : file;
	Dl_info self;

	if (!name || strncmp(name, soname, strlen(soname)) != 0)
		return file;
	name += strlen(soname);
	if (*name && strcmp(name, ".1") != 0 && strncmp(name, ".1.", 3) != 0)
		return file;
	return dladdr(soname, &self) ? self.dli_fname : file;
}

EXPORT void *dlopen(const char *file, int mode)
{
	return NEXT(dlopen)(substitute(file), mode);
}
