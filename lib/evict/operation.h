/* SPDX-License-Identifier: MIT */
/*
 * An operation is one evict, restore, save or store: the caller's request, and the change that
 * carries it out. It runs on the caller's thread, or on that of a job.
 */
#ifndef LIB_EVICT_OPERATION_H
#define LIB_EVICT_OPERATION_H

#include "lib/evict/backup.h"
#include "lib/evict/state.h"
#include "lib/store/pipeline.h"
#include "lib/store/plan.h"

struct room_survey;

struct operation {
	struct change change;
	/* Does the work. It is entered and left with the pool's lock, in a running turn. */
	int (*run)(struct operation *op);

	/* The request. operation_free() gives these up. */
	enum berth_tier tier;
	struct berth_range *ranges; /* NULL: the whole pool. */
	size_t range_count;
	struct store_file *file; /* Of berth_pool_store(), as are the blocks. */
	struct berth_file_block *blocks;
	size_t block_count;

	/* The work. */
	struct ram_source source;
	struct plan plan;
	struct pipeline pipeline;
	uint64_t started_ns;

	/* Of an eviction. */
	bool discards_unfiled; /* BERTH_REQUEST_SPARE_FILES. Its @tier is then that of the rest. */
	bool releases_early;   /* Each chunk goes as soon as its own copy is safe. */
	size_t held_before;
	/* The next chunk that evict_step() checks. While there is one, the pipeline has not started. */
	struct chunk *unchecked;
	int step_error; /* Why evict_step() could not check a chunk or start the pipeline. */
	size_t enough; /* Not 0: it takes only the cheapest chunks under @key that make up this much. */
	struct budget_key key;

	/* Of a restore: the backups whose chunks have no buffer yet, in the order of the work. */
	struct list unbacked;
	struct room_survey *survey; /* That of the request that waits for its room, or NULL. */
	bool for_pinner;	    /* The thread that started its job holds a pin. */
};

static inline struct pool *operation_pool(const struct operation *op)
{
	return op->change.turn.pool;
}

void operation_free(struct operation *op);

/* The calls below need the pool's lock, unless they say otherwise. */

/* Runs the operation in its turn, now or as a @job. Either way it takes over the request. */
int operation_submit(struct pool *pool, struct operation *op, struct berth_job **job);
/* From job.c: starts a job that has a copy of @op, and its request. */
int job_start(struct pool *pool, const struct operation *op, struct berth_job **job);

/* Unlocked: checks a caller's @request, copies it into @op, and submits that. */
int operation_request(struct berth_pool *handle, struct operation *op,
		      const struct berth_request *request, struct berth_job **job);

/* Calls @visit for each chunk that a range overlaps, in the order of the ranges, until it fails. */
int operation_visit(struct operation *op, int (*visit)(struct operation *op, struct chunk *chunk));

/* -EOPNOTSUPP unless all the memory that the request is about can be evicted. */
int operation_check_caps(struct operation *op);

/* Opens the source of RAM, and readies the plan and the pipeline. The change has begun. */
int operation_prepare(struct operation *op);
/*
 * From check.c: drops from the change's backups all that is no longer good, before they are relied
 * on. Of a chunk that stays present it examines only sealed blocks. It drops the lock meanwhile.
 * Unless @only is NULL, it checks just that chunk.
 */
int operation_check(struct operation *op, struct chunk *only);
/* Lays out what is listed for one chunk ahead of the others. It drops the lock meanwhile. */
int operation_lay_out(struct operation *op, struct chunk *chunk);
/*
 * Lays out and places what backup_list_blocks() has listed, and starts the pipeline on all the
 * change's backups. It drops the lock meanwhile.
 */
int operation_start_saving(struct operation *op);
/* The last part of that alone, for backups whose pieces have their tasks. */
int operation_start_moving(struct operation *op);
/* Waits for all that the pipeline was given. It drops the lock meanwhile. */
void operation_drain(struct operation *op);
/* Ends what operation_prepare() began, without the lock. Returns @ret, or else the work's error. */
int operation_stop(struct operation *op, int ret);

/* The operations themselves. */

int evict_run(struct operation *op);
/* The first waits for room if the pool does, and the second never. */
int restore_run(struct operation *op);
int restore_now(struct operation *op);
int save_run(struct operation *op);

/* evict_run() in steps. The first returns 1 if the other two must follow, else 0 or an errno. */
int evict_start(struct operation *op);
/*
 * Waits for one more chunk's copy. False if none is left, or the work has failed. If the chunk is
 * released, its host pages may go to an empty @used, unless that is NULL.
 */
bool evict_step(struct operation *op, struct used_pages *used);
/* Whether evict_step() would get on without waiting for the pipeline. It needs no lock. */
bool evict_step_is_ready(struct operation *op);
int evict_finish(struct operation *op);
/* From partial.c: leaves out of the change the chunks that op->enough does not call for. */
int evict_keep_to_enough(struct operation *op);
/* Gives back what the driver kept of evicted chunks. Returns its last refusal. */
int evict_retry_refused(struct pool *pool);

/* Makes a chunk of a running restore come first, and stay even if the restore fails. */
void restore_want(struct operation *op, struct chunk *chunk);

/* Under BERTH_VERIFY_SEALS, from verify.c. They drop the lock while they read the blocks. */

/* Takes the checksums that sealed and present blocks lack: of the one at @addr, or of all for 0. */
void seals_record(struct pool *pool, uintptr_t addr);
/* -EBADMSG if a sealed block has changed. */
int seals_verify(struct pool *pool);

#endif
