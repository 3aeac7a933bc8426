/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * InfiniBand's communication manager (IBTA vol. 1, chapter 12), on every adapter of a subnet.
 *
 *   active:    IDLE -> REQ_SENT -> REP_RCVD -> ESTABLISHED -> DREQ_SENT -> TIMEWAIT -> IDLE
 *   passive:           REQ_RCVD -> REP_SENT ->             or DREQ_RCVD
 *   datagram:  IDLE -> SIDR_REQ_SENT, or SIDR_REQ_RCVD                  -> TIMEWAIT -> IDLE
 *
 * A REJ or a time-out leads to TIMEWAIT from any state. Messages are lost and repeated, so an end
 * sends its REQ, REP, DREQ or SIDR_REQ until the next message comes, and keeps its RTU, REJ or
 * SIDR_REP to answer repeats with. A repeat that finds the owner still deciding gets an MRA.
 *
 * A connection outlives its owner: once released, it takes leave of its peer and sits out its
 * timewait alone. The owner is always told last, so it may release the connection there and then.
 */
#ifndef SOFTIB_MGMT_CM_IBCM_H
#define SOFTIB_MGMT_CM_IBCM_H

#include "base/hash.h"
#include "mgmt/cm/event.h"
#include "mgmt/cm/path.h"
#include "mgmt/mgmt.h"
#include "wire/cm.h"

enum ibcm_state {
	IBCM_IDLE,
	IBCM_REQ_SENT,
	IBCM_REQ_RCVD,
	IBCM_REP_SENT,
	IBCM_REP_RCVD,
	IBCM_ESTABLISHED,
	IBCM_DREQ_SENT,
	IBCM_DREQ_RCVD,
	IBCM_SIDR_REQ_SENT,
	IBCM_SIDR_REQ_RCVD,
	IBCM_TIMEWAIT,
};

struct ibcm_conn {
	struct ibcm *ibcm;
	void *owner; /* NULL once it has been released */
	enum ibcm_state state;
	enum ibv_qp_type qp_type;
	uint64_t service_id;
	struct mad_address peer; /* with the local port */
	struct path_record path; /* from this end; a SIDR_REQ gives only part of it */

	uint32_t local_id, remote_id;
	uint64_t remote_guid; /* for SIDR, the requester's address */
	uint32_t local_qpn, remote_qpn, rq_psn, sq_psn;
	uint8_t responder_resources, initiator_depth, retry_count, rnr_retry_count, ack_timeout;

	be64 tid; /* of the exchange under way */
	struct mad_retry retry;
	bool patient; /* it sends MRAs */
	struct mad *pending; /* is being sent until the next message comes */
	struct mad *answer; /* for repeats */
	struct timer timewait;

	struct list link;
	struct hash_node by_id, by_remote_id, by_remote_qpn;
};

struct ibcm_user {
	/*
	 * A REQ or a SIDR_REQ has come. Returns 0, having become the connection's owner; or
	 * REJ_INVALID_SERVICE_ID, REJ_CONSUMER or REJ_NO_RESOURCES.
	 */
	int (*requested)(struct ibcm_conn *conn, const struct cm_params *params);
	void (*heard)(void *owner, const struct cm_event *event);
};

struct ibcm {
	struct mgmt *mgmt;
	const struct ibcm_user *user;
	struct mad_agent agent;
	uint32_t last_id;
	struct list conns;
	struct list early; /* requests that wait for a listener */
	unsigned early_count;
	struct hash by_id, by_remote_id, by_remote_qpn;
};

int ibcm_init(struct ibcm *ibcm, struct mgmt *mgmt, const struct ibcm_user *user);
/* All its connections have been released. */
void ibcm_fini(struct ibcm *ibcm);

struct ibcm_request {
	uint32_t port;
	const struct path_record *path;
	uint64_t service_id;
	enum ibv_qp_type qp_type; /* IBV_QPT_UD makes it a SIDR_REQ */
	struct cm_params params;
};

/* These return -EINVAL in the wrong state, or for more private data than the message holds. */
int ibcm_connect(struct ibcm *ibcm, const struct ibcm_request *request, void *owner,
		 struct ibcm_conn **out);
/* Sends the REP or the SIDR_REP. */
int ibcm_accept(struct ibcm_conn *conn, const struct cm_params *params);
/* Sends the RTU. */
int ibcm_confirm(struct ibcm_conn *conn);
/* Uses only the private data of @params, which may be NULL. */
int ibcm_reject(struct ibcm_conn *conn, enum rej_reason reason, const struct cm_params *params);
/* Data has overtaken the RTU. Returns -EISCONN if that has come by now. */
int ibcm_establish(struct ibcm_conn *conn);
/* Sends a DREQ or a DREP, if the state calls for one. */
void ibcm_disconnect(struct ibcm_conn *conn);
/* Accepts NULL. */
void ibcm_release(struct ibcm_conn *conn);

/* The owner is going to answer the request, however long that takes. */
static inline void ibcm_acknowledge(struct ibcm_conn *conn)
{
	conn->patient = true;
}

/* Fills in what takes the queue pair to attr->qp_state. Returns the mask, or -EINVAL. */
int ibcm_qp_attributes(const struct ibcm_conn *conn, struct ibv_qp_attr *attr);

#endif
