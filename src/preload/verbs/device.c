/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The host's adapters: listing, opening and closing them, and what becomes of them at a fork. */
#include <endian.h>
#include <linux/netlink.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/sys.h"
#include "ipc/environment.h"
#include "preload/memory/heap.h"
#include "preload/memory/ptracer.h"
#include "preload/verbs/objects.h"
#include "shm/faults.h"
#include "shm/guard.h"
#include "shm/sharers.h"

/*
 * Devices are never freed: librdmacm recognises them by their addresses. So an adapter that comes
 * back after its removal is a new one.
 */
static struct list devices = { &devices, &devices };
static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t once = PTHREAD_ONCE_INIT;

static bool setting_is(const char *name, const char *value)
{
	const char *setting = getenv(name);

	return setting && !strcasecmp(setting, value);
}

static void lock_devices(void)
{
	pthread_mutex_lock(&devices_lock);
}

static void unlock_devices(void)
{
	pthread_mutex_unlock(&devices_lock);
}

static void prepare_to_fork(void)
{
	lock_devices();
	move_before_fork();
}

/* The child has no service thread, and becomes a client of its own if it opens a device. */
static void disown_in_child(void)
{
	list_for_each(struct vdevice, device, &devices, link) {
		if (device->hca)
			hca_disown(device->hca);
		device->hca = NULL;
		list_for_each(struct vcontext, context, &device->contexts, link)
			vcontext_disown(context);
		list_init(&device->contexts);
	}
	move_forget();
	extents_forget();
	ptracer_forget();
	faults_after_fork();
	check_after_fork();
	unlock_devices();
}

/* Whether the checker holds it against the program if objects are left at the end. */
static bool is_answerable(const struct hca *hca)
{
	return hca->observer && !client_is_disassociated(&hca->client);
}

/* exit() may come from a signal handler that has interrupted a verb, whose locks stay held. */
static bool lock_within_a_second(pthread_mutex_t *lock)
{
	uint64_t deadline = clock_now() + SEC;

	/* A program's ThreadSanitizer would not see pthread_mutex_clocklock() take it. */
	for (unsigned steps = 0; pthread_mutex_trylock(lock); backoff(&steps))
		if (clock_now() > deadline)
			return false;
	return true;
}

__attribute__((destructor)) static void report_at_exit(void)
{
	if (!checker.adapters || !lock_within_a_second(&devices_lock))
		return;
	list_for_each(struct vdevice, device, &devices, link) {
		if (!device->hca || !is_answerable(device->hca) ||
		    !lock_within_a_second(&device->hca->lock))
			continue;
		list_for_each(struct vcontext, context, &device->contexts, link)
			if (!context->file->was_imported)
				check_context_at_exit(&context->context);
		pthread_mutex_unlock(&device->hca->lock);
	}
	unlock_devices();
}

/* On hardware, exiting takes far longer than the WQEs that were posted just before. */
__attribute__((destructor)) static void finish_at_exit(void)
{
	if (!lock_within_a_second(&devices_lock))
		return;
	list_for_each(struct vdevice, device, &devices, link)
		if (device->hca && device->hca->awaiting_peers)
			hca_catch_up(device->hca, NULL);
	unlock_devices();
}

static void set_up(void)
{
	guarded_init();
	heap_watch();
	pthread_atfork(prepare_to_fork, unlock_devices, disown_in_child);
}

void devices_set_up(void)
{
	pthread_once(&once, set_up);
}

struct hca *devices_find_opener(const struct cmd_header *header)
{
	struct hca *found = NULL;

	lock_devices();
	list_for_each(struct vdevice, device, &devices, link)
		if (device->hca && device->hca->client.id == header->opener &&
		    device->hca->client.link.registry->identity == header->fabric)
			found = device->hca;
	unlock_devices();
	return found;
}

static struct vdevice *device_for(const char *fabric, const struct node *node, bool is_iwarp)
{
	uint32_t index = node_device_index(node);

	list_for_each(struct vdevice, known, &devices, link)
		if (known->guid == node->guid && known->index == index &&
		    (known->ibv.node_type == IBV_NODE_RNIC) == is_iwarp &&
		    !strncmp(known->ibv.name, node->name, sizeof(node->name)) &&
		    !strcmp(known->fabric, fabric))
			return known;

	struct vdevice *device = calloc(1, sizeof(*device));
	if (!device || !(device->fabric = strdup(fabric))) {
		free(device);
		return NULL;
	}
	device->guid = node->guid;
	device->index = index;
	device->ibv.node_type = is_iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
	device->ibv.transport_type = is_iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
	snprintf(device->ibv.name, sizeof(device->ibv.name), "%.*s", ADAPTER_NAME_SIZE, node->name);
	snprintf(device->ibv.dev_name, sizeof(device->ibv.dev_name), "uverbs%u", node->unit);
	snprintf(device->ibv.dev_path, sizeof(device->ibv.dev_path),
		 "/sys/class/infiniband_verbs/uverbs%u", node->unit);
	snprintf(device->ibv.ibdev_path, sizeof(device->ibv.ibdev_path),
		 "/sys/class/infiniband/%.*s", ADAPTER_NAME_SIZE, node->name);
	list_init(&device->contexts);
	list_append(&devices, &device->link);
	return device;
}

/* Fills @list, which has room for all the adapters that a host can have, and returns the count. */
static int list_adapters(const char *fabric, void *block, struct ibv_device **list)
{
	const char *name = getenv(ENV_HOST);
	struct subnet subnet;
	int count = 0;

	subnet_view(&subnet, block);
	int host = subnet_find_host(&subnet, name);
	if (host < 0)
		log_error("the fabric in %s has no host \"%s\"", fabric, name);

	lock_devices();
	for (const struct node *node = subnet.nodes; node < subnet.nodes + subnet.count.nodes;
	     node++) {
		struct vdevice *device =
			node->type == IBV_NODE_CA && (int)node->host == host &&
					!node_is_removed(node) ?
				device_for(fabric, node, subnet_is_iwarp(&subnet)) :
				NULL;

		if (device && count < ADAPTERS_PER_HOST)
			list[count++] = &device->ibv;
	}
	unlock_devices();
	return count;
}

EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	struct ibv_device **list = calloc(ADAPTERS_PER_HOST + 1, sizeof(struct ibv_device *));
	const char *fabric = getenv(ENV_FABRIC);
	struct link link;
	int count = 0;

	devices_set_up();
	if (!fabric || !*fabric) {
		log_error(ENV_FABRIC
			  " is not set, so there is no adapter; use `softib run` or `softib env`");
	} else if (list) {
		int err = link_open(&link, fabric);

		if (err)
			link_explain(fabric, err);
		else
			count = list_adapters(fabric, link.subnet, list);
		link_close(&link);
	}
	if (num_devices)
		*num_devices = count;
	return list;
}

EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
	return htobe64(container_of(device, struct vdevice, ibv)->guid);
}

/* The index is netlink's. Where a sandbox refuses that, there is none, as with libibverbs. */
EXPORT int ibv_get_device_index(struct ibv_device *device)
{
	PROTECT_ERRNO;
	int probe = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_RDMA);

	sys_close(probe);
	return probe < 0 ? -1 : (int)container_of(device, struct vdevice, ibv)->index;
}

static void release_if_unused(struct vdevice *device)
{
	if (device->hca && list_empty(&device->contexts)) {
		hca_close(device->hca);
		device->hca = NULL;
	}
	list_for_each(struct vdevice, other, &devices, link)
		if (other->hca)
			return;
	ptracer_withdraw();
}

struct hca_options options_from_environment(void)
{
	return (struct hca_options){
		.equip = check_equip,
		.strict = setting_is(ENV_STRICT, "1"),
		.relay_only = setting_is(ENV_MEMORY, "relay"),
		.moves_pages = setting_is(ENV_MEMORY, "move"),
	};
}

static int attach(struct vdevice *device)
{
	struct hca_options options = options_from_environment();
	int err = 0;

	if (!device->hca)
		err = hca_open(device->fabric, device->guid, &options, &device->hca);
	else if (device->hca->client.fatal)
		err = fail(EIO, "%s; close the adapter's other contexts before opening it again",
			   device->hca->client.fatal);
	if (err)
		return err == -ENOENT || err == -ENXIO ? -ENODEV : err;
	if (list_empty(&device->contexts) && !options.relay_only)
		ptracer_admit(setting_is(ENV_MEMORY, "copy"));
	return 0;
}

static int add_context(struct vdevice *device, int cmd_fd, struct vcontext **out)
{
	*out = vcontext_new(device, cmd_fd);
	if (!*out)
		return -errno;
	list_append(&device->contexts, &(*out)->link);
	return 0;
}

static void end_context(struct vcontext *context)
{
	context_begin_closing(&context->context);
	/* The objects of a shared context may have been left to other processes. */
	if (is_answerable(context->context.hca) && !context->file->was_imported)
		check_context_closing(&context->context);
	list_remove(&context->link);
	vcontext_free(context);
}

/* On Linux an MR lasts while any process has its context open. */
static bool is_needed_by_others(struct vcontext *context)
{
	struct hca *hca = context->context.hca;

	pthread_mutex_lock(&hca->lock);

	bool has_mrs = !list_empty(&context->context.objects[OBJECT_MR]);

	pthread_mutex_unlock(&hca->lock);
	return has_mrs && !hca->client.fatal &&
	       cmd_file_has_other_members(context->file, &hca->client);
}

static void end_unneeded_contexts(struct vdevice *device)
{
	list_for_each(struct vcontext, context, &device->contexts, link)
		if (context->is_kept && !is_needed_by_others(context))
			end_context(context);
	release_if_unused(device);
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *ibv)
{
	struct vdevice *device = container_of(ibv, struct vdevice, ibv);
	struct vcontext *context = NULL;

	lock_devices();
	end_unneeded_contexts(device);

	int err = attach(device)					 ?:
			  injection_check(device->hca, VERB_open_device) ?:
			  add_context(device, -1, &context);

	release_if_unused(device);
	unlock_devices();
	return context ? &context->verbs.context : to_null(NULL, err);
}

/* Returns NULL if the host has no such adapter. */
static struct vdevice *device_of(const struct cmd_header *header)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct vdevice *found = NULL;

	for (struct ibv_device **at = list; at && *at; at++) {
		struct vdevice *device = container_of(*at, struct vdevice, ibv);

		if (device->guid == header->guid && device->index == header->device_index)
			found = device;
	}
	ibv_free_device_list(list);
	return found;
}

static int import_context(struct vdevice *device, const struct cmd_header *header, int fd,
			  struct vcontext **out)
{
	int err = attach(device) ?: hca_require(device->hca, CAPABILITY_IMPORT);

	if (err)
		return err;
	if (header->fabric != device->hca->client.link.registry->identity)
		return refuse(ENODEV, "the context of descriptor %d is on another fabric", fd);
	list_for_each(struct vcontext, context, &device->contexts, link) {
		if (import_is_of(context, fd)) {
			*out = context;
			return import_add(context, fd);
		}
	}
	sharers_join(&device->hca->client, header->opener);
	return add_context(device, fd, out);
}

EXPORT struct ibv_context *ibv_import_device(int cmd_fd)
{
	struct vcontext *context = NULL;
	struct cmd_header header;

	if (!cmd_file_read(cmd_fd, &header))
		return to_null(NULL,
			       refuse(EINVAL, "descriptor %d is not a context's cmd_fd", cmd_fd));

	struct vdevice *device = device_of(&header);

	if (!device)
		return to_null(NULL, refuse(ENODEV,
					    "the context of descriptor %d is on an adapter "
					    "that this host does not have",
					    cmd_fd));
	lock_devices();

	int err = import_context(device, &header, cmd_fd, &context);

	if (!err)
		context->file->was_imported = true;
	release_if_unused(device);
	unlock_devices();
	return err ? to_null(NULL, err) : &context->verbs.context;
}

EXPORT int ibv_close_device(struct ibv_context *ibv)
{
	struct vdevice *device = container_of(ibv->device, struct vdevice, ibv);
	struct vcontext *context = to_vcontext(ibv);
	int cancel;

	if (is_inherited(ibv))
		return 0;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	lock_devices();
	if (!import_drop(context)) {
		cmd_file_set_member(context->file, &device->hca->client, false);
		context->is_kept = is_needed_by_others(context);
		/* With no QP of its own, it is out of reach once the others have gone. */
		if (context->is_kept)
			vcontext_free_queues(context);
		else
			end_context(context);
		end_unneeded_contexts(device);
	}
	unlock_devices();
	pthread_setcancelstate(cancel, NULL);
	return 0;
}
