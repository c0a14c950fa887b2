// SPDX-License-Identifier: MIT
/* unload LIBRARY: closes it while a thread still caches its blocks, and then opens it again. */
#include <dlfcn.h>
#include <err.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include <berth.h>

#define CALL(name, ...) ((__typeof__(&name))dlsym(library, #name))(__VA_ARGS__)

static pthread_barrier_t barrier;
static struct berth_pool *pool;
static void *library, *kept;

static void *use(void *unused)
{
	void *ptr;

	if (CALL(berth_alloc, pool, 100, 0, &kept) || CALL(berth_alloc, pool, 100, 0, &ptr) ||
	    CALL(berth_free, ptr))
		errx(1, "cannot allocate and free");
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;
	int status;

	if (argc != 2 || dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD))
		errx(2, "give the path of the library, which must not be loaded yet");
	library = dlopen(argv[1], RTLD_NOW);
	if (!library || CALL(berth_pool_create, NULL, &pool))
		errx(1, "cannot start");
	pthread_barrier_init(&barrier, NULL, 2);
	if (pthread_create(&thread, NULL, use, NULL))
		errx(1, "no thread");
	pthread_barrier_wait(&barrier);
	dlclose(library);
	pthread_barrier_wait(&barrier);
	pthread_join(thread, NULL);
	if (!fork())
		_exit(0);
	if (wait(&status) < 0 || status)
		errx(1, "the child failed");

	library = dlopen(argv[1], RTLD_NOW);
	if (!library || CALL(berth_free, kept) || CALL(berth_pool_validate, pool) ||
	    CALL(berth_pool_destroy, pool))
		errx(1, "the pool did not outlast dlclose()");
	return 0;
}
