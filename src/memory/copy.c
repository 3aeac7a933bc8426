/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "memory/copy.h"

#include "base/iov.h"
#include "base/sys.h"
#include "memory/foreign.h"
#include "shm/file_map.h"
#include "shm/lock.h"

#define WORD sizeof(uint64_t)

/* Fewer mapped bytes than this are not worth a second system call for the others. */
#define MAPPED_PART_MIN (32 * KIB)

/* A copy has at most a body, a last word and the bytes behind that. */
#define COPY_SPANS 3

/* The MR's side of a copy. The members that are set say which method reaches it. */
struct mr_side {
	uint64_t address; /* in the owner, as registered */
	char *mapped; /* the same bytes in this process, or NULL to go through the kernel */
	const struct region_pages *diverted; /* where they are instead, or NULL */
	struct guard *guard;
};

/* The caller's side, cut so that the end of an ordered write is apart from its body. */
struct buffer_side {
	bool writes; /* to the MR */
	size_t body, word, rest; /* the last aligned word, and what follows it, or 0 */
	unsigned pieces; /* of the body; the tail is one more */
	struct iovec iov[SGE_MAX + 2];
	/* The tail is gathered here, so that no boundary of an SGE splits the word. */
	char tail[BYTEWISE_DISTANCE + ORDERED_TAIL_MAX];
};

/* An access whose key has been checked. */
struct copy {
	const struct dma *dma;
	uint32_t key, remappings;
	struct grant grant;
	struct file_map *map;
	struct mr_side mr;
	struct guard slot_guard;
};

bool payload_gather(void *to, const struct iovec *from, size_t offset, size_t length)
{
	struct guard guard = guard_none();

	return payload_stage(from, offset, to, length, true, &guard) == STEP_DONE;
}

NOINLINE enum step payload_stream(char *to, const struct iovec *from, size_t offset, size_t length,
				  struct guard *guard)
{
	struct iovec pieces[SGE_MAX + 2];
	unsigned count = iov_slice(from, offset, length, pieces);
	enum step step = STEP_DONE;

	for (unsigned i = 0; i < count && step == STEP_DONE; to += pieces[i++].iov_len)
		step = guarded_stream(to, pieces[i].iov_base, pieces[i].iov_len, guard);
	return step;
}

bool payload_scatter(const struct iovec *to, size_t offset, const void *from, size_t length)
{
	struct guard guard = guard_none();

	return payload_stage(to, offset, (char *)from, length, false, &guard) == STEP_DONE;
}

/* ---- The last word last ---- */

/* Returns false if the buffer is not there. */
static inline bool cut_buffer(struct buffer_side *buffer, const struct mr_side *mr,
			      const struct access *access, const struct iovec *data, size_t offset)
{
	size_t length = access->length;

	buffer->writes = access->op == ACCESS_WRITE;
	buffer->rest = access->ordered ? MIN((mr->address + length) % WORD, length) : 0;
	buffer->word = access->ordered && length - buffer->rest >= WORD ? WORD : 0;
	buffer->body = length - buffer->word - buffer->rest;
	buffer->pieces = iov_slice(data, offset, buffer->body, buffer->iov);

	size_t tail = length - buffer->body;
	struct iovec *last = &buffer->iov[buffer->pieces];

	uint64_t to = mr->address + buffer->body;

	/* The kernel reads a tail in one piece itself, and so finds out if it is unmapped. */
	if (!tail || (!mr->mapped && iov_slice(data, offset + buffer->body, tail, last) == 1 &&
		      !moves_bytewise(to, (uintptr_t)last->iov_base)))
		return true;
	*last = (struct iovec){ buffer->tail, tail };
	if (!mr->mapped && moves_bytewise(to, (uintptr_t)buffer->tail))
		last->iov_base = buffer->tail + BYTEWISE_DISTANCE;
	return payload_gather(last->iov_base, data, offset + buffer->body, tail);
}

static unsigned all_pieces(const struct buffer_side *buffer)
{
	return buffer->pieces + (buffer->word || buffer->rest);
}

/* ---- The methods. Each returns the bytes that it has moved, or an enum copy_error. ---- */

/* Neither the kernel nor the processor says on which side a copy has faulted. */
static COLD int blame_fault(const struct buffer_side *buffer)
{
	for (const struct iovec *at = buffer->iov; at < buffer->iov + all_pieces(buffer); at++)
		if (!maps_allow(at->iov_base, at->iov_len, !buffer->writes))
			return COPY_LOCAL_FAULT;
	return COPY_FAULT;
}

static inline int copy_mapped(const struct mr_side *mr, const struct buffer_side *buffer)
{
	enum step step = STEP_DONE;
	char *at = mr->mapped;

	for (const struct iovec *iov = buffer->iov; iov < buffer->iov + buffer->pieces; iov++) {
		step = guarded_copy(buffer->writes ? at : iov->iov_base,
				    buffer->writes ? iov->iov_base : at, iov->iov_len, mr->guard);
		if (unlikely(step != STEP_DONE))
			return step == STEP_FAULTED ? blame_fault(buffer) : 0;
		at += iov->iov_len;
	}
	if (buffer->word) {
		uint64_t word;

		memcpy(&word, buffer->tail, WORD);
		step = guarded_store_sized(at, word, WORD, mr->guard);
		if (likely(step == STEP_DONE))
			at += WORD;
	}
	if (buffer->rest && step == STEP_DONE) {
		fence_release();
		step = guarded_copy(at, buffer->tail + buffer->word, buffer->rest, mr->guard);
		if (likely(step == STEP_DONE))
			at += buffer->rest;
	}
	return unlikely(step == STEP_FAULTED) ? COPY_FAULT : (int)(at - mr->mapped);
}

static COLD int copy_diverted(const struct mr_side *mr, const struct buffer_side *buffer)
{
	struct iovec pieces[ARRAY_SIZE(buffer->iov)];
	uint64_t address = mr->address;

	memcpy(pieces, buffer->iov, buffer->pieces * sizeof(*pieces));
	pieces[buffer->pieces] = (struct iovec){ (char *)buffer->tail, buffer->word };
	pieces[buffer->pieces + 1] =
		(struct iovec){ (char *)buffer->tail + buffer->word, buffer->rest };
	for (const struct iovec *at = pieces; at < pieces + buffer->pieces + 2; at++) {
		fence_release();
		if (!region_pages_copy(mr->diverted, address, at->iov_base, at->iov_len,
				       buffer->writes))
			return blame_fault(buffer);
		address += at->iov_len;
	}
	return address - mr->address;
}

static COLD int kernel_copy_failed(const struct dma *dma, const struct buffer_side *buffer)
{
	if (errno == EFAULT) /* The kernel stops at the first span if the owner has cleared it. */
		return dma->slot->guard ? blame_fault(buffer) : 0;
	if (errno == ENOMEM)
		return COPY_BUSY;
	/* It is dying, or one of us has since changed its credentials or its seccomp filter. */
	dma->peer->copy_works = false;
	return 0;
}

static int copy_by_kernel(const struct dma *dma, const struct buffer_side *buffer, unsigned spans)
{
	/* With one span at a time, our caller comes back for the rest, past announce()'s fence. */
	long n = sys_copy_with(dma->peer->tid, buffer->writes, buffer->iov, all_pieces(buffer),
			       dma->slot->span, STORES_ARE_ORDERED ? spans : 1);

	return n < 0 ? kernel_copy_failed(dma, buffer) : n;
}

/* A program that reads one word expects a value that the word has had. */
static NOINLINE int read_word_by_kernel(const struct dma *dma, uint64_t from,
					struct buffer_side *buffer)
{
	const struct iovec to = { buffer->iov[0].iov_base, WORD };
	char *word = buffer->tail;

	if (moves_bytewise((uintptr_t)word, from))
		word += BYTEWISE_DISTANCE;
	buffer->iov[0].iov_base = word;

	int n = copy_by_kernel(dma, buffer, 1);

	return n == WORD && !payload_scatter(&to, 0, word, WORD) ? COPY_LOCAL_FAULT : n;
}

/* ---- Copies under a DMA slot ---- */

/* Writes the body, the last word and the rest as spans, and returns how many that took. */
static inline unsigned write_spans(struct dma_slot *slot, uint64_t address,
				   const struct buffer_side *buffer)
{
	const size_t lengths[COPY_SPANS] = { buffer->body, buffer->word, buffer->rest };
	unsigned spans = 0;

	for (unsigned i = 0; i < COPY_SPANS; address += lengths[i++]) {
		if (!lengths[i])
			continue;
		if (spans) /* The first address is the slot's guard. */
			slot->span[spans].iov_base = (void *)(uintptr_t)address;
		slot->span[spans++].iov_len = lengths[i];
	}
	return spans;
}

/* Says in the slot what we are about to do, and then checks that it is still allowed. */
static inline int announce(struct copy *copy)
{
	const struct peer *owner = copy->dma->peer;
	struct dma_slot *slot = copy->dma->slot;

	copy->slot_guard = guard_for(&slot->guard, copy->mr.address);
	copy->mr.guard = &copy->slot_guard;
	if (copy->mr.mapped && (copy->mr.diverted || !guarded_works()))
		copy->slot_guard.value |= GUARD_IRREVOCABLE;
	store_relaxed(&slot->guard, copy->slot_guard.value);
	store_release(&slot->key, copy->key);
	fence_full();
	if (unlikely(!dma_is_allowed(copy->dma)))
		return COPY_STALE;
	if (unlikely(!grant_holds(owner, copy->key, &copy->grant)))
		return COPY_REFUSED;
	if (unlikely(owner->head->remappings != (copy->remappings & ~REMAPPINGS_IN_FORCE)))
		return COPY_BUSY;
	return 0;
}

static inline int transfer(struct copy *copy, const struct access *access, const struct iovec *data,
			   size_t offset)
{
	struct buffer_side buffer;

	if (unlikely(!cut_buffer(&buffer, &copy->mr, access, data, offset)))
		return COPY_LOCAL_FAULT;

	unsigned spans = write_spans(copy->dma->slot, copy->mr.address, &buffer);
	int err = announce(copy);

	if (unlikely(err))
		return err;
	if (unlikely(copy->mr.diverted))
		return copy_diverted(&copy->mr, &buffer);
	if (copy->mr.mapped)
		return copy_mapped(&copy->mr, &buffer);
	if (!buffer.writes && access->length == WORD && buffer.pieces == 1 &&
	    unlikely(moves_bytewise((uintptr_t)buffer.iov[0].iov_base, copy->mr.address)))
		return read_word_by_kernel(copy->dma, copy->mr.address, &buffer);
	return copy_by_kernel(copy->dma, &buffer, spans);
}

/* Bits 3 to 11 of an address are the same in every mapping of its page. */
static struct shared_lock *atomic_lock_for(const struct peer *owner, uint64_t address)
{
	_Atomic uint64_t *words = owner->local->link.registry->atomic_locks[owner->node];

	return container_of(&words[address / WORD % ATOMIC_STRIPES], struct shared_lock, word);
}

/* The only change is the one store at the end, so a holder that loses the lock leaves no damage. */
static NOINLINE int run_atomic(struct copy copy, const struct access *access,
			       const struct iovec *data)
{
	static const struct access load = { .op = ACCESS_READ, .length = WORD };
	static const struct access store = { .op = ACCESS_WRITE, .length = WORD, .ordered = true };
	struct dma dma = *copy.dma;
	struct lock_hold hold;
	uint64_t old = 0, new;

	if (!lock_take(dma.peer, atomic_lock_for(dma.peer, copy.mr.address), LOCK_FOR_COPIES,
		       &hold))
		return COPY_BUSY;
	hold.is_dirty = false;
	dma.lock = &hold.guard;
	copy.dma = &dma;

	int n = transfer(&copy, &load, &(struct iovec){ &old, WORD }, 0);

	if (n == WORD && (access->op == ACCESS_FETCH_ADD || old == access->compare_add)) {
		new = access->op == ACCESS_FETCH_ADD ? old + access->compare_add : access->swap;
		n = transfer(&copy, &store, &(struct iovec){ &new, WORD }, 0);
	}
	lock_release_slowly(hold);
	if (n != WORD)
		return MIN(n, 0);
	return payload_scatter(data, 0, &old, WORD) ? (int)WORD : COPY_LOCAL_FAULT;
}

/* ---- Picking the method. These return 0 or an enum copy_error. ---- */

static inline bool check_key(struct copy *copy, const struct dma *dma, const struct access *access)
{
	if (unlikely(key_check(dma->peer, access, &copy->grant)))
		return false;
	copy->dma = dma;
	copy->key = access->key;
	copy->remappings = load_acquire(&dma->peer->head->remappings);
	copy->map = NULL;
	copy->mr = (struct mr_side){ .address = grant_address(&copy->grant, access) };
	return true;
}

/* Asking the kernel first keeps a hole from stopping a debugger, or killing a masked thread. */
static NOINLINE int pick_in_process(struct copy *copy, const struct access *access)
{
	const struct peer *self = copy->dma->peer;

	copy->mr.mapped = (char *)(uintptr_t)copy->mr.address;
	if (grant_is_diverted(self, &copy->grant))
		copy->mr.diverted = key_entry(self->local->keys, copy->grant.region_key)->pages;
	else if (copy->dma->survives_faults && !(copy->grant.region.access & IBV_ACCESS_ON_DEMAND))
		return 0;
	else if (!maps_allow(copy->mr.mapped, access->length, access->op != ACCESS_READ))
		return self->head->remappings == copy->remappings ? COPY_FAULT : COPY_BUSY;
	return 0;
}

/* With --memory move the file holds only the MR's whole pages, so this may shorten @access. */
static inline void use_file_map(struct copy *copy, struct access *access)
{
	const struct file_map *map = copy->map;
	uint64_t start = copy->mr.address, end = start + access->length;
	uint64_t first = MAX(start, map->address), last = MIN(end, map->address + map->length);

	if (unlikely(first != start || last != end) && last < first + MAPPED_PART_MIN)
		return;
	if (unlikely(first != start)) {
		access->length = first - start;
		return;
	}
	copy->mr.mapped = file_map_at(map, start);
	access->length = last - start;
}

static inline int pick_method(struct copy *copy, struct access *access)
{
	struct peer *owner = copy->dma->peer;

	if (owner == owner->local->self)
		return pick_in_process(copy, access);
	if (unlikely(owner->relay_only || grant_is_diverted(owner, &copy->grant)))
		return COPY_RELAY;
	if (copy->grant.region.backing && (copy->map = file_map_get(owner, &copy->grant.region)))
		use_file_map(copy, access);
	return copy->mr.mapped || load_relaxed(&owner->copy_works) ? 0 : COPY_RELAY;
}

static inline int run(struct copy *copy, struct access access, const struct iovec *data,
		      size_t offset)
{
	access_limit(&access, ACCESS_MAX);

	int n = pick_method(copy, &access);

	if (likely(!n))
		n = access.op >= ACCESS_FETCH_ADD ? run_atomic(*copy, &access, data) :
						    transfer(copy, &access, data, offset);
	if (copy->map)
		file_map_put(copy->map);
	return n;
}

static inline int count(const struct copy *copy, int n)
{
	enum copy_method method = copy->mr.mapped ? METHOD_MAP : METHOD_COPY;

	if (n > 0)
		add_relaxed(&copy->dma->peer->local->entry->moved[method], n);
	return n;
}

static inline int check_and_run(const struct dma *dma, const struct access *access,
				const struct iovec *data, size_t offset)
{
	struct copy copy;

	if (unlikely(!check_key(&copy, dma, access)))
		return dma_is_allowed(dma) ? COPY_REFUSED : COPY_STALE;
	if (unlikely(dma->peer->relay_only))
		return COPY_RELAY;
	return count(&copy, run(&copy, *access, data, offset));
}

static NOINLINE int run_at_lender(struct dma dma, struct access access, const struct iovec *data,
				  size_t offset)
{
	int n = foreign_forward(&dma, &access);

	if (n)
		return n == -ENOKEY ? COPY_REFUSED : COPY_BUSY;
	if (dma_begin(&dma)) {
		n = check_and_run(&dma, &access, data, offset);
		dma_end(&dma);
	} else {
		n = COPY_BUSY;
	}
	peer_put(dma.peer);
	return n;
}

int mr_copy(const struct dma *dma, const struct access *access, const struct iovec *data,
	    size_t offset)
{
	int n = check_and_run(dma, access, data, offset);

	return unlikely(n == COPY_REFUSED) ? run_at_lender(*dma, *access, data, offset) : n;
}

NOINLINE int mr_copy_for_requester(const struct dma *dma, const struct access *access,
				   const struct iovec *data, size_t offset)
{
	struct copy copy;

	return check_key(&copy, dma, access) ? run(&copy, *access, data, offset) : COPY_REFUSED;
}

bool mr_write_fast(const struct dma *dma, const struct access *access, const struct iovec *data)
{
	struct copy copy;

	if (dma->peer->relay_only || !check_key(&copy, dma, access))
		return false;
	/* If it were cancelled between its last word and the rest, that word would land twice. */
	if (access->length > WORD && (copy.mr.address + access->length) % WORD)
		return false;
	return count(&copy, run(&copy, *access, data, 0)) == (int)access->length;
}

/* ---- Copies by the owner, under a lock ---- */

static enum step step_of(int copied, uint32_t length)
{
	if (copied < 0)
		return STEP_FAULTED;
	return copied == (int)length ? STEP_DONE : STEP_CANCELLED;
}

static COLD enum step place_with_care(const struct local_key *key, uint32_t pd,
				      const struct ibv_sge *sge, const char *payload,
				      struct guard *guard)
{
	struct access access = { .op = ACCESS_WRITE, .ordered = true, .length = sge->length };
	struct mr_side mr = { .address = key_address(key, sge), .guard = guard };
	struct buffer_side buffer;

	if (!key_allows(key, load_acquire(&key->placing), sge, pd, IBV_ACCESS_LOCAL_WRITE, 0))
		return STEP_FAULTED;
	mr.mapped = (char *)(uintptr_t)mr.address;
	if (key_access(key) & REGION_DIVERTED)
		mr.diverted = key->pages;
	else if (!maps_allow(mr.mapped, sge->length, true))
		return STEP_FAULTED;
	if (mr.diverted && !guard_make_irrevocable(guard))
		return STEP_CANCELLED;
	cut_buffer(&buffer, &mr, &access, &(struct iovec){ (void *)payload, sge->length }, 0);

	return step_of(mr.diverted ? copy_diverted(&mr, &buffer) : copy_mapped(&mr, &buffer),
		       sge->length);
}

enum step mr_place(const struct keys *keys, uint32_t pd, const struct ibv_sge *sge,
		   const char *payload, struct guard *guard, bool is_polling)
{
	const struct local_key *key = key_entry(keys, sge->lkey);
	char *to = key_resolve(key, load_acquire(&key->placing), sge, pd, IBV_ACCESS_LOCAL_WRITE);

	if (likely(to && is_polling))
		return guarded_copy(to, payload, sge->length, guard);

	struct guard copy = *guard; /* see guard_after_restart() */
	enum step step = place_with_care(key, pd, sge, payload, &copy);

	*guard = copy;
	return step;
}

enum step mr_place_write(const struct keys *keys, uint32_t pd, const struct ibv_sge *sge,
			 const char *payload, struct guard *guard, bool is_polling)
{
	const struct local_key *key = key_entry(keys, sge->lkey);
	char *to = key_resolve(key, load_acquire(&key->placing), sge, pd, IBV_ACCESS_LOCAL_WRITE);

	if (unlikely(!to || !is_polling))
		return mr_place(keys, pd, sge, payload, guard, false);

	struct access access = { .op = ACCESS_WRITE, .ordered = true, .length = sge->length };
	struct mr_side mr = { (uintptr_t)to, to, .guard = guard };
	struct buffer_side buffer;

	cut_buffer(&buffer, &mr, &access, &(struct iovec){ (void *)payload, sge->length }, 0);
	return step_of(copy_mapped(&mr, &buffer), sge->length);
}
