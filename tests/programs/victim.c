/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Calls each verb that `softib fault verb` knows, and prints the first that fails with its errno.
 * With an argument, it stops half way instead: it prints its queue pair's number, then each
 * asynchronous event as it comes, and the flush of its receive.
 */
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void require(int works, const char *verb, int error)
{
	if (works)
		return;
	printf("%s %d\n", verb, error);
	fflush(stdout);
	_exit(1);
}

/* For each of the verbs' conventions. */
#define MAKE(verb, ...)                                     \
	({                                                  \
		__auto_type made = ibv_##verb(__VA_ARGS__); \
		require(made != NULL, #verb, errno);        \
		made;                                       \
	})
#define CALL(verb, ...)                              \
	({                                           \
		int error = ibv_##verb(__VA_ARGS__); \
		require(!error, #verb, error);       \
	})

static void watch(struct ibv_qp *qp)
{
	struct ibv_async_event event;
	struct ibv_wc wc;

	setvbuf(stdout, NULL, _IOLBF, 0);
	printf("qp:%#x\n", qp->qp_num);
	do {
		require(!ibv_get_async_event(qp->context, &event), "get_async_event", errno);
		puts(ibv_event_type_str(event.event_type));
		ibv_ack_async_event(&event);
	} while (event.event_type == IBV_EVENT_CQ_ERR);
	while (!ibv_poll_cq(qp->recv_cq, 1, &wc))
		;
	puts(ibv_wc_status_str(wc.status));
	_exit(0);
}

static void use_queues(struct ibv_qp *qp, struct ibv_srq *srq, struct ibv_comp_channel *channel)
{
	struct ibv_ah *ah =
		MAKE(create_ah, qp->pd, &(struct ibv_ah_attr){ .dlid = 2, .port_num = 1 });
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND,
				    .send_flags = IBV_SEND_SIGNALED,
				    .wr.ud.ah = ah },
			   *bad_send;
	struct ibv_recv_wr receive = { 0 }, *bad_receive;
	const union ibv_gid group = { .raw = { 0xff, 0x12, 1 } };
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;

	CALL(attach_mcast, qp, &group, 0xc001);
	CALL(detach_mcast, qp, &group, 0xc001);
	CALL(post_srq_recv, srq, &receive, &bad_receive);
	CALL(req_notify_cq, qp->send_cq, 0);
	CALL(post_send, qp, &send, &bad_send);

	int result = ibv_get_cq_event(channel, &cq, &context);
	require(!result, "get_cq_event", errno);
	ibv_ack_cq_events(cq, 1);
	result = ibv_poll_cq(cq, 1, &wc);
	require(result == 1, "poll_cq", -result);
	CALL(resize_cq, cq, 100);
	CALL(destroy_ah, ah);
}

int main(int argc, char **argv)
{
	static const int masks[] = { 0, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0,
				     IBV_QP_SQ_PSN };
	struct ibv_device **list = MAKE(get_device_list, NULL);
	struct ibv_context *context = MAKE(open_device, *list);
	struct ibv_recv_wr receive = { 0 }, *bad;

	ibv_free_device_list(list);
	CALL(query_device, context, &(struct ibv_device_attr){ 0 });
	CALL(query_port, context, 1, &(struct ibv_port_attr){ 0 });

	struct ibv_pd *pd = MAKE(alloc_pd, context);
	struct ibv_mr *mr = MAKE(reg_mr, pd, (void *)argv, sizeof(*argv), 0);
	struct ibv_mw *mw = MAKE(alloc_mw, pd, IBV_MW_TYPE_1);
	struct ibv_comp_channel *channel = MAKE(create_comp_channel, context);
	struct ibv_cq *cq = MAKE(create_cq, context, 8, NULL, channel, 0);
	struct ibv_srq *srq = MAKE(create_srq, pd, &(struct ibv_srq_init_attr){ .attr.max_wr = 1 });
	struct ibv_qp *qp = MAKE(create_qp, pd,
				 &(struct ibv_qp_init_attr){ .send_cq = cq,
							     .recv_cq = cq,
							     .cap = { 1, 1, 1, 1, 0 },
							     .qp_type = IBV_QPT_UD });

	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++)
		CALL(modify_qp, qp, &(struct ibv_qp_attr){ .qp_state = state, .port_num = 1 },
		     IBV_QP_STATE | masks[state]);
	CALL(post_recv, qp, &receive, &bad);
	if (argc > 1)
		watch(qp);
	use_queues(qp, srq, channel);
	CALL(destroy_qp, qp);
	CALL(destroy_srq, srq);
	CALL(destroy_cq, cq);
	CALL(destroy_comp_channel, channel);
	CALL(dealloc_mw, mw);
	CALL(dereg_mr, mr);
	CALL(dealloc_pd, pd);
	return ibv_close_device(context);
}
