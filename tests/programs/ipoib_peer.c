/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Lets a test play an IPoIB interface by hand. Usage: ipoib_peer LID QPN
 *
 * A line "ud HEX" sends a datagram to that queue pair, and "cm HEX" a MAD to that port's
 * communication manager. What arrives is printed in the same form, after a line "qpn NUMBER".
 */
#include <err.h>
#include <infiniband/umad.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define QKEY 0x0b1b
#define QKEY_GSI 0x80010000
#define CLASS_CM 0x07
#define METHOD_SEND 0x03
#define MAD_SIZE 256
#define GRH_SIZE 40
#define DEPTH 64
#define SLOT 4200

#define MUST(value) ((value) ? (void)0 : err(1, #value))

static unsigned char slots[DEPTH + 1][SLOT]; /* the last is for sends */
static struct ibv_context *verbs;
static struct ibv_pd *pd;
static struct ibv_mr *mr;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_ah *ah;
static int lid, qpn, umad, agent;

static void open_queue_pair(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	MUST(devices && devices[0] && (verbs = ibv_open_device(devices[0])));
	ibv_free_device_list(devices);
	MUST(pd = ibv_alloc_pd(verbs));
	MUST(mr = ibv_reg_mr(pd, slots, sizeof(slots), IBV_ACCESS_LOCAL_WRITE));
	MUST(cq = ibv_create_cq(verbs, DEPTH + 1, NULL, NULL, 0));
	MUST(ah = ibv_create_ah(pd, &(struct ibv_ah_attr){ .dlid = lid, .port_num = 1 }));

	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, DEPTH, 1, 1, 0 }, .qp_type = IBV_QPT_UD
	};
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .qkey = QKEY, .port_num = 1 };
	MUST(qp = ibv_create_qp(pd, &init));
	MUST(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
	for (unsigned i = 0; i < DEPTH; i++) {
		struct ibv_sge sge = { (uintptr_t)slots[i], SLOT, mr->lkey };
		struct ibv_recv_wr wr = { .wr_id = i, .sg_list = &sge, .num_sge = 1 }, *bad;

		MUST(!ibv_post_recv(qp, &wr, &bad));
	}
}

static void show(const char *kind, const unsigned char *bytes, size_t size)
{
	printf("%s ", kind);
	while (size--)
		printf("%02x", *bytes++);
	putchar('\n');
}

/* Returns whether a send has completed. */
static int take_completion(void)
{
	struct ibv_wc wc;

	if (ibv_poll_cq(cq, 1, &wc) != 1)
		return 0;
	MUST(wc.status == IBV_WC_SUCCESS);
	if (wc.wr_id < DEPTH)
		show("ud", slots[wc.wr_id] + GRH_SIZE, wc.byte_len - GRH_SIZE);
	return wc.wr_id == DEPTH;
}

static void send_datagram(size_t size)
{
	struct ibv_sge sge = { (uintptr_t)slots[DEPTH], size, mr->lkey };
	struct ibv_send_wr wr = { .wr_id = DEPTH,
				  .sg_list = &sge,
				  .num_sge = size > 0,
				  .opcode = IBV_WR_SEND,
				  .send_flags = IBV_SEND_SIGNALED,
				  .wr.ud = { ah, qpn, QKEY } },
			   *bad;

	MUST(!ibv_post_send(qp, &wr, &bad));
	while (!take_completion())
		;
}

static void obey(const char *line, void *mad)
{
	size_t size = 0;

	memset(slots[DEPTH], 0, SLOT);
	for (const char *at = line + 3; at[0] && at[1] && size < SLOT; at += 2)
		slots[DEPTH][size++] = strtoul((char[]){ at[0], at[1], 0 }, NULL, 16);
	if (!strncmp(line, "ud ", 3)) {
		send_datagram(size);
		return;
	}
	memcpy(umad_get_mad(mad), slots[DEPTH], MAD_SIZE);
	umad_set_addr(mad, lid, 1, 0, (int)QKEY_GSI);
	MUST(!umad_send(umad, agent, mad, MAD_SIZE, 0, 0));
}

int main(int argc, char **argv)
{
	static uint64_t mad[(sizeof(struct ib_user_mad) + MAD_SIZE) / 8];
	static char line[2 * SLOT];
	long methods[16 / sizeof(long)] = { 1 << METHOD_SEND };

	MUST(argc == 3);
	lid = strtol(argv[1], NULL, 0);
	qpn = strtol(argv[2], NULL, 0);
	setvbuf(stdin, NULL, _IONBF, 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	open_queue_pair();
	MUST((umad = umad_open_port(NULL, 0)) >= 0);
	MUST((agent = umad_register(umad, CLASS_CM, 2, 0, methods)) >= 0);
	printf("qpn %u\n", qp->qp_num);
	for (;;) {
		struct pollfd fds[] = { { 0, POLLIN, 0 }, { umad, POLLIN, 0 } };

		poll(fds, 2, 2);
		take_completion();
		if (fds[1].revents && umad_recv(umad, mad, &(int){ MAD_SIZE }, 0) >= 0)
			show("cm", umad_get_mad(mad), MAD_SIZE);
		if (fds[0].revents && !fgets(line, sizeof(line), stdin))
			return 0;
		if (fds[0].revents)
			obey(line, mad);
	}
}
