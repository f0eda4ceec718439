#include "tests/host/scratch.h"

#include "tests/main.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

char scratch_folder[64], cache_folder[128];

void scratch_create(void) {
    snprintf(scratch_folder, sizeof scratch_folder, "/tmp/fusewire-host-XXXXXX");
    ck_assert(mkdtemp(scratch_folder));
    snprintf(cache_folder, sizeof cache_folder, "%s/parent/cache", scratch_folder);
    setenv("FUSEWIRE_CACHE_DIR", cache_folder, 1);
    unsetenv("FUSEWIRE_CACHE_BYTES");
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

void scratch_remove(void) {
    chmod(cache_folder, S_IRWXU);
    ck_assert_int_eq(nftw(scratch_folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}
