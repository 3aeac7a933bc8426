/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hca/mw.h"

#include <errno.h>

#include "hca/qp.h"
#include "memory/foreign.h"
#include "memory/window.h"

#define WINDOW_RIGHTS (IBV_ACCESS_REMOTE_READ | ACCESS_NEEDS_LOCAL_WRITE)
/* Programs often pass an MR's flags, and adapters ignore the local ones among them. */
#define WINDOW_FLAGS_KNOWN                                                                     \
	(WINDOW_RIGHTS | IBV_ACCESS_ZERO_BASED | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | \
	 IBV_ACCESS_OPTIONAL_RANGE)

/* The MW is not BOUND or REVOKED, so no peer changes its word. */
static void publish(const struct mw *mw, uint32_t key, enum window_state state)
{
	union window_word next = { .key = key, .state = state, .type = mw->type };

	next.version = window_read(mw->entry).version + 1;
	/* Pairs with window_read(): the entry is written before it is seen. */
	store_release(&mw->entry->word, next.word);
}

static int give_key(struct mw *mw, struct hca *hca)
{
	mw->key = foreign_alloc_key(hca->client.self, &hca->window_keys);
	if (!mw->key)
		return hca_refuse(hca, ENOMEM, "the adapter has no more keys");
	hca->client.self->head->windows_end = hca->window_keys.used;
	mw->entry = window_find(hca->client.self, mw->key);
	mw->entry->region = (struct region){ .pd = mw->pd->number };
	publish(mw, mw->key, WINDOW_FREE);

	spin_lock(&hca->windows_lock);
	key_entry(&hca->window_keys, mw->key)->owner = &mw->object;
	spin_unlock(&hca->windows_lock);
	object_use(&mw->pd->object, 1);
	return 0;
}

int mw_init(struct mw *mw, struct pd *pd, enum ibv_mw_type type)
{
	struct hca *hca = pd_hca(pd);

	if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
		return hca_refuse(hca, EINVAL, "an MW is of type 1 or 2, not %u", type);
	*mw = (struct mw){ .pd = pd, .type = type };
	list_init(&mw->mr_link);

	pthread_mutex_lock(&hca->lock);
	int err = object_add(&mw->object, pd->object.context, OBJECT_MW);
	if (!err && (err = give_key(mw, hca)))
		object_remove(&mw->object);
	pthread_mutex_unlock(&hca->lock);
	return err;
}

static void await_drained(const struct hca *hca, struct window_entry *entry)
{
	for (unsigned steps = 0; !window_drain(hca->client.self, entry);)
		backoff(&steps);
}

void mw_fini(struct mw *mw)
{
	struct hca *hca = pd_hca(mw->pd);

	pthread_mutex_lock(&hca->lock);
	spin_lock(&hca->windows_lock);
	key_entry(&hca->window_keys, mw->key)->owner = NULL;
	list_remove(&mw->mr_link);
	spin_unlock(&hca->windows_lock);

	window_revoke(mw->entry, window_read(mw->entry));
	await_drained(hca, mw->entry);
	publish(mw, 0, WINDOW_UNALLOCATED);

	key_free(&hca->window_keys, mw->key);
	object_use(&mw->pd->object, -1);
	object_remove(&mw->object);
	pthread_mutex_unlock(&hca->lock);
}

/* Takes the FREE MWs off the MR's list, and returns the entry of one that is not. */
static struct window_entry *shed_windows(struct hca *hca, struct mr *mr)
{
	struct window_entry *left = NULL;

	spin_lock(&hca->windows_lock);
	for (struct mw *mw; !left && (mw = list_first(&mr->windows, struct mw, mr_link));) {
		if (window_read(mw->entry).state == WINDOW_REVOKED)
			left = mw->entry;
		else
			list_remove(&mw->mr_link);
	}
	spin_unlock(&hca->windows_lock);
	return left;
}

int mw_close_region(struct mr *mr)
{
	struct hca *hca = pd_hca(mr->pd);
	unsigned bound = 0;

	spin_lock(&hca->windows_lock);
	list_for_each(struct mw, mw, &mr->windows, mr_link)
		bound += window_read(mw->entry).state == WINDOW_BOUND;
	if (!bound)
		key_entry(&hca->keys, mr->key)->owner = NULL;
	spin_unlock(&hca->windows_lock);
	if (bound)
		return hca_refuse(hca, EBUSY, "the MR still has %u MWs bound to it", bound);

	for (struct window_entry *entry; (entry = shed_windows(hca, mr));)
		await_drained(hca, entry);
	return 0;
}

/* A bind names its objects by key, as they may be destroyed while it waits in the queue. */
static struct mw *find_window(const struct hca *hca, uint32_t key)
{
	struct object *owner = window_find(hca->client.self, key) ?
				       key_entry(&hca->window_keys, key)->owner :
				       NULL;
	struct mw *mw = owner ? container_of(owner, struct mw, object) : NULL;

	return mw && mw->key == key ? mw : NULL;
}

static struct mr *find_region(const struct hca *hca, uint32_t key)
{
	struct object *owner = key_entry(&hca->keys, key)->owner;
	struct mr *mr = owner ? container_of(owner, struct mr, object) : NULL;

	return mr && mr->key == key ? mr : NULL;
}

static const char *check_window(const struct qp *qp, const struct mw *mw, const struct bind *bind)
{
	if (!mw)
		return "the MW has been deallocated";
	if (mw->pd->number != qp->pd->number)
		return "the MW belongs to another PD";
	if (bind->access & ~WINDOW_FLAGS_KNOWN)
		return "the MW's access flags are unknown";
	if (mw->type == IBV_MW_TYPE_1)
		return bind->access & IBV_ACCESS_ZERO_BASED ? "a type 1 MW cannot be zero-based" :
							      NULL;
	if (window_read(mw->entry).state == WINDOW_BOUND)
		return "a type 2 MW must be invalidated before it is bound again";
	return bind->length ? NULL : "a type 2 MW cannot be bound with a length of 0";
}

static const char *check_region(const struct qp *qp, const struct mr *mr, const struct bind *bind)
{
	if (!mr)
		return bind->region ? "the MR has been deregistered" : "the bind names no MR";

	const struct region *region = &key_entry(&qp->hca->keys, mr->key)->region;

	if (mr->pd->number != qp->pd->number)
		return "the MR belongs to another PD";
	if (!(region->access & IBV_ACCESS_MW_BIND))
		return "the MR was not registered with IBV_ACCESS_MW_BIND";
	if (region->access & IBV_ACCESS_ZERO_BASED)
		return "an MW cannot be bound to a zero-based MR";
	if ((bind->access & ACCESS_NEEDS_LOCAL_WRITE) && !(region->access & IBV_ACCESS_LOCAL_WRITE))
		return "remote write or atomic access needs an MR with IBV_ACCESS_LOCAL_WRITE";
	if (!region_covers(region, bind->address, bind->length))
		return "the MW is not inside the MR";
	return NULL;
}

/* The MW is FREE. With no MR it stays so, under its new key. */
static void attach(const struct qp *qp, struct mw *mw, struct mr *mr, const struct bind *bind)
{
	list_remove(&mw->mr_link);
	if (mr) {
		struct region region = key_entry(&qp->hca->keys, mr->key)->region;

		region.address += bind->address - region.iova;
		region.iova = bind->access & IBV_ACCESS_ZERO_BASED ? 0 : bind->address;
		region.length = bind->length;
		region.access = bind->access & WINDOW_RIGHTS;
		mw->entry->region = region;
		mw->entry->region_key = mr->key;
		mw->entry->qpn = mw->type == IBV_MW_TYPE_2 ? qp->qpn : 0;
		list_append(&mr->windows, &mw->mr_link);
	}
	publish(mw, (mw->key & ~KEY_TAG) | bind->tag, mr ? WINDOW_BOUND : WINDOW_FREE);
}

/* Holds hca.windows_lock. Gives BUSY, having revoked it, if an earlier binding has to drain. */
static enum outcome bind_locked(const struct qp *qp, const struct bind *bind, const char **why)
{
	struct mw *mw = find_window(qp->hca, bind->window);
	struct mr *mr = bind->length ? find_region(qp->hca, bind->region) : NULL;

	if ((*why = check_window(qp, mw, bind)) ||
	    (bind->length && (*why = check_region(qp, mr, bind))))
		return OUTCOME_BIND_ERROR;

	union window_word seen = window_read(mw->entry);
	if (seen.state != WINDOW_FREE) {
		window_revoke(mw->entry, seen);
		return OUTCOME_BUSY;
	}
	attach(qp, mw, mr, bind);
	return OUTCOME_DONE;
}

static enum outcome bind_window(const struct qp *qp, const struct bind *bind, const char **why)
{
	struct hca *hca = qp->hca;
	enum outcome outcome;

	do {
		spin_lock(&hca->windows_lock);
		outcome = bind_locked(qp, bind, why);
		spin_unlock(&hca->windows_lock);
	} while (outcome == OUTCOME_BUSY &&
		 window_drain(hca->client.self, window_find(hca->client.self, bind->window)));
	return outcome;
}

NOINLINE enum outcome mw_execute(const struct qp *qp, const struct request *request,
				 const char **why)
{
	struct invalidation invalidation = { .key = request->imm,
					     .pd = qp->pd->number,
					     .qpn = qp->qpn };

	if (!(request->traits & INVALIDATES))
		return bind_window(qp, &request->bind, why);
	if ((*why = invalidation_check(qp->hca->client.self, &invalidation)))
		return OUTCOME_BIND_ERROR;
	return invalidation_run(qp->hca->client.self, &invalidation) ? OUTCOME_DONE : OUTCOME_BUSY;
}
