/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Importing a context and its objects.
 *
 * A process has one vcontext for a cmd_fd, however often it imports that, and one vpd for each PD.
 * So unimporting a PD or device memory has nothing to free, and must not look: the object may have
 * been destroyed. An imported MR is only a name for a key, which any of the processes may own
 * (memory/foreign.h).
 */
#include <sys/stat.h>

#include "base/sys.h"
#include "hca/sharing.h"
#include "preload/verbs/objects.h"
#include "shm/sharers.h"

struct import {
	struct list link;
	int fd;
};

bool import_is_of(const struct vcontext *context, int fd)
{
	struct stat ours, given;

	return !fstat(context->verbs.context.cmd_fd, &ours) && !fstat(fd, &given) &&
	       ours.st_dev == given.st_dev && ours.st_ino == given.st_ino;
}

int import_add(struct vcontext *context, int fd)
{
	int *own = &context->verbs.context.cmd_fd;

	if (context->is_kept) {
		sys_close(fd == *own ? -1 : *own);
		*own = fd;
		context->is_kept = false;
		cmd_file_set_member(context->file, &context->context.hca->client, true);
		return 0;
	}

	struct import *import = malloc(sizeof(*import));

	if (!import)
		return -ENOMEM;
	import->fd = fd == *own ? -1 : fd;
	list_append(&context->imports, &import->link);
	return 0;
}

bool import_drop(struct vcontext *context)
{
	struct import *import = list_first(&context->imports, struct import, link);

	if (!import)
		return false;
	list_remove(&import->link);
	sys_close(import->fd);
	free(import);
	return true;
}

void import_forget_dead_pds(struct ibv_context *context)
{
	const struct cmd_file *file = to_vcontext(context)->file;

	if (!file->was_imported)
		return;
	pthread_mutex_lock(&context->mutex);
	list_for_each(struct vpd, pd, &to_vcontext(context)->pds, link) {
		if (!cmd_file_find_pd(file, pd->pd.number) && !pd_fini(&pd->pd)) {
			list_remove(&pd->link);
			free(pd);
		}
	}
	pthread_mutex_unlock(&context->mutex);
}

/* The caller holds the context's mutex. */
static struct ibv_pd *find_or_make_pd(struct ibv_context *context, uint32_t handle, uint32_t listed)
{
	list_for_each(struct vpd, known, &to_vcontext(context)->pds, link)
		if (known->pd.number == handle)
			return &known->ibv;

	struct vpd *pd = calloc(1, sizeof(*pd));
	int err = pd ? pd_init(&pd->pd, to_context(context)) : -ENOMEM;

	if (err)
		return to_null(pd, err);
	pd->pd.number = handle;
	pd->pd.listed_as = listed;
	pd->ibv = (struct ibv_pd){ .context = context, .handle = handle };
	list_append(&to_vcontext(context)->pds, &pd->link);
	return &pd->ibv;
}

EXPORT struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t pd_handle)
{
	int err = check_capable(context, CAPABILITY_IMPORT);

	if (err)
		return to_null(NULL, err);

	uint32_t listed = cmd_file_find_pd(to_vcontext(context)->file, pd_handle);

	if (!listed)
		return to_null(NULL,
			       refuse(ENOENT, "the context has no PD with handle %#x", pd_handle));
	import_forget_dead_pds(context);
	pthread_mutex_lock(&context->mutex);

	struct ibv_pd *pd = find_or_make_pd(context, pd_handle, listed);

	pthread_mutex_unlock(&context->mutex);
	return pd;
}

struct peer *import_find_mr(const struct peer *self, int cmd_fd, uint32_t pd, uint32_t key,
			    struct region *region)
{
	struct sharer_cursor cursor = { 0 };

	for (struct peer *owner; (owner = sharer_next(self, key, &cursor)); peer_put(owner))
		if (sharing_read_mr(owner, key, region) &&
		    (pd ? region->pd == pd : cmd_file_reads_pd(cmd_fd, region->pd)))
			return owner;
	errno = cursor.err ? -cursor.err : ENOENT;
	return NULL;
}

static int refuse_handle(const struct ibv_pd *pd, uint32_t handle)
{
	struct region region;
	struct peer *owner = import_find_mr(to_context(pd->context)->hca->client.self,
					    pd->context->cmd_fd, 0, handle, &region);

	peer_put(owner);
	if (owner)
		return refuse(EINVAL, "the MR is of another PD");
	if (errno != ENOENT)
		return refuse(errno, "another process's memory cannot be mapped: %m");
	return refuse(ENOENT, "the context has no MR with handle %#x", handle);
}

EXPORT struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t mr_handle)
{
	struct ibv_context *context = pd->context;
	int err = check_capable(context, CAPABILITY_IMPORT);

	if (err)
		return to_null(NULL, err);

	const struct hca *hca = to_context(context)->hca;
	struct region region;
	struct peer *owner = import_find_mr(hca->client.self, context->cmd_fd, to_pd(pd)->number,
					    mr_handle, &region);

	if (!owner)
		return to_null(NULL, refuse_handle(pd, mr_handle));

	struct vmr *mr = calloc(1, sizeof(*mr));

	if (mr) {
		mr->mr.object.context = to_context(context);
		mr->mr.key = mr_handle;
		mr->ibv = vmr_public_part(pd, mr_handle, NULL, region.length);
		mr->owner = owner->id;
		context_list(context, &to_vcontext(context)->imported_mrs, &mr->link);
	}
	peer_put(owner);
	return mr ? &mr->ibv : NULL;
}

int import_deregister_mr(struct vmr *mr)
{
	struct peer *owner;
	int err = peer_get(&mr->mr.object.context->hca->client, mr->owner, &owner);

	if (err) /* An MR ends with its owner, which on hardware would have left it to us. */
		return err == -ESRCH ? 0 : err;
	err = sharing_revoke_mr(owner, mr->mr.key);
	if (!err)
		sharing_await_reaping(owner);
	peer_put(owner);
	return err == -ENOENT ? refuse(EINVAL, "the MR has been deregistered already") : err;
}

EXPORT struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t dm_handle)
{
	struct ibv_dm *found = NULL;
	int err = check_capable(context, CAPABILITY_IMPORT);

	if (err)
		return to_null(NULL, err);
	pthread_mutex_lock(&context->mutex);
	list_for_each(struct vdm, dm, &to_vcontext(context)->dms, link)
		if (dm->ibv.handle == dm_handle)
			found = &dm->ibv;
	pthread_mutex_unlock(&context->mutex);
	if (!found)
		errno = -refuse(ENOENT,
				"this process has no device memory with handle %#x in the context",
				dm_handle);
	return found;
}

EXPORT void ibv_unimport_pd(UNUSED struct ibv_pd *pd)
{
}

EXPORT void ibv_unimport_mr(struct ibv_mr *ibv)
{
	struct vmr *mr = container_of(ibv, struct vmr, ibv);

	if (is_inherited(ibv->context))
		return;
	if (mr->owner) {
		context_unlist(ibv->context, &mr->link);
		free(mr);
	} else {
		mr_let_go(&mr->mr, mr);
	}
}

EXPORT void ibv_unimport_dm(UNUSED struct ibv_dm *dm)
{
}
