#define V 50
