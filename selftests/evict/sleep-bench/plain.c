// SPDX-License-Identifier: MIT
/* The baselines that need no Berth: direct I/O on eight threads, and one thread's copy rate. */
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "selftests/evict/sleep-bench/bench.h"

#define THREADS 8
#define REQUEST_SIZE (4 * MiB)
#define HUGE_PAGE (2 * MiB)

struct transfer_job {
	const struct plain_file *file;
	bool writing;
	size_t next; /* The first byte that no thread has taken. */
};

char *map_huge_pages(size_t size)
{
	char *start = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t skip = -(uintptr_t)start % HUGE_PAGE;

	check_system(start != MAP_FAILED, "cannot map memory");
	munmap(start, skip);
	munmap(start + skip + size, HUGE_PAGE - skip);
	madvise(start + skip, size, MADV_HUGEPAGE);
	return start + skip;
}

void renew_pages(void)
{
	char *pages = map_huge_pages(config.size);

	for (size_t at = 0; at < config.size; at += 4 * KiB)
		((volatile char *)pages)[at] = 1;
	munmap(pages, config.size);
}

static void *transfer(void *data)
{
	struct transfer_job *job = data;
	const struct plain_file *file = job->file;
	size_t at;

	while ((at = __atomic_fetch_add(&job->next, REQUEST_SIZE, __ATOMIC_RELAXED)) <
	       config.size) {
		size_t size = min_size(REQUEST_SIZE, config.size - at);
		ssize_t done = job->writing ? pwrite(file->fd, file->pages + at, size, (off_t)at) :
					      pread(file->fd, file->pages + at, size, (off_t)at);

		check_system(done == (ssize_t)size, "direct I/O failed");
	}
	return NULL;
}

static void transfer_all(const struct plain_file *file, bool writing)
{
	struct transfer_job job = { file, writing };
	pthread_t threads[THREADS];

	for (size_t i = 0; i < THREADS; i++) {
		errno = pthread_create(&threads[i], NULL, transfer, &job);
		check_system(!errno, "cannot start a thread");
	}
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

void plain_open(struct plain_file *file)
{
	*file = (struct plain_file){ -1, map_huge_pages(config.size) };
	check(pattern_write(file->pages, config.size, 1));
}

void plain_close(struct plain_file *file)
{
	close(file->fd);
	munmap(file->pages, config.size);
}

double plain_write(struct plain_file *file)
{
	double start;

	if (file->fd >= 0)
		close(file->fd);
	start = now();
	file->fd = open(".", O_TMPFILE | O_RDWR | O_DIRECT | O_CLOEXEC, 0600);
	check_system(file->fd >= 0, "cannot make a file for direct I/O in the folder");
	/* Writes that lengthen a file run one at a time. */
	check_system(!fallocate(file->fd, 0, 0, (off_t)config.size), "cannot reserve disk space");
	transfer_all(file, true);
	return now() - start;
}

/* The old pages stay until the end, so that this finds no more pages just freed than a load does. */
double plain_read(struct plain_file *file)
{
	char *old = file->pages;
	double start, seconds;

	renew_pages();
	start = now();
	file->pages = map_huge_pages(config.size);
	transfer_all(file, false);
	seconds = now() - start;
	munmap(old, config.size);
	return seconds;
}

/* Those are what a thread does with each piece that passes through staging. */
void print_host_rates(void)
{
	char *from = map_huge_pages(config.size), *to = map_huge_pages(config.size);
	double gb = (double)config.size / 1e9, start, fault, copy;

	memset(from, 1, config.size);
	start = now();
	for (size_t at = 0; at < config.size; at += 4 * KiB)
		((volatile char *)to)[at] = 1;
	fault = now() - start;
	for (size_t at = 0; at < config.size; at += REQUEST_SIZE)
		memcpy(to + at, from + at, min_size(REQUEST_SIZE, config.size - at));
	copy = now() - start - fault;
	check(memcmp(to, from, config.size) ? -EILSEQ : 0);
	printf("  One thread of this host copies %.1f GB/s, and faults in %.1f GB/s of new pages.\n",
	       gb / copy, gb / fault);
	munmap(from, config.size);
	munmap(to, config.size);
}
