// SPDX-License-Identifier: MIT
/*
 * The two operations that the SYCL allocator needs, and a use of it as oneDNN's:
 * a scratch block is freed while a copy from it is still queued. It has no
 * kernels, so any C++17 compiler will do:
 *
 *   c++ sycl.cpp $(pkg-config --cflags --libs berth) -lsycl
 */
#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <future>
#include <stdexcept>

#include <berth/adapters.h>
#include <sycl/sycl.hpp>

static int reaches_host(const void *device, const void *) noexcept
{
	try {
		const auto &dev = *static_cast<const sycl::device *>(device);

		return dev.has(sycl::aspect::usm_system_allocations);
	} catch (const std::exception &) {
		return 0;
	}
}

static int event_poll(void *data) noexcept
{
	using status = sycl::info::event::command_execution_status;

	try {
		return static_cast<sycl::event *>(data)->get_info<status>() ==
		       sycl::info::event_command_status::complete;
	} catch (const std::exception &) {
		return -EIO;
	}
}

static int event_wait(void *data) noexcept
{
	try {
		static_cast<sycl::event *>(data)->wait();
		return 0;
	} catch (const std::exception &) {
		return -EIO;
	}
}

static int make_fence(void *event, berth_fence *fence) noexcept
{
	fence->data = new (std::nothrow) sycl::event(*static_cast<sycl::event *>(event));
	fence->poll = event_poll;
	fence->wait = event_wait;
	fence->release = [](void *copy) { delete static_cast<sycl::event *>(copy); };
	return fence->data ? 0 : -ENOMEM;
}

static const size_t size = 1 << 20;

static char *allocate(const sycl::device &device, const sycl::context &context, char byte)
{
	auto *block = static_cast<char *>(berth_onednn_sycl_alloc(size, 0, &device, &context));

	if (!block)
		throw std::runtime_error(berth_last_error());
	std::fill_n(block, size, byte);
	return block;
}

static size_t run()
{
	sycl::queue queue;
	sycl::device device = queue.get_device();
	sycl::context context = queue.get_context();
	char *out = allocate(device, context, 0), *scratch = allocate(device, context, 'a');
	std::promise<void> gate;
	std::shared_future<void> open = gate.get_future();

	sycl::event held = queue.submit(
		[&](sycl::handler &group) { group.host_task([open] { open.wait(); }); });
	sycl::event copied = queue.memcpy(out, scratch, size, held);
	berth_onednn_sycl_free(scratch, &device, &context, &copied);

	/* The copy has not run yet, so this is another block. */
	char *next = allocate(device, context, 'b');
	gate.set_value();
	queue.wait_and_throw();

	size_t right = std::count(out, out + size, 'a');
	berth_onednn_sycl_free(out, &device, &context, nullptr);
	berth_onednn_sycl_free(next, &device, &context, nullptr);
	return right;
}

int main()
{
	static const berth_sycl_ops ops = { sizeof(ops), reaches_host, make_fence };

	try {
		if (berth_onednn_sycl_init(&ops))
			throw std::runtime_error(berth_last_error());
		size_t right = run();

		if (berth_onednn_clear_cache())
			throw std::runtime_error(berth_last_error());
		std::printf("%zu of %zu bytes are right\n", right, size);
		return right != size;
	} catch (const std::exception &e) {
		std::fprintf(stderr, "sycl: %s\n", e.what());
		return 1;
	}
}
