#define W 6
