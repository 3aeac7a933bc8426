/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What the adapter tells the checker (check/check.h), which is in a layer above it. An adapter has
 * an observer only under `softib check` or --strict. Then no request takes the fast path.
 */
#ifndef SOFTIB_HCA_OBSERVER_H
#define SOFTIB_HCA_OBSERVER_H

#include <infiniband/verbs.h>
#include <stdbool.h>

struct checked_qp;
struct checked_rq;
struct cq;
struct hca;
struct mr;
struct object;
struct qp;
struct recv_wqe;
struct stack;

/* These follow the line that explains the matter, which error_log_latest() gives. */
enum setback {
	SETBACK_REFUSED, /* a post, for what the request says */
	SETBACK_QUEUE_FULL, /* a post, until a completion is polled */
	SETBACK_QUEUE_STUCK, /* a post, for ever */
	SETBACK_DROPPED, /* the oldest WQE, which is unreliable */
	SETBACK_WAITING, /* the oldest WQE, for HANG_TIME so far */
};

struct observer {
	/* Under hca.lock. */
	void (*made)(struct object *object);
	void (*ending)(const struct mr *mr); /* another process has deregistered it */
	/* Inside a bracket of hca/remap.h: some of the MR's pages have left their addresses. */
	void (*unmapped)(struct mr *mr);

	/* The send queue is locked for these. */

	/* The program's call has added WQEs, and the transport has not seen them yet. */
	void (*posted)(struct qp *qp);
	void (*set_back)(struct qp *qp, enum setback setback);
	/* The oldest WQE is about to complete with @status, which has been explained. */
	void (*failing)(struct qp *qp, enum ibv_wc_status status);

	/* The CQ is locked for these. The first follows the line that explains it. */
	void (*receive_failed)(const struct qp *qp, const struct ibv_wc *wc,
			       const struct recv_wqe *wqe);
	/* The completion of a receive is removed without having been polled. */
	void (*receive_purged)(const struct qp *qp, const struct ibv_wc *wc);

	/* Its service thread has ended. */
	void (*closed)(struct hca *hca);
};

#define observe(hca, event, ...)                             \
	do {                                                 \
		if (unlikely((hca)->observer))               \
			(hca)->observer->event(__VA_ARGS__); \
	} while (0)

#endif
