/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The lock that has a favourite thread. */
#include "base/biased_lock.h"

#include <pthread.h>

#include "unit.h"

#define VISITS 300

static struct biased_lock lock;
static volatile uint64_t count;
static atomic_bool is_over;

/* It comes only when the bias is on, so that each visit has to end it. */
static void *visit(UNUSED void *argument)
{
	for (int i = 0; i < VISITS; i++) {
		for (unsigned steps = 0; !lock.bias;)
			backoff(&steps);
		while (!biased_lock_slowly(&lock, i % 2))
			;
		count++;
		biased_unlock(&lock);
	}
	is_over = true;
	return NULL;
}

TEST(no_update_is_lost_while_the_bias_comes_and_goes)
{
	uint64_t own = 0;
	pthread_t visitor;

	biased_locks_allow();
	assert_int_equal(pthread_create(&visitor, NULL, visit, NULL), 0);
	for (; !is_over; own++) {
		biased_lock(&lock);
		count++;
		biased_unlock(&lock);
	}
	pthread_join(visitor, NULL);
	assert_int_equal(count, own + VISITS);
	assert_ptr_equal(lock.favourite, &this_thread);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(
		no_update_is_lost_while_the_bias_comes_and_goes) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
