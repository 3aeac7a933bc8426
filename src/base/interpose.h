/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a function needs in order to stand in front of libc's. */
#ifndef SOFTIB_BASE_INTERPOSE_H
#define SOFTIB_BASE_INTERPOSE_H

#include <dlfcn.h>
#include <stdatomic.h>

/* The library is built with hidden visibility; this marks what the program may bind to. */
#define EXPORT __attribute__((visibility("default")))

/*
 * The definition that @name would have had without softib. It is looked up on first use,
 * because other libraries' constructors call in before any of ours could have run.
 */
#define NEXT(name)                                                                  \
	({                                                                          \
		static void *_Atomic cached;                                        \
		void *next = atomic_load_explicit(&cached, memory_order_relaxed);   \
		if (!next) {                                                        \
			next = dlsym(RTLD_NEXT, #name);                             \
			atomic_store_explicit(&cached, next, memory_order_relaxed); \
		}                                                                   \
		(__typeof__(&(name)))next;                                          \
	})

#endif
