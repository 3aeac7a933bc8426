/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A queue pair that is connected to itself, and only binds type 1 windows. Such a window serves
 * every connection of its domain and outlives each, so it must not wait in one's send queue.
 */
#ifndef SOFTIB_ULP_BINDER_H
#define SOFTIB_ULP_BINDER_H

#include <infiniband/verbs.h>

struct binder;

/* Returns NULL if the adapter cannot do it. */
struct binder *binder_open(struct ibv_pd *pd);
/* Accepts NULL. */
void binder_close(struct binder *binder);

/* Returns once it is done, which takes microseconds. An empty @binding revokes the key. */
int binder_bind(struct binder *binder, struct ibv_mw *mw, const struct ibv_mw_bind_info *binding);

#endif
