#include "support/table.h"

#include <string.h>

struct TableSlot {
    const void *key; /* NULL in a free slot */
    size_t size;
    uint32_t hash, value;
};

uint64_t hash_word(uint64_t word) {
    word += 0x9E3779B97F4A7C15U;
    word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9U;
    word = (word ^ (word >> 27)) * 0x94D049BB133111EBU;
    return word ^ (word >> 31);
}

uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed) {
    uint64_t hash = hash_word(seed ^ size);
    const char *at = bytes;
    for (uint64_t word; size >= sizeof word; at += sizeof word, size -= sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = hash_word(hash ^ word);
    }
    uint64_t tail = 0;
    for (size_t i = 0; i < size; i++) tail |= (uint64_t)(unsigned char)at[i] << 8 * i;
    return size > 0 ? hash_word(hash ^ tail) : hash;
}

/* The key's slot, or the free one where it belongs. */
static TableSlot *probe(const Table *table, const void *key, size_t size, uint32_t hash) {
    for (uint32_t at = hash;; at++) {
        TableSlot *slot = &table->slots[at & (table->capacity - 1)];
        if (!slot->key) return slot;
        if (slot->hash == hash && slot->size == size && memcmp(slot->key, key, size) == 0)
            return slot;
    }
}

bool table_find(const Table *table, const void *key, size_t size, uint32_t *value) {
    if (table->count == 0) return false;
    const TableSlot *slot = probe(table, key, size, (uint32_t)hash_bytes(key, size, 0));
    if (slot->key) *value = slot->value;
    return slot->key != NULL;
}

static void grow(Context *cx, Table *table) {
    if (table->capacity > UINT32_MAX / 2) fail(cx, FW_ERR_NO_MEMORY, "out of host memory");
    Table larger = {.count = table->count, .capacity = table->capacity ? table->capacity * 2 : 16};
    larger.slots = NEW_ARRAY(cx, TableSlot, larger.capacity);
    for (uint32_t i = 0; i < table->capacity; i++) {
        const TableSlot *slot = &table->slots[i];
        if (slot->key) *probe(&larger, slot->key, slot->size, slot->hash) = *slot;
    }
    *table = larger;
}

void table_set(Context *cx, Table *table, const void *key, size_t size, uint32_t value) {
    if (table->count >= table->capacity / 2) grow(cx, table);
    uint32_t hash = (uint32_t)hash_bytes(key, size, 0);
    TableSlot *slot = probe(table, key, size, hash);
    if (!slot->key) {
        *slot = (TableSlot){.key = context_copy(cx, key, size, 1), .size = size, .hash = hash};
        table->count++;
    }
    slot->value = value;
}
