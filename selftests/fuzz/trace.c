// SPDX-License-Identifier: MIT
/* Whatever the reader accepts is a consistent history, and whatever it refuses has a line. */
#include "selftests/fuzz/fuzz.h"
#include "tools/trace.h"

static void check_live(const struct trace *trace, uint64_t expected_bytes)
{
	uint64_t bytes = 0;
	size_t count = 0;

	for (struct id_record *block = NULL; (block = idmap_next(&trace->live, block)); count++) {
		require(idmap_find(&trace->live, block->id) == block);
		bytes += block->size;
	}
	require(count == trace->live.count && count <= trace->peak_blocks);
	require(bytes == expected_bytes && bytes == trace->live_bytes && bytes <= trace->peak_live);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	FILE *file = input_file(data, size);
	static struct trace trace;
	struct trace_event event;
	uint64_t bytes = 0;
	int ret = trace_open(&trace, file);

	while (ret >= 0 && (ret = trace_next(&trace, &event)) > 0) {
		void *tag = (void *)(uintptr_t)~event.block->id;

		if (event.alloc)
			event.block->ptr = tag;
		require(event.block->ptr == tag);
		bytes += event.alloc ? event.block->size : -event.block->size;
	}
	require(!ret || (*trace.error && trace.line && trace.line <= size + 1));
	check_live(&trace, bytes);
	trace_close(&trace);
	fclose(file);
	return 0;
}
