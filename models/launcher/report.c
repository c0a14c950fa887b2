// SPDX-License-Identifier: MIT
/* What the model saw, once the command has ended. */
#include <json-c/json.h>

#include "models/launcher/launcher.h"

static void add_number(struct json_object *object, const char *key, int64_t number)
{
	json_object_object_add(object, key, json_object_new_int64(number));
}

static void add_option(struct json_object *object, const char *key)
{
	const char *value = model_option(key);

	json_object_object_add(object, key, value ? json_object_new_string(value) : NULL);
}

static struct json_object *calls_by_name(void)
{
	struct json_object *calls = json_object_new_object();

	for (size_t i = 0; i < MAX_CALL_NAMES && state->call_names[i].name[0]; i++)
		add_number(calls, state->call_names[i].name, state->call_names[i].count);
	return calls;
}

static struct json_object *gpu_list(void)
{
	struct json_object *gpus = json_object_new_array();

	for (int i = 0; i < state->gpu_count; i++) {
		struct json_object *gpu = json_object_new_object();

		add_number(gpu, "capacity", state->gpus[i].capacity);
		add_number(gpu, "peak_vram", state->gpus[i].peak);
		json_object_array_add(gpus, gpu);
	}
	return gpus;
}

static struct json_object *leaks_by_kind(void)
{
	struct json_object *leaks = json_object_new_object();

	add_number(leaks, "buffers", state->leaks.buffers);
	add_number(leaks, "mappings", state->leaks.mappings);
	add_number(leaks, "reservations", state->leaks.reservations);
	add_number(leaks, "registrations", state->leaks.registrations);
	return leaks;
}

int write_report(FILE *file, int status)
{
	struct json_object *report = json_object_new_object();
	const struct model_counts *leaks = &state->leaks;
	int flags = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED, written;

	add_option(report, "machine");
	add_option(report, "driver");
	add_number(report, "status", status);
	add_number(report, "calls", state->calls);
	add_number(report, "failed_calls", state->failed);
	add_number(report, "faults", state->faults);
	add_number(report, "kernels_not_run", state->kernels);
	add_number(report, "peak_vram", state->peak);
	add_number(report, "peak_host", state->gpus[MODEL_HOST].peak);
	add_number(report, "peak_registered", state->gpus[MODEL_LENT].peak);
	add_number(report, "leaks",
		   leaks->buffers + leaks->mappings + leaks->reservations + leaks->registrations);
	json_object_object_add(report, "leaks_by_kind", leaks_by_kind());
	json_object_object_add(report, "calls_by_name", calls_by_name());
	json_object_object_add(report, "gpus", gpu_list());
	written = fprintf(file, "%s\n", json_object_to_json_string_ext(report, flags));
	json_object_put(report);
	return written < 0 || fflush(file) ? -1 : 0;
}

bool report_leaks(void)
{
	for (int i = 0; i < state->leaker_count; i++) {
		const struct process *process = &state->leakers[i];
		const struct model_counts *left = &process->counts;

		model_say("leak: %.15s (pid %d) left %ld buffers, %ld mappings, %ld reservations, "
			  "%ld registrations",
			  process->name, process->pid, left->buffers, left->mappings,
			  left->reservations, left->registrations);
	}
	return state->leaker_count;
}
