// SPDX-License-Identifier: MIT
/*
 * Changes the classes and dispatch keys of many PyTorch tensors at once. The
 * Python package does that before and after each forward of an automatic pool.
 * In Python it takes several times as long: each assignment to __class__ runs the
 * program's audit hooks, and the cache misses come one after another.
 */
#include "adapters/common.h"
#include "adapters/cpython.h"

/* How Python's object for a tensor begins, from PyTorch 2.10 on. */
struct tensor_object {
	ssize_t refcount;
	void *class;
	char *impl;
};

/* Returns None for a dead tensor, and NULL with a Python error for what is no weak reference. */
static struct tensor_object *tensor_at(void *tensors, ssize_t index)
{
	return python.referent(python.list_item(tensors, index));
}

/* Returns false if @classes has none for it. */
static bool set_class(struct tensor_object *tensor, void *classes)
{
	void *class = python.dict_item(classes, tensor->class), *old = tensor->class;

	if (!class)
		return false;
	/* An instance holds a reference to its class. */
	python.incref(class);
	tensor->class = class;
	python.decref(old);
	return true;
}

static int refuse_tensors(void)
{
	python.clear_error();
	return fail(-EINVAL, "tensors is not a list of weak references");
}

DEFINE_CALL(berth_torch_retype, void *, tensors, void *, classes, size_t, keys_offset, uint64_t,
	    clear, uint64_t, set)
{
	struct tensor_object *tensor;
	int ret, left = 0;
	ssize_t count;

	if (!tensors || !classes)
		return fail(-EINVAL, "tensors or classes is NULL; pass a list and a dict");
	ret = python_find();
	if (ret)
		return ret;
	count = python.list_size(tensors);
	if (count < 0)
		return refuse_tensors();

	/* This pass refuses a bad list before any tensor changes, and overlaps the cache misses. */
	for (ssize_t i = 0; i < count; i++) {
		tensor = tensor_at(tensors, i);
		if (!tensor)
			return refuse_tensors();
		if (tensor != python.none)
			__builtin_prefetch(tensor->impl + keys_offset, 1);
	}
	for (ssize_t i = 0; i < count; i++) {
		tensor = tensor_at(tensors, i);
		if (tensor == python.none)
			continue;
		/* A metaclass may hash in Python, and so let another thread drop the tensor. */
		python.incref(tensor);
		if (set_class(tensor, classes)) {
			uint64_t *keys = (uint64_t *)(tensor->impl + keys_offset);

			*keys = (*keys & ~clear) | set;
		} else {
			left++;
		}
		python.decref(tensor);
	}
	return left;
}
