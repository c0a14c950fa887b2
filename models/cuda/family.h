/* SPDX-License-Identifier: MIT */
#ifndef MODELS_CUDA_FAMILY_H
#define MODELS_CUDA_FAMILY_H

#include "models/common/model.h"

#define NEWEST_CUDA 13000
#define NEWEST_HIP 7020

/* --driver as major * 1000 + minor * 10; -1 if it is no version. */
int version_option(int fallback);
/* The version that the HIP model poses as, in the same form. */
MODEL_EXPORT int berth_model_hip_version(void);
MODEL_EXPORT bool berth_model_hip_large_bar(void);

#endif
