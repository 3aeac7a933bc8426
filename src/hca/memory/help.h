/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A long copy through the kernel keeps one processor busy, while the other side's often idles. So
 *the requester offers the second part to the owner, whose poll or service thread may take it:
 *
 *	IDLE -> OPEN -> TAKEN -> DONE
 *
 * and the requester makes it IDLE again from any of these. It depends on the owner for nothing: a
 * part that has not been taken, or is not done soon, it copies itself.
 *
 * The helper reaches the requester's buffer as any peer would, under a pin in the requester's
 *arena. That pin names HELP_KEY, and its gate is the offer's state; so ending the offer revokes it.
 */
#ifndef SOFTIB_HCA_MEMORY_HELP_H
#define SOFTIB_HCA_MEMORY_HELP_H

#include "hca/memory/reach.h"

#define HELP_MIN (256 * KIB)

/* As reach(). With REACH_BUSY it may set *@awaits_helper: nothing may complete until
 * help_is_over(). */
int reach_with_help(const struct visit *visit, const struct access *access,
		    const struct iovec *data, size_t offset, bool *awaits_helper);

/* Whether the helpers whose offers have ended are out of this process's memory. Does not wait for
 * long. */
bool help_is_over(struct hca *hca);
void help_await(struct hca *hca);

/* For the owner: takes the offer, if there is one. */
void help_serve(struct hca *hca);

#endif
