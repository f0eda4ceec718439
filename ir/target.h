/* What a plan is made for. */
#ifndef FW_IR_TARGET_H
#define FW_IR_TARGET_H

#include <stdbool.h>

/* Compared as bytes, so zero one before filling it in. */
typedef struct {
    bool gpu;
    char arch[15];       /* on a GPU, like "sm_90a" */
    int multiprocessors; /* on a GPU */
    int shared_bytes;    /* on a GPU: the most that one block can have */
    int cluster;         /* on a GPU: the most blocks in a cluster, or 1 */
    int has_library;     /* for matrix products: cuBLASLt, or a CBLAS */
    int vector_bytes;    /* the widest access: 16 on a GPU */
    int tmem_trusted;    /* on sm_100a: whether attention may use its tensor-memory kernel */
} Target;

#endif
