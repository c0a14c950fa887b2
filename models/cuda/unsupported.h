/* SPDX-License-Identifier: MIT */
/*
 * Calls that PyTorch looks up when it starts, and that the model does not implement. Each
 * returns CUDA_ERROR_NOT_SUPPORTED. The list is X(name, version, suffix), as in cuda/calls.h.
 */
#ifndef MODELS_CUDA_UNSUPPORTED_H
#define MODELS_CUDA_UNSUPPORTED_H

/* clang-format off */
#define UNSUPPORTED_CALLS(X) \
	X(MemsetD32Async, 3020, ) \
	X(StreamWriteValue32, 8000, ) \
	X(StreamWriteValue32, 11070, _v2) \
	X(MulticastCreate, 12010, ) \
	X(MulticastAddDevice, 12010, ) \
	X(MulticastBindMem, 12010, ) \
	X(MulticastUnbind, 12010, ) \
	X(DevSmResourceSplitByCount, 12040, )
/* clang-format on */

/* The symbol has the driver's name. The C name differs, since cuda.h declares that one. */
#define UNSUPPORTED_PROTOTYPE(name, version, suffix) \
	MODEL_EXPORT CUresult unsupported_##name##suffix(void) __asm__("cu" #name #suffix);

#endif
