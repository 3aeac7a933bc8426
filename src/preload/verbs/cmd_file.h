/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The file behind a context's cmd_fd. On Linux that descriptor is the context: any process that has
 * a copy can use its objects. Here it is a memfd that says what those processes have in common. So
 * a PD lasts as long as the file does, whichever process has made it.
 */
#ifndef SOFTIB_PRELOAD_VERBS_CMD_FILE_H
#define SOFTIB_PRELOAD_VERBS_CMD_FILE_H

#include "hca/pd.h"

struct cmd_header {
	char magic[20]; /* so long that the structure has no padding */
	uint32_t device_index;
	uint32_t opener; /* the client that has opened the context */
	uint32_t lkey_flip; /* what swap_lkey() makes of 0 there */
	uint64_t fabric; /* see registry.identity */
	uint64_t guid;
};

#define PD_SLOTS BIT(19) /* twice as many as an adapter has PDs */

struct cmd_file {
	struct cmd_header header;
	atomic_bool was_imported;
	_Atomic uint32_t members[CLIENTS_MAX]; /* the clients that have it open, by their slots */
	/* By the PD's number, which is its handle: pd_listed_number() << 32 | that number; or 0. */
	_Atomic uint64_t pds[PD_SLOTS];
};

/* Returns a new file's descriptor, or -errno. */
int cmd_file_new(const struct client *opener, uint32_t lkey_flip);
/* Returns NULL with errno set on failure. */
struct cmd_file *cmd_file_map(int fd);

/* These two read without a mapping. The first returns false if @fd is no cmd_fd of softib's. */
bool cmd_file_read(int fd, struct cmd_header *header);
bool cmd_file_reads_pd(int fd, uint32_t number);

void cmd_file_set_member(struct cmd_file *file, const struct client *local, bool is_member);
bool cmd_file_has_other_members(const struct cmd_file *file, const struct client *local);

/* Enters a PD that has just been shown. It may get another number. Fails with -ENOMEM. */
int cmd_file_add_pd(struct cmd_file *file, struct pd *pd);
void cmd_file_remove_pd(struct cmd_file *file, uint32_t number);
/* The PD's listed number, or 0 if the context has no such PD. */
uint32_t cmd_file_find_pd(const struct cmd_file *file, uint32_t number);

#endif
