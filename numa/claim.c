// SPDX-License-Identifier: MIT
/*
 * Claims on room. The kernel counts a page only once it is touched, so without
 * them all who look at the same moment would find the same room, and take it.
 *
 * A claim is a read lock, one byte long for each KiB, at an arbitrary offset of
 * a file that stands for the limit: the cgroup's folder, or /proc/meminfo. Any
 * process under that limit can add the locks up. They exclude nobody, leave no
 * file behind, and die with their holder.
 *
 * A claimant first records its claim, then adds up the others, and reads the
 * kernel's figures last. So of two that race at least one sees the other, and
 * pages whose claim has gone are in the figures. If both give way, they try
 * again after pauses of different lengths.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "lib/base/addresses.h"
#include "lib/base/error.h"
#include "lib/base/fork.h"
#include "lib/base/list.h"
#include "numa/host.h"
#include "numa/policy.h"
#include "numa/room.h"

/* Claims start below this offset, and are shorter than it. Two all but never overlap. */
#define OFFSET_BITS 61

/*
 * The touched part of a claim counts twice until the claim is released. So a
 * claimant that would fit but for the claims of others waits for them: until
 * they have touched nothing for STALL_MS, and for WAIT_MS at most.
 */
#define STALL_MS 2000
#define WAIT_MS 60000
#define PAUSE_MAX_MS 16

/*
 * The kernel keeps 8 bytes of page table for each page, under a huge page too, and 9 more for a
 * page of a file. The slack of a limit covers those of the first TABLES_FREE bytes.
 */
#define OVERHEAD_PER_PAGE 20
#define TABLES_FREE (256 * MiB)

#define NS_PER_MS 1000000ULL

struct claim_record {
	struct list link; /* In @records, once the claim is recorded. */
	pthread_t owner;
	uint64_t bytes;
	bool may_swap;
	off_t offset;
	struct room_limits limits;
};

struct claim_request {
	uint64_t bytes, spare;
	bool may_swap;
	uint64_t freed; /* Claimed besides @bytes, in room that the caller is about to make. */
};

/* What the tightest limit leaves. */
struct room_left {
	uint64_t unclaimed; /* After all claims. */
	uint64_t at_best;   /* After those of the calling thread alone. */
};

static DEFINE_LIST(records);

/* A child's copies of the descriptors would keep the claims of a killed parent alive. */
static void drop_in_child(void)
{
	while (!list_empty(&records)) {
		struct claim_record *record = list_first_entry(&records, struct claim_record, link);

		list_del(&record->link);
		room_limits_close(&record->limits);
	}
}

/* Guards @records, and the @bytes of those in it. */
DEFINE_GLOBAL_LOCK(records_lock, RANK_LEAF, .child = drop_in_child);

static uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

/* A number of @bits bits that differs between threads and between calls. */
static uint64_t scatter(unsigned int bits)
{
	return (now_ns() ^ (uint64_t)gettid() << 40) * 0x9e3779b97f4a7c15 >> (64 - bits);
}

static off_t lock_length(uint64_t bytes)
{
	return (off_t)(bytes / KiB + !!(bytes % KiB));
}

/* A @length of 0 reaches to the end. Where locks are refused, claims hold within the process. */
static void set_locks(const struct room_limits *limits, short type, off_t start, off_t length)
{
	for (size_t i = 0; i < limits->count; i++)
		fcntl(limits->all[i].fd, F_OFD_SETLK,
		      &(struct flock){ .l_type = type, .l_start = start, .l_len = length });
}

/* The bytes that others have claimed in [@start, @end). The kernel names one lock a call. */
static uint64_t sum_locks(int fd, off_t start, off_t end)
{
	uint64_t bytes = 0;

	while (start < end) {
		struct flock lock = { .l_type = F_WRLCK, .l_start = start, .l_len = end - start };

		/* A lock with no end is some other program's. */
		if (fcntl(fd, F_OFD_GETLK, &lock) || lock.l_type == F_UNLCK || !lock.l_len ||
		    lock.l_len > end - lock.l_start)
			break;
		bytes += lock.l_len * KiB + sum_locks(fd, start, lock.l_start);
		start = lock.l_start + lock.l_len;
	}
	return bytes;
}

/*
 * The claims of this process, other than @except. Those of the calling thread go in @own, but with
 * @locked only those that did not count on swap.
 */
static uint64_t sum_records(const struct claim_record *except, bool locked, uint64_t *own)
{
	struct claim_record *record;
	uint64_t bytes = 0;

	*own = 0;
	pthread_mutex_lock(&records_lock);
	list_for_each_entry(record, &records, link) {
		if (record == except)
			continue;
		bytes += record->bytes;
		if (pthread_equal(record->owner, pthread_self()) && !(locked && record->may_swap))
			*own += record->bytes;
	}
	pthread_mutex_unlock(&records_lock);
	return bytes;
}

static void record_claim(struct claim_record *record)
{
	pthread_mutex_lock(&records_lock);
	list_add(&record->link, &records);
	pthread_mutex_unlock(&records_lock);
	set_locks(&record->limits, F_RDLCK, record->offset, lock_length(record->bytes));
}

static void withdraw_claim(struct claim_record *record)
{
	set_locks(&record->limits, F_UNLCK, 0, 0);
	pthread_mutex_lock(&records_lock);
	list_del(&record->link);
	pthread_mutex_unlock(&records_lock);
}

/*
 * A page in the swap cache has its place in swap already, so it makes way without taking more. It
 * may be on its way out, read back, or freed during its write. Only a kernel that has some swap
 * left looks at such pages, so they never stand in for the last quarter of the slack.
 */
static uint64_t swap_room(const struct room *room, uint64_t unused)
{
	return less_or_zero(unused + min_size(room->swap_cache, 3 * unused), room->swap_slack);
}

static int measure(const struct claim_record *record, bool may_swap, struct room_left *left)
{
	const struct room_limits *limits = &record->limits;
	uint64_t own, in_process = sum_records(record, false, &own), claimed[LIMITS_MAX];
	uint64_t swap = may_swap ? BERTH_UNKNOWN : 0;
	struct room rooms[LIMITS_MAX];
	size_t count = limits->count;

	for (size_t i = 0; i < count; i++) {
		int ret;

		claimed[i] = max_size(in_process, sum_locks(limits->all[i].fd, 0, INT64_MAX));
		ret = room_read(limits, &limits->all[i], &rooms[i]);
		if (ret)
			return ret;
		swap = min_size(swap, rooms[i].swap);
	}
	*left = (struct room_left){ BERTH_UNKNOWN, BERTH_UNKNOWN };
	for (size_t i = 0; i < count; i++) {
		uint64_t room;

		if (rooms[i].ram == BERTH_UNKNOWN)
			continue;
		room = min_size(rooms[i].ram + swap_room(&rooms[i], swap), rooms[i].both);
		room -= less_or_zero(room, TABLES_FREE) / page_size() * OVERHEAD_PER_PAGE;
		left->unclaimed = min_size(left->unclaimed, less_or_zero(room, claimed[i]));
		left->at_best = min_size(left->at_best, less_or_zero(room, own));
	}
	return 0;
}

static bool fits(const struct claim_request *request, uint64_t room)
{
	return room == BERTH_UNKNOWN ||
	       (request->bytes <= room && request->spare <= room - request->bytes);
}

static int fail_no_room(const struct claim_request *request, const struct room_left *left)
{
	bool margin = request->spare > SPARE_NO_SWAP;

	return fail(-ENOMEM,
		    "cannot take %s of host memory%s%s: the machine, cpuset and cgroup leave %s%s; "
		    "free some, or raise the cgroup's limit",
		    size_text(request->bytes).s, margin ? " and keep free " : "",
		    margin ? size_text(request->spare).s : "", size_text(left->unclaimed).s,
		    left->unclaimed < left->at_best ?
			    " that no other thread or process has claimed" :
			    "");
}

static int fail_unmeasured(int err)
{
	return fail(-ENOMEM, "cannot read how much host memory is free: %s; %s", errno_text(err).s,
		    err == -ENOMEM ? "free some" : "raise \"ulimit -n\"");
}

/* Returns 0 with the claim recorded, -EAGAIN if it does not fit, or the cause of a shortage. */
static int try_claim(struct claim_record *record, const struct claim_request *request,
		     struct room_left *left)
{
	int ret;

	record_claim(record);
	ret = measure(record, request->may_swap, left);
	if (!ret && !fits(request, left->unclaimed))
		ret = -EAGAIN;
	if (ret)
		withdraw_claim(record);
	return ret;
}

static int wait_and_claim(struct claim_record *record, const struct claim_request *request)
{
	uint64_t start = now_ns(), progress = start, least = BERTH_UNKNOWN;
	struct room_left left;
	int ret = try_claim(record, request, &left);

	while (ret == -EAGAIN) {
		uint64_t now = now_ns();

		if (left.at_best < less_or_zero(least, MiB)) {
			least = left.at_best;
			progress = now;
		}
		if (!fits(request, left.at_best) || now - progress > STALL_MS * NS_PER_MS ||
		    now - start > WAIT_MS * NS_PER_MS)
			return fail_no_room(request, &left);
		usleep(1000 + scatter(32) % (PAUSE_MAX_MS * 1000));
		/* Looking first keeps those who wait out of each other's way. */
		ret = measure(record, request->may_swap, &left);
		if (!ret)
			ret = fits(request, left.unclaimed) ? try_claim(record, request, &left) :
							      -EAGAIN;
	}
	return ret ? fail_unmeasured(ret) : 0;
}

/*
 * Pages may overflow to any node of the cpuset, unless the thread is bound. A
 * @placement overrides that bind, but must not fill the bound nodes: the thread's
 * page tables come from there, and the kernel kills if one cannot be had.
 * A GPU's memory counts only for those who name it.
 */
static void usable_nodes(const struct placement *placement, struct idset *nodes)
{
	const struct host_machine *machine;
	struct idset allowed, bound, named = { 0 };

	*nodes = (struct idset){ 0 };
	if (machine_get(&machine))
		return;
	if (placement && !placement->inherits)
		named = placement->nodes;
	cpuset_allowed(machine, &allowed);
	if (policy_of_thread(&allowed, &bound) == MPOL_BIND && !idset_empty(&bound)) {
		*nodes = bound;
		idset_or(nodes, &named);
		if (idset_equal(nodes, &bound))
			return;
	}
	*nodes = allowed;
	machine_leave_out_gpus(machine, nodes);
	idset_and(&named, &allowed);
	idset_or(nodes, &named);
}

static int claim_room(struct room_claim *claim, const struct claim_request *request,
		      const struct placement *placement)
{
	struct claim_record *record;
	uint64_t own;
	int ret;

	claim->record = NULL;
	if (!request->bytes && !request->freed)
		return 0;
	record = malloc(sizeof(*record));
	if (!record)
		return fail_no_metadata();
	record->owner = pthread_self();
	record->bytes = request->bytes + request->freed;
	record->may_swap = request->may_swap;
	record->offset = (off_t)scatter(OFFSET_BITS);
	sum_records(NULL, false, &own);
	if (__builtin_add_overflow(record->bytes, own + request->spare, &record->limits.request))
		record->limits.request = BERTH_UNKNOWN;
	usable_nodes(placement, &record->limits.nodes);
	ret = room_limits_open(&record->limits);
	ret = ret ? fail_unmeasured(ret) : wait_and_claim(record, request);
	if (ret)
		goto close_limits;
	claim->record = record;
	return 0;

close_limits:
	room_limits_close(&record->limits);
	free(record);
	return ret;
}

int host_room_claim(struct room_claim *claim, uint64_t bytes, uint64_t spare)
{
	return claim_room(claim, &(struct claim_request){ bytes, spare, .may_swap = !spare }, NULL);
}

int host_room_claim_instead(struct room_claim *claim, uint64_t bytes, uint64_t freed, bool locked)
{
	struct claim_request request = { .may_swap = !locked, .freed = min_size(freed, bytes) };

	request.bytes = bytes - request.freed;
	return claim_room(claim, &request, NULL);
}

int placement_claim(const struct placement *placement, struct room_claim *claim, uint64_t bytes,
		    bool locked)
{
	struct claim_request request = { .bytes = bytes, .may_swap = !locked };
	uint64_t own;

	sum_records(NULL, locked, &own);
	/* Nobody has claimed ahead for the pages that stand in for explicit huge ones. */
	if (bytes <= own && !placement_huge_size(placement))
		request.bytes = 0;
	return claim_room(claim, &request, placement);
}

void host_room_touched(struct room_claim *claim, uint64_t bytes)
{
	struct claim_record *record = claim->record;

	if (!record)
		return;
	pthread_mutex_lock(&records_lock);
	record->bytes = less_or_zero(record->bytes, bytes);
	pthread_mutex_unlock(&records_lock);
	set_locks(&record->limits, F_UNLCK, record->offset + lock_length(record->bytes), 0);
}

void host_room_release(struct room_claim *claim)
{
	struct claim_record *record = claim->record;

	if (!record)
		return;
	withdraw_claim(record);
	room_limits_close(&record->limits);
	free(record);
	claim->record = NULL;
}

uint64_t host_room(void)
{
	struct room_left left = { .unclaimed = BERTH_UNKNOWN };
	struct claim_record onlooker;

	onlooker.limits.request = BERTH_UNKNOWN;
	usable_nodes(NULL, &onlooker.limits.nodes);
	if (!room_limits_open(&onlooker.limits))
		measure(&onlooker, false, &left);
	room_limits_close(&onlooker.limits);
	return left.unclaimed;
}
