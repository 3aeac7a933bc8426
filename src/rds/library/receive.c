/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* recvmsg(). */
#include <sched.h>
#include <string.h>

#include "base/interpose.h"
#include "base/sys.h"
#include "rds/library/socket.h"

#define NOTHING (-EAGAIN)

/* The program's message, and how much of its room for control messages is used. */
struct delivery {
	struct msghdr *message;
	int flags;
	size_t control_used;
};

static void add_control(struct delivery *delivery, int type, const void *value, size_t size)
{
	struct msghdr *message = delivery->message;
	size_t room = message->msg_control ? message->msg_controllen - delivery->control_used : 0;
	struct cmsghdr head = { .cmsg_len = CMSG_LEN(size),
				.cmsg_level = SOL_RDS,
				.cmsg_type = type };

	if (room < CMSG_LEN(size)) {
		message->msg_flags |= MSG_CTRUNC;
		return;
	}

	char *at = (char *)message->msg_control + delivery->control_used;

	memcpy(at, &head, sizeof(head));
	memcpy(at + CMSG_LEN(0), value, size);
	delivery->control_used += MIN(room, CMSG_SPACE(size));
}

static ssize_t give_datagram(struct sock *sock, struct delivery *delivery,
			     const struct record *record, const char *payload)
{
	struct msghdr *message = delivery->message;
	size_t copied = 0;

	for (size_t i = 0; i < message->msg_iovlen && copied < record->length; i++) {
		size_t part = MIN(message->msg_iov[i].iov_len, record->length - copied);

		if (part && !message->msg_iov[i].iov_base)
			return -EFAULT;
		if (part)
			memcpy(message->msg_iov[i].iov_base, payload + copied, part);
		copied += part;
	}
	if (copied < record->length)
		message->msg_flags |= MSG_TRUNC;
	if (record->cookie)
		add_control(delivery, RDS_CMSG_RDMA_DEST, &record->cookie, sizeof(record->cookie));
	if (message->msg_name)
		name_encode(message->msg_name, &message->msg_namelen, record->address,
			    record->port);
	regions_after_receive(sock, record);
	return delivery->flags & MSG_TRUNC ? record->length : (ssize_t)copied;
}

/* A notice reads as no bytes with a control message. One that nobody asked for is NOTHING. */
static ssize_t give_notice(struct sock *sock, struct delivery *delivery,
			   const struct record *record)
{
	struct rds_rdma_notify notice;

	memset(&notice, 0, sizeof(notice));
	notice.user_token = record->token;
	notice.status = record->status;
	if (record->type == RECORD_TRANSFERRED && !(record->flags & RDS_RDMA_READWRITE))
		transfer_end(sock, record->stage, record->status == RDS_RDMA_SUCCESS);
	if (record->type == RECORD_EASED && sock->channel->monitors)
		add_control(delivery, RDS_CMSG_CONG_UPDATE, &record->token, sizeof(record->token));
	else if (record->type == RECORD_TRANSFERRED && (record->flags & RDS_RDMA_NOTIFY_ME))
		add_control(delivery, RDS_CMSG_RDMA_STATUS, &notice, sizeof(notice));
	else
		return NOTHING;
	delivery->message->msg_namelen = 0;
	return 0;
}

/* The service announces a token, looks at the ring again, and then sends it or takes its word back.
 */
static void settle_token(struct sock *sock)
{
	struct channel *channel = sock->channel;
	char token;

	while (channel->has_token && !channel_has_news(channel)) {
		if (syscall(SYS_recvfrom, sock->fd, &token, 1, MSG_DONTWAIT, NULL, NULL) >= 0 ||
		    errno != EAGAIN)
			channel->has_token = false;
		else
			sched_yield();
	}
	if (channel->wants_kick || (!channel->has_token && channel_has_news(channel)))
		sock_kick(sock);
}

static ssize_t take_next(struct sock *sock, struct delivery *delivery)
{
	struct channel *channel = sock->channel;
	ssize_t result = NOTHING;
	struct record record;
	const char *payload;

	sock_lock(sock);
	while (result == NOTHING && (payload = ring_peek(&channel->in, &record))) {
		bool is_datagram = record.type == RECORD_DATAGRAM;

		result = is_datagram ? give_datagram(sock, delivery, &record, payload) :
				       give_notice(sock, delivery, &record);
		if (is_datagram && (result < 0 || (delivery->flags & MSG_PEEK)))
			break;
		if (is_datagram)
			channel->unread -= unread_cost(record.length);
		ring_consume(&channel->in, &record);
	}
	settle_token(sock);
	sock_unlock(sock);
	return result;
}

/* The mark is a time, so that it lapses if this process is killed or stopped meanwhile. */
static void watch(struct channel *channel)
{
	uint64_t end = clock_now() + WATCH_TIME;

	channel->watched_until = end;
	store_relaxed(&channel->processor, sched_getcpu());
	while (!channel_has_news(channel) && clock_now() < end && yield_if_worthwhile())
		;
}

/* The kernel sees to O_NONBLOCK, SO_RCVTIMEO and signals. */
static int await_token(struct sock *sock, int flags)
{
	char token;
	ssize_t size = NEXT(recv)(sock->fd, &token, 1, MSG_PEEK | (flags & MSG_DONTWAIT));

	if (size > 0 && !service_is_gone(sock))
		return 0;
	return size >= 0 || errno == ECONNRESET ? -ENETDOWN : -errno;
}

ssize_t sock_receive(struct sock *sock, struct msghdr *message, int flags)
{
	struct delivery delivery = { .message = message, .flags = flags };
	_Atomic unsigned *habit = &sock->endpoint->waits_to_receive;
	struct channel *channel = sock->channel;
	ssize_t result = message_check(message);

	if (result)
		return result;
	if (flags & (MSG_OOB | MSG_ERRQUEUE)) /* the error queue is always empty */
		return flags & MSG_OOB ? -EOPNOTSUPP : -EAGAIN;
	message->msg_flags = 0;

	bool is_habitual = !(flags & MSG_DONTWAIT) && habit_fade(habit);

	channel->watched_until = is_habitual ? clock_now() + WATCH_TIME : 0;
	result = take_next(sock, &delivery);
	if (result == NOTHING && (is_habitual || sock_blocks(sock, flags))) {
		watch(channel);
		result = take_next(sock, &delivery);
		store_relaxed(habit, result == NOTHING ? 0 : HABIT);
	}
	while (result == NOTHING) {
		channel->watched_until = 0;

		int err = await_token(sock, flags);

		if (sock_was_closed(sock))
			return -EBADF;
		result = take_next(sock, &delivery);
		if (result == NOTHING && err)
			return err == -EAGAIN && sock_blocks(sock, flags) ? -ETIMEDOUT : err;
	}
	message->msg_controllen = delivery.control_used;
	return result;
}
