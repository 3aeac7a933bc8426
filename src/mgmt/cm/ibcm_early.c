/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Requests that come before their listener.
 *
 * Some programs, perftest among them, tell their peer of a port and only then listen on it. With
 * adapters they get away with that, because the peer has a processor of its own and has to ask for
 * a route first. Here it can overtake them, so a request is tried again for a moment.
 */
#include "mgmt/cm/ibcm_private.h"

#include <stdlib.h>

#define EARLY_MAX 256
#define EARLY_INTERVAL (5 * MSEC)
#define EARLY_TRIES 20

struct early {
	struct list link;
	struct ibcm *ibcm;
	struct mad *req;
	struct timer timer;
	unsigned tries;
};

static void early_free(struct early *early)
{
	timer_stop(&early->ibcm->mgmt->timers, &early->timer);
	early->ibcm->early_count--;
	list_remove(&early->link);
	mad_put(early->req);
	free(early);
}

static void try_again(struct timer *timer)
{
	struct early *early = container_of(timer, struct early, timer);
	int reason = req_take(early->ibcm, early->req);

	if (reason == REJ_INVALID_SERVICE_ID && ++early->tries < EARLY_TRIES) {
		timer_start(&early->ibcm->mgmt->timers, timer, EARLY_INTERVAL);
		return;
	}
	if (reason)
		stray_reject(early->ibcm, early->req, reason);
	early_free(early);
}

bool early_keep(struct ibcm *ibcm, const struct mad *mad)
{
	struct early *early = ibcm->early_count < EARLY_MAX ? malloc(sizeof(*early)) : NULL;
	struct mad *copy = early ? mad_copy(mad) : NULL;

	if (!copy) {
		free(early);
		return false;
	}
	*early = (struct early){ .ibcm = ibcm, .req = copy, .timer.expired = try_again };
	list_append(&ibcm->early, &early->link);
	ibcm->early_count++;
	timer_start(&ibcm->mgmt->timers, &early->timer, EARLY_INTERVAL);
	return true;
}

void early_fini(struct ibcm *ibcm)
{
	list_for_each(struct early, early, &ibcm->early, link)
		early_free(early);
}
