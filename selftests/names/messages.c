// SPDX-License-Identifier: MIT
/* Whatever bytes a name has, the library's messages are one line of printable UTF-8. */
#include "lib/base/printable.h"
#include "selftests/lib/harness.h"

/* An escape sequence, a newline, invalid UTF-8, a line separator, and a plain e acute. */
#define NAME "a\033[31m\n\xff\xe2\x80\xa8\xc3\xa9"
#define SHOWN "a\\x1b[31m\\x0a\\xff\\xe2\\x80\\xa8\xc3\xa9"

TEST(a_pool_name_is_escaped_once_and_kept_as_it_is)
{
	BERTH_OPTS(berth_pool_opts, opts, .name = NAME, .limit = 2 * MiB);
	BERTH_OPTS(berth_pool_info, info);
	struct berth_pool *pool;
	void *block;

	ASSERT_OK(berth_pool_create(&opts, &pool));
	ASSERT_FAILS(-ENOMEM, berth_alloc(pool, 8 * MiB, 0, &block), "\"" SHOWN "\"");
	ASSERT_OK(berth_pool_info(pool, &info));
	EXPECT_STREQ(NAME, info.name);
	ASSERT_OK(berth_pool_destroy(pool));
}

TEST(so_are_the_names_of_nodes_and_groups)
{
	int node;

	ASSERT_FAILS(-EINVAL, berth_node_parse(NAME, &node), SHOWN);
	ASSERT_FAILS(-EINVAL, berth_group_join(NAME), "");
	EXPECT_EQ(NULL, strpbrk(berth_last_error(), "\033\n\xff"));
}

TEST(a_copy_is_cut_only_between_characters)
{
	static const char *const expected[] = {
		"", "a", "a", "a\xc3\xa9", "a\xc3\xa9", "a\xc3\xa9", "a\xc3\xa9", "a\xc3\xa9\\x0a",
	};

	for (size_t size = 1; size <= ARRAY_SIZE(expected); size++) {
		char copy[ARRAY_SIZE(expected) + 1] = "########";

		EXPECT_EQ(strlen(expected[size - 1]), printable_copy(copy, size, "a\xc3\xa9\n"));
		EXPECT_STREQ(expected[size - 1], copy);
		EXPECT_EQ(size < ARRAY_SIZE(expected) ? '#' : '\0', copy[size]);
	}
}

TEST_HARNESS_MAIN
