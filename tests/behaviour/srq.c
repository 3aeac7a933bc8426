/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Shared receive queues. */
#include "support/work.h"

#define SLOT (20 * KIB)

/* A connection whose near end takes its receives from the hub's queue. */
static struct pair spoke(struct end *hub, enum ibv_qp_type type)
{
	return pair_connect((struct pair){ end_open(THIS_PROCESS, .type = type, .beside = hub),
					   end_open(far_side(), .type = type) });
}

static void send_through(struct pair pair, uint64_t receive_id)
{
	post(pair.far, IBV_WR_SEND);
	expect_success(pair.far, 0);
	expect_success(pair.near, receive_id);
}

static int set_limit(struct end *hub, uint32_t limit)
{
	return ibv_modify_srq(hub->srq, &(struct ibv_srq_attr){ .srq_limit = limit },
			      IBV_SRQ_LIMIT);
}

static struct ibv_srq_attr query_queue(struct end *hub)
{
	struct ibv_srq_attr attr;

	assert_int_equal(ibv_query_srq(hub->srq, &attr), 0);
	return attr;
}

TEST(several_queue_pairs_take_receives_in_the_order_posted)
{
	struct end *hub = end_open(THIS_PROCESS, .srq_depth = 12);
	struct pair spokes[] = { spoke(hub, IBV_QPT_RC), spoke(hub, IBV_QPT_RC),
				 spoke(hub, IBV_QPT_UD) };
	const uint32_t lengths[] = { 8, SLOT, 1000 };

	for (uint32_t id = 0; id < 12; id++)
		receive(hub, .id = id, .at = id * SLOT, .length = SLOT);
	for (uint32_t id = 0; id < 12; id++) {
		struct pair pair = spokes[id % 3];
		uint32_t length = lengths[id % 3], room = header_room(pair.near);

		fill(pair.far, 0, length, 7 + id);
		post(pair.far, IBV_WR_SEND, .length = length);
		expect_success(pair.far, 0);
		assert_int_equal(expect_success(pair.near, id).byte_len, room + length);
		expect_bytes(hub, id * SLOT + room, length, 7 + id);
	}
}

TEST(queue_pairs_with_their_own_completion_queues_share_receives)
{
	struct end *hub = end_open(THIS_PROCESS, .srq_depth = 4);
	struct end annex = *hub;

	annex.cq = ibv_create_cq(hub->context, 4, NULL, NULL, 0);
	require(annex.cq);
	struct pair pairs[] = { spoke(hub, IBV_QPT_RC), spoke(&annex, IBV_QPT_RC) };

	for (uint32_t id = 0; id < 2; id++) {
		receive(hub, .id = id, .at = id * SLOT, .length = SLOT);
		fill(pairs[id].far, 0, 100, 7 + id);
		post(pairs[id].far, IBV_WR_SEND, .length = 100);
		expect_success(pairs[id].far, 0);
	}
	expect_success(pairs[1].near, 1);
	for (uint32_t id = 2; id < 12; id++) {
		receive(hub, .id = id, .at = 2 * SLOT, .length = SLOT);
		send_through(pairs[1], id);
	}
	expect_success(pairs[0].near, 0);
	expect_bytes(hub, 0, 100, 7);
	expect_bytes(hub, SLOT, 100, 8);
	end_close(pairs[1].near);
	assert_int_equal(ibv_destroy_cq(annex.cq), 0);
}

TEST(a_send_waits_until_an_empty_queue_is_refilled)
{
	struct end *hub = end_open(THIS_PROCESS, .srq_depth = 4);
	struct pair pair = spoke(hub, IBV_QPT_RC);

	post(pair.far, IBV_WR_SEND, .id = 1);
	expect_no_completion(pair.far);
	receive(hub, .id = 2);
	expect_success(pair.far, 1);
	expect_success(pair.near, 2);
}

COMMON_TEST(a_queue_pair_that_shares_has_no_receive_queue_of_its_own)
{
	struct pair pair = pair_connected(.srq_depth = 4);
	struct ibv_recv_wr wr = { 0 }, *bad = NULL;

	assert_int_equal(ibv_post_recv(pair.near->qp, &wr, &bad), EINVAL);
	assert_ptr_equal(bad, &wr);
}

COMMON_TEST(the_limit_event_comes_once_when_fewer_receives_are_left)
{
	struct end *hub = end_open(THIS_PROCESS, .srq_depth = 100);
	struct pair pair = spoke(hub, IBV_QPT_RC);
	uint32_t id = 0;

	for (uint32_t n = 0; n < 100; n++)
		receive(hub, .id = n);
	assert_int_equal(set_limit(hub, 50), 0);
	while (id < 50)
		send_through(pair, id++);
	expect_no_event(hub);
	assert_int_equal(query_queue(hub).srq_limit, 50);

	send_through(pair, id++);
	expect_event(hub, IBV_EVENT_SRQ_LIMIT_REACHED);
	assert_int_equal(query_queue(hub).srq_limit, 0);
	send_through(pair, id++);
	expect_no_event(hub);

	assert_int_equal(set_limit(hub, 100 - id), 0);
	post(pair.far, IBV_WR_SEND);
	expect_event(hub, IBV_EVENT_SRQ_LIMIT_REACHED);
}

TEST(a_limit_beyond_the_queue_is_refused)
{
	struct end *hub = end_open(THIS_PROCESS, .srq_depth = 10);

	assert_int_equal(set_limit(hub, query_queue(hub).max_wr + 1), EINVAL);
}

COMMON_TEST(a_failed_queue_pair_reports_its_last_receive_once_and_leaves_the_rest)
{
	struct end *hub = end_open(THIS_PROCESS, .srq_depth = 4);
	struct pair failed = spoke(hub, IBV_QPT_RC), healthy = spoke(hub, IBV_QPT_RC);

	for (uint32_t id = 0; id < 4; id++)
		receive(hub, .id = id);
	send_through(failed, 0);
	end_move(failed.near, IBV_QPS_ERR);
	expect_event(failed.near, IBV_EVENT_QP_LAST_WQE_REACHED);
	expect_no_event(failed.near);
	expect_no_completion(hub);
	end_close(failed.near);
	for (uint32_t id = 1; id < 4; id++)
		send_through(healthy, id);
}

TEST(a_message_that_is_too_long_costs_one_receive_and_one_queue_pair)
{
	struct end *hub = end_open(THIS_PROCESS, .srq_depth = 4);
	struct pair failed = spoke(hub, IBV_QPT_RC), healthy = spoke(hub, IBV_QPT_RC);

	receive(hub, .id = 1, .length = 8);
	receive(hub, .id = 2, .length = 8);
	post(failed.far, IBV_WR_SEND, .length = 9);
	expect_completion(failed.far, 0, IBV_WC_REM_INV_REQ_ERR);
	expect_completion(failed.near, 1, IBV_WC_LOC_LEN_ERR);
	expect_state(failed.near, IBV_QPS_ERR);
	send_through(healthy, 2);
}

TEST(destroying_a_queue_pair_frees_the_slots_of_its_unpolled_receives)
{
	struct end *hub = end_open(THIS_PROCESS, .srq_depth = 4);
	struct pair doomed = spoke(hub, IBV_QPT_RC), healthy = spoke(hub, IBV_QPT_RC);
	uint32_t slots = query_queue(hub).max_wr;

	for (uint32_t id = 0; id < slots; id++) {
		receive(hub, .id = id, .length = 8);
		post(doomed.far, IBV_WR_SEND, .length = 8);
		expect_success(doomed.far, 0);
	}
	end_close(doomed.near);
	for (uint32_t id = 0; id < slots; id++)
		receive(hub, .id = 100 + id);
	for (uint32_t id = 0; id < slots; id++)
		send_through(healthy, 100 + id);
}
