/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Memory windows: binding them, what they let in, and invalidating them. */
#include "support/window.h"

#define AT 4096
#define LENGTH 1000

static const enum ibv_mw_type both_types[] = { IBV_MW_TYPE_1, IBV_MW_TYPE_2 };

static void expect_write(struct end *from, uint32_t key, size_t at, enum ibv_wc_status status)
{
	post(from, IBV_WR_RDMA_WRITE, .id = 90, .length = 8, .remote_at = at, .rkey = key);
	expect_completion(from, 90, status);
}

static void expect_invalidation(struct end *end, uint32_t key, enum ibv_wc_status status)
{
	post(end, IBV_WR_LOCAL_INV, .id = 91, .invalidate = key);
	struct ibv_wc wc = expect_completion(end, 91, status);

	if (status == IBV_WC_SUCCESS)
		assert_int_equal(wc.opcode, IBV_WC_LOCAL_INV);
	expect_state(end, status == IBV_WC_SUCCESS ? IBV_QPS_RTS : IBV_QPS_ERR);
}

/* Another connection into the near end's domain. */
static struct pair pair_beside(struct pair pair)
{
	return pair_connect((struct pair){ end_open(THIS_PROCESS, .beside = pair.near),
					   end_open(far_side(), .type = IBV_QPT_RC) });
}

TEST(the_adapter_advertises_both_types_and_no_other)
{
	struct end *end = end_open(THIS_PROCESS, .type = IBV_QPT_RC);
	struct ibv_device_attr limits = end_limits(end);

	assert_true(limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW);
	assert_true(limits.device_cap_flags & IBV_DEVICE_MEM_WINDOW_TYPE_2B);
	assert_true(limits.max_mw > 0);
	expect_refused(ibv_alloc_mw(end->pd, 3), EINVAL);
}

TEST(a_window_keeps_its_domain_busy)
{
	struct end *end = end_open(THIS_PROCESS, .type = IBV_QPT_RC);
	struct ibv_pd *pd = ibv_alloc_pd(end->context);
	struct ibv_mw *mw = ibv_alloc_mw(pd, IBV_MW_TYPE_2);

	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	assert_int_equal(ibv_dealloc_mw(mw), 0);
	assert_int_equal(ibv_dealloc_pd(pd), 0);
}

TEST(a_key_sent_behind_its_bind_works_until_it_is_invalidated)
{
	struct pair pair = pair_with_window(IBV_MW_TYPE_2, .type = IBV_QPT_RC);

	receive(pair.far, .id = 1, .at = AT, .length = 8);
	set_word(pair.near, 0, post_bind(pair.near, .id = 1, .at = AT, .length = LENGTH));
	post(pair.near, IBV_WR_SEND, .id = 2, .length = 8, .flags = IBV_SEND_FENCE);
	expect_success(pair.near, 1);
	expect_success(pair.near, 2);
	expect_success(pair.far, 1);
	uint32_t key = word_at(pair.far, AT);

	fill(pair.far, 0, LENGTH, 7);
	post(pair.far, IBV_WR_RDMA_WRITE, .id = 3, .length = LENGTH, .remote_at = AT, .rkey = key);
	expect_success(pair.far, 3);
	expect_bytes(pair.near, AT, LENGTH, 7);

	expect_invalidation(pair.near, key, IBV_WC_SUCCESS);
	expect_write(pair.far, key, AT, IBV_WC_REM_ACCESS_ERR);
	expect_event(pair.near, IBV_EVENT_QP_ACCESS_ERR);
}

TEST(reads_and_atomics_go_through_a_window)
{
	for (size_t i = 0; i < COUNT(both_types); i++) {
		struct pair pair = pair_with_window(both_types[i], .type = IBV_QPT_RC);
		uint32_t key = bind_window(pair.near, .at = AT, .length = LENGTH);

		set_word(pair.near, AT + 8, 40);
		post(pair.far, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .remote_at = AT + 8,
		     .compare_add = 2, .rkey = key, .unsignalled = true);
		post(pair.far, IBV_WR_RDMA_READ, .length = 8, .remote_at = AT + 8, .rkey = key);
		expect_success(pair.far, 0);
		assert_int_equal(word_at(pair.far, 0), 42);
	}
}

TEST(a_window_lets_in_nothing_beyond_its_bounds_rights_and_tag)
{
	static const struct {
		const char *name;
		size_t at;
		unsigned rights, tag_change;
	} rows[] = {
		{ "before it", AT - 1, REMOTE_RIGHTS, 0 },
		{ "past its end", AT + LENGTH - 7, REMOTE_RIGHTS, 0 },
		{ "without the right", AT, IBV_ACCESS_REMOTE_READ, 0 },
		{ "with another tag", AT, REMOTE_RIGHTS, 1 },
	};

	for (size_t i = 0; i < 2 * COUNT(rows); i++) {
		scenario("type %d, %s", both_types[i % 2], rows[i / 2].name);
		struct pair pair =
			pair_with_window(both_types[i % 2], .rights = ALL_RIGHTS | BINDABLE);
		uint32_t key = bind_window(pair.near, .at = AT, .length = LENGTH,
					   .rights = rows[i / 2].rights);

		fill(pair.far, 0, 8, 7);
		expect_write(pair.far, key ^ rows[i / 2].tag_change, rows[i / 2].at,
			     IBV_WC_REM_ACCESS_ERR);
		expect_bytes(pair.near, 0, 2 * AT, BLANK);
	}
}

TEST(a_zero_based_window_is_addressed_by_offset)
{
	const size_t length = MIB + 3;
	struct pair pair = pair_with_window(IBV_MW_TYPE_2, .bytes = 2 * MIB);
	uint32_t key = bind_window(pair.near, .at = AT + 3, .length = 5 + length,
				   .rights = REMOTE_RIGHTS | IBV_ACCESS_ZERO_BASED);

	pair.far->remote.buffer = 0;
	fill(pair.far, 0, length, 7);
	post(pair.far, IBV_WR_RDMA_WRITE, .length = length, .remote_at = 5, .rkey = key);
	expect_success(pair.far, 0);
	expect_bytes(pair.near, AT + 8, length, 7);
	post(pair.far, IBV_WR_ATOMIC_FETCH_AND_ADD, .length = 8, .rkey = key);
	expect_completion(pair.far, 0, IBV_WC_REM_INV_REQ_ERR);
}

TEST(only_type_1_is_reached_through_the_other_queue_pairs_of_its_domain)
{
	for (size_t i = 0; i < COUNT(both_types); i++) {
		struct pair pair = pair_with_window(both_types[i], .type = IBV_QPT_RC);
		struct pair beside = pair_beside(pair),
			    foreign = pair_connected(.type = IBV_QPT_RC);
		uint32_t key = bind_window(pair.near, .length = LENGTH);

		beside.far->remote.buffer = foreign.far->remote.buffer = pair.near->self.buffer;
		expect_write(beside.far, key, 0,
			     both_types[i] == IBV_MW_TYPE_1 ? IBV_WC_SUCCESS :
							      IBV_WC_REM_ACCESS_ERR);
		expect_write(foreign.far, key, 0, IBV_WC_REM_ACCESS_ERR);
	}
}

COMMON_TEST(the_key_of_a_window_is_no_local_key)
{
	struct pair pair = pair_with_window(IBV_MW_TYPE_2, .type = IBV_QPT_RC);

	receive(pair.near, .id = 1, .length = 8, .lkey = bind_window(pair.near, .length = LENGTH));
	post(pair.far, IBV_WR_SEND, .length = 8);
	expect_completion(pair.near, 1, IBV_WC_LOC_PROT_ERR);
}

COMMON_TEST(a_bind_that_its_region_does_not_allow_fails)
{
	static const struct {
		const char *name;
		int region;
		size_t at;
	} rows[] = {
		{ "no right to bind", ALL_RIGHTS, AT },
		{ "no local write", IBV_ACCESS_MW_BIND, AT },
		{ "before the region", BINDABLE, AT - 1 },
		{ "past its end", BINDABLE, AT + 1 },
		{ "a zero-based region", BINDABLE | IBV_ACCESS_ZERO_BASED, AT },
	};

	for (size_t i = 0; i < 2 * COUNT(rows); i++) {
		scenario("type %d, %s", both_types[i % 2], rows[i / 2].name);
		struct pair pair = pair_with_window(both_types[i % 2], .type = IBV_QPT_RC);

		end_register(pair.near, AT, LENGTH, rows[i / 2].region);
		post_bind(pair.near, .id = 1, .at = rows[i / 2].at, .length = LENGTH);
		expect_completion(pair.near, 1, IBV_WC_MW_BIND_ERR);
		expect_state(pair.near, IBV_QPS_ERR);
		end_deregister(pair.near);
	}
}

COMMON_TEST(a_bind_across_domains_fails)
{
	struct pair pair = pair_with_window(IBV_MW_TYPE_2, .type = IBV_QPT_RC);
	struct pair other = pair_connected(.rights = BINDABLE);

	post_bind(pair.near, .length = LENGTH, .through = other.near);
	expect_completion(other.near, 0, IBV_WC_MW_BIND_ERR);
	post_bind(pair.near, .at = other.near->self.buffer - pair.near->self.buffer,
		  .length = LENGTH, .mr = other.near->mr);
	expect_completion(pair.near, 0, IBV_WC_MW_BIND_ERR);
}

COMMON_TEST(type_2_is_bound_only_when_free_and_never_to_nothing)
{
	struct pair pair = pair_with_window(IBV_MW_TYPE_2, .type = IBV_QPT_RC);
	struct pair beside = pair_beside(pair);

	post_bind(pair.near, .length = 0, .through = beside.near);
	expect_completion(beside.near, 0, IBV_WC_MW_BIND_ERR);
	bind_window(pair.near, .length = LENGTH);
	post_bind(pair.near, .length = LENGTH);
	expect_completion(pair.near, 0, IBV_WC_MW_BIND_ERR);
}

TEST(binding_type_1_again_ends_its_old_key)
{
	for (size_t length = 0; length <= LENGTH; length += LENGTH) {
		struct pair pair = pair_with_window(IBV_MW_TYPE_1, .type = IBV_QPT_RC);
		uint32_t old = bind_window(pair.near, .length = LENGTH);
		uint32_t key = bind_window(pair.near, .length = length);

		assert_int_not_equal(key, old);
		if (length)
			expect_write(pair.far, key, 0, IBV_WC_SUCCESS);
		else
			end_deregister(pair.near);
		expect_write(pair.far, old, 0, IBV_WC_REM_ACCESS_ERR);
	}
}

TEST(a_region_cannot_be_deregistered_under_a_bound_window)
{
	struct pair pair = pair_with_window(IBV_MW_TYPE_2, .type = IBV_QPT_RC);
	uint32_t key = bind_window(pair.near, .length = LENGTH);

	assert_int_equal(ibv_dereg_mr(pair.near->mr), EBUSY);
	expect_write(pair.far, key, 0, IBV_WC_SUCCESS);
	expect_invalidation(pair.near, key, IBV_WC_SUCCESS);
	end_deregister(pair.near);
}

COMMON_TEST(a_window_stays_bound_when_its_queue_pair_is_destroyed)
{
	struct pair pair = pair_with_window(IBV_MW_TYPE_2, .type = IBV_QPT_RC);

	bind_window(pair.near, .length = LENGTH);
	end_destroy_qp(pair.near);
	assert_int_equal(ibv_dereg_mr(pair.near->mr), EBUSY);
	window_close(pair.near);
	end_deregister(pair.near);
}

TEST(a_free_window_may_be_invalidated_but_no_foreign_key)
{
	struct pair pair = pair_with_window(IBV_MW_TYPE_2, .type = IBV_QPT_RC);
	struct pair type_1 = pair_with_window(IBV_MW_TYPE_1, .type = IBV_QPT_RC);
	uint32_t old = bind_window(pair.near, .length = LENGTH);

	expect_invalidation(pair.near, old, IBV_WC_SUCCESS);
	expect_invalidation(pair.near, old, IBV_WC_SUCCESS);
	expect_invalidation(pair_connected(.type = IBV_QPT_RC).near, old, IBV_WC_MW_BIND_ERR);
	expect_invalidation(type_1.near, bind_window(type_1.near, .length = 8), IBV_WC_MW_BIND_ERR);

	uint32_t key = bind_window(pair.near, .length = LENGTH);

	expect_invalidation(pair_beside(pair).near, key, IBV_WC_MW_BIND_ERR);
	expect_invalidation(pair_beside(pair).near, pair.near->mr->rkey, IBV_WC_MW_BIND_ERR);
	expect_write(pair.far, key, 0, IBV_WC_SUCCESS);
	expect_invalidation(pair.near, old, IBV_WC_MW_BIND_ERR);
}

TEST(a_send_with_invalidate_delivers_and_names_the_key)
{
	static const uint32_t lengths[] = { 0, 8, 5000, 600 * KIB };

	for (enum ibv_qp_type type = IBV_QPT_RC; type <= IBV_QPT_UC; type++) {
		struct pair pair = pair_with_window(IBV_MW_TYPE_2, .type = type, .bytes = MIB);

		for (size_t i = 0; i < COUNT(lengths); i++) {
			scenario("%s, %u bytes", type_name(type), lengths[i]);
			uint32_t key = bind_window(pair.near, .length = LENGTH);

			fill(pair.far, 0, lengths[i], 7 + i);
			receive(pair.near, .id = 1, .at = AT, .length = lengths[i]);
			post(pair.far, IBV_WR_SEND_WITH_INV, .length = lengths[i],
			     .invalidate = key);
			assert_int_equal(expect_success(pair.far, 0).opcode, IBV_WC_SEND);
			struct ibv_wc wc = expect_success(pair.near, 1);

			assert_int_equal(wc.wc_flags, IBV_WC_WITH_INV);
			assert_int_equal(wc.invalidated_rkey, key);
			expect_bytes(pair.near, AT, lengths[i], 7 + i);
		}
		expect_write(pair.far, pair.near->mw->rkey, 0,
			     type == IBV_QPT_RC ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
		expect_bytes(pair.near, 0, LENGTH, BLANK);
		end_deregister(pair.near);
	}
}

TEST(a_send_with_a_foreign_key_to_invalidate_fails_at_both_ends)
{
	struct pair pair = pair_with_window(IBV_MW_TYPE_2, .type = IBV_QPT_RC);
	uint32_t keys[] = { bind_window(pair.near, .length = LENGTH), pair.near->mr->rkey };

	for (size_t i = 0; i < COUNT(keys); i++) {
		struct pair beside = pair_beside(pair);

		receive(beside.near, .id = 1, .length = 8);
		post(beside.far, IBV_WR_SEND_WITH_INV, .length = 8, .invalidate = keys[i]);
		expect_completion(beside.far, 0, IBV_WC_REM_ACCESS_ERR);
		expect_completion(beside.near, 1, IBV_WC_MW_BIND_ERR);
		expect_state(beside.near, IBV_QPS_ERR);
	}
	expect_write(pair.far, keys[0], 0, IBV_WC_SUCCESS);
}

TEST(a_send_that_is_not_received_invalidates_nothing)
{
	struct pair pair = pair_with_window(IBV_MW_TYPE_2, .type = IBV_QPT_RC);
	uint32_t key = bind_window(pair.near, .length = LENGTH);

	post(pair.far, IBV_WR_SEND_WITH_INV, .length = 8, .invalidate = key);
	expect_no_completion(pair.far);
	assert_int_equal(ibv_dereg_mr(pair.near->mr), EBUSY);
	receive(pair.near, .id = 1, .length = 7);
	expect_completion(pair.near, 1, IBV_WC_LOC_LEN_ERR);
	assert_int_equal(ibv_dereg_mr(pair.near->mr), EBUSY);
}

TEST(an_invalidation_waits_behind_earlier_requests)
{
	struct pair pair = pair_with_window(IBV_MW_TYPE_2, .type = IBV_QPT_RC);
	uint32_t key = bind_window(pair.near, .length = LENGTH);

	post(pair.near, IBV_WR_SEND, .id = 1);
	post(pair.near, IBV_WR_LOCAL_INV, .id = 2, .invalidate = key, .flags = IBV_SEND_FENCE);
	expect_write(pair.far, key, 0, IBV_WC_SUCCESS);
	receive(pair.far, .id = 3);
	expect_success(pair.near, 1);
	expect_success(pair.near, 2);
	expect_success(pair.far, 3);
	expect_delivery(pair.near, pair.far);
}

TEST(a_waiting_bind_fails_if_its_window_or_region_has_gone)
{
	void (*const removals[])(struct end *) = { window_close, end_deregister };

	for (size_t i = 0; i < COUNT(removals); i++) {
		struct pair pair = pair_with_window(IBV_MW_TYPE_2, .type = IBV_QPT_RC);

		post(pair.near, IBV_WR_SEND, .id = 1);
		post_bind(pair.near, .id = 2, .length = LENGTH);
		removals[i](pair.near);
		receive(pair.far, .id = 3);
		expect_success(pair.near, 1);
		expect_completion(pair.near, 2, IBV_WC_MW_BIND_ERR);
	}
}

TEST(ud_takes_no_request_about_windows)
{
	struct pair pair = pair_connected(.type = IBV_QPT_UD);

	assert_int_equal(try_post(pair.near, IBV_WR_LOCAL_INV, .invalidate = 1), EINVAL);
	assert_int_equal(try_post(pair.near, IBV_WR_SEND_WITH_INV, .invalidate = 1), EINVAL);
}
