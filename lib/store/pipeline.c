// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "lib/base/call.h"
#include "lib/base/thread.h"
#include "lib/store/piece.h"
#include "lib/store/pipeline.h"
#include "lib/store/plan.h"

/* Enough to keep a disk busy. */
#define DISK_THREADS 8
/* One thread copies into new pages at a tenth of a fast link's speed, or less. */
#define RAM_THREADS_MAX 16
/* One thread can wait for the disk while the other copies. */
#define SHARING_THREADS_MIN 2
/* Less is not worth a thread. */
#define BYTES_PER_THREAD PIECE_MAX
/* Setting up a ring and its thread takes longer than reading or writing less than this. */
#define RING_MIN (256 * KiB)

struct worker {
	struct pipeline *pipeline;
	pthread_t thread;
	struct mover mover;
};

static uint64_t pieces_moved;

uint64_t pipelines_progress(void)
{
	return load_relaxed(&pieces_moved);
}

static struct piece *task_from(struct image *image, struct list *link)
{
	for (; link != &image->pieces; link = link->next)
		if (container_of(link, struct piece, link)->task)
			return container_of(link, struct piece, link);
	return NULL;
}

void pipeline_expect(struct pipeline *pipeline, const struct image *image, bool on_device)
{
	const struct piece *piece;

	for_each_piece(piece, image) {
		if (!piece->task)
			continue;
		pipeline->total += piece->size;
		pipeline->to_move += piece->zero ? 0 : piece->size;
		pipeline->nr_pieces++;
		pipeline->largest = max_size(pipeline->largest, piece->size);
		pipeline->uses_disk |= piece_needs_disk(piece);
		if (piece_needs_staging(piece, on_device))
			pipeline->staging_size = max_size(pipeline->staging_size, piece->size);
	}
}

static bool halted(const struct pipeline *pipeline)
{
	return pipeline->error || pipeline->stopping || load_relaxed(pipeline->cancelled);
}

/*
 * Locked. A piece for the disk waits for the pieces in RAM that come before it, which take
 * little time, so that a slow disk never holds up progress that is already within reach.
 */
static struct piece *take_piece(struct pipeline *pipeline)
{
	struct image *image;
	struct piece *piece;

	if (halted(pipeline) || list_empty(&pipeline->waiting))
		return NULL;
	image = list_first_entry(&pipeline->waiting, struct image, link);
	piece = image->next;
	if (piece_needs_disk(piece) && pipeline->busy_in_ram)
		return NULL;
	image->next = task_from(image, piece->link.next);
	if (!image->next)
		list_del(&image->link);
	return piece;
}

/* Locked, and drops the lock meanwhile. */
static void run_piece(struct worker *worker, struct piece *piece)
{
	struct pipeline *pipeline = worker->pipeline;
	bool in_ram = !piece_needs_disk(piece);
	int ret;

	pipeline->busy++;
	pipeline->busy_in_ram += in_ram;
	pthread_mutex_unlock(&pipeline->lock);
	touch_piece(&pipeline->touches, piece);
	ret = piece_move(&worker->mover, piece);
	pthread_mutex_lock(&pipeline->lock);
	pipeline->busy--;
	pipeline->busy_in_ram -= in_ram;
	if (in_ram && !pipeline->busy_in_ram && pipeline->uses_disk)
		pthread_cond_broadcast(&pipeline->work);
	/* A lost device matters more than whatever else went wrong. */
	if (ret && (!pipeline->error || worker->mover.device_lost)) {
		pipeline->error = ret;
		error_save(&pipeline->cause);
	}
	if (!ret) {
		__atomic_add_fetch(&pieces_moved, 1, __ATOMIC_RELAXED);
		store_relaxed(pipeline->progress, load_relaxed(pipeline->progress) + piece->size);
		if (!--piece->image->unfinished)
			list_add_tail(&piece->image->link, &pipeline->finished);
	}
	if (halted(pipeline) || !list_empty(&pipeline->finished))
		pthread_cond_signal(&pipeline->news);
}

static void *work(void *data)
{
	struct worker *worker = data;
	struct pipeline *pipeline = worker->pipeline;
	struct call call;

	call_enter(&call);
	pthread_mutex_lock(&pipeline->lock);
	while (!pipeline->stopping) {
		struct piece *piece = take_piece(pipeline);

		if (piece) {
			run_piece(worker, piece);
			continue;
		}
		if (halted(pipeline))
			pthread_cond_signal(&pipeline->news);
		pthread_cond_wait(&pipeline->work, &pipeline->lock);
	}
	pthread_mutex_unlock(&pipeline->lock);
	io_close(&worker->mover.io);
	call_leave(&call, 0);
	return NULL;
}

static unsigned int threads_wanted(const struct pipeline *pipeline)
{
	size_t most = DISK_THREADS;

	if (!pipeline->uses_disk)
		most = min_size(max_size(thread_cpus() / 2, DISK_THREADS), RAM_THREADS_MAX);
	/* More would only take the CPUs, and the cache, from the work that awaits the bytes. */
	if (pipeline->shares_cpus)
		most = min_size(most, max_size(thread_cpus(), SHARING_THREADS_MIN));
	return min_size(min_size(most, pipeline->nr_pieces), pipeline->to_move / BYTES_PER_THREAD);
}

/* Where RAM is short, fewer threads share the work. */
static int claim_staging(struct pipeline *pipeline, unsigned int *movers)
{
	size_t size = pipeline->staging_size;
	unsigned int idle = size ? staging_count_idle(pipeline->source, size) : 0;

	if (*movers <= idle || (*movers - idle) * size < UNCLAIMED_MAX)
		return 0;
	*movers = min_size(*movers, max_size(idle + host_room() / 4 / size, 1));
	for (;; *movers /= 2) {
		int ret = 0;

		if (*movers > idle)
			ret = store_claim_room(&pipeline->claim, (*movers - idle) * size, 0);
		if (!ret)
			return 0;
		if (*movers == 1)
			return fail_in(ret, "its bytes pass through %s of RAM", size_text(size).s);
	}
}

int pipeline_start(struct pipeline *pipeline)
{
	unsigned int movers = max_size(threads_wanted(pipeline), 1);
	int ret = claim_staging(pipeline, &movers);
	unsigned int threads;
	bool wants_ring;

	if (ret)
		return ret;
	/* A lone mover needs a thread only to keep its ring off the caller's. */
	wants_ring = pipeline->uses_disk && pipeline->to_move >= RING_MIN;
	threads = host_threads_that_fit(movers == 1 && !wants_ring ? 0 : movers);
	pipeline->workers = calloc(movers, sizeof(*pipeline->workers));
	if (!pipeline->workers)
		return fail_no_metadata();
	touch_turns_init(&pipeline->touches,
			 threads > 1 ? placement_transparent_size(pipeline->source->placement) : 0,
			 pipeline->largest);
	pthread_mutex_init(&pipeline->lock, NULL);
	pthread_cond_init(&pipeline->work, NULL);
	pthread_cond_init(&pipeline->news, NULL);
	list_init(&pipeline->waiting);
	list_init(&pipeline->finished);
	for (unsigned int i = 0; i < movers; i++) {
		struct worker *worker = &pipeline->workers[i];

		worker->pipeline = pipeline;
		worker->mover.source = pipeline->source;
		worker->mover.staging_size = pipeline->staging_size;
		if (i == threads || thread_start(&worker->thread, work, worker))
			break;
		pipeline->nr_threads++;
	}
	/* Without any thread, pipeline_next() does the work as the first worker. */
	if (!pipeline->nr_threads)
		io_forgo_ring(&pipeline->workers[0].mover.io);
	return 0;
}

void pipeline_add(struct pipeline *pipeline, struct image *image, const struct endpoint *memory,
		  bool is_zero)
{
	const struct piece *piece;

	pthread_mutex_lock(&pipeline->lock);
	image->memory = *memory;
	image->memory_is_zero = is_zero;
	image->next = task_from(image, image->pieces.next);
	image->unfinished = 0;
	for_each_piece(piece, image)
		image->unfinished += piece->task != TASK_NONE;
	list_add_tail(&image->link, image->next ? &pipeline->waiting : &pipeline->finished);
	pipeline->unfinished++;
	for (size_t i = 0; i < min_size(image->unfinished, pipeline->nr_threads); i++)
		pthread_cond_signal(&pipeline->work);
	pthread_mutex_unlock(&pipeline->lock);
}

void pipeline_hurry(struct pipeline *pipeline, struct image *image)
{
	pthread_mutex_lock(&pipeline->lock);
	if (image->next) {
		list_del(&image->link);
		list_add(&image->link, &pipeline->waiting);
	}
	pthread_mutex_unlock(&pipeline->lock);
}

struct image *pipeline_next(struct pipeline *pipeline, bool wait)
{
	struct image *image = NULL;

	pthread_mutex_lock(&pipeline->lock);
	while (wait && pipeline->unfinished && list_empty(&pipeline->finished) &&
	       !halted(pipeline)) {
		struct piece *piece = pipeline->nr_threads ? NULL : take_piece(pipeline);

		if (piece)
			run_piece(&pipeline->workers[0], piece);
		else if (pipeline->nr_threads)
			pthread_cond_wait(&pipeline->news, &pipeline->lock);
	}
	if (!list_empty(&pipeline->finished) && !halted(pipeline)) {
		image = list_first_entry(&pipeline->finished, struct image, link);
		list_del(&image->link);
		pipeline->unfinished--;
	}
	pthread_mutex_unlock(&pipeline->lock);
	return image;
}

bool pipeline_has_next(struct pipeline *pipeline)
{
	bool has_next;

	pthread_mutex_lock(&pipeline->lock);
	has_next = !list_empty(&pipeline->finished);
	pthread_mutex_unlock(&pipeline->lock);
	return has_next;
}

bool pipeline_failed(struct pipeline *pipeline)
{
	bool failed;

	pthread_mutex_lock(&pipeline->lock);
	failed = halted(pipeline);
	pthread_mutex_unlock(&pipeline->lock);
	return failed;
}

static void collect_traffic(struct pipeline *pipeline, struct traffic *traffic)
{
	uint64_t refused = 0;

	for (size_t i = 0; i < max_size(pipeline->nr_threads, 1); i++) {
		struct mover *mover = &pipeline->workers[i].mover;

		traffic->copied += mover->copied;
		traffic->written += mover->written;
		traffic->io |= mover->ways_taken;
		refused |= mover->ways_refused;
		traffic->staging_bytes += mover->staging ? mover->staging->size : 0;
		traffic->device_lost |= mover->device_lost;
		mover_close(mover);
	}
	traffic->used_disk = traffic->io | refused;
	traffic->io &= ~refused;
}

int pipeline_stop(struct pipeline *pipeline, int ret, struct traffic *traffic)
{
	*traffic = (struct traffic){ 0 };
	if (!pipeline->workers)
		goto out;
	pthread_mutex_lock(&pipeline->lock);
	pipeline->stopping = true;
	pthread_cond_broadcast(&pipeline->work);
	pthread_mutex_unlock(&pipeline->lock);
	for (unsigned int i = 0; i < pipeline->nr_threads; i++)
		pthread_join(pipeline->workers[i].thread, NULL);
	collect_traffic(pipeline, traffic);
	if (pipeline->error && (!ret || traffic->device_lost)) {
		ret = pipeline->error;
		error_restore(&pipeline->cause);
	}
	if (!ret && load_relaxed(pipeline->cancelled))
		ret = fail(-ECANCELED, "it was cancelled");
	pthread_cond_destroy(&pipeline->news);
	pthread_cond_destroy(&pipeline->work);
	pthread_mutex_destroy(&pipeline->lock);
	touch_turns_exit(&pipeline->touches);
	free(pipeline->workers);
	pipeline->workers = NULL;
out:
	host_room_release(&pipeline->claim);
	return ret;
}
