/* SPDX-License-Identifier: MIT */
/* Building --json answers. What the machine does not tell is null. */
#ifndef TOOLS_JSON_H
#define TOOLS_JSON_H

#include "lib/base/compiler.h"

struct json_object;

struct json_object *json_new(void);

/* Each adds to the object @parent under @key, or with a NULL @key to the array @parent. */
struct json_object *json_add_object(struct json_object *parent, const char *key);
struct json_object *json_add_array(struct json_object *parent, const char *key);
void json_add_text(struct json_object *parent, const char *key, const char *text);
void json_add_number(struct json_object *parent, const char *key, uint64_t number);
void json_add_signed(struct json_object *parent, const char *key, int64_t number);
void json_add_seconds(struct json_object *parent, const char *key, double seconds);
void json_add_bool(struct json_object *parent, const char *key, bool value);
void json_add_node(struct json_object *parent, const char *key, int node);

/* To standard output; frees @root. */
void json_print(struct json_object *root);

#endif
