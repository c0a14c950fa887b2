// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "selftests/evict/tenant.h"

int tenant_add(struct tenant *tenant, size_t count, size_t size)
{
	int ret = tenant->count + count > TENANT_BLOCKS ? -E2BIG : 0;

	while (!ret && count--) {
		void *block;

		ret = berth_alloc(tenant->pool, size, 0, &block);
		if (ret)
			break;
		tenant->blocks[tenant->count] = block;
		tenant->sizes[tenant->count++] = size;
		ret = pattern_write(block, size, (uintptr_t)block);
	}
	return ret;
}

int tenant_add_odd(struct tenant *tenant)
{
	static const size_t sizes[] = { 1, 77, 4097, 33333, MiB - 1, 3 * MiB + 511, 300, MiB + 13 };
	int ret = 0;

	for (size_t i = 0; !ret && i < ARRAY_SIZE(sizes); i++)
		ret = tenant_add(tenant, 1, sizes[i]);
	return ret;
}

int tenant_free(struct tenant *tenant, size_t index)
{
	int ret = berth_free(tenant->blocks[index]);

	if (!ret)
		tenant->blocks[index] = NULL;
	return ret;
}

int tenant_check(const struct tenant *tenant)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < tenant->count; i++)
		if (tenant->blocks[i])
			ret = pattern_check(tenant->blocks[i], tenant->sizes[i],
					    (uintptr_t)tenant->blocks[i]);
	return ret;
}

int tenant_cycle(const struct tenant *tenant, enum berth_tier tier)
{
	int ret = berth_pool_evict(tenant->pool, tier);

	if (!ret)
		ret = berth_pool_restore(tenant->pool);
	return ret ? ret : tenant_check(tenant);
}

int tenant_destroy(struct tenant *tenant)
{
	int invalid = tenant->pool ? berth_pool_validate(tenant->pool) : 0;
	int ret = berth_pool_destroy(tenant->pool);

	*tenant = (struct tenant){ 0 };
	return invalid ? invalid : ret;
}

struct berth_evict_info evict_info(struct berth_pool *pool)
{
	struct berth_evict_info info = { .sz = sizeof(info) };

	if (berth_pool_evict_info(pool, &info))
		abort();
	return info;
}

struct berth_usage_info node_usage(int node, enum berth_memory memory)
{
	struct berth_usage_info info = { .sz = sizeof(info) };

	if (berth_node_usage(node, memory, &info))
		abort();
	return info;
}

bool is_ram(int node, enum berth_memory memory)
{
	struct berth_node_info info = { .sz = sizeof(info) };
	struct berth_topology *topology;

	if (berth_topology_open(NULL, &topology) || berth_topology_find(topology, node, &info))
		abort();
	berth_topology_close(topology);
	return memory != BERTH_MEMORY_DEVICE || info.flags & BERTH_NODE_APU;
}

struct model_counts driver_counts(int node)
{
	struct model_counts counts = { 0 };

	if (model_of(node))
		model_of(node)->counts(&counts);
	return counts;
}

uint64_t status_bytes(const char *key)
{
	FILE *file = fopen("/proc/self/status", "r");
	uint64_t kib = 0;
	char line[256];

	while (file && fgets(line, sizeof(line), file))
		if (!strncmp(line, key, strlen(key)))
			kib = strtoull(line + strlen(key), NULL, 10);
	if (file)
		fclose(file);
	return kib * KiB;
}

int unnamed_files(const char *dir, int *last)
{
	DIR *fds = opendir("/proc/self/fd");
	const struct dirent *entry;
	int count = 0;

	while (fds && (entry = readdir(fds))) {
		char target[PATH_MAX] = "";

		if (readlinkat(dirfd(fds), entry->d_name, target, sizeof(target) - 1) < 0 ||
		    strncmp(target, dir, strlen(dir)) || !strstr(target, " (deleted)"))
			continue;
		count++;
		if (last)
			*last = (int)strtol(entry->d_name, NULL, 10);
	}
	if (fds)
		closedir(fds);
	return count;
}

int in_child(int (*function)(void *data), void *data)
{
	pid_t child = fork();
	int status;

	if (!child)
		_exit(function(data));
	if (child < 0 || waitpid(child, &status, 0) != child)
		abort();
	return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}
