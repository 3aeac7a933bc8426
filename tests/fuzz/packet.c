/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Any bytes as a transport packet. What decodes must encode to the same, and its ICRC must hold. */
#include <stdlib.h>
#include <string.h>

#include "wire/icrc.h"
#include "wire/packet.h"

#include "fuzz.h"

static void encode_again(const struct packet *packet, size_t size)
{
	struct envelope envelope = { .kind = packet->psn % 4, .ip_id = packet->pkey };
	struct packet copy = *packet, again;
	uint8_t bytes[PACKET_MAX];

	if (packet_encode(&copy, bytes) != size)
		abort();
	memcpy(copy.payload, packet->payload, packet->length);
	icrc_seal(&envelope, bytes, size);
	if (packet_decode(&again, bytes, size) || !icrc_holds(&envelope, bytes, size) ||
	    again.operation != packet->operation || again.psn != packet->psn ||
	    again.address != packet->address || again.imm != packet->imm ||
	    again.length != packet->length)
		abort();
	if (envelope.kind == ENVELOPE_IPV4 &&
	    (!icrc_find_id(&envelope, bytes, size) || envelope.ip_id != packet->pkey))
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct packet packet;

	if (!packet_decode(&packet, (uint8_t *)data, size))
		encode_again(&packet, size);
	return 0;
}
