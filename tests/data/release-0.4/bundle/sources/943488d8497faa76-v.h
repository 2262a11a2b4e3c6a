#ifndef V_H
#define V_H
// caf\351
#define V 40
#endif
