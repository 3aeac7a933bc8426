/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ulp/binder.h"

#include <errno.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/util.h"

#define PORT 1
#define BIND_TIME SEC /* after which the adapter is taken to be broken */

struct binder {
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	bool has_failed;
};

static int connect_to_itself(struct ibv_qp *qp)
{
	static const struct {
		enum ibv_qp_state state;
		int mask;
	} steps[] = {
		{ IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS },
		{ IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
				       IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER },
		{ IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				       IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC },
	};
	struct ibv_qp_attr attr = { .port_num = PORT,
				    .path_mtu = IBV_MTU_256,
				    .dest_qp_num = qp->qp_num,
				    .ah_attr = { .port_num = PORT, .grh.hop_limit = 1 } };
	struct ibv_port_attr port;
	int err = ibv_query_port(qp->context, PORT, &port) ||
		  ibv_query_gid(qp->context, PORT, 0, &attr.ah_attr.grh.dgid);

	attr.ah_attr.dlid = err ? 0 : port.lid;
	attr.ah_attr.is_global = !attr.ah_attr.dlid;
	for (size_t i = 0; !err && i < ARRAY_SIZE(steps); i++) {
		attr.qp_state = steps[i].state;
		err = ibv_modify_qp(qp, &attr, IBV_QP_STATE | steps[i].mask);
	}
	return err;
}

struct binder *binder_open(struct ibv_pd *pd)
{
	struct binder *binder = calloc(1, sizeof(*binder));

	if (binder && (binder->cq = ibv_create_cq(pd->context, 1, NULL, NULL, 0)))
		binder->qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){ .send_cq = binder->cq,
									   .recv_cq = binder->cq,
									   .cap.max_send_wr = 1,
									   .qp_type = IBV_QPT_RC });
	if (binder && binder->qp && !connect_to_itself(binder->qp))
		return binder;
	binder_close(binder);
	return NULL;
}

void binder_close(struct binder *binder)
{
	if (binder && binder->qp)
		ibv_destroy_qp(binder->qp);
	if (binder && binder->cq)
		ibv_destroy_cq(binder->cq);
	free(binder);
}

int binder_bind(struct binder *binder, struct ibv_mw *mw, const struct ibv_mw_bind_info *binding)
{
	struct ibv_mw_bind bind = { .send_flags = IBV_SEND_SIGNALED, .bind_info = *binding };
	uint64_t deadline = clock_now() + BIND_TIME;
	struct ibv_wc wc;
	int count = binder->has_failed || ibv_bind_mw(binder->qp, mw, &bind) ? -1 : 0;

	while (!count && clock_now() < deadline)
		count = ibv_poll_cq(binder->cq, 1, &wc);
	binder->has_failed = count != 1 || wc.status;
	return binder->has_failed ? -EIO : 0;
}
