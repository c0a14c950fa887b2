// SPDX-License-Identifier: MIT
/*
 * Through a large BAR the CPU reaches device memory with no call at all, so the gate learns of it
 * only by a fault. A signal handler may do very little, and may have a small stack. It therefore
 * hands the address to a thread, which takes the program's turn, and waits for the answer.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>

#include "preload/hsa/front.h"
#include "preload/hsa/shim/shim.h"

/* One thread at a time has @place, and with it the other fields. */
static struct {
	sem_t place, asked, answered;
	void *addr;
	uint64_t turn; /* in which the address was present; 0: it is not the gate's memory */
} request;

static uint64_t turns;

void faults_note_turn(void)
{
	__atomic_add_fetch(&turns, 1, __ATOMIC_RELAXED);
}

static void wait_for(sem_t *semaphore)
{
	while (sem_wait(semaphore))
		;
}

static uint64_t wake_for(void *addr)
{
	struct rocm_block block;
	uint64_t turn;

	if (!block_find_ours(addr, &block) || !block.gpu->large_bar || gate_enter())
		return 0;
	turn = load_relaxed(&turns) + 1;
	gate_leave();
	return turn;
}

static void *serve_faults(void *unused __maybe_unused)
{
	for (;;) {
		wait_for(&request.asked);
		request.turn = wake_for(request.addr);
		sem_post(&request.answered);
	}
	return NULL;
}

/* Nothing sleeps within a turn, so an access that faults twice in one is the program's own bug. */
static bool mend(void *addr)
{
	static __thread struct {
		void *addr;
		uint64_t turn;
	} last __attribute__((tls_model("initial-exec")));
	bool repeated;
	uint64_t turn;
	int cancel;

	if (gate_forked)
		return false;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel);
	wait_for(&request.place);
	request.addr = addr;
	sem_post(&request.asked);
	wait_for(&request.answered);
	turn = request.turn;
	sem_post(&request.place);
	pthread_setcancelstate(cancel, NULL);
	repeated = last.addr == addr && last.turn == turn;
	last.addr = addr;
	last.turn = turn;
	return turn && !repeated;
}

static void start(void)
{
	__typeof__(berth_share_catch_faults) *catch_faults =
		dlsym(RTLD_DEFAULT, "berth_share_catch_faults");

	if (!catch_faults)
		gate_die("cannot share the GPU: libberth-share-rocm.so is not preloaded; leave "
			 "LD_PRELOAD as \"berth run --share\" set it");
	sem_init(&request.place, 0, 1);
	sem_init(&request.asked, 0, 0);
	sem_init(&request.answered, 0, 0);
	gate_start_thread(serve_faults, "berth-faults");
	catch_faults(mend);
}

void faults_start(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, start);
}
