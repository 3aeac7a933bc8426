/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "memory/relay_server.h"

#include "memory/pull.h"
#include "shm/client.h"

/* The requester keeps reading the head, so storing it after each short entry would be slow. */
#define BYTES_PER_REPORT (4 * KIB)

static bool entry_is_sound(const struct relay_entry *entry)
{
	if (entry->lkey || entry->address % RELAY_BUFFER + entry->length > RELAY_BUFFER)
		return false;
	if (entry->op <= ACCESS_READ)
		return entry->length && (entry->op == ACCESS_WRITE || !entry->ordered);
	return entry->op <= ACCESS_COMPARE_SWAP && entry->length == sizeof(uint64_t);
}

/* A read into the ring's buffer may be repeated, and so needs no system call. */
static bool needs_pulling(const struct relay_turn *turn, const struct relay_entry *entry)
{
	return turn->terms.requester_pd && (entry->lkey || entry->op != ACCESS_READ);
}

/* Copies between the ring's buffer and our own memory. Returns false if an entry has failed. */
static bool copy_entries(struct relay_turn *turn)
{
	struct relay_ring *ring = turn->ring;
	char *buffer = turn->dma.peer->head->relay_buffers[turn->index];

	for (uint32_t bytes = 0; turn->head != turn->tail; turn->head++) {
		const struct relay_entry entry = ring->entries[turn->head % RELAY_ENTRIES];
		struct access access = relay_access(turn, &entry);
		struct iovec data = { buffer + entry.address % RELAY_BUFFER, entry.length };

		if (needs_pulling(turn, &entry))
			break;
		if (bytes >= BYTES_PER_REPORT) {
			store_release(&ring->head, turn->head);
			bytes = 0;
			if (ring->state != relay_word(turn->client, RELAY_RUNNING))
				break;
		}
		turn->result = entry_is_sound(&entry) ?
				       mr_copy_for_requester(&turn->dma, &access, &data, 0) :
				       COPY_FAULT;
		if (unlikely(turn->result != (int)entry.length))
			return false;
		bytes += entry.length;
	}
	return true;
}

static bool run_for_qp_of(const struct relay_server *server, struct relay_turn *turn,
			  struct peer *qp_owner)
{
	struct client *local = server->local;
	const struct qp_block *qp = peer_at(qp_owner, turn->terms.qp, sizeof(*qp));
	/* A requester's access to its own memory names no QP. */
	_Atomic uint32_t no_state = turn->terms.state_word;

	turn->dma = (struct dma){ .peer = local->self,
				  .qp = qp_owner == local->self ? turn->terms.qp : QP_ELSEWHERE,
				  .state_word = qp ? &qp->state_word : &no_state,
				  .state_seen = turn->terms.state_word,
				  .survives_faults = server->is_service_thread };
	if ((turn->terms.qp && !qp) || turn->tail - turn->head > RELAY_ENTRIES)
		turn->result = COPY_FAULT;
	/* Another sender may by now have taken over the receive that a dead one was filling. */
	else if (client_is_gone(local, turn->client))
		turn->result = COPY_STALE;
	else if (server->prepare(local->self) || !dma_begin(&turn->dma))
		turn->result = COPY_BUSY;
	if (turn->result)
		return false;

	bool goes_on = needs_pulling(turn, &turn->ring->entries[turn->head % RELAY_ENTRIES]) ?
			       pull_entries(turn) :
			       copy_entries(turn);

	dma_end(&turn->dma);
	return goes_on;
}

/* The QP is another process's if the key is foreign there (memory/foreign.h). */
static bool run_turn(const struct relay_server *server, struct relay_turn *turn)
{
	struct peer *qp_owner;
	int err = peer_get(server->local, turn->terms.qp_owner, &qp_owner);

	if (err) {
		turn->result = err == -ESRCH ? COPY_STALE : COPY_BUSY;
		return false;
	}

	bool goes_on = run_for_qp_of(server, turn, qp_owner);

	peer_put(qp_owner);
	return goes_on;
}

static void end_turn(const struct relay_turn *turn, bool goes_on)
{
	struct relay_ring *ring = turn->ring;

	store_relaxed(&ring->result, goes_on ? 0 : turn->result);
	/* Pairs with the acquire in relay_count_done(). */
	store_release(&ring->head, turn->head);
	if (!relay_move(ring, turn->client, RELAY_RUNNING, goes_on ? RELAY_OPEN : RELAY_HALTED) &&
	    !relay_move(ring, turn->client, RELAY_RECALLED, RELAY_HALTED))
		ring->state = 0;
}

static bool has_entries(const struct relay_ring *ring)
{
	return ring->tail != load_relaxed(&ring->head);
}

static bool serve_ring(const struct relay_server *server, unsigned index)
{
	struct peer *self = server->local->self;
	struct relay_ring *ring = &self->head->relay_rings[index];
	uint64_t word = ring->state;
	uint32_t client = word >> 32;

	if ((uint32_t)word != RELAY_OPEN || !has_entries(ring) ||
	    !relay_move(ring, client, RELAY_OPEN, RELAY_RUNNING))
		return false;

	struct relay_turn turn = { .ring = ring,
				   .index = index,
				   .client = client,
				   .terms = ring->terms,
				   .head = load_relaxed(&ring->head),
				   .tail = load_acquire(&ring->tail) };
	bool is_ours = server->is_service_thread || !turn.terms.requester_pd;

	end_turn(&turn, !is_ours || turn.head == turn.tail || run_turn(server, &turn));
	/* Another thread may have been told of new entries, and have found the ring RUNNING. */
	if (ring->state == relay_word(client, RELAY_OPEN) && has_entries(ring))
		relay_notify(self);
	return is_ours;
}

uint32_t relay_serve(const struct relay_server *server)
{
	uint32_t served = 0;

	for (uint64_t left = server->local->self->head->relay_rings_used; left;) {
		unsigned index = take_lowest_bit(&left);

		if (serve_ring(server, index))
			served |= BIT(index);
	}
	return served;
}

void relay_wake_requesters(struct client *local, uint32_t rings)
{
	for (uint64_t left = rings; left;) {
		struct relay_ring *ring = &local->self->head->relay_rings[take_lowest_bit(&left)];
		uint64_t word = ring->state;

		if ((uint32_t)word == RELAY_HALTED || (word && ring->popped != ring->head))
			client_wake(local, word >> 32);
	}
}
