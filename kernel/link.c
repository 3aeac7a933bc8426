// SPDX-License-Identifier: GPL-2.0-only
/* The dealings with one worker: greeting it, hearing it, watching it and giving it up. */
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/string.h>

#include "client.h"

static_assert(sizeof(struct offload_message) <= SIB_MESSAGE_MAX);

int sib_link_blame(struct sib_link *link, int error, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(link->worker->cause, sizeof(link->worker->cause), format, args);
	va_end(args);
	link->worker->status = error;
	return error;
}

int sib_link_check(struct sib_link *link, int channel_error)
{
	return channel_error ? sib_link_blame(link, channel_error, "%s", link->channel->cause) : 0;
}

int sib_link_protocol_broken(struct sib_link *link)
{
	return sib_link_blame(link, -EPROTO, "it has broken the protocol");
}

/* ---- What the worker says ---- */

static int take_greeting(struct sib_link *link, const struct offload_message *message)
{
	if (message->header.type == OFFLOAD_REFUSED) {
		bool is_unknown = offload_get(message->refused.reason) == OFFLOAD_REFUSED_FUNCTION;

		return sib_link_blame(link, is_unknown ? -ENOENT : -EMSGSIZE, "%s",
				      message->refused.text);
	}
	if (message->header.type != OFFLOAD_READY)
		return sib_link_protocol_broken(link);
	link->state = SIB_LINK_READY;
	link->result_room = offload_get(message->ready.result_size);
	return sib_slots_create(link, offload_get(message->ready.window));
}

static int take_failure(struct sib_link *link, const struct offload_failed *failed)
{
	u64 index = offload_get(failed->index);

	if (!sib_slots_find(link, index))
		return sib_link_protocol_broken(link);
	link->client->error = -EREMOTEIO;
	return sib_link_blame(link, -EREMOTEIO, "the function failed on chunk %llu: %s", index,
			      failed->text);
}

static int take_message(struct sib_link *link, const struct sib_message *raw)
{
	struct offload_message message;
	enum offload_verdict verdict = offload_decode(&message, raw->bytes, raw->size);

	if (verdict == OFFLOAD_OTHER_VERSION)
		return sib_link_blame(link, -EPROTONOSUPPORT,
				      "it has version %u of the protocol, not %u",
				      message.header.version, OFFLOAD_VERSION);
	if (verdict != OFFLOAD_SOUND || link->state == SIB_LINK_DIALLING)
		return sib_link_protocol_broken(link);

	link->heard_at = link->client->clock;
	if (link->state == SIB_LINK_OPENING)
		return take_greeting(link, &message);
	if (message.header.type == OFFLOAD_RESULT)
		return sib_slots_answer(link, &message.result);
	if (message.header.type == OFFLOAD_FAILED)
		return take_failure(link, &message.failed);
	if (message.header.type != OFFLOAD_PONG || !link->owes_pong)
		return sib_link_protocol_broken(link);
	link->owes_pong = false;
	return 0;
}

/* Takes at most one queue's worth, so that a worker which never pauses holds up nothing else. */
static int hear(struct sib_link *link)
{
	struct sib_message message;

	for (unsigned int i = 0; i < SIB_COMPLETIONS; i++) {
		int got = sib_channel_poll(link->channel, &message), err;

		if (got == -EAGAIN)
			return 0;
		err = got > 0 ? take_message(link, &message) : sib_link_check(link, got);
		if (err)
			return err;
	}
	sib_bell_ring(&link->client->bell);
	return 0;
}

/* ---- What it is told ---- */

static int say(struct sib_link *link, const struct offload_message *message)
{
	size_t size = offload_size(message->header.type);

	return sib_link_check(link, sib_channel_send(link->channel, message, size, NULL, 0));
}

static int greet(struct sib_link *link)
{
	const struct sib_pages_job *job = &link->client->job;
	struct offload_message message;

	offload_init(&message, OFFLOAD_OPEN);
	offload_set(message.open.chunk_size, job->chunk_size);
	strscpy(message.open.function, job->function, sizeof(message.open.function));
	link->state = SIB_LINK_OPENING;
	link->heard_at = link->client->clock;
	return say(link, &message);
}

/* A slow worker still answers this, from a thread that does not compute. A stopped one cannot. */
static int ping(struct sib_link *link)
{
	struct offload_message message;

	offload_init(&message, OFFLOAD_PING);
	link->owes_pong = true;
	return say(link, &message);
}

static s64 ms_since(const struct sib_link *link, ktime_t then)
{
	return ktime_ms_delta(link->client->clock, then);
}

static bool needs_ping(const struct sib_link *link)
{
	return link->state == SIB_LINK_READY && link->in_hand && !link->owes_pong &&
	       ms_since(link, link->heard_at) >= link->client->job.timeout_ms / 4;
}

static int speak(struct sib_link *link)
{
	int err = 0;

	if (link->state == SIB_LINK_DIALLING)
		return sib_channel_is_open(link->channel) && sib_channel_can_send(link->channel) ?
			       greet(link) :
			       0;
	if (link->state == SIB_LINK_READY)
		err = sib_slots_dispatch(link);
	if (!err && needs_ping(link) && sib_channel_can_send(link->channel))
		err = ping(link);
	return err ?: sib_link_check(link, sib_channel_flush(link->channel));
}

/* ---- Its life ---- */

static int watch(struct sib_link *link)
{
	const struct sib_pages_job *job = &link->client->job;

	if (link->state == SIB_LINK_READY && !link->in_hand) {
		link->heard_at = link->client->clock;
		link->finished_at = link->client->clock;
	}
	if (ms_since(link, link->heard_at) >= job->timeout_ms)
		return sib_link_blame(link, -ETIMEDOUT, "it has not answered for %u ms",
				      job->timeout_ms);
	if (link->in_hand && ms_since(link, link->finished_at) >= job->chunk_timeout_ms)
		return sib_link_blame(link, -ETIMEDOUT, "it has finished no chunk for %u ms",
				      job->chunk_timeout_ms);
	return 0;
}

void sib_link_step(struct sib_link *link)
{
	int err = hear(link);

	sib_slots_deliver(link);
	if (err || (!link->client->error && (watch(link) || speak(link))))
		sib_link_close(link);
}

static __be16 *port_of(struct sockaddr_storage *address)
{
	return address->ss_family == AF_INET ? &((struct sockaddr_in *)address)->sin_port :
					       &((struct sockaddr_in6 *)address)->sin6_port;
}

void sib_link_open(struct sib_link *link, struct sib_client *client,
		   struct sib_pages_worker *worker)
{
	struct sockaddr_storage address = worker->address;

	link->client = client;
	link->worker = worker;
	if (!*port_of(&address))
		*port_of(&address) = htons(OFFLOAD_PORT);
	link->channel = sib_channel_dial(&address, client->job.timeout_ms, &client->bell);
	link->state = link->channel ? SIB_LINK_DIALLING : SIB_LINK_CLOSED;
	if (!link->channel)
		sib_link_blame(link, -ENOMEM, "out of memory");
}

/* No goodbye is said: all has been answered, or is not wanted, and the worker may be stopped. */
void sib_link_close(struct sib_link *link)
{
	sib_channel_stop(link->channel);
	sib_slots_destroy(link);
	sib_channel_release(link->channel);
	link->state = SIB_LINK_CLOSED;
}
