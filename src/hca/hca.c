/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hca/hca.h"

#include <stdlib.h>
#include <string.h>

#include "base/sys.h"

static int set_up(struct hca *hca, uint64_t guid)
{
	int err = client_attach(&hca->client, guid);

	if (err || (err = hca->options.equip(hca)))
		return err;
	hca->qps = sys_map_table(QPS_MAX * sizeof(*hca->qps));
	if (!hca->qps)
		return -ENOMEM;

	uint32_t key_base = hca->client.self->key_base;

	if ((err = keys_init(&hca->keys, key_base, MR_MAX)) ||
	    (err = keys_init(&hca->window_keys, key_base + MR_MAX, MW_MAX)))
		return err;
	return service_start(hca);
}

static const char *explain(int err)
{
	if (err == -ENXIO)
		return "it has been removed by `softib fault`";
	return err == -EUSERS ? "too many processes use this fabric" : strerror(-err);
}

int hca_open(const char *dir, uint64_t guid, const struct hca_options *options, struct hca **out)
{
	struct hca *hca = malloc(sizeof(*hca));

	if (!hca)
		return -ENOMEM;
	*hca = (struct hca){
		.client = { .relay_only = options->relay_only,
			    .keys = &hca->keys,
			    .doorbell = -1,
			    .arena.fd = -1 },
		.options = *options,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.backings.local = &hca->client,
	};
	list_init(&hca->contexts);
	list_init(&hca->send_queues);
	list_init(&hca->followers);
	list_init(&hca->backings.all);
	schedule_init(&hca->schedule);
	maps_hold();

	int err = link_open(&hca->client.link, dir);

	if (err)
		link_explain(dir, err);
	else if ((err = set_up(hca, guid)))
		log_error("cannot open the adapter: %s", explain(err));
	if (err)
		hca_close(hca);
	else
		*out = hca;
	return err;
}

void hca_close(struct hca *hca)
{
	service_stop(hca);
	observe(hca, closed, hca);
	client_close(&hca->client);
	keys_fini(&hca->keys);
	keys_fini(&hca->window_keys);
	maps_release();
	sys_unmap(hca->qps, QPS_MAX * sizeof(*hca->qps));
	free(hca);
}

void hca_disown(struct hca *hca)
{
	client_disown(&hca->client);
	maps_forget();
}
