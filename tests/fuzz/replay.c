/* Stands in for libFuzzer in an ordinary build: runs a fuzzer once on each file that is named. */
#include "tests/fuzz/fuzz.h"

#include <sys/stat.h>

int main(int count, char **paths) {
    EXPECT(count > 1, "usage: %s FILE...", paths[0]);
    for (int i = 1; i < count; i++) {
        fprintf(stderr, "%s\n", paths[i]);
        struct stat about;
        FILE *file = fopen(paths[i], "rb");
        EXPECT(file && fstat(fileno(file), &about) == 0, "cannot open it");
        size_t size = (size_t)about.st_size;
        uint8_t *data = malloc(size + !size);
        EXPECT(data && fread(data, 1, size, file) == size, "cannot read it");
        fclose(file);
        LLVMFuzzerTestOneInput(data, size);
        free(data);
    }
    return EXIT_SUCCESS;
}
