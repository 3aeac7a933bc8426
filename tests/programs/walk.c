/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * usage: walk SEED SECONDS
 *
 * A random walk over the verbs, valid and invalid, from several threads in several processes.
 * Each thread has objects of its own in a shared context, and aims its queue pairs at those of
 * its twin in the next process, whose numbers and keys it reads from a board. The run fails if a
 * process crashes, if nothing ever succeeds, or if descriptors or mappings are left over.
 */
#include <dirent.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
	PROCESSES = 4,
	THREADS = 2,
	MEMORY = 1 << 17,
	QKEY = 7
};
/* A thread has this many of each object. Its queue pairs are of these types, in order. */
enum {
	RC,
	UC,
	UD,
	XRC_SEND,
	XRC_RECV,
	SLOTS
};
#define ALL_RIGHTS                                                                   \
	(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | \
	 IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND)

static struct board {
	struct notice {
		_Atomic uint32_t qpn[SLOTS], rkey[SLOTS], srqn;
		_Atomic uint64_t address;
	} notices[PROCESSES][THREADS];
	atomic_ulong calls, good, bad;
} * board;

struct walker {
	pthread_t thread;
	unsigned seed;
	struct notice *own, *twin;
	struct ibv_pd *pd;
	char *memory;
	struct ibv_cq *cqs[SLOTS];
	struct ibv_srq *srqs[SLOTS];
	struct ibv_qp *qps[SLOTS];
	struct ibv_mr *mrs[SLOTS];
	struct ibv_mw *mws[SLOTS];
	struct ibv_ah *ah;
	struct ibv_xrcd *xrcd;
	bool stamped[SLOTS];
};

static struct ibv_context *context;
static time_t end;

static uint32_t below(struct walker *w, uint32_t limit)
{
	return rand_r(&w->seed) % limit;
}

/* Now and then, any number at all. */
static uint32_t mostly(struct walker *w, uint32_t usual)
{
	return below(w, 100) ? usual : (uint32_t)rand_r(&w->seed) >> below(w, 31);
}

static void renew_cq(struct walker *w, unsigned i)
{
	struct ibv_cq_init_attr_ex init = { .cqe = mostly(w, 256) % (5 << 20),
					    .comp_vector = mostly(w, 0),
					    .wc_flags = mostly(
						    w, IBV_WC_EX_WITH_COMPLETION_TIMESTAMP) };

	if (w->cqs[i] && ibv_destroy_cq(w->cqs[i])) {
		ibv_resize_cq(w->cqs[i], mostly(w, below(w, 2000)) % (5 << 20));
		return;
	}
	w->stamped[i] = below(w, 2);
	w->cqs[i] = w->stamped[i] ? ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &init)) :
				    ibv_create_cq(context, init.cqe, NULL, NULL, init.comp_vector);
}

static void renew_srq(struct walker *w, unsigned i)
{
	struct ibv_srq_init_attr_ex init = {
		.attr = { mostly(w, 32), mostly(w, 2), 0 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
			     IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
		.srq_type = mostly(w, i == XRC_RECV ? IBV_SRQT_XRC : IBV_SRQT_BASIC),
		.pd = w->pd,
		.xrcd = w->xrcd,
		.cq = w->cqs[below(w, SLOTS)],
	};
	uint32_t number;

	if (!w->srqs[i] || !ibv_destroy_srq(w->srqs[i]))
		w->srqs[i] = ibv_create_srq_ex(context, &init);
	if (w->srqs[i] && !ibv_get_srq_num(w->srqs[i], &number))
		w->own->srqn = number;
	if (w->srqs[i])
		ibv_modify_srq(w->srqs[i], &(struct ibv_srq_attr){ .srq_limit = below(w, 40) },
			       IBV_SRQ_LIMIT);
}

static void renew_mr(struct walker *w, unsigned i)
{
	if (w->mws[i] && !ibv_dealloc_mw(w->mws[i]))
		w->mws[i] = NULL;
	uint32_t length = mostly(w, MEMORY) % (MEMORY + 1);
	int rights = mostly(w, ALL_RIGHTS | (i == UC ? IBV_ACCESS_ON_DEMAND : 0)) & 0x7f;

	if (w->mrs[i] && !below(w, 3))
		ibv_rereg_mr(w->mrs[i], below(w, 9), w->pd, w->memory, length, rights);
	else if (!w->mrs[i] || !ibv_dereg_mr(w->mrs[i]))
		w->mrs[i] = ibv_reg_mr(w->pd, w->memory, length, rights);
	w->mws[i] = ibv_alloc_mw(w->pd, mostly(w, i % 2 ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2));
	w->own->rkey[i] = w->mrs[i] ? w->mrs[i]->rkey : 0;
}

static void renew_qp(struct walker *w, unsigned i)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD,
						  IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV };
	struct ibv_qp_init_attr_ex init = {
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
			     (below(w, 2) ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = w->pd,
		.xrcd = w->xrcd,
		.send_ops_flags =
			mostly(w, IBV_QP_EX_WITH_SEND | (i == UD ? 0 : IBV_QP_EX_WITH_RDMA_WRITE)),
		.send_cq = w->cqs[below(w, SLOTS)],
		.recv_cq = w->cqs[below(w, SLOTS)],
		.srq = below(w, 3) ? NULL : w->srqs[below(w, SLOTS)],
		.cap = { mostly(w, 32), mostly(w, 32), mostly(w, 2), mostly(w, 2), mostly(w, 64) },
		.qp_type = types[i],
		.sq_sig_all = below(w, 2),
	};

	if (init.send_cq && init.recv_cq && (!w->qps[i] || !ibv_destroy_qp(w->qps[i])))
		w->qps[i] = ibv_create_qp_ex(context, &init);
	w->own->qpn[i] = w->qps[i] ? w->qps[i]->qp_num : 0;
}

static uint32_t twin_qpn(const struct walker *w, unsigned i)
{
	return w->twin->qpn[i < XRC_SEND ? i : XRC_SEND + XRC_RECV - i];
}

static int mask_for(enum ibv_qp_type type, enum ibv_qp_state state)
{
	const bool reliable = type != IBV_QPT_UC && type != IBV_QPT_UD;
	const int peer = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;

	if (state == IBV_QPS_INIT)
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT |
		       (type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state == IBV_QPS_RTR && type != IBV_QPT_UD)
		return peer | (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	if (state == IBV_QPS_RTS && reliable)
		return IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
		       IBV_QP_MAX_QP_RD_ATOMIC;
	return state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0;
}

static void move(struct walker *w, unsigned i, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = {
		.qp_state = state,
		.path_mtu = mostly(w, IBV_MTU_1024),
		.qkey = QKEY,
		.dest_qp_num = mostly(w, twin_qpn(w, i)),
		.qp_access_flags = mostly(w, ALL_RIGHTS),
		.ah_attr = { .dlid = mostly(w, 1), .port_num = mostly(w, 1) },
		.pkey_index = mostly(w, 0),
		.max_rd_atomic = mostly(w, 1),
		.max_dest_rd_atomic = mostly(w, 1),
		.min_rnr_timer = mostly(w, 1),
		.port_num = mostly(w, 1),
		.timeout = mostly(w, 5),
		.retry_cnt = mostly(w, 3),
		.rnr_retry = below(w, 8),
	};

	if (w->qps[i])
		ibv_modify_qp(w->qps[i], &attr,
			      mostly(w, IBV_QP_STATE | mask_for(w->qps[i]->qp_type, state)));
}

static void jump(struct walker *w, unsigned i)
{
	move(w, i, below(w, 9));
}

static void mend(struct walker *w, unsigned i)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	if (!w->qps[i] || ibv_query_qp(w->qps[i], &attr, IBV_QP_STATE | IBV_QP_DEST_QPN, &init) ||
	    (attr.qp_state == IBV_QPS_RTS &&
	     (init.qp_type == IBV_QPT_UD || attr.dest_qp_num == twin_qpn(w, i))))
		return;
	for (enum ibv_qp_state state = IBV_QPS_RESET; state <= IBV_QPS_RTS; state++)
		move(w, i, state);
}

/* The address is always the thread's own memory, as an inline request reads it unchecked. */
static struct ibv_sge element(struct walker *w, uint32_t length)
{
	struct ibv_mr *mr = w->mrs[below(w, SLOTS)];

	return (struct ibv_sge){ (uintptr_t)w->memory + below(w, 1024) * 8, length,
				 mostly(w, mr ? mr->lkey : 0) };
}

static void post_receive(struct walker *w, unsigned i)
{
	struct ibv_sge sge[] = { element(w, 1 << below(w, 12)), element(w, 1 << 16) };
	struct ibv_recv_wr wr = { .sg_list = sge, .num_sge = below(w, 50) ? 2 : below(w, 2) }, *bad;

	if (i == XRC_RECV && w->srqs[i])
		ibv_post_srq_recv(w->srqs[i], &wr, &bad);
	else if (w->qps[i] && w->qps[i]->srq)
		ibv_post_srq_recv(w->qps[i]->srq, &wr, &bad);
	else if (w->qps[i])
		ibv_post_recv(w->qps[i], &wr, &bad);
}

static void post_send(struct walker *w, unsigned i)
{
	unsigned which = below(w, SLOTS);
	struct ibv_sge sge[] = { element(w, 1 << below(w, i == UD ? 11 : 16)),
				 element(w, below(w, 100)) };
	struct ibv_send_wr wr = { .sg_list = sge,
				  .num_sge = below(w, 3),
				  .opcode = below(w, 17),
				  .qp_type.xrc.remote_srqn = mostly(w, w->twin->srqn),
				  .send_flags = mostly(w, IBV_SEND_SIGNALED) },
			   *bad;
	uint64_t there = w->twin->address + mostly(w, 8 * below(w, 1024));

	if (!w->qps[i] || !w->mws[which] || !w->mrs[which] || !w->ah)
		return;
	if (i == UD) {
		wr.wr.ud.ah = w->ah;
		wr.wr.ud.remote_qpn = mostly(w, w->twin->qpn[i]);
		wr.wr.ud.remote_qkey = mostly(w, QKEY);
	} else if (wr.opcode == IBV_WR_ATOMIC_CMP_AND_SWP ||
		   wr.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.num_sge = 1;
		sge[0].length = mostly(w, 8) % 64;
		wr.wr.atomic.remote_addr = there;
		wr.wr.atomic.rkey = w->twin->rkey[which];
	} else {
		wr.wr.rdma.remote_addr = there;
		wr.wr.rdma.rkey = mostly(w, w->twin->rkey[which]);
	}
	wr.invalidate_rkey = w->mws[which]->rkey;
	wr.bind_mw.mw = w->mws[which];
	wr.bind_mw.rkey = w->mws[which]->rkey;
	wr.bind_mw.bind_info =
		(struct ibv_mw_bind_info){ w->mrs[which], sge[0].addr, mostly(w, 4096),
					   IBV_ACCESS_REMOTE_WRITE };
	if (wr.opcode == IBV_WR_BIND_MW && below(w, 2))
		ibv_bind_mw(w->qps[i], w->mws[which],
			    &(struct ibv_mw_bind){ 0, wr.send_flags, wr.bind_mw.bind_info });
	else
		ibv_post_send(w->qps[i], &wr, &bad);
}

static void post_batch(struct walker *w, unsigned i)
{
	struct ibv_qp_ex *qp = w->qps[i] ? ibv_qp_to_qp_ex(w->qps[i]) : NULL;

	if (!qp)
		return;
	ibv_wr_start(qp);
	for (unsigned n = below(w, 5); n--;) {
		struct ibv_sge sge = element(w, below(w, 70));

		qp->wr_flags = mostly(w, IBV_SEND_SIGNALED);
		if (below(w, i == UD ? 20 : 2))
			ibv_wr_send(qp);
		else
			ibv_wr_rdma_write(qp, w->twin->rkey[i], w->twin->address);
		if (i == UD)
			ibv_wr_set_ud_addr(qp, w->ah, twin_qpn(w, i), QKEY);
		if (i == XRC_SEND)
			ibv_wr_set_xrc_srqn(qp, w->twin->srqn);
		if (below(w, 2))
			ibv_wr_set_sge(qp, sge.lkey, sge.addr, sge.length);
		else
			ibv_wr_set_inline_data(qp, w->memory, sge.length);
	}
	if (below(w, 10))
		ibv_wr_complete(qp);
	else
		ibv_wr_abort(qp);
}

/* The verbs whose objects need not last for more than a step. */
static void dabble(struct walker *w, unsigned i)
{
	struct ibv_sge range = element(w, mostly(w, 8192));
	struct ibv_dm *dm =
		ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = mostly(w, 1024) });
	struct ibv_td *td = ibv_alloc_td(context, &(struct ibv_td_init_attr){ mostly(w, 0) });
	struct ibv_pd *parent = ibv_alloc_parent_domain(
		context, &(struct ibv_parent_domain_init_attr){ .pd = w->pd, .td = td });
	struct ibv_mr *mr = dm && parent ?
				    ibv_reg_dm_mr(parent, dm, mostly(w, 0), mostly(w, 512),
						  mostly(w, ALL_RIGHTS | IBV_ACCESS_ZERO_BASED)) :
				    NULL;

	ibv_advise_mr(w->pd, below(w, 4), below(w, 3), &range, 1);

	struct ibv_mr *imported =
		w->mrs[i] ? ibv_import_mr(w->pd, mostly(w, w->mrs[i]->handle)) : NULL;

	if (imported)
		ibv_unimport_mr(imported);
	if (dm)
		ibv_memcpy_to_dm(dm, mostly(w, 0), w->memory, mostly(w, 64) % MEMORY);
	if ((mr && ibv_dereg_mr(mr)) || (dm && ibv_free_dm(dm)) ||
	    (parent && ibv_dealloc_pd(parent)) || (td && ibv_dealloc_td(td)))
		abort();
}

static void poll_all(struct walker *w, unsigned i)
{
	struct ibv_async_event event;
	struct ibv_wc wc[8];

	struct ibv_cq_ex *extended = w->stamped[i] ? (struct ibv_cq_ex *)w->cqs[i] : NULL;

	if (extended && !ibv_start_poll(extended, &(struct ibv_poll_cq_attr){ 0 })) {
		do
			++*(extended->status ? &board->bad : &board->good);
		while (below(w, 4) && !ibv_next_poll(extended));
		ibv_end_poll(extended);
	}
	for (int n = w->cqs[i] ? ibv_poll_cq(w->cqs[i], 8, wc) : 0; n-- > 0;)
		++*(wc[n].status ? &board->bad : &board->good);
	if (!below(w, 20) && !ibv_get_async_event(context, &event))
		ibv_ack_async_event(&event);
}

static void destroy_all(struct walker *w)
{
	int failed = 0;

	for (unsigned i = 0; i < SLOTS; i++)
		failed |= (w->qps[i] && ibv_destroy_qp(w->qps[i])) |
			  (w->mws[i] && ibv_dealloc_mw(w->mws[i]));
	for (unsigned i = 0; i < SLOTS; i++)
		failed |= w->srqs[i] && ibv_destroy_srq(w->srqs[i]);
	for (unsigned i = 0; i < SLOTS; i++)
		failed |= (w->cqs[i] && ibv_destroy_cq(w->cqs[i])) |
			  (w->mrs[i] && ibv_dereg_mr(w->mrs[i]));
	if (failed || ibv_close_xrcd(w->xrcd) || ibv_destroy_ah(w->ah) || ibv_dealloc_pd(w->pd)) {
		fputs("walk: an object could not be destroyed\n", stderr);
		abort();
	}
}

static void *walk(void *argument)
{
	static const struct {
		void (*take)(struct walker *w, unsigned slot);
		unsigned weight;
	} steps[] = { { renew_cq, 1 },	     { renew_srq, 1 },	 { renew_mr, 1 },
		      { renew_qp, 1 },	     { jump, 1 },	 { mend, 95 },
		      { dabble, 1 },	     { post_batch, 49 }, { post_send, 200 },
		      { post_receive, 250 }, { poll_all, 400 } };
	struct walker *w = argument;

	w->pd = ibv_alloc_pd(context);
	w->ah = ibv_create_ah(w->pd, &(struct ibv_ah_attr){ .dlid = 1, .port_num = 1 });
	w->xrcd = ibv_open_xrcd(
		context, &(struct ibv_xrcd_init_attr){
				 IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT });
	w->own->address = (uintptr_t)w->memory;
	for (; time(NULL) < end; board->calls++) {
		unsigned choice = below(w, 1000), k = 0;

		while (choice >= steps[k].weight)
			choice -= steps[k++].weight;
		steps[k].take(w, below(w, SLOTS));
	}
	destroy_all(w);
	return NULL;
}

/* Descriptors, and mappings of softib's shared memory. */
static unsigned count_resources(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	DIR *fds = opendir("/proc/self/fd");
	unsigned count = 0;
	char line[512];

	if (!maps || !fds)
		abort();
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, "memfd:") != NULL;
	while (readdir(fds))
		count++;
	fclose(maps);
	closedir(fds);
	return count;
}

/* Half of the processes have memory that their peers can map. */
static int be_process(unsigned number, unsigned seed)
{
	int fd = number % 2 ? memfd_create("walk", 0) : -1;
	char *memory = fd >= 0 && ftruncate(fd, THREADS * MEMORY) ?
			       MAP_FAILED :
			       mmap(NULL, THREADS * MEMORY, PROT_READ | PROT_WRITE,
				    fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
	unsigned before = count_resources();
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct walker walkers[THREADS];

	context = list && *list ? ibv_open_device(*list) : NULL;
	ibv_free_device_list(list);
	if (!context || memory == MAP_FAILED || fcntl(context->async_fd, F_SETFL, O_NONBLOCK))
		return 1;
	for (unsigned t = 0; t < THREADS; t++) {
		walkers[t] = (struct walker){ .seed = seed * 100 + number * THREADS + t,
					      .own = &board->notices[number][t],
					      .twin = &board->notices[number ^ (1 + t)][t],
					      .memory = memory + t * MEMORY };
		pthread_create(&walkers[t].thread, NULL, walk, &walkers[t]);
	}
	for (unsigned t = 0; t < THREADS; t++)
		pthread_join(walkers[t].thread, NULL);
	ibv_close_device(context);
	if (count_resources() == before)
		return 0;
	fputs("walk: descriptors or mappings were left over\n", stderr);
	return 1;
}

int main(int argc, char **argv)
{
	int failed = 0, status;

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	if (argc != 3 || board == MAP_FAILED)
		return 2;
	end = time(NULL) + strtol(argv[2], NULL, 10);
	for (unsigned number = 0; number < PROCESSES; number++)
		if (!fork())
			return be_process(number, strtoul(argv[1], NULL, 10));
	while (wait(&status) > 0)
		failed |= status;
	printf("%lu calls, %lu good and %lu bad completions, status %#x\n", board->calls,
	       board->good, board->bad, failed);
	return failed || !board->good || !board->bad;
}
