#include <image.h>

// Filters over each pixel's 3x3 neighbourhood.

void load_window(float window[9], __global const PIXEL *image, int x, int y, int width, int height) {
    for (int at = 0; at < 9; at++)
        window[at] = pixel_at(image, x + at % 3 - 1, y + at / 3 - 1, width, height);
}

float middle(float a, float b, float c) { return fmax(fmin(a, b), fmin(fmax(a, b), c)); }

__kernel void median(__global const PIXEL *image, __global float *out, int width, int height) {
    const int x = get_global_id(0), y = get_global_id(1);
    if (x >= width || y >= height) return;
    float w[9], middles[3], greatest_low = -INFINITY, least_high = INFINITY;
    load_window(w, image, x, y, width, height);
    for (int row = 0; row < 3; row++) {
        const float a = w[3 * row], b = w[3 * row + 1], c = w[3 * row + 2];
        greatest_low = fmax(greatest_low, fmin(fmin(a, b), c));
        least_high = fmin(least_high, fmax(fmax(a, b), c));
        middles[row] = middle(a, b, c);
    }
    out[(size_t) y * width + x] = middle(greatest_low, middle(middles[0], middles[1], middles[2]), least_high);
}

__kernel void edges(__global const PIXEL *image, __global float *out, int width, int height) {
    const int x = get_global_id(0), y = get_global_id(1);
    if (x >= width || y >= height) return;
    float w[9];
    load_window(w, image, x, y, width, height);
    const float across = (w[2] + 2 * w[5] + w[8]) - (w[0] + 2 * w[3] + w[6]);
    const float down = (w[6] + 2 * w[7] + w[8]) - (w[0] + 2 * w[1] + w[2]);
    out[(size_t) y * width + x] = hypot(across, down);
}
