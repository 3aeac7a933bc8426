/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "path.h"

#include <fcntl.h>
#include <unistd.h>

#define WARM_UP_MESSAGES 12
#define WARM_UP_ID 0x3a43

const char *service_name(enum service service)
{
	static const char *const names[] = { "RC", "RC with an SRQ", "XRC", "UC", "UD" };

	return names[service];
}

bool is_reliable(enum service service)
{
	return service < BY_UC;
}

bool is_offered(enum service service)
{
	if (options.iwarp || service != BY_XRC)
		return !options.iwarp || service <= BY_SRQ;

	struct ibv_context *context = device_open();
	struct ibv_device_attr adapter;

	require(ibv_query_device(context, &adapter) == 0 && ibv_close_device(context) == 0);
	return adapter.device_cap_flags & IBV_DEVICE_XRC;
}

void end_replace_qp(struct end *end, struct ibv_qp_init_attr_ex init)
{
	end_destroy_qp(end);
	init.cap = end->cap;
	end->qp = ibv_create_qp_ex(end->context, &init);
	require(end->qp);
	end->self.qpn = end->qp->qp_num;
}

/* The file is one that all the test's processes have. */
struct ibv_xrcd *xrc_open_domain(struct end *end, bool shared)
{
	int fd = shared ? open("/proc/self/exe", O_RDONLY | O_CLOEXEC) : -1;
	struct ibv_xrcd *xrcd = ibv_open_xrcd(
		end->context,
		&(struct ibv_xrcd_init_attr){ IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, fd,
					      O_CREAT });

	require(xrcd);
	if (shared)
		close(fd);
	return xrcd;
}

static long become_xrc_target(struct end *end, void *argument)
{
	(void)argument;
	end_replace_qp(end, (struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_XRC_RECV,
							  .comp_mask = IBV_QP_INIT_ATTR_XRCD,
							  .xrcd = xrc_open_domain(end, true) });
	return 0;
}

static long make_xrc_queue(struct end *end, void *shared)
{
	uint32_t number;

	end->srq = ibv_create_srq_ex(
		end->context, &(struct ibv_srq_init_attr_ex){
				      .attr = { .max_wr = end->spec.depth, .max_sge = 1 },
				      .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
						   IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
				      .srq_type = IBV_SRQT_XRC,
				      .pd = end->pd,
				      .xrcd = xrc_open_domain(end, *(bool *)shared),
				      .cq = end->cq });
	require(end->srq);
	require_equal(ibv_get_srq_num(end->srq, &number), 0);
	return number;
}

uint32_t xrc_make_queue(struct end *end, bool is_shared)
{
	return end->self.srqn = end_call(end, make_xrc_queue, &is_shared, sizeof(is_shared));
}

static long become_xrc_sender(struct end *end, void *unused)
{
	(void)unused;
	end_replace_qp(end, (struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_XRC_SEND,
							  .send_cq = end->cq,
							  .pd = end->pd,
							  .comp_mask = IBV_QP_INIT_ATTR_PD });
	return 0;
}

void xrc_connect(struct end *sender, struct end *target)
{
	end_call(sender, become_xrc_sender, NULL, 0);
	end_call(target, become_xrc_target, NULL, 0);
	ends_connect(sender, target);
}

/* Returns the number of the queue pair that the receiver's completions name. */
static uint32_t connect_to_queue(struct end *sender, const struct end *receiver)
{
	struct end *target = end_open(receiver->owner, .bytes = KIB);

	xrc_connect(sender, target);
	sender->remote = receiver->self;
	return target->self.qpn;
}

struct path path_open_spec(enum service service, struct peer *from, struct peer *to,
			   struct end_spec spec)
{
	struct path path = { .service = service };

	if (!is_reliable(service))
		spec.type = service == BY_UC ? IBV_QPT_UC : IBV_QPT_UD;
	path.sender = end_open_spec(from, spec);
	if (service == BY_SRQ)
		spec.srq_depth = path.sender->spec.depth;
	path.receiver = end_open_spec(to, spec);
	if (service == BY_XRC) {
		xrc_make_queue(path.receiver, true);
		path.receiver->self.qpn = connect_to_queue(path.sender, path.receiver);
	} else {
		ends_connect(path.sender, path.receiver);
	}
	return path;
}

struct path path_join(struct path path, struct peer *from)
{
	struct end *first = path.receiver;
	struct end_spec spec = first->spec;

	spec.beside = first;
	path.sender = end_open_spec(from, path.sender->spec);
	if (path.service == BY_XRC) {
		connect_to_queue(path.sender, first);
	} else if (path.service == BY_UD) {
		end_aim(path.sender, first);
		end_advance(path.sender, IBV_QPS_RTS);
	} else {
		struct end *second = end_open_spec(first->owner, spec);

		ends_connect(path.sender, second);
		path.sender->remote = first->self;
		path.receiver = first->srq ? first : second;
	}
	return path;
}

static struct end *open_beside(const struct end *end)
{
	struct end_spec spec = end->spec;

	spec.beside = end;
	spec.has_own_cq = true;
	return end_open_spec(end->owner, spec);
}

struct pair pair_beside(struct pair pair)
{
	struct end *near = open_beside(pair.near);

	return pair_connect((struct pair){ near, open_beside(pair.far) });
}

void pair_close(struct pair pair)
{
	end_close(pair.far);
	end_close(pair.near);
}

/* The pauses let the receiver find its queue empty, even if the two share a processor. */
static long send_slowly(struct end *end, void *count)
{
	for (int n = 0; n < *(int *)count; n++) {
		pause_for(US);
		post(end, IBV_WR_SEND, .id = WARM_UP_ID, .at = end->spec.bytes - WARM_UP_ROOM,
		     .length = 8);
		expect_success(end, WARM_UP_ID);
	}
	return 0;
}

static long poll_busily(struct end *end, void *count)
{
	for (int n = 0; n < *(int *)count; n++)
		expect_success(end, WARM_UP_ID);
	return 0;
}

static long post_warm_up_receives(struct end *end, void *count)
{
	for (int n = 0; n < *(int *)count; n++)
		receive(end, .id = WARM_UP_ID, .at = end->spec.bytes - WARM_UP_ROOM,
			.length = WARM_UP_ROOM);
	return 0;
}

void warm_up(struct end *sender, struct end *receiver)
{
	int count = WARM_UP_MESSAGES;

	end_call(receiver, post_warm_up_receives, &count, sizeof(count));
	if (receiver->owner) {
		end_begin(receiver, poll_busily, &count, sizeof(count));
		end_call(sender, send_slowly, &count, sizeof(count));
		end_finish(receiver, &count, sizeof(count));
	} else if (sender->owner) {
		end_begin(sender, send_slowly, &count, sizeof(count));
		poll_busily(receiver, &count);
		end_finish(sender, &count, sizeof(count));
	} else {
		for (int one = 1; count; count--) {
			require_equal(ibv_poll_cq(receiver->cq, 1, &(struct ibv_wc){ 0 }), 0);
			send_slowly(sender, &one);
			poll_busily(receiver, &one);
		}
	}
}
