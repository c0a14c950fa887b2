// SPDX-License-Identifier: MIT
/* BERTH_TRACE. Each test is a process of its own, so each reads the variable afresh. */
#include <sys/wait.h>

#include "selftests/lib/harness.h"

FIXTURE(record)
{
	char folder[32], path[64], text[1024], expected[1024];
};

FIXTURE_SETUP(record)
{
	strcpy(self->folder, "/tmp/berth-record-XXXXXX");
	ASSERT_NE(NULL, mkdtemp(self->folder));
	snprintf(self->path, sizeof(self->path), "%s/%%p.csv", self->folder);
	setenv("BERTH_TRACE", self->path, 1);
	snprintf(self->path, sizeof(self->path), "%s/%d.csv", self->folder, getpid());
}

FIXTURE_TEARDOWN(record)
{
	unlink(self->path);
	EXPECT_EQ(0, rmdir(self->folder));
}

static const char *recorded(FIXTURE_DATA(record) * self)
{
	FILE *file = fopen(self->path, "re");

	if (file) {
		self->text[fread(self->text, 1, sizeof(self->text) - 1, file)] = 0;
		fclose(file);
	}
	return self->text;
}

TEST_F(record, every_block_comes_and_goes_once)
{
	struct berth_pool *pool;
	void *small, *large;

	ASSERT_OK(berth_pool_create(NULL, &pool));
	ASSERT_OK(berth_alloc(pool, 100, 0, &small));
	ASSERT_OK(berth_calloc(pool, 3, MiB, 0, &large));
	ASSERT_OK(berth_realloc(pool, MiB, 0, &large));
	ASSERT_OK(berth_free(small));
	ASSERT_EQ(-EINVAL, berth_free(small));
	ASSERT_OK(berth_pool_destroy(pool));
	snprintf(self->expected, sizeof(self->expected),
		 "op,id,size,stream\nalloc,%1$p,100,0\nalloc,%2$p,3145728,0\nfree,%2$p,,0\n"
		 "alloc,%2$p,1048576,0\nfree,%1$p,,0\nfree,%2$p,,0\n",
		 small, large);
	ASSERT_STREQ(self->expected, recorded(self));
}

TEST_F(record, a_child_adds_nothing)
{
	struct berth_pool *pool;
	int status;
	void *ptr;

	ASSERT_OK(berth_pool_create(NULL, &pool));
	if (!fork())
		_exit(-berth_alloc(pool, 100, 0, &ptr));
	ASSERT_LT(0, wait(&status));
	ASSERT_EQ(0, status);
	ASSERT_STREQ("op,id,size,stream\n", recorded(self));
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST_F(record, a_file_that_cannot_be_written_is_an_error)
{
	struct berth_pool *pool;

	setenv("BERTH_TRACE", self->folder, 1);
	ASSERT_FAILS(-EISDIR, berth_pool_create(NULL, &pool), "unset BERTH_TRACE");
}

TEST_HARNESS_MAIN
