/* A hash table in a context, from byte strings to 32-bit values. All zeros is an empty one.
 * A struct used as a key must have no padding, or be zeroed first. */
#ifndef FW_SUPPORT_TABLE_H
#define FW_SUPPORT_TABLE_H

#include "support/context.h"

typedef struct TableSlot TableSlot;

typedef struct {
    TableSlot *slots;
    uint32_t count, capacity;
} Table;

bool table_find(const Table *table, const void *key, size_t size, uint32_t *value);
/* Copies the key, and replaces any value that it had. */
void table_set(Context *cx, Table *table, const void *key, size_t size, uint32_t value);

/* A table whose values are pointers. All zeros is an empty one. */
typedef struct {
    Table numbers;
    VEC(void *) values;
} Registry;

/* Where the key's value is kept, until the next call. It is NULL at first. */
void **registry_entry(Context *cx, Registry *registry, const void *key, size_t size);

uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed);
/* Scrambles a word. Successive inputs give a usable random sequence (SplitMix64). */
uint64_t hash_word(uint64_t word);

#endif
