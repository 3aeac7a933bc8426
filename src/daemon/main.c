/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* softibd: brings one fabric up, serves it, and leaves nothing behind. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/sys.h"
#include "daemon/daemon.h"
#include "daemon/launch.h"
#include "fabric/ethernet.h"
#include "fabric/topology.h"
#include "ipc/directory.h"
#include "ipc/reservation.h"

static void raise_limit(int resource)
{
	struct rlimit limit;

	if (!getrlimit(resource, &limit))
		setrlimit(resource, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

static void *make_table(const char *name, size_t size, int *fd)
{
	*fd = sys_memfd(name, size);
	void *table = *fd < 0 ? NULL : sys_map_file(*fd, 0, size, PROT_READ | PROT_WRITE);

	if (table)
		return table;

	const char *cause = strerror(*fd < 0 ? -*fd : errno);
	if (*fd == -EFBIG)
		cause = "the limit on file size (ulimit -f) is lower";
	log_error("cannot make %zu MiB of shared memory: %s", size / MIB + 1, cause);
	return NULL;
}

static int take_profile(struct profile *profile)
{
	ssize_t size = read(LAUNCH_PROFILE_FD, profile, sizeof(*profile));

	close(LAUNCH_PROFILE_FD);
	if (size != sizeof(*profile))
		return fail(EPROTO, "softibd and softib are of different builds");
	return 0;
}

/* @ethernet names the kind of adapter, or is NULL for a subnet. */
static int make_tables(struct daemon *daemon, const char *spec, const char *ethernet)
{
	struct topology topology;
	struct profile profile;
	int err = take_profile(&profile);
	if (err || (err = ethernet ? topology_alone(&topology) :
				     topology_read(&topology, spec, STDIN_FILENO)))
		return err;
	if (topology_fit(&topology, &profile)) {
		topology_free(&topology);
		return fail(ENOMEM, "out of memory");
	}
	topology_warn(&topology, spec);

	size_t registry_size = sizeof(struct registry) +
			       topology.count.nodes * sizeof(daemon->registry->atomic_locks[0]);
	void *block = make_table("softib-subnet", subnet_bytes(topology.count), &daemon->subnet_fd);
	daemon->registry =
		block ? make_table("softib-registry", registry_size, &daemon->registry_fd) : NULL;
	if (daemon->registry) {
		daemon->registry->identity = sys_random();
		daemon->subnet_block = block;
		subnet_format(&daemon->subnet, block, topology.count);
		*daemon->subnet.profile = profile;
		*daemon->subnet.boot_seed = sys_random();
		topology_build(&topology, &daemon->subnet);
		snprintf(daemon->registry->topology, sizeof(daemon->registry->topology), "%s%s%s",
			 ethernet ?: "", ethernet ? " on " : "", spec);
	}
	topology_free(&topology);
	return daemon->registry ? 0 : -ENOMEM;
}

static void signal_ready(struct source *source, UNUSED uint32_t events)
{
	struct daemon *daemon = container_of(source, struct daemon, signals);
	struct signalfd_siginfo taken;

	if (read(source->fd, &taken, sizeof(taken)) == sizeof(taken) &&
	    taken.ssi_signo == SIGNAL_RESTORE)
		files_check(daemon, true);
	else
		daemon->stopping = true;
}

static int watch_signals(struct daemon *daemon)
{
	sigset_t set;

	signal(SIGPIPE, SIG_IGN);
	sigemptyset(&set);
	for (const int *s = (const int[]){ SIGTERM, SIGINT, SIGHUP, SIGNAL_RESTORE, 0 }; *s; s++)
		sigaddset(&set, *s);
	sigprocmask(SIG_SETMASK, &set, NULL);
	daemon->signals = (struct source){ signalfd(-1, &set, SFD_CLOEXEC), signal_ready };
	return daemon->signals.fd < 0 ? -errno : loop_add(&daemon->loop, &daemon->signals, EPOLLIN);
}

static void update_counters(struct mgmt *mgmt)
{
	clients_flush_tallies(container_of(mgmt, struct daemon, mgmt));
}

static void adapter_changed(struct mgmt *mgmt, uint32_t node)
{
	struct daemon *daemon = container_of(mgmt, struct daemon, mgmt);

	sysfs_adapter_changed(&daemon->sysfs, node);
	isolation_adapter_changed(daemon, node);
	clients_wake(daemon, node);
}

/* Starts the management plane, and the kernel's ABI on top of it. */
static int start_management(struct daemon *daemon, bool builtin_sm)
{
	static const struct mgmt_hooks hooks = { update_counters, adapter_changed, wire_take_mad };
	struct rnic *rnic = wire_rnic(daemon->wire);
	struct mgmt *mgmt = &daemon->mgmt;
	struct cm *cm;

	*mgmt = (struct mgmt){ &daemon->subnet, daemon->registry, .hooks = &hooks };
	daemon->sysfs = (struct sysfs){ &daemon->subnet, daemon->dir, .lock = &daemon->lock };
	daemon->devices = (struct devices){ .loop = &daemon->loop, .mgmt = mgmt };
	list_init(&daemon->devices.files);
	daemon->registry->builtin_sm = builtin_sm;

	int err = mgmt_init(mgmt, builtin_sm);
	if (err)
		return err;
	mgmt_run(mgmt, clock_now());
	err = rnic ? cm_new_iwarp(&daemon->subnet, rnic, &ucma_user, &cm) :
		     cm_new_infiniband(mgmt, &ucma_user, &cm);
	return err ? err : ucma_init(&daemon->devices.ucma, cm, mgmt);
}

static int cannot_start(const struct daemon *daemon, int err)
{
	return fail(-err, "cannot start the fabric in %s: %s", daemon->dir, strerror(-err));
}

/* Its arguments are those of daemon/launch.h. It logs the cause of a failure. */
static int start(struct daemon *daemon, const char *topology, const char *sm, const char *wire,
		 bool is_isolated)
{
	int err = loop_init(&daemon->loop);
	if (err || !(daemon->wire = wire_new(wire)))
		return cannot_start(daemon, err ? err : -errno);

	const char *ethernet = daemon->wire->ops->ethernet_title;
	int (*make_network)(struct daemon *) = is_isolated ? isolation_start : claim_network;

	directory_clear(daemon->dir);
	if ((err = make_tables(daemon, topology, ethernet)) ||
	    (err = check_settings_from_environment(&daemon->registry->check)) ||
	    (err = ethernet ? ethernet_start(daemon, topology, sm) : make_network(daemon)) ||
	    (err = files_write_hosts(daemon)))
		return err;
	if (!ethernet && daemon->subnet.profile->link_layer == IBV_LINK_LAYER_ETHERNET)
		subnet_make_ethernet(&daemon->subnet);
	if ((err = watch_signals(daemon)) ||
	    (err = start_management(daemon, !ethernet && strcasecmp(sm, "none") != 0)) ||
	    (err = wire_start(daemon)) || (err = connections_listen(daemon)))
		return cannot_start(daemon, err);
	files_watch(daemon);
	ethernet_watch(daemon);
	return 0;
}

/* The fabric ends only after a turn that began past its end and found nobody calling. */
static void serve(struct daemon *daemon)
{
	while (!daemon->stopping) {
		uint64_t packets_due = wire_run(daemon), now = clock_now();
		uint64_t faults_due = faults_run(daemon, now);
		uint64_t mads_due = mgmt_run(&daemon->mgmt, now);
		uint64_t end = lifetime_deadline(daemon, now);
		uint64_t files_due = isolation_run(daemon, now);
		uint64_t deadline = MIN(MIN(packets_due, mads_due), MIN(files_due, end));

		deadline = MIN(deadline, faults_due);
		int ready = loop_turn(&daemon->loop,
				      deadline > now && wire_doze(daemon) ? deadline : 0);

		if ((ready == 0 && now >= end) || (ready < 0 && ready != -EINTR))
			break;
	}
}

static void tell_command(bool failed)
{
	if (write(LAUNCH_READY_FD, &failed, 1) != 1)
		log_debug("the command that started the fabric has gone");
	close(LAUNCH_READY_FD);
}

/* Lets go of the command's terminal or pipe, and tells it that we are ready. */
static void detach(void)
{
	dup2(STDOUT_FILENO, STDIN_FILENO);
	dup2(STDOUT_FILENO, STDERR_FILENO);
	tell_command(false);
}

int main(int argc, char **argv)
{
	static struct daemon daemon = {
		.lock = LAUNCH_LOCK_FD,
		.spare = -1,
		.listener.fd = -1,
		.claim.fd = -1,
		.files.reservation = -1,
		.lifetime.deadline = NEVER,
	};

	if (argc != 7 || !directory_is_ours(argv[1], daemon.lock)) {
		log_error("softibd is not run by hand; use `softib up`");
		return 2;
	}
	log_always_errors();
	daemon.dir = argv[1];
	daemon.lifetime.is_private = !strcmp(argv[5], "private");
	list_init(&daemon.connections);
	list_init(&daemon.leases);
	list_init(&daemon.captures);
	umask(077);
	raise_limit(RLIMIT_NOFILE);
	raise_limit(RLIMIT_FSIZE);
	signal(SIGXFSZ, SIG_IGN);

	int err = start(&daemon, argv[2], argv[3], argv[4], !strcmp(argv[6], "isolated"));
	if (!err && !chdir("/")) {
		detach();
		serve(&daemon);
	}
	/* The next fabric may be waiting for these, and exiting takes some milliseconds. */
	if (daemon.wire)
		sys_close(daemon.wire->fd);
	sys_close(daemon.claim.fd);
	sys_close(daemon.files.reservation);
	directory_remove(daemon.dir, daemon.lock);
	if (err)
		tell_command(true);
	return err ? EXIT_FAILURE : EXIT_SUCCESS;
}
