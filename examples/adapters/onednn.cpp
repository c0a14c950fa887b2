// SPDX-License-Identifier: MIT
/*
 * A oneDNN graph whose scratch memory comes from a Berth pool with a budget.
 *
 *   c++ onednn.cpp $(pkg-config --cflags --libs berth) -ldnnl
 *   ./a.out [BUDGET_IN_BYTES]
 */
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include <berth/adapters.h>
#include <oneapi/dnnl/dnnl_graph.hpp>

using namespace dnnl::graph;

static const int64_t rows = 384, depth = 32;

static void check(int ret)
{
	if (ret)
		throw std::runtime_error(berth_last_error());
}

static logical_tensor matrix(size_t id, int64_t height, int64_t width)
{
	return { id,
		 logical_tensor::data_type::f32,
		 { 1, 1, height, width },
		 logical_tensor::layout_type::strided };
}

/* softmax(q k / scale) v. oneDNN fuses it, and keeps the scores in scratch memory. */
struct attention {
	logical_tensor q = matrix(0, rows, depth), k = matrix(1, depth, rows),
		       v = matrix(2, rows, depth), out = matrix(3, rows, depth);
	logical_tensor scale{ 4, logical_tensor::data_type::f32, logical_tensor::dims{ 1 },
			      logical_tensor::layout_type::strided };

	compiled_partition compile(const dnnl::engine &engine) const
	{
		logical_tensor product = matrix(5, rows, rows), scores = matrix(6, rows, rows),
			       weights = matrix(7, rows, rows);
		op softmax(2, op::kind::SoftMax, { scores }, { weights });
		graph ops(dnnl::engine::kind::cpu);

		softmax.set_attr<int64_t>(op::attr::axis, -1);
		ops.add_op(op(0, op::kind::MatMul, { q, k }, { product }));
		ops.add_op(op(1, op::kind::Divide, { product, scale }, { scores }));
		ops.add_op(softmax);
		ops.add_op(op(3, op::kind::MatMul, { weights, v }, { out }));
		ops.finalize();

		std::vector<partition> partitions = ops.get_partitions();
		if (partitions.size() != 1)
			throw std::runtime_error("oneDNN did not fuse the graph");
		return partitions[0].compile({ q, k, scale, v }, { out }, engine);
	}
};

struct matrices {
	std::vector<float> q, k, v, out;
	float scale = std::sqrt(float(depth));

	matrices() : q(rows * depth), k(q), v(q), out(q)
	{
		for (size_t i = 0; i < q.size(); i++) {
			q[i] = std::sin(0.37F * i);
			k[i] = std::cos(0.11F * i);
			v[i] = float(i % 13);
		}
	}

	/* The largest difference between @out and plain loops in double precision. */
	double error() const
	{
		double worst = 0;

		for (int64_t i = 0; i < rows; i++) {
			std::vector<double> sum(depth);
			double total = 0;

			for (int64_t j = 0; j < rows; j++) {
				double score = 0;

				for (int64_t d = 0; d < depth; d++)
					score += double(q[i * depth + d]) * k[d * rows + j];
				score = std::exp(score / scale);
				total += score;
				for (int64_t d = 0; d < depth; d++)
					sum[d] += score * v[j * depth + d];
			}
			for (int64_t d = 0; d < depth; d++) {
				double off = std::fabs(sum[d] / total - out[i * depth + d]);

				worst = std::isnan(off) ? INFINITY : std::fmax(worst, off);
			}
		}
		return worst;
	}
};

/* oneDNN would write to a NULL scratch block, so a full budget becomes an exception. */
static void *alloc_or_throw(size_t size, size_t align)
{
	void *ptr = berth_onednn_alloc(size, align);

	check(!ptr);
	return ptr;
}

static double run()
{
	allocator from_berth(alloc_or_throw, berth_onednn_free);
	dnnl::engine engine = make_engine_with_allocator(dnnl::engine::kind::cpu, 0, from_berth);
	dnnl::stream stream(engine);
	attention a;
	matrices m;

	a.compile(engine).execute(
		stream,
		{ tensor(a.q, engine, m.q.data()), tensor(a.k, engine, m.k.data()),
		  tensor(a.scale, engine, &m.scale), tensor(a.v, engine, m.v.data()) },
		{ tensor(a.out, engine, m.out.data()) });
	stream.wait();
	return m.error();
}

int main(int argc, char **argv)
{
	berth_pool_opts opts{};
	struct berth_pool_stats stats = {};
	berth_pool *pool;

	opts.sz = sizeof(opts);
	opts.name = "scratch";
	opts.limit = argc > 1 ? std::strtoull(argv[1], nullptr, 0) : size_t(1) << 30;
	stats.sz = sizeof(stats);
	try {
		check(berth_pool_create(&opts, &pool));
		check(berth_current_set_default(BERTH_CURRENT_HOST, pool));
		double error = run();

		check(berth_onednn_clear_cache());
		check(berth_pool_stats(pool, &stats));
		std::printf("error %g\npeak_live %zu\nheld %zu\n", error, size_t(stats.peak_live),
			    size_t(stats.held_bytes));
		check(berth_pool_destroy(pool));
		return error < 1e-3 ? 0 : 1;
	} catch (const std::exception &e) {
		std::fprintf(stderr, "onednn: %s\n", e.what());
		return 1;
	}
}
