/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hca/shared_qp.h"

#include <errno.h>
#include <string.h>

#include "hca/xrc.h"
#include "responder/target.h"

#define TRIES 8 /* at a QP that keeps changing */

/* Undoes write_qpc(), for the attributes that an XRC_RECV QP has. */
static void read_attributes(const struct target *owned, struct ibv_qp_attr *attr)
{
	const struct port *ports = owned->peer->local->subnet.ports;
	const struct qpc *qpc = &owned->qpc;

	*attr = (struct ibv_qp_attr){
		.qp_state = state_of(owned->state_word),
		.cur_qp_state = state_of(owned->state_word),
		.path_mtu = qpc->mtu,
		.path_mig_state = migration_of(owned->state_word),
		.rq_psn = owned->block->expected_psn,
		.dest_qp_num = qpc->dest_qpn,
		.qp_access_flags = qpc->access,
		.cap = attr->cap,
		.ah_attr = qpc->sender.address,
		.alt_ah_attr = qpc->alternate.address,
		.pkey_index = qpc->pkey_index,
		.alt_pkey_index = qpc->alternate.pkey_index,
		.max_dest_rd_atomic = qpc->max_dest_rd_atomic,
		.min_rnr_timer = qpc->min_rnr_timer,
		.port_num = qpc->port == NO_PORT ? 0 : ports[qpc->port].number,
		.timeout = qpc->sender.timeout,
		.alt_port_num = qpc->alternate.address.port_num,
		.alt_timeout = qpc->alternate.timeout,
	};
}

static void become_owner(struct qp *qp, const struct target *owned)
{
	struct hca *hca = qp->hca;
	uint32_t own_number = qp->qpn;

	spin_lock(&qp->sq.lock);
	read_attributes(owned, &qp->attr);
	cq_lock(qp->recv_cq);
	hca->qps[own_number % QPS_MAX] = NULL;
	qp->qpn = qp->follows;
	qp->generation = owned->qpc.generation;
	hca->qps[qp->qpn % QPS_MAX] = qp;
	cq_unlock(qp->recv_cq, NEWS_NONE);
	spin_unlock(&qp->sq.lock);
	qp->follows = 0;
	list_remove(&qp->follower_link);
	qp_free_number(hca, own_number);
	object_show_held(&qp->object, (struct listed){ .qp.qpn = qp->qpn });
}

/*
 * Opens the QP that a follower stands for, and takes its news in. The follower may thereby become
 * the owner. Returns as target_open() does. The caller holds hca.lock.
 */
static int catch_up(struct qp *qp, struct target *owned)
{
	struct client *local = &qp->hca->client;
	int err = -EAGAIN;

	for (unsigned tries = 0; err == -EAGAIN && tries < TRIES; tries++)
		err = target_open(owned, local, local->node, qp->follows);
	if (err)
		return err;
	if (qp->followed_generation && qp->followed_generation != owned->qpc.generation)
		qp->events_reported = 0;
	qp->followed_generation = owned->qpc.generation;
	qp->events_reported &= owned->state_word;
	qp_raise_events(qp, owned->state_word);
	if (owned->peer == local->self && owned->ref == qp->ref)
		become_owner(qp, owned);
	return 0;
}

static void take_news(struct qp *qp)
{
	struct target owned;

	if (!catch_up(qp, &owned))
		target_close(&owned);
}

/* Returns 0 and the owner's QP; -EALREADY if @qp is that; or another -errno. */
static int find_owned(struct qp *qp, struct target *owned)
{
	struct hca *hca = qp->hca;
	int err = -EAGAIN;

	for (unsigned steps = 0; err == -EAGAIN && !hca->client.fatal; backoff(&steps)) {
		pthread_mutex_lock(&hca->lock);
		err = qp->follows ? catch_up(qp, owned) : -EALREADY;
		if (!err && !qp->follows) {
			target_close(owned);
			err = -EALREADY;
		}
		pthread_mutex_unlock(&hca->lock);
	}
	return err;
}

int shared_qp_follow(struct qp *qp, uint32_t qpn)
{
	struct hca *hca = qp->hca;
	struct ipc_request request = { .op = IPC_QP_FOLLOW,
				       .follow = { qp->qpn, qpn, qp->xrcd->number } };

	pthread_mutex_lock(&hca->lock);

	hca->has_followed = true;

	int64_t events = link_call(&hca->client.link, request, NULL, NULL);

	if (events >= 0) {
		qp->follows = qpn;
		qp->events_reported = events;
		list_append(&hca->followers, &qp->follower_link);
		take_news(qp);
	}
	pthread_mutex_unlock(&hca->lock);
	if (events == -ENOENT)
		return hca_refuse(hca, EINVAL, "the XRC domain has no XRC_RECV QP %#x", qpn);
	return MIN(events, 0);
}

void shared_qp_query(struct qp *qp, struct ibv_qp_attr *attr)
{
	struct target owned;
	bool is_follower = qp->follows && !find_owned(qp, &owned);

	qp_query(qp, attr);
	if (is_follower) {
		read_attributes(&owned, attr);
		target_close(&owned);
	}
}

/* ---- Errands ---- */

static uint64_t errand_word(uint32_t client, enum errand_state state)
{
	return (uint64_t)client << 32 | state;
}

static bool errand_claim(struct client *local, struct qp_errand *errand)
{
	uint64_t seen = errand->word;

	if (seen && ((uint32_t)seen == ERRAND_ASKED || !client_is_gone(local, seen >> 32)))
		return false;
	return atomic_compare_exchange_strong(&errand->word, &seen,
					      errand_word(local->id, ERRAND_CLAIMED));
}

/* Gives -ESRCH if @owner no longer has the QP. It waits while the owner is stopped. */
static int ask_to_modify(struct peer *owner, uint32_t qpn, const struct ibv_qp_attr *attr,
			 unsigned mask)
{
	struct client *local = owner->local;
	struct qp_errand *errand = &owner->head->qp_errand;
	unsigned steps = 0;

	for (; !errand_claim(local, errand); backoff(&steps))
		if (!peer_is_alive(owner))
			return -ESRCH;
	errand->qpn = qpn;
	errand->mask = mask;
	errand->attr = *attr;
	errand->word = errand_word(local->id, ERRAND_ASKED);
	client_wake(local, owner->id);
	for (; errand->word != errand_word(local->id, ERRAND_ANSWERED); backoff(&steps))
		if (!peer_is_alive(owner))
			return -ESRCH;

	int result = errand->result;

	/* The arena is emptied when its owner has gone, so the result counts only if this holds. */
	if (atomic_exchange(&errand->word, 0) != errand_word(local->id, ERRAND_ANSWERED))
		return -ESRCH;
	return result;
}

/* An owner may die between carrying an errand out and our reading its answer. */
static bool has_moved(struct qp *qp, enum ibv_qp_state from, const struct ibv_qp_attr *wanted,
		      unsigned mask)
{
	struct ibv_qp_attr now;

	shared_qp_query(qp, &now);
	return (mask & IBV_QP_STATE) && now.qp_state == wanted->qp_state && now.qp_state != from;
}

int shared_qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, unsigned mask)
{
	struct target owned;
	int err = -EALREADY;

	while (qp->follows && !(err = find_owned(qp, &owned))) {
		uint32_t qpn = owned.qpc.qpn;
		pid_t owner = owned.peer->entry->pid;

		err = ask_to_modify(owned.peer, qpn, attr, mask);
		target_close(&owned);
		if (!err ||
		    (err == -ESRCH && has_moved(qp, state_of(owned.state_word), attr, mask)))
			return 0;
		if (err != -ESRCH)
			return hca_refuse(qp->hca, -err,
					  "QP %#x: its owner, process %d, has refused the "
					  "modification; `softib status` says why",
					  qpn, owner);
		err = -EALREADY;
	}
	if (err != -EALREADY)
		return hca_refuse(qp->hca, EIO, "the QP's owner cannot be reached: %s",
				  qp->hca->client.fatal ?: strerror(-err));
	return qp_modify(qp, attr, mask);
}

static void run_errand(struct hca *hca, struct qp_errand *errand)
{
	struct ibv_qp_attr attr = errand->attr;
	struct qp *qp = qp_find(hca, errand->qpn);

	errand->result = qp ? qp_modify_held(qp, &attr, errand->mask) : -ESRCH;
	errand->word = errand_word(errand->word >> 32, ERRAND_ANSWERED);
}

void shared_qps_serve(struct hca *hca)
{
	struct qp_errand *errand = &hca->client.self->head->qp_errand;
	bool is_asked = (uint32_t)errand->word == ERRAND_ASKED;

	if (!is_asked && !hca->has_followed)
		return;
	pthread_mutex_lock(&hca->lock);
	list_for_each(struct qp, qp, &hca->followers, follower_link)
		take_news(qp);
	if (is_asked)
		run_errand(hca, errand);
	pthread_mutex_unlock(&hca->lock);
}
