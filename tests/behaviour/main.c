/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What a program may expect of an InfiniBand or iWARP adapter, as tests against plain libibverbs.
 *
 * Each file beside this one is a group of tests. Most tests connect two "ends" (support/end.h),
 * one here and one in a peer process (support/peer.h), and drive both in straight-line code.
 * Ends and peers last until their test is over.
 */
#include <getopt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/manager.h"

#define MAX_TESTS 512
#define WATCHDOG_SECONDS 180
#define EXIT_USAGE 2

struct test {
	char name[128]; /* group/test */
	void (*body)(void);
	unsigned adapters;
	bool chosen;
	bool finished;
};

static struct test tests[MAX_TESTS];
static size_t test_count;
static bool listing;
static bool lingering;

static const char usage[] =
	"usage: behaviour [OPTION]... [GROUP | GROUP/TEST]...\n"
	"  --list              name the tests instead of running them\n"
	"  --memory KIND       where buffers are: ordinary (the default) or memfd\n"
	"  --launcher COMMAND  start peers through COMMAND, which must exec its arguments;\n"
	"                      if repeated, a test's peers use each in turn\n"
	"  --one-process       keep both ends here, unless a test is about processes\n"
	"  --relayed           a stopped process's memory is out of reach until it continues\n"
	"  --iwarp             only the tests for iWARP; each process finds its adapter's\n"
	"                      IP address in " ADDRESS_VARIABLE "\n"
	"  --daemon-pid PID    run the daemon group, which KILLS this process\n"
	"  --linger            afterwards, keep the adapter open until standard input ends\n"
	"  --device NAME       the adapter (default: the first)\n"
	"  --gid-index N       the source GID (default: 0)\n"
	"  --seed N            for random moments (default: 1)\n";

void suite_add(const char *file, const char *name, void (*body)(void), unsigned adapters)
{
	const char *group = basename(file);

	require(test_count < MAX_TESTS);
	struct test *test = &tests[test_count++];

	snprintf(test->name, sizeof(test->name), "%.*s/%s", (int)strcspn(group, "."), group, name);
	test->body = body;
	test->adapters = adapters;
}

static _Noreturn void refuse(const char *problem, const char *argument)
{
	fprintf(stderr, "behaviour: %s: %s\n", problem, argument);
	exit(EXIT_USAGE);
}

static int parse_number(const char *text)
{
	char *rest;
	long number = strtol(text, &rest, 0);

	if (rest == text || *rest || number < 0 || number > INT32_MAX)
		refuse("not a number in range", text);
	return number;
}

static void take_option(int letter)
{
	switch (letter) {
	case 'l':
		listing = true;
		break;
	case 'w':
		lingering = true;
		break;
	case 'm':
		options.memfd = strcmp(optarg, "memfd") == 0;
		if (!options.memfd && strcmp(optarg, "ordinary") != 0)
			refuse("no such kind of memory", optarg);
		break;
	case 'L':
		if (options.launcher_count == MAX_LAUNCHERS)
			refuse("one launcher too many", optarg);
		options.launchers[options.launcher_count++] = optarg;
		break;
	case '1':
		options.one_process = true;
		break;
	case 'r':
		options.relayed = true;
		break;
	case 'i':
		options.iwarp = true;
		break;
	case 'D':
		options.daemon_pid = parse_number(optarg);
		break;
	case 'd':
		options.device = optarg;
		break;
	case 'g':
		options.gid_index = parse_number(optarg);
		break;
	case 's':
		options.seed = parse_number(optarg);
		break;
	case 'h':
		fputs(usage, stdout);
		exit(EXIT_SUCCESS);
	default:
		fputs(usage, stderr);
		exit(EXIT_USAGE);
	}
}

static void parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{ "list", no_argument, NULL, 'l' },
		{ "memory", required_argument, NULL, 'm' },
		{ "launcher", required_argument, NULL, 'L' },
		{ "one-process", no_argument, NULL, '1' },
		{ "relayed", no_argument, NULL, 'r' },
		{ "iwarp", no_argument, NULL, 'i' },
		{ "daemon-pid", required_argument, NULL, 'D' },
		{ "linger", no_argument, NULL, 'w' },
		{ "device", required_argument, NULL, 'd' },
		{ "gid-index", required_argument, NULL, 'g' },
		{ "seed", required_argument, NULL, 's' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	int letter;

	while ((letter = getopt_long(argc, argv, "", known, NULL)) != -1)
		take_option(letter);
}

static void choose(const char *name)
{
	size_t length = strlen(name);
	bool found = false;

	for (struct test *test = tests; test < tests + test_count; test++)
		if (strncmp(test->name, name, length) == 0 &&
		    (test->name[length] == '\0' || test->name[length] == '/'))
			test->chosen = found = true;
	if (!found)
		refuse("no such group or test", name);
}

static void on_watchdog(int number)
{
	static const char message[] = "behaviour: this test hangs\n";

	(void)number;
	(void)!write(STDERR_FILENO, message, sizeof(message) - 1);
	_exit(EXIT_FAILURE);
}

static void perform(void **state)
{
	struct test *test = *state;

	alarm(WATCHDOG_SECONDS);
	suite_begin_test();
	test->body();
	ends_close();
	peers_dismiss();
	test->finished = true;
}

static int clear_up(void **state)
{
	const struct test *test = *state;

	if (!test->finished) {
		suite_print_scenario();
		peers_abandon();
		ends_abandon();
	}
	alarm(0);
	return 0;
}

static int run(const struct CMUnitTest *chosen, size_t count)
{
	struct ibv_context *held = lingering ? device_open() : NULL;

	setvbuf(stdout, NULL, _IOLBF, 0);
	signal(SIGALRM, on_watchdog);
	int failures = _cmocka_run_group_tests("behaviour", chosen, count, NULL, NULL);

	if (held) {
		while (getchar() != EOF)
			;
		ibv_close_device(held);
	}
	return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
	static struct CMUnitTest chosen[MAX_TESTS];
	size_t count = 0;

	if (argc == 2 && strcmp(argv[1], PEER_ARGUMENT) == 0)
		return peer_main();

	parse_options(argc, argv);
	for (int i = optind; i < argc; i++)
		choose(argv[i]);
	for (struct test *test = tests; test < tests + test_count; test++)
		if ((test->chosen || optind == argc) &&
		    (test->adapters & (options.iwarp ? IWARP : INFINIBAND)))
			chosen[count++] =
				(struct CMUnitTest){ test->name, perform, NULL, clear_up, test };
	if (!listing)
		return run(chosen, count);
	for (size_t i = 0; i < count; i++)
		puts(chosen[i].name);
	return EXIT_SUCCESS;
}
