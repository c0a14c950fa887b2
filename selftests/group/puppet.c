// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "selftests/group/puppet.h"

/* A pool of the puppet's, and what its wanted callback has heard. */
struct puppet_pool {
	struct tenant tenant;
	enum wanted wanted;
	unsigned int wants;
	struct berth_want want;
};

static pthread_mutex_t wants_lock = PTHREAD_MUTEX_INITIALIZER;
static bool unhung;

static void hear_want(struct berth_pool *pool, const struct berth_want *want, void *data)
{
	struct puppet_pool *own = data;

	pthread_mutex_lock(&wants_lock);
	own->wants++;
	own->want = *want;
	pthread_mutex_unlock(&wants_lock);
	if (own->wanted == WANTED_UNPINS)
		berth_pool_unpin(pool);
}

static int refuse(struct berth_pool *pool, void *data)
{
	return -EBUSY;
}

static int hang(struct berth_pool *pool, void *data)
{
	while (!load_acquire(&unhung))
		usleep(5000);
	return 0;
}

static int die(struct berth_pool *pool, void *data)
{
	return raise(SIGKILL);
}

static int work(struct berth_pool *pool, void *data)
{
	struct tenant side = { 0 };
	int ret = berth_pool_create(NULL, &side.pool);

	if (!ret)
		ret = tenant_add(&side, 1, 64 * KiB);
	for (int i = 0; i < 12 && !ret; i++) {
		usleep(500000);
		ret = tenant_cycle(&side, BERTH_TIER_HOST);
	}
	tenant_destroy(&side);
	return ret;
}

static int grow(struct tenant *tenant, const struct order *order)
{
	int ret = berth_pool_pin(tenant->pool);

	if (ret)
		return ret;
	ret = tenant_add(tenant, order->units, order->unit ?: UNIT);
	berth_pool_unpin(tenant->pool);
	return ret;
}

static int load(struct tenant *tenant, int count)
{
	struct berth_file_block blocks[TENANT_BLOCKS];
	int ret, fd = memfd_create("weights", MFD_CLOEXEC);

	for (int i = 0; i < count; i++)
		blocks[i] = (struct berth_file_block){ i * UNIT, UNIT };
	if (ftruncate(fd, count * UNIT))
		abort();
	ret = berth_pool_load(tenant->pool, fd, blocks, count, NULL);
	close(fd);
	return ret;
}

static int create(struct tenant *tenant, const struct order *order)
{
	static int (*const callbacks[])(struct berth_pool * pool, void *data) = {
		[QUIESCE_REFUSES] = refuse,
		[QUIESCE_HANGS] = hang,
		[QUIESCE_DIES] = die,
		[QUIESCE_WORKS] = work,
	};
	struct puppet_pool *own = container_of(tenant, struct puppet_pool, tenant);
	BERTH_OPTS(berth_pool_opts, opts, .name = order->name, .node = order->node,
		   .memory = order->memory, .chunk_size = order->unit ? 0 : UNIT,
		   .wait_ms = order->wait_ms,
		   .spill_dir = *order->spill_dir ? order->spill_dir : NULL);
	BERTH_OPTS(berth_evict_opts, evict,
		   .flags = order->flags | (order->manual ? 0 : BERTH_EVICT_AUTO), .data = own,
		   .wanted = order->wanted ? hear_want : NULL, .priority = order->priority,
		   .quiesce = callbacks[order->quiesce]);
	int ret = berth_pool_create(&opts, &tenant->pool);

	if (ret)
		return ret;
	/* Tests kill puppets, and ask the model themselves what is left. */
	if (model_of(order->node))
		model_of(order->node)->allow_leaks();
	own->wanted = order->wanted;
	ret = berth_pool_set_evict_opts(tenant->pool, &evict);
	return ret ? ret : grow(tenant, order);
}

static int evict_last(struct tenant *tenant, int count, enum berth_tier tier)
{
	struct berth_range ranges[TENANT_BLOCKS];
	BERTH_OPTS(berth_request, request, .ranges = count ? ranges : NULL, .range_count = count,
		   .tier = tier);

	for (int i = 0; i < count; i++)
		ranges[i] = (struct berth_range){ tenant->blocks[tenant->count - 1 - i], UNIT };
	return berth_evict(tenant->pool, &request, NULL);
}

static int carry_out(struct tenant *tenant, const struct order *order)
{
	void *block;

	switch (order->type) {
	case ORDER_CREATE:
		return create(tenant, order);
	case ORDER_GROW:
		return grow(tenant, order);
	case ORDER_ALLOC:
		return berth_alloc(tenant->pool, order->units * UNIT, 0, &block);
	case ORDER_LOAD:
		return load(tenant, order->units);
	case ORDER_RESTORE:
		return berth_pool_restore(tenant->pool);
	case ORDER_PIN_WITH_ROOM:
		return berth_pool_pin_with_room(tenant->pool, order->units * UNIT,
						order->timeout_ms);
	case ORDER_MAKE_ROOM:
		return berth_node_make_room(order->node, order->units * UNIT, order->timeout_ms);
	case ORDER_DESTROY:
		return tenant_destroy(tenant);
	case ORDER_PIN:
		return berth_pool_pin(tenant->pool);
	case ORDER_PIN_WAIT:
		return berth_pool_pin_wait(tenant->pool, order->timeout_ms);
	case ORDER_UNPIN:
		return berth_pool_unpin(tenant->pool);
	case ORDER_CHECK:
		return tenant_check(tenant);
	case ORDER_EVICT:
		return evict_last(tenant, order->units, order->tier);
	case ORDER_SET_LIMIT:
		return berth_node_set_limit(order->node, order->memory, order->units * UNIT);
	case ORDER_BECOME:
		return setresuid(order->user, order->user, order->user) ? -errno : 0;
	case ORDER_CLOSE_ALL:
		closefrom(STDERR_FILENO + 1);
		for (int i = 0; i < order->units; i++)
			open("/dev/zero", O_RDWR | O_CLOEXEC);
		return 0;
	case ORDER_UNHANG:
		store_release(&unhung, true);
		return 0;
	default:
		return 0;
	}
}

static double seconds(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int clean_up(struct tenant *tenant)
{
	while (tenant->pool && evict_info(tenant->pool).pins)
		berth_pool_unpin(tenant->pool);
	if (!tenant_destroy(tenant))
		return 0;
	fprintf(stderr, "# a puppet cannot destroy its pool: %s\n", berth_last_error());
	return 1;
}

int puppet_serve(int fd)
{
	struct puppet_pool pools[PUPPET_POOLS] = { 0 };
	struct order order;
	int status = 0;

	while (recv(fd, &order, sizeof(order), 0) == sizeof(order)) {
		struct tenant *tenant = &pools[order.pool].tenant;
		struct reply reply = { .thread = gettid() };
		double start = seconds();

		reply.ret = carry_out(tenant, &order);
		reply.seconds = seconds() - start;
		if (reply.ret)
			snprintf(reply.error, sizeof(reply.error), "%s", berth_last_error());
		if (tenant->pool)
			reply.info = evict_info(tenant->pool);
		pthread_mutex_lock(&wants_lock);
		reply.wants = pools[order.pool].wants;
		reply.want = pools[order.pool].want;
		pthread_mutex_unlock(&wants_lock);
		send(fd, &reply, sizeof(reply), MSG_NOSIGNAL);
	}
	store_release(&unhung, true);
	for (int i = 0; i < PUPPET_POOLS; i++)
		status |= clean_up(&pools[i].tenant);
	return status;
}

static void connect_puppet(struct puppet *puppet)
{
	int fds[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds))
		abort();
	*puppet = (struct puppet){ .running = true, .fd = fds[0], .far_fd = fds[1] };
}

void puppet_start(struct puppet *puppet, const char *setting)
{
	connect_puppet(puppet);
	puppet->pid = spawn_helper("puppet", puppet->far_fd, setting);
	close(puppet->far_fd);
}

/* The namespaces apply to this process's children. It tells the test whether it got them. */
static int run_container(int fd)
{
	static const char offsets[] = "monotonic 3600 0";
	bool contained = !unshare(CLONE_NEWPID | CLONE_NEWTIME) &&
			 write(open("/proc/self/timens_offsets", O_WRONLY | O_CLOEXEC), offsets,
			       strlen(offsets)) > 0;
	pid_t child;

	if (write(fd, &contained, sizeof(contained)) < 0 || !contained)
		return 0;
	child = fork();
	if (child)
		return await_exit(child);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return puppet_serve(fd);
}

bool puppet_start_contained(struct puppet *puppet)
{
	bool contained = false;

	connect_puppet(puppet);
	puppet->pid = fork();
	if (!puppet->pid)
		_exit(run_container(puppet->far_fd));
	close(puppet->far_fd);
	return read(puppet->fd, &contained, sizeof(contained)) > 0 && contained;
}

static void *serve_in_thread(void *data)
{
	struct puppet *puppet = data;

	return puppet_serve(puppet->far_fd) ? puppet : NULL;
}

void puppet_start_thread(struct puppet *puppet)
{
	connect_puppet(puppet);
	puppet->is_thread = true;
	if (pthread_create(&puppet->thread, NULL, serve_in_thread, puppet))
		abort();
}

int puppet_end(struct puppet *puppet)
{
	void *failed;
	int status;

	if (!puppet->running)
		return 0;
	/* This comes first, since it would cancel the stop that LeakSanitizer needs at exit. */
	if (puppet->pid)
		kill(puppet->pid, SIGCONT);
	shutdown(puppet->fd, SHUT_WR);
	if (puppet->is_thread) {
		pthread_join(puppet->thread, &failed);
		close(puppet->far_fd);
		status = !!failed;
	} else {
		status = await_exit(puppet->pid);
	}
	close(puppet->fd);
	*puppet = (struct puppet){ 0 };
	return status;
}

void puppet_kill(struct puppet *puppet)
{
	if (puppet->pid)
		kill(puppet->pid, SIGKILL);
	puppet_end(puppet);
}

void puppet_send(struct puppet *puppet, const struct order *order)
{
	send(puppet->fd, order, sizeof(*order), MSG_NOSIGNAL);
}

int puppet_result(struct puppet *puppet)
{
	if (recv(puppet->fd, &puppet->reply, sizeof(puppet->reply), 0) != sizeof(puppet->reply))
		puppet->reply = (struct reply){ -EPIPE, .error = "the puppet has died" };
	return puppet->reply.ret;
}

bool puppet_has_result(const struct puppet *puppet)
{
	return poll(&(struct pollfd){ puppet->fd, POLLIN }, 1, 0) > 0;
}

/*
 * Waiters for room sleep on a futex that processes can share, with a timeout. A mutex uses a
 * private futex, or if processes share it, no timeout.
 */
static bool sleeps_for_wakeup(pid_t thread)
{
	char path[64], line[256] = "", *rest;
	uint64_t arguments[4]; /* The address, the operation, the value and the timeout. */
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/syscall", thread);
	file = fopen(path, "re");
	if (!file || !fgets(line, sizeof(line), file))
		abort();
	fclose(file);
	if (strtol(line, &rest, 10) != SYS_futex)
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(arguments); i++)
		arguments[i] = strtoull(rest, &rest, 16);
	return arguments[1] == FUTEX_WAIT && arguments[3];
}

bool puppet_await_queued(const struct puppet *puppet)
{
	while (!puppet_has_result(puppet)) {
		if (sleeps_for_wakeup(puppet->reply.thread))
			return true;
		usleep(500);
	}
	return false;
}
