// SPDX-License-Identifier: MIT
/* ROCR_VISIBLE_DEVICES, read as ROCr reads it, so that amdN is ROCr's Nth GPU. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "kfd/machine.h"

/* "GPU-" and the start of exactly one GPU's unique id. */
static long by_unique_id(const struct kfd_machine *machine, const char *word, size_t length)
{
	long found = -1;

	for (size_t i = 0; i < machine->gpu_count; i++) {
		uint64_t unique_id = machine->gpus[i]->unique_id;
		char name[24];

		snprintf(name, sizeof(name), "GPU-%016" PRIx64, unique_id);
		if (!unique_id || length <= strlen("GPU-") || strncasecmp(word, name, length))
			continue;
		if (found >= 0)
			return -1;
		found = i;
	}
	return found;
}

/* The place in the unfiltered order that @word names, or a negative number. */
static long parse_word(const struct kfd_machine *machine, const char *word, size_t length)
{
	long index;
	char *end;

	for (; length && isspace((unsigned char)*word); length--)
		word++;
	while (length && isspace((unsigned char)word[length - 1]))
		length--;
	if (!length)
		return -1;
	if (toupper((unsigned char)*word) == 'G')
		return by_unique_id(machine, word, length);
	index = strtol(word, &end, 0);
	return end == word + length && index < (long)machine->gpu_count ? index : -1;
}

void kfd_machine_filter(struct kfd_machine *machine, const char *list)
{
	struct kfd_node *order[KFD_MAX_GPUS];
	bool taken[KFD_MAX_GPUS] = { false };
	size_t count = 0;

	/* A bad, repeated or ambiguous word ends the list. */
	while (*list) {
		size_t length = strcspn(list, ",");
		long index = parse_word(machine, list, length);

		if (index < 0 || taken[index])
			break;
		taken[index] = true;
		order[count++] = machine->gpus[index];
		list += length + (list[length] == ',');
	}
	machine->visible_count = count;
	for (size_t i = 0; i < machine->gpu_count; i++) {
		if (!taken[i])
			order[count++] = machine->gpus[i];
	}
	memcpy(machine->gpus, order, count * sizeof(*order));
}
