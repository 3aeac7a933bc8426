/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The responder's dealings with receive queues and CQs. */
#ifndef SOFTIB_RESPONDER_RECEIVE_H
#define SOFTIB_RESPONDER_RECEIVE_H

#include "responder/arrival.h"

/* The part of a receive's buffers that a send will fill. */
struct receive {
	int count;
	struct ibv_sge sge[SGE_MAX];
};

/*
 * Admits a request that takes a receive. If that can be completed on the spot, it is, and the
 * result is OUTCOME_DONE with *@held false. With *@held true, the receive stays reserved, and
 * @receive says where a send's bytes go.
 */
enum outcome receive_admit(const struct arrival *arrival, struct receive *receive, bool *held);

/*
 * All three steps, for a short send whose payload can travel with its CQE. If it returns false, it
 * may leave a receive reserved.
 */
bool receive_fast(struct target *target, const struct origin *origin, uint32_t psn,
		  const struct short_request *request);
/* The same for a write with immediate. It sets *@deferred_end as progress.deferred_end is. */
bool receive_write_fast(struct target *target, const struct origin *origin, uint32_t psn,
			const struct short_request *request, uint32_t *deferred_end);

/*
 * For a send that has something to do before it may complete: takes a receive and checks it.
 * Unless the result is an error, the receive stays reserved for receive_admit().
 */
enum outcome receive_reserve(const struct arrival *arrival);

/* Completes the reserved receive with @status. */
enum outcome receive_complete(const struct arrival *arrival, enum ibv_wc_status status);

/* The same for an error, taking a receive first if none is reserved. */
enum outcome receive_fail(const struct arrival *arrival, enum ibv_wc_status status);

#endif
