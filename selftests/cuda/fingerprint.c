// SPDX-License-Identifier: MIT
/* The back end's fingerprints: they find each change and no other, and disturb nothing. */
#include <sys/mman.h>

#include "lib/base/thread.h"
#include "lib/driver/backend.h"
#include "selftests/cuda/common.h"

#define THREADS 6

static const struct backend *backend(void)
{
	return backend_of_node(CUDA0);
}

/* A chunk that no GPU has access to, and room for two sets of its fingerprints. */
struct subject {
	struct mapping mapping;
	size_t cells;
	struct fingerprint *before, *after;
};

static const struct memory_spec spec = { .node = CUDA0, .memory = BERTH_MEMORY_DEVICE };

static int subject_create(struct subject *subject, size_t size)
{
	struct mapping *mapping = &subject->mapping;

	*subject = (struct subject){ .mapping.size = size, .cells = size / FINGERPRINT_CELL };
	subject->before = calloc(2 * subject->cells, sizeof(*subject->before));
	subject->after = subject->before + subject->cells;
	return backend()->reserve(&spec, size, 0, NULL, &mapping->addr)		       ?:
		       backend()->create(&spec, mapping->addr, size, &mapping->buffer) ?:
		       backend()->map(mapping)					       ?:
		       backend()->fill(&(struct span){ mapping->addr, mapping }, 0, size);
}

static int subject_destroy(struct subject *subject)
{
	struct mapping *mapping = &subject->mapping;

	free(subject->before);
	return backend()->unmap(mapping)		   ?:
		       backend()->release(mapping->buffer) ?:
		       backend()->unreserve(&spec, mapping->addr, mapping->size);
}

static int set_byte(struct subject *subject, size_t offset, uint8_t byte)
{
	struct span span = { (char *)subject->mapping.addr + offset, &subject->mapping };

	return backend()->fill(&span, byte, 1);
}

static bool has_changed(const struct subject *subject, size_t cell)
{
	return memcmp(&subject->before[cell], &subject->after[cell], sizeof(struct fingerprint));
}

/* Sets one byte. Returns whether the fingerprint of its cell changes, and no other. */
static bool finds_change(struct subject *subject, size_t offset, uint8_t byte)
{
	bool right = !backend()->fingerprint(&subject->mapping, subject->before) &&
		     !set_byte(subject, offset, byte) &&
		     !backend()->fingerprint(&subject->mapping, subject->after);

	for (size_t cell = 0; cell < subject->cells; cell++)
		right &= has_changed(subject, cell) == (cell == offset / FINGERPRINT_CELL);
	return right;
}

FIXTURE(chunk)
{
	struct subject subject;
};

FIXTURE_SETUP(chunk)
{
	REQUIRE_GPUS(1);
	ASSERT_OK(subject_create(&self->subject, 2 * MiB));
}

FIXTURE_TEARDOWN(chunk)
{
	if (self->subject.cells)
		EXPECT_OK(subject_destroy(&self->subject));
}

/* The stride reaches each thread of a block, each round of its loop and each byte of a load. */
TEST_F(chunk, one_flipped_bit_changes_its_cell_and_no_other)
{
	ASSERT_OK(backend()->start_fingerprints(CUDA0));
	for (size_t i = 0; i < 256; i++) {
		size_t offset = i % 32 * FINGERPRINT_CELL + i / 16 * 4096 + i * 16 + i % 16;

		ASSERT_TRUE(finds_change(&self->subject, offset, 1 << i % 8))
		TH_LOG("byte %zu", offset);
	}
}

TEST_F(chunk, equal_cells_agree_and_the_place_of_a_byte_counts)
{
	struct subject *subject = &self->subject;

	ASSERT_OK(backend()->start_fingerprints(CUDA0));
	ASSERT_OK(set_byte(subject, 100, 1));
	ASSERT_OK(set_byte(subject, FINGERPRINT_CELL + 100, 1));
	ASSERT_OK(set_byte(subject, 2 * FINGERPRINT_CELL + 116, 1));
	ASSERT_OK(backend()->fingerprint(&subject->mapping, subject->before));
	for (size_t i = 0; i < 2; i++) {
		ASSERT_EQ(subject->before[0].sums[i], subject->before[1].sums[i]);
		ASSERT_NE(subject->before[0].sums[i], subject->before[2].sums[i]);
	}
}

TEST(a_chunk_may_take_several_launches)
{
	size_t size = getenv("BERTH_MODEL_CUDA") ? 258 * MiB : 4 * GiB;
	struct subject subject;
	uint64_t start;

	REQUIRE_GPUS(1);
	ASSERT_OK(backend()->start_fingerprints(CUDA0));
	ASSERT_OK(subject_create(&subject, size));
	start = clock_ns();
	ASSERT_TRUE(finds_change(&subject, size - 1, 0x80));
	ksft_print_msg("result: fingerprints are taken at %.0f GB/s\n",
		       2.0 * size / (clock_ns() - start));
	ASSERT_OK(subject_destroy(&subject));
}

static void *change_own_chunk(void *data)
{
	bool right = !backend()->start_fingerprints(CUDA0);

	for (size_t i = 0; i < 8 && right; i++)
		right = finds_change(data, ((uintptr_t)data + i * 70001) % (2 * MiB), 1 + i);
	return right ? data : NULL;
}

TEST(threads_start_and_take_them_at_once_beside_a_capture)
{
	struct subject subjects[THREADS];
	pthread_t threads[THREADS];
	void *stream, *result;

	REQUIRE_GPUS(1);
	for (size_t i = 0; i < THREADS; i++)
		ASSERT_OK(subject_create(&subjects[i], 2 * MiB));
	ASSERT_CU(cuda_stream_create(0, &stream));
	ASSERT_CU(cuda_capture_begin(stream));
	for (size_t i = 0; i < THREADS; i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, change_own_chunk, &subjects[i]));
	for (size_t i = 0; i < THREADS; i++) {
		ASSERT_EQ(0, pthread_join(threads[i], &result));
		ASSERT_NE(NULL, result);
	}
	ASSERT_CU(cuda_capture_end(stream, NULL));
	for (size_t i = 0; i < THREADS; i++)
		ASSERT_OK(subject_destroy(&subjects[i]));
}

TEST_F(chunk, a_full_gpu_takes_them)
{
	uint64_t calls;

	REQUIRE_MODEL();
	ASSERT_OK(backend()->start_fingerprints(CUDA0));
	calls = model_cuda()->calls();
	ASSERT_OK(backend()->start_fingerprints(CUDA0));
	ASSERT_EQ(calls, model_cuda()->calls());
	model_cuda()->rival(0, 0);
	calls = model_cuda()->calls_named("cuStreamCreate");
	ASSERT_TRUE(finds_change(&self->subject, 0, 1));
	ASSERT_EQ(calls, model_cuda()->calls_named("cuStreamCreate"));
}

static void check_refusal(struct __test_metadata *_metadata, struct subject *subject,
			  const char *quirk)
{
	REQUIRE_MODEL();
	SET_ON_MODEL(quirk, "1");
	ASSERT_FAILS(-EOPNOTSUPP, backend()->start_fingerprints(CUDA0), "fingerprint kernel");
	SET_ON_MODEL(quirk, NULL);
	ASSERT_FAILS(-EOPNOTSUPP, backend()->start_fingerprints(CUDA0), "fingerprint kernel");
	ASSERT_FAILS(-EOPNOTSUPP, backend()->fingerprint(&subject->mapping, subject->before),
		     "start");
}

TEST_F(chunk, a_kernel_that_gives_wrong_sums_is_never_used)
{
	check_refusal(_metadata, &self->subject, "skip-kernels");
}

TEST_F(chunk, a_driver_without_a_compiler_is_asked_once)
{
	check_refusal(_metadata, &self->subject, "no-jit");
}

TEST_F(chunk, a_start_that_fails_at_any_call_can_be_repeated)
{
	uint64_t nth = 0;

	REQUIRE_MODEL();
	do
		model_cuda()->fail(++nth, true);
	while (backend()->start_fingerprints(CUDA0) && nth < 100);
	model_cuda()->fail(0, false);
	ASSERT_GT(nth, 10);
	ASSERT_TRUE(finds_change(&self->subject, 0, 1));
}

TEST(each_process_draws_its_own_key)
{
	struct fingerprint *found = mmap(NULL, 2 * sizeof(*found), PROT_READ | PROT_WRITE,
					 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct subject subject;

	for (size_t i = 0; i < 2; i++) {
		pid_t child = fork();

		if (!child) {
			ASSERT_OK(backend()->start_fingerprints(CUDA0));
			ASSERT_OK(subject_create(&subject, 2 * MiB));
			ASSERT_OK(backend()->fingerprint(&subject.mapping, subject.before));
			found[i] = subject.before[0];
			_exit(!!subject_destroy(&subject));
		}
		ASSERT_TRUE(ends_well(child));
	}
	ASSERT_NE(found[0].sums[0], found[1].sums[0]);
}

TEST_HARNESS_MAIN
