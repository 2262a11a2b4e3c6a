#pragma once
#include "border.h"

// PIXEL is the type of the input. Every filter gives floats.
float pixel_at(__global const PIXEL *image, int x, int y, int width, int height) {
    return image[(size_t) within(y, height) * width + within(x, width)];
}
