/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* softib addr: a host's IP address. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/cli.h"

int command_addr(const struct arguments *arguments)
{
	char address[HOST_ADDRESS_SIZE];
	struct fabric fabric;

	if (fabric_name(&fabric, arguments) || fabric_join_or_imagine(&fabric))
		return EXIT_FAILURE;

	int host = fabric_find_host(&fabric, arguments->operands[0]);
	if (host < 0)
		return EXIT_FAILURE;
	host_address(&fabric.subnet, host, address);
	puts(address);
	return EXIT_SUCCESS;
}
