/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A fuzzer's input, read as a list of choices. Past its end every choice is 0. */
#ifndef SOFTIB_TESTS_FUZZ_STEPS_H
#define SOFTIB_TESTS_FUZZ_STEPS_H

#include <stdbool.h>
#include <stdint.h>

static const uint8_t *input, *input_end;

static inline unsigned next_byte(void)
{
	return input < input_end ? *input++ : 0;
}

static inline bool is_busy(void)
{
	return next_byte() > 200;
}

#endif
