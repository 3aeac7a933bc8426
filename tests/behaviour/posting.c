/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a post accepts, which requests complete visibly, and when their slots are free again. */
#include "support/work.h"

TEST(opcodes_that_the_transport_lacks_are_refused)
{
	const struct {
		enum ibv_qp_type type;
		enum ibv_wr_opcode opcode;
	} rows[] = {
		{ IBV_QPT_RC, IBV_WR_TSO },
		{ IBV_QPT_RC, (enum ibv_wr_opcode)1000 },
		{ IBV_QPT_UC, IBV_WR_RDMA_READ },
		{ IBV_QPT_UC, IBV_WR_ATOMIC_CMP_AND_SWP },
		{ IBV_QPT_UC, IBV_WR_ATOMIC_FETCH_AND_ADD },
		{ IBV_QPT_UD, IBV_WR_RDMA_WRITE },
		{ IBV_QPT_UD, IBV_WR_RDMA_WRITE_WITH_IMM },
		{ IBV_QPT_UD, IBV_WR_RDMA_READ },
		{ IBV_QPT_UD, IBV_WR_ATOMIC_FETCH_AND_ADD },
	};

	for (size_t i = 0; i < COUNT(rows); i++) {
		struct pair pair = pair_connected(.type = rows[i].type);

		scenario("%s on %s", opcode_name(rows[i].opcode), type_name(rows[i].type));
		assert_int_equal(try_post(pair.near, rows[i].opcode, .length = 8), EINVAL);
		expect_delivery(pair.near, pair.far);
	}
}

COMMON_TEST(more_pieces_than_were_granted_are_refused)
{
	struct pair pair = pair_connected(.sges = 2);
	const struct ibv_qp_cap *cap = &pair.near->cap;
	struct span spans[MAX_SGES];

	for (uint32_t i = 0; i < MAX_SGES; i++)
		spans[i] = (struct span){ i, 1 };
	assert_int_equal(try_post(pair.near, IBV_WR_SEND, .spans = spans,
				  .span_count = cap->max_send_sge + 1),
			 EINVAL);
	assert_int_equal(
		try_receive(pair.near, .spans = spans, .span_count = cap->max_recv_sge + 1),
		EINVAL);
	expect_delivery(pair.near, pair.far);
	expect_delivery(pair.far, pair.near);
}

COMMON_TEST(a_list_of_sends_is_posted_up_to_its_first_bad_request)
{
	struct pair pair = pair_connected(.signal_all = true);
	struct ibv_send_wr list[4], *bad = NULL;

	for (int i = 0; i < 4; i++) {
		list[i] = (struct ibv_send_wr){ .wr_id = i,
						.next = i < 3 ? &list[i + 1] : NULL,
						.opcode = i == 2 ? IBV_WR_TSO : IBV_WR_SEND };
		receive(pair.far, .id = i);
	}
	assert_int_equal(ibv_post_send(pair.near->qp, list, &bad), EINVAL);
	assert_ptr_equal(bad, &list[2]);
	for (int i = 0; i < 2; i++) {
		expect_success(pair.near, i);
		expect_success(pair.far, i);
	}
	expect_no_completion(pair.near);
	expect_no_completion(pair.far);
}

COMMON_TEST(a_list_of_receives_is_posted_up_to_its_first_bad_request)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);
	struct ibv_sge too_many[MAX_SGES] = { 0 };
	struct ibv_recv_wr list[4], *bad = NULL;

	for (int i = 0; i < 4; i++)
		list[i] = (struct ibv_recv_wr){ .wr_id = i,
						.next = i < 3 ? &list[i + 1] : NULL,
						.sg_list = too_many,
						.num_sge = i == 2 ? MAX_SGES : 0 };
	assert_int_equal(ibv_post_recv(pair.near->qp, list, &bad), EINVAL);
	assert_ptr_equal(bad, &list[2]);
	post(pair.far, IBV_WR_SEND);
	expect_success(pair.near, 0);
	end_move(pair.near, IBV_QPS_ERR);
	expect_flush(pair.near, 1);
	expect_no_completion(pair.near);
}

COMMON_TEST(only_signalled_requests_complete_visibly)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);

	fill(pair.near, 0, 80, 7);
	for (uint32_t id = 0; id < 10; id++)
		post(pair.near, IBV_WR_RDMA_WRITE, .id = id, .at = 8 * id, .length = 8,
		     .remote_at = 8 * id, .unsignalled = id % 5 != 4);
	expect_success(pair.near, 4);
	expect_success(pair.near, 9);
	expect_no_completion(pair.near);
	await_placement(pair.near);
	expect_bytes(pair.far, 0, 80, 7);
}

COMMON_TEST(a_queue_pair_can_signal_every_request_and_keeps_all_of_its_id)
{
	struct pair pair = pair_connected(.signal_all = true);

	receive(pair.far, .id = UINT64_MAX);
	post(pair.near, IBV_WR_SEND, .id = UINT64_MAX - 1, .unsignalled = true);
	expect_success(pair.near, UINT64_MAX - 1);
	expect_success(pair.far, UINT64_MAX);
}

COMMON_TEST(send_slots_are_freed_by_polling_a_later_signalled_completion)
{
	struct pair pair = pair_connected(.depth = 8);
	uint32_t slots = pair.near->cap.max_send_wr;

	fill(pair.near, 0, 8, 7);
	for (uint32_t round = 0; round < 3; round++) {
		for (uint32_t n = 1; n < slots; n++)
			post(pair.near, IBV_WR_RDMA_WRITE, .length = 8, .unsignalled = true);
		post(pair.near, IBV_WR_RDMA_WRITE, .id = round, .length = 8,
		     .remote_at = 8 + 8 * round);
		await_word(pair.far, 8 + 8 * round);
		assert_int_equal(try_post(pair.near, IBV_WR_RDMA_WRITE, .length = 8), ENOMEM);
		expect_success(pair.near, round);
	}
}

COMMON_TEST(a_queue_of_unsignalled_requests_stays_full)
{
	struct pair pair = pair_connected(.depth = 8);

	for (uint32_t n = 0; n < pair.near->cap.max_send_wr; n++)
		post(pair.near, IBV_WR_RDMA_WRITE, .length = 8, .unsignalled = true);
	expect_no_completion(pair.near);
	assert_int_equal(try_post(pair.near, IBV_WR_RDMA_WRITE, .length = 8), ENOMEM);
}

COMMON_TEST(a_full_receive_queue_refuses_more_until_one_completes)
{
	for (uint32_t shared = 0; shared <= 1; shared++) {
		struct pair pair = pair_connected(.depth = 8, .srq_depth = 8 * shared);
		struct ibv_srq_attr size = { .max_wr = pair.near->cap.max_recv_wr };

		scenario(shared ? "shared queue" : "own queue");
		if (shared)
			assert_int_equal(ibv_query_srq(pair.near->srq, &size), 0);
		assert_true(size.max_wr >= 8);
		for (uint32_t id = 0; id < size.max_wr; id++)
			receive(pair.near, .id = id);
		for (uint32_t id = 0; id < 3 * size.max_wr; id++) {
			assert_int_equal(try_receive(pair.near, .id = 0), ENOMEM);
			post(pair.far, IBV_WR_SEND);
			expect_success(pair.far, 0);
			expect_success(pair.near, id);
			receive(pair.near, .id = size.max_wr + id);
		}
	}
}

COMMON_TEST(a_poll_returns_no_more_than_it_was_asked_for)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);
	struct ibv_wc wc[4] = { [3].wr_id = 99 };
	int64_t deadline = now() + PATIENCE;

	for (uint32_t id = 0; id < 8; id++) {
		receive(pair.near, .id = id);
		post(pair.far, IBV_WR_SEND, .id = id);
		expect_success(pair.far, id);
	}
	assert_int_equal(ibv_poll_cq(pair.near->cq, 0, wc), 0);
	for (uint32_t id = 0; id < 8;) {
		int found = ibv_poll_cq(pair.near->cq, 3, wc);

		require(found >= 0 && found <= 3 && now() < deadline);
		for (int i = 0; i < found; i++)
			assert_int_equal(wc[i].wr_id, id++);
	}
	assert_int_equal(wc[3].wr_id, 99);
}

COMMON_TEST(sends_and_receives_can_complete_on_different_queues)
{
	struct pair pair = pair_open(.type = IBV_QPT_RC);
	struct ibv_qp_init_attr init = end_qp_template(pair.near);

	init.send_cq = ibv_create_cq(pair.near->context, 4, NULL, NULL, 0);
	require(init.send_cq);
	end_destroy_qp(pair.near);
	pair.near->qp = ibv_create_qp(pair.near->pd, &init);
	require(pair.near->qp);
	pair.near->self.qpn = pair.near->qp->qp_num;
	pair_connect(pair);
	struct end send_side = *pair.near;

	send_side.cq = init.send_cq;
	receive(pair.far, .id = 1);
	post(pair.near, IBV_WR_SEND, .id = 2);
	expect_success(pair.far, 1);
	expect_delivery(pair.far, pair.near);
	expect_success(&send_side, 2);
	expect_no_completion(&send_side);
	end_destroy_qp(pair.near);
	assert_int_equal(ibv_destroy_cq(init.send_cq), 0);
}
