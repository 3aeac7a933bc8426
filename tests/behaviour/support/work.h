/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Posting, completions, events and the contents of buffers, for an end in any process. */
#pragma once

#include "end.h"

#define GRH_BYTES 40
#define MAX_SGES 64

struct span {
	uint32_t at;
	uint32_t length;
};

/* A work request. Places are offsets into the ends' buffers, and zero means the right key. */
struct work {
	uint64_t id;
	enum ibv_wr_opcode opcode;
	size_t at;
	uint32_t length;
	size_t remote_at;
	unsigned flags;
	bool unsignalled;
	uint32_t immediate;
	uint32_t invalidate; /* the key, instead of that */
	uint64_t compare_add;
	uint64_t swap;
	uint32_t lkey;
	uint32_t rkey;
	uint32_t qkey;
	const struct span *spans; /* instead of at and length */
	int span_count;
};

/* The try_ forms return the verb's result. Receives go to the end's SRQ if it has one. */
#define try_post(end, ...) post_work(end, &(struct work){ .opcode = __VA_ARGS__ })
#define post(end, ...) require_equal_at(HERE, "ibv_post_send", try_post(end, __VA_ARGS__), 0)
#define try_receive(end, ...) post_receive(end, &(struct work){ __VA_ARGS__ })
#define receive(end, ...) require_equal_at(HERE, "ibv_post_recv", try_receive(end, __VA_ARGS__), 0)

int post_work(struct end *end, const struct work *work);
int post_receive(struct end *end, const struct work *work);

/* The bytes that a receive needs before the payload. */
uint32_t header_room(const struct end *end);
const char *opcode_name(enum ibv_wr_opcode opcode);

/* These spin on ibv_poll_cq(), and never yield or sleep. */
#define next_completion(end) next_completion_at(HERE, end)
#define expect_completion(end, id, status) expect_completion_at(HERE, end, id, status)
#define expect_success(end, id) expect_completion(end, id, IBV_WC_SUCCESS)
#define expect_flush(end, id) expect_completion(end, id, IBV_WC_WR_FLUSH_ERR)
#define expect_no_completion(end) expect_no_completion_at(HERE, end)

struct ibv_wc next_completion_at(struct place place, struct end *end);
struct ibv_wc expect_completion_at(struct place place, struct end *end, uint64_t id,
				   enum ibv_wc_status status);
void expect_no_completion_at(struct place place, struct end *end);

/*
 * On iWARP a write or a send completes when it has left. This waits until those of an idle end have
 * arrived, as on InfiniBand they have already.
 */
void await_placement(struct end *end);

/* Shows that a short message gets from one idle end to the other. */
#define expect_delivery(from, to) expect_delivery_at(HERE, from, to)
void expect_delivery_at(struct place place, struct end *from, struct end *to);

/* Takes and acknowledges an asynchronous event, which must be about this end's object. */
#define expect_event(end, type) expect_event_at(HERE, end, type)
#define expect_no_event(end) expect_event_at(HERE, end, NO_EVENT)
#define NO_EVENT (-1)
void expect_event_at(struct place place, struct end *end, int type);
int next_event(struct end *end, int64_t within);

bool becomes_readable(int fd, int64_t within);
/* Takes and acknowledges a completion event, if one comes. For an end in the calling process. */
bool take_notification(struct end *end, int64_t within);

/*
 * Test data is cut from one endless sequence of bytes, none of them zero. A "mark" is a position
 * in it, so the data n bytes into a message with mark m has the mark m + n.
 */
#define BLANK 0U /* zeros instead */
void pattern_write(uint8_t *bytes, size_t length, uint32_t mark);
size_t pattern_span(const uint8_t *bytes, size_t length, uint32_t mark); /* bytes that match */

void fill(struct end *end, size_t at, size_t length, uint32_t mark);
#define expect_bytes(end, at, length, mark) expect_bytes_at(HERE, end, at, length, mark)
void expect_bytes_at(struct place place, struct end *end, size_t at, size_t length, uint32_t mark);

uint64_t word_at(struct end *end, size_t at);
void set_word(struct end *end, size_t at, uint64_t value);
/* Waits, with no verbs call, for an aligned word of the buffer to be other than zero. */
void await_word(struct end *end, size_t at);
