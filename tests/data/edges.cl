// Kernels that are right only if NVIDIA's compiler and assembler get the options that its driver gives them.
__constant int TABLE[4] = {1, 2, 3, 4};

__kernel void null_constant(__global int *o) {
    __constant int *p = o[1] ? TABLE + o[2] : 0;
    o[0] = p ? *p : -1;
}

__kernel void null_local(__global int *o) {
    __local int own[4];
    own[o[2]] = 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    __local int *p = o[1] ? own + o[2] : 0;
    o[0] = p ? *p : -1;
}

__kernel void paint(__global const float *x, __write_only image2d_t out) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(out, at, vload4(at.y * 16 + at.x, x));
}
