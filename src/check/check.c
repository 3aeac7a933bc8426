/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Puts the checker between an adapter and its transport. */
#include "check/check.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/process.h"
#include "check/cm_events.h"
#include "check/completions.h"
#include "check/failures.h"
#include "check/report.h"
#include "check/schedule.h"
#include "check/waits.h"
#include "transport/choose.h"

static const struct transport *inner(const struct qp *qp)
{
	return checked_hca_of(qp->hca)->inner;
}

static int checked_create(struct qp *qp)
{
	qp->checked =
		calloc(1, sizeof(*qp->checked) + (qp->sq.mask + 1) * sizeof(struct send_record));

	int err = qp->checked ? inner(qp)->create(qp) : -ENOMEM;

	if (err) {
		free(qp->checked);
		return err;
	}
	qp->checked->peer_depth = -1;
	receives_init(&qp->checked->rq);
	schedule_init_qp(qp);
	return 0;
}

static void checked_destroy(struct qp *qp)
{
	inner(qp)->destroy(qp);
	/* A poll that has found the QP before it was unlisted holds the lock. */
	checker_lock();
	checker_unlock();
	free(qp->checked);
}

static void checked_run(struct qp *qp)
{
	schedule_run(qp);
	failures_note_wait(qp);
}

static void checked_modified(struct qp *qp, const struct transition *transition)
{
	inner(qp)->modified(qp, transition);
	/* With an SRQ, IBV_EVENT_QP_LAST_WQE_REACHED says that the completions are there. */
	bool may_be_late = transition->from != IBV_QPS_ERR && !qp->srq;

	if (transition->to == IBV_QPS_ERR) {
		completions_note_flush(qp->send_cq, may_be_late);
		completions_note_flush(qp->recv_cq, may_be_late);
	}
	qp->checked->peer_depth = -1;
}

static bool checked_stop(struct qp *qp)
{
	if (!inner(qp)->stop(qp))
		return false;
	schedule_stop(qp);
	return true;
}

static void checked_reset(struct qp *qp)
{
	struct checked_qp *checked = qp->checked;

	if (inner(qp)->reset)
		inner(qp)->reset(qp);
	checker_lock();
	sends_forget(qp, checked->seen);
	receives_forget(qp);
	checked->forgotten = checked->reported = checked->seen = checked->unfenced = 0;
	checked->released = qp->sq.retired = 0;
	checker_unlock();
}

static void note_object(struct object *object)
{
	object->made_at = stack_here();
}

static void take_posted(struct qp *qp)
{
	uint32_t first = qp->checked->seen;

	if (first == qp->sq.tail)
		return;
	report_pulse();
	waits_note_progress();
	sends_record(qp);
	if (qp->hca->is_harsh)
		schedule_posted(qp, first);
}

static void take_failure(struct qp *qp, enum ibv_wc_status status)
{
	struct send_record *record = send_record(qp, qp->sq.next);

	failures_of_send(qp, status);
	schedule_settle(qp);
	qp->sq.owed -= record->is_owed;
	record->is_owed = false;
}

static void take_purged(const struct qp *qp, const struct ibv_wc *wc)
{
	checker_lock();

	struct receive_record *record = receives_find(qp, wc);

	/* The program has no more use for the message, and may well have freed its buffer. */
	if (record)
		record->claimant.freed_at = NULL;
	receives_complete(qp, wc);
	checker_unlock();
}

static void take_closed(struct hca *hca)
{
	checker_lock();
	if (checker.latest == checked_hca_of(hca))
		checker.latest = NULL;
	checker.adapters--;
	checker_unlock();
	free(checked_hca_of(hca));
}

static const struct observer observer = {
	.made = note_object,
	.ending = check_mr_deregistering,
	.unmapped = hazards_note_unmapping,
	.posted = take_posted,
	.set_back = failures_set_back,
	.failing = take_failure,
	.receive_failed = failures_of_receive,
	.receive_purged = take_purged,
	.closed = take_closed,
};

struct sparing {
	const struct check_settings *settings;
	uint64_t rules;
};

static int spare_for_library(struct dl_phdr_info *library, UNUSED size_t size, void *argument)
{
	struct sparing *sparing = argument;

	if (*library->dlpi_name)
		sparing->rules |=
			check_spared_rules(sparing->settings, basename(library->dlpi_name));
	return 0;
}

/* A library's mistake can hang any program that uses it. */
static uint64_t find_spared_rules(const struct check_settings *settings)
{
	char command[COMMAND_SIZE];

	process_read_command(PROCESS_SELF, command);

	struct sparing sparing = { settings, check_spared_rules(settings, command) };

	dl_iterate_phdr(spare_for_library, &sparing);
	return sparing.rules;
}

static void begin(const struct hca *hca)
{
	const struct subnet *subnet = &hca->client.subnet;
	const struct node *node = &subnet->nodes[hca->client.node];
	uint64_t spared = hca->is_harsh ? find_spared_rules(&hca->client.link.registry->check) : 0;

	checker_lock();
	checker.latest = checked_hca_of(hca);
	if (!checker.adapters++) {
		checker.is_strict = hca->options.strict;
		checker.settings = hca->client.link.registry->check;
		checker.spared = spared;
		checker.host_number = node->host;
		snprintf(checker.host, sizeof(checker.host), "%s", subnet->hosts[node->host].name);
		snprintf(checker.adapter, sizeof(checker.adapter), "%s", node->name);
	}
	checker_unlock();
	if (hca->is_harsh) {
		stacks_begin();
		claims_begin();
	}
}

int check_equip(struct hca *hca)
{
	hca->transport = transport_choose(&hca->client);
	if (!hca->client.link.registry->check.is_on && !hca->options.strict)
		return 0;

	struct checked_hca *checked = malloc(sizeof(*checked));

	if (!checked)
		return -ENOMEM;
	*checked = (struct checked_hca){ .transport = *hca->transport,
					 .inner = hca->transport,
					 .hca = hca,
					 .delays_tick.run = delays_tick,
					 .vigil_tick.run = waits_tick,
					 .cm_tick.run = cm_events_tick };
	list_init(&checked->delays_tick.link);
	list_init(&checked->vigil_tick.link);
	list_init(&checked->cm_tick.link);
	checked->transport.create = checked_create;
	checked->transport.destroy = checked_destroy;
	checked->transport.run = checked_run;
	checked->transport.run_fast = NULL;
	checked->transport.modified = checked_modified;
	checked->transport.stop = checked_stop;
	checked->transport.reset = checked_reset;
	hca->transport = &checked->transport;
	hca->observer = &observer;
	hca->is_harsh = hca->client.link.registry->check.is_on;
	begin(hca);
	hca->has_only_new_events = hca->is_harsh && !is_spared(RULE_LOST_WAKEUP);
	return 0;
}

void check_after_fork(void)
{
	checker_after_fork();
	stacks_after_fork();
	reports_after_fork();
	claims_after_fork();
	delays_after_fork();
}
