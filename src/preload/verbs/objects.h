/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The verbs ABI. Each structure vNAME holds libibverbs' public ibv_NAME, which the program sees,
 * and the adapter's NAME (hca/), which does the work.
 *
 * Below this folder a failure is -errno. Here it takes the form that the verb's manual page gives:
 * to_errno() for a positive errno, to_libc() for -1, and to_null() for NULL. All three set errno.
 *
 * The child of a fork inherits its parent's objects, but cannot use them. There a verb that
 * destroys one does nothing and succeeds, and most others fail with EIO.
 *
 * A context whose adapter has been removed is what Linux calls disassociated. Posting, polling and
 * taking the remaining events still work, and the other verbs fail with EIO.
 */
#ifndef SOFTIB_PRELOAD_VERBS_OBJECTS_H
#define SOFTIB_PRELOAD_VERBS_OBJECTS_H

#include <infiniband/verbs.h>
#include <stdlib.h>

#include "base/interpose.h"
#include "check/check.h"
#include "hca/dm.h"
#include "hca/injection.h"
#include "hca/mw.h"
#include "hca/xrc.h"
#include "preload/verbs/cmd_file.h"

/* verbs.h hides these functions behind macros of the same names. */
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

struct vdevice {
	struct ibv_device ibv;
	/* Vendors' libraries look here for a pointer of their own, to recognise their devices. */
	char provider_area[512];

	struct list link;
	char *fabric;
	uint64_t guid;
	uint32_t index; /* see node_device_index() */
	struct hca *hca; /* while it has contexts */
	struct list contexts;
};

struct vcontext {
	struct context context;
	struct list link;
	struct cmd_file *file;
	struct list pds, xrcds, dms, tds, imported_mrs; /* under the public mutex */
	struct list imports; /* under the devices' lock; each needs an ibv_close_device() */
	/* This is the child of a fork, and the context and its objects are still the parent's. */
	bool inherited;
	bool is_kept; /* The program has closed it, but other processes may need its MRs. */
	struct verbs_context verbs;
};

struct vtd {
	struct ibv_td ibv;
	struct list link;
	atomic_uint users;
};

struct vpd {
	struct ibv_pd ibv;
	struct pd pd;
	struct vtd *td; /* of a parent domain */
	struct list link; /* of any other */
};

struct vxrcd {
	struct ibv_xrcd ibv;
	struct xrcd xrcd;
	struct list link;
};

struct vdm {
	struct ibv_dm ibv;
	struct dm dm;
	struct list link;
};

struct vmr {
	struct ibv_mr ibv;
	struct mr mr; /* of an imported one, only its context and its key are filled in */
	uint32_t owner; /* the client that has registered an imported one; otherwise 0 */
	struct list link;
};

struct vmw {
	struct ibv_mw ibv;
	struct mw mw;
};

struct vah {
	struct ibv_ah ibv;
	struct ah ah;
};

struct vchannel {
	struct ibv_comp_channel ibv;
	struct channel channel;
};

struct vcq {
	union {
		struct ibv_cq ibv;
		struct ibv_cq_ex ex;
	};
	struct cq cq;

	/* The completion that ibv_start_poll() or ibv_next_poll() took last. */
	struct spinlock polling;
	struct ibv_wc current;
	uint64_t stamp;
};

struct vsrq {
	struct ibv_srq ibv;
	struct srq srq;
};

struct vqp {
	union {
		struct ibv_qp ibv;
		struct ibv_qp_ex ex;
	};
	struct qp qp;
	struct batch *batch; /* NULL unless it was made for the ibv_wr_*() calls */
};

static inline struct vcontext *to_vcontext(struct ibv_context *context)
{
	return container_of(context, struct vcontext, verbs.context);
}

static inline struct context *to_context(struct ibv_context *context)
{
	return &to_vcontext(context)->context;
}

/* These take NULL to NULL. */
#define DEFINE_CAST(name, public)                                                        \
	static inline struct name *to_##name(struct public *object)                      \
	{                                                                                \
		return object ? &container_of(object, struct v##name, ibv)->name : NULL; \
	}
DEFINE_CAST(pd, ibv_pd)
DEFINE_CAST(mr, ibv_mr)
DEFINE_CAST(mw, ibv_mw)
DEFINE_CAST(ah, ibv_ah)
DEFINE_CAST(channel, ibv_comp_channel)
DEFINE_CAST(cq, ibv_cq)
DEFINE_CAST(srq, ibv_srq)
DEFINE_CAST(qp, ibv_qp)
DEFINE_CAST(xrcd, ibv_xrcd)
DEFINE_CAST(dm, ibv_dm)

static inline bool is_inherited(struct ibv_context *context)
{
	return to_vcontext(context)->inherited;
}

/* The same, for a verb that destroys. On hardware the child would destroy the parent's object. */
static inline bool is_the_parents(struct ibv_context *context)
{
	if (is_inherited(context))
		check_inherited_use();
	return is_inherited(context);
}

/* Whether its adapter is under `softib check` or --strict. */
static inline bool is_observed(struct ibv_context *context)
{
	return to_context(context)->hca->observer;
}

static inline struct ibv_mr vmr_public_part(struct ibv_pd *pd, uint32_t key, void *addr,
					    size_t length)
{
	return (struct ibv_mr){ .context = pd->context,
				.pd = pd,
				.addr = addr,
				.length = length,
				.handle = key,
				.lkey = swap_lkey(to_context(pd->context)->hca, key),
				.rkey = key };
}

/* Returns 0, or -EIO for an inherited context. */
int check_own(struct ibv_context *context);
/* For a verb that would call the kernel. It also gives -EIO once the adapter has been removed. */
int check_usable(struct ibv_context *context);
/* The same for a verb that destroys, unless the user has allowed those: see ibv_open_device(3). */
int check_destroyable(struct ibv_context *context);

/* Zeroed memory for a new object of @context, or NULL with errno set. */
void *object_alloc(struct ibv_context *context, size_t size);

/* Counts a call for `softib fault verb`, and returns 0 unless it is to fail. */
static inline int check_fault(struct ibv_context *context, enum verb verb)
{
	return injection_check(to_context(context)->hca, verb);
}

/* check_usable() and object_alloc(), with that count. */
int check_call(struct ibv_context *context, enum verb verb);
void *object_alloc_for(struct ibv_context *context, size_t size, enum verb verb);

/* Returns 0 if @context is usable and its adapter has @capability. */
int check_capable(struct ibv_context *context, enum capability capability);

/* For the context's lists that are under its public mutex. */
void context_list(struct ibv_context *context, struct list *head, struct list *link);
void context_unlist(struct ibv_context *context, struct list *link);

static inline int to_errno(int err)
{
	if (unlikely(err))
		errno = -err;
	return -err;
}

/* Frees an object that could not be made. */
static inline void *to_null(void *object, int err)
{
	free(object);
	errno = -err;
	return NULL;
}

/* Waits until the program has acknowledged all the @taken events that it was given. */
void await_acknowledgement(pthread_mutex_t *mutex, pthread_cond_t *cond,
			   const uint32_t *acknowledged, uint32_t taken);

/* The operations that verbs.h calls through a context. */
int verbs_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc);
int verbs_req_notify_cq(struct ibv_cq *cq, int solicited_only);
int verbs_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad);
int verbs_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
int verbs_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad);
struct ibv_mw *verbs_alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int verbs_dealloc_mw(struct ibv_mw *mw);
int verbs_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
int verbs_query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr,
		     size_t size);
int verbs_query_device_ex(struct ibv_context *context,
			  const struct ibv_query_device_ex_input *input,
			  struct ibv_device_attr_ex *attr, size_t size);
struct ibv_qp *verbs_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *init);
struct ibv_qp *verbs_open_qp(struct ibv_context *context, struct ibv_qp_open_attr *attr);

struct ibv_cq_ex *verbs_create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *init);
int verbs_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values);
struct ibv_xrcd *verbs_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *init);
int verbs_close_xrcd(struct ibv_xrcd *xrcd);
struct ibv_srq *verbs_create_srq_ex(struct ibv_context *context, struct ibv_srq_init_attr_ex *init);
int verbs_get_srq_num(struct ibv_srq *srq, uint32_t *number);
struct ibv_dm *verbs_alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr);
int verbs_free_dm(struct ibv_dm *dm);
struct ibv_mr *verbs_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length,
			       unsigned access);
int verbs_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		    struct ibv_sge *ranges, uint32_t count);
struct ibv_td *verbs_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *init);
int verbs_dealloc_td(struct ibv_td *td);
struct ibv_pd *verbs_alloc_parent_domain(struct ibv_context *context,
					 struct ibv_parent_domain_init_attr *init);

/* What the plain and the extended verbs share. */
struct vcq *vcq_new(struct ibv_context *context, const struct cq_spec *spec, void *cq_context,
		    int comp_vector);
/* Between sq_begin() and sq_end(). */
int vqp_add(struct qp *qp, const struct ibv_send_wr *wr);
/* Gives the QP the ibv_wr_*() calls that @operations names. free() undoes it. */
int batch_init(struct vqp *qp, uint64_t operations);

/* libibverbs' own table of operations, all unsupported; NULL if it is not loaded. */
struct verbs_ex_private *fallback_operations(struct ibv_device *device);

/* Whether @fd is a copy of the context's cmd_fd. */
bool import_is_of(const struct vcontext *context, int fd);
/* Takes such a copy over. */
int import_add(struct vcontext *context, int fd);
/* Undoes one import. Returns false if there is none. */
bool import_drop(struct vcontext *context);
/* Frees what this process has of the PDs that others have deallocated. */
void import_forget_dead_pds(struct ibv_context *context);
/*
 * Finds the MR with @key in @pd, or with a @pd of 0 in any PD of the context. Returns a reference
 * to its owner, or NULL with errno set.
 */
struct peer *import_find_mr(const struct peer *self, int cmd_fd, uint32_t pd, uint32_t key,
			    struct region *region);
int import_deregister_mr(struct vmr *mr);

/* For commands.c. The first readies the process for hca_open(). */
void devices_set_up(void);
struct hca_options options_from_environment(void);
/* The adapter through which this process has opened the context with @header, or NULL. */
struct hca *devices_find_opener(const struct cmd_header *header);

/* Gives a context the operations that go by way of the checker. */
void checked_set_operations(struct ibv_context_ops *ops);

/* For device.c. */
/* With a @cmd_fd of -1 it is a new context. Otherwise success takes that descriptor over. */
struct vcontext *vcontext_new(struct vdevice *device, int cmd_fd);
/* Destroys its QPs, SRQs and CQs. */
void vcontext_free_queues(struct vcontext *context);
/* Destroys whatever the program has left in it, as the kernel would. */
void vcontext_free(struct vcontext *context);
void vcontext_disown(struct vcontext *context);

#endif
