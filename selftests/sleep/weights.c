// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "selftests/sleep/weights.h"

int weights_create(const struct berth_file_block *blocks, size_t count)
{
	char path[] = "/var/tmp/berth-weights-XXXXXX";
	int fd = mkostemp(path, O_CLOEXEC);

	if (fd < 0 || unlink(path))
		abort();
	return weights_write(fd, blocks, count);
}

int weights_write(int fd, const struct berth_file_block *blocks, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		char *bytes = malloc(blocks[i].size + 1);

		if (!bytes || pattern_write(bytes, blocks[i].size, blocks[i].offset) ||
		    pwrite(fd, bytes, blocks[i].size, blocks[i].offset) != (ssize_t)blocks[i].size)
			abort();
		free(bytes);
	}
	return fd;
}

int weights_check(const struct berth_file_block *blocks, size_t count)
{
	int ret = 0;

	for (size_t i = 0; !ret && i < count; i++)
		if (blocks[i].ptr)
			ret = pattern_check(blocks[i].ptr, blocks[i].size, blocks[i].offset);
	return ret;
}

bool weights_hold(int fd, const struct berth_file_block *block)
{
	char *bytes = malloc(block->size);
	bool holds = bytes &&
		     pread(fd, bytes, block->size, block->offset) == (ssize_t)block->size &&
		     !pattern_check(bytes, block->size, block->offset);

	free(bytes);
	return holds;
}

void weights_touch(int fd)
{
	struct stat status;

	if (fstat(fd, &status))
		abort();
	status.st_mtim.tv_sec++;
	if (futimens(fd, (struct timespec[]){ status.st_atim, status.st_mtim }))
		abort();
}

int pool_cycle(struct berth_pool *pool, enum berth_tier tier)
{
	int ret = berth_pool_evict(pool, tier) ?: berth_pool_restore(pool);

	return ret ?: berth_pool_validate(pool);
}

int flip_byte(int node, void *ptr)
{
	const struct model_control *model = model_of(node);
	char byte;
	int ret = berth_copy(&byte, ptr, 1);

	if (ret)
		return ret;
	byte = (char)~byte;
	if (model)
		return model->write(BERTH_NODE_INDEX(node), ptr, &byte, 1);
	if (node != BERTH_CPU(0))
		return berth_copy(ptr, &byte, 1);
	*(volatile char *)ptr = byte;
	return 0;
}

uint64_t pool_caps(struct berth_pool *pool)
{
	BERTH_OPTS(berth_pool_info, info);

	if (berth_pool_info(pool, &info))
		abort();
	return info.caps;
}
