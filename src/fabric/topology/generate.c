/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Stars and fat trees.
 *
 * OpenSM's ftree engine wants all switches of a rank to have the same number of neighbours above,
 * the same number below (leaves excepted), and the same number of cables to each. So a switch's 18
 * upward cables are shared among a number of switches that divides 18, and all pods have the same
 * number of leaves. The engine needs two leaves, and knows a leaf by its hosts, so none is empty.
 */
#include <errno.h>
#include <stdio.h>

#include "fabric/topology/internal.h"

#define RADIX 36
#define HALF (RADIX / 2)

/* A tree of two levels is one pod with no cores. */
struct tree {
	uint32_t pods;
	uint32_t leaves, spines; /* in each pod */
	uint32_t cores; /* above each spine; the Nth spines of all pods share theirs */
};

static int add_hosts(struct topology *topology, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++) {
		struct topology_node *adapter = topology_add_node(topology, IBV_NODE_CA, 1);
		if (!adapter)
			return -ENOMEM;
		adapter->host = topology->count.hosts++;
		snprintf(topology->hosts[i].name, HOST_NAME_SIZE, "node%u", i + 1);
		snprintf(adapter->description, sizeof(adapter->description), "node%u sib0", i + 1);
		adapter->is_generated = true;
	}
	return 0;
}

static int add_switches(struct topology *topology, const char *name, uint32_t count, uint8_t ports)
{
	for (uint32_t i = 0; i < count; i++) {
		struct topology_node *node = topology_add_node(topology, IBV_NODE_SWITCH, ports);
		if (!node)
			return -ENOMEM;
		snprintf(node->description, sizeof(node->description), "%s%u", name, i + 1);
	}
	return 0;
}

/* Cables a port to the first free port of the switch @upper. */
static void cable_up(struct topology *topology, uint32_t lower, uint8_t port, uint32_t upper)
{
	struct topology_port *ports = topology->nodes[upper].ports;
	uint8_t number = 1;

	while (ports[number].peer.port)
		number++;
	ports[number].peer = (struct topology_end){ lower, port };
	topology->nodes[lower].ports[port].peer = (struct topology_end){ upper, number };
}

int topology_make_star(struct topology *topology, uint32_t hosts)
{
	if (topology_reserve(topology, hosts, hosts + 1) || add_hosts(topology, hosts) ||
	    add_switches(topology, "switch", 1, hosts))
		return -ENOMEM;
	for (uint32_t i = 0; i < hosts; i++)
		cable_up(topology, i, 1, hosts);
	return 0;
}

int topology_alone(struct topology *topology)
{
	*topology = (struct topology){ 0 };
	return topology_reserve(topology, 1, 1) || add_hosts(topology, 1) ? -ENOMEM : 0;
}

static uint32_t divide_up(uint32_t n, uint32_t by)
{
	return (n + by - 1) / by;
}

/* The fewest switches that take 18 cables from each of @below others, in equal shares. */
static uint32_t switches_above(uint32_t below)
{
	uint32_t count = MAX(2, divide_up(below, 2));

	while (HALF % count)
		count++;
	return count;
}

static struct tree plan_tree(uint32_t hosts)
{
	uint32_t leaves = MAX(2, divide_up(hosts, HALF)), pods = divide_up(leaves, HALF);

	if (hosts == 1)
		return (struct tree){ 1, 1, 0, 0 };
	if (leaves <= RADIX)
		return (struct tree){ 1, leaves, switches_above(leaves), 0 };

	/* Three and nine pods cannot fill their cores, so they fill exactly half of each. */
	uint32_t cores = pods == 3 || pods == 9 ? pods : switches_above(pods);
	return (struct tree){ pods, divide_up(leaves, pods), HALF, cores };
}

/* Fills the leaves in order, but keeps a host back for each of the later ones. */
static void cable_hosts(struct topology *topology, uint32_t hosts, uint32_t leaves)
{
	for (uint32_t leaf = 0, host = 0; leaf < leaves; leaf++) {
		uint32_t end = MIN(host + HALF, hosts - (leaves - leaf - 1));

		while (host < end)
			cable_up(topology, host++, 1, hosts + leaf);
	}
}

/* Deals the upper half of a switch's ports out to @count switches, from @first on. */
static void cable_switch(struct topology *topology, uint32_t lower, uint32_t first, uint32_t count)
{
	for (unsigned n = 0; count && n < HALF; n++)
		cable_up(topology, lower, HALF + 1 + n, first + n % count);
}

int topology_make_fattree(struct topology *topology, uint32_t hosts)
{
	struct tree tree = plan_tree(hosts);
	uint32_t leaves = tree.pods * tree.leaves, spines = tree.pods * tree.spines,
		 cores = tree.spines * tree.cores;
	uint32_t first_spine = hosts + leaves, first_core = first_spine + spines;

	if (topology_reserve(topology, hosts, first_core + cores) || add_hosts(topology, hosts) ||
	    add_switches(topology, "leaf", leaves, RADIX) ||
	    add_switches(topology, "spine", spines, RADIX) ||
	    add_switches(topology, "core", cores, RADIX))
		return -ENOMEM;

	cable_hosts(topology, hosts, leaves);
	for (uint32_t i = 0; i < leaves; i++)
		cable_switch(topology, hosts + i, first_spine + i / tree.leaves * tree.spines,
			     tree.spines);
	for (uint32_t i = 0; i < spines; i++)
		cable_switch(topology, first_spine + i, first_core + i % tree.spines * tree.cores,
			     tree.cores);
	return 0;
}
