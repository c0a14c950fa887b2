// SPDX-License-Identifier: MIT
#include "models/kfd/machine.h"

const struct model_name kfd_quirks[] = {
	{ "hidden", "LIST of GPUs that the device cgroup denies, such as 1,3" },
	{ "no-kfd-access", "opening /dev/kfd gives EACCES" },
	{ "no-render-access", "opening a render node gives EACCES" },
	{ "no-render-node", "LIST of GPUs whose render node is not in /dev/dri" },
	{ "eintr", "a signal interrupts every wait that the driver lets it" },
	{ "map-fails-on", "LIST of GPUs on which a MAP stops with ENOMEM" },
	{ "unmap-fails-on", "LIST of GPUs on which an UNMAP stops with ENOMEM" },
	{ "fail-errno", "the NUMBER that --fail gives in place of ENOMEM" },
	{ "sdma-hang", "the SDMA engines do nothing" },
	{ "sdma-queues", "the NUMBER of queues on each SDMA engine" },
	{ "sdma-taken", "the NUMBER of SDMA queues of each GPU that are held outside the run" },
	{ "yield", "each ioctl ends with a sleep of this NUMBER of microseconds" },
	{ "stale-tlb", "a GPU sees no GEM_VA change until KFD next flushes its TLBs" },
	{ "kernel-time", "each kernel lasts this NUMBER of microseconds" },
	{ "kernel-reads", "each kernel ends by reading the byte at this address, a NUMBER" },
	{ "timed", "calls and copies take this NUMBER of times what they cost on an MI300X" },
	{ "xnack", "page faults are retried from the start, as with noretry=0" },
	{ "ram", "the SIZE that the quotas on host memory follow; default 512G or more" },
	{ "gfx", "every GPU's gfx_target_version, such as 110000 (at the start only)" },
	{ "numa", "the GPUs' NUMA nodes, a LIST that repeats; -1 is none (at the start only)" },
	{ "old-save-area", "as in 2025, save areas have one unpublished size (at the start only)" },
	{ "no-p2p", "no PCIe peer access (at the start only)" },
	{ NULL },
};
