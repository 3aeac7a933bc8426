/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/client.h"

#include <sys/eventfd.h>

#include "base/sys.h"
#include "shm/error_log.h"
#include "shm/faults.h"
#include "shm/guard.h"

static int find_adapter(struct client *local, uint64_t guid)
{
	subnet_view(&local->subnet, local->link.subnet);
	for (local->node = 0; local->node < local->subnet.count.nodes; local->node++)
		if (local->subnet.nodes[local->node].guid == guid)
			return 0;
	return -ENODEV;
}

static void write_head(struct client *local, struct arena_head *head)
{
	local->cookie = sys_random() | 1;
	head->cookie = local->cookie;
	head->cookie_address = (uintptr_t)&local->cookie;
	head->relay_only = local->relay_only;
	head->key_base = 1 + (local->cookie >> 32) % (BIT(24) - MR_MAX - MW_MAX - 1);
}

static int register_arena(struct client *local)
{
	struct arena_head *head = NULL;
	int err = arena_init(&local->arena, &head);

	if (err)
		return err;
	write_head(local, head);

	struct ipc_request request = { .op = IPC_ATTACH, .node = local->node };
	struct ipc_fds fds = { 2, { local->arena.fd, local->doorbell } };
	int64_t id = link_call(&local->link, request, &fds, NULL);

	if (id > 0) {
		local->id = id;
		local->entry = registry_client(local->link.registry, id);
		local->entry->key_base = head->key_base;
		local->self = peer_new_self(local, head);
	}
	if (local->self)
		return 0;
	sys_unmap(head, SEGMENT_0_SIZE);
	return id < 0 ? id : -ENOMEM;
}

int client_attach(struct client *local, uint64_t guid)
{
	local->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (local->doorbell < 0)
		return -errno;

	int err = find_adapter(local, guid);

	if (err || (err = peers_init(local)) || (err = register_arena(local)))
		return err;
	faults_catch();
	error_log_begin(local);
	return 0;
}

void client_close(struct client *local)
{
	sys_close(local->doorbell);
	error_log_end(local);
	peers_fini(local);
	peer_put(local->self);
	arena_fini(&local->arena);
	link_close(&local->link);
}

void client_disown(struct client *local)
{
	error_log_forget();
	sys_close(local->link.sock);
	sys_close(local->arena.fd);
	sys_close(local->doorbell);
}

int client_init_in_daemon(struct client *local, uint32_t id, int doorbell)
{
	local->id = id;
	local->entry = registry_client(local->link.registry, id);
	local->doorbell = doorbell;
	subnet_view(&local->subnet, local->link.subnet);
	guarded_init();
	faults_catch();
	client_hold_life(local);
	return peers_init(local);
}

void client_hold_life(struct client *local)
{
	local->entry->life = syscall(SYS_gettid);
	local->robust_entry.next = &local->robust_head.list;
	local->robust_head = (struct robust_list_head){
		.list.next = &local->robust_entry,
		.futex_offset = (uintptr_t)&local->entry->life - (uintptr_t)&local->robust_entry,
	};
	syscall(SYS_set_robust_list, &local->robust_head, sizeof(local->robust_head));
}
