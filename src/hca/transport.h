/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What a wire provides to the adapter. The direct wire, the packet wire and iWARP each fill in one
 * of these tables (transport/choose.h), and the adapter reaches its wire only through that.
 *
 * The adapter checks and queues WQEs, and keeps the QPs' states. The transport takes WQEs from the
 * send queue to their responders, with the help of hca/requester.h.
 */
#ifndef SOFTIB_HCA_TRANSPORT_H
#define SOFTIB_HCA_TRANSPORT_H

#include <infiniband/verbs.h>
#include <stdbool.h>

struct hca;
struct qp;
struct short_request;

/* One call of ibv_modify_qp(). */
struct transition {
	enum ibv_qp_state from, to;
	const struct ibv_qp_attr *attr;
	unsigned mask;
};

/* What the verbs allow on a wire, where InfiniBand and iWARP differ. */
struct protocol {
	const char *name;
	bool has_immediate_data, has_address_handles;
	/*
	 * What the lkey of a read needs beside IBV_ACCESS_LOCAL_WRITE. If that is anything, the key
	 * is sent to the peer, and so is checked at the post instead of with the response.
	 */
	unsigned read_sink_access;

	/* Refuses a transition, or corrects its .to and .mask to what is to happen. */
	int (*check_transition)(const struct qp *qp, struct transition *transition);
	/* Optional. Gives a QP in RESET the attributes that programs do not set. */
	void (*preset)(struct qp *qp);
};

struct transport {
	const struct protocol *protocol;
	/* Under an observer, .run() has carried a WQE out on return, unless that must wait. */
	bool runs_in_the_post;

	/* Under hca.lock. The first sets sq.ring, for sq.mask + 1 WQEs, and may set qp.wire. */
	int (*create)(struct qp *qp);
	void (*destroy)(struct qp *qp);

	/* The send queue is locked for these. */

	/* Takes the queued WQEs as far as they go without waiting for a peer. */
	void (*run)(struct qp *qp);
	/*
	 * Optional. Carries out a request that no WQE is ahead of, if all is well and it need not
	 * wait. Otherwise it returns false, and the request is queued. If it has been delivered all
	 * the same, sq.progress says so.
	 */
	bool (*run_fast)(struct qp *qp, const struct short_request *request);
	/* A transition is in force, and the send queue has not been run since. */
	void (*modified)(struct qp *qp, const struct transition *transition);
	/*
	 * The QP has left the states that send. Gives up the WQEs under way, and leaves sq.next at
	 * the first that has not completed. Returns false if it has to be called again soon.
	 */
	bool (*stop)(struct qp *qp);
	/* Optional. After that, the send queue starts again from position 0. */
	void (*reset)(struct qp *qp);
	/* The PSN of the next WQE, for ibv_query_qp(). */
	uint32_t (*next_psn)(const struct qp *qp);

	/* These are optional, for a transport that works while the program does something else. */

	/* Lets it finish what it can at once, for @qp; or for all QPs, if that is NULL. */
	void (*catch_up)(struct hca *hca, struct qp *qp);
	/* A poll keeps finding nothing. Returns whether this has slept to let the transport run. */
	bool (*yield)(struct hca *hca);
	/*
	 * Under hca.lock, after an alert for @qp. It may schedule the send queue. Returns whether
	 * it has logged why the QP has failed.
	 */
	bool (*alerted)(struct qp *qp);
};

#endif
