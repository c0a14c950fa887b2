// SPDX-License-Identifier: MIT
#include <json-c/json.h>

#include "tools/cli.h"
#include "tools/json.h"

/* A NULL @value is JSON's null. */
static struct json_object *add(struct json_object *parent, const char *key,
			       struct json_object *value)
{
	if (key ? json_object_object_add(parent, key, value) : json_object_array_add(parent, value))
		exit(job_error("out of memory"));
	return value;
}

struct json_object *json_new(void)
{
	return must_have(json_object_new_object());
}

struct json_object *json_add_object(struct json_object *parent, const char *key)
{
	return add(parent, key, json_new());
}

struct json_object *json_add_array(struct json_object *parent, const char *key)
{
	return add(parent, key, must_have(json_object_new_array()));
}

void json_add_text(struct json_object *parent, const char *key, const char *text)
{
	char *shown = text ? must_have(printable(text)) : NULL;

	add(parent, key, shown ? must_have(json_object_new_string(shown)) : NULL);
	free(shown);
}

void json_add_number(struct json_object *parent, const char *key, uint64_t number)
{
	add(parent, key,
	    number == BERTH_UNKNOWN ? NULL : must_have(json_object_new_uint64(number)));
}

void json_add_signed(struct json_object *parent, const char *key, int64_t number)
{
	add(parent, key, must_have(json_object_new_int64(number)));
}

void json_add_seconds(struct json_object *parent, const char *key, double seconds)
{
	add(parent, key,
	    must_have(json_object_new_double_s(seconds, format_label("%.6f", seconds).s)));
}

void json_add_bool(struct json_object *parent, const char *key, bool value)
{
	add(parent, key, must_have(json_object_new_boolean(value)));
}

void json_add_node(struct json_object *parent, const char *key, int node)
{
	json_add_text(parent, key, node ? node_label(node).s : NULL);
}

void json_print(struct json_object *root)
{
	int style =
		JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;

	puts(must_have((void *)json_object_to_json_string_ext(root, style)));
	json_object_put(root);
}
