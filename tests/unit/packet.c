/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Transport packets, and their ICRC. */
#include <string.h>

#include "unit.h"

#include "wire/icrc.h"
#include "wire/packet.h"

static uint8_t bytes[PACKET_MAX + 8];

static size_t make_write(uint32_t length)
{
	struct packet packet = { .operation = OP_WRITE_ONLY_IMMEDIATE,
				 .solicited = true,
				 .wants_ack = true,
				 .pkey = 0x8001,
				 .qpn = 0x123456,
				 .psn = 0xabcdef,
				 .address = 0x1122334455667788,
				 .key = 0x99aabbcc,
				 .total = length,
				 .imm = htobe32(0x01020304),
				 .length = length };
	size_t size = packet_encode(&packet, bytes);

	memset(packet.payload, 0xee, length);
	return size;
}

TEST(a_write_has_the_layout_of_the_specification)
{
	static const uint8_t wanted[] = { 0x0b, 0xf0, 0x80, 0x01, 0,	0x12, 0x34, 0x56, 0x80,
					  0xab, 0xcd, 0xef, 0x11, 0x22, 0x33, 0x44, 0x55, 0x66,
					  0x77, 0x88, 0x99, 0xaa, 0xbb, 0xcc, 0,    0,	  0,
					  1,	1,    2,    3,	  4,	0xee, 0,    0,	  0 };

	assert_int_equal(make_write(1), sizeof(wanted) + ICRC_SIZE);
	assert_memory_equal(bytes, wanted, sizeof(wanted));
}

TEST(a_truncated_or_oversized_packet_is_refused)
{
	struct packet packet;

	for (size_t size = make_write(0); size--;)
		assert_non_null(packet_decode(&packet, bytes, size));

	size_t size = make_write(PAYLOAD_MAX);
	assert_null(packet_decode(&packet, bytes, size));
	assert_non_null(packet_decode(&packet, bytes, size - 1));
	assert_non_null(packet_decode(&packet, bytes, size + 4));
}

TEST(each_service_has_its_own_opcodes_and_no_others)
{
	unsigned known[8] = { 0 };
	struct packet packet;

	memset(bytes, 0, sizeof(bytes));
	for (unsigned opcode = 0; opcode < 256; opcode++) {
		size_t size = 16;

		bytes[0] = opcode;
		while (size < 64 && packet_decode(&packet, bytes, size))
			size += 4;
		known[opcode >> 5] += size < 64;
	}
	assert_memory_equal(known, ((unsigned[]){ 24, 14, 0, 2, 0, 24, 0, 0 }), sizeof(known));
}

TEST(the_icrc_covers_every_bit_but_those_that_change_on_the_way)
{
	for (int kind = ENVELOPE_LOCAL; kind <= ENVELOPE_IPV6; kind++) {
		struct envelope envelope = { .kind = kind, .dlid = 2, .hop_limit = 9 };
		size_t size = make_write(20);

		icrc_seal(&envelope, bytes, size);
		envelope.hop_limit = envelope.traffic_class = envelope.flow_label = 1;
		for (size_t bit = 0; bit < 8 * size; bit++) {
			bytes[bit / 8] ^= BIT(bit % 8);
			assert_int_equal(icrc_holds(&envelope, bytes, size), bit / 8 == 4);
			bytes[bit / 8] ^= BIT(bit % 8);
		}
		envelope.dlid++;
		assert_int_equal(icrc_holds(&envelope, bytes, size), kind != ENVELOPE_LOCAL);
	}
}

TEST(the_id_of_an_ipv4_header_is_found_from_the_icrc)
{
	unsigned missed = 0;

	for (unsigned round = 0; round < 4000; round++) {
		uint16_t id = random_below(65536);
		struct envelope envelope = { .kind = ENVELOPE_IPV4, .ip_id = id };
		size_t size = make_write(random_below(PAYLOAD_MAX + 1));

		icrc_seal(&envelope, bytes, size);
		assert_true(icrc_find_id(&envelope, bytes, size));
		assert_int_equal(envelope.ip_id, id);
		bytes[5 + random_below(size - 5)] ^= 1 + random_below(255);
		missed += icrc_find_id(&envelope, bytes, size);
	}
	assert_in_range(missed, 0, 2); /* one in 65,536 */
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_write_has_the_layout_of_the_specification),
		cmocka_unit_test(a_truncated_or_oversized_packet_is_refused),
		cmocka_unit_test(each_service_has_its_own_opcodes_and_no_others),
		cmocka_unit_test(the_icrc_covers_every_bit_but_those_that_change_on_the_way),
		cmocka_unit_test(the_id_of_an_ipv4_header_is_found_from_the_icrc),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
