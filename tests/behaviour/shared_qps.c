/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* XRC_RECV queue pairs that other processes open. The receives are in this process. */
#include <signal.h>

#include "support/path.h"

#define LONG_BYTES (200 * KIB)

struct xrc {
	struct end *sender, *queue, *creator;
};

static struct ibv_qp_open_attr opening(struct end *end, uint32_t qpn, bool is_shared)
{
	return (struct ibv_qp_open_attr){
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE |
			     IBV_QP_OPEN_ATTR_CONTEXT,
		.qp_num = qpn,
		.xrcd = xrc_open_domain(end, is_shared),
		.qp_context = end->buffer,
		.qp_type = IBV_QPT_XRC_RECV,
	};
}

static long open_here(struct end *end, void *qpn)
{
	struct ibv_qp_open_attr attr = opening(end, *(uint32_t *)qpn, true);

	end_destroy_qp(end);
	end->qp = ibv_open_qp(end->context, &attr);
	require(end->qp && end->qp->qp_num == attr.qp_num && end->qp->qp_context == end->buffer);
	return 0;
}

static struct end *open_in(struct peer *process, struct end *creator)
{
	struct end *end = end_open(process, .bytes = KIB);

	end_call(end, open_here, &creator->self.qpn, sizeof(creator->self.qpn));
	end->self = creator->self;
	end->attr = creator->attr;
	return end;
}

static struct xrc xrc_open(struct peer *creator)
{
	struct xrc xrc = { end_open(far_side()), end_open(THIS_PROCESS),
			   end_open(creator, .bytes = KIB) };

	xrc_make_queue(xrc.queue, true);
	xrc.sender->attr.timeout = 14;
	xrc_connect(xrc.sender, xrc.creator);
	xrc.queue->self.qpn = xrc.creator->self.qpn; /* which its completions must name */
	xrc.sender->remote = xrc.queue->self;
	return xrc;
}

/* A long send, and a long write behind it, must each arrive whole and once. */
static void expect_traffic(struct xrc xrc, uint32_t mark)
{
	fill(xrc.sender, 0, LONG_BYTES, mark);
	receive(xrc.queue, .id = mark, .length = LONG_BYTES / 2);
	post(xrc.sender, IBV_WR_SEND, .length = LONG_BYTES / 2);
	post(xrc.sender, IBV_WR_RDMA_WRITE, .id = 1, .at = LONG_BYTES / 2, .length = LONG_BYTES / 2,
	     .remote_at = LONG_BYTES / 2);
	expect_success(xrc.sender, 0);
	expect_success(xrc.sender, 1);
	expect_success(xrc.queue, mark);
	expect_bytes(xrc.queue, 0, LONG_BYTES, mark);
}

static long destroy_qp(struct end *end, void *unused)
{
	(void)unused;
	end_destroy_qp(end);
	return 0;
}

static void expect_same_connection(struct end *end, const struct ibv_qp_attr *wanted)
{
	struct ibv_qp_attr attr = end_query(end);

	assert_int_equal(attr.qp_state, wanted->qp_state);
	assert_int_equal(attr.dest_qp_num, wanted->dest_qp_num);
	assert_int_equal(attr.rq_psn, wanted->rq_psn);
	assert_int_equal(attr.path_mtu, wanted->path_mtu);
	assert_int_equal(attr.port_num, wanted->port_num);
	assert_int_equal(attr.ah_attr.dlid, wanted->ah_attr.dlid);
	assert_int_equal(attr.qp_access_flags, wanted->qp_access_flags);
	assert_int_equal(attr.min_rnr_timer, wanted->min_rnr_timer);
	assert_int_equal(attr.max_dest_rd_atomic, wanted->max_dest_rd_atomic);
}

TEST(a_queue_pair_lasts_until_its_last_user_destroys_it)
{
	struct peer *other = peer_start_on_this_host();
	struct xrc xrc = xrc_open(other);
	struct end *users[] = { xrc.creator, open_in(THIS_PROCESS, xrc.creator),
				open_in(other, xrc.creator), open_in(THIS_PROCESS, xrc.creator) };

	for (size_t left = COUNT(users); left; left--) {
		size_t next = random_below(left);

		expect_traffic(xrc, left);

		struct ibv_qp_attr attr = end_query(users[next]);

		end_call(users[next], destroy_qp, NULL, 0);
		users[next] = users[left - 1];
		for (size_t i = 0; i + 1 < left; i++)
			expect_same_connection(users[i], &attr);
	}
	post(xrc.sender, IBV_WR_RDMA_WRITE, .length = 8);
	expect_completion(xrc.sender, 0, IBV_WC_RETRY_EXC_ERR);
}

TEST(traffic_goes_on_as_one_user_after_another_is_killed)
{
	struct xrc xrc = xrc_open(peer_start_on_this_host());
	struct end *owner = xrc.creator;
	uint32_t mark = 0;

	for (int round = 0; round < 6; round++) {
		struct end *heir = open_in(peer_start_on_this_host(), xrc.creator);

		if (round % 2)
			peer_stop(heir->owner);

		struct ambush *ambush = ambush_lay(owner->owner, SIGKILL, 3 * MS);

		while (!ambush->sprung)
			expect_traffic(xrc, ++mark);
		expect_traffic(xrc, ++mark);
		ambush_await(ambush);
		expect_traffic(xrc, ++mark);
		if (round % 2)
			peer_continue(heir->owner);
		owner = heir;
	}
	expect_state(owner, IBV_QPS_RTS);
}

static void reconnect(struct xrc xrc, struct end *user)
{
	end_move(user, IBV_QPS_RESET);
	end_move(xrc.sender, IBV_QPS_RESET);
	expect_state(xrc.creator, IBV_QPS_RESET);
	assert_int_equal(end_try_modify(user, IBV_QPS_RTS, IBV_QP_SQ_PSN), EINVAL);
	xrc.sender->attr.sq_psn = xrc.sender->self.psn = random_below(1 << 24);
	ends_connect(xrc.sender, user);
	xrc.sender->remote = xrc.queue->self;
}

TEST(any_user_modifies_the_queue_pair_and_all_get_its_events)
{
	struct xrc xrc = xrc_open(peer_start_on_this_host());
	struct end *user = open_in(THIS_PROCESS, xrc.creator);

	for (uint32_t round = 1; round <= 4; round++) {
		reconnect(xrc, round % 2 ? user : xrc.creator);
		expect_traffic(xrc, round);
		post(xrc.sender, IBV_WR_RDMA_WRITE, .length = 8, .remote_at = GIB);
		expect_completion(xrc.sender, 0, IBV_WC_REM_ACCESS_ERR);
		expect_event(user, IBV_EVENT_QP_ACCESS_ERR);
		expect_event(xrc.creator, IBV_EVENT_QP_ACCESS_ERR);
		expect_state(user, IBV_QPS_ERR);
	}

	peer_kill(xrc.creator->owner);
	xrc.creator = user;
	expect_state(user, IBV_QPS_ERR);
	expect_no_event(user);
	reconnect(xrc, user);
	expect_traffic(xrc, 3);
}

TEST(an_heir_checks_the_psn_as_its_creator_would_have)
{
	struct xrc xrc = xrc_open(THIS_PROCESS);
	struct end *heir = open_in(THIS_PROCESS, xrc.creator);

	end_move(heir, IBV_QPS_RESET);
	end_move(xrc.sender, IBV_QPS_RESET);
	end_destroy_qp(xrc.creator);
	end_give_up_early(xrc.sender);
	xrc.sender->attr.sq_psn ^= 0x100;
	ends_connect(xrc.sender, heir);
	xrc.sender->remote = xrc.queue->self;
	post(xrc.sender, IBV_WR_RDMA_WRITE, .length = 8);
	expect_completion(xrc.sender, 0, IBV_WC_RETRY_EXC_ERR);
}

TEST(only_an_xrc_recv_queue_pair_of_the_same_domain_is_opened)
{
	struct xrc xrc = xrc_open(THIS_PROCESS);
	struct end *end = xrc.queue;
	uint32_t qpn = xrc.creator->self.qpn;
	struct ibv_qp_open_attr wrong[] = {
		opening(end, qpn, false),
		opening(end, end->qp->qp_num, true),
		opening(end, end->self.srqn, true),
		opening(end, qpn ^ 1 << 23, true),
		opening(end, qpn, true),
		opening(end, qpn, true),
	};

	wrong[4].qp_type = IBV_QPT_RC;
	wrong[5].comp_mask &= ~IBV_QP_OPEN_ATTR_XRCD;
	for (size_t i = 0; i < COUNT(wrong); i++) {
		scenario("row %zu", i);
		expect_refused(ibv_open_qp(end->context, &wrong[i]), EINVAL);
	}
	expect_traffic(xrc, 1);
}
