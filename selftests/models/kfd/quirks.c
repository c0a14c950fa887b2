// SPDX-License-Identifier: MIT
#include "selftests/models/kfd/machine.h"

const struct model_name kfd_quirks[] = {
	{ "hidden", "LIST of GPUs that the device cgroup denies, such as 1,3" },
	{ "no_kfd_access", "opening /dev/kfd gives EACCES" },
	{ "no_render_access", "opening a render node gives EACCES" },
	{ "no_render_node", "LIST of GPUs whose render node is not in /dev/dri" },
	{ "eintr", "a signal interrupts every wait that the driver lets it" },
	{ "map_fails_on", "LIST of GPUs on which a MAP stops with ENOMEM" },
	{ "unmap_fails_on", "LIST of GPUs on which an UNMAP stops with ENOMEM" },
	{ "fail_errno", "the NUMBER that --fail gives in place of ENOMEM" },
	{ "sdma_hang", "the SDMA engines do nothing" },
	{ "sdma_queues", "the NUMBER of queues on each SDMA engine" },
	{ "xnack", "page faults are retried from the start, as with noretry=0" },
	{ "ram", "the SIZE that the quotas on host memory follow; default 512G or more" },
	{ "gfx", "every GPU's gfx_target_version, such as 110000 (at the start only)" },
	{ "numa", "the GPUs' NUMA nodes, a LIST that repeats; -1 is none (at the start only)" },
	{ "no_p2p", "no PCIe peer access (at the start only)" },
	{ NULL },
};
