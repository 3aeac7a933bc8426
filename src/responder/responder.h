/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The responder decides what an arriving request does, on every transport. It has three steps:
 *
 *	admit		check the PSN, the rkey, bounds and rights, and take a receive WQE
 *	move		copy the bytes; this can be repeated, and may have to wait
 *	complete	publish the receive's CQE, and advance the expected PSN
 *
 * It does not run in the target process. It runs in whichever process has the request in hand, the
 * poster or the daemon, and works on the target's arena. So the target need make no verbs call.
 *
 * A request that has to wait is simply run again later. Its struct progress says where to go on,
 * and the receive that it took stays with the QP until something completes it. That also covers a
 * sender that dies or gives up half way, and a message that arrives in several packets.
 *
 * A short send may do all three steps under one hold of the CQ's lock, and its payload then travels
 * with the CQE (responder/placement.h). A send with invalidate first reserves its receive and frees
 * the MW, with no lock held, and is then a send like any other.
 */
#ifndef SOFTIB_RESPONDER_RESPONDER_H
#define SOFTIB_RESPONDER_RESPONDER_H

#include "responder/arrival.h"

/*
 * The part of admission that is the same for all requests on one path, which came in at @port.
 * Returns NULL, or why they are dropped.
 */
const char *responder_admit_path(const struct target *target, const struct origin *origin,
				 uint32_t port);

/* Takes the request through the three steps, as far as it can go without waiting. */
enum outcome responder_run(const struct arrival *arrival);

/*
 * As responder_run(), for a whole send or write of one packet on RC, if all is well. Otherwise it
 * returns false, and leaves the decision to responder_run().
 */
bool responder_run_fast(struct target *target, const struct origin *origin, uint32_t psn,
			const struct short_request *request, uint32_t *deferred_end);
/*
 * Whether an RDMA write or read on RC would be admitted with no more ado, leaving its PSN aside. If
 * so, this gives its access and what its rkey allows.
 */
bool responder_admits_plainly(const struct target *target, const struct origin *origin,
			      const struct request *request, struct access *access,
			      struct grant *grant);
/*
 * For XRC. arrival->target is the caller's cache of the last SRQ that was named. It may be closed.
 */
enum outcome responder_run_xrc(const struct arrival *arrival);
/* Makes that cache SRQ @srqn of the connection's domain. Fails as target_open() does. */
int responder_open_srq_qp(struct target *srq_qp, const struct target *connection, uint32_t srqn);

/* Takes in the result of a relayed access. Run the request again only if this gives DONE. */
enum outcome responder_collect(const struct request *request, struct progress *progress);

#endif
