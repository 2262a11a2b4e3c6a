// One kernel for each feature whose calling convention or arithmetic a binary could get wrong.
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define ARRAYS __global const float *in, __global float *out
#define AT get_global_id(0)

typedef struct { char tag; float scale; long shift; } Settings;
__constant float TABLE[4] = {0.5f, 1.25f, -3.0f, 7.0f};

__kernel void offsets(ARRAYS) { out[AT] = in[AT] + get_global_offset(0) + get_num_groups(0) * get_work_dim(); }

__kernel void locals(ARRAYS, __local float *given) {
    __local float own[64];
    given[get_local_id(0)] = in[AT];
    own[get_local_id(0)] = 3 * in[AT];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[AT] = given[63 - get_local_id(0)] - own[(get_local_id(0) + 1) % 64];
}

__kernel void constants(ARRAYS, __constant float *given) { out[AT] = in[AT] * TABLE[AT % 4] + given[AT % 16]; }

__kernel void structs(ARRAYS, Settings settings) { out[AT] = in[AT] * settings.scale + settings.shift + settings.tag; }

__kernel void atomics(ARRAYS) { atomic_add((volatile __global int *) out + (int) (in[AT] * 16), (int) AT); }

__kernel void images(ARRAYS, __read_only image2d_t image) {
    const sampler_t sampler = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_LINEAR;
    out[AT] = read_imagef(image, sampler, (float2)(in[AT] * 16, AT % 16)).x;
}

__kernel void doubles(ARRAYS) {
    const double value = exp((double) in[AT]) / 3 + sqrt((double) AT);
    out[AT] = as_int2(value).x % 1000003;
}

__kernel void maths(ARRAYS) {
    const float x = in[AT], y = in[(AT + 1) % 256];
    out[AT] = (x * y + x) / (y + 0.1f) - sin(100 * x) * pow(x, y) + sqrt(x) * native_exp(y) + x * 1e-39f * 1e30f;
}
