#define V 40
