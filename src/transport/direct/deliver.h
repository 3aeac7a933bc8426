/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Takes one request along its path, and runs the responder on the QP at the end. */
#ifndef SOFTIB_TRANSPORT_DIRECT_DELIVER_H
#define SOFTIB_TRANSPORT_DIRECT_DELIVER_H

#include "responder/placement.h"
#include "transport/direct/path.h"
#include "transport/direct/pipeline.h"

/* How many destinations a UD QP remembers. */
#define DATAGRAM_PATHS 64

struct datagram_paths {
	struct path *paths[DATAGRAM_PATHS];
	uint32_t next_member; /* of the multicast in progress: a slot in the registry */
	uint64_t reached[]; /* the ports that it gets to */
};

/* qp.wire on the direct wire. */
struct direct_qp {
	struct path path; /* of a connected QP */
	struct pipeline pipeline;
	struct placement_wait deferred;
	struct datagram_paths *datagrams; /* of a UD QP */
	struct iovec bounce; /* see transport/direct/bounce.h */
};

static inline struct direct_qp *direct_of(const struct qp *qp)
{
	return qp->wire;
}

/* Takes the request as far as it can go without waiting. It is called again if need be. */
enum outcome deliver(struct qp *qp, const struct request *request, struct progress *progress);

/* Waits a little for sq.has_deferred_write to end. Returns whether it has. */
bool deliver_await_placement(struct qp *qp);

/* transport.run_fast() */
bool deliver_fast(struct qp *qp, const struct short_request *request);

#endif
