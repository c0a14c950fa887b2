// SPDX-License-Identifier: MIT
/* Compiles only if the callbacks have the types that oneDNN's headers give them. */
#define CL_TARGET_OPENCL_VERSION 300

#include <berth/adapters.h>
#include <oneapi/dnnl/dnnl_graph_ocl.h>
#include <oneapi/dnnl/dnnl_graph_sycl.h>

#define HAS_TYPE(function, type) \
	_Static_assert(__builtin_types_compatible_p(__typeof__(&function), type), #function)

HAS_TYPE(berth_onednn_alloc, dnnl_graph_host_allocate_f);
HAS_TYPE(berth_onednn_free, dnnl_graph_host_deallocate_f);
HAS_TYPE(berth_onednn_ocl_alloc, dnnl_graph_ocl_allocate_f);
HAS_TYPE(berth_onednn_ocl_free, dnnl_graph_ocl_deallocate_f);
HAS_TYPE(berth_onednn_sycl_alloc, dnnl_graph_sycl_allocate_f);
HAS_TYPE(berth_onednn_sycl_free, dnnl_graph_sycl_deallocate_f);
