#!/bin/bash
# SPDX-License-Identifier: MIT
# The front's declarations against ROCr's own headers, and a ROCr that does not load the front.
# shellcheck source=selftests/lib/tap.sh
. "$(dirname "$(realpath "$0")")/../lib/tap.sh"

headers=$BERTH_CLIENTS/rocm/include/hsa

agree_with_rocr() {
	c++ -fsyntax-only -DAMD_INTERNAL_BUILD -I "$headers" -I "$BERTH_SRC" -x c++ - <<-'END'
		#include <hsa_api_trace.h>
		#include "preload/hsa/rocr.h"
		typedef CoreApiTable core;
		typedef AmdExtTable amd;
		#define SAME(ours, theirs) static_assert((long)(ours) == (long)(theirs), #ours);
		#define PLACE(index) (sizeof(rocr_table) + (index) * sizeof(void *))
		template <class R, class... A> constexpr int arity(R (*)(A...)) { return sizeof...(A); }
		#define ENTRY(table, index, type, name, ...) \
			SAME(PLACE(index), offsetof(table, hsa_##name##_fn)) \
			SAME(arity(rocr_calls().name), arity(decltype(table::hsa_##name##_fn)()))
		ROCR_CALLS(ENTRY)
		SAME(PLACE(ROCR_CORE_ENTRIES), sizeof(core))
		SAME(PLACE(ROCR_AMD_ENTRIES), sizeof(amd))
		SAME(PLACE(ROCR_IMAGE_ENTRIES), sizeof(ImageExtTable))
		SAME(PLACE(ROCR_FIRST_IMAGE_TRANSFER), offsetof(ImageExtTable, hsa_ext_image_import_fn))
		SAME(offsetof(rocr_tables, image), offsetof(HsaApiTable, image_ext_))
		SAME(offsetof(rocr_tables, events), offsetof(HsaApiTable, tools_))
		SAME(PLACE(ROCR_BEFORE_SCRATCH), offsetof(ToolsApiTable, hsa_amd_tool_scratch_event_alloc_start_fn))
		SAME(offsetof(rocr_scratch_event, dispatch_id), offsetof(hsa_amd_event_scratch_alloc_start_t, dispatch_id))
		SAME(sizeof(rocr_dispatch), sizeof(hsa_kernel_dispatch_packet_t))
		SAME(offsetof(rocr_dispatch, private_size), offsetof(hsa_kernel_dispatch_packet_t, private_segment_size))
		SAME(ROCR_QUEUE_AGENT, HSA_AMD_QUEUE_INFO_AGENT)
		SAME(sizeof(rocr_queue), sizeof(hsa_queue_t))
		SAME(offsetof(rocr_queue, size), offsetof(hsa_queue_t, size))
		SAME(offsetof(rocr_barrier, completion), offsetof(hsa_barrier_and_packet_t, completion_signal))
		SAME(offsetof(rocr_pointer, global_flags), offsetof(hsa_amd_pointer_info_t, global_flags))
		SAME(sizeof(rocr_access), sizeof(hsa_amd_memory_access_desc_t))
		SAME(ROCR_FULL_BARRIER, HSA_PACKET_TYPE_BARRIER_AND | 1 << HSA_PACKET_HEADER_BARRIER |
			HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE |
			HSA_FENCE_SCOPE_SYSTEM << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE)
		SAME(ROCR_AGENT_DRIVER_UID, HSA_AMD_AGENT_INFO_DRIVER_UID)
		SAME(ROCR_AGENT_MEMORY_AVAIL, HSA_AMD_AGENT_INFO_MEMORY_AVAIL)
		SAME(ROCR_OUT_OF_RESOURCES, HSA_STATUS_ERROR_OUT_OF_RESOURCES)
	END
}

# A ROCr under AMD's profiler may start without a look at any tool.
stops_if_it_is_not_loaded() {
	cd "$scratch"
	cc -shared -fPIC -o libhsa-runtime64.so -x c - <<<'int hsa_init(void) { return 0; }'
	cc -o program -x c - -L. -lhsa-runtime64 -Wl,-rpath,"$scratch" \
		<<<'int hsa_init(void); int main(void) { return hsa_init(); }'
	./program
	"$BERTH_BUILD/berth-model" mi210x8 -- "$BERTH_BUILD/berth" run --share -- ./program 2>error &&
		return 1
	grep "ROCr has not loaded" error
}

if [ -e "$headers/hsa_api_trace.h" ]; then
	check "the tables and structs are ROCr's" agree_with_rocr
else
	skip "the tables and structs are ROCr's" \
		"no HIP runtime; scripts/check --full installs it with micromamba"
fi
check "a program stops if ROCr does not load the front" stops_if_it_is_not_loaded
finish
