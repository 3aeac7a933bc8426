/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The queue pair's state machine, and what each state lets through. */
#include "support/work.h"

static const enum ibv_qp_type all_types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD };

/* An end that is aimed at itself, which is enough for any transition. */
static struct end *end_in_state(enum ibv_qp_type type, enum ibv_qp_state state)
{
	struct end *end = end_open(THIS_PROCESS, .type = type);

	end_aim(end, end);
	end_advance(end, state < IBV_QPS_RTS ? state : IBV_QPS_RTS);
	if (state > IBV_QPS_RTS)
		end_move(end, state);
	return end;
}

static void expect_no_transition(struct end *end, enum ibv_qp_state to, int mask)
{
	enum ibv_qp_state from = end_query(end).qp_state;

	scenario("%s, state %d to %d with mask %#x", type_name(end->spec.type), from, to, mask);
	assert_int_equal(end_try_modify(end, to, mask), EINVAL);
	expect_state(end, from);
}

TEST(a_transition_needs_each_of_its_attributes)
{
	for (size_t i = 0; i < COUNT(all_types); i++) {
		struct end *end = end_in_state(all_types[i], IBV_QPS_RESET);

		for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
			int needed = required_attributes(all_types[i], to);

			for (int bit = 1; bit <= needed; bit <<= 1)
				if (needed & bit)
					expect_no_transition(end, to, needed & ~bit);
			end_advance(end, to);
			expect_state(end, to);
		}
	}
}

TEST(a_transition_refuses_attributes_of_other_steps_and_types)
{
	const int untimely[] = { [IBV_QPS_INIT] = IBV_QP_SQ_PSN,
				 [IBV_QPS_RTR] = IBV_QP_PORT,
				 [IBV_QPS_RTS] = IBV_QP_RQ_PSN };
	const int foreign[] = { [IBV_QPT_RC] = IBV_QP_QKEY,
				[IBV_QPT_UC] = IBV_QP_MIN_RNR_TIMER,
				[IBV_QPT_UD] = IBV_QP_ACCESS_FLAGS };

	for (size_t i = 0; i < COUNT(all_types); i++) {
		struct end *end = end_in_state(all_types[i], IBV_QPS_RESET);

		for (enum ibv_qp_state to = IBV_QPS_INIT; to <= IBV_QPS_RTS; to++) {
			int needed = required_attributes(all_types[i], to);

			expect_no_transition(end, to, needed | untimely[to]);
			expect_no_transition(end, to, needed | foreign[all_types[i]]);
			end_advance(end, to);
		}
		expect_no_transition(end, IBV_QPS_ERR, IBV_QP_SQ_PSN);
	}
}

TEST(states_cannot_be_skipped_or_retraced)
{
	const struct {
		enum ibv_qp_state from, to;
	} moves[] = {
		{ IBV_QPS_RESET, IBV_QPS_RTR }, { IBV_QPS_RESET, IBV_QPS_RTS },
		{ IBV_QPS_INIT, IBV_QPS_RTS },	{ IBV_QPS_INIT, IBV_QPS_SQD },
		{ IBV_QPS_RTR, IBV_QPS_INIT },	{ IBV_QPS_RTR, IBV_QPS_RTR },
		{ IBV_QPS_RTR, IBV_QPS_SQD },	{ IBV_QPS_RTS, IBV_QPS_INIT },
		{ IBV_QPS_RTS, IBV_QPS_RTR },	{ IBV_QPS_RTS, IBV_QPS_SQE },
		{ IBV_QPS_SQD, IBV_QPS_RTR },	{ IBV_QPS_ERR, IBV_QPS_INIT },
		{ IBV_QPS_ERR, IBV_QPS_RTS },	{ IBV_QPS_RESET, IBV_QPS_ERR },
	};

	for (size_t i = 0; i < COUNT(all_types); i++) {
		for (size_t m = 0; m < COUNT(moves); m++) {
			struct end *end = end_in_state(all_types[i], moves[m].from);
			enum ibv_qp_state to = moves[m].to;

			expect_no_transition(end, to, required_attributes(all_types[i], to));
			expect_no_transition(end, to, 0);
			end_close(end);
		}
	}
}

TEST(every_state_leads_to_error_and_to_reset)
{
	for (enum ibv_qp_state from = IBV_QPS_INIT; from <= IBV_QPS_SQD; from++) {
		struct end *failed = end_in_state(IBV_QPT_RC, from);
		struct end *reset = end_in_state(IBV_QPT_RC, from);

		scenario("from state %d", from);
		end_move(failed, IBV_QPS_ERR);
		expect_state(failed, IBV_QPS_ERR);
		end_move(reset, IBV_QPS_RESET);
		expect_state(reset, IBV_QPS_RESET);
	}
}

TEST(values_out_of_range_are_refused)
{
	struct end *end = end_in_state(IBV_QPT_RC, IBV_QPS_RESET);
	const struct ibv_qp_attr good = end->attr;
	const int to_init = required_attributes(IBV_QPT_RC, IBV_QPS_INIT);
	const int to_rtr = required_attributes(IBV_QPT_RC, IBV_QPS_RTR);

	end->attr.port_num = end_limits(end).phys_port_cnt + 1;
	expect_no_transition(end, IBV_QPS_INIT, to_init);
	end->attr = good;
	end->attr.pkey_index = UINT16_MAX;
	expect_no_transition(end, IBV_QPS_INIT, to_init);
	end->attr = good;
	end_advance(end, IBV_QPS_INIT);
	end->attr.path_mtu = IBV_MTU_4096 + 1;
	expect_no_transition(end, IBV_QPS_RTR, to_rtr);
	end->attr = good;
	end->attr.max_dest_rd_atomic = end_limits(end).max_qp_rd_atom + 1;
	expect_no_transition(end, IBV_QPS_RTR, to_rtr);
}

TEST(a_query_returns_what_was_set)
{
	struct pair pair = pair_open(.type = IBV_QPT_RC);
	const struct ibv_qp_attr *set = &pair.near->attr;

	pair.near->attr.path_mtu = IBV_MTU_512;
	pair.near->attr.retry_cnt = 5;
	pair.near->attr.rnr_retry = 3;
	pair.near->attr.max_rd_atomic = 2;
	pair_connect(pair);
	struct ibv_qp_attr got = end_query(pair.near);

	assert_int_equal(got.port_num, PORT);
	assert_int_equal(got.qp_access_flags, set->qp_access_flags);
	assert_int_equal(got.path_mtu, set->path_mtu);
	assert_int_equal(got.dest_qp_num, set->dest_qp_num);
	assert_int_equal(got.ah_attr.dlid, set->ah_attr.dlid);
	assert_int_equal(got.rq_psn, set->rq_psn);
	assert_int_equal(got.sq_psn, set->sq_psn);
	assert_int_equal(got.timeout, set->timeout);
	assert_int_equal(got.retry_cnt, set->retry_cnt);
	assert_int_equal(got.rnr_retry, set->rnr_retry);
	assert_int_equal(got.min_rnr_timer, set->min_rnr_timer);
	assert_int_equal(got.max_rd_atomic, set->max_rd_atomic);
	assert_int_equal(got.max_dest_rd_atomic, set->max_dest_rd_atomic);
}

TEST(rights_withdrawn_from_a_running_queue_pair_apply_at_once)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);

	post(pair.near, IBV_WR_RDMA_WRITE, .id = 1, .length = 8);
	expect_success(pair.near, 1);
	pair.far->attr.qp_access_flags = IBV_ACCESS_REMOTE_READ;
	assert_int_equal(end_try_modify(pair.far, IBV_QPS_RTS, IBV_QP_ACCESS_FLAGS), 0);
	post(pair.near, IBV_WR_RDMA_WRITE, .id = 2, .length = 8);
	expect_completion(pair.near, 2, IBV_WC_REM_INV_REQ_ERR);
}

TEST(receives_are_accepted_from_init_and_sends_from_rts)
{
	for (size_t i = 0; i < COUNT(all_types); i++) {
		for (enum ibv_qp_state state = IBV_QPS_RESET; state < IBV_QPS_RTS; state++) {
			struct end *end = end_in_state(all_types[i], state);

			scenario("%s in state %d", type_name(all_types[i]), state);
			assert_int_equal(try_post(end, IBV_WR_SEND), EINVAL);
			assert_int_equal(try_receive(end, .length = 8),
					 state == IBV_QPS_RESET ? EINVAL : 0);
		}
	}
}

TEST(the_first_request_in_rtr_is_served_and_establishes_communication)
{
	struct pair pair = pair_open(.type = IBV_QPT_RC);

	end_aim(pair.near, pair.far);
	end_aim(pair.far, pair.near);
	end_advance(pair.near, IBV_QPS_RTS);
	end_advance(pair.far, IBV_QPS_RTR);
	expect_no_event(pair.far);
	expect_delivery(pair.near, pair.far);
	expect_event(pair.far, IBV_EVENT_COMM_EST);
	expect_delivery(pair.near, pair.far);
	expect_no_event(pair.far);
	expect_state(pair.far, IBV_QPS_RTR);
}

TEST(the_error_state_flushes_pending_and_later_requests_in_order)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);
	uint64_t next[2] = { 1, 101 };

	for (uint64_t id = 1; id <= 3; id++) {
		post(pair.near, IBV_WR_SEND, .id = id, .length = 8, .unsignalled = id == 2);
		receive(pair.near, .id = 100 + id, .length = 8);
	}
	end_move(pair.near, IBV_QPS_ERR);
	post(pair.near, IBV_WR_SEND, .id = 4, .length = 8, .unsignalled = true);
	receive(pair.near, .id = 104, .length = 8);

	for (int i = 0; i < 8; i++) {
		struct ibv_wc wc = next_completion(pair.near);

		assert_int_equal(wc.status, IBV_WC_WR_FLUSH_ERR);
		assert_int_equal(wc.qp_num, pair.near->self.qpn);
		assert_int_equal(wc.wr_id, next[wc.wr_id > 100]++);
	}
	expect_no_completion(pair.near);
}

COMMON_TEST(receives_that_arrived_before_the_error_state_come_before_the_flushes)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);

	fill(pair.far, 0, 100, 7);
	receive(pair.near, .id = 1, .length = 100);
	receive(pair.near, .id = 2, .at = KIB, .length = 100);
	post(pair.far, IBV_WR_SEND, .length = 100);
	expect_success(pair.far, 0);
	await_placement(pair.far);
	end_move(pair.near, IBV_QPS_ERR);
	expect_success(pair.near, 1);
	expect_flush(pair.near, 2);
	expect_bytes(pair.near, 0, 100, 7);
}

TEST(a_draining_queue_pair_holds_sends_and_still_receives)
{
	for (size_t i = 0; i < COUNT(all_types); i++) {
		struct pair pair = pair_connected(.type = all_types[i]);

		scenario("%s", type_name(all_types[i]));
		end_move(pair.near, IBV_QPS_SQD);
		expect_state(pair.near, IBV_QPS_SQD);
		post(pair.near, IBV_WR_SEND, .id = 1, .at = KIB, .length = 8);
		receive(pair.far, .id = 2, .at = KIB, .length = 100);
		expect_no_completion(pair.far);
		expect_delivery(pair.far, pair.near);
		expect_no_event(pair.near);

		end_move(pair.near, IBV_QPS_RTS);
		expect_success(pair.near, 1);
		expect_success(pair.far, 2);
	}
}

TEST(a_drained_queue_pair_says_so_when_asked_and_takes_new_timers)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);

	expect_delivery(pair.near, pair.far);
	pair.near->attr.en_sqd_async_notify = 1;
	assert_int_equal(end_try_modify(pair.near, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
	expect_event(pair.near, IBV_EVENT_SQ_DRAINED);
	assert_false(end_query(pair.near).sq_draining);

	pair.near->attr.rnr_retry = 0;
	assert_int_equal(end_try_modify(pair.near, IBV_QPS_SQD, IBV_QP_RNR_RETRY), 0);
	end_move(pair.near, IBV_QPS_RTS);
	post(pair.near, IBV_WR_SEND, .id = 1);
	expect_completion(pair.near, 1, IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST(a_send_error_on_uc_or_ud_stops_only_the_send_queue_until_it_is_resumed)
{
	for (enum ibv_qp_type type = IBV_QPT_UC; type <= IBV_QPT_UD; type++) {
		struct pair pair = pair_connected(.type = type);

		scenario("%s", type_name(type));
		post(pair.near, IBV_WR_SEND, .id = 1, .length = 8, .lkey = ~pair.near->mr->lkey);
		post(pair.near, IBV_WR_SEND, .id = 2, .length = 8);
		expect_completion(pair.near, 1, IBV_WC_LOC_PROT_ERR);
		expect_flush(pair.near, 2);
		expect_state(pair.near, IBV_QPS_SQE);
		expect_delivery(pair.far, pair.near);

		end_move(pair.near, IBV_QPS_RTS);
		expect_delivery(pair.near, pair.far);
	}
}

TEST(reset_discards_pending_requests_and_allows_a_new_connection)
{
	struct pair pair = pair_connected(.depth = 4);
	struct end *successor = end_open(far_side(), .type = IBV_QPT_RC);

	expect_delivery(pair.near, pair.far);
	expect_delivery(pair.far, pair.near);
	for (uint32_t i = 0; i < pair.near->cap.max_send_wr; i++)
		post(pair.near, IBV_WR_SEND, .id = 1);
	for (uint32_t i = 0; i < pair.near->cap.max_recv_wr; i++)
		receive(pair.near, .id = 2);
	end_move(pair.near, IBV_QPS_RESET);

	ends_connect(pair.near, successor);
	expect_delivery(pair.near, successor);
	expect_delivery(successor, pair.near);
	expect_no_completion(pair.near);
}

TEST(a_failed_connection_works_again_after_both_ends_are_reset)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);

	post(pair.near, IBV_WR_RDMA_READ, .length = 8, .rkey = ~pair.far->self.rkey);
	expect_completion(pair.near, 0, IBV_WC_REM_ACCESS_ERR);
	end_move(pair.near, IBV_QPS_RESET);
	end_move(pair.far, IBV_QPS_RESET);
	pair_connect(pair);
	expect_delivery(pair.near, pair.far);
	expect_delivery(pair.far, pair.near);
}

static void leave_completions_unpolled(struct pair pair)
{
	receive(pair.near, .id = 1, .length = 8);
	receive(pair.far, .id = 2, .length = 8);
	post(pair.near, IBV_WR_SEND, .id = 3, .length = 8);
	expect_success(pair.far, 2);
	post(pair.far, IBV_WR_SEND, .id = 4, .length = 8);
	expect_success(pair.far, 4);
}

TEST(reset_and_destroy_remove_only_their_own_unpolled_completions)
{
	for (int destroy = 0; destroy <= 1; destroy++) {
		struct pair doomed = pair_connected(.type = IBV_QPT_RC);
		struct pair other = { end_open(THIS_PROCESS, .beside = doomed.near),
				      end_open(far_side(), .type = IBV_QPT_RC) };

		scenario(destroy ? "destroy" : "reset");
		pair_connect(other);
		leave_completions_unpolled(doomed);
		fill(other.far, 0, 300, 7);
		receive(other.near, .id = 5, .length = 300);
		post(other.far, IBV_WR_SEND, .length = 300);
		expect_success(other.far, 0);

		if (destroy)
			end_destroy_qp(doomed.near);
		else
			end_move(doomed.near, IBV_QPS_RESET);
		expect_success(other.near, 5);
		expect_bytes(other.near, 0, 300, 7);
		expect_no_completion(other.near);
	}
}
