#include HEADER
__kernel void k(__global int *out) { out[0] = V; }
