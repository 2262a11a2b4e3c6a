__kernel void halves(__global const float *x, __global float *y) {
    vstore_half(x[get_global_id(0)], get_global_id(0), (__global half *)y);
}

__kernel void copies(__global const float *x, __global float *y) {
    __local float tile[64];
    event_t done = async_work_group_copy(tile, x + 64 * get_group_id(0), 64, 0);
    wait_group_events(1, &done);
    y[get_global_id(0)] = tile[63 - get_local_id(0)];
}

__kernel void rounding(__global const float *x, __global float *y) {
    float value = x[get_global_id(0)];
    y[get_global_id(0)] = convert_uchar_sat_rte(value * 300) + sqrt(value) / (value + 1) + sin(value * 100);
}

__kernel void versions(__global const float *x, __global float *y) {
    y[get_global_id(0)] = __OPENCL_VERSION__ * 1000 + __OPENCL_C_VERSION__ + sizeof(size_t);
}
