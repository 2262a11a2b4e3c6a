#pragma OPENCL EXTENSION cl_khr_fp64 : enable

// A summary is (least, greatest, sum, sum of squares). The sums are taken about the first pixel, so that
// a bright, flat image keeps its variance.

#define EMPTY ((double4)(INFINITY, -INFINITY, 0, 0))

double4 combine(double4 a, double4 b) {
    return (double4)(fmin(a.x, b.x), fmax(a.y, b.y), a.z + b.z, a.w + b.w);
}

__kernel void partial_moments(__global const PIXEL *image, ulong count, __global double4 *partial) {
    __local double4 summaries[GROUP];
    const int own = get_local_id(0);
    double4 summary = EMPTY;
    for (size_t at = get_global_id(0); at < count; at += get_global_size(0)) {
        const double value = image[at], offset = value - image[0];
        summary = combine(summary, (double4)(value, value, offset, offset * offset));
    }
    summaries[own] = summary;
    for (int stride = GROUP / 2; stride > 0; stride /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (own < stride) summaries[own] = combine(summaries[own], summaries[own + stride]);
    }
    if (own == 0) partial[get_group_id(0)] = summaries[0];
}

// Leaves (least, greatest, mean, standard deviation) in partial[0].
__kernel void total_moments(__global const PIXEL *image, ulong count, __global double4 *partial, int groups) {
    double4 total = EMPTY;
    for (int group = 0; group < groups; group++) total = combine(total, partial[group]);
    const double shift = total.z / count;
    partial[0] = (double4)(total.x, total.y, image[0] + shift, sqrt(fmax(total.w / count - shift * shift, 0.0)));
}
