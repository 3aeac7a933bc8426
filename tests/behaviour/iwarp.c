/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Where iWARP differs from InfiniBand. */
#include <signal.h>

#include "support/manager.h"
#include "support/window.h"

#define LONG (2 * MIB + 3)

static void expect_end(struct end *end)
{
	expect_news(end, RDMA_CM_EVENT_DISCONNECTED, NO_NOTE);
	expect_state(end, IBV_QPS_ERR);
}

static void expect_both_end(struct pair pair)
{
	expect_end(pair.near);
	expect_end(pair.far);
}

IWARP_TEST(only_the_connection_manager_leads_to_rts)
{
	struct pair pair = pair_open(.type = IBV_QPT_RC);

	end_aim(pair.near, pair.far);
	end_advance(pair.near, IBV_QPS_RTR);
	assert_int_equal(end_try_modify(pair.near, IBV_QPS_RTS,
					required_attributes(IBV_QPT_RC, IBV_QPS_RTS)),
			 EINVAL);
	assert_int_equal(try_post(pair.near, IBV_WR_SEND), EINVAL);
	pair_connect(pair);
	expect_state(pair.near, IBV_QPS_RTS);
	expect_delivery(pair.far, pair.near);
	expect_delivery(pair.near, pair.far);
}

IWARP_TEST(there_is_no_other_service_no_immediate_data_and_no_atomic)
{
	const enum ibv_wr_opcode lacking[] = { IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM,
					       IBV_WR_ATOMIC_FETCH_AND_ADD,
					       IBV_WR_ATOMIC_CMP_AND_SWP };
	struct pair pair = pair_connected(.type = IBV_QPT_RC);
	struct ibv_qp_init_attr init = end_qp_template(pair.near);

	assert_int_equal(pair.near->context->device->transport_type, IBV_TRANSPORT_IWARP);
	assert_int_equal(end_limits(pair.near).atomic_cap, IBV_ATOMIC_NONE);
	for (init.qp_type = IBV_QPT_UC; init.qp_type <= IBV_QPT_UD; init.qp_type++)
		expect_refused(ibv_create_qp(pair.near->pd, &init), EOPNOTSUPP);
	expect_refused(ibv_create_ah(pair.near->pd, &pair.near->attr.ah_attr), EOPNOTSUPP);
	for (size_t i = 0; i < COUNT(lacking); i++)
		assert_int_not_equal(try_post(pair.near, lacking[i], .length = 8), 0);
	expect_delivery(pair.near, pair.far);
}

IWARP_TEST(private_data_arrive_with_their_exact_length)
{
	const uint8_t lengths[] = { 0, 1, 57, UINT8_MAX };

	for (size_t i = 0; i < COUNT(lengths); i++) {
		struct note request = { lengths[i], 7 }, reply = { UINT8_MAX - lengths[i], 9 };
		struct pair pair = pair_open(.type = IBV_QPT_RC);

		scenario("%u bytes", lengths[i]);
		manager_call(pair.near, pair.far, request);
		expect_news(pair.far, RDMA_CM_EVENT_CONNECT_REQUEST, request);
		manager_reject(pair.far, reply);
		expect_news(pair.near, RDMA_CM_EVENT_REJECTED, reply);

		manager_call(pair.near, pair.far, request);
		expect_news(pair.far, RDMA_CM_EVENT_CONNECT_REQUEST, request);
		manager_accept(pair.far, reply);
		expect_news(pair.near, RDMA_CM_EVENT_ESTABLISHED, reply);
		expect_news(pair.far, RDMA_CM_EVENT_ESTABLISHED, NO_NOTE);
	}
}

/* There are enough of them for TCP to offer some of their ports a second time. */
IWARP_TEST(ids_whose_connections_are_over_keep_no_new_one_from_a_port)
{
	struct pair pair = pair_open(.type = IBV_QPT_RC);
	struct rdma_cm_id *spent[500];

	for (size_t i = 0; i < COUNT(spent); i++) {
		manager_call(pair.near, pair.far, NO_NOTE);
		expect_news(pair.far, RDMA_CM_EVENT_CONNECT_REQUEST, NO_NOTE);
		manager_reject(pair.far, NO_NOTE);
		expect_news(pair.near, RDMA_CM_EVENT_REJECTED, NO_NOTE);
		spent[i] = pair.near->id;
		pair.near->id = NULL;
	}
	for (size_t i = 0; i < COUNT(spent); i++)
		assert_int_equal(rdma_destroy_id(spent[i]), 0);
}

IWARP_TEST(a_send_that_finds_no_receive_completes_and_ends_the_connection)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);

	receive(pair.near, .id = 2);
	post(pair.near, IBV_WR_SEND, .id = 1, .length = 8);
	expect_success(pair.near, 1);
	expect_flush(pair.near, 2);
	expect_event(pair.near, IBV_EVENT_QP_FATAL);
	expect_event(pair.far, IBV_EVENT_QP_FATAL);
	expect_both_end(pair);
}

IWARP_TEST(a_receive_one_byte_too_short_fails_and_ends_the_connection)
{
	for (uint32_t length = 8; length < MIB; length *= 100) {
		struct pair pair = pair_connected(.type = IBV_QPT_RC);

		fill(pair.near, 0, length, 7);
		receive(pair.far, .id = 1, .length = length - 1);
		receive(pair.far, .id = 2, .length = length);
		post(pair.near, IBV_WR_SEND, .length = length);
		expect_completion(pair.far, 1, IBV_WC_LOC_LEN_ERR);
		expect_flush(pair.far, 2);
		expect_bytes(pair.far, length - 1, KIB, BLANK);
		expect_event(pair.near, IBV_EVENT_QP_FATAL);
		expect_both_end(pair);
	}
}

IWARP_TEST(a_solicited_send_raises_the_event_that_others_do_not)
{
	struct pair pair = pair_connected(.type = IBV_QPT_RC);

	assert_int_equal(ibv_req_notify_cq(pair.near->cq, true), 0);
	expect_delivery(pair.far, pair.near);
	assert_false(take_notification(pair.near, GLANCE));
	receive(pair.near, .length = 200 * KIB);
	post(pair.far, IBV_WR_SEND, .length = 200 * KIB, .flags = IBV_SEND_SOLICITED);
	assert_true(take_notification(pair.near, PATIENCE));
	expect_success(pair.near, 0);
}

IWARP_TEST(a_read_fills_one_element_and_a_write_gathers_several)
{
	const struct span spans[] = { { 5000, 3000 }, { 0, 1 } };
	struct pair pair = pair_connected(.sges = 2);

	assert_int_equal(end_limits(pair.near).max_sge_rd, 1);
	assert_int_equal(try_post(pair.near, IBV_WR_RDMA_READ, .spans = spans, .span_count = 2),
			 EINVAL);
	fill(pair.near, 5000, 3000, 7);
	fill(pair.near, 0, 1, 7 + 3000);
	post(pair.near, IBV_WR_RDMA_WRITE, .spans = spans, .span_count = 2, .unsignalled = true);
	post(pair.near, IBV_WR_RDMA_READ, .at = 10000, .length = 3001);
	expect_success(pair.near, 0);
	expect_bytes(pair.near, 10000, 3001, 7);
}

IWARP_TEST(the_region_that_a_read_fills_needs_remote_write_access)
{
	struct pair pair = pair_connected(.rights = ALL_RIGHTS & ~IBV_ACCESS_REMOTE_WRITE);

	fill(pair.far, 0, 8, 7);
	post(pair.near, IBV_WR_RDMA_READ, .id = 1, .length = 8);
	expect_completion(pair.near, 1, IBV_WC_LOC_PROT_ERR);
	expect_bytes(pair.near, 0, 8, BLANK);
	expect_both_end(pair);
}

IWARP_TEST(a_read_fails_on_a_connection_that_was_made_for_none)
{
	struct pair pair = pair_open(.type = IBV_QPT_RC);

	pair.near->attr.max_rd_atomic = 0;
	pair_connect(pair);
	post(pair.near, IBV_WR_RDMA_READ, .id = 1, .length = 8);
	expect_completion(pair.near, 1, IBV_WC_REM_INV_REQ_ERR);
	expect_both_end(pair);
}

IWARP_TEST(a_refused_read_fails_but_a_refused_write_has_completed)
{
	const struct work mistakes[] = { { .length = 8, .rkey = 0xbad },
					 { .length = 8, .remote_at = 256 * KIB - 7 } };

	for (size_t i = 0; i < 2 * COUNT(mistakes); i++) {
		struct pair pair = pair_connected(.type = IBV_QPT_RC);
		struct work work = mistakes[i / 2];

		work.opcode = i % 2 ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE;
		scenario("%s, mistake %zu", opcode_name(work.opcode), i / 2);
		fill(pair.near, 0, 8, 7);
		assert_int_equal(post_work(pair.near, &work), 0);
		expect_completion(pair.near, 0, i % 2 ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
		expect_event(pair.far, IBV_EVENT_QP_ACCESS_ERR);
		expect_both_end(pair);
		expect_bytes(pair.near, 0, 8, 7);
		expect_bytes(pair.far, 0, pair.far->spec.bytes, BLANK);
	}
}

IWARP_TEST(a_send_with_invalidate_names_its_key_and_ends_it)
{
	const uint32_t lengths[] = { 0, 8, LONG };
	struct pair pair = pair_with_window(IBV_MW_TYPE_2, .bytes = 3 * MIB);
	uint32_t key = 0;

	for (size_t i = 0; i < COUNT(lengths); i++) {
		scenario("%u bytes", lengths[i]);
		key = bind_window(pair.near, .length = KIB);
		fill(pair.far, 0, KIB + lengths[i], 7 + i);
		receive(pair.near, .id = 1, .at = KIB, .length = lengths[i]);
		post(pair.far, IBV_WR_RDMA_WRITE, .length = KIB, .rkey = key, .unsignalled = true);
		post(pair.far, IBV_WR_SEND_WITH_INV, .at = KIB, .length = lengths[i],
		     .invalidate = key);
		expect_success(pair.far, 0);
		struct ibv_wc wc = expect_success(pair.near, 1);

		assert_int_equal(wc.wc_flags, IBV_WC_WITH_INV);
		assert_int_equal(wc.invalidated_rkey, key);
		expect_bytes(pair.near, 0, KIB + lengths[i], 7 + i);
	}
	fill(pair.near, 0, 8, BLANK);
	post(pair.far, IBV_WR_RDMA_WRITE, .length = 8, .rkey = key);
	expect_event(pair.near, IBV_EVENT_QP_ACCESS_ERR);
	expect_bytes(pair.near, 0, 8, BLANK);
}

IWARP_TEST(a_disconnection_by_either_end_delivers_what_has_completed_and_flushes_the_rest)
{
	for (int round = 0; round < 2; round++) {
		struct pair pair = pair_connected(.bytes = 3 * MIB);
		struct end *leaver = round ? pair.far : pair.near;
		struct end *stayer = round ? pair.near : pair.far;

		fill(leaver, 0, LONG, 7);
		receive(stayer, .id = 1, .length = LONG);
		receive(stayer, .id = 2);
		receive(leaver, .id = 3);
		post(leaver, IBV_WR_SEND, .length = LONG);
		expect_success(leaver, 0);
		manager_disconnect(leaver);
		expect_flush(leaver, 3);
		expect_success(stayer, 1);
		expect_flush(stayer, 2);
		expect_bytes(stayer, 0, LONG, 7);
		expect_both_end(pair);
		post(stayer, IBV_WR_SEND, .id = 4);
		expect_flush(stayer, 4);
		expect_no_event(stayer);
	}
}

static void fail_qp(struct end *end)
{
	end_move(end, IBV_QPS_ERR);
}

static void reset_qp(struct end *end)
{
	end_move(end, IBV_QPS_RESET);
}

IWARP_TEST(a_queue_pair_that_fails_is_reset_or_is_destroyed_ends_its_connection)
{
	void (*const endings[])(struct end *) = { fail_qp, reset_qp, end_destroy_qp };

	for (size_t i = 0; i < COUNT(endings); i++) {
		struct pair pair = pair_connected(.type = IBV_QPT_RC);

		scenario("ending %zu", i);
		receive(pair.far, .id = 1);
		endings[i](pair.near);
		expect_news(pair.near, RDMA_CM_EVENT_DISCONNECTED, NO_NOTE);
		expect_end(pair.far);
		expect_flush(pair.far, 1);
	}
}

IWARP_TEST(queue_pairs_that_have_been_reset_can_be_connected_again)
{
	struct pair pair = pair_open(.type = IBV_QPT_RC);

	for (int round = 0; round < 3; round++) {
		pair_connect(pair);
		expect_delivery(pair.near, pair.far);
		expect_delivery(pair.far, pair.near);
		reset_qp(pair.near);
		expect_news(pair.near, RDMA_CM_EVENT_DISCONNECTED, NO_NOTE);
		expect_end(pair.far);
		reset_qp(pair.far);
	}
}

static long write_for_ever(struct end *end, void *unused)
{
	(void)unused;
	do
		post(end, IBV_WR_RDMA_WRITE, .length = LONG);
	while (next_completion(end).status == IBV_WC_SUCCESS);
	return 0;
}

/* Reads until one fails. Returns whether the receive with id 1 has been flushed meanwhile. */
static bool read_until_failure(struct end *end)
{
	bool has_flushed = false;
	struct ibv_wc wc;

	do {
		post(end, IBV_WR_RDMA_READ, .length = LONG);
		while ((wc = next_completion(end)).wr_id == 1)
			has_flushed = wc.status == IBV_WC_WR_FLUSH_ERR;
	} while (wc.status == IBV_WC_SUCCESS);
	assert_true(wc.status == IBV_WC_WR_FLUSH_ERR || wc.status == IBV_WC_REM_ACCESS_ERR);
	return has_flushed;
}

IWARP_TEST(a_peer_that_dies_in_mid_traffic_is_a_disconnection_and_harms_no_other)
{
	struct pair healthy = pair_connected(.type = IBV_QPT_RC);

	for (int round = 0; round < 6; round++) {
		struct end *near = end_open(THIS_PROCESS, .bytes = 3 * MIB);
		struct end *victim = end_open(peer_start(), .bytes = 3 * MIB);

		scenario("round %d", round);
		ends_connect(round % 2 ? near : victim, round % 2 ? victim : near);
		receive(near, .id = 1);
		end_begin(victim, write_for_ever, NULL, 0);
		struct ambush *ambush = ambush_lay(victim->owner, SIGKILL, 5 * MS);

		if (!read_until_failure(near))
			expect_flush(near, 1);
		ambush_await(ambush);
		expect_end(near);
		expect_delivery(healthy.near, healthy.far);
	}
}
