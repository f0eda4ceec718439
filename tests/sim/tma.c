/* Bulk copies move each byte to where a plain loop puts it. */
#include "tests/sim/job.h"

enum { IMAGE_BYTES = 8192, TENSOR_BYTES = 65536, PLAIN = 0, MAP_IN_MEMORY = 6 };

typedef struct {
    fw_sim_tensor_map map;
    int32_t corner[5];
    uint32_t offset; /* in shared memory */
    enum { BY_PARAMETER, BY_MEMORY, WITHOUT_MAP } way;
} Box;

#define MAP(bytes, axes, swizzle, ...) \
    {.element_bytes = (bytes), .rank = (axes), .swizzle_bytes = (swizzle), .extents = __VA_ARGS__}

/* The first ones can be stored too. */
enum { STORABLE = 14 };
static const Box boxes[] = {
    {MAP(1, 1, 0, {240}, {0}, {240}), .offset = 48, .way = WITHOUT_MAP},
    {MAP(4, 1, 0, {100}, {0}, {64}), .corner = {8}},
    {MAP(1, 1, 0, {101}, {0}, {64}), .corner = {64}, .offset = 128},
    {MAP(2, 2, 0, {100, 20}, {208}, {24, 9}), .corner = {16, 3}},
    {MAP(2, 2, 32, {100, 20}, {208}, {16, 17}), .corner = {16, 3}},
    {MAP(2, 2, 64, {100, 20}, {208}, {32, 17}), .corner = {16, 3}},
    {MAP(2, 2, 128, {100, 20}, {208}, {64, 17}), .corner = {16, 3}},
    {MAP(2, 2, 128, {100, 20}, {208}, {64, 16}), .corner = {56, 9}, .way = BY_MEMORY},
    {MAP(2, 2, 128, {100, 20}, {208}, {64, 16}), .corner = {104, 0}},
    {MAP(2, 2, 128, {100, 20}, {208}, {64, 16}), .offset = 384},
    {MAP(4, 2, 64, {100, 20}, {400}, {16, 16}), .offset = 128},
    {MAP(8, 3, 64, {9, 5, 4}, {80, 400}, {8, 3, 3}), .corner = {2, 3, 2}},
    {MAP(2, 4, 128, {64, 9, 3, 2}, {384, 128, 4096}, {64, 8, 2, 1}), .corner = {0, 4, 1, 1}},
    {MAP(1, 5, 32, {40, 3, 3, 3, 3}, {48, 144, 432, 1296}, {32, 2, 3, 2, 2}),
     .corner = {16, 1, 0, 2, 1}},
    {MAP(2, 2, 128, {100, 20}, {208}, {64, 16}), .corner = {-8, -3}},
    {MAP(2, 3, 128, {64, 9, 4}, {128, 0}, {64, 8, 2}), .corner = {0, 2, 1}},
    {MAP(2, 2, 128, {100, 20}, {208}, {32, 16}), .corner = {8, 1}},
};

static fw_sim_module *module;

static uint32_t box_bytes(const Box *box) {
    uint32_t bytes = box->map.element_bytes;
    for (uint32_t axis = 0; axis < box->map.rank; axis++) bytes *= box->map.box[axis];
    return bytes;
}

/* Of the box's byte `index`; -1 if it is outside the tensor. */
static int64_t place_in_tensor(const Box *box, uint32_t index) {
    const fw_sim_tensor_map *map = &box->map;
    int64_t place = index % map->element_bytes;
    index /= map->element_bytes;
    for (uint32_t axis = 0; axis < map->rank; index /= map->box[axis++]) {
        int64_t at = (int64_t)box->corner[axis] + index % map->box[axis];
        if (at < 0 || at >= (int64_t)map->extents[axis]) return -1;
        place += at * (int64_t)(axis == 0 ? map->element_bytes : map->strides[axis - 1]);
    }
    return place;
}

static uint32_t place_in_image(const Box *box, uint32_t index) {
    uint32_t row = box->map.box[0] * box->map.element_bytes, width = box->map.swizzle_bytes;
    if (!width) return box->offset + index;
    uint32_t place = box->offset + index / row * width + index % row;
    return place ^ place / 128 % (width / 16) * 16;
}

static Job job_for(const Box *box) {
    Job job = new_job();
    for (uint32_t i = 0; i < TENSOR_BYTES; i++)
        ((uint8_t *)job.arrays[0])[i] = (uint8_t)(1 + i % 251);
    for (uint32_t i = 0; i < IMAGE_BYTES; i++)
        ((uint8_t *)job.arrays[1])[i] = (uint8_t)(255 - i % 241);
    map_array(&job, 0, box->map);
    memcpy(job.arrays[2], job.maps[0], sizeof job.maps[0]);
    job.numbers[0] = box->way == BY_MEMORY     ? MAP_IN_MEMORY
                     : box->way == WITHOUT_MAP ? PLAIN
                                               : (int32_t)box->map.rank;
    job.numbers[1] = (int32_t)box->offset;
    job.numbers[2] = (int32_t)box_bytes(box);
    memcpy(job.numbers + 3, box->corner, sizeof box->corner);
    return job;
}

static void expect_bytes(const uint8_t *found, const uint8_t *expected, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        if (found[i] != expected[i])
            ck_abort_msg("byte %u is %d, not %d", i, found[i], expected[i]);
}

START_TEST(a_load_fills_its_box) {
    const Box *box = &boxes[_i];
    Job job = job_for(box);
    const uint8_t *tensor = job.arrays[0];
    uint8_t expected[IMAGE_BYTES];
    memcpy(expected, job.arrays[1], sizeof expected);
    for (uint32_t i = 0; i < box_bytes(box); i++) {
        int64_t place = place_in_tensor(box, i);
        expected[place_in_image(box, i)] = place < 0 ? 0 : tensor[place];
    }
    run_job(module, (Run){"load_box", 1, 32, .shared_bytes = IMAGE_BYTES}, &job);
    expect_bytes(job.arrays[1], expected, sizeof expected);
}
END_TEST

START_TEST(a_store_writes_each_granule_that_begins_in_the_tensor) {
    const Box *box = &boxes[_i];
    Job job = job_for(box);
    const uint8_t *image = job.arrays[1];
    static uint8_t expected[TENSOR_BYTES];
    memcpy(expected, job.arrays[0], sizeof expected);
    for (uint32_t i = 0; i < box_bytes(box); i++) {
        int64_t granule = place_in_tensor(box, i - i % 16);
        if (granule >= 0) expected[granule + i % 16] = image[place_in_image(box, i)];
    }
    run_job(module, (Run){"store_box", 1, 32, .shared_bytes = IMAGE_BYTES}, &job);
    expect_bytes(job.arrays[0], expected, sizeof expected);
}
END_TEST

Suite *test_suite(void) {
    module = load_job_file("sm_90a", "tests/sim/kernels/tma.cu");
    Suite *suite = suite_create("TMA");
    TCase *tcase = add_case(suite, "tma");
    tcase_add_loop_test(tcase, a_load_fills_its_box, 0, COUNT_OF(boxes));
    tcase_add_loop_test(tcase, a_store_writes_each_granule_that_begins_in_the_tensor, 0, STORABLE);
    return suite;
}
