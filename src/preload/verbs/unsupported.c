/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The verbs that the adapter does not have. Each has to be here all the same, because
 * libibverbs' own would look behind our objects for its private data.
 *
 * Libraries call these to find out what the adapter can do, so a call is not kept as an error.
 *
 * verbs.h is left out: the newer of these are not in every version of it, and none of them reads
 * its arguments.
 */
#include <errno.h>
#include <stddef.h>

#include "base/interpose.h"
#include "base/log.h"

#define UNSUPPORTED(type, name, result)                 \
	EXPORT type name(void);                         \
	EXPORT type name(void)                          \
	{                                               \
		log_debug("the adapter has no " #name); \
		errno = EOPNOTSUPP;                     \
		return result;                          \
	}
#define GIVES_NULL(name) UNSUPPORTED(void *, name, NULL)
#define GIVES_ERRNO(name) UNSUPPORTED(int, name, EOPNOTSUPP)
#define GIVES_MINUS_ONE(name) UNSUPPORTED(int, name, -1)

/* clang-format off */
GIVES_MINUS_ONE(ibv_resolve_eth_l2_from_gid)
GIVES_ERRNO(ibv_query_ece)
GIVES_ERRNO(ibv_set_ece)
UNSUPPORTED(int, ibv_query_qp_data_in_order, 0) /* only the last word of a write is ordered */

GIVES_NULL(ibv_alloc_dmah)
GIVES_ERRNO(ibv_dealloc_dmah)
GIVES_MINUS_ONE(ibv_dm_export_dmabuf_fd)

GIVES_ERRNO(_ibv_query_comp_cntr_caps)
GIVES_NULL(ibv_create_comp_cntr)
GIVES_ERRNO(ibv_destroy_comp_cntr)
GIVES_ERRNO(ibv_set_comp_cntr)
GIVES_ERRNO(ibv_set_err_comp_cntr)
GIVES_ERRNO(ibv_inc_comp_cntr)
GIVES_ERRNO(ibv_inc_err_comp_cntr)
GIVES_ERRNO(ibv_read_comp_cntr)
GIVES_ERRNO(ibv_read_err_comp_cntr)
GIVES_ERRNO(ibv_qp_attach_comp_cntr)
/* clang-format on */
