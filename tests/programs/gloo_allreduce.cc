/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * gloo_allreduce FOLDER COUNT: one rank of a job that sums COUNT floats over gloo's ibverbs
 * transport, by each of three algorithms. The ranks meet through files in FOLDER.
 */
#include <gloo/allreduce_halving_doubling.h>
#include <gloo/allreduce_ring.h>
#include <gloo/allreduce_ring_chunked.h>
#include <gloo/rendezvous/context.h>
#include <gloo/rendezvous/file_store.h>
#include <gloo/transport/ibverbs/device.h>

#include <cstdlib>
#include <iostream>

static const int ROUNDS = 5;

/* Small whole numbers, so that every order of adding gives the same sum. */
static float share_of(int rank, int round, int index)
{
	return static_cast<float>((index * (rank + 3) + round) % 1021);
}

template <typename Algorithm>
static void check_sums(const std::shared_ptr<gloo::Context> &context, int count)
{
	std::vector<float> values(count);
	Algorithm algorithm(context, std::vector<float *>{ values.data() }, count);

	for (int round = 0; round < ROUNDS; round++) {
		for (int i = 0; i < count; i++)
			values[i] = share_of(context->rank, round, i);
		algorithm.run();
		for (int i = 0; i < count; i++) {
			float sum = 0;

			for (int rank = 0; rank < context->size; rank++)
				sum += share_of(rank, round, i);
			if (values[i] != sum)
				throw std::runtime_error("sum " + std::to_string(i) + " is wrong");
		}
	}
}

static int variable(const char *name)
{
	const char *value = std::getenv(name);

	return std::stoi(value ? value : "");
}

static void run(const char *folder, int count)
{
	namespace ibverbs = gloo::transport::ibverbs;
	auto device = ibverbs::CreateDevice({ ibverbs::getDeviceNames().at(0), 1, 0 });
	auto context = std::make_shared<gloo::rendezvous::Context>(variable("RANK"),
								   variable("WORLD_SIZE"));
	gloo::rendezvous::FileStore store(folder);

	context->connectFullMesh(store, device);
	check_sums<gloo::AllreduceRing<float>>(context, count);
	check_sums<gloo::AllreduceRingChunked<float>>(context, count);
	check_sums<gloo::AllreduceHalvingDoubling<float>>(context, count);
	std::cout << "rank " << context->rank << ": the sums are right\n";
}

int main(int argc, char **argv)
{
	try {
		if (argc != 3)
			throw std::runtime_error("usage: gloo_allreduce FOLDER COUNT");
		run(argv[1], std::stoi(argv[2]));
	} catch (const std::exception &error) {
		std::cerr << error.what() << '\n';
		return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}
