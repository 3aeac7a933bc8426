/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "preload/verbs/cmd_file.h"

#include <string.h>

#include "base/sys.h"

#define MAGIC "softib context"

int cmd_file_new(const struct client *opener, uint32_t lkey_flip)
{
	const struct node *node = &opener->subnet.nodes[opener->node];
	struct cmd_header header = {
		.magic = MAGIC,
		.device_index = node_device_index(node),
		.opener = opener->id,
		.lkey_flip = lkey_flip,
		.fabric = opener->link.registry->identity,
		.guid = node->guid,
	};
	int fd = sys_memfd("softib-context", sizeof(struct cmd_file));

	if (fd < 0 || syscall(SYS_pwrite64, fd, &header, sizeof(header), 0L) == sizeof(header))
		return fd;
	sys_close(fd);
	return -ENOMEM;
}

struct cmd_file *cmd_file_map(int fd)
{
	return sys_map_file(fd, 0, sizeof(struct cmd_file), PROT_READ | PROT_WRITE);
}

bool cmd_file_read(int fd, struct cmd_header *header)
{
	return syscall(SYS_pread64, fd, header, sizeof(*header), 0L) == sizeof(*header) &&
	       !memcmp(header->magic, MAGIC, sizeof(MAGIC));
}

static uint32_t listed_number_in(uint64_t slot, uint32_t number)
{
	return (uint32_t)slot == number ? slot >> 32 : 0;
}

bool cmd_file_reads_pd(int fd, uint32_t number)
{
	uint64_t slot = 0;

	syscall(SYS_pread64, fd, &slot, sizeof(slot),
		offsetof(struct cmd_file, pds) + number % PD_SLOTS * sizeof(slot));
	return listed_number_in(slot, number);
}

void cmd_file_set_member(struct cmd_file *file, const struct client *local, bool is_member)
{
	file->members[local->id % CLIENTS_MAX] = is_member ? local->id : 0;
}

bool cmd_file_has_other_members(const struct cmd_file *file, const struct client *local)
{
	const struct registry *registry = local->link.registry;

	for (uint32_t slot = 0; slot < MIN(registry->clients_end, CLIENTS_MAX); slot++) {
		uint32_t id = file->members[slot];

		if (id && id != local->id && client_is_alive(&registry->clients[slot], id))
			return true;
	}
	return false;
}

int cmd_file_add_pd(struct cmd_file *file, struct pd *pd)
{
	uint64_t listed = pd_listed_number(pd);

	for (unsigned tries = 0; tries < PD_SLOTS; tries++) {
		if (atomic_compare_exchange_strong(&file->pds[pd->number % PD_SLOTS],
						   &(uint64_t){ 0 }, listed << 32 | pd->number))
			return 0;
		pd->number = pd_new_number(pd_hca(pd));
	}
	return hca_refuse(pd_hca(pd), ENOMEM, "a context has room for only %u PDs", PD_SLOTS);
}

void cmd_file_remove_pd(struct cmd_file *file, uint32_t number)
{
	file->pds[number % PD_SLOTS] = 0;
}

uint32_t cmd_file_find_pd(const struct cmd_file *file, uint32_t number)
{
	return listed_number_in(file->pds[number % PD_SLOTS], number);
}
