/* SPDX-License-Identifier: MIT */
/* The structs of CUDA 12's runtime. A selftest compares them with the toolkit's header. */
#ifndef MODELS_CUDART_TYPES_H
#define MODELS_CUDART_TYPES_H

#include <stddef.h>

struct extent3 {
	unsigned int x, y, z;
};

/* The start of cudaLaunchConfig_t. */
struct launch_config {
	struct extent3 gridDim, blockDim;
	size_t dynamicSmemBytes;
	void *stream;
};

/* cudaFuncAttributes */
struct function_attributes {
	size_t sharedSizeBytes, constSizeBytes, localSizeBytes;
	int maxThreadsPerBlock, numRegs, ptxVersion, binaryVersion;
	int unused[26];
};

/* cudaPointerAttributes */
struct pointer_attributes {
	unsigned int type;
	int device;
	void *devicePointer, *hostPointer;
};

/* cudaDeviceProp. What the model leaves at zero has no name. */
struct device_properties {
	char name[256];
	char uuid[16];
	int unused1[3];
	size_t totalGlobalMem, sharedMemPerBlock;
	int regsPerBlock, warpSize;
	size_t memPitch;
	int maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3], clockRate;
	size_t totalConstMem;
	int major, minor;
	size_t textureAlignment;
	int unused2[3];
	int multiProcessorCount, kernelExecTimeoutEnabled, integrated, canMapHostMemory;
	int unused3[43];
	int concurrentKernels, ECCEnabled, pciBusID, pciDeviceID, pciDomainID, tccDriver;
	int asyncEngineCount, unifiedAddressing, memoryClockRate, memoryBusWidth, l2CacheSize;
	int persistingL2CacheMaxSize, maxThreadsPerMultiProcessor, streamPrioritiesSupported;
	int unused4[2];
	size_t sharedMemPerMultiprocessor;
	int regsPerMultiprocessor, managedMemory;
	int unused5[5];
	int concurrentManagedAccess, computePreemptionSupported, canUseHostPointerForRegisteredMem;
	int cooperativeLaunch, cooperativeMultiDeviceLaunch;
	size_t sharedMemPerBlockOptin;
	int unused6[2];
	int maxBlocksPerMultiProcessor, accessPolicyMaxWindowSize;
	size_t reservedSharedMemPerBlock;
	int hostRegisterSupported;
	int unused7[75];
};

#endif
