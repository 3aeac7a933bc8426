/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Remote memory access for a program whose memory the service's adapter cannot reach.
 *
 * A region or a transfer gets a *stage* in the channel's file, which the service registers. A
 * region also has a *twin*: its bytes as they were when it and its stage last agreed. What the
 * program has changed since goes to the stage when it sends, and what a peer has changed comes
 * back when it receives. Those are the only moments at which RDS lets either side know.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "base/sys.h"
#include "rds/library/socket.h"

#define BLOCK 256 /* compared at once */

#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

struct stage {
	struct list link;
	pid_t pid; /* a child has other memory */
	uint32_t index, turn, size;
	char *bytes;
	uint64_t cookie; /* 0 for a transfer */
	bool is_for_one_use, is_for_one_datagram;
	char *twin;
	size_t count; /* a region has one part */
	struct iovec parts[];
};

static void *pointer(uint64_t address)
{
	return (void *)(uintptr_t)address;
}

static bool populate(uint64_t address, uint64_t size, int advice)
{
	uint64_t offset = address % getpagesize();

	return !syscall(SYS_madvise, address - offset, offset + size, advice);
}

/* A kernel before 5.14 refuses the advice for any memory, and tells only what is mapped. */
static bool is_usable(uint64_t address, uint64_t size, bool is_written)
{
	int advice = is_written ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;

	if (address + size < address)
		return false;
	return populate(address, size, advice) ||
	       (!populate((uintptr_t)&advice, sizeof(advice), advice) &&
		sys_is_mapped(pointer(address), size));
}

static struct stage *stage_take(struct sock *sock, size_t count, uint32_t size)
{
	struct channel *channel = sock->channel;
	uint32_t index = 0;

	while (index < STAGES && channel->stage_is_taken[index])
		index++;

	struct stage *stage =
		index < STAGES ? calloc(1, sizeof(*stage) + count * sizeof(struct iovec)) : NULL;

	if (!stage)
		return NULL;
	*stage = (struct stage){ .pid = getpid(),
				 .index = index,
				 .turn = ++channel->stage_turns[index],
				 .size = size,
				 .bytes = (char *)channel + STAGES_OFFSET + index * STAGE_SIZE,
				 .count = count };
	channel->stage_is_taken[index] = true;
	list_append(&sock->endpoint->stages, &stage->link);
	return stage;
}

static void stage_forget(struct stage *stage)
{
	list_remove(&stage->link);
	free(stage->twin);
	free(stage);
}

static void stage_free(struct sock *sock, struct stage *stage)
{
	sock->channel->stage_is_taken[stage->index] = false;
	stage_forget(stage);
}

/* Another process that has the socket may have ended some, and their stages may serve others. */
static void forget_ended(struct sock *sock)
{
	const struct channel *channel = sock->channel;

	list_for_each(struct stage, stage, &sock->endpoint->stages, link)
		if (!channel->stage_is_taken[stage->index] ||
		    channel->stage_turns[stage->index] != stage->turn)
			stage_forget(stage);
}

void stages_forget(struct endpoint *endpoint)
{
	list_for_each(struct stage, stage, &endpoint->stages, link)
		stage_forget(stage);
}

/* Brings to @to and to @twin the bytes in which @from differs from @twin, and no others. */
static void carry_changes(char *to, const char *from, char *twin, size_t size)
{
	char block[BLOCK];

	for (size_t at = 0; at < size; at += BLOCK) {
		size_t part = MIN(BLOCK, size - at);

		if (!memcmp(from + at, twin + at, part))
			continue;
		memcpy(block, from + at, part);
		for (size_t i = 0; i < part; i++)
			if (block[i] != twin[at + i])
				to[at + i] = twin[at + i] = block[i];
	}
}

static bool is_ours(const struct stage *stage, const struct iovec *part)
{
	return stage->pid == getpid() && sys_is_mapped(part->iov_base, part->iov_len);
}

static void region_push(struct stage *stage)
{
	if (is_ours(stage, stage->parts))
		carry_changes(stage->bytes, stage->parts[0].iov_base, stage->twin, stage->size);
}

static void region_pull(struct stage *stage)
{
	if (is_ours(stage, stage->parts))
		carry_changes(stage->parts[0].iov_base, stage->bytes, stage->twin, stage->size);
}

static int check_region(const struct sock *sock, const struct rds_get_mr_args *args)
{
	if (!sock->channel->port)
		return -ENOTCONN;
	if (!args->vec.bytes || args->vec.bytes > STAGE_SIZE)
		return args->vec.bytes ? -EMSGSIZE : -EINVAL;
	if (!is_usable(args->vec.addr, args->vec.bytes, true) ||
	    (args->cookie_addr && !is_usable(args->cookie_addr, sizeof(uint64_t), true)))
		return -EFAULT;
	return 0;
}

int region_make(struct sock *sock, const struct rds_get_mr_args *args, bool is_for_one_datagram,
		uint64_t *cookie)
{
	int err = check_region(sock, args);
	struct stage *stage = err ? NULL : stage_take(sock, 1, args->vec.bytes);
	int64_t answer = -ENOMEM;

	if (!stage)
		return err ? err : -ENOMEM;
	stage->parts[0] = (struct iovec){ pointer(args->vec.addr), stage->size };
	stage->is_for_one_use = args->flags & RDS_RDMA_USE_ONCE;
	stage->is_for_one_datagram = is_for_one_datagram;
	if ((stage->twin = malloc(stage->size))) {
		memcpy(stage->twin, stage->parts[0].iov_base, stage->size);
		memcpy(stage->bytes, stage->twin, stage->size);
		answer = sock_ask(sock, (struct record){ .type = RECORD_REGISTER,
							 .flags = args->flags,
							 .stage = stage->index,
							 .size = stage->size });
	}
	if (answer < 0) {
		stage_free(sock, stage);
		return (int)answer;
	}
	*cookie = stage->cookie = answer;
	if (args->cookie_addr)
		memcpy(pointer(args->cookie_addr), cookie, sizeof(*cookie));
	return 0;
}

static struct stage *region_of(struct sock *sock, uint32_t key)
{
	forget_ended(sock);
	list_for_each(struct stage, stage, &sock->endpoint->stages, link)
		if (stage->cookie && (uint32_t)stage->cookie == key)
			return stage;
	return NULL;
}

bool region_exists(struct sock *sock, uint64_t cookie)
{
	return region_of(sock, cookie);
}

int region_free(struct sock *sock, uint64_t cookie)
{
	struct stage *stage = region_of(sock, cookie);

	if (!stage)
		return -EINVAL;

	int err = (int)sock_ask(sock, (struct record){ .type = RECORD_DEREGISTER, .key = cookie });

	region_pull(stage);
	stage_free(sock, stage);
	return err;
}

void regions_before_send(struct sock *sock, uint64_t cookie)
{
	forget_ended(sock);
	list_for_each(struct stage, stage, &sock->endpoint->stages, link)
		if (stage->cookie && (!stage->is_for_one_datagram || stage->cookie == cookie))
			region_push(stage);
}

void regions_after_receive(struct sock *sock, const struct record *datagram)
{
	forget_ended(sock);
	list_for_each(struct stage, stage, &sock->endpoint->stages, link) {
		bool was_used = datagram->has_key && datagram->key == (uint32_t)stage->cookie;

		if (stage->cookie && (was_used || !stage->is_for_one_datagram))
			region_pull(stage);
		if (stage->cookie && was_used && stage->is_for_one_use)
			stage_free(sock, stage);
	}
}

static int64_t measure(const struct rds_rdma_args *args, const struct rds_iovec *parts)
{
	uint64_t size = 0;

	if (!args->nr_local || args->nr_local > IOV_MAX)
		return args->nr_local ? -EMSGSIZE : -EINVAL;
	if (!is_usable(args->local_vec_addr, args->nr_local * sizeof(*parts), false))
		return -EFAULT;
	for (size_t i = 0; i < args->nr_local; i++) {
		if (!parts[i].bytes || parts[i].bytes > STAGE_SIZE - size)
			return parts[i].bytes ? -EMSGSIZE : -EINVAL;
		if (!is_usable(parts[i].addr, parts[i].bytes, !(args->flags & RDS_RDMA_READWRITE)))
			return -EFAULT;
		size += parts[i].bytes;
	}
	return size > args->remote_vec.bytes ? -EINVAL : (int64_t)size;
}

int transfer_make(struct sock *sock, const struct rds_rdma_args *args, struct record *record)
{
	const struct rds_iovec *parts = pointer(args->local_vec_addr);
	bool writes = args->flags & RDS_RDMA_READWRITE;
	int64_t size = measure(args, parts);
	struct stage *stage = size < 0 ? NULL : stage_take(sock, writes ? 0 : args->nr_local, size);

	if (!stage)
		return size < 0 ? (int)size : -ENOMEM;

	char *to = stage->bytes;

	for (size_t i = 0; i < args->nr_local; i++) {
		if (writes)
			to = mempcpy(to, pointer(parts[i].addr), parts[i].bytes);
		else
			stage->parts[i] = (struct iovec){ pointer(parts[i].addr), parts[i].bytes };
	}
	record->flags = args->flags;
	record->token = args->user_token;
	record->key = args->cookie;
	record->remote = (args->cookie >> 32) + args->remote_vec.addr;
	record->size = size;
	record->stage = stage->index;
	if (writes) /* nothing comes back, so the service frees the stage */
		stage_forget(stage);
	return 0;
}

void transfer_end(struct sock *sock, uint32_t index, bool has_succeeded)
{
	forget_ended(sock);
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a freed one has left the list */
	list_for_each(struct stage, stage, &sock->endpoint->stages, link) {
		const char *from = stage->bytes;

		if (stage->index != index)
			continue;
		for (size_t i = 0; has_succeeded && i < stage->count;
		     from += stage->parts[i++].iov_len)
			if (is_ours(stage, &stage->parts[i]))
				memcpy(stage->parts[i].iov_base, from, stage->parts[i].iov_len);
		stage_forget(stage);
	}
	sock->channel->stage_is_taken[index % STAGES] = false;
}
