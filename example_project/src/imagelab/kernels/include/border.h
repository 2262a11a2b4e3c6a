#pragma once

// Past the edge of an image, its outermost pixel repeats.
int within(int index, int size) { return clamp(index, 0, size - 1); }
