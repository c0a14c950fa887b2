// SPDX-License-Identifier: MIT
/*
 * What Berth and ROCr ask of the driver for the same request, as the model logs it. Each
 * deliberate difference has its reason.
 */
#include "selftests/kfd-model/log.h"
#include "selftests/lib/harness.h"
#include "selftests/rocr/rocr.h"

#define BLOCK (4 * MiB)
#define HOST BERTH_CPU(0)
#define MAX_REQUESTS 64
#define FENCE_SYSTEM 0x100000U

/* An allocation of BLOCK bytes on @to or, if there is a @from, a copy. */
struct request {
	int to, from;
	size_t size;
	enum berth_grain grain;
	bool contiguous;
};

/* Empty if the request could not be made. */
struct asked {
	uint32_t flags;
	char packets[1024]; /* a line each; of a copy and a fence, only what is not an address */
	size_t copied;	    /* from the start of one end to the start of the other, without a gap */
	uint32_t fence;
};

FIXTURE(both)
{
	struct berth_topology *topology;
	struct request requests[MAX_REQUESTS];
	size_t count;
	int gpus[MAX_REQUESTS / 8]; /* the first of each target */
	size_t gpu_count;
	int last_gpu;
};

ROCR_VARIANTS(both);

FIXTURE_SETUP(both)
{
	struct berth_node_info info = { .sz = sizeof(info) };
	char targets[256] = "", name[32];

	if (!model_kfd())
		SKIP(return, "only the model tells what the driver is asked");
	REQUIRE_ROCR(variant->from_conda);
	ASSERT_OK(berth_topology_open(NULL, &self->topology));
	for (int node = BERTH_AMD(0); !berth_topology_find(self->topology, node, &info); node++) {
		self->last_gpu = node;
		snprintf(name, sizeof(name), "[%s]", info.target ?: "");
		if (strstr(targets, name) || self->gpu_count == ARRAY_SIZE(self->gpus))
			continue;
		strcat(targets, name);
		self->gpus[self->gpu_count++] = node;
	}
}

FIXTURE_TEARDOWN(both)
{
	berth_topology_close(self->topology);
}

#define ADD(...) (self->requests[self->count++] = (struct request){ __VA_ARGS__ })

static void note_flags(struct asked *asked)
{
	for (const char *line = log_text(); (line = log_find(line, "alloc "));) {
		unsigned int flags;
		size_t size;

		if (sscanf(line, "gpu=%*d va=%*x size=%zu flags=%x", &size, &flags) == 2 &&
		    size == BLOCK)
			asked->flags = flags;
	}
}

static uint64_t address_at(const uint32_t *words)
{
	return (uint64_t)words[1] << 32 | words[0];
}

static void note_packet(struct asked *asked, const char *line, const char *dst, const char *src)
{
	char *end = strchr(asked->packets, '\0'), name[16];
	size_t room = asked->packets + sizeof(asked->packets) - end;
	uint32_t word[7] = { 0 };
	int gpu;

	sscanf(line, "gpu=%d %15s %x %x %x %x %x %x %x", &gpu, name, word, word + 1, word + 2,
	       word + 3, word + 4, word + 5, word + 6);
	if (!strcmp(name, "copy")) {
		/* Not each count: ROCr cuts at 0x3fffff, and Berth at 0x3fffe0 to stay aligned. */
		snprintf(end, room, "gpu=%d copy %x %x\n", gpu, word[0], word[2]);
		if (address_at(word + 3) == (uintptr_t)src + asked->copied &&
		    address_at(word + 5) == (uintptr_t)dst + asked->copied)
			asked->copied += word[1] + 1;
	} else if (!strcmp(name, "fence")) {
		asked->fence = word[0];
	} else if (strcmp(name, "atomic") && strcmp(name, "trap")) {
		/* With those two ROCr ends a signal and raises an interrupt. Berth polls its fence. */
		snprintf(end, room, "%.*s\n", (int)strcspn(line, "\n"), line);
	}
}

static void note_packets(struct asked *asked, const void *dst, const void *src)
{
	/* The engine may still be at the last ones, and this waits for it. */
	model_kfd()->read(0, NULL, NULL, 0);
	for (const char *line = log_text(); (line = log_find(line, "sdma "));)
		note_packet(asked, line, dst, src);
}

static const struct rocr_agent *agent_of(int node)
{
	for_each_agent(agent) {
		if (agent->node == node)
			return agent;
	}
	return NULL;
}

static void *rocr_end(const struct rocr_agent *owner, const struct rocr_agent *other, size_t size)
{
	void *ptr = rocr_alloc(rocr_pool(owner, BERTH_GRAIN_COARSE), size, 0);

	if (!ptr || (other->is_gpu && hsa(amd_agents_allow_access)(1, &other->handle, NULL, ptr)))
		abort();
	return ptr;
}

static void ask_rocr(const struct request *request, struct asked *asked)
{
	const struct rocr_agent *to = agent_of(request->to), *from = agent_of(request->from);
	const struct rocr_pool *pool = to ? rocr_pool(to, request->grain) : NULL;
	void *dst, *src;

	if (!request->from && pool && (rocr.recent || !request->contiguous)) {
		log_start();
		if (!rocr_alloc(pool, BLOCK, request->contiguous ? ROCR_ALLOC_CONTIGUOUS : 0))
			abort();
		note_flags(asked);
	} else if (to && from) {
		dst = rocr_end(to, from, request->size);
		src = rocr_end(from, to, request->size);
		log_start();
		if (rocr_copy(dst, to, src, from, request->size))
			abort();
		note_packets(asked, dst, src);
	}
}

/*
 * ROCr makes all memory executable; Berth does so when it is asked to. Host memory that is also
 * dedicated would be GTT, so that its owner can mprotect() it.
 */
static int berth_end(int node, int other, const struct request *request, struct berth_pool **pool,
		     void **ptr)
{
	int gpu = other ?: BERTH_AMD(0);
	struct berth_pool_opts opts = {
		.sz = sizeof(opts),
		.node = node == HOST ? gpu : node,
		.memory = node == HOST ? BERTH_MEMORY_HOST : BERTH_MEMORY_DEVICE,
		.grain = request->grain,
		.flags = (node == HOST ? 0 : BERTH_POOL_DEDICATED) | BERTH_POOL_EXECUTABLE |
			 (request->contiguous ? BERTH_POOL_CONTIGUOUS : 0),
	};

	return berth_pool_create(&opts, pool) ?: berth_alloc(*pool, request->size ?: BLOCK, 0, ptr);
}

static int ask_berth(const struct request *request, struct asked *asked)
{
	struct berth_pool *to = NULL, *from = NULL;
	void *dst, *src;
	int ret;

	log_start();
	ret = berth_end(request->to, request->from, request, &to, &dst);
	if (!ret && !request->from)
		note_flags(asked);
	if (!ret && request->from) {
		ret = berth_end(request->from, request->to, request, &from, &src);
		ret = ret ?: berth_copy(dst, src, request->size);
		if (!ret)
			note_packets(asked, dst, src);
	}
	return ret ?: berth_pool_destroy(to) ?: berth_pool_destroy(from);
}

/* In a process of its own, since Debian's ROCr shares no GPU with another runtime. */
static const struct asked *ask_rocr_all(const struct request *requests, size_t count)
{
	struct asked *answers = mmap(NULL, count * sizeof(*answers), PROT_READ | PROT_WRITE,
				     MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int status;

	if (!fork()) {
		model_kfd()->allow_leaks();
		if (rocr_start())
			_exit(1);
		for (size_t i = 0; i < count; i++)
			ask_rocr(&requests[i], &answers[i]);
		_exit(0);
	}
	return wait(&status) > 0 && !status ? answers : NULL;
}

static void compare_one(struct __test_metadata *_metadata, const struct request *request,
			const struct asked *theirs, const struct asked *ours)
{
	const char *packets = ours->packets;

	/* Debian's ROCr does not flush the host data path on gfx103x. Later ones do, as Berth does. */
	if (!rocr.recent && strstr(theirs->packets, " gcr ") && strstr(packets, " poll "))
		packets = strchr(packets, '\n') + 1;
	ASSERT_TRUE(ours->flags || ours->copied);
	EXPECT_EQ(theirs->flags, ours->flags)
	TH_LOG("%#x and %#x for grain %d", theirs->flags, ours->flags, request->grain);
	EXPECT_STREQ(theirs->packets, packets);
	/* On gfx12, ROCr has marked a fence in host memory as such only since after 6.3.3. */
	EXPECT_EQ(theirs->fence & ~FENCE_SYSTEM, ours->fence & ~FENCE_SYSTEM);
	EXPECT_EQ(request->size, theirs->copied);
	EXPECT_EQ(request->size, ours->copied);
}

static void compare(struct __test_metadata *_metadata, const struct request *requests, size_t count)
{
	const struct asked *theirs = ask_rocr_all(requests, count);
	size_t compared = 0;

	ASSERT_NE(NULL, theirs);
	for (const struct request *request = requests; request < requests + count;
	     request++, theirs++) {
		struct asked ours = { 0 };
		int ret;

		if (!theirs->flags && !theirs->packets[0] && !rocr.recent)
			continue;
		ret = ask_berth(request, &ours);
		/* Berth refuses to guess the packets where an old kernel does not name the GPU. */
		if (ret == -EOPNOTSUPP && strstr(berth_last_error(), "generation"))
			continue;
		ASSERT_OK(ret);
		compare_one(_metadata, request, theirs, &ours);
		compared++;
	}
	if (!compared)
		SKIP(return, "this ROCr or kernel is older than these GPUs");
}

/*
 * Whatever Berth lists as allocatable. That leaves out flags that the driver is too old for, which
 * ROCr sends all the same.
 */
static void add_regions(FIXTURE_DATA(both) * self, int node)
{
	struct berth_region_info region = { .sz = sizeof(region) };

	for (size_t i = 0; !berth_topology_region(self->topology, node, i, &region); i++) {
		if (region.flags & BERTH_REGION_ALLOCATABLE)
			ADD(node, .grain = region.grain);
		if (region.pool_flags & BERTH_POOL_CONTIGUOUS)
			ADD(node, .grain = region.grain, .contiguous = true);
	}
}

TEST_F(both, allocate_vram_with_the_same_flags)
{
	for (size_t i = 0; i < self->gpu_count; i++)
		add_regions(self, self->gpus[i]);
	compare(_metadata, self->requests, self->count);
}

TEST_F(both, allocate_host_memory_with_the_same_flags)
{
	add_regions(self, HOST);
	compare(_metadata, self->requests, self->count);
}

/* Only the oldest engines need a copy cut at 4 MiB. Debian's ROCr cuts all, and 6.3.3 gfx942's. */
static bool rocr_cuts_needlessly(const struct berth_topology *topology, int gpu)
{
	BERTH_OPTS(berth_node_info, info);

	if (!rocr.recent)
		return true;
	return !berth_topology_find(topology, gpu, &info) && info.target &&
	       !strcmp(info.target, "gfx942");
}

TEST_F(both, copy_with_the_same_packets)
{
	const int peers[] = { BERTH_AMD(1), self->last_gpu };

	for (size_t i = 0; i < self->gpu_count; i++) {
		ADD(self->gpus[i], HOST, 1);
		ADD(self->gpus[i], HOST,
		    rocr_cuts_needlessly(self->topology, self->gpus[i]) ? MiB : BLOCK + 4099);
		ADD(HOST, self->gpus[i], 4099);
	}
	for (size_t i = 0; i < ARRAY_SIZE(peers); i++) {
		struct berth_link_info link = { .sz = sizeof(link) };

		if (!berth_topology_link(self->topology, BERTH_AMD(0), peers[i], 0, &link) &&
		    link.reach == BERTH_REACH_ON_REQUEST)
			ADD(peers[i], BERTH_AMD(0), MiB);
	}
	compare(_metadata, self->requests, self->count);
}

TEST_HARNESS_MAIN
