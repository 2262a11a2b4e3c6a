#include "factor.h"

__kernel void twice(__global float *values) { values[get_global_id(0)] *= FACTOR; }
