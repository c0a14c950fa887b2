// SPDX-License-Identifier: MIT
/*
 * Holds Berth's answers against ROCr's, for the first GPU.
 *
 *   rocr_loader image CODE_OBJECT IMAGE ADDRESS   IMAGE is what Berth loaded at ADDRESS
 *   rocr_loader isa NAME...
 */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <berth/loader.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <hsa/hsa_ven_amd_loader.h>

#define CHECK(call)                                            \
	do {                                                   \
		hsa_status_t status = call;                    \
		if (status && status != HSA_STATUS_INFO_BREAK) \
			errx(1, "%s gave %#x", #call, status); \
	} while (0)

static hsa_agent_t gpu;
static hsa_ven_amd_loader_1_01_pfn_t loader;

static hsa_status_t take_gpu(hsa_agent_t agent, void *unused)
{
	hsa_device_type_t type;

	CHECK(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
	gpu = agent;
	return type == HSA_DEVICE_TYPE_GPU ? HSA_STATUS_INFO_BREAK : HSA_STATUS_SUCCESS;
}

static void *read_file(const char *path, size_t *size)
{
	FILE *file = fopen(path, "rb");
	void *bytes;

	if (!file || fseek(file, 0, SEEK_END))
		err(1, "%s", path);
	*size = ftell(file);
	bytes = calloc(1, *size + sizeof(uint64_t));
	rewind(file);
	if (!bytes || fread(bytes, *size, 1, file) != 1)
		err(1, "%s", path);
	fclose(file);
	return bytes;
}

static void load(const char *path, uint64_t *base, uint64_t *size)
{
	hsa_code_object_reader_t reader;
	hsa_loaded_code_object_t loaded;
	hsa_executable_t executable;
	size_t file_size;
	void *file = read_file(path, &file_size);

	CHECK(hsa_system_get_major_extension_table(HSA_EXTENSION_AMD_LOADER, 1, sizeof(loader),
						   &loader));
	CHECK(hsa_code_object_reader_create_from_memory(file, file_size, &reader));
	CHECK(hsa_executable_create_alt(HSA_PROFILE_BASE, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT,
					NULL, &executable));
	CHECK(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, &loaded));
	CHECK(hsa_executable_freeze(executable, NULL));
	CHECK(loader.hsa_ven_amd_loader_loaded_code_object_get_info(
		loaded, HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_BASE, base));
	CHECK(loader.hsa_ven_amd_loader_loaded_code_object_get_info(
		loaded, HSA_VEN_AMD_LOADER_LOADED_CODE_OBJECT_INFO_LOAD_SIZE, size));
}

/* Words may differ only as pointers to the same place in two images do. */
static void compare_image(const char *code_object, const char *path, uint64_t our_base)
{
	hsa_amd_pointer_info_t info = { .size = sizeof(info) };
	size_t our_size, relocated = 0;
	uint64_t *ours = read_file(path, &our_size), *theirs, base, size;
	const void *staged;

	load(code_object, &base, &size);
	if (size != our_size)
		errx(1, "ROCr loads %zu bytes, and Berth %zu", (size_t)size, our_size);
	CHECK(hsa_amd_pointer_info((void *)base, &info, NULL, NULL, NULL));
	if (info.agentOwner.handle != gpu.handle)
		errx(1, "ROCr's image is not in the GPU's memory");
	theirs = calloc(1, size + sizeof(*theirs));
	/* ROCr sends this copy to the GPU with a kernel, and the model runs none. */
	CHECK(loader.hsa_ven_amd_loader_query_host_address((void *)base, &staged));
	memcpy(theirs, staged, size);

	for (size_t i = 0; i * 8 < size; i++) {
		if (theirs[i] - base <= size && ours[i] - our_base == theirs[i] - base)
			relocated++;
		else if (ours[i] != theirs[i])
			errx(1, "the images differ at offset %#zx", i * 8);
	}
	printf("%zu bytes agree, with %zu relocations\n", our_size, relocated);
	free(theirs);
	free(ours);
}

static bool rocr_knows_the_processor(const char *name)
{
	char bare[64];
	hsa_isa_t isa;

	snprintf(bare, sizeof(bare), "%.*s", (int)strcspn(name, ":"), name);
	return !hsa_isa_from_name(bare, &isa);
}

static void compare_isa(const char *name)
{
	struct berth_isa isa = { .sz = sizeof(isa) };
	hsa_isa_t theirs, own;
	bool known = !hsa_isa_from_name(name, &theirs), compatible;
	int ret;

	if (!rocr_knows_the_processor(name))
		return;
	if (known != !berth_isa_parse(name, &isa))
		errx(1, "only %s knows %s", known ? "ROCr" : "Berth", name);
	if (!known)
		return;
	CHECK(hsa_agent_get_info(gpu, HSA_AGENT_INFO_ISA, &own));
	CHECK(hsa_isa_compatible(theirs, own, &compatible));
	ret = berth_isa_supported(&isa, BERTH_AMD(0));
	if (ret != (compatible ? 0 : -ENOEXEC))
		errx(1, "%s: ROCr says %d, and Berth %d: %s", name, compatible, ret,
		     berth_last_error());
	printf("%s %s\n", compatible ? "supported" : "known", name);
}

int main(int argc, char **argv)
{
	CHECK(hsa_init());
	CHECK(hsa_iterate_agents(take_gpu, NULL));
	if (argc == 5 && !strcmp(argv[1], "image"))
		compare_image(argv[2], argv[3], strtoull(argv[4], NULL, 0));
	else if (argc > 2 && !strcmp(argv[1], "isa"))
		for (int i = 2; i < argc; i++)
			compare_isa(argv[i]);
	else
		errx(2, "wrong usage; see the head of the source");
	return 0;
}
