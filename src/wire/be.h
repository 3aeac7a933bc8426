/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Big-endian fields as byte arrays: no padding, and a forgotten swap does not compile. */
#ifndef SOFTIB_WIRE_BE_H
#define SOFTIB_WIRE_BE_H

#ifdef __KERNEL__
#include <linux/bits.h>
#include <linux/build_bug.h>
#include <linux/types.h>
#else
#include "base/util.h"
#endif

/* clang-format off */
typedef struct { uint8_t b[2]; } be16;
typedef struct { uint8_t b[3]; } be24;
typedef struct { uint8_t b[4]; } be32;
typedef struct { uint8_t b[8]; } be64;
/* clang-format on */

static inline uint64_t be_load(const uint8_t *bytes, size_t size)
{
	uint64_t value = 0;

	for (size_t i = 0; i < size; i++)
		value = value << 8 | bytes[i];
	return value;
}

static inline void be_store(uint8_t *bytes, size_t size, uint64_t value)
{
	for (; size--; value >>= 8)
		bytes[size] = value;
}

#define DEFINE_BE(name, type)                              \
	static inline type name##_get(name field)          \
	{                                                  \
		return be_load(field.b, sizeof(field.b));  \
	}                                                  \
	static inline name name##_of(type value)           \
	{                                                  \
		name field;                                \
		be_store(field.b, sizeof(field.b), value); \
		return field;                              \
	}
DEFINE_BE(be16, uint16_t)
DEFINE_BE(be24, uint32_t)
DEFINE_BE(be32, uint32_t)
DEFINE_BE(be64, uint64_t)

/* A byte that holds two fields of four bits. */
static inline uint8_t nibbles(unsigned high, unsigned low)
{
	return high << 4 | (low & 0xf);
}

#define WIRE_SIZE(type, size) static_assert(sizeof(type) == (size), #type " is " #size " bytes")

#endif
