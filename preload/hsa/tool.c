// SPDX-License-Identifier: MIT
/* What ROCr calls to load and unload the front, and the gate for entries that Berth does not know. */
#include <errno.h>

#include "preload/hsa/front.h"
#include "preload/hsa/shim/shim.h"

#define EXPORT __attribute__((visibility("default")))

struct rocr_calls rocr;
static bool loaded;

enum rocr_status status_of(int err)
{
	switch (err) {
	case 0:
		return ROCR_SUCCESS;
	case -EINVAL:
		return ROCR_INVALID_ARGUMENT;
	case -ENOMEM:
	case -ENOSPC:
	case -EMFILE:
		return ROCR_OUT_OF_RESOURCES;
	default:
		return ROCR_ERROR;
	}
}

int errno_of(enum rocr_status status)
{
	if (status == ROCR_OUT_OF_RESOURCES)
		return -ENOMEM;
	return status == ROCR_SUCCESS ? 0 : -EINVAL;
}

/*
 * ROCr's functions take only integers and pointers, none more than 12. Words beyond a function's
 * own lie in its caller's frame, and are passed on unread.
 */
#define WORDS(X) \
	X(0), X(1), X(2), X(3), X(4), X(5), X(6), X(7), X(8), X(9), X(10), X(11), X(12), X(13)
#define WORD_PARAMETER(n) uint64_t word##n
#define WORD_ARGUMENT(n) word##n
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
/* The numbers are octal. */
#define FOR_EACH_THUNK(X) \
	EIGHT(X, 00)      \
	EIGHT(X, 01) EIGHT(X, 02) EIGHT(X, 03) EIGHT(X, 04) EIGHT(X, 05) EIGHT(X, 06) EIGHT(X, 07)
#define THUNKS 64

typedef uint64_t any_call(WORDS(WORD_PARAMETER));

static any_call *thunk_targets[THUNKS];
static unsigned int thunks_used;

#define DEFINE_THUNK(n)                                                                       \
	__attribute__((no_sanitize_address)) static uint64_t thunk_##n(WORDS(WORD_PARAMETER)) \
	{                                                                                     \
		uint64_t result = status_of(gate_enter());                                    \
                                                                                              \
		if (result)                                                                   \
			return result;                                                        \
		result = thunk_targets[n](WORDS(WORD_ARGUMENT));                              \
		gate_leave();                                                                 \
		return result;                                                                \
	}
#define LIST_THUNK(n) thunk_##n,

FOR_EACH_THUNK(DEFINE_THUNK)

static size_t count_entries(const struct rocr_table *table)
{
	return (table->size - sizeof(*table)) / sizeof(table->entries[0]);
}

/* Has entries from @first up to @end pass the gate, with no knowledge of what they do. */
static void gate_entries(struct rocr_table *table, size_t first, size_t end)
{
	static any_call *const thunks[THUNKS] = { FOR_EACH_THUNK(LIST_THUNK) };

	for (size_t i = first; i < min_size(end, count_entries(table)); i++) {
		if (!table->entries[i])
			continue;
		if (thunks_used == THUNKS)
			gate_die(
				"cannot share the GPU: this ROCm has too many new calls; update Berth");
		thunk_targets[thunks_used] = table->entries[i];
		table->entries[i] = thunks[thunks_used++];
	}
}

static void check_versions(const struct rocr_tables *tables)
{
	if (tables->major != ROCR_TABLES_MAJOR || tables->core->major != ROCR_TABLE_MAJOR ||
	    tables->amd->major != ROCR_TABLE_MAJOR ||
	    count_entries(tables->core) < ROCR_CORE_ENTRIES ||
	    count_entries(tables->amd) < ROCR_AMD_ENTRIES)
		gate_die(
			"cannot share the GPU: Berth knows ROCr's tables of ROCm 6.3 and those that "
			"extend them, and these are version %u.%u.%u",
			tables->major, tables->core->major, tables->amd->major);
}

#define SAVE_ENTRY(table, index, type, name, ...) rocr.name = tables->table->entries[index];
#define REPLACE_ENTRY(table, index, type, name, ...) tables->table->entries[index] = hooks.name;

static void replace_entries(struct rocr_tables *tables)
{
	struct rocr_calls hooks;

	ROCR_CALLS(SAVE_ENTRY)
	agents_load();
	hooks = rocr;
	hook_agents(&hooks);
	hook_alloc(&hooks);
	hook_memory(&hooks);
	if (gpu_at(0)) {
		hook_vmem(&hooks);
		hook_ipc(&hooks);
	}
	hook_queues(&hooks);
	hook_copies(&hooks);
	ROCR_CALLS(REPLACE_ENTRY)
	hook_scratch(tables->events);
}

EXPORT bool OnLoad(struct rocr_tables *tables);
EXPORT void OnUnload(void);

/* ROCr loads any library in the process that has this symbol. Tools with a higher one come later. */
EXPORT extern const uint32_t HSA_AMD_TOOL_PRIORITY;
const uint32_t HSA_AMD_TOOL_PRIORITY = 0;

bool OnLoad(struct rocr_tables *tables)
{
	check_versions(tables);
	replace_entries(tables);
	thunks_used = 0;
	gate_entries(tables->core, ROCR_CORE_ENTRIES, SIZE_MAX);
	gate_entries(tables->amd, ROCR_AMD_ENTRIES, SIZE_MAX);
	gate_entries(tables->image, ROCR_IMAGE_ENTRIES, SIZE_MAX);
	gate_entries(tables->image, ROCR_FIRST_IMAGE_TRANSFER,
		     ROCR_FIRST_IMAGE_TRANSFER + ROCR_IMAGE_TRANSFERS);
	store_release(&loaded, true);
	return true;
}

void OnUnload(void)
{
	store_release(&loaded, false);
	if (gate_forked)
		return;
	queues_forget();
	copies_forget();
}

bool berth_share_hsa_is_loaded(void)
{
	return load_acquire(&loaded);
}
