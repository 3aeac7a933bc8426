/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The one place where payload is copied. It stands for the adapter's DMA engine.
 *
 * mr_copy() moves bytes between a buffer of this process and the memory behind a key, in any
 * process. It checks the key, announces the copy in a DMA slot (shm/dma.h), and picks a method by
 * the kind of MR:
 *
 *	the MR					the method
 *	is in this process			a plain copy
 *	is a shared mapping of a file		a plain copy, through our own mapping of that file
 *	is ordinary memory			process_vm_writev() or process_vm_readv()
 *	is out of those calls' reach		COPY_RELAY: the owner has to copy (memory/relay.h)
 *	is diverted (memory/extents.h)		the same, since only the owner knows its pages
 *	is foreign (memory/foreign.h)		any of these, at the process that has the pages
 *
 * Programs learn that a write has arrived by watching its last bytes. So in an access that is
 * .ordered, the last aligned 8-byte word is stored whole and once, after all that precedes it, and
 * any bytes behind that word come after it. Callers need not know how: they only cut a long access
 * with access_limit().
 */
#ifndef SOFTIB_MEMORY_COPY_H
#define SOFTIB_MEMORY_COPY_H

#include "memory/key_check.h"
#include "memory/keys.h"
#include "shm/dma.h"

enum copy_error {
	COPY_REFUSED = -1, /* the key does not allow it */
	COPY_FAULT = -2, /* the MR's pages are not there */
	COPY_STALE = -3, /* the QP has changed, or its owner has died */
	COPY_BUSY = -4, /* try again later */
	COPY_RELAY = -5, /* only the owner can do it */
	COPY_LOCAL_FAULT = -6, /* the caller's own buffer is not there */
};

/* The most bytes that an ordered access holds back: a word, and fewer than a word behind it. */
#define ORDERED_TAIL_MAX (2 * sizeof(uint64_t))

/* The bytes at the start of a long access that may land in any order. */
static inline uint32_t access_body(const struct access *access)
{
	return access->length - (access->ordered ? ORDERED_TAIL_MAX : 0);
}

/* Cuts @access to its first part of at most @most bytes. */
static inline void access_limit(struct access *access, uint32_t most)
{
	if (access->length > most)
		access->length = MIN(most, access_body(access));
}

/* The bytes of @access to @address that come before its last aligned word, if it is ordered. */
static inline size_t access_ordered_body(const struct access *access, uint64_t address)
{
	size_t tail = (address + access->length) % sizeof(uint64_t);

	if (!access->ordered)
		return access->length;
	tail += access->length >= tail + sizeof(uint64_t) ? sizeof(uint64_t) : 0;
	return access->length - MIN(tail, access->length);
}

/* Whether one system call's stores become visible in the order of its spans. */
#if defined(__x86_64__)
#define STORES_ARE_ORDERED true
#else
#define STORES_ARE_ORDERED false
#endif

/*
 * The kernel copies with REP MOVSB. AMD's processors run that one byte at a time if the destination
 * is ahead of the source by less than this, counting only the offsets in their pages. A word that
 * has to be moved whole is then copied by way of another address.
 */
#define BYTEWISE_DISTANCE 32
#define BYTEWISE_PERIOD 4096

static inline bool moves_bytewise(uint64_t to, uint64_t from)
{
	return (to - from - 1) % BYTEWISE_PERIOD < BYTEWISE_DISTANCE - 1;
}

/* The kernel also cuts a copy at each page of the other process. @remote is @to or @from. */
static inline bool word_moves_whole(uint64_t to, uint64_t from, uint64_t remote)
{
	return !moves_bytewise(to, from) &&
	       remote % BYTEWISE_PERIOD <= BYTEWISE_PERIOD - sizeof(uint64_t);
}

/* Whether an owner can pull @access between @ours, its address, and @theirs: see memory/pull.h. */
static inline bool pull_keeps_words_whole(const struct access *access, uint64_t ours,
					  uint64_t theirs)
{
	size_t body = access_ordered_body(access, ours);

	if (access->op == ACCESS_WRITE)
		return word_moves_whole(ours + body, theirs + body, theirs + body);
	return access->length != sizeof(uint64_t) || word_moves_whole(theirs, ours, theirs);
}

/*
 * Carries out the first part of @access, with the bytes of @data from @offset on as the local side.
 * An atomic puts the old value there. Returns how many bytes were moved, which may be none; or an
 * enum copy_error. Repeating an access that moved nothing is harmless. It is enough to have called
 * dma_claim().
 */
int mr_copy(const struct dma *dma, const struct access *access, const struct iovec *data,
	    size_t offset);

/*
 * The same on behalf of a requester that has counted the bytes already, for `softib status`. The
 * owner itself is never told COPY_RELAY.
 */
int mr_copy_for_requester(const struct dma *dma, const struct access *access,
			  const struct iovec *data, size_t offset);

/* A whole write from one buffer, in one step. If it returns false, the write may be repeated. */
bool mr_write_fast(const struct dma *dma, const struct access *access, const struct iovec *data);

/*
 * For the owner of a receive: copies @payload into @sge, under @guard instead of a DMA slot. With
 * @is_polling, the program is inside ibv_poll_cq(), and so is not watching the buffer.
 */
enum step mr_place(const struct keys *keys, uint32_t pd, const struct ibv_sge *sge,
		   const char *payload, struct guard *guard, bool is_polling);

/* The same for a write with immediate, whose last word lands last even then. */
enum step mr_place_write(const struct keys *keys, uint32_t pd, const struct ibv_sge *sge,
			 const char *payload, struct guard *guard, bool is_polling);

/*
 * Staging: copies between the caller's list of buffers, from @offset on, and a flat buffer of
 * softib's own, such as a WQE or a CQ's payload ring.
 */
static inline enum step payload_stage(const struct iovec *list, size_t offset, char *flat,
				      size_t length, bool gathers, struct guard *guard)
{
	for (; length; list++) {
		if (unlikely(offset >= list->iov_len)) {
			offset -= list->iov_len;
			continue;
		}

		char *piece = (char *)list->iov_base + offset;
		size_t n = MIN(list->iov_len - offset, length);
		enum step step =
			guarded_copy(gathers ? flat : piece, gathers ? piece : flat, n, guard);

		if (unlikely(step != STEP_DONE))
			return step;
		flat += n;
		length -= n;
		offset = 0;
	}
	return STEP_DONE;
}

/* The same with no guard. They return false if the caller's buffer is not there. */
bool payload_gather(void *to, const struct iovec *from, size_t offset, size_t length);
bool payload_scatter(const struct iovec *to, size_t offset, const void *from, size_t length);

/* Gathers by guarded_stream(). That pays from STREAMED_MIN bytes on. */
#define STREAMED_MIN (8 * KIB)
enum step payload_stream(char *to, const struct iovec *from, size_t offset, size_t length,
			 struct guard *guard);

#endif
