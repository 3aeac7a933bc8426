/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What an iWARP adapter asks for when it connects: the value of --mpa. */
#ifndef SOFTIB_FABRIC_MPA_H
#define SOFTIB_FABRIC_MPA_H

#include <stdbool.h>

#define MPA_WORDS "crc, revision-1 and no-rtr"

struct mpa_settings {
	bool wants_crc, is_revision_1, omits_rtr;
};

/* @list has MPA_WORDS, between commas. Logs the cause of a failure, and returns -EINVAL. */
int mpa_settings_parse(struct mpa_settings *settings, const char *list);

#endif
