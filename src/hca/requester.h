/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Runs a send queue: one request at a time, oldest first, until one has to wait.
 *
 * Retries are kept by the clock and not by count. A request fails once it has met the same
 * answer for as long as the queue pair's retries would have lasted; until then anyone may try it
 * as often as they like.
 */
#ifndef SOFTIB_HCA_REQUESTER_H
#define SOFTIB_HCA_REQUESTER_H

#include "hca/qp.h"

/* The caller holds the send queue's lock. Never waits for a peer. */
void requester_run(struct qp *qp);

/*
 * Carries out and completes a request without queueing it, if it is a struct short_request and the
 * queue is empty. Otherwise it returns false, having refused nothing.
 */
bool requester_at_once(struct qp *qp, const struct ibv_send_wr *wr);

#endif
