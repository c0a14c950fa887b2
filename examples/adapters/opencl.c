// SPDX-License-Identifier: MIT
/* Calls the OpenCL allocator as oneDNN does: a kernel's scratch block is freed while it is queued. */
#define CL_TARGET_OPENCL_VERSION 200

#include <err.h>
#include <stdio.h>

#include <CL/cl.h>
#include <berth/adapters.h>

#define COUNT 4096

static const char *source = "kernel void square(global int *out, global int *scratch)"
			    "{"
			    "	int i = get_global_id(0);"
			    "	out[i] = scratch[i] * scratch[i];"
			    "}";

static cl_device_id device;
static cl_context context;

static void check_cl(cl_int status)
{
	if (status)
		errx(1, "OpenCL error %d", status);
}

static int *allocate(int first)
{
	int *block = berth_onednn_ocl_alloc(COUNT * sizeof(int), 0, device, context);

	if (!block)
		errx(1, "%s", berth_last_error());
	for (int i = 0; i < COUNT; i++)
		block[i] = first + i;
	return block;
}

static cl_kernel build_kernel(void)
{
	cl_program program;
	cl_kernel kernel;
	cl_int status;

	program = clCreateProgramWithSource(context, 1, &source, NULL, &status);
	check_cl(status);
	check_cl(clBuildProgram(program, 1, &device, "", NULL, NULL));
	kernel = clCreateKernel(program, "square", &status);
	check_cl(status);
	clReleaseProgram(program);
	return kernel;
}

static int run(cl_command_queue queue, cl_kernel kernel)
{
	int *out = allocate(0), *scratch = allocate(0), *next;
	size_t count = COUNT;
	cl_event gate, done;
	cl_int status;
	int right = 0;

	gate = clCreateUserEvent(context, &status);
	check_cl(status);
	check_cl(clSetKernelArgSVMPointer(kernel, 0, out));
	check_cl(clSetKernelArgSVMPointer(kernel, 1, scratch));
	check_cl(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &count, NULL, 1, &gate, &done));
	berth_onednn_ocl_free(scratch, device, context, done);
	clReleaseEvent(done);

	/* The kernel has not run yet, so this is another block. */
	next = allocate(-COUNT);
	check_cl(clSetUserEventStatus(gate, CL_COMPLETE));
	check_cl(clFinish(queue));
	clReleaseEvent(gate);

	for (int i = 0; i < COUNT; i++)
		right += out[i] == i * i;
	berth_onednn_ocl_free(out, device, context, NULL);
	berth_onednn_ocl_free(next, device, context, NULL);
	return right;
}

int main(void)
{
	cl_platform_id platform;
	cl_command_queue queue;
	cl_kernel kernel;
	cl_int status;
	int right;

	check_cl(clGetPlatformIDs(1, &platform, NULL));
	check_cl(clGetDeviceIDs(platform, CL_DEVICE_TYPE_DEFAULT, 1, &device, NULL));
	context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
	check_cl(status);
	queue = clCreateCommandQueueWithProperties(context, device, NULL, &status);
	check_cl(status);
	kernel = build_kernel();

	right = run(queue, kernel);
	printf("%d of %d squares are right\n", right, COUNT);
	if (berth_onednn_clear_cache())
		errx(1, "%s", berth_last_error());
	clReleaseKernel(kernel);
	clReleaseCommandQueue(queue);
	clReleaseContext(context);
	return right != COUNT;
}
