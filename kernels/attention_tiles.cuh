// How the attention kernels that use TMA cut up a problem. Tiles end at the last query, and blocks
// of keys at the last that their tile sees. What is left over lies before position 0, where TMA
// gives zeros, so no key past the end is ever loaded.
namespace fw {

struct Tile {
    int batch, head, query; // of its first row
    int key_end, shift;
};

// The order of the tiles. A section is so many heads, whose keys and values L2 can hold. Its tiles
// go from the last queries to the first, which is longest first under a causal mask.
struct Tiling {
    int tiles, tiles_per_head, heads_per_section;

    template <int ROWS, typename P> DEVICE Tile locate(const P &problem, int number) const {
        // Counted from the end, so that the one section that is short comes first.
        const u32 left = tiles - 1 - number, all_heads = u32(tiles) / tiles_per_head;
        const u32 first = left / tiles_per_head / heads_per_section * heads_per_section;
        const u32 width = min(heads_per_section, all_heads - first);
        const u32 within = left - first * tiles_per_head, head = first + within % width;
        const int batch = head / problem.heads, length = problem.length(batch);
        const int end = problem.queries - (tiles_per_head - 1 - within / width) * ROWS;
        return {batch, int(head % problem.heads), end - ROWS, problem.seen(length, end),
                problem.shift(length)};
    }
};

} // namespace fw
