/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the subcommands have in common. Each returns the exit status. */
#ifndef SOFTIB_CLI_CLI_H
#define SOFTIB_CLI_CLI_H

#include <limits.h>

#include "fabric/subnet.h"
#include "ipc/link.h"

enum {
	EXIT_USAGE = 2,
	EXIT_NOT_EXECUTABLE = 126,
	EXIT_NOT_FOUND = 127,
};

enum option_id {
	OPTION_FABRIC,
	OPTION_HOST,
	OPTION_MEMORY,
	OPTION_ADDRESS,
	OPTION_STRICT,
	OPTION_PRIVATE,
	OPTION_TOPOLOGY,
	OPTION_SM,
	OPTION_PROFILE,
	OPTION_WIRE,
	OPTION_ROCE,
	OPTION_IWARP,
	OPTION_MPA,
	OPTION_FAULTS,
	OPTION_JSON,
	OPTION_HELP,
	OPTIONS,
};

struct arguments {
	const char *option[OPTIONS]; /* NULL if it was not given; "" for a flag */
	char **operands; /* ends with NULL */
};

int command_run(const struct arguments *arguments);
int command_up(const struct arguments *arguments);
int command_down(const struct arguments *arguments);
int command_status(const struct arguments *arguments);
int command_addr(const struct arguments *arguments);
int command_env(const struct arguments *arguments);
int command_doctor(const struct arguments *arguments);
int command_link(const struct arguments *arguments);
int command_fault(const struct arguments *arguments);
int command_capture(const struct arguments *arguments);
int command_mpirun(const struct arguments *arguments);
/* Becomes the program of the upper layer that argv[0] names. */
int command_upper(char **argv);

/* The functions below log the cause of a failure, and return -errno. */

/* fabric.c */
struct fabric {
	char dir[PATH_MAX];
	bool is_default;
	struct profile wanted; /* by --profile */
	struct link link;
	struct subnet subnet;
};

/* Works out which fabric is meant. Nothing is connected yet. */
int fabric_name(struct fabric *fabric, const struct arguments *arguments);
/* Returns -ENOENT, and logs nothing, if it is not running; the same for -EPROTO, if @any_build. */
int fabric_join(struct fabric *fabric, bool any_build);
/* Names it and joins it; it is an error if it is not running. */
int fabric_find_running(struct fabric *fabric, const struct arguments *arguments);
/* Joins it, having started it if need be. */
int fabric_ensure(struct fabric *fabric, const struct arguments *arguments);
/* Joins it if it is running; otherwise pictures the one that `softib run` would start. */
int fabric_join_or_imagine(struct fabric *fabric);
/* Checks that its directory, which may be stale, is ours to use. Logs nothing for -ENOENT. */
int fabric_check_directory(const struct fabric *fabric);
/* Ends a fabric that was started for a command that cannot run after all. */
void fabric_give_up(struct fabric *fabric);
void fabric_await_end(const struct fabric *fabric);
/* The index of a host. */
int fabric_find_host(const struct fabric *fabric, const char *name);

/* fault.c: gives the fabric the rules of a file. */
int faults_load(struct fabric *fabric, const char *path);
extern const char fault_help[];

/* launch.c: the path of an installed file, from its place relative to this program's. */
int installed_path(char path[PATH_MAX], const char *relative);
/* Starts the daemon, handing it @lock, and waits until it is ready. */
int launch_daemon(const struct fabric *fabric, int lock, const struct arguments *arguments);

/* environment.c: calls @set for each variable that puts a program on a host of @fabric. */
int environment_for(struct fabric *fabric, const struct arguments *arguments,
		    void (*set)(const char *name, const char *value));
/* Checks the choices in it that need no fabric. */
int environment_check(const struct arguments *arguments);

/* program.c: finds a command as execvp() would. */
int program_find(const char *command, char path[PATH_MAX]);
/* The same for a name without a slash, and without logging. */
int program_search(const char *command, char path[PATH_MAX]);
/* Warns if the library cannot be loaded into it. */
void program_check(const char *path);

/* run.c: checks the options that need no fabric. */
int run_check(const struct arguments *arguments);
/* Becomes @program, with the operands as its argv; or returns an exit status. */
int run_become(struct fabric *fabric, const struct arguments *arguments, const char *program);

/* mpirun.c: how many words the option at the head of @words has; 0 where the options end. */
int mpirun_option_words(char **words);

#endif
