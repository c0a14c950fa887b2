// SPDX-License-Identifier: MIT
/* The supervisor of a crowd. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "models/control.h"
#include "selftests/group/crowd.h"

/* A member is killed or stopped after about this many turns. */
#define TURNS_PER_UPSET 10
/* A crowd that takes no turn for this long has hung. */
#define HANG_SECONDS 60
/* A driver that takes longer than this to answer is held up by a stopped member. */
#define DRIVER_ANSWER_MS 100

struct supervisor {
	struct crowd_state *crowd;
	int fd;
	pid_t pids[CROWD];
	const struct model_control *model;
	uint64_t random, limit, peak;
	unsigned int kills, stops, long_stops, faults;
};

#define complain(supervisor, format, ...) \
	((supervisor)->faults++, printf("# " format "\n", __VA_ARGS__))

static void start_member(struct supervisor *supervisor, int index)
{
	char argument[16];

	snprintf(argument, sizeof(argument), "%d", index);
	supervisor->pids[index] =
		spawn_helper(supervisor->crowd->plan.mixed ? "crowd-mixer" : "crowd-member",
			     supervisor->fd, argument);
}

static bool has_ended(pid_t pid)
{
	siginfo_t info = { 0 };

	return !waitid(P_PID, pid, &info, WEXITED | WNOHANG | WNOWAIT) && info.si_pid;
}

static uint64_t held_by_driver(const struct supervisor *supervisor)
{
	const struct model_control *model = supervisor->model;

	return model ? model->held(BERTH_NODE_INDEX(supervisor->crowd->plan.node)) : 0;
}

/* Watches the crowd while it takes @count more turns. */
static void await_turns(struct supervisor *supervisor, unsigned int count)
{
	unsigned int seen = load_relaxed(&supervisor->crowd->turns), goal = seen + count;
	time_t moved = time(NULL);

	while (seen < goal && !supervisor->faults) {
		unsigned int turns = load_relaxed(&supervisor->crowd->turns);

		if (turns != seen)
			moved = time(NULL);
		seen = turns;
		if (time(NULL) - moved > HANG_SECONDS)
			complain(supervisor, "the crowd hangs after %u turns", turns);
		for (int i = 0; i < CROWD; i++)
			if (has_ended(supervisor->pids[i]))
				complain(supervisor, "member %d ended by itself", i);
		supervisor->peak = max_size(supervisor->peak, held_by_driver(supervisor));
		usleep(supervisor->model ? 2000 : 10000);
	}
}

static void kill_member(struct supervisor *supervisor, int index)
{
	uint32_t *residents = &supervisor->crowd->residents, bit = 1U << index;
	int status;

	__atomic_or_fetch(residents, bit << CROWD, __ATOMIC_SEQ_CST);
	kill(supervisor->pids[index], SIGKILL);
	status = await_exit(supervisor->pids[index]);
	if (status != -SIGKILL)
		complain(supervisor, "member %d had ended with %d", index, status);
	__atomic_and_fetch(residents, ~(bit | bit << CROWD), __ATOMIC_SEQ_CST);
	start_member(supervisor, index);
	supervisor->kills++;
}

static void *ask_driver(void *data)
{
	const struct crowd_plan *plan = data;

	berth_node_available(plan->node, NULL, NULL);
	return NULL;
}

/*
 * A process can be stopped while it holds a model's lock, which a real driver does not allow.
 * Then this lets it go on, and returns false. It asks through the library, since a model may hide
 * its controls, and is brief, since other tests may be waiting for that lock too.
 */
static bool driver_is_free(struct supervisor *supervisor, pid_t stopped)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, ask_driver, &supervisor->crowd->plan))
		abort();
	for (int waited = 0; waited < DRIVER_ANSWER_MS; waited++) {
		if (!pthread_tryjoin_np(thread, NULL))
			return true;
		usleep(1000);
	}
	kill(stopped, SIGCONT);
	pthread_join(thread, NULL);
	return false;
}

static void stop_member(struct supervisor *supervisor, int index, bool for_long)
{
	pid_t pid = supervisor->pids[index];

	if (!stop_process(pid))
		return;
	if (for_long && driver_is_free(supervisor, pid)) {
		await_turns(supervisor, 2 * CROWD);
		supervisor->long_stops++;
	} else {
		usleep(next_random(&supervisor->random) % 30000);
		supervisor->stops++;
	}
	kill(pid, SIGCONT);
}

/* Half the victims are drawn from those that are resident, since most of the others only wait. */
static int pick_victim(struct supervisor *supervisor)
{
	uint32_t residents = load_relaxed(&supervisor->crowd->residents);
	int index = (int)(next_random(&supervisor->random) % CROWD);

	if (residents && next_random(&supervisor->random) % 2)
		while (!(residents & 1U << index))
			index = (index + 1) % CROWD;
	return index;
}

static void upset(struct supervisor *supervisor, unsigned int round)
{
	const struct crowd_state *crowd = supervisor->crowd;
	unsigned int long_stops_due =
		load_relaxed(&crowd->turns) * (crowd->plan.long_stops + 1) / crowd->plan.turns;
	int index;

	usleep(next_random(&supervisor->random) % 5000);
	index = pick_victim(supervisor);
	if (supervisor->long_stops < min_size(long_stops_due, crowd->plan.long_stops))
		stop_member(supervisor, index, true);
	else if (round % 2)
		stop_member(supervisor, index, false);
	else
		kill_member(supervisor, index);
}

static void disband(struct supervisor *supervisor)
{
	bool failed = supervisor->faults;
	struct census census;

	store_relaxed(&supervisor->crowd->over, true);
	for (int i = 0; i < CROWD && failed; i++)
		kill(supervisor->pids[i], SIGKILL);
	for (int i = 0; i < CROWD; i++)
		if (await_exit(supervisor->pids[i]) && !failed)
			complain(supervisor, "member %d failed at its end", i);
	census = take_census();
	if (census.members || census.held_bytes || held_by_driver(supervisor))
		complain(supervisor, "%d members and %zu bytes are left, and %zu in the driver",
			 census.members, (size_t)census.held_bytes,
			 (size_t)held_by_driver(supervisor));
	if (supervisor->limit && supervisor->peak > supervisor->limit)
		complain(supervisor, "the driver held %zu bytes, over the limit of %zu",
			 (size_t)supervisor->peak, (size_t)supervisor->limit);
}

int crowd_run(const struct crowd_plan *plan)
{
	struct supervisor supervisor = {
		.fd = memfd_create("crowd", MFD_CLOEXEC),
		.model = model_of(plan->node),
		.random = strtoull(getenv("CROWD_SEED") ?: "1", NULL, 10),
		.limit = plan->no_limit ? 0 : CROWD_CHUNK * plan->chunks * CROWD_ROOM,
	};
	struct crowd_state *crowd;

	if (ftruncate(supervisor.fd, sizeof(*crowd)) ||
	    berth_group_set_limit(GROUP, plan->node, plan->memory, supervisor.limit))
		abort();
	crowd = mmap(NULL, sizeof(*crowd), PROT_READ | PROT_WRITE, MAP_SHARED, supervisor.fd, 0);
	if (crowd == MAP_FAILED)
		abort();
	crowd->plan = *plan;
	supervisor.crowd = crowd;
	for (int i = 0; i < CROWD; i++)
		start_member(&supervisor, i);
	for (unsigned int round = 0; load_relaxed(&crowd->turns) < plan->turns; round++) {
		await_turns(&supervisor,
			    1 + next_random(&supervisor.random) % (2 * TURNS_PER_UPSET));
		if (supervisor.faults)
			break;
		upset(&supervisor, round);
	}
	disband(&supervisor);
	if (!supervisor.faults && supervisor.long_stops < plan->long_stops)
		complain(&supervisor, "only %u of the long stops were made", supervisor.long_stops);
	printf("# %u turns, %u kills, %u short stops and %u long ones\n", crowd->turns,
	       supervisor.kills, supervisor.stops, supervisor.long_stops);
	if (plan->mixed)
		printf("# others took at most %u turns while one member waited\n",
		       crowd->most_passed);
	fflush(stdout);
	munmap(crowd, sizeof(*crowd));
	close(supervisor.fd);
	return (int)supervisor.faults;
}
