/* The memory that kernels may touch: named regions, and which of their bytes have been written.
 * State is kept by address, in pages that are made when they are first touched. */
#ifndef FW_SIM_MEMORY_MEMORY_H
#define FW_SIM_MEMORY_MEMORY_H

#include "sim/module.h"
#include "support/table.h"
#include "support/text.h"

/* Shadow state is kept for each granule, with a bit for each of its bytes. */
enum { GRANULE_BYTES = 16, PAGE_GRANULES = 64, PAGE_BYTES = GRANULE_BYTES * PAGE_GRANULES };
typedef uint16_t ByteMask;

static inline ByteMask byte_mask(uint64_t address, unsigned bytes) {
    return (ByteMask)(((1U << bytes) - 1) << address % GRANULE_BYTES);
}

/* The address of the first of `bytes`, in the granule that holds `address`. */
static inline uint64_t first_byte(uint64_t address, ByteMask bytes) {
    return address - address % GRANULE_BYTES + (unsigned)__builtin_ctz(bytes);
}

typedef struct {
    uint64_t number;
    char *granules;
} ShadowPage;

/* All zeros is an empty one. */
typedef struct {
    Table indices;
    VEC(ShadowPage) pages;
    ShadowPage recent[64];
} ShadowMap;

/* The `size` bytes of state, zero at first, for the granule that holds `address`. */
void *shadow_at(Context *cx, ShadowMap *map, uint64_t address, size_t size);

typedef struct {
    int32_t axis;
    bool reversed;
    uint64_t size, step; /* the step is in bytes, and positive */
} RegionAxis;

typedef struct {
    const char *name;
    uint64_t origin;       /* the generic address of element zero */
    uint64_t low, high;    /* all its bytes lie in [low, high) */
    uint8_t *host;         /* where `low` is kept; NULL if each block or thread has its own */
    uint32_t flags;        /* FW_SIM_UNWRITTEN, FW_SIM_READ_ONLY */
    uint64_t element_size; /* 0 for plain bytes */
    int32_t rank;
    int32_t axis_count;     /* of those axes that move through memory */
    const RegionAxis *axes; /* the longest step first */
    bool has_gaps;
    bool meets_writable, meets_unwritten; /* itself, or a region that overlaps it */
} Region;

typedef struct {
    uint64_t identity;
    uint8_t *bytes;
} ModuleImage;

struct fw_sim_memory {
    Context cx;
    VEC(Region) regions;
    ShadowMap written; /* of ByteMask */
    VEC(ModuleImage) images;
};

bool region_holds_elements(const Region *region, uint64_t address, unsigned bytes);

static inline bool region_holds(const Region *region, uint64_t address, unsigned bytes) {
    return address >= region->low && address < region->high && bytes <= region->high - address &&
           (!region->has_gaps || region_holds_elements(region, address, bytes));
}

/* The element that holds the byte, like x[3, 5]; or like "x + 6 bytes" for what is no element.
 * Plain bytes count as an array of `scalar_bytes`-sized elements, unless that is 0. */
void region_name_element(const Region *region, uint64_t address, unsigned scalar_bytes, Text *text);

/* This memory's copy of the module's variables. It allocates in memory->cx. */
uint8_t *sim_module_image(fw_sim_memory *memory, const fw_sim_module *module);

#endif
