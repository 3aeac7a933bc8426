/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The headers of IPv4, IPv6 and UDP, and their checksum. */
#ifndef SOFTIB_WIRE_IP_H
#define SOFTIB_WIRE_IP_H

#include "wire/be.h"

#define IPV4_AT 12 /* in a mapped address */
#define IPV6_HEADER 40

struct ipv4_header {
	uint8_t version; /* Version:4 IHL:4 */
	uint8_t tos;
	be16 length, id;
	be16 fragment; /* reserved:1 DF:1 MF:1 Offset:13 */
	uint8_t ttl, protocol;
	be16 checksum;
	uint8_t source[4], destination[4];
};
WIRE_SIZE(struct ipv4_header, 20);

/* InfiniBand's Global Route Header has this layout too. */
struct ipv6_header {
	be32 flow; /* Version:4 TrafficClass:8 FlowLabel:20 */
	be16 length;
	uint8_t next, hop_limit;
	uint8_t source[16], destination[16];
};
WIRE_SIZE(struct ipv6_header, IPV6_HEADER);

struct udp_header {
	be16 source, destination, length, checksum;
};
WIRE_SIZE(struct udp_header, 8);

/* Of @size bytes, on top of @sum. Data that include their right checksum give 0. */
static inline uint16_t ip_checksum(const void *data, size_t size, uint64_t sum)
{
	const uint8_t *bytes = data;

	for (size_t i = 0; i + 1 < size; i += 2)
		sum += be_load(bytes + i, 2);
	if (size % 2)
		sum += bytes[size - 1] << 8;
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return ~sum;
}

#endif
