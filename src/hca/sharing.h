/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What a process can do to the PDs and MRs that it shares with others (shm/sharers.h).
 *
 * Any process of a context may deregister an MR. The MR's owner may be stopped, so the other
 * process revokes the key in the owner's arena itself. The owner's service thread clears up later.
 */
#ifndef SOFTIB_HCA_SHARING_H
#define SOFTIB_HCA_SHARING_H

#include "hca/pd.h"

/* Returns false if @owner has no MR with @key. */
bool sharing_read_mr(const struct peer *owner, uint32_t key, struct region *region);

/* Returns once no peer can touch the memory by @key; or -ENOENT or -EBUSY. */
int sharing_revoke_mr(struct peer *owner, uint32_t key);

/* Waits until @owner has cleared up after that, unless it is stopped. */
void sharing_await_reaping(struct peer *owner);

/* For the service thread. @has_departures says that a client may have gone. */
void sharing_reap_mrs(struct hca *hca, bool has_departures);

/* Fails with -EBUSY if another process has an MR, a QP or an SRQ in @pd. */
int sharing_check_pd_unused(const struct pd *pd);

#endif
