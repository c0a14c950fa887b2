// SPDX-License-Identifier: MIT
/*
 * Who may use a mapping. A copy needs access too, whatever the nodes were given, so it borrows.
 *
 * NVIDIA's driver changes a GPU's access by unmapping and mapping again, and a kernel that uses the
 * memory in between kills the process. So a loan never changes access that a GPU already has: a
 * copy to read-only memory goes through a second mapping. When the program itself asks for such a
 * change, Berth first waits for the GPU. Granting one GPU access leaves the others' mappings alone.
 *
 * The static functions run in a scope and under the range's lock, unless they say otherwise.
 */
#include <stdlib.h>
#include <unistd.h>

#include "cuda/stream.h"

#define NO_ACCESS CU_MEM_ACCESS_FLAGS_PROT_NONE
#define READ_ONLY CU_MEM_ACCESS_FLAGS_PROT_READ
#define READ_WRITE CU_MEM_ACCESS_FLAGS_PROT_READWRITE
#define LOAN_POLL_US 100

static const struct driver *driver_of(const struct gpu_mapping *mapping)
{
	return mapping->buffer->gpu->driver;
}

/* While loans are out, access is never lowered. The flags rise with what they allow. */
static uint8_t due(const struct agent_access *access)
{
	return access->loans && access->actual > access->wanted ? access->actual : access->wanted;
}

static CUresult ask_driver(const struct driver *driver, const char *addr, size_t size, int agent,
			   uint8_t flags)
{
	CUmemAccessDesc desc = { { CU_MEM_LOCATION_TYPE_HOST_NUMA, 0 }, flags };

	if (agent != cpu_agent(driver))
		desc.location =
			(CUmemLocation){ CU_MEM_LOCATION_TYPE_DEVICE, driver->gpus[agent].device };
	return driver->calls.MemSetAccess(device_ptr(addr), size, &desc, 1);
}

/* Whether giving @flags to @other too takes nothing away, and undoes nobody's choice. */
static bool may_share(const struct agent_access *other, uint8_t flags)
{
	return other->actual == flags || (!other->chosen && !other->loans);
}

/*
 * HIP 7.1 and 7.2 check a size by adding up the range's mappings in an order
 * of their own, so among mappings of unequal sizes they refuse one at random.
 * They never refuse all at once, which is how a range that grows is served.
 */
static int grant_whole_range(struct gpu_mapping *mapping, int agent, uint8_t flags)
{
	const struct gpu_device *gpu = mapping->buffer->gpu;
	char *start = mapping->addr, *end = start;
	struct gpu_mapping *other;
	bool possible = true;
	size_t total = 0;
	int ret;

	list_for_each_entry(other, &mapping->range->mappings, link) {
		if (other != mapping && !may_share(&other->agents[agent], flags))
			possible = false;
		if (other->addr < start)
			start = other->addr;
		if (other->addr + other->size > end)
			end = other->addr + other->size;
		total += other->size;
	}
	if (!possible || total != (size_t)(end - start))
		return fail(
			-EOPNOTSUPP,
			"%s: this HIP refuses to set access on the %s at %p among mappings of other sizes; map buffers of one size in a range",
			node_text(gpu->node).s, size_text(mapping->size).s, (void *)mapping->addr);
	ret = gpu_try(gpu, ask_driver(gpu->driver, start, total, agent, flags),
		      "set access on %s at %p", size_text(total).s, (void *)start);
	if (ret)
		return ret;
	list_for_each_entry(other, &mapping->range->mappings, link)
		other->agents[agent].actual = flags;
	return 0;
}

static int grant(struct gpu_mapping *mapping, int agent, uint8_t flags)
{
	struct agent_access *access = &mapping->agents[agent];
	const struct driver *driver = driver_of(mapping);
	const struct list *all = &mapping->range->mappings;
	CUresult result;

	if (flags == access->actual)
		return 0;
	result = ask_driver(driver, mapping->addr, mapping->size, agent, flags);
	if (result == CUDA_ERROR_INVALID_VALUE && driver->vendor->single_mappings &&
	    all->next != all->prev)
		return grant_whole_range(mapping, agent, flags);
	if (result)
		return gpu_fail(agent == cpu_agent(driver) ? mapping->buffer->gpu :
							     &driver->gpus[agent],
				result, "set access on %s at %p", size_text(mapping->size).s,
				(void *)mapping->addr);
	access->actual = flags;
	return 0;
}

/* Brings the driver up to date. */
static int settle(struct gpu_mapping *mapping, int agent)
{
	return grant(mapping, agent, due(&mapping->agents[agent]));
}

/* The caller has the range's lock. */
int access_open_to_cpu(struct gpu_mapping *mapping)
{
	int agent = cpu_agent(driver_of(mapping));

	mapping->agents[agent].wanted = READ_WRITE;
	return settle(mapping, agent);
}

/* The caller has the range's lock. What the driver refuses is granted by the next loan or change. */
void access_grant_again(struct gpu_mapping *mapping)
{
	for (int agent = 0; agent <= cpu_agent(driver_of(mapping)); agent++) {
		mapping->agents[agent].actual = NO_ACCESS;
		settle(mapping, agent);
	}
}

static int lend(struct gpu_mapping *mapping, int agent, bool write)
{
	const struct agent_access *access = &mapping->agents[agent];
	bool is_gpu = agent != cpu_agent(driver_of(mapping));

	if (access->actual == READ_WRITE || (access->actual == READ_ONLY && !write))
		return 0;
	if (access->wanted == READ_ONLY && !write)
		return grant(mapping, agent, READ_ONLY);
	if (is_gpu && (access->actual == READ_ONLY || access->wanted == READ_ONLY))
		return ACCESS_IS_READ_ONLY;
	return grant(mapping, agent, READ_WRITE);
}

int access_lend(struct gpu_mapping *mapping, int agent, bool write)
{
	int ret;

	pthread_mutex_lock(&mapping->range->lock);
	ret = lend(mapping, agent, write);
	if (!ret)
		mapping->agents[agent].loans++;
	pthread_mutex_unlock(&mapping->range->lock);
	return ret;
}

/* If this fails the agent keeps too much, until the next loan or change. */
int access_return(struct gpu_mapping *mapping, int agent)
{
	int ret;

	pthread_mutex_lock(&mapping->range->lock);
	mapping->agents[agent].loans--;
	ret = settle(mapping, agent);
	pthread_mutex_unlock(&mapping->range->lock);
	return ret;
}

int alias_open(const struct scope *scope, const struct gpu_mapping *mapping, char **alias)
{
	size_t size = mapping->size;
	CUdeviceptr ptr;
	CUresult result = scope->calls->MemAddressReserve(&ptr, size, CHUNK_STEP, 0, 0);

	if (result)
		goto out_fail;
	result = scope->calls->MemMap(ptr, size, 0, mapping->buffer->handle, 0);
	if (result)
		goto out_unreserve;
	*alias = (char *)(uintptr_t)ptr;
	result = ask_driver(driver_of(mapping), *alias, size, gpu_index(scope->gpu), READ_WRITE);
	if (!result)
		return 0;
	leftover_undo(scope, LEFTOVER_MAPPING, ptr, size);
out_unreserve:
	leftover_undo(scope, LEFTOVER_RESERVATION, ptr, size);
out_fail:
	return gpu_fail(scope->gpu, result, "map the read-only %s at %p a second time",
			size_text(size).s, (void *)mapping->addr);
}

void alias_close(const struct scope *scope, const struct gpu_mapping *mapping, char *alias)
{
	leftover_undo(scope, LEFTOVER_MAPPING, device_ptr(alias), mapping->size);
	leftover_undo(scope, LEFTOVER_RESERVATION, device_ptr(alias), mapping->size);
}

/* Returns -1 for the CPU on a chunk, where its access is fixed when the chunk is mapped. */
static int agent_of(const struct gpu_mapping *mapping, int node)
{
	if (!node_is_cpu(node))
		return BERTH_NODE_INDEX(node);
	return mapping->buffer->chunk ? -1 : cpu_agent(driver_of(mapping));
}

static int check_reach(const struct gpu_buffer *buffer, int node)
{
	const struct driver *driver = buffer->gpu->driver;
	bool reaches;
	int ret;

	if (buffer->base.memory != BERTH_MEMORY_DEVICE)
		return 0;
	if (node_is_cpu(node))
		return fail(-EOPNOTSUPP, "%s gives the CPU no way into %s's memory; use berth_copy",
			    driver->vendor->name, node_text(buffer->gpu->node).s);
	/* Where an import lies is the driver's secret, and it refuses for itself. */
	if (buffer->imported)
		return 0;
	ret = gpu_reaches(&driver->gpus[BERTH_NODE_INDEX(node)], buffer->gpu, &reaches);
	if (!ret && !reaches)
		return fail(-EOPNOTSUPP, "%s is not a peer of %s; use berth_copy or host memory",
			    node_text(node).s, node_text(buffer->gpu->node).s);
	return ret;
}

static void undo(struct gpu_mapping *mapping, const int *nodes, size_t count,
		 const struct agent_access *old)
{
	struct saved_error cause;

	error_save(&cause);
	for (size_t i = 0; i < count; i++) {
		int agent = agent_of(mapping, nodes[i]);

		if (agent < 0)
			continue;
		mapping->agents[agent].wanted = old[agent].wanted;
		mapping->agents[agent].chosen = old[agent].chosen;
		settle(mapping, agent);
	}
	error_restore(&cause);
}

static int change(struct gpu_mapping *mapping, const int *nodes, size_t count, uint8_t flags)
{
	size_t agents = cpu_agent(driver_of(mapping)) + 1, done;
	struct agent_access *old = calloc(agents, sizeof(*old));
	int ret = 0;

	if (!old)
		return fail_no_metadata();
	for (size_t i = 0; i < agents; i++)
		old[i] = mapping->agents[i];
	for (done = 0; done < count && !ret; done++) {
		int agent = agent_of(mapping, nodes[done]);

		if (agent < 0)
			continue;
		mapping->agents[agent].wanted = flags;
		mapping->agents[agent].chosen = true;
		ret = settle(mapping, agent);
	}
	if (ret)
		undo(mapping, nodes, done, old);
	free(old);
	return ret;
}

/* Whether @node is a GPU whose access, which is @now, would be replaced by other access. */
static bool is_remapped(int node, uint8_t now, uint8_t flags)
{
	return !node_is_cpu(node) && now != NO_ACCESS && flags != NO_ACCESS && now != flags;
}

/* Waits for the kernels that may be using the access that is about to be replaced. Unlocked. */
static int drain_remapped(struct gpu_mapping *mapping, const int *nodes, size_t count,
			  uint8_t flags)
{
	int ret = 0;

	for (size_t i = 0; i < count && !ret; i++) {
		uint8_t wanted;

		if (node_is_cpu(nodes[i]))
			continue;
		pthread_mutex_lock(&mapping->range->lock);
		wanted = mapping->agents[BERTH_NODE_INDEX(nodes[i])].wanted;
		pthread_mutex_unlock(&mapping->range->lock);
		if (is_remapped(nodes[i], wanted, flags))
			ret = gpu_drain(nodes[i]);
	}
	return ret;
}

/* Whether a copy of Berth's is using access that would be replaced. */
static bool is_lent(const struct gpu_mapping *mapping, const int *nodes, size_t count,
		    uint8_t flags)
{
	for (size_t i = 0; i < count; i++) {
		int agent = agent_of(mapping, nodes[i]);

		if (agent >= 0 && mapping->agents[agent].loans &&
		    is_remapped(nodes[i], mapping->agents[agent].actual, flags))
			return true;
	}
	return false;
}

/* Unlocked. A change that meets a copy is rare, so it polls. */
static int change_when_idle(struct gpu_mapping *mapping, const int *nodes, size_t count,
			    uint8_t flags)
{
	int ret = drain_remapped(mapping, nodes, count, flags);

	if (ret)
		return ret;
	pthread_mutex_lock(&mapping->range->lock);
	while (is_lent(mapping, nodes, count, flags)) {
		pthread_mutex_unlock(&mapping->range->lock);
		usleep(LOAN_POLL_US);
		pthread_mutex_lock(&mapping->range->lock);
	}
	ret = change(mapping, nodes, count, flags);
	pthread_mutex_unlock(&mapping->range->lock);
	return ret;
}

int gpu_set_access(struct mapping *mapping, const int *nodes, size_t count,
		   enum berth_access access)
{
	static const uint8_t flags[] = {
		[BERTH_ACCESS_NONE] = NO_ACCESS,
		[BERTH_ACCESS_READ] = READ_ONLY,
		[BERTH_ACCESS_READ_WRITE] = READ_WRITE,
	};
	const struct gpu_buffer *buffer = to_gpu_buffer(mapping->buffer);
	const struct gpu_vendor *vendor = buffer->gpu->driver->vendor;
	struct gpu_mapping *ours = mapping->priv;
	struct scope scope;
	int ret;

	if (!ours && access == BERTH_ACCESS_READ)
		return fail(-EOPNOTSUPP, "managed memory cannot be read-only; use device memory");
	if (access == BERTH_ACCESS_READ && vendor->always_writable)
		return fail(-EOPNOTSUPP, "%s does not enforce read-only access; ask for read-write",
			    vendor->name);
	ret = scope_enter(&scope, buffer->gpu);
	if (ret)
		return ret;
	for (size_t i = 0; i < count && access != BERTH_ACCESS_NONE && !ret; i++)
		ret = check_reach(buffer, nodes[i]);
	/* Every node can always use managed memory. */
	if (!ret && ours)
		ret = change_when_idle(ours, nodes, count, flags[access]);
	scope_leave(&scope);
	return ret;
}
