/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Keys in a PD that several processes share (shm/sharers.h).
 *
 * Each process keeps its own MRs and MWs. A key that comes to a QP of another process is foreign
 * there, and the process that has it is its lender. Every access by a foreign key is forwarded to
 * the lender, so its pages are copied, kept and revoked as those of any other MR are.
 *
 * The fast paths look only at a process's own keys, and so leave foreign keys to the slow ones.
 */
#ifndef SOFTIB_MEMORY_FOREIGN_H
#define SOFTIB_MEMORY_FOREIGN_H

#include "memory/keys.h"
#include "shm/dma.h"
#include "shm/sharers.h"

/*
 * If the key of @access is foreign at dma->peer, makes @dma the same at its lender, where it has no
 * DMA slot yet. It then returns 0, and the caller has to put dma->peer. Otherwise it gives
 * -ENOKEY, or -EAGAIN if it cannot tell now.
 */
int foreign_forward(struct dma *dma, const struct access *access);

/*
 * Tells the other sharers that this process is about to use the index of @key. Returns false if one
 * of them has that index, or wants it. The caller holds hca.lock until the key is published.
 */
bool foreign_claim_index(const struct peer *self, uint32_t key);

/* key_alloc(), for a key whose index has been claimed. Returns 0 if there is none. */
uint32_t foreign_alloc_key(const struct peer *self, struct keys *keys);

#endif
