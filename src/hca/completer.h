/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Completing and flushing work requests, whichever wire carried them. */
#ifndef SOFTIB_HCA_COMPLETER_H
#define SOFTIB_HCA_COMPLETER_H

#include "hca/qp.h"

/* The caller of all but rq_flush() holds the send queue's lock. */

/* Completes the oldest request. Any status but success is reported, signalled or not. */
void sq_complete(struct qp *qp, enum ibv_wc_status status);
/* Only adds the completion, for the request that sq.next has just passed. */
void sq_report(struct qp *qp, uint64_t wr_id, enum ibv_wc_opcode opcode, uint32_t length,
	       enum ibv_wc_status status);

/* Ends the attempts at the oldest request, which stays queued. */
void sq_abandon(struct qp *qp);

/*
 * For a queue pair in ERR or SQE: flushes what that state flushes. Returns false if receives
 * are left because a peer is still at work on them; then call it again soon.
 */
bool qp_flush(struct qp *qp);

/*
 * For a queue pair that admits nothing any more: if no peer is still at work, completes or
 * flushes all its receives and returns true. Does not wait for long.
 */
bool rq_close(struct qp *qp);

/* Flushes the receives that were posted after rq_close(). */
void rq_flush(struct qp *qp);

#endif
