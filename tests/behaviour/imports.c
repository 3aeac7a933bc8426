/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Processes that share a context, and so its protection domains and regions. */
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "support/probe.h"
#include "support/window.h"

#define BYTES (256 * KIB)

/* What a process is told, in order to import. */
struct handles {
	int cmd_fd;
	uint32_t pd;
};

static long import_domain(struct end *end, void *argument)
{
	const struct handles *handles = argument;

	end->context = ibv_import_device(handles->cmd_fd);
	require(end->context);
	end->pd = ibv_import_pd(end->context, handles->pd);
	require(end->pd && end->pd->handle == handles->pd);
	return 0;
}

/* An end in a new process of this host, in the protection domain of @maker, which is here. */
static struct end *join(const struct end *maker)
{
	struct handles handles = { dup(maker->context->cmd_fd), maker->pd->handle };
	struct end base = { .owner = peer_start_on_this_host() };

	close(handles.cmd_fd);
	end_call(&base, import_domain, &handles, sizeof(handles));
	return end_open(base.owner, .beside = &base, .has_own_cq = true);
}

static struct end *connect_to(struct end *end)
{
	struct end *far = end_open(far_side());

	ends_connect(end, far);
	return far;
}

static long describe_region(struct end *end, void *copy)
{
	*(struct ibv_mr *)copy = *end->mr;
	return 0;
}

static struct ibv_mr region_of(struct end *end)
{
	struct ibv_mr copy;

	end_call(end, describe_region, &copy, sizeof(copy));
	return copy;
}

static struct ibv_mr *import_region(const struct end *here, struct end *owner)
{
	struct ibv_mr theirs = region_of(owner), *mr = ibv_import_mr(here->pd, theirs.handle);

	require(mr);
	assert_null(mr->addr);
	assert_int_equal(mr->length, theirs.length);
	assert_int_equal(mr->lkey, theirs.lkey);
	assert_int_equal(mr->rkey, theirs.rkey);
	return mr;
}

static void write_to(struct end *far, const struct end *owner, uint32_t mark,
		     enum ibv_wc_status status)
{
	far->remote.buffer = owner->self.buffer;
	fill(far, 0, BYTES, mark);
	post(far, IBV_WR_RDMA_WRITE, .length = BYTES, .rkey = owner->self.rkey);
	expect_completion(far, 0, status);
}

static long forget_region(struct end *end, void *unused)
{
	(void)unused;
	ibv_unimport_mr(end->mr);
	end->mr = NULL;
	return 0;
}

COMMON_TEST(an_imported_region_serves_every_request_as_its_owners_would)
{
	struct pair pair = pair_connected();
	struct end *owner = join(pair.near);
	struct ibv_mr *mr = import_region(pair.near, owner), view = *mr;

	view.addr = owner->buffer;
	fill(owner, 0, BYTES, 9);
	expect_bytes(owner, 0, BYTES, exercise_region(pair, &view, 9));
	ibv_unimport_mr(mr);
	expect_region(pair, &view, 9 + 12345);
}

TEST(an_importers_queue_pair_reaches_the_regions_of_every_process_in_the_domain)
{
	struct end *maker = end_open(THIS_PROCESS), *one = join(maker), *other = join(maker);
	struct end *owners[] = { maker, one, other }, *far = connect_to(one);

	for (size_t i = 0; i < COUNT(owners); i++)
		write_to(far, owners[i], 1 + i, IBV_WC_SUCCESS);
	for (size_t i = 0; i < COUNT(owners); i++)
		expect_bytes(owners[i], 0, BYTES, 1 + i);

	/* The same keys serve there as local ones, with nothing more imported. */
	struct end view = *one;

	view.buffer = maker->buffer;
	receive(&view, .length = 100, .lkey = maker->mr->lkey);
	post(far, IBV_WR_SEND, .length = 100);
	expect_success(far, 0);
	expect_success(one, 0);
	expect_bytes(maker, 0, 100, 3);
}

TEST(a_key_of_another_domain_of_a_sharing_process_is_refused)
{
	struct end *maker = end_open(THIS_PROCESS), *apart = end_open(THIS_PROCESS);
	struct end *far = connect_to(join(maker));

	write_to(far, apart, 1, IBV_WC_REM_ACCESS_ERR);
	expect_bytes(apart, 0, BYTES, BLANK);
}

TEST(a_window_is_reached_through_another_processes_queue_pair)
{
	struct pair pair = pair_with_window(IBV_MW_TYPE_1);
	struct end *far = connect_to(join(pair.near));

	pair.near->self.rkey = bind_window(pair.near, .length = BYTES);
	write_to(far, pair.near, 4, IBV_WC_SUCCESS);
	expect_bytes(pair.near, 0, BYTES, 4);
}

static long deregister_by_handle(struct end *end, void *handle)
{
	struct ibv_mr *mr = ibv_import_mr(end->pd, *(uint32_t *)handle);

	require(mr);

	int result = ibv_dereg_mr(mr);

	if (result)
		ibv_unimport_mr(mr);
	return result;
}

TEST(any_process_deregisters_a_region_unless_a_window_is_bound_to_it)
{
	struct pair pair = pair_with_window(IBV_MW_TYPE_1);
	struct end *importer = join(pair.near);
	uint32_t handle = pair.near->mr->handle;

	bind_window(pair.near, .length = BYTES);
	assert_int_equal(end_call(importer, deregister_by_handle, &handle, sizeof(handle)), EBUSY);
	window_close(pair.near);
	assert_int_equal(end_call(importer, deregister_by_handle, &handle, sizeof(handle)), 0);

	post(pair.near, IBV_WR_RDMA_WRITE, .length = 8);
	expect_completion(pair.near, 0, IBV_WC_LOC_PROT_ERR);
	expect_refused(ibv_import_mr(pair.near->pd, handle), ENOENT);
	assert_int_equal(ibv_dereg_mr(pair.near->mr), EINVAL);
	forget_region(pair.near, NULL);
}

TEST(a_stopped_owners_region_is_deregistered_at_once_and_for_good)
{
	struct pair pair = pair_connected();
	struct end *owner = join(pair.near);
	struct ibv_mr *mr = import_region(pair.near, owner);

	write_to(pair.far, owner, 1, IBV_WC_SUCCESS);
	peer_stop(owner->owner);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	write_to(pair.far, owner, 2, IBV_WC_REM_ACCESS_ERR);
	peer_continue(owner->owner);
	expect_bytes(owner, 0, BYTES, 1);
	end_call(owner, forget_region, NULL, 0);
}

TEST(a_flushed_receive_in_a_stopped_processes_memory_is_not_written_later)
{
	struct pair pair = pair_connected();
	struct end *lender = join(pair.near), view = *pair.near;

	view.buffer = lender->buffer;
	receive(&view, .length = BYTES, .lkey = region_of(lender).lkey);
	fill(pair.far, 0, BYTES, 1);
	peer_stop(lender->owner);
	post(pair.far, IBV_WR_SEND, .length = BYTES);

	/* The send gets through only if it can do without the lender. */
	bool arrives = !options.relayed;

	if (arrives)
		expect_success(pair.far, 0);
	else
		pause_for(GLANCE);
	end_move(pair.near, IBV_QPS_ERR);
	expect_completion(pair.near, 0, arrives ? IBV_WC_SUCCESS : IBV_WC_WR_FLUSH_ERR);
	peer_continue(lender->owner);
	pause_for(GLANCE);
	expect_bytes(lender, 0, BYTES, arrives ? 1 : BLANK);
}

/* Returns when the region is refused. */
static long write_without_pause(struct end *end, void *length)
{
	struct ibv_wc wc = { 0 };

	for (int posted = 0; !wc.status; posted--) {
		for (; posted < 32; posted++)
			post(end, IBV_WR_RDMA_WRITE, .length = *(uint32_t *)length);
		wc = next_completion(end);
	}
	return wc.status;
}

static long clear_and_watch(struct end *end, void *unused)
{
	(void)unused;
	fill(end, 0, BYTES, BLANK);
	pause_for(MS);
	return pattern_span(end->buffer, BYTES, BLANK) == BYTES;
}

TEST(a_region_is_deregistered_wherever_its_owner_is_stopped_in_a_stream)
{
	for (int round = 0; round < 8; round++) {
		struct end *here = end_open(THIS_PROCESS), *owner = join(here);
		struct end *far = connect_to(owner);
		struct ibv_mr *mr = import_region(here, owner);
		uint32_t length = round % 2 ? BYTES : 32 * KIB;

		fill(far, 0, BYTES, 1);
		end_begin(far, write_without_pause, &length, sizeof(length));
		pause_for(2 * MS);
		ambush_await(ambush_lay(owner->owner, SIGSTOP, MS));
		assert_int_equal(ibv_dereg_mr(mr), 0);
		peer_continue(owner->owner);
		assert_true(end_call(owner, clear_and_watch, NULL, 0));
		assert_int_equal(end_finish(far, &length, sizeof(length)), IBV_WC_REM_ACCESS_ERR);
		end_call(owner, forget_region, NULL, 0);
		ends_close();
		peer_dismiss(owner->owner);
	}
}

static long leave(struct end *end, void *unused)
{
	(void)unused;
	ibv_unimport_mr(end->mr);
	ibv_unimport_pd(end->pd);
	require_equal(ibv_close_device(end->context), 0);
	end->context = NULL;
	return 0;
}

TEST(a_region_outlasts_its_owners_closing_of_the_context)
{
	struct pair pair = pair_connected();
	struct end *owner = join(pair.near);
	struct ibv_mr *mr = import_region(pair.near, owner);

	end_call(owner, leave, NULL, 0);
	write_to(pair.far, owner, 6, IBV_WC_SUCCESS);
	expect_bytes(owner, 0, BYTES, 6);
	assert_int_equal(ibv_dereg_mr(mr), 0);
	peer_dismiss(owner->owner);
}

TEST(a_request_for_a_killed_processes_region_fails_and_its_import_can_be_deregistered)
{
	struct pair pair = pair_connected();
	struct end *owner = join(pair.near);
	struct ibv_mr *mr = import_region(pair.near, owner);

	write_to(pair.far, owner, 1, IBV_WC_SUCCESS);
	peer_kill(owner->owner);
	write_to(pair.far, owner, 2, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(ibv_dereg_mr(mr), 0);
}

static long allocate_domain(struct end *end, void *unused)
{
	struct ibv_pd *pd = ibv_alloc_pd(end->context);

	(void)unused;
	require(pd);
	return pd->handle;
}

static long use_domain(struct end *end, void *handle)
{
	struct ibv_pd *pd = ibv_import_pd(end->context, *(uint32_t *)handle);

	require(pd && !ibv_dereg_mr(end->mr));
	end->mr = ibv_reg_mr(pd, end->buffer, BYTES, ALL_RIGHTS);
	require(end->mr);
	return 0;
}

static long drop_region(struct end *end, void *unused)
{
	(void)unused;
	end_deregister(end);
	return 0;
}

static long has_domain(struct end *end, void *handle)
{
	return !!ibv_import_pd(end->context, *(uint32_t *)handle);
}

TEST(a_domain_outlasts_its_maker_until_a_process_deallocates_it_unused)
{
	struct end *here = end_open(THIS_PROCESS), *maker = join(here), *user = join(here);
	uint32_t handle = end_call(maker, allocate_domain, NULL, 0);

	peer_kill(maker->owner);
	end_call(user, use_domain, &handle, sizeof(handle));

	struct ibv_pd *pd = ibv_import_pd(here->context, handle);

	require(pd);
	expect_refused(ibv_import_mr(here->pd, region_of(user).handle), EINVAL);
	assert_int_equal(ibv_dealloc_pd(pd), EBUSY);
	end_call(user, drop_region, NULL, 0);
	assert_int_equal(ibv_dealloc_pd(pd), 0);
	assert_false(end_call(user, has_domain, &handle, sizeof(handle)));
}

TEST(only_a_contexts_own_descriptor_and_handles_are_imported)
{
	struct end *one = end_open(THIS_PROCESS), *other = end_open(THIS_PROCESS);
	int fd = open("/dev/zero", O_RDONLY | O_CLOEXEC);

	expect_refused(ibv_import_device(fd), EINVAL);
	expect_refused(ibv_import_pd(one->context, other->pd->handle), ENOENT);
	expect_refused(ibv_import_mr(one->pd, other->mr->handle), ENOENT);
	close(fd);
}

TEST(a_child_imports_the_context_that_it_has_inherited)
{
	struct end *maker = end_open(THIS_PROCESS);
	struct handles handles = { dup(maker->context->cmd_fd), maker->pd->handle };
	struct end base = { .owner = peer_fork() };

	close(handles.cmd_fd);
	end_call(&base, import_domain, &handles, sizeof(handles));

	struct end *far = connect_to(end_open(base.owner, .beside = &base, .has_own_cq = true));

	write_to(far, maker, 8, IBV_WC_SUCCESS);
	expect_bytes(maker, 0, BYTES, 8);
}
