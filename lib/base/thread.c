// SPDX-License-Identifier: MIT
#include <sched.h>
#include <signal.h>
#include <time.h>

#include "lib/base/thread.h"

static int create(pthread_t *thread, const pthread_attr_t *attributes,
		  void *(*function)(void *data), void *data)
{
	sigset_t blocked, old;
	int ret;

	/* A fault is the thread's own, and would skip the program's handler if it were blocked. */
	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	sigdelset(&blocked, SIGSYS);
	pthread_sigmask(SIG_BLOCK, &blocked, &old);
	ret = pthread_create(thread, attributes, function, data);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return -ret;
}

int thread_start(pthread_t *thread, void *(*function)(void *data), void *data)
{
	return create(thread, NULL, function, data);
}

int thread_start_detached(void *(*function)(void *data), void *data)
{
	pthread_attr_t attributes;
	pthread_t thread;
	int ret = -pthread_attr_init(&attributes);

	if (ret)
		return ret;
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	ret = create(&thread, &attributes, function, data);
	pthread_attr_destroy(&attributes);
	return ret;
}

unsigned int thread_cpus(void)
{
	cpu_set_t cpus;

	/* The call fails where the machine has more CPUs than the set holds. */
	return sched_getaffinity(0, sizeof(cpus), &cpus) ? CPU_SETSIZE : CPU_COUNT(&cpus);
}

uint64_t clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
