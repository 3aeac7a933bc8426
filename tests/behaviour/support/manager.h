/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Connecting ends through rdma_cm, which on iWARP is the only way. The ids own no queue pair. */
#pragma once

#include <rdma/rdma_cma.h>

#include "end.h"

#define ADDRESS_VARIABLE "BEHAVIOUR_ADDRESS"

/* Private data: @length bytes of the pattern that starts at @mark (see work.h). */
struct note {
	uint8_t length;
	uint32_t mark;
};

#define NO_NOTE ((struct note){ 0 })

/* The depths of reads are those of end->attr. */
void manager_connect(struct end *active, struct end *passive);

/* The same in steps. The passive end listens from its first call until it is closed. */
void manager_call(struct end *active, struct end *passive, struct note note);
void manager_accept(struct end *passive, struct note note);
void manager_reject(struct end *passive, struct note note);
void manager_disconnect(struct end *end);

/* Takes the next event, which must have exactly that private data. A request gives end->id. */
#define expect_news(end, type, note) expect_news_at(HERE, end, type, note)
void expect_news_at(struct place place, struct end *end, enum rdma_cm_event_type type,
		    struct note note);

/* For end.c. Returns the number of calls that failed. */
long manager_leave(struct end *end);
