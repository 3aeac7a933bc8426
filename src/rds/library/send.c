/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* sendmsg(). */
#include <signal.h>
#include <string.h>

#include "base/sys.h"
#include "rds/library/socket.h"

#define WATCHES_MAX 8 /* in one call, whose room others may take */
#define SLICE (100 * MSEC) /* between looks at whether the service lives */

/* What the control messages ask for. They need not be aligned, so they are copied. */
struct wishes {
	bool has_transfer, has_region, has_cookie;
	struct rds_rdma_args transfer;
	struct rds_get_mr_args region;
	uint64_t cookie;
};

static int take_control(const struct cmsghdr *control, bool is_second, void *to, size_t size)
{
	if (is_second || control->cmsg_len < CMSG_LEN(size))
		return -EINVAL;
	memcpy(to, CMSG_DATA(control), size);
	return 0;
}

/* As in Linux, a datagram has one of the three at most. */
static int read_control(const struct cmsghdr *control, struct wishes *wishes)
{
	bool is_second = wishes->has_transfer || wishes->has_region || wishes->has_cookie;

	switch (control->cmsg_type) {
	case RDS_CMSG_RDMA_ARGS:
		wishes->has_transfer = true;
		return take_control(control, is_second, &wishes->transfer,
				    sizeof(wishes->transfer));
	case RDS_CMSG_RDMA_DEST:
		wishes->has_cookie = true;
		return take_control(control, is_second, &wishes->cookie, sizeof(wishes->cookie));
	case RDS_CMSG_RDMA_MAP:
		wishes->has_region = true;
		return take_control(control, is_second, &wishes->region, sizeof(wishes->region));
	case RDS_CMSG_ATOMIC_FADD ... RDS_CMSG_MASKED_ATOMIC_CSWP:
	case RDS_CMSG_ZCOPY_COOKIE:
		return -EOPNOTSUPP;
	default:
		return -EINVAL;
	}
}

static int read_wishes(const struct msghdr *message, struct wishes *wishes)
{
	const char *bytes = message->msg_control;
	size_t size = message->msg_controllen;
	int err = size && !bytes ? -EFAULT : 0;

	for (size_t at = 0; !err && at + sizeof(struct cmsghdr) <= size;) {
		const struct cmsghdr *control = (const void *)(bytes + at);

		if (control->cmsg_len < sizeof(*control) || control->cmsg_len > size - at)
			return -EINVAL;
		if (control->cmsg_level == SOL_RDS)
			err = read_control(control, wishes);
		at += CMSG_ALIGN(control->cmsg_len);
	}
	return err;
}

static int describe(struct sock *sock, const struct msghdr *message, struct record *record)
{
	const struct channel *channel = sock->channel;
	size_t length = 0;

	record->address = channel->peer_address;
	record->port = channel->peer_port;
	if (message->msg_name && message->msg_namelen) {
		int err = name_decode(message->msg_name, message->msg_namelen, &record->address,
				      &record->port);

		if (err)
			return err;
	}
	if (!record->address || !channel->port)
		return -ENOTCONN;
	for (size_t i = 0; i < message->msg_iovlen; i++) {
		if (message->msg_iov[i].iov_len && !message->msg_iov[i].iov_base)
			return -EFAULT;
		length += MIN(message->msg_iov[i].iov_len, RDS_DATAGRAM_MAX + 1);
	}
	record->length = length;
	return length > MIN(channel->send_limit, RDS_DATAGRAM_MAX) ? -EMSGSIZE : 0;
}

static bool is_congested(const struct board *board, const struct record *record)
{
	int host = board_find(board, record->address);

	return host >= 0 && (board->maps[host][record->port / 8] & BIT(record->port % 8));
}

/* Asks to be told when the port eases. Returns false if it has already, and so nobody will tell. */
static bool mark_congested(struct sock *sock, const struct record *record, _Atomic uint64_t *mask)
{
	*mask |= RDS_CONG_MONITOR_MASK(record->port);
	return is_congested(sock->endpoint->board, record);
}

/* The board may be full, and a datagram that has been accepted cannot be refused any more. */
static int introduce(struct sock *sock, uint32_t address)
{
	if (likely(board_find(sock->endpoint->board, address) >= 0))
		return 0;
	return (int)sock_ask(sock, (struct record){ .type = RECORD_INTRODUCE, .address = address });
}

static int find_obstacle(struct sock *sock, const struct record *record)
{
	int err = introduce(sock, record->address);

	if (err)
		return err;
	if (is_congested(sock->endpoint->board, record) &&
	    mark_congested(sock, record, &sock->channel->awaited))
		return -ENOBUFS;
	return channel_is_full(sock->channel) ? -EAGAIN : 0;
}

static int grant_wishes(struct sock *sock, const struct wishes *wishes, struct record *record)
{
	record->cookie = wishes->cookie;
	if (wishes->has_cookie)
		return region_exists(sock, wishes->cookie) ? 0 : -EINVAL;
	if (wishes->has_region)
		return region_make(sock, &wishes->region, true, &record->cookie);
	if (wishes->has_transfer && record->address == sock->channel->address)
		return -EOPNOTSUPP;
	return wishes->has_transfer ? transfer_make(sock, &wishes->transfer, record) : 0;
}

static int enqueue(struct sock *sock, const struct msghdr *message, const struct wishes *wishes,
		   struct record record)
{
	struct channel *channel = sock->channel;
	int err = find_obstacle(sock, &record);
	uint64_t tail;

	if (err || (err = grant_wishes(sock, wishes, &record)))
		return err;
	regions_before_send(sock, wishes->cookie);

	char *to = sock_reserve(sock, &record, &tail);

	if (!to)
		return -ENETDOWN;
	for (size_t i = 0; i < message->msg_iovlen; i++)
		if (message->msg_iov[i].iov_len)
			to = mempcpy(to, message->msg_iov[i].iov_base, message->msg_iov[i].iov_len);
	channel->queued_bytes += record.length;
	channel->queued++;
	ring_commit(&channel->out, tail);
	sock_kick(sock);
	return 0;
}

static void plug_if_full(struct sock *sock)
{
	static const char plug[PLUG_SIZE];

	if (channel_is_full(sock->channel) && !atomic_exchange(&sock->channel->has_plug, true))
		syscall(SYS_sendto, sock->fd, plug, sizeof(plug), MSG_DONTWAIT | MSG_NOSIGNAL, NULL,
			0);
}

/* A timed wait is never restarted, and does not say which signal ended it. */
static bool all_handlers_restart(void)
{
	static const int faults =
		BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGFPE) | BIT(SIGILL) | BIT(SIGABRT);
	struct sigaction action;

	for (int i = 1; i < NSIG; i++)
		if ((i >= 32 || !(faults & BIT(i))) && !sigaction(i, NULL, &action) &&
		    action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN &&
		    !(action.sa_flags & SA_RESTART))
			return false;
	return true;
}

static uint64_t deadline_of(const struct sock *sock)
{
	struct timeval time = { 0 };

	syscall(SYS_getsockopt, sock->fd, SOL_SOCKET, SO_SNDTIMEO, &time,
		&(socklen_t){ sizeof(time) });
	return time.tv_sec || time.tv_usec ? clock_now() + time.tv_sec * SEC + time.tv_usec * USEC :
					     NEVER;
}

static bool watch(struct channel *channel, uint32_t progress)
{
	uint64_t end = clock_now() + WATCH_TIME;

	store_relaxed(&channel->processor, sched_getcpu());
	while (channel->progress == progress && clock_now() < end && yield_if_worthwhile())
		;
	return channel->progress != progress;
}

/* *@deadline is 0 until it has been looked up. */
static int await_progress(struct sock *sock, uint32_t progress, uint64_t *deadline)
{
	struct channel *channel = sock->channel;
	uint64_t now = clock_now();

	if (!*deadline)
		*deadline = deadline_of(sock);
	if (now >= *deadline)
		return -ETIMEDOUT;
	pthread_testcancel();
	channel->senders++;

	int err = futex_sleep(&channel->progress, progress, MIN(*deadline - now, SLICE));

	channel->senders--;
	if (sock_was_closed(sock))
		return -EBADF;
	return err == -EINTR && (*deadline != NEVER || !all_handlers_restart()) ? err : 0;
}

static bool service_seems_alive(struct sock *sock)
{
	uint64_t now = clock_now();

	if (now < load_relaxed(&sock->endpoint->trusted_until))
		return true;
	if (service_is_gone(sock))
		return false;
	store_relaxed(&sock->endpoint->trusted_until, now + MSEC);
	return true;
}

ssize_t sock_send(struct sock *sock, const struct msghdr *message, int flags)
{
	struct record record = { .type = RECORD_DATAGRAM };
	struct wishes wishes = { 0 };
	_Atomic unsigned *habit = &sock->endpoint->waits_to_send;
	uint64_t deadline = 0;
	int watches = WATCHES_MAX;

	if (flags & ~(MSG_DONTWAIT | MSG_NOSIGNAL | MSG_EOR))
		return -EOPNOTSUPP;

	int err = message_check(message);

	if (err || (err = describe(sock, message, &record)) ||
	    (err = read_wishes(message, &wishes)))
		return err;
	do {
		uint32_t progress = sock->channel->progress;

		if (!service_seems_alive(sock))
			return -ENETDOWN;
		sock_lock(sock);
		err = enqueue(sock, message, &wishes, record);
		sock_unlock(sock);
		bool is_held_up = err == -EAGAIN || err == -ENOBUFS;
		bool is_habitual = !(flags & MSG_DONTWAIT) && habit_fade(habit);

		if (is_held_up && !deadline && watches-- > 0 &&
		    (is_habitual || sock_blocks(sock, flags)) && watch(sock->channel, progress)) {
			store_relaxed(habit, HABIT);
			err = 0;
			continue;
		}
		if (is_held_up || !is_habitual)
			plug_if_full(sock);
		if (!is_held_up)
			return err ? err : (ssize_t)record.length;
		store_relaxed(habit, 0);
		if (sock_blocks(sock, flags))
			err = await_progress(sock, progress, &deadline);
		else if (err == -ENOBUFS && !mark_congested(sock, &record, &sock->channel->refused))
			err = 0;
	} while (!err);
	return err;
}
