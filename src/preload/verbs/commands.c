/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Two of the kernel's uverbs commands are served, REG_MR and DEREG_MR. With them a process
 * registers its own memory in another process's PD, on a copy of that one's cmd_fd, as RDS does.
 * They work on every driver of Linux, even where the provider cannot import a context. Here the
 * MR has a foreign key there (memory/foreign.h), and ends when the context's opener does.
 */
#include "preload/verbs/commands.h"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <string.h>

#include "hca/sharing.h"
#include "ipc/environment.h"
#include "preload/verbs/objects.h"
#include "shm/sharers.h"

/*
 * The client through which this process exports its memory to other PDs of one adapter. It is not
 * one of the program's contexts, so it does not keep their adapter open once that has failed.
 */
struct exporter {
	struct list link;
	uint64_t guid;
	struct hca *hca;
	struct context context;
	struct pd pd; /* It takes the number of the PD that each registration names. */
};

struct command {
	uint64_t number;
	union {
		struct ib_uverbs_reg_mr reg;
		struct ib_uverbs_dereg_mr dereg;
	};
	size_t size, response_size;
	void *response;
};

static struct list exporters = { &exporters, &exporters };
static pthread_mutex_t exporters_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock(void)
{
	pthread_mutex_lock(&exporters_lock);
}

static void unlock(void)
{
	pthread_mutex_unlock(&exporters_lock);
}

static void forget_in_child(void)
{
	list_for_each(struct exporter, exporter, &exporters, link)
		hca_disown(exporter->hca);
	list_init(&exporters);
	unlock();
}

static void set_up(void)
{
	devices_set_up();
	pthread_atfork(lock, unlock, forget_in_child);
}

static void exporter_free(struct exporter *exporter)
{
	list_remove(&exporter->link);
	context_begin_closing(&exporter->context);
	list_for_each(struct mr, mr, &exporter->context.objects[OBJECT_MR], object.link) {
		mr_fini(mr);
		free(mr);
	}
	pd_fini(&exporter->pd);
	context_fini(&exporter->context);
	hca_close(exporter->hca);
	free(exporter);
}

static int exporter_init(struct exporter *exporter)
{
	struct hca_options options = options_from_environment();
	const char *fabric = getenv(ENV_FABRIC);

	options.strict = options.moves_pages = false;

	int err = fabric ? hca_open(fabric, exporter->guid, &options, &exporter->hca) : -ENODEV;

	if (err)
		return err;
	err = context_init(&exporter->context, exporter->hca);
	if (!err && (err = pd_init(&exporter->pd, &exporter->context)))
		context_fini(&exporter->context);
	if (err)
		hca_close(exporter->hca);
	return err;
}

static int exporter_for(uint64_t guid, struct exporter **out)
{
	list_for_each(struct exporter, known, &exporters, link) {
		if (known->hca->client.fatal) {
			exporter_free(known);
		} else if (known->guid == guid) {
			*out = known;
			return 0;
		}
	}

	struct exporter *exporter = calloc(1, sizeof(*exporter));

	if (!exporter)
		return -ENOMEM;
	exporter->guid = guid;

	int err = exporter_init(exporter);

	if (err) {
		free(exporter);
		return err;
	}
	list_append(&exporters, &exporter->link);
	*out = exporter;
	return 0;
}

/* Up to 8 bytes are in the attribute itself. */
static void take_input(struct command *command, const struct ib_uverbs_attr *attr)
{
	command->size = MIN(attr->len, sizeof(command->reg));
	memcpy(&command->reg,
	       attr->len <= sizeof(attr->data) ? &attr->data : (const void *)(uintptr_t)attr->data,
	       command->size);
}

/* The driver's number and the driver's attributes mean nothing here. */
static int decode(const struct ib_uverbs_ioctl_hdr *header, struct command *command)
{
	if (!header)
		return -EFAULT;
	if (header->length != sizeof(*header) + header->num_attrs * sizeof(*header->attrs))
		return -EINVAL;
	if (header->object_id != UVERBS_OBJECT_DEVICE ||
	    header->method_id != UVERBS_METHOD_INVOKE_WRITE)
		return -EPROTONOSUPPORT;
	for (unsigned i = 0; i < header->num_attrs; i++) {
		const struct ib_uverbs_attr *attr = &header->attrs[i];

		if (attr->attr_id == UVERBS_ATTR_WRITE_CMD) {
			command->number = attr->data;
		} else if (attr->attr_id == UVERBS_ATTR_CORE_IN) {
			take_input(command, attr);
		} else if (attr->attr_id == UVERBS_ATTR_CORE_OUT) {
			command->response = (void *)(uintptr_t)attr->data;
			command->response_size = attr->len;
		}
	}
	if (command->number == IB_USER_VERBS_CMD_DEREG_MR)
		return command->size < sizeof(command->dereg) ? -ENOSPC : 0;
	if (command->number != IB_USER_VERBS_CMD_REG_MR)
		return -EOPNOTSUPP;
	if (command->size < sizeof(command->reg) ||
	    command->response_size < sizeof(struct ib_uverbs_reg_mr_resp))
		return -ENOSPC;
	return command->response ? 0 : -EFAULT;
}

static int register_memory(struct exporter *exporter, int fd, const struct cmd_header *header,
			   const struct command *command)
{
	const struct ib_uverbs_reg_mr *wanted = &command->reg;

	if (wanted->access_flags & (IBV_ACCESS_ZERO_BASED | IBV_ACCESS_MW_BIND))
		return refuse(
			EOPNOTSUPP,
			"an MR that is registered through cmd_fd cannot have the access flags %#x",
			wanted->access_flags & (IBV_ACCESS_ZERO_BASED | IBV_ACCESS_MW_BIND));
	if (!cmd_file_reads_pd(fd, wanted->pd_handle))
		return refuse(EINVAL, "the context has no PD with handle %#x", wanted->pd_handle);

	struct mr *mr = calloc(1, sizeof(*mr));

	if (!mr)
		return -ENOMEM;
	mr->lasts_with = header->opener;
	exporter->pd.number = wanted->pd_handle;

	int err = mr_init(mr, &exporter->pd, (void *)(uintptr_t)wanted->start, wanted->length,
			  wanted->hca_va, wanted->access_flags);

	if (err) {
		free(mr);
		return err;
	}
	memcpy(command->response,
	       &(struct ib_uverbs_reg_mr_resp){ mr->key, mr->key ^ header->lkey_flip, mr->key },
	       sizeof(struct ib_uverbs_reg_mr_resp));
	mr_let_go(mr, mr);
	return 0;
}

static int deregister_memory(const struct hca *hca, int fd, uint32_t handle)
{
	struct region region;
	struct peer *owner = import_find_mr(hca->client.self, fd, 0, handle, &region);
	int err = owner ? sharing_revoke_mr(owner, handle) : -errno;

	peer_put(owner);
	return err;
}

static int run_with_exporter(int fd, const struct cmd_header *header, const struct command *command)
{
	struct exporter *exporter;
	int err = exporter_for(header->guid, &exporter);

	if (err)
		return err;

	struct client *local = &exporter->hca->client;
	const struct client_entry *opener = registry_client(local->link.registry, header->opener);

	if (header->fabric != local->link.registry->identity ||
	    !client_is_alive(opener, header->opener) || opener->is_disassociated)
		return -EIO;
	sharers_join(local, header->opener);
	if (command->number == IB_USER_VERBS_CMD_REG_MR)
		return register_memory(exporter, fd, header, command);
	return deregister_memory(exporter->hca, fd, command->dereg.mr_handle);
}

int command_run(int fd, const struct ib_uverbs_ioctl_hdr *header)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct command command = { 0 };
	struct cmd_header file;
	int cancel;

	if (!cmd_file_read(fd, &file))
		return -ENOTTY;

	int err = decode(header, &command);

	if (err)
		return err;

	struct hca *own = devices_find_opener(&file);

	if (own && command.number == IB_USER_VERBS_CMD_DEREG_MR)
		return deregister_memory(own, fd, command.dereg.mr_handle);
	pthread_once(&once, set_up);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	lock();
	err = run_with_exporter(fd, &file, &command);
	unlock();
	pthread_setcancelstate(cancel, NULL);
	return err;
}
