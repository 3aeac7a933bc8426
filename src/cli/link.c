/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* softib link: cuts or restores cables. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "cli/cli.h"
#include "fabric/owner.h"

static int set_cables(struct fabric *fabric, char *name, bool connected)
{
	struct owner owner;
	char cause[CAUSE_SIZE];
	unsigned done = 0;
	int err = 0;

	if (owner_parse(&fabric->subnet, name, &owner, cause))
		return fail(EINVAL, "%s", cause);

	unsigned number = owner.number;
	for (unsigned n = MAX(number, 1); !err && n <= (number ? number : owner.port_count); n++) {
		uint32_t port = owner_port(&fabric->subnet, &owner, n);

		if (fabric->subnet.ports[port].peer == NO_PORT)
			continue;
		err = link_call(
			&fabric->link,
			(struct ipc_request){ .op = IPC_SET_CABLE, .cable = { port, connected } },
			NULL, NULL);
		if (err)
			link_explain(fabric->dir, err);
		done++;
	}
	if (!err && !done)
		return number ? fail(ENOTCONN, "port %u of \"%s\" has no cable", number, name) :
				fail(ENOTCONN, "\"%s\" has no cable", name);
	return err;
}

int command_link(const struct arguments *arguments)
{
	const char *action = arguments->operands[0];
	struct fabric fabric;

	if (strcasecmp(action, "up") != 0 && strcasecmp(action, "down") != 0) {
		log_error("`softib link` takes down or up, not \"%s\"", action);
		return EXIT_USAGE;
	}
	return fabric_find_running(&fabric, arguments) ||
			       set_cables(&fabric, arguments->operands[1],
					  !strcasecmp(action, "up")) ?
		       EXIT_FAILURE :
		       EXIT_SUCCESS;
}
