/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A send is in memory before whatever follows it, whether or not its completion has been polled.
 * Each test runs with a receiver that has been idle, and with one that has just polled busily.
 */
#include <arpa/inet.h>

#include "support/path.h"

#define FOLLOWER_MARK 7U
#define DATAGRAM KIB /* fits the MTU of any port */
#define LONG_SEND (20 * KIB)
#define ELSEWHERE (64 * KIB) /* than the message, in either buffer */

enum {
	FIRST = 1,
	SECOND_ONE,
	LAST
};

/* On both sides of the sizes at which an adapter may change its way of delivery. */
static const uint32_t lengths[] = { 32, 40, 16 * KIB, 16 * KIB + 8 };

struct trial {
	enum service service;
	struct peer *receiver_owner;
	bool has_second_connection; /* for what follows the send */
	struct peer *second_owner;
	bool stops_receiver;
	bool is_warm;
	uint32_t length;

	/* prepare() sets the rest. */
	struct path path;
	struct end *follower; /* posts what follows the send */
	uint32_t mark;
	size_t at; /* of the payload, in the receiver's buffer */
};

static struct end *open_follower(const struct trial *trial)
{
	if (!trial->has_second_connection)
		return trial->path.sender;
	return path_join(trial->path, trial->second_owner).sender;
}

/* Each trial has new queues, so that the last one's polling has no effect on it. */
static void prepare(struct trial *trial)
{
	ends_close();

	struct path path = path_open(trial->service, THIS_PROCESS, trial->receiver_owner,
				     .bytes = 2 * ELSEWHERE);

	trial->path = path;
	trial->follower = open_follower(trial);
	fill(trial->follower, ELSEWHERE, LONG_SEND, FOLLOWER_MARK);
	trial->at = header_room(path.receiver);
	trial->mark = 1 + random_below(1 << 20);
	fill(path.sender, 0, trial->length, trial->mark);
	if (trial->is_warm)
		warm_up(path.sender, path.receiver);
	receive(path.receiver, .id = FIRST, .length = trial->at + trial->length);
}

/* Posts the send and @work behind it, and waits for both. The receiver polls nothing. */
static void send_and_follow(const struct trial *trial, struct work work)
{
	struct end *sender = trial->path.sender;
	struct peer *target = trial->path.receiver->owner;
	bool is_same = trial->follower == sender;

	if (trial->stops_receiver)
		peer_stop(target);
	post(sender, IBV_WR_SEND, .id = FIRST, .length = trial->length, .unsignalled = is_same);
	if (trial->stops_receiver && options.relayed)
		peer_continue(target);
	if (!is_same) {
		expect_success(sender, FIRST);
		await_placement(sender);
	}
	work.id = SECOND_ONE;
	assert_int_equal(post_work(trial->follower, &work), 0);
	expect_success(trial->follower, SECOND_ONE);
	await_placement(trial->follower);
	if (trial->stops_receiver)
		peer_continue(target);
}

/* An unreliable write has arrived once a later send has. */
static void poll_first(const struct trial *trial)
{
	struct path path = trial->path;

	assert_int_equal(expect_success(path.receiver, FIRST).byte_len, trial->at + trial->length);
	if (is_reliable(path.service))
		return;
	receive(path.receiver, .id = LAST);
	post(path.sender, IBV_WR_SEND, .id = LAST);
	expect_success(path.sender, LAST);
	expect_success(path.receiver, LAST);
}

static void expect_message_from(const struct trial *trial, size_t offset)
{
	if (offset < trial->length)
		expect_bytes(trial->path.receiver, trial->at + offset, trial->length - offset,
			     trial->mark + offset);
}

static void follow_with_write(struct trial *trial)
{
	prepare(trial);
	send_and_follow(trial,
			(struct work){ .opcode = IBV_WR_RDMA_WRITE, .at = ELSEWHERE, .length = 8 });
	poll_first(trial);
	expect_bytes(trial->path.receiver, 0, 8, FOLLOWER_MARK);
	expect_message_from(trial, 8);
}

static void follow_with_read(struct trial *trial)
{
	prepare(trial);
	send_and_follow(trial, (struct work){ .opcode = IBV_WR_RDMA_READ,
					      .at = ELSEWHERE,
					      .length = trial->length });
	expect_bytes(trial->follower, ELSEWHERE, trial->length, trial->mark);
	poll_first(trial);
	expect_message_from(trial, 0);
}

static void follow_with_atomic(struct trial *trial)
{
	prepare(trial);
	send_and_follow(trial, (struct work){ .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
					      .at = ELSEWHERE,
					      .length = 8,
					      .compare_add = 5 });
	expect_bytes(trial->follower, ELSEWHERE, 8, trial->mark);
	poll_first(trial);
	assert_int_equal(word_at(trial->path.receiver, 0), word_at(trial->follower, ELSEWHERE) + 5);
	expect_message_from(trial, 8);
}

/* The two receives name the same memory. */
static void follow_with_send_of(struct trial *trial, uint32_t length)
{
	prepare(trial);
	struct end *receiver = trial->path.receiver;

	receive(receiver, .id = SECOND_ONE, .length = trial->at + length);
	send_and_follow(trial,
			(struct work){ .opcode = IBV_WR_SEND, .at = ELSEWHERE, .length = length });
	expect_success(receiver, FIRST);
	expect_success(receiver, SECOND_ONE);
	expect_bytes(receiver, trial->at, length, FOLLOWER_MARK);
	expect_message_from(trial, length);
}

static void follow_with_sends(struct trial *trial)
{
	follow_with_send_of(trial, trial->service == BY_UD ? DATAGRAM : LONG_SEND);
	follow_with_send_of(trial, 8);
}

struct watch {
	size_t word; /* to wait for */
	size_t at;
	uint32_t length;
	uint32_t mark;
};

/* Trusts the message as soon as the word has changed, and reuses its memory. */
static long watch_and_clear(struct end *end, void *argument)
{
	const struct watch *watch = argument;

	await_word(end, watch->word);
	expect_bytes(end, watch->at, watch->length, watch->mark);
	fill(end, watch->at, watch->length, BLANK);
	return 0;
}

static void send_to_watcher(struct trial *trial, bool has_flag)
{
	prepare(trial);
	struct end *sender = trial->path.sender, *receiver = trial->path.receiver;
	struct watch watch = { has_flag ? ELSEWHERE : trial->at + trial->length - 8, trial->at,
			       trial->length, trial->mark };

	if (receiver->owner)
		end_begin(receiver, watch_and_clear, &watch, sizeof(watch));
	post(sender, IBV_WR_SEND, .id = LAST, .length = trial->length, .unsignalled = has_flag);
	if (has_flag)
		post(sender, IBV_WR_RDMA_WRITE, .id = LAST, .at = ELSEWHERE, .length = 8,
		     .remote_at = ELSEWHERE);
	expect_success(sender, LAST);
	if (receiver->owner)
		end_finish(receiver, &watch, sizeof(watch));
	else
		watch_and_clear(receiver, &watch);
	expect_success(receiver, FIRST);
	expect_bytes(receiver, trial->at, trial->length, BLANK);
}

static void follow_with_flag(struct trial *trial)
{
	send_to_watcher(trial, true);
}

static void follow_with_nothing(struct trial *trial)
{
	send_to_watcher(trial, false);
}

static void try_each_length(struct trial trial, void (*attempt)(struct trial *))
{
	for (int is_warm = 0; is_warm < 2; is_warm++) {
		for (size_t i = 0; i < COUNT(lengths); i++) {
			if (trial.service == BY_UD && lengths[i] > DATAGRAM)
				continue;
			scenario("%u bytes by %s, to %s receiver", lengths[i],
				 service_name(trial.service), is_warm ? "a busy" : "an idle");
			trial.is_warm = is_warm;
			trial.length = lengths[i];
			attempt(&trial);
		}
	}
}

static void try_services_up_to(enum service last, void (*attempt)(struct trial *))
{
	for (enum service service = 0; service <= last; service++) {
		struct trial trial = { .service = service, .receiver_owner = far_side() };

		if (is_offered(service))
			try_each_length(trial, attempt);
	}
}

COMMON_TEST(a_write_behind_a_send_overwrites_it)
{
	try_services_up_to(BY_UC, follow_with_write);
}

COMMON_TEST(a_read_behind_a_send_sees_it)
{
	try_services_up_to(BY_XRC, follow_with_read);
}

TEST(an_atomic_behind_a_send_acts_on_it)
{
	try_services_up_to(BY_XRC, follow_with_atomic);
}

COMMON_TEST(a_longer_or_shorter_send_behind_a_send_overwrites_it)
{
	try_services_up_to(BY_UD, follow_with_sends);
}

COMMON_TEST(a_flag_behind_a_send_is_not_seen_before_it)
{
	try_services_up_to(BY_UC, follow_with_flag);
}

COMMON_TEST(a_receiver_that_only_watches_gets_a_send_and_gets_it_once)
{
	try_services_up_to(BY_UD, follow_with_nothing);
}

static void follow_with_each_one_sided_request(struct trial *trial)
{
	follow_with_write(trial);
	follow_with_read(trial);
	if (!options.iwarp)
		follow_with_atomic(trial);
}

static void try_other_connection(struct peer *from)
{
	struct trial trial = { .receiver_owner = far_side(),
			       .has_second_connection = true,
			       .second_owner = from };

	for (; is_reliable(trial.service) && is_offered(trial.service); trial.service++)
		try_each_length(trial, follow_with_each_one_sided_request);
}

COMMON_TEST(another_queue_pair_finds_a_completed_send_in_memory)
{
	try_other_connection(THIS_PROCESS);
}

TEST(another_process_finds_a_completed_send_in_memory)
{
	try_other_connection(peer_start());
}

TEST(requests_behind_a_send_find_it_in_memory_while_the_receiver_is_stopped)
{
	struct trial trial = { .receiver_owner = peer_start(), .stops_receiver = true };

	try_each_length(trial, follow_with_each_one_sided_request);
	try_each_length(trial, follow_with_sends);
	trial.has_second_connection = true;
	try_each_length(trial, follow_with_each_one_sided_request);
}

/* The receiver's own request reads the message, which the flag has shown to be there. */
static void echo_unpolled(struct trial *trial)
{
	prepare(trial);
	struct end *sender = trial->path.sender, *receiver = trial->path.receiver;

	send_and_follow(trial, (struct work){ .opcode = IBV_WR_RDMA_WRITE,
					      .at = ELSEWHERE,
					      .length = 8,
					      .remote_at = ELSEWHERE });
	await_word(receiver, ELSEWHERE);
	post(receiver, IBV_WR_RDMA_WRITE, .id = LAST, .length = trial->length,
	     .remote_at = ELSEWHERE);
	expect_success(receiver, FIRST);
	expect_success(receiver, LAST);
	await_placement(receiver);
	expect_bytes(sender, ELSEWHERE, trial->length, trial->mark);
}

COMMON_TEST(a_receiver_can_pass_a_message_on_before_it_polls)
{
	try_services_up_to(BY_RC, echo_unpolled);
}

/* Its two SGEs are in the opposite order in the buffer, and neither is aligned. */
static void post_in_two_parts(struct end *sender, enum ibv_wr_opcode opcode, uint32_t length,
			      unsigned flags)
{
	const struct span spans[] = { { 2 * ELSEWHERE + 5, 1 }, { 3, length - 1 } };

	fill(sender, spans[0].at, spans[0].length, length);
	fill(sender, spans[1].at, spans[1].length, length + 1);
	post(sender, opcode, .id = FIRST, .spans = spans, .span_count = 2, .flags = flags,
	     .immediate = length, .remote_at = 1);
}

static long arm_for_solicited(struct end *end, void *unused)
{
	(void)unused;
	return ibv_req_notify_cq(end->cq, 1);
}

static long is_notified(struct end *end, void *within)
{
	return take_notification(end, *(int64_t *)within);
}

static void check_gathered(enum ibv_wr_opcode opcode, uint32_t length, unsigned flags)
{
	struct pair pair = pair_connected(.sges = 2, .max_inline = 64);
	struct end *sender = pair.near, *receiver = pair.far;
	int64_t within = flags & IBV_SEND_SOLICITED ? PATIENCE : 0;

	scenario("%s of %u bytes, with the flags %#x", opcode_name(opcode), length, flags);
	require_equal(end_call(receiver, arm_for_solicited, NULL, 0), 0);
	warm_up(sender, receiver);
	receive(receiver, .id = LAST, .at = 1, .length = length);
	post_in_two_parts(sender, opcode, length, flags);
	expect_success(sender, FIRST);

	struct ibv_wc wc = expect_success(receiver, LAST);

	assert_int_equal(wc.opcode, opcode == IBV_WR_RDMA_WRITE_WITH_IMM ?
					    IBV_WC_RECV_RDMA_WITH_IMM :
					    IBV_WC_RECV);
	assert_int_equal(wc.byte_len, length);
	assert_int_equal(wc.wc_flags, opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM);
	assert_true(opcode == IBV_WR_SEND || ntohl(wc.imm_data) == length);
	expect_bytes(receiver, 0, 1, BLANK);
	expect_bytes(receiver, 1, length, length);
	expect_bytes(receiver, 1 + length, 100, BLANK);
	assert_int_equal(end_call(receiver, is_notified, &within, sizeof(within)), !!within);
	expect_delivery(sender, receiver);
	ends_close();
}

TEST(a_busy_receiver_gets_gathered_messages_with_their_immediate_data_and_events)
{
	static const enum ibv_wr_opcode opcodes[] = { IBV_WR_SEND, IBV_WR_SEND_WITH_IMM,
						      IBV_WR_RDMA_WRITE_WITH_IMM };
	static const uint32_t sizes[] = {
		2, 17, 32, 33, 1000, 16 * KIB + 1, 64 * KIB - 7, 64 * KIB
	};

	for (size_t i = 0; i < COUNT(opcodes); i++)
		for (size_t j = 0; j < COUNT(sizes); j++)
			check_gathered(
				opcodes[i], sizes[j],
				(random_below(2) ? IBV_SEND_SOLICITED : 0) |
					(sizes[j] < 64 && random_below(2) ? IBV_SEND_INLINE : 0));
}

TEST(a_bad_key_fails_a_short_request_to_a_busy_receiver)
{
	for (int is_remote = 0; is_remote < 2; is_remote++) {
		struct pair pair = pair_connected(.sges = 2);
		const struct span spans[] = { { 0, 1 },
					      { is_remote ? 1 : pair.near->spec.bytes, 8 } };

		warm_up(pair.near, pair.far);
		fill(pair.near, 0, 9, 1);
		receive(pair.far);
		post(pair.near, IBV_WR_RDMA_WRITE_WITH_IMM, .spans = spans, .span_count = 2,
		     .rkey = pair.far->self.rkey ^ is_remote);
		expect_completion(pair.near, 0,
				  is_remote ? IBV_WC_REM_ACCESS_ERR : IBV_WC_LOC_PROT_ERR);
		expect_bytes(pair.far, 0, 9, BLANK);
	}
}
