// SPDX-License-Identifier: MIT
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "selftests/lib/test.h"

uint64_t next_random(uint64_t *state)
{
	uint64_t z = *state += 0x9e3779b97f4a7c15;

	z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
	z = (z ^ z >> 27) * 0x94d049bb133111eb;
	return z ^ z >> 31;
}

static sigjmp_buf fault_return;

static void on_fault(int sig)
{
	siglongjmp(fault_return, 1);
}

__attribute__((no_sanitize("address", "thread"))) bool cpu_faults(void *ptr, bool write)
{
	struct sigaction action = { .sa_handler = on_fault }, old_segv, old_bus;
	volatile char *byte = ptr;
	volatile bool faulted = true;

	sigaction(SIGSEGV, &action, &old_segv);
	sigaction(SIGBUS, &action, &old_bus);
	if (!sigsetjmp(fault_return, 1)) {
		char value = *byte;

		if (write)
			*byte = value;
		faulted = false;
	}
	sigaction(SIGSEGV, &old_segv, NULL);
	sigaction(SIGBUS, &old_bus, NULL);
	return faulted;
}

int node_usable(int node)
{
	struct berth_pool_opts opts = { .sz = sizeof(opts), .node = node };
	struct berth_pool *pool;
	int ret = berth_pool_create(&opts, &pool);

	return ret ? ret : berth_pool_destroy(pool);
}

int find_peer(int node, enum berth_memory memory)
{
	struct berth_link_info link = { .sz = sizeof(link) };
	struct berth_topology *topology;
	int peer = 0;

	if (BERTH_NODE_KIND(node) == BERTH_KIND_CPU)
		return 0;
	if (berth_topology_open(NULL, &topology))
		abort();
	for (int gpu = node + 1; !peer && !berth_topology_link(topology, gpu, node, 0, &link);
	     gpu++)
		if (memory != BERTH_MEMORY_DEVICE || link.reach != BERTH_REACH_NEVER)
			peer = gpu;
	berth_topology_close(topology);
	return peer;
}

bool takes_host_addresses(int node)
{
	struct berth_pool *pool;
	int ret;

	if (berth_pool_create(NULL, &pool))
		abort();
	ret = berth_pool_can_migrate(pool, node);
	berth_pool_destroy(pool);
	return !ret;
}

bool has_read_only(int node)
{
	struct berth_buffer_opts opts = { sizeof(opts), node };
	struct berth_buffer *buffer;
	size_t size = 2 * MiB;
	void *addr;
	int ret;

	if (berth_buffer_create(&opts, size, &buffer))
		return false;
	if (berth_vm_reserve(node, size, 0, NULL, &addr) || berth_vm_map(addr, size, buffer, 0))
		abort();
	ret = berth_vm_set_access(addr, size, &node, 1, BERTH_ACCESS_READ);
	if (berth_vm_unmap(addr, size) || berth_vm_free(addr, size) || berth_buffer_release(buffer))
		abort();
	return !ret;
}

bool has_executable(int node)
{
	struct berth_pool_opts opts = { sizeof(opts), .node = node,
					.flags = BERTH_POOL_EXECUTABLE };
	struct berth_pool *pool;

	return !berth_pool_create(&opts, &pool) && !berth_pool_destroy(pool);
}

#define WINDOW (1 * MiB)

static void pattern_make(uint64_t *words, size_t offset, size_t size, uint64_t seed)
{
	uint64_t base = next_random(&seed);

	for (size_t i = 0; i < (size + 7) / 8; i++)
		words[i] = (base + offset / 8 + i) * 0x9e3779b97f4a7c15 ^ base;
}

int pattern_write(void *ptr, size_t size, uint64_t seed)
{
	uint64_t *window = malloc(min_size(size, WINDOW) + 8);
	int ret = window ? 0 : -ENOMEM;

	for (size_t done = 0; done < size && !ret; done += WINDOW) {
		size_t step = min_size(size - done, WINDOW);

		pattern_make(window, done, step, seed);
		ret = berth_copy((char *)ptr + done, window, step);
	}
	free(window);
	return ret;
}

/* Against the pattern of *@seed, or if that is NULL, against @byte. */
static int check(const void *ptr, size_t size, const uint64_t *seed, unsigned char byte)
{
	uint64_t *expected = malloc(min_size(size, WINDOW) + 8);
	char *found = malloc(min_size(size, WINDOW) + 1);
	int ret = expected && found ? 0 : -ENOMEM;

	for (size_t done = 0; done < size && !ret; done += WINDOW) {
		size_t step = min_size(size - done, WINDOW);

		if (seed)
			pattern_make(expected, done, step, *seed);
		else
			memset(expected, byte, step);
		ret = berth_copy(found, (const char *)ptr + done, step);
		if (!ret && memcmp(found, expected, step))
			ret = -EILSEQ;
	}
	free(expected);
	free(found);
	return ret;
}

int pattern_check(const void *ptr, size_t size, uint64_t seed)
{
	return check(ptr, size, &seed, 0);
}

int bytes_check(const void *ptr, size_t size, unsigned char byte)
{
	return check(ptr, size, NULL, byte);
}

struct berth_pool_stats pool_stats(struct berth_pool *pool)
{
	struct berth_pool_stats stats = { .sz = sizeof(stats) };

	if (berth_pool_stats(pool, &stats))
		abort();
	return stats;
}
