// SPDX-License-Identifier: MIT
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/compiler.h"
#include "selftests/kfd/spy.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct spy_call calls[4096]; /* later ones are dropped */
static size_t call_count;

static struct {
	unsigned long request;
	unsigned int countdown;
	int (*stand_in)(int fd, unsigned long request, void *args);
} trap;

/* The size field varies with the header, and for SVM with the call. */
static bool same_request(unsigned long a, unsigned long b)
{
	return _IOC_TYPE(a) == _IOC_TYPE(b) && _IOC_NR(a) == _IOC_NR(b);
}

static int next_ioctl(int fd, unsigned long request, void *args)
{
	static int (*next)(int fd, unsigned long request, ...);

	if (!load_relaxed(&next))
		store_relaxed(&next, dlsym(RTLD_NEXT, "ioctl"));
	return load_relaxed(&next)(fd, request, args);
}

int spy_pass(int fd, unsigned long request, void *args)
{
	return next_ioctl(fd, request, args) < 0 ? -errno : 0;
}

int spy_ask(unsigned long request, void *args)
{
	int fd = open("/dev/kfd", O_RDWR | O_CLOEXEC);
	int ret;

	if (fd < 0)
		return -errno;
	ret = spy_pass(fd, request, args);
	close(fd);
	return ret;
}

int ioctl(int fd, unsigned long request, ...)
{
	const size_t room = sizeof(struct spy_call) - offsetof(struct spy_call, alloc);
	struct spy_call call = { .request = request };
	bool trapped;
	va_list list;
	void *args;

	va_start(list, request);
	args = va_arg(list, void *);
	va_end(list);
	if (_IOC_TYPE(request) != AMDKFD_IOCTL_BASE && _IOC_TYPE(request) != DRM_IOCTL_BASE)
		return next_ioctl(fd, request, args);

	if (_IOC_DIR(request) & _IOC_WRITE)
		memcpy(&call.alloc, args, min_size(_IOC_SIZE(request), room));
	trapped = same_request(request, trap.request) && trap.countdown && !--trap.countdown;
	call.result = (trapped ? trap.stand_in : spy_pass)(fd, request, args);
	pthread_mutex_lock(&lock);
	if (call_count < ARRAY_SIZE(calls))
		calls[call_count++] = call;
	pthread_mutex_unlock(&lock);
	if (call.result)
		errno = -call.result;
	return call.result ? -1 : 0;
}

void spy_reset(void)
{
	call_count = 0;
}

size_t spy_count(unsigned long request)
{
	size_t count = 0;

	for (size_t i = 0; i < call_count; i++)
		count += same_request(calls[i].request, request);
	return count;
}

struct spy_call spy_call(unsigned long request, size_t index)
{
	for (size_t i = 0; i < call_count; i++) {
		if (same_request(calls[i].request, request) && !index--)
			return calls[i];
	}
	return (struct spy_call){ 0 };
}

void spy_intercept(unsigned long request, unsigned int nth,
		   int (*stand_in)(int fd, unsigned long request, void *args))
{
	trap.request = request;
	trap.countdown = nth;
	trap.stand_in = stand_in;
}
