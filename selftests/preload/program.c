// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "selftests/preload/program.h"

struct stage *stage;

static char folder[64], log_path[80];

void mismatch(long long expected, long long value, const char *what, const char *file, int line)
{
	fprintf(stderr, "# %s:%d: %s is %lld, not %lld; Berth's last error: %s\n", file, line, what,
		value, expected, berth_last_error());
	_exit(1);
}

void stage_open(void)
{
	snprintf(folder, sizeof(folder), "/tmp/berth-share-XXXXXX");
	MUST(!mkdtemp(folder));
	MUST(setenv("BERTH_RUNTIME_DIR", folder, 1));
	snprintf(log_path, sizeof(log_path), "%s/.said", folder);
	stage = mmap(NULL, sizeof(*stage), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	MUST(stage == MAP_FAILED);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
	return remove(path);
}

void stage_close(void)
{
	nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

/* Prints the lines if @words is NULL. */
int stage_heard(const char *words)
{
	FILE *log = fopen(log_path, "re");
	char line[2048];
	int count = 0;

	while (log && fgets(line, sizeof(line), log)) {
		if (words)
			count += !!strstr(line, words);
		else
			fprintf(stderr, "# %s", line);
	}
	if (log)
		fclose(log);
	return count;
}

static void apply_settings(const char *settings)
{
	static char copy[256];
	char job[16], *rest = copy;

	snprintf(job, sizeof(job), "%d", getpid());
	MUST(setenv("BERTH_SHARE_JOB", job, 1));
	snprintf(copy, sizeof(copy), "%s", settings ?: "");
	for (char *word; (word = strtok_r(rest, " ", &rest));)
		MUST(putenv(word));
}

pid_t program_start(void (*body)(int index), int index, const char *settings)
{
	pid_t pid = fork();

	MUST(pid < 0);
	if (pid)
		return pid;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	MUST(dup2(open(log_path, O_WRONLY | O_CREAT | O_APPEND, 0600), STDERR_FILENO) < 0);
	apply_settings(settings);
	body(index);
	MUST(model_cuda() && model_cuda()->faults());
	_exit(0);
}

int program_wait(pid_t pid)
{
	int status;

	MUST_BE(pid, waitpid(pid, &status, 0));
	if (status)
		stage_heard(NULL);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void program_kill(pid_t pid)
{
	int status;

	kill(pid, SIGKILL);
	MUST_BE(pid, waitpid(pid, &status, 0));
	if (status != SIGKILL)
		stage_heard(NULL);
	MUST_BE(SIGKILL, status);
}

struct berth_group_pool_info pool_of(pid_t pid)
{
	static __thread char note[256];
	BERTH_OPTS(berth_group_pool_info, info);
	struct berth_group_pool_info found = { .note = "" };
	struct berth_group_snapshot *snapshot;

	MUST(berth_group_snapshot_open(NULL, &snapshot));
	for (size_t i = 0; !found.pid && !berth_group_snapshot_pool(snapshot, i, &info); i++) {
		if (info.pid != pid)
			continue;
		snprintf(note, sizeof(note), "%s", info.note ?: "");
		found = info;
		found.note = note;
	}
	berth_group_snapshot_close(snapshot);
	return found;
}

CUcontext use_gpu(int gpu)
{
	CUcontext context;

	MUST(cuInit(0));
	MUST(cuDevicePrimaryCtxRetain(&context, gpu));
	MUST(cuCtxSetCurrent(context));
	return context;
}

CUdeviceptr allocate(size_t size)
{
	CUdeviceptr ptr;

	MUST(cuMemAlloc_v2(&ptr, size));
	return ptr;
}

uint32_t *make_words(size_t size, uint64_t seed, uint32_t added)
{
	uint32_t *words = malloc(size), word = next_random(&seed);

	MUST(!words);
	for (size_t i = 0; i < size / sizeof(*words); i++) {
		word = word * 1664525 + 1013904223;
		words[i] = word + added;
	}
	return words;
}

void fill(CUdeviceptr ptr, size_t size, uint64_t seed)
{
	uint32_t *words = make_words(size, seed, 0);

	MUST(cuMemcpy(ptr, (uintptr_t)words, size));
	MUST(cuStreamSynchronize(NULL));
	free(words);
}

void verify(CUdeviceptr ptr, size_t size, uint64_t seed, uint32_t added)
{
	uint32_t *words = make_words(size, seed, added), *found = malloc(size);

	MUST(!found);
	MUST(cuMemcpy((uintptr_t)found, ptr, size));
	MUST(memcmp(words, found, size));
	free(words);
	free(found);
}

size_t free_memory(void)
{
	size_t free_bytes, total;

	MUST(cuMemGetInfo_v2(&free_bytes, &total));
	return free_bytes;
}

CUdeviceptr map_own(int gpu, size_t size, size_t step, CUmemGenericAllocationHandle *last)
{
	CUmemAllocationProp prop = { CU_MEM_ALLOCATION_TYPE_PINNED,
				     CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
				     { CU_MEM_LOCATION_TYPE_DEVICE, gpu } };
	CUmemAccessDesc access = { prop.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUmemGenericAllocationHandle handle;
	CUdeviceptr ptr;

	MUST(cuMemAddressReserve(&ptr, size, 0, 0, 0));
	for (size_t done = 0; done < size; done += step) {
		MUST(cuMemCreate(&handle, step, &prop, 0));
		MUST(cuMemMap(ptr + done, step, 0, handle, 0));
		if (last && done + step == size)
			*last = handle;
		else
			MUST(cuMemRelease(handle));
	}
	MUST(cuMemSetAccess(ptr, size, &access, 1));
	return ptr;
}

void fall_asleep(void)
{
	MUST(berth_group_evict(NULL, getpid(), NULL, BERTH_TIER_HOST));
	MUST_BE(true, is_asleep());
}

bool is_asleep(void)
{
	struct berth_group_pool_info pool = pool_of(getpid());

	return pool.pid && !pool.pins && !pool.held_bytes;
}
