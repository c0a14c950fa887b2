// SPDX-License-Identifier: MIT
/* The front beside tables that are not those of the ROCr that it knows. */
#include <dlfcn.h>
#include <sys/wait.h>

#include "preload/hsa/rocr.h"
#include "selftests/lib/harness.h"

#define ITERATE_AGENTS 5
#define NEW_ENTRIES 3

static enum rocr_status list_no_agents(void)
{
	return ROCR_SUCCESS;
}

static uint64_t new_call(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f,
			 uint64_t g, uint64_t h, uint64_t i, uint64_t j)
{
	return a + b + c + d + e + f + g * 10 + h * 100 + i * 1000 + j * 10000;
}

static struct rocr_table *new_table(size_t entries)
{
	size_t size = sizeof(struct rocr_table) + entries * sizeof(void *);
	struct rocr_table *table = calloc(1, size);

	table->major = ROCR_TABLE_MAJOR;
	table->size = size;
	for (size_t i = 0; i < entries; i++)
		table->entries[i] = new_call;
	return table;
}

FIXTURE(rocr)
{
	struct rocr_tables tables;
	bool (*load)(struct rocr_tables * tables);
};

FIXTURE_SETUP(rocr)
{
	void *front = dlopen("../../modules/share/libberth-share-hsa.so", RTLD_NOW);

	ASSERT_NE(NULL, front) TH_LOG("%s", dlerror());
	self->load = dlsym(front, "OnLoad");
	self->tables = (struct rocr_tables){ .major = ROCR_TABLES_MAJOR,
					     .core = new_table(ROCR_CORE_ENTRIES + NEW_ENTRIES),
					     .amd = new_table(ROCR_AMD_ENTRIES + NEW_ENTRIES),
					     .image = new_table(ROCR_IMAGE_ENTRIES),
					     .events = new_table(1) };
	self->tables.core->entries[ITERATE_AGENTS] = list_no_agents;
}

FIXTURE_TEARDOWN(rocr)
{
	free(self->tables.core);
	free(self->tables.amd);
	free(self->tables.image);
	free(self->tables.events);
}

TEST_F(rocr, entries_of_a_newer_one_are_wrapped_and_keep_their_arguments)
{
	ASSERT_TRUE(self->load(&self->tables));
	for (size_t i = 0; i < NEW_ENTRIES; i++) {
		__typeof__(&new_call) calls[] = { self->tables.core->entries[ROCR_CORE_ENTRIES + i],
						  self->tables.amd->entries[ROCR_AMD_ENTRIES + i] };

		for (size_t j = 0; j < ARRAY_SIZE(calls); j++) {
			EXPECT_NE(&new_call, calls[j]);
			EXPECT_EQ(43216, calls[j](1, 1, 1, 1, 1, 1, 1, 2, 3, 4));
		}
	}
}

TEST_F(rocr, tables_of_another_layout_end_the_program)
{
	int status;

	self->tables.amd->major++;
	if (!fork())
		_exit(self->load(&self->tables) + 2);
	ASSERT_LT(0, wait(&status));
	EXPECT_EQ(EXIT_FAILURE, WEXITSTATUS(status));
}

TEST_HARNESS_MAIN
