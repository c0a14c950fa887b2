// SPDX-License-Identifier: MIT
/*
 * sysfs, by way of a captured machine in $FUZZ_ROOT, which it rewrites. An
 * input is records parted by form feeds. Each has a file's path on its first
 * line, and then the text to put there; with no second line the file is removed.
 */
#include <ftw.h>
#include <unistd.h>

#include "selftests/fuzz/fuzz.h"
#include "tools/machine.h"

static struct file {
	char *path;
	char text[4 * KiB];
	size_t size;
	bool changed;
} files[256];
static size_t file_count;

static int remember(const char *path, const struct stat *info, int type, struct FTW *walk)
{
	struct file *file = &files[file_count];
	FILE *in;

	if (type != FTW_F)
		return 0;
	require(file_count++ < ARRAY_SIZE(files));
	file->path = strdup(path);
	in = fopen(path, "re");
	require(file->path && in);
	file->size = fread(file->text, 1, sizeof(file->text), in);
	fclose(in);
	return 0;
}

static void write_file(const struct file *file, const void *text, size_t size)
{
	FILE *out = fopen(file->path, "we");

	require(out && fwrite(text, 1, size, out) == size && !fclose(out));
}

/* Only ever one of the machine's own files: a path that it lacks picks one by its sum. */
static struct file *find_file(const char *root, const uint8_t *name, size_t length)
{
	size_t sum = 0;

	for (size_t i = 0; i < file_count; i++) {
		const char *path = files[i].path + strlen(root);

		if (strlen(path) == length && !memcmp(path, name, length))
			return &files[i];
	}
	while (length--)
		sum = sum * 31 + name[length];
	return &files[sum % file_count];
}

static void apply(const char *root, const uint8_t *record, size_t size)
{
	const uint8_t *end = memchr(record, '\n', size);
	struct file *file = find_file(root, record, end ? end - record : size);

	file->changed = true;
	if (end)
		write_file(file, end + 1, record + size - end - 1);
	else
		unlink(file->path);
}

/* machine_link() and machine_region() exit if the library denies what it has listed. */
static void check_machine(const struct machine_view *machine)
{
	for (size_t i = 0; i < machine->count; i++) {
		struct berth_node_info near = { .sz = sizeof(near) };
		const struct berth_node_info *node = &machine->nodes[i];

		require(!i || node[-1].node < node->node);
		require(!node->near ||
			(!berth_topology_find(machine->topology, node->near, &near) &&
			 is_cpu(&near)));
	}
	topo_print_table(machine);
	topo_draw(machine, stdout);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const char *root = getenv("FUZZ_ROOT");
	struct machine_view machine;

	require(root && (file_count || !nftw(root, remember, 16, FTW_PHYS)) && file_count);
	for (size_t at = 0, length; at < size; at += length + 1) {
		const uint8_t *end = memchr(data + at, '\f', size - at);

		length = end ? end - (data + at) : size - at;
		apply(root, data + at, length);
	}
	if (!machine_open(&machine, root)) {
		check_machine(&machine);
		machine_close(&machine);
	}
	for (size_t i = 0; i < file_count; i++) {
		if (files[i].changed)
			write_file(&files[i], files[i].text, files[i].size);
		files[i].changed = false;
	}
	return 0;
}
