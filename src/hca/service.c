/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hca/service.h"

#include <poll.h>
#include <sched.h>

#include "base/clock.h"
#include "base/sys.h"
#include "hca/failure.h"
#include "hca/idle.h"
#include "hca/injection.h"
#include "hca/shared_qp.h"
#include "hca/sharing.h"
#include "memory/move.h"

#define TIME_SLICE (100 * USEC)

static void raise_port_events(struct hca *hca)
{
	const struct node *node = &hca->client.subnet.nodes[hca->client.node];
	uint32_t count = load_acquire(&node->event_count), *seen = &hca->service.port_events;

	if (count == *seen)
		return;
	/* A process that was stopped for long gets the latest. */
	*seen = count - MIN(count - *seen, NODE_EVENTS);
	pthread_mutex_lock(&hca->lock);
	for (; *seen != count; ++*seen) {
		struct port_event event = node->events[*seen % NODE_EVENTS];

		list_for_each(struct context, context, &hca->contexts, link)
			context_raise(context, event.type, NULL, event.port);
	}
	pthread_mutex_unlock(&hca->lock);
}

static void answer_doorbell(struct hca *hca)
{
	uint64_t count;

	syscall(SYS_read, hca->client.doorbell, &count, sizeof(count));
	idle_serve_peers(hca, true);

	uint64_t buckets = atomic_exchange(&hca->client.self->head->attention, 0);
	uint32_t departures = hca->client.link.registry->departures;
	bool has_departures = departures != hca->service.departures;

	if (has_departures) {
		/* The client may have died between changing something and telling us. */
		hca->service.departures = departures;
		buckets = UINT64_MAX;
		peers_sweep(&hca->client);
	}
	sharing_reap_mrs(hca, has_departures);
	shared_qps_serve(hca);
	if (client_is_disassociated(&hca->client) && !hca->service.has_seen_removal) {
		hca->service.has_seen_removal = true;
		hca_disassociate(hca);
	}
	raise_port_events(hca);
	injection_obey(hca);
	schedule_run_watches(hca, buckets);
}

/* From Linux 6.12, a short slice lets a thread that wakes preempt one that is spinning. */
static void shorten_slice(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attr = { 0 };

	if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) || attr.policy != SCHED_OTHER)
		return;
	attr.runtime = TIME_SLICE;
	syscall(SYS_sched_setattr, 0, &attr, 0);
}

static void service_main(void *arg)
{
	struct hca *hca = arg;
	struct service *service = &hca->service;
	struct pollfd fds[] = { { hca->client.doorbell, POLLIN, 0 },
				{ hca->client.link.sock, POLLRDHUP, 0 } };

	pthread_setname_np(pthread_self(), "softib");
	shorten_slice();
	faults_unblock();
	hca->client.self->head->tid = syscall(SYS_gettid);
	client_hold_life(&hca->client);
	move_thread_begins();
	sem_post(&service->started);

	while (!service->stopping) {
		bool lingers = linger_run(hca);
		uint64_t tick_at = schedule_run_ticks(hca);
		uint64_t retry_at = schedule_run_stalls(&hca->schedule, fds[0].revents);
		uint64_t next = lingers ? 0 : MIN(tick_at, retry_at), now = clock_now();
		struct timespec wait = to_timespec(next > now ? next - now : 0);

		move_thread_sleeps();
		ppoll(fds, ARRAY_SIZE(fds), next == NEVER ? NULL : &wait, NULL);
		move_thread_wakes();
		if (fds[0].revents & POLLNVAL) /* The program has closed our descriptors. */
			break;
		if (fds[0].revents)
			answer_doorbell(hca);
		if (fds[1].revents) {
			fds[1].fd = -1;
			hca_fail(hca, "the fabric has gone");
		}
	}
	move_thread_ends();
}

int service_start(struct hca *hca)
{
	struct service *service = &hca->service;
	int cancel;

	service->port_events = hca->client.subnet.nodes[hca->client.node].event_count;
	service->orders = hca->client.link.registry->faults.orders_made;
	sem_init(&service->started, 0, 0);
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);

	int err = thread_start(&service->thread, service_main, hca);

	while (!err && sem_wait(&service->started))
		;
	pthread_setcancelstate(cancel, NULL);
	return err;
}

void service_stop(struct hca *hca)
{
	hca->service.stopping = true;
	eventfd_raise(hca->client.doorbell);
	thread_join(&hca->service.thread);
}
