// SPDX-License-Identifier: MIT
/*
 * The cuBLAS calls behind the matrix products of PyTorch and llama.cpp.
 * NVIDIA's cuBLAS has a runtime linked in, so it cannot start on the model, and
 * no network could run without these. A product is one more kernel that is not
 * run. The functions name only the arguments that they use.
 */
#include <string.h>

#include "models/cudart/runtime.h"

#define BLAS_SUCCESS 0
#define BLAS_NOT_INITIALIZED 1
#define BLAS_ALLOC_FAILED 3
#define BLAS_EXECUTION_FAILED 13

#define BLAS(name, ...) EXPORTED(int, cublas##name, __VA_ARGS__)

struct handle {
	/* NVIDIA's other functions get this handle too, and must find that it is not set up. */
	char zeros[4096];
	CUstream stream;
	int math_mode, pointer_mode;
};

/* cublasLtMatmulHeuristicResult_t */
struct algorithm {
	uint64_t words[12];
};

static int launch_on(CUstream stream)
{
	struct launch_config config = { { 1, 1, 1 }, { 1, 1, 1 }, 0, stream };

	return kernel_launch(&config) ? BLAS_EXECUTION_FAILED : BLAS_SUCCESS;
}

BLAS(Create_v2, struct handle **handle)
{
	if (context_enter())
		return BLAS_NOT_INITIALIZED;
	*handle = calloc(1, sizeof(**handle));
	return *handle ? BLAS_SUCCESS : BLAS_ALLOC_FAILED;
}

/* Defines a call that does @action and succeeds. */
#define SIMPLE(name, action, ...)    \
	BLAS(name, __VA_ARGS__)      \
	{                            \
		action;              \
		return BLAS_SUCCESS; \
	}

#define PRODUCT(name)                             \
	BLAS(name, const struct handle *handle)   \
	{                                         \
		return launch_on(handle->stream); \
	}

#define PRODUCTS(name) PRODUCT(S##name) PRODUCT(D##name) PRODUCT(C##name) PRODUCT(Z##name)

/* cuBLASLt's descriptors, in which the model keeps nothing. */
#define DESCRIPTOR(name)                                                    \
	SIMPLE(Lt##name##Create, *descriptor = &nothing, void **descriptor) \
	SIMPLE(Lt##name##SetAttribute, , void)                              \
	SIMPLE(Lt##name##Destroy, , void)

static char nothing;

/* clang-format off */
SIMPLE(Destroy_v2, free(handle), struct handle *handle)
SIMPLE(SetWorkspace_v2, , void)
SIMPLE(SetStream_v2, handle->stream = stream, struct handle *handle, CUstream stream)
SIMPLE(GetStream_v2, *stream = handle->stream, struct handle *handle, CUstream *stream)
SIMPLE(SetMathMode, handle->math_mode = mode, struct handle *handle, int mode)
SIMPLE(GetMathMode, *mode = handle->math_mode, struct handle *handle, int *mode)
SIMPLE(SetPointerMode_v2, handle->pointer_mode = mode, struct handle *handle, int mode)
SIMPLE(GetPointerMode_v2, *mode = handle->pointer_mode, struct handle *handle, int *mode)

PRODUCTS(gemm_v2)
PRODUCTS(gemv_v2)
PRODUCTS(gemmStridedBatched)
PRODUCT(GemmEx)
PRODUCT(SgemmEx)
PRODUCT(GemmBatchedEx)
PRODUCT(GemmStridedBatchedEx)
PRODUCT(Sdot_v2)
PRODUCT(Ddot_v2)
PRODUCT(DotEx)

DESCRIPTOR(MatmulDesc)
DESCRIPTOR(MatmulPreference)
DESCRIPTOR(MatrixLayout)

#define UNUSED(name) const void *name __maybe_unused

BLAS(LtMatmulAlgoGetHeuristic, UNUSED(handle), UNUSED(product), UNUSED(a), UNUSED(b), UNUSED(c),
     UNUSED(d), UNUSED(preference), int wanted, struct algorithm *found, int *count)
{
	*count = wanted > 0;
	memset(found, 0, *count * sizeof(*found));
	return BLAS_SUCCESS;
}

BLAS(LtMatmul, UNUSED(handle), UNUSED(product), UNUSED(alpha), UNUSED(a), UNUSED(a_layout),
     UNUSED(b), UNUSED(b_layout), UNUSED(beta), UNUSED(c), UNUSED(c_layout), UNUSED(d),
     UNUSED(d_layout), UNUSED(algorithm), UNUSED(workspace), size_t size __maybe_unused,
     CUstream stream)
{
	return launch_on(stream);
}
/* clang-format on */
