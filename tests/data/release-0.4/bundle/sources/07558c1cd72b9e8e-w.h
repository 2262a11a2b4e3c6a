#pragma once
#include_next <w.h>
#define V (W + 1)
