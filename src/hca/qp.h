/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * QPs.
 *
 * A QP's state is in its block, in shared memory, because a peer's bad request can change it.
 * Whoever finds it to be ERR with the send queue locked does the flushing (hca/completer.h).
 *
 * A reset starts a new generation, with a new block and a new receive queue. So a peer that is
 * still at work on the old ones does no harm, and its late CQEs can be told from those of the new
 * QP.
 */
#ifndef SOFTIB_HCA_QP_H
#define SOFTIB_HCA_QP_H

#include "base/log.h"
#include "hca/cq.h"
#include "hca/rq.h"
#include "hca/sq.h"

struct qp {
	struct object object;
	struct hca *hca;
	struct pd *pd;
	struct cq *send_cq, *recv_cq;
	struct srq *srq;
	struct xrcd *xrcd; /* of an XRC_RECV QP, or of the QP inside an XRC SRQ */
	uint32_t qpn;
	enum ibv_qp_type type;
	struct qp_block *block;
	ref_t ref;

	struct sq sq;
	void *wire; /* the transport's, under the send queue's lock */
	/* Written under the send queue's lock; and under hca.lock, except by a migration. */
	struct ibv_qp_attr attr;

	struct rq *rq; /* .own_rq or the SRQ's */
	struct rq own_rq;
	/* Under the lock of .recv_cq. */
	uint32_t generation;
	uint16_t receives_reaped;
	atomic_bool receives_closed; /* in ERR, and no sender is still at work */
	bool receives_flushed; /* and nothing that a sender took is still to be accounted for */

	struct watch watch;
	uint32_t events_reported; /* bits of the state word */
	bool peer_existed, loss_is_explained, hang_is_explained; /* see hca/explain.h */
	_Atomic uint32_t follows; /* a QP's number, or 0; with the next, see hca/shared_qp.h */
	struct list follower_link;
	uint32_t followed_generation; /* whose events are in .events_reported; 0 at first */
	struct list groups; /* multicast */
	struct ibv_qp_cap asked; /* which may be less than it got */
	struct checked_qp *checked; /* the observer's */
};

#define qp_refuse(qp, code, format, ...) \
	hca_refuse((qp)->hca, code, "QP %#x: " format, (qp)->qpn, ##__VA_ARGS__)

struct qp_spec {
	enum ibv_qp_type type;
	struct cq *send_cq, *recv_cq;
	struct srq *srq;
	struct xrcd *xrcd;
	struct ibv_qp_cap cap;
	bool signal_all;
};

/* The actual sizes are in qp->attr.cap. */
int qp_init(struct qp *qp, struct pd *pd, const struct qp_spec *spec);
int qp_fini(struct qp *qp);

/* The hidden QP inside an XRC SRQ. It is none of the context's objects. */
int srq_qp_init(struct qp *srq_qp, struct srq *srq, struct cq *cq, struct xrcd *xrcd);
void srq_qp_fini(struct qp *srq_qp);

int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, unsigned mask);
void qp_query(struct qp *qp, struct ibv_qp_attr *attr);
int qp_post_recv(struct qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);

int qp_attach_mcast(struct qp *qp, const union ibv_gid *gid, uint16_t lid);
int qp_detach_mcast(struct qp *qp, const union ibv_gid *gid, uint16_t lid);
void qp_detach_all(struct qp *qp);

static inline enum ibv_qp_state qp_state(const struct qp *qp)
{
	return state_of(load_acquire(&qp->block->state_word));
}

static inline struct qp *qp_find(const struct hca *hca, uint32_t qpn)
{
	struct qp *qp = load_acquire(&hca->qps[qpn % QPS_MAX]);

	return qp && qp->qpn == qpn ? qp : NULL;
}

/* Until an alternate path is loaded, it has the QP's port and LID 0, and so leads nowhere. */
static inline uint8_t qp_alternate_port(const struct qp *qp)
{
	return qp->attr.alt_port_num ?: qp->attr.port_num;
}

/* The caller of these holds hca.lock. */

int qp_modify_held(struct qp *qp, const struct ibv_qp_attr *attr, unsigned mask);
/* Raises the events in @state_word that have not been raised yet, and returns their bits. */
uint32_t qp_raise_events(struct qp *qp, uint32_t state_word);
void qp_free_number(struct hca *hca, uint32_t qpn);

/* The caller of these two holds hca.lock, and the send queue's once the QP is in use. */

/*
 * Puts qp->attr in force. @from and @to are an enum ibv_qp_state with the STATE_MIGRATION bits.
 * Fails if a peer has changed either from @from.
 */
bool qp_publish(struct qp *qp, uint32_t from, uint32_t to);
int qp_reset(struct qp *qp);

#endif
