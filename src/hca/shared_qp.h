/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * XRC_RECV QPs that several processes have open, by ibv_open_qp().
 *
 * Such a QP lasts until its last user destroys it or ends. But its block has to be in the arena of
 * one process, its owner. Each other user has a follower. That is an idle XRC_RECV QP with a number
 * of its own, which the program does not see.
 *
 * A follower reads the attributes and the events from the owner's block, and has the owner's
 * service thread carry its modifications out. When the owner lets the QP go, the daemon copies the
 * block to a follower's, and gives that the QP's number (daemon/qps.c). So traffic goes on even
 * while the heir is stopped. The heir finds out later that it is the owner.
 */
#ifndef SOFTIB_HCA_SHARED_QP_H
#define SOFTIB_HCA_SHARED_QP_H

#include "hca/qp.h"

/* Makes a new XRC_RECV QP a follower of QP @qpn of its domain. */
int shared_qp_follow(struct qp *qp, uint32_t qpn);

/* qp_modify() and qp_query() for a QP that may be a follower. */
int shared_qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, unsigned mask);
void shared_qp_query(struct qp *qp, struct ibv_qp_attr *attr);

/* For the service thread: brings the followers up to date, and runs another process's errand. */
void shared_qps_serve(struct hca *hca);

#endif
