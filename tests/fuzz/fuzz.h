/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What every fuzzer defines, and how it reports a broken promise. */
#ifndef SOFTIB_TESTS_FUZZ_H
#define SOFTIB_TESTS_FUZZ_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require(bool condition)
{
	if (!condition)
		abort();
}

#endif
