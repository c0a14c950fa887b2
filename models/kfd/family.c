// SPDX-License-Identifier: MIT
/* The launcher's side of the KFD model. */
#include <grp.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "models/kfd/devices.h"
#include "models/kfd/topology.h"

#define OLDEST_MINOR 1
#define NEWEST_MINOR 17

static bool is_builtin(const char *machine)
{
	for (const struct model_name *known = builtin_machines; known->name; known++)
		if (!strcmp(known->name, machine))
			return true;
	return false;
}

static bool has_machine(const char *machine)
{
	char *path = text("%s/" TOPOLOGY_PATH "/nodes", machine);
	bool captured = !access(path, F_OK);

	free(path);
	return captured || is_builtin(machine);
}

static int parse_version(struct machine *machine)
{
	const char *version = model_option("driver") ?: "1.17";
	char *end = NULL;

	if (!strncmp(version, "1.", 2))
		machine->minor_version = strtoul(version + 2, &end, 10);
	if (end && !*end && machine->minor_version >= OLDEST_MINOR &&
	    machine->minor_version <= NEWEST_MINOR)
		return options_put("driver", version);
	model_say("--driver takes 1.%d to 1.%d on this machine (Linux 6.1 has 1.11), not '%s'",
		  OLDEST_MINOR, NEWEST_MINOR, version);
	return -1;
}

/* Every quirk takes numbers, so a slip would otherwise pass as "off". */
static int check_quirks(void)
{
	for (const struct model_name *quirk = kfd_quirks; quirk->name; quirk++) {
		const char *value = model_option(quirk->name);
		uint64_t number;

		if (!value ||
		    (strstr(quirk->help, "LIST") ? *value && !value[strspn(value, "0123456789,-")] :
						   !model_parse_size(value, &number)))
			continue;
		model_say("'%s' is no value for %s: %s", value, quirk->name, quirk->help);
		return -1;
	}
	return 0;
}

static void drop_pcie_peers(const struct topology *topology, struct node *node)
{
	char **links = node->parts[P2P_LINKS].properties;
	size_t kept = 0;

	for (size_t i = 0; i < node->parts[P2P_LINKS].count; i++) {
		uint64_t to = property(links[i], "node_to");

		if (to < topology->count && is_gpu_node(&topology->nodes[to]))
			free(links[i]);
		else
			links[kept++] = links[i];
	}
	node->parts[P2P_LINKS].count = kept;
}

static void apply_options(struct topology *topology)
{
	uint64_t vram = model_number("vram", 0), gfx = model_number("gfx", 0);

	for (struct node *node = topology->nodes; node < topology->nodes + topology->count;
	     node++) {
		if (!is_gpu_node(node))
			continue;
		if (vram)
			set_property(&node->parts[BANKS].properties[0], "size_in_bytes", vram);
		if (gfx)
			set_property(&node->properties, "gfx_target_version", gfx);
		if (model_number("no-p2p", 0))
			drop_pcie_peers(topology, node);
	}
}

/* amdgpu_amdkfd_reserve_mem_limit keeps ESTIMATE_PT_SIZE back for page tables. */
static void add_gpus(const struct machine *machine)
{
	uint64_t total = 0, reserve;

	for (int i = 0; i < machine->gpu_count; i++)
		total += machine->gpus[i].vram;
	reserve = max_size(total >> 14, 8 * MiB);
	for (int i = 0; i < machine->gpu_count; i++) {
		uint64_t vram = machine->gpus[i].vram;

		model_add_gpu(vram - min_size(reserve, vram / 2));
	}
}

/* So much that the limits on host memory stay out of the way, and an APU can have its VRAM. */
static uint64_t ample_ram(const struct machine *machine)
{
	uint64_t ram = max_size(sysconf(_SC_PHYS_PAGES) * getpagesize(), 512 * GiB);

	for (int i = 0; i < machine->gpu_count; i++)
		ram += machine->gpus[i].apu ? 2 * machine->gpus[i].vram : 0;
	return ram;
}

/* For those who make compute queues of their own. */
static void show_save_areas(struct topology *topology, const struct machine *machine)
{
	for (const struct gpu *gpu = machine->gpus; gpu < machine->gpus + machine->gpu_count;
	     gpu++) {
		char **properties = &topology->nodes[gpu->node].properties;

		set_property(properties, "cwsr_size", gpu->save_area.size);
		set_property(properties, "ctl_stack_size", gpu->save_area.stack);
	}
}

/* It is memory, which the run's processes reach through the launcher's descriptor. */
static int create_devices(const struct machine *machine)
{
	int fd = memfd_create("berth-model", MFD_CLOEXEC);
	char *target = text("/proc/%d/fd/%d", getpid(), fd);
	char *path = text("%s/devices", model_folder());
	bool failed = fd < 0 || ftruncate(fd, machine->gpu_count * sizeof(struct shared_device)) ||
		      symlink(target, path);

	if (failed)
		model_say("cannot make %s: %s", path, strerror(errno));
	free(target);
	free(path);
	return failed ? -1 : 0;
}

static int prepare(const char *name)
{
	const struct group *group = getgrnam("render") ?: getgrnam("video");
	static struct topology topology;
	static struct machine machine;

	if (parse_version(&machine) || check_quirks())
		return -1;
	if (is_builtin(name))
		build_machine(&topology, name);
	else if (read_capture(&topology, name))
		return -1;
	apply_options(&topology);
	describe_gpus(&topology, &machine);
	if (is_builtin(name) && machine.minor_version == NEWEST_MINOR &&
	    !model_number("old-save-area", 0))
		show_save_areas(&topology, &machine);
	machine.group = group ? group->gr_gid : 0;
	machine.ram = ample_ram(&machine);
	add_gpus(&machine);
	return create_devices(&machine) ?: write_tree(&topology, &machine);
}

const struct model_family kfd_family = {
	.variable = KFD_VARIABLE,
	.module = "libberth-kfd-model.so",
	.preload = true,
	.machines = builtin_machines,
	.options = kfd_quirks,
	.has_machine = has_machine,
	.prepare = prepare,
};
