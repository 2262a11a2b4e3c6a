#include <image.h>

#define SPAN (TILE + 2 * MAX_RADIUS)

// A separable filter. Each work-group loads its tile and a margin once, then filters rows, then columns.
__kernel __attribute__((reqd_work_group_size(TILE, TILE, 1)))
void blur(__global const PIXEL *image, __global float *out, int width, int height,
          __constant float *weights, int radius) {
    __local float tile[SPAN][SPAN];
    __local float rows[SPAN][TILE];
    const int column = get_local_id(0), row = get_local_id(1);
    const int left = get_group_id(0) * TILE - radius, top = get_group_id(1) * TILE - radius;
    const int span = TILE + 2 * radius;

    for (int y = row; y < span; y += TILE)
        for (int x = column; x < span; x += TILE)
            tile[y][x] = pixel_at(image, left + x, top + y, width, height);
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int y = row; y < span; y += TILE) {
        float sum = 0;
        for (int tap = 0; tap <= 2 * radius; tap++)
            sum += weights[tap] * tile[y][column + tap];
        rows[y][column] = sum;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    float sum = 0;
    for (int tap = 0; tap <= 2 * radius; tap++)
        sum += weights[tap] * rows[row + tap][column];
    if (get_global_id(0) < width && get_global_id(1) < height)
        out[get_global_id(1) * width + get_global_id(0)] = sum;
}
