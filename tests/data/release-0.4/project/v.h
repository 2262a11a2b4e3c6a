#ifndef V_H
#define V_H
// café
#define V 40
#endif
