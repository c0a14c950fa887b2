// SPDX-License-Identifier: MIT
/*
 * Keeping threads out of the driver while the process exits.
 *
 * The driver takes itself apart in an exit handler, and a call from another thread can then crash.
 * Berth's handler is registered later, so it runs earlier. It closes a gate before scope_enter(),
 * and waits for the scopes that are open. Jobs and background work then fail at their next step.
 */
#include <stdlib.h>
#include <unistd.h>

#include "cuda/driver.h"
#include "lib/base/fork.h"
#include "lib/base/thread.h"

/* A scope may be waiting for a kernel that never ends, which must not keep the process alive. */
#define EXIT_WAIT_NS (2 * UINT64_C(1000000000))
#define EXIT_POLL_US 200

static __thread bool thread_is_exiting;

static void close_gate(struct gpu_vendor *vendor)
{
	struct driver *driver = driver_running(vendor);
	uint64_t deadline = clock_ns() + EXIT_WAIT_NS;

	if (!driver)
		return;
	thread_is_exiting = true;
	store_relaxed(&driver->exit_is_watched, false);
	__atomic_store_n(&driver->closed, true, __ATOMIC_SEQ_CST);
	while (__atomic_load_n(&driver->open_scopes, __ATOMIC_SEQ_CST) && clock_ns() < deadline)
		usleep(EXIT_POLL_US);
}

static void close_cuda_gate(void)
{
	close_gate(&cuda_vendor);
}

static void close_hip_gate(void)
{
	close_gate(&hip_vendor);
}

int exit_check(const struct driver *driver)
{
	if (!__atomic_load_n(&driver->closed, __ATOMIC_SEQ_CST) || thread_is_exiting)
		return 0;
	return fail(-ENODEV,
		    "the process is exiting, and %s with it; finish jobs and stop threads earlier",
		    driver->vendor->name);
}

int exit_gate_enter(struct driver *driver)
{
	int ret;

	__atomic_add_fetch(&driver->open_scopes, 1, __ATOMIC_SEQ_CST);
	ret = exit_check(driver);
	if (ret)
		exit_gate_leave(driver);
	return ret;
}

void exit_gate_leave(struct driver *driver)
{
	__atomic_sub_fetch(&driver->open_scopes, 1, __ATOMIC_SEQ_CST);
}

/*
 * One of the program's exit handlers may run between Berth's and the driver's, and call Berth,
 * which needs its worker threads. So the gate opens again, and is closed once more by a new
 * handler: the C library runs that as soon as the program's has returned.
 */
void exit_watch(struct driver *driver)
{
	if (likely(load_relaxed(&driver->exit_is_watched)) ||
	    (load_relaxed(&driver->closed) && !thread_is_exiting))
		return;
	if (atexit(driver->vendor == &hip_vendor ? close_hip_gate : close_cuda_gate))
		return;
	store_relaxed(&driver->exit_is_watched, true);
	if (thread_is_exiting)
		store_release(&driver->closed, false);
}
