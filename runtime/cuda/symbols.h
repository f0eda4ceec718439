/* Filling a struct of function pointers from a library that dlopen has loaded. */
#ifndef FW_RUNTIME_CUDA_SYMBOLS_H
#define FW_RUNTIME_CUDA_SYMBOLS_H

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>

typedef struct {
    const char *name;
    void *function_pointer; /* the address of one */
} Symbol;

/* Gives the name of the first that the library lacks, or NULL. */
static inline const char *bind_symbols(void *library, const Symbol *symbols, size_t count) {
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address) return symbols[i].name;
        memcpy(symbols[i].function_pointer, &address, sizeof address);
    }
    return NULL;
}

#endif
