/* SPDX-License-Identifier: MIT */
#ifndef SELFTESTS_PRELOAD_NEWER_H
#define SELFTESTS_PRELOAD_NEWER_H

#include "models/cuda/api.h"

/* Fills the bytes with the sum of the ten numbers. */
CUresult cuFillSum(int a, float b, int c, int d, double e, int f, int g, int h, int i, int j,
		   CUdeviceptr ptr, size_t size);

/* It takes no lock, so all that it costs under the layer is the gate's. */
CUresult cuDoNothing(void);

#define FILL_WITH_55(function, ptr, size) function(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, ptr, size)

#endif
