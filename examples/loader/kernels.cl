// SPDX-License-Identifier: MIT
/*
 * Code, constants, variables, zeros and relocations, for load.c:
 *
 *   clang -target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -cl-std=CL2.0 -O2 kernels.cl -o kernels.co
 */
constant int weights[8] = { 2, 3, 5, 7, 11, 13, 17, 19 };
global int bias[4] = { 100, 200, 300, 400 };
global int histogram[1024];
global int *global chosen_bias = &bias[2];
global int *global last_bucket = &histogram[1023];

kernel void scale(global int *values)
{
	unsigned int i = __builtin_amdgcn_workitem_id_x();

	values[i] = values[i] * weights[i % 8] + *chosen_bias;
}

kernel void count(global const int *values)
{
	histogram[values[__builtin_amdgcn_workitem_id_x()] & 1023]++;
	*last_bucket += bias[0];
}
