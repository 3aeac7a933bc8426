/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "fabric/mpa.h"

#include <errno.h>
#include <string.h>

#include "base/log.h"

#define BETWEEN ", \t"

static bool is_word(const char *text, size_t length, const char *word)
{
	return length == strlen(word) && !strncasecmp(text, word, length);
}

int mpa_settings_parse(struct mpa_settings *settings, const char *list)
{
	*settings = (struct mpa_settings){ 0 };
	for (size_t length; *(list += strspn(list, BETWEEN)); list += length) {
		length = strcspn(list, BETWEEN);
		if (is_word(list, length, "crc"))
			settings->wants_crc = true;
		else if (is_word(list, length, "revision-1"))
			settings->is_revision_1 = true;
		else if (is_word(list, length, "no-rtr"))
			settings->omits_rtr = true;
		else
			return fail(EINVAL, "--mpa takes any of " MPA_WORDS ", not \"%.*s\"",
				    (int)length, list);
	}
	return 0;
}
