// SPDX-License-Identifier: MIT
/*
 * Hashing device memory in place, so that a sleep can tell what has changed without copying it.
 *
 * The hash is NH, from UMAC (RFC 4418), taken twice: the second time with the key shifted by four
 * words. The key is random, so whatever a program writes, a changed cell keeps its fingerprint
 * with a chance of at most 2^-64. The driver compiles fingerprint.ptx for the GPU at hand.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "cuda/stream.h"

#define CELL_WORDS (FINGERPRINT_CELL / sizeof(uint32_t))
#define KEY_SHIFT 4
#define THREADS 256
/* One launch covers at most this many cells, which is 256 MiB. */
#define SLOT_CELLS 4096
#define SLOT_SIZE (SLOT_CELLS * sizeof(struct fingerprint))
#define SAMPLE_CELLS 2

__asm__(".pushsection .rodata\n"
	"fingerprint_ptx: .incbin \"cuda/fingerprint.ptx\"\n"
	".byte 0\n"
	".popsection");
extern const char fingerprint_ptx[] __attribute__((visibility("hidden")));

/* The host's copy of the key, and of the bytes on which the kernel is tested. */
struct sample {
	uint32_t key[CELL_WORDS + KEY_SHIFT];
	uint32_t cells[SAMPLE_CELLS][CELL_WORDS];
};

void fingerprinter_init(struct fingerprinter *fingerprinter)
{
	pthread_mutex_init(&fingerprinter->start_lock, NULL);
	for (size_t i = 0; i < FINGERPRINT_SLOTS; i++)
		pthread_mutex_init(&fingerprinter->slot_locks[i], NULL);
}

/* Launches the kernel on @count cells at @from, and has their sums reach @cells through @slot. */
static int hash_in_slot(const struct scope *scope, CUdeviceptr slot, CUdeviceptr from, size_t count,
			struct fingerprint *cells)
{
	struct fingerprinter *fingerprinter = &scope->gpu->fingerprinter;
	struct transfer sums = { { cells }, { (void *)(uintptr_t)slot }, count * sizeof(*cells) };
	void *arguments[] = { &from, &fingerprinter->key, &slot };
	struct own_stream *own;
	bool queued;
	int ret = own_stream_get(scope, &own);

	if (ret)
		return ret;
	ret = gpu_try(scope->gpu,
		      scope->calls->LaunchKernel(fingerprinter->kernel, count, 1, 1, THREADS, 1, 1,
						 0, own->stream, arguments, NULL),
		      "launch the fingerprint kernel");
	queued = !ret;
	if (queued)
		ret = queue_copy(scope, own->stream, &sums, &queued);
	return own_stream_finish(scope, own, queued, ret);
}

static int hash_on_gpu(const struct scope *scope, CUdeviceptr from, size_t count,
		       struct fingerprint *cells)
{
	struct fingerprinter *fingerprinter = &scope->gpu->fingerprinter;
	size_t slot = __atomic_fetch_add(&fingerprinter->next_slot, 1, __ATOMIC_RELAXED) %
		      FINGERPRINT_SLOTS;
	int ret = 0;

	pthread_mutex_lock(&fingerprinter->slot_locks[slot]);
	for (size_t done = 0; done < count && !ret; done += SLOT_CELLS)
		ret = hash_in_slot(scope, fingerprinter->sums + slot * SLOT_SIZE,
				   from + done * FINGERPRINT_CELL,
				   min_size(count - done, SLOT_CELLS), cells + done);
	pthread_mutex_unlock(&fingerprinter->slot_locks[slot]);
	return ret;
}

/* What the kernel must give. */
static struct fingerprint hash_cell(const uint32_t *words, const uint32_t *key)
{
	struct fingerprint result = { { 0 } };

	for (size_t pass = 0; pass < ARRAY_SIZE(result.sums); pass++, key += KEY_SHIFT)
		for (size_t i = 0; i < CELL_WORDS; i += 2)
			result.sums[pass] +=
				(uint64_t)(words[i] + key[i]) * (words[i + 1] + key[i + 1]);
	return result;
}

static int upload(const struct scope *scope, CUdeviceptr to, void *from, size_t size)
{
	struct transfer transfer = { { (void *)(uintptr_t)to }, { from }, size };

	return copy_by_gpu(scope, &transfer, 1);
}

static int fail_broken(const struct gpu_device *gpu)
{
	return fail(
		-EOPNOTSUPP,
		"%s: the driver cannot run Berth's fingerprint kernel, or gets its sums wrong; check that libnvidia-ptxjitcompiler is installed",
		node_text(gpu->node).s);
}

/* The GPU hashes @sample, and must agree with the CPU. */
static int check_sample(const struct scope *scope, struct sample *sample)
{
	struct fingerprinter *fingerprinter = &scope->gpu->fingerprinter;
	struct fingerprint found[SAMPLE_CELLS];
	int ret = upload(scope, fingerprinter->sample, sample->cells, sizeof(sample->cells));

	if (!ret)
		ret = hash_on_gpu(scope, fingerprinter->sample, SAMPLE_CELLS, found);
	for (size_t i = 0; i < SAMPLE_CELLS && !ret; i++) {
		struct fingerprint expected = hash_cell(sample->cells[i], sample->key);

		if (memcmp(&found[i], &expected, sizeof(expected)))
			ret = fail_broken(scope->gpu);
	}
	return ret;
}

static int randomize(void *bytes, size_t size)
{
	while (size) {
		ssize_t got = getrandom(bytes, size, 0);

		if (got < 0 && errno != EINTR)
			return fail(-errno, "cannot draw a key for fingerprints: %s",
				    errno_text(errno).s);
		if (got > 0) {
			bytes = (char *)bytes + got;
			size -= got;
		}
	}
	return 0;
}

/* Gives the GPU a key, and tests the kernel on random bytes before and after one flipped bit. */
static int install_key_and_test(const struct scope *scope)
{
	struct sample *sample = malloc(sizeof(*sample));
	int ret;

	if (!sample)
		return fail_no_metadata();
	ret = randomize(sample, sizeof(*sample));
	if (!ret)
		ret = upload(scope, scope->gpu->fingerprinter.key, sample->key,
			     sizeof(sample->key));
	if (!ret)
		ret = check_sample(scope, sample);
	if (!ret) {
		sample->cells[SAMPLE_CELLS - 1][CELL_WORDS - 1] ^= 1;
		ret = check_sample(scope, sample);
	}
	free(sample);
	return ret;
}

static int find_global(const struct scope *scope, const char *name, size_t size, CUdeviceptr *ptr)
{
	CUmodule module = scope->gpu->fingerprinter.module;
	size_t found;
	int ret = gpu_try(scope->gpu, scope->calls->ModuleGetGlobal(ptr, &found, module, name),
			  "find %s in the fingerprint kernel's module", name);

	return !ret && found != size ? fail_broken(scope->gpu) : ret;
}

/* A module that was loaded stays so, also if a later step fails: the next start goes on with it. */
static int load_module(const struct scope *scope)
{
	struct fingerprinter *fingerprinter = &scope->gpu->fingerprinter;
	CUmodule module;
	CUresult result;

	if (fingerprinter->module)
		return 0;
	result = scope->calls->ModuleLoadData(&module, fingerprint_ptx);
	if (!result)
		fingerprinter->module = module;
	if (result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_INVALID_PTX ||
	    (result >= CUDA_ERROR_JIT_COMPILER_NOT_FOUND &&
	     result <= CUDA_ERROR_JIT_COMPILATION_DISABLED))
		return fail_broken(scope->gpu);
	return gpu_try(scope->gpu, result, "load the fingerprint kernel");
}

/* Needs the start lock. */
static int start(struct gpu_device *gpu)
{
	struct fingerprinter *fingerprinter = &gpu->fingerprinter;
	struct scope scope;
	int ret = scope_enter(&scope, gpu);

	if (ret)
		return ret;
	ret = load_module(&scope);
	if (!ret)
		ret = gpu_try(gpu,
			      scope.calls->ModuleGetFunction(&fingerprinter->kernel,
							     fingerprinter->module,
							     "berth_fingerprint"),
			      "find the fingerprint kernel");
	if (!ret)
		ret = find_global(&scope, "berth_key", (CELL_WORDS + KEY_SHIFT) * sizeof(uint32_t),
				  &fingerprinter->key);
	if (!ret)
		ret = find_global(&scope, "berth_sums", FINGERPRINT_SLOTS * SLOT_SIZE,
				  &fingerprinter->sums);
	if (!ret)
		ret = find_global(&scope, "berth_sample", SAMPLE_CELLS * FINGERPRINT_CELL,
				  &fingerprinter->sample);
	if (!ret)
		ret = install_key_and_test(&scope);
	scope_leave(&scope);
	return ret;
}

/* A shortage or a passing error is tried again by the next call, and a broken kernel is not. */
int gpu_start_fingerprints(int node)
{
	struct fingerprinter *fingerprinter;
	struct gpu_device *gpu;
	int ret = gpu_of(node, &gpu);

	if (ret)
		return ret;
	fingerprinter = &gpu->fingerprinter;
	if (load_acquire(&fingerprinter->ready))
		return 0;
	pthread_mutex_lock(&fingerprinter->start_lock);
	if (!fingerprinter->ready) {
		ret = fingerprinter->broken ? fail_broken(gpu) : start(gpu);
		fingerprinter->broken = ret == -EOPNOTSUPP;
		store_release(&fingerprinter->ready, !ret);
	}
	pthread_mutex_unlock(&fingerprinter->start_lock);
	return ret;
}

int gpu_fingerprint(struct mapping *mapping, struct fingerprint *cells)
{
	struct gpu_device *gpu = to_gpu_buffer(mapping->buffer)->gpu;
	struct span chunk = { mapping->addr, mapping };
	struct scope scope;
	int ret;

	if (mapping->buffer->memory != BERTH_MEMORY_DEVICE ||
	    !load_acquire(&gpu->fingerprinter.ready))
		return fail(-EOPNOTSUPP, "%s: fingerprints need device memory, and a start",
			    node_text(gpu->node).s);
	ret = scope_enter(&scope, gpu);
	if (ret)
		return ret;
	ret = span_borrow(&chunk, gpu_index(gpu), false);
	if (!ret) {
		ret = hash_on_gpu(&scope, device_ptr(chunk.addr), mapping->size / FINGERPRINT_CELL,
				  cells);
		ret = span_give_back(&chunk, gpu_index(gpu), ret);
	}
	scope_leave(&scope);
	return ret;
}
