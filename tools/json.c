// SPDX-License-Identifier: MIT
#include <inttypes.h>
#include <json-c/json.h>

#include "lib/base/printable.h"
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

/* JSON has no way to hold a byte that is not UTF-8, so those alone are spelled \xNN. */
static char *valid_utf8(const char *text)
{
	char *copy = must_have(malloc(ESCAPED_BYTE_LENGTH * strlen(text) + 1)), *out = copy;

	while (*text) {
		uint32_t code;
		size_t length = utf8_decode(text, &code);

		if (length) {
			out = mempcpy(out, text, length);
			text += length;
		} else {
			out += sprintf(out, "\\x%02x", (unsigned char)*text++);
		}
	}
	*out = '\0';
	return copy;
}

void json_add_text(struct json_object *parent, const char *key, const char *text)
{
	char *valid = text ? valid_utf8(text) : NULL;

	add(parent, key, valid ? must_have(json_object_new_string(valid)) : NULL);
	free(valid);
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

/*
 * json-c escapes only the characters that JSON forbids. Others can steer a terminal too, and can
 * stand only inside a string, where \uNNNN means the same to a parser.
 */
static void put_escaped(const char *json)
{
	while (*json) {
		uint32_t code;
		size_t length = utf8_decode(json, &code);

		if (code == '\n' || is_printable(code))
			fwrite(json, 1, length, stdout);
		else
			printf("\\u%04" PRIx32, code);
		json += length;
	}
	putchar('\n');
}

void json_print(struct json_object *root)
{
	int style =
		JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;

	put_escaped(must_have((void *)json_object_to_json_string_ext(root, style)));
	json_object_put(root);
}
