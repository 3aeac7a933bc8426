/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* ibv_modify_qp() and ibv_query_qp(). */
#include "hca/completer.h"
#include "hca/explain.h"
#include "hca/migration.h"
#include "hca/qp_attr.h"

static void store(struct qp *qp, const struct ibv_qp_attr *attr, unsigned mask)
{
	qp_store_attributes(qp, attr, mask);
	if (mask & IBV_QP_DEST_QPN)
		explain_note_peer(qp);
	if (mask & IBV_QP_RQ_PSN)
		qp->block->expected_psn = attr->rq_psn & PSN_MASK;
	if (mask & IBV_QP_SQ_PSN)
		qp->sq.psn = attr->sq_psn & PSN_MASK;
}

static void follow_up(struct qp *qp, const struct transition *transition)
{
	enum ibv_qp_state to = transition->to;
	struct sq *sq = &qp->sq;

	if (transition->from != to) {
		sq->draining = to == IBV_QPS_SQD;
		sq->drain_to = sq->tail;
		sq->report_drained = (transition->mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) &&
				     qp->attr.en_sqd_async_notify;
	}
	for (unsigned steps = 0; to == IBV_QPS_ERR && !qp_flush(qp);)
		backoff(&steps);
	qp->hca->transport->modified(qp, transition);
	if (to >= IBV_QPS_RTS)
		qp->hca->transport->run(qp);
}

/* Returns false, with qp->attr as it was, if a peer has changed the QP from @state_word. */
static bool commit(struct qp *qp, uint32_t state_word, const struct transition *transition)
{
	uint32_t migration = migration_after(state_word, transition);
	struct ibv_qp_attr before = qp->attr;

	/* The events of a migration are raised before their bits are cleared. */
	if (state_word & STATE_MIGRATION & STATE_EVENTS)
		qp->watch.check(&qp->watch);
	store(qp, transition->attr, transition->mask);
	if (!qp_publish(qp, state_word & (STATE_MASK | STATE_MIGRATION),
			transition->to | migration)) {
		qp->attr = before;
		return false;
	}
	qp->events_reported &= ~STATE_MIGRATION | (migration & STATE_MIGRATION_ERROR);
	/* migration_follow() then knows that STATE_MIGRATED is news, however soon it comes. */
	if (migration & STATE_REARM)
		qp->attr.path_mig_state = IBV_MIG_REARM;
	if (migration & STATE_MIGRATED) {
		migration_follow(qp);
		qp->watch.check(&qp->watch);
	}
	return true;
}

static int modify_locked(struct qp *qp, const struct ibv_qp_attr *attr, unsigned mask)
{
	struct transition transition;
	uint32_t state_word;

	/* Again, if a peer has meanwhile put the QP in ERR, armed it or migrated it. */
	do {
		state_word = migration_follow(qp);
		transition =
			(struct transition){ state_of(state_word), attr->qp_state, attr, mask };
		if (!(mask & IBV_QP_STATE))
			transition.to = transition.from;

		int err = hca_protocol(qp->hca)->check_transition(qp, &transition);

		if (err)
			return err;
		if (transition.to == IBV_QPS_RESET && (mask & IBV_QP_STATE))
			return qp_reset(qp);
	} while (!commit(qp, state_word, &transition));
	follow_up(qp, &transition);
	return 0;
}

int qp_modify_held(struct qp *qp, const struct ibv_qp_attr *attr, unsigned mask)
{
	spin_lock(&qp->sq.lock);
	/* An adapter has completed a failed WQE by now, so a flush must not hide it. */
	if (qp->sq.next != qp->sq.tail)
		qp->hca->transport->run(qp);

	int err = modify_locked(qp, attr, mask);

	spin_unlock(&qp->sq.lock);
	return err;
}

int qp_modify(struct qp *qp, const struct ibv_qp_attr *attr, unsigned mask)
{
	hca_catch_up(qp->hca, qp);
	pthread_mutex_lock(&qp->hca->lock);

	int err = qp_modify_held(qp, attr, mask);

	pthread_mutex_unlock(&qp->hca->lock);
	return err;
}

void qp_query(struct qp *qp, struct ibv_qp_attr *attr)
{
	spin_lock(&qp->sq.lock);
	migration_follow(qp);
	*attr = qp->attr;
	attr->qp_state = attr->cur_qp_state = qp_state(qp);
	attr->sq_draining = attr->qp_state == IBV_QPS_SQD && qp->sq.draining;
	attr->sq_psn = qp->hca->transport->next_psn(qp);
	attr->rq_psn = qp->block->expected_psn;
	spin_unlock(&qp->sq.lock);
}
