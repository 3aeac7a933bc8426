/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "memory/pull.h"

#include "base/sys.h"
#include "memory/split.h"
#include "shm/client.h"

#define WORD sizeof(uint64_t)
#define BATCH_ENTRIES 128
#define BATCH_BYTES (512 * KIB)
/* In a slot's guard until the first address is known. The requester may clear it meanwhile. */
#define GUARD_PENDING 1

struct batch {
	const struct relay_turn *turn;
	struct dma there; /* on the requester */
	uint8_t op;
	unsigned entries, pieces, spans;
	size_t bytes;
	uint64_t first_address, end_address; /* in the requester */
	struct iovec piece[BATCH_ENTRIES * 3 + 1]; /* in our own memory */
	uint32_t lengths[BATCH_ENTRIES];
};

/* The address of an access to an MR whose pages are where they were registered; or else 0. */
static uint64_t plain_address(const struct peer *owner, const struct access *access)
{
	struct grant grant;

	if (key_check(owner, access, &grant) || grant.window || grant_is_diverted(owner, &grant))
		return 0;
	return grant_address(&grant, access);
}

/* Where the requester has mapped something in the head of our arena. */
static uint64_t as_requester_sees(const struct relay_turn *turn, const void *ours)
{
	return turn->terms.head_address + ((const char *)ours - (const char *)turn->dma.peer->head);
}

static uint64_t requester_address(const struct batch *batch, const struct relay_entry *entry)
{
	const struct relay_turn *turn = batch->turn;
	uint32_t at = entry->address % RELAY_BUFFER;

	if (entry->lkey)
		return plain_address(batch->there.peer,
				     &(struct access){ .key = entry->lkey,
						       .pd = turn->terms.requester_pd,
						       .rights = entry->op == ACCESS_READ ?
									 IBV_ACCESS_LOCAL_WRITE :
									 0,
						       .length = entry->length,
						       .iova = entry->address });
	if (entry->op != ACCESS_WRITE || entry->length > RELAY_BUFFER - at)
		return 0;
	return as_requester_sees(turn, turn->dma.peer->head->relay_buffers[turn->index] + at);
}

static void add_piece(struct batch *batch, uint64_t address, size_t length)
{
	if (length)
		batch->piece[batch->pieces++] =
			(struct iovec){ (void *)(uintptr_t)address, length };
}

/* The kernel pins the pages of each span anew, so spans are joined where they can be. */
static void add_span(struct batch *batch, uint64_t address, size_t length)
{
	struct iovec *span = batch->there.slot->span;

	if (!batch->spans) {
		batch->first_address = address;
		span[batch->spans++].iov_len = length;
	} else if (address == batch->end_address) {
		span[batch->spans - 1].iov_len += length;
	} else {
		span[batch->spans++] = (struct iovec){ (void *)(uintptr_t)address, length };
	}
	batch->end_address = address + length;
	batch->bytes += length;
}

static bool add_entry(struct batch *batch, const struct relay_entry *entry)
{
	struct access access = relay_access(batch->turn, entry);
	uint64_t ours = plain_address(batch->turn->dma.peer, &access);
	uint64_t theirs = requester_address(batch, entry);

	if (!ours || !theirs || !entry->length || entry->length > RELAY_BUFFER ||
	    entry->op > ACCESS_READ || !pull_keeps_words_whole(&access, ours, theirs))
		return false;

	size_t body = access_ordered_body(&access, ours);
	size_t word = MIN(access.length - body, (ours + body) % WORD ? 0 : WORD);

	add_piece(batch, ours, body);
	add_piece(batch, ours + body, word);
	add_piece(batch, ours + body + word, access.length - body - word);
	add_span(batch, theirs, access.length);
	batch->op = entry->op;
	batch->lengths[batch->entries++] = access.length;
	return true;
}

static void fill(struct batch *batch)
{
	const struct relay_turn *turn = batch->turn;
	struct relay_ring *ring = turn->ring;

	for (uint32_t at = turn->head; at != turn->tail && batch->entries < BATCH_ENTRIES &&
				       batch->spans < DMA_SPANS - 1 && batch->bytes < BATCH_BYTES;
	     at++) {
		const struct relay_entry entry = ring->entries[at % RELAY_ENTRIES];

		if ((batch->entries && entry.op != batch->op) || !add_entry(batch, &entry))
			break;
	}
	if (!batch->entries || batch->op != ACCESS_WRITE)
		return; /* A read may be repeated. */
	store_relaxed(&ring->batch_is_done, 0);
	store_release(&ring->batch_end, turn->head + batch->entries);
	add_piece(batch, (uintptr_t)&ring->batch_is_done, 1);
	add_span(batch, as_requester_sees(turn, &ring->terms.one), 1);
}

/* Returns how many bytes have been copied. The keys are checked after the slots have named them. */
static size_t run(struct batch *batch)
{
	const struct relay_turn *turn = batch->turn;
	struct dma_slot *here = turn->dma.slot, *there = batch->there.slot;

	store_relaxed(&there->guard, GUARD_PENDING);
	dma_guard_at_requester(here, turn->client);
	store_release(&there->key, SPLIT_KEY);
	store_release(&here->key, MANY_KEYS);
	fence_full();
	if (!dma_may_touch(&turn->dma) || !dma_may_touch(&batch->there))
		return 0;
	fill(batch);
	if (!batch->entries ||
	    !atomic_compare_exchange_strong(&there->guard, &(uint64_t){ GUARD_PENDING },
					    batch->first_address))
		return 0;

	long n = sys_copy_with(batch->there.peer->tid, batch->op == ACCESS_READ, batch->piece,
			       batch->pieces, there->span, batch->spans);

	return MAX(n, 0);
}

bool pull_entries(struct relay_turn *turn)
{
	static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the state is the low half");
	struct batch batch;
	struct peer *requester;
	size_t copied = 0;

	turn->result = COPY_RELAY;
	if (peer_get(turn->dma.peer->local, turn->client, &requester))
		return false;
	memset(&batch, 0, offsetof(struct batch, piece));
	batch.turn = turn;
	batch.there = (struct dma){ .peer = requester,
				    .state_word = (const _Atomic uint32_t *)&turn->ring->state,
				    .state_seen = RELAY_RUNNING };
	if (load_relaxed(&requester->copy_works) && dma_claim(&batch.there)) {
		copied = run(&batch);
		dma_end(&batch.there);
	}
	peer_put(requester);

	unsigned done = 0;
	for (; done < batch.entries && copied >= batch.lengths[done]; done++)
		copied -= batch.lengths[done];
	turn->head += done;
	return done && done == batch.entries;
}
