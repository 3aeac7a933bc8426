/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The calls that rdma-core 65 has and 44 lacks. test_current_releases.py builds this against that
 * release, and runs it on node1 with the name of one check.
 */
#include <rdma/rdma_cma.h>

#ifdef RAI_SA /* The linter may have older headers. */
#include <arpa/inet.h>
#include <infiniband/ib.h>
#include <infiniband/umad.h>
#include <infiniband/umad_sa.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define check(condition) \
	((condition) ? (void)0 : (printf("line %d: %s: %m\n", __LINE__, #condition), exit(1)))

#define PORT 7471
#define SERVICE_ID (RDMA_IB_PS_IB | PORT)

static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_port_attr port;
static union ibv_gid gid;
static struct rdma_event_channel *channel;

static struct ibv_qp_init_attr qp_template(void)
{
	struct ibv_cq *cq = ibv_create_cq(context, 8, NULL, NULL, 0);

	check(cq);
	return (struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .cap = { 4, 4, 1, 1 }, .qp_type = IBV_QPT_RC
	};
}

static void flags(void)
{
	struct ibv_parent_domain_init_attr parent = {
		.pd = pd, .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC
	};
	int flush = IBV_ACCESS_FLUSH_GLOBAL | IBV_ACCESS_FLUSH_PERSISTENT;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = 1,
				    .qp_access_flags = flush };
	struct ibv_qp_init_attr init = qp_template();
	struct ibv_pd *domain = ibv_alloc_parent_domain(context, &parent);
	struct ibv_qp *qp = domain ? ibv_create_qp(domain, &init) : NULL;

	check(qp);
	check(!ibv_modify_qp(qp, &attr,
			     IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS));
	check(!ibv_reg_mr(pd, &attr, sizeof(attr), flush) && errno == EOPNOTSUPP);
}

static void speed(void)
{
	uint64_t hundreds_of_mbps = 0;

	check(!ibv_query_port_speed(context, 1, &hundreds_of_mbps) && hundreds_of_mbps == 1000);
	check(ibv_query_port_speed(context, 2, &hundreds_of_mbps) == EINVAL);
}

static struct rdma_cm_id *new_id(enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	check(!rdma_create_id(channel, &id, NULL, space));
	return id;
}

static struct rdma_cm_event expect(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event, copy;

	check(!rdma_get_cm_event(channel, &event));
	copy = *event;
	check(!rdma_ack_cm_event(event));
	if (copy.event != type)
		printf("%s, with status %d\n", rdma_event_str(copy.event), copy.status);
	check(copy.event == type);
	return copy;
}

/* @client has its destination, where this process listens. */
static void establish(struct rdma_cm_id *client)
{
	struct rdma_conn_param parameters = { 0 };
	struct ibv_qp_init_attr init;

	check(!rdma_resolve_route(client, 5000));
	expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
	context = client->verbs;
	init = qp_template();
	check(!rdma_create_qp(client, NULL, &init) && !rdma_connect(client, &parameters));

	struct rdma_cm_id *server = expect(RDMA_CM_EVENT_CONNECT_REQUEST).id;

	check(!rdma_create_qp(server, NULL, &init) && !rdma_accept(server, &parameters));
	expect(RDMA_CM_EVENT_ESTABLISHED);
	expect(RDMA_CM_EVENT_ESTABLISHED);
}

/* Also finds the listener by its host's name. */
static struct rdma_cm_id *connected_client(void)
{
	struct sockaddr_in any = { .sin_family = AF_INET, .sin_port = htons(PORT) };
	struct rdma_cm_id *listener = new_id(RDMA_PS_TCP), *client = new_id(RDMA_PS_TCP);
	struct rdma_addrinfo hints = { .ai_port_space = RDMA_PS_TCP, .ai_flags = RAI_DNS }, *found;

	check(!rdma_bind_addr(listener, (struct sockaddr *)&any) && !rdma_listen(listener, 1));
	check(!rdma_resolve_addrinfo(client, "node1", "7471", &hints));
	expect(RDMA_CM_EVENT_ADDRINFO_RESOLVED);
	check(!rdma_query_addrinfo(client, &found));
	check(!rdma_resolve_addr(client, NULL, found->ai_dst_addr, 5000));
	expect(RDMA_CM_EVENT_ADDR_RESOLVED);
	establish(client);
	return client;
}

static void regions(void)
{
	struct rdma_cm_id *client = connected_client();
	struct ibv_buf *buf;
	char *bytes = ibv_alloc_buf(client->pd, 8192, &buf);
	struct ibv_mr_init_attr attr = { .length = 4096,
					 .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
					 .comp_mask = IBV_REG_MR_MASK_ADDR,
					 .iova = 1 << 20,
					 .addr = bytes,
					 .buf = buf };
	struct ibv_mr *from = ibv_reg_mr_ex(client->pd, &attr);

	attr.addr = bytes + 4096;
	attr.comp_mask |= IBV_REG_MR_MASK_IOVA | IBV_REG_MR_MASK_BUF;

	struct ibv_mr *to = ibv_reg_mr_ex(client->pd, &attr);

	check(from && to && to->addr == attr.addr && to->length == attr.length);

	struct ibv_send_wr wr = { .sg_list = &(struct ibv_sge){ (uintptr_t)bytes, 6, from->lkey },
				  .num_sge = 1,
				  .opcode = IBV_WR_RDMA_WRITE,
				  .send_flags = IBV_SEND_SIGNALED,
				  .wr.rdma = { attr.iova + 8, to->rkey } },
			   *bad;
	struct ibv_wc wc;

	memcpy(bytes, "hello", 6);
	check(!ibv_post_send(client->qp, &wr, &bad));
	while (!ibv_poll_cq(client->qp->send_cq, 1, &wc))
		;
	check(wc.status == IBV_WC_SUCCESS && !strcmp(bytes + 4096 + 8, "hello"));

	attr.length++;
	check(!ibv_reg_mr_ex(client->pd, &attr) && errno == EINVAL);
	attr.comp_mask = IBV_REG_MR_MASK_ADDR | IBV_REG_MR_MASK_FD;
	check(!ibv_reg_mr_ex(client->pd, &attr) && errno == EINVAL);
	attr.comp_mask = IBV_REG_MR_MASK_IOVA;
	check(!ibv_reg_mr_ex(client->pd, &attr) && errno == EINVAL);

	attr.fd = memfd_create("region", 0);
	attr.fd_offset = 8192;
	check(!ftruncate(attr.fd, 16384));
	attr.comp_mask = IBV_REG_MR_MASK_FD | IBV_REG_MR_MASK_FD_OFFSET;
	check(!ibv_reg_mr_ex(client->pd, &attr) && errno == EINVAL);
	attr.comp_mask |= IBV_REG_MR_MASK_IOVA;
	to = ibv_reg_mr_ex(client->pd, &attr);
	check(to);
	wr.wr.rdma.rkey = to->rkey;
	check(!ibv_post_send(client->qp, &wr, &bad));
	while (!ibv_poll_cq(client->qp->send_cq, 1, &wc))
		;
	check(wc.status == IBV_WC_SUCCESS);
	check(pread(attr.fd, bytes + 100, 6, 8192 + 8) == 6 && !strcmp(bytes + 100, "hello"));
}

static void events(void)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_UDP);
	const uint64_t argument = 0x0123456789abcdef;

	for (int i = 0; i < 2; i++)
		check(!rdma_write_cm_event(id, RDMA_CM_EVENT_USER, -i, argument + i));
	for (int i = 0; i < 2; i++) {
		struct rdma_cm_event event = expect(RDMA_CM_EVENT_USER);

		check(event.id == id && event.status == -i && event.param.arg == argument + i);
	}
	check(rdma_write_cm_event(id, RDMA_CM_EVENT_ESTABLISHED, 0, 0) && errno == EINVAL);
	check(!rdma_write_cm_event(id, RDMA_CM_EVENT_USER, 0, 0) && !rdma_destroy_id(id));
}

/* Sets or deletes the record of a service on this port, and returns the administrator's status. */
static int advertise(uint8_t method, uint64_t id, const char *name, uint32_t lease)
{
	struct {
		__be64 id;
		union ibv_gid gid;
		__be16 pkey, reserved;
		__be32 lease;
		char key[16], name[64];
	} record = { htobe64(id), gid, 0xffff, 0, htobe32(lease), "", "" };
	int fd = umad_open_port(NULL, 0), length = sizeof(struct umad_sa_packet);
	int agent = umad_register(fd, UMAD_CLASS_SUBN_ADM, UMAD_SA_CLASS_VERSION, 1, NULL);
	void *umad = calloc(1, umad_size() + length);
	struct umad_sa_packet *mad = umad_get_mad(umad);

	mad->mad_hdr = (struct umad_hdr){ .base_version = UMAD_BASE_VERSION,
					  .mgmt_class = UMAD_CLASS_SUBN_ADM,
					  .class_version = UMAD_SA_CLASS_VERSION,
					  .method = method,
					  .tid = htobe64(1),
					  .attr_id = htobe16(UMAD_SA_ATTR_SERVICE_REC) };
	mad->comp_mask = htobe64(0x57); /* the id, GID, P_Key, lease and name */
	snprintf(record.name, sizeof(record.name), "%s", name);
	memcpy(mad->data, &record, sizeof(record));
	umad_set_addr(umad, port.sm_lid, 1, 0, UMAD_QKEY);
	check(agent >= 0 && !umad_send(fd, agent, umad, length, 5000, 3));
	check(umad_recv(fd, umad, &length, -1) >= 0 && !umad_status(umad) && !umad_close_port(fd));
	return be16toh(mad->mad_hdr.status);
}

static struct rdma_cm_id *bound_to_gid(uint16_t number)
{
	struct sockaddr_ib address = { .sib_family = AF_IB,
				       .sib_pkey = 0xffff,
				       .sib_sid = htobe64(RDMA_IB_PS_IB | number),
				       .sib_sid_mask = UINT64_MAX };
	struct rdma_cm_id *id;

	memcpy(address.sib_addr.sib_raw, gid.raw, sizeof(gid.raw));
	check(!rdma_create_id(channel, &id, NULL, RDMA_PS_IB));
	check(!rdma_bind_addr(id, (struct sockaddr *)&address));
	return id;
}

/* Returns how many records @id has found. */
static int find(struct rdma_cm_id *id, const char *service)
{
	struct rdma_addrinfo *found;
	struct rdma_cm_event *event;
	int count = 0;

	check(!rdma_resolve_addrinfo(id, NULL, service,
				     &(struct rdma_addrinfo){ .ai_flags = RAI_SA }));
	check(!rdma_get_cm_event(channel, &event));

	enum rdma_cm_event_type type = event->event;

	check(!rdma_ack_cm_event(event));
	if (type == RDMA_CM_EVENT_ADDRINFO_ERROR)
		return 0;
	check(type == RDMA_CM_EVENT_ADDRINFO_RESOLVED && !rdma_query_addrinfo(id, &found));
	for (; found; found = found->ai_next, count++)
		check(!memcmp(((struct sockaddr_ib *)found->ai_dst_addr)->sib_addr.sib_raw, gid.raw,
			      sizeof(gid.raw)));
	return count;
}

static void services(void)
{
	struct rdma_cm_id *client = bound_to_gid(0);
	char number[32];

	check(!rdma_listen(bound_to_gid(PORT), 1));
	check(find(client, "echo") == 0);
	check(!advertise(UMAD_METHOD_SET, SERVICE_ID, "echo", UINT32_MAX));
	for (uint64_t id = 1; id <= 3; id++)
		check(!advertise(UMAD_METHOD_SET, id, "many", UINT32_MAX));
	check(find(client, "echo") == 1);
	establish(client);

	snprintf(number, sizeof(number), "%llu", (unsigned long long)SERVICE_ID);
	check(find(bound_to_gid(0), number) == 1);
	check(find(bound_to_gid(0), "many") == 3);
	check(!advertise(UMAD_SA_METHOD_DELETE, 2, "many", UINT32_MAX));
	check(advertise(UMAD_SA_METHOD_DELETE, 2, "many", UINT32_MAX));
	check(find(bound_to_gid(0), "many") == 2);

	check(!advertise(UMAD_METHOD_SET, 4, "brief", 1));
	while (find(bound_to_gid(0), "brief"))
		usleep(100000);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} checks[] = { { "flags", flags },
		       { "speed", speed },
		       { "regions", regions },
		       { "events", events },
		       { "services", services } };
	struct ibv_device **list = ibv_get_device_list(NULL);

	check(list && *list && (context = ibv_open_device(*list)) && (pd = ibv_alloc_pd(context)));
	check(!ibv_query_port(context, 1, &port) && !ibv_query_gid(context, 1, 0, &gid));
	check(channel = rdma_create_event_channel());
	for (size_t i = 0; argc == 2 && i < sizeof(checks) / sizeof(*checks); i++) {
		if (!strcmp(argv[1], checks[i].name)) {
			checks[i].run();
			return 0;
		}
	}
	return 2;
}
#endif
