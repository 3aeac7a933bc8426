/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The invariant CRC (IBTA vol. 1, 7.8.1, and annex A17.3.3). @size counts it, and a whole BTH. */
#ifndef SOFTIB_WIRE_ICRC_H
#define SOFTIB_WIRE_ICRC_H

#include "wire/envelope.h"

void icrc_seal(const struct envelope *envelope, uint8_t *packet, size_t size);
bool icrc_holds(const struct envelope *envelope, const uint8_t *packet, size_t size);

/*
 * A UDP socket does not show the ID of an IPv4 header, which the ICRC covers. This finds the one
 * ID for which the ICRC holds, if there is one, and sets .ip_id. That leaves 16 bits of checking.
 */
bool icrc_find_id(struct envelope *envelope, const uint8_t *packet, size_t size);

#endif
