/* SPDX-License-Identifier: MIT */
/* The Python interpreter that has loaded the library, which is built without Python's headers. */
#ifndef ADAPTERS_CPYTHON_H
#define ADAPTERS_CPYTHON_H

#include <sys/types.h>

struct python {
	void *none;
	void *(*capsule_new)(void *pointer, const char *name, void (*destructor)(void *capsule));
	void *(*capsule_pointer)(void *capsule, const char *name);
	ssize_t (*list_size)(void *list);
	void *(*list_item)(void *list, ssize_t index);
	void *(*dict_item)(void *dict, void *key);
	void *(*referent)(void *weak_reference);
	void (*incref)(void *object);
	void (*decref)(void *object);
	int (*holds_gil)(void);
	void *(*release_gil)(void);
	void (*take_gil)(void *thread);
	void (*clear_error)(void);
};

/* All are set once python_find() has succeeded, and never change. */
extern struct python python;

/* Fails with -EOPNOTSUPP if the process has no Python. The caller holds the GIL. */
int python_find(void);

#endif
