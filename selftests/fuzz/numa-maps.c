// SPDX-License-Identifier: MIT
/* The sums by node and by policy agree. */
#include "selftests/fuzz/fuzz.h"
#include "tools/numa-maps.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	FILE *file = input_file(data, size);
	uint64_t by_node = 0, by_policy = 0;
	struct numa_maps maps = { 0 };
	int ret = numa_maps_read(&maps, file);

	fclose(file);
	require(!ret || ret == -EBADMSG);
	if (ret || !maps.total)
		return 0;
	for (size_t node = 0; node < NUMA_NODES_MAX && by_node < maps.total; node++)
		for (int kind = 0; kind < MAPPING_KINDS; kind++)
			by_node += maps.bytes[node][kind];
	for (size_t i = 0; i < maps.policy_count; i++)
		by_policy += maps.policies[i].bytes;
	require(by_node == maps.total && by_policy == maps.total);
	return 0;
}
