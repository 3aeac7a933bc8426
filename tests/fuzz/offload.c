/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Feeds any message to the decoder of the offload protocol. */
#include "wire/offload.h" /* First, to show that it needs nothing before it. */

#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "fuzz.h"

static void require_text(const char *field, size_t size)
{
	require(strnlen(field, size) < size);
	for (; *field; field++)
		require(isprint((unsigned char)*field));
}

/* What clients and workers rely on. */
static void check(const void *bytes, size_t size)
{
	struct offload_message m;

	if (offload_decode(&m, bytes, size) != OFFLOAD_SOUND)
		return;
	require(size <= sizeof(m) && !memcmp(&m, bytes, size));
	if (m.header.type == OFFLOAD_OPEN) {
		require(offload_get(m.open.chunk_size) - 1 < OFFLOAD_MAX_CHUNK);
		require_text(m.open.function, sizeof(m.open.function));
	} else if (m.header.type == OFFLOAD_READY) {
		require(offload_get(m.ready.threads) - 1 < offload_get(m.ready.window));
		require(offload_get(m.ready.result_size) <= OFFLOAD_MAX_RESULT);
	} else if (m.header.type == OFFLOAD_REFUSED) {
		require_text(m.refused.text, sizeof(m.refused.text));
	} else if (m.header.type == OFFLOAD_FAILED) {
		require_text(m.failed.text, sizeof(m.failed.text));
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct offload_message framed;

	check(data, size);
	if (!size)
		return 0;

	/* Again as a body, behind a header and with a size that are right. */
	offload_init(&framed, data[0] % OFFLOAD_PONG + 1);
	size_t room = sizeof(framed) - sizeof(framed.header);
	memcpy((char *)&framed + sizeof(framed.header), data + 1,
	       size - 1 < room ? size - 1 : room);
	check(&framed, offload_size(framed.header.type));
	return 0;
}
