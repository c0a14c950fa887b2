// SPDX-License-Identifier: MIT
#include <dlfcn.h>

#include "adapters/common.h"
#include "adapters/cpython.h"

struct python python;

static void *find(const char *name, bool *whole)
{
	void *symbol = dlsym(RTLD_DEFAULT, name);

	if (!symbol)
		*whole = false;
	return symbol;
}

int python_find(void)
{
	struct python found;
	bool whole = true;

	if (python.none)
		return 0;
	found.none = find("_Py_NoneStruct", &whole);
	found.capsule_new = find("PyCapsule_New", &whole);
	found.capsule_pointer = find("PyCapsule_GetPointer", &whole);
	found.list_size = find("PyList_Size", &whole);
	found.list_item = find("PyList_GetItem", &whole);
	found.dict_item = find("PyDict_GetItem", &whole);
	found.referent = find("PyWeakref_GetObject", &whole);
	found.incref = find("Py_IncRef", &whole);
	found.decref = find("Py_DecRef", &whole);
	found.holds_gil = find("PyGILState_Check", &whole);
	found.release_gil = find("PyEval_SaveThread", &whole);
	found.take_gil = find("PyEval_RestoreThread", &whole);
	found.clear_error = find("PyErr_Clear", &whole);
	if (!whole)
		return fail(-EOPNOTSUPP,
			    "this process has no Python; load libpython with RTLD_GLOBAL first");
	python = found;
	return 0;
}
