#include "v.h"
#include "v.h"
__kernel void k(__global int *out) { out[0] = V + N; }
