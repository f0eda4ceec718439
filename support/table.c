#include "support/table.h"

#include <string.h>

/* Most keys are an id or an address, and those lie in their slots. */
enum { SHORT_KEY_BYTES = 8, SIZE_BITS = 4, FIRST_CAPACITY = 8 };

typedef struct {
    size_t size;
    char bytes[];
} LongKey;

struct TableSlot {
    union {
        uint64_t word;
        const LongKey *copy;
    };
    uint32_t tag; /* the hash, above SIZE_BITS that tell short keys' sizes apart; 0 if it is free */
    uint32_t value;
};

uint64_t hash_word(uint64_t word) {
    word += 0x9E3779B97F4A7C15U;
    word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9U;
    word = (word ^ (word >> 27)) * 0x94D049BB133111EBU;
    return word ^ (word >> 31);
}

static uint64_t short_word(const char *bytes, size_t size) {
    uint64_t word = 0;
    if (size == sizeof(uint64_t))
        memcpy(&word, bytes, sizeof(uint64_t));
    else if (size == sizeof(uint32_t))
        memcpy(&word, bytes, sizeof(uint32_t));
    else
        for (size_t i = 0; i < size; i++) word |= (uint64_t)(unsigned char)bytes[i] << 8 * i;
    return word;
}

uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed) {
    uint64_t hash = hash_word(seed ^ size);
    const char *at = bytes;
    for (; size >= sizeof hash; at += sizeof hash, size -= sizeof hash)
        hash = hash_word(hash ^ short_word(at, sizeof hash));
    return size > 0 ? hash_word(hash ^ short_word(at, size)) : hash;
}

/* Quicker than hash_bytes, and weaker: here a collision costs only a comparison. */
static uint32_t tag_of(const char *key, size_t size) {
    uint64_t hash = size;
    size_t left = size;
    for (; left > SHORT_KEY_BYTES; key += SHORT_KEY_BYTES, left -= SHORT_KEY_BYTES) {
        hash = (hash ^ short_word(key, SHORT_KEY_BYTES)) * 0x9E3779B97F4A7C15U;
        hash ^= hash >> 32;
    }
    uint32_t kind = size > SHORT_KEY_BYTES ? SHORT_KEY_BYTES + 2 : (uint32_t)size + 1;
    return (uint32_t)hash_word(hash ^ short_word(key, left)) << SIZE_BITS | kind;
}

static TableSlot *slot_at(const Table *table, uint32_t tag, uint32_t probes) {
    return &table->slots[((tag >> SIZE_BITS) + probes) & (table->capacity - 1)];
}

/* The key's slot, or the free one where it belongs. */
static TableSlot *probe(const Table *table, const void *key, size_t size, uint32_t tag) {
    for (uint32_t probes = 0;; probes++) {
        TableSlot *slot = slot_at(table, tag, probes);
        if (!slot->tag) return slot;
        if (slot->tag == tag &&
            (size <= SHORT_KEY_BYTES
                 ? slot->word == short_word(key, size)
                 : slot->copy->size == size && memcmp(slot->copy->bytes, key, size) == 0))
            return slot;
    }
}

bool table_find(const Table *table, const void *key, size_t size, uint32_t *value) {
    if (table->count == 0) return false;
    const TableSlot *slot = probe(table, key, size, tag_of(key, size));
    if (slot->tag) *value = slot->value;
    return slot->tag != 0;
}

static void grow(Context *cx, Table *table) {
    if (table->capacity > UINT32_MAX / 2) fail(cx, FW_ERR_NO_MEMORY, "out of host memory");
    Table larger = {.count = table->count,
                    .capacity = table->capacity ? table->capacity * 2 : FIRST_CAPACITY};
    larger.slots = NEW_ARRAY(cx, TableSlot, larger.capacity);
    for (uint32_t i = 0; i < table->capacity; i++) {
        const TableSlot *slot = &table->slots[i];
        if (!slot->tag) continue;
        uint32_t probes = 0;
        while (slot_at(&larger, slot->tag, probes)->tag) probes++;
        *slot_at(&larger, slot->tag, probes) = *slot;
    }
    *table = larger;
}

static const LongKey *copy_key(Context *cx, const void *key, size_t size) {
    LongKey *copy = context_alloc(cx, 1, sizeof *copy + size);
    copy->size = size;
    memcpy(copy->bytes, key, size);
    return copy;
}

void table_set(Context *cx, Table *table, const void *key, size_t size, uint32_t value) {
    if (table->count >= table->capacity / 4 * 3) grow(cx, table);
    uint32_t tag = tag_of(key, size);
    TableSlot *slot = probe(table, key, size, tag);
    if (!slot->tag) {
        if (size <= SHORT_KEY_BYTES)
            slot->word = short_word(key, size);
        else
            slot->copy = copy_key(cx, key, size);
        slot->tag = tag;
        table->count++;
    }
    slot->value = value;
}

void **registry_entry(Context *cx, Registry *registry, const void *key, size_t size) {
    uint32_t number = registry->values.count;
    if (!table_find(&registry->numbers, key, size, &number)) {
        VEC_PUSH(cx, registry->values, NULL);
        table_set(cx, &registry->numbers, key, size, number);
    }
    return &registry->values.items[number];
}
