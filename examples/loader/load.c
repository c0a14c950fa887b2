// SPDX-License-Identifier: MIT
/*
 * Loads an AMD GPU code object (version 4 or later) as a runtime's loader would.
 *
 *   load CODE_OBJECT NODE [IMAGE]
 *
 * With IMAGE, it reads the loaded bytes back from the GPU into that file.
 */
#include <err.h>
#include <fcntl.h>
#include <gelf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <berth/loader.h>

#define NT_AMDGPU_METADATA 32
#define R_AMDGPU_ABS64 3
#define R_AMDGPU_RELATIVE64 13

struct image {
	Elf *elf;
	struct berth_segment *segment;
	uint64_t start, end; /* the file's own addresses */
	char *addr;	     /* of @start on the GPU */
};

static void check(int ret)
{
	if (ret)
		errx(1, "%s", berth_last_error());
}

static void need(const void *result)
{
	if (!result)
		errx(1, "the code object is damaged: %s", elf_errmsg(-1));
}

/* A runtime sends ACQUIRE_MEM on a compute queue here. This program has none, and runs no code. */
static int invalidate_code(void *data, int node, const void *addr, size_t size)
{
	(void)data;
	(void)node;
	printf("invalidate %p %zu\n", addr, size);
	return 0;
}

/* The metadata is MessagePack: the key, then a string with a one- or two-byte header. */
static void copy_target(const unsigned char *metadata, size_t size, char name[256])
{
	static const char key[] = "\255amdhsa.target";
	const unsigned char *end = metadata + size, *at = memmem(metadata, size, key, strlen(key));
	size_t length;

	if (!at || end - at < (ptrdiff_t)strlen(key) + 2)
		return;
	at += strlen(key);
	length = *at == 0xd9 ? *++at : *at & 0x1f;
	if (length < (size_t)(end - at))
		snprintf(name, 256, "%.*s", (int)length, at + 1);
}

static void check_isa(Elf *elf, int node)
{
	struct berth_isa isa = { .sz = sizeof(isa) };
	char name[256] = "";

	for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
		Elf_Data *data = elf_getdata(section, NULL);
		size_t at = 0, owner, body;
		GElf_Nhdr note;

		while (data && data->d_type == ELF_T_NHDR &&
		       (at = gelf_getnote(data, at, &note, &owner, &body)))
			if (note.n_type == NT_AMDGPU_METADATA)
				copy_target((unsigned char *)data->d_buf + body, note.n_descsz,
					    name);
	}
	if (!name[0])
		errx(1, "the file names no target; build it as code object version 4 or later");
	check(berth_isa_parse(name, &isa));
	check(berth_isa_supported(&isa, node));
	printf("isa %s\n", name);
}

/* Code reaches its data by relative addresses, so all of the file goes into one segment. */
static void load_segments(struct image *image, struct berth_loader *loader)
{
	size_t file_size;
	char *file = elf_rawfile(image->elf, &file_size);
	GElf_Phdr header;
	void *addr;

	image->start = UINT64_MAX;
	for (int i = 0; gelf_getphdr(image->elf, i, &header); i++) {
		if (header.p_type != PT_LOAD)
			continue;
		if (header.p_offset > file_size || header.p_filesz > file_size - header.p_offset)
			errx(1, "the code object is cut short");
		if (header.p_vaddr < image->start)
			image->start = header.p_vaddr;
		if (header.p_vaddr + header.p_memsz > image->end)
			image->end = header.p_vaddr + header.p_memsz;
	}
	if (image->end <= image->start)
		errx(1, "the file has nothing to load; link it first");
	check(berth_segment_alloc(loader, BERTH_SEGMENT_CODE_AGENT, image->end - image->start, 4096,
				  BERTH_SEGMENT_ZERO, &image->segment));
	for (int i = 0; gelf_getphdr(image->elf, i, &header); i++)
		if (header.p_type == PT_LOAD)
			check(berth_segment_copy(image->segment, header.p_vaddr - image->start,
						 file + header.p_offset, header.p_filesz));
	check(berth_segment_address(image->segment, 0, &addr));
	image->addr = addr;
}

static void relocate(struct image *image, const GElf_Rela *rela, Elf_Data *symbols)
{
	uint64_t value = (uintptr_t)image->addr - image->start + rela->r_addend;
	GElf_Sym symbol;

	if (GELF_R_TYPE(rela->r_info) == R_AMDGPU_ABS64) {
		need(gelf_getsym(symbols, GELF_R_SYM(rela->r_info), &symbol));
		if (symbol.st_shndx == SHN_UNDEF)
			errx(1, "the code object uses a symbol that it does not define");
		value += symbol.st_value;
	} else if (GELF_R_TYPE(rela->r_info) != R_AMDGPU_RELATIVE64) {
		errx(1, "this example lacks relocation type %d", (int)GELF_R_TYPE(rela->r_info));
	}
	check(berth_segment_copy(image->segment, rela->r_offset - image->start, &value,
				 sizeof(value)));
}

static void apply_relocations(struct image *image)
{
	for (Elf_Scn *section = NULL; (section = elf_nextscn(image->elf, section));) {
		GElf_Shdr header;
		GElf_Rela rela;

		need(gelf_getshdr(section, &header));
		if (header.sh_type != SHT_RELA || !(header.sh_flags & SHF_ALLOC))
			continue;
		for (int i = 0; gelf_getrela(elf_getdata(section, NULL), i, &rela); i++)
			relocate(image, &rela,
				 elf_getdata(elf_getscn(image->elf, header.sh_link), NULL));
	}
}

static void read_back(const struct image *image, const char *path)
{
	size_t size = image->end - image->start;
	void *bytes = malloc(size);
	FILE *file = fopen(path, "wb");

	if (!bytes || !file)
		err(1, "%s", path);
	check(berth_copy(bytes, image->addr, size));
	if (fwrite(bytes, size, 1, file) != 1 || fclose(file))
		err(1, "%s", path);
	free(bytes);
}

int main(int argc, char **argv)
{
	struct berth_loader_opts opts = { .sz = sizeof(opts), .invalidate_code = invalidate_code };
	struct berth_loader *loader;
	struct image image = { 0 };
	GElf_Ehdr header;
	int fd;

	if (argc != 3 && argc != 4)
		errx(2, "usage: load CODE_OBJECT NODE [IMAGE]");
	check(berth_node_parse(argv[2], &opts.node));
	fd = open(argv[1], O_RDONLY);
	if (fd < 0)
		err(1, "%s", argv[1]);
	elf_version(EV_CURRENT);
	image.elf = elf_begin(fd, ELF_C_READ, NULL);
	if (!gelf_getehdr(image.elf, &header) || header.e_machine != EM_AMDGPU)
		errx(1, "%s is not an AMD GPU code object", argv[1]);

	check_isa(image.elf, opts.node);
	check(berth_loader_create(&opts, &loader));
	load_segments(&image, loader);
	apply_relocations(&image);
	check(berth_segment_freeze(image.segment));
	printf("loaded %p %zu\n", (void *)image.addr, (size_t)(image.end - image.start));
	if (argc == 4)
		read_back(&image, argv[3]);

	check(berth_loader_destroy(loader));
	elf_end(image.elf);
	close(fd);
	return 0;
}
