#include "runtime/cuda/code/cache_folder.h"

#include "runtime/cuda/code/cache.h"
#include "runtime/cuda/device.h"
#include "runtime/os/settings.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum {
    DEFAULT_CAP = 512 << 20,
    BLOCK = 4096,           /* a file is counted in whole blocks, as it is stored */
    SWEEPS_PER_CAP = 16,    /* the folder is listed once for each sixteenth of the cap written */
    DRAFT_SECONDS = 60 * 60 /* an older draft's writer has died */
};

FileName file_name(uint64_t number, FileKind kind) {
    static const char *const endings[] = {
        [FILE_KERNEL] = "fwkernel", [FILE_RECORD] = "fwrecord", [FILE_DRAFT] = "fwdraft"};
    FileName name;
    snprintf(name.text, sizeof name.text, "%016" PRIx64 ".%s", number, endings[kind]);
    return name;
}

/* Where it is, and whose */

static bool join(char path[PATH_MAX], const char *start, const char *rest) {
    return (size_t)snprintf(path, PATH_MAX, "%s%s", start, rest) < PATH_MAX;
}

bool folder_path(char path[PATH_MAX]) {
    const char *chosen = secure_getenv("FUSEWIRE_CACHE_DIR");
    if (chosen && chosen[0]) return join(path, chosen, "");
    /* The XDG rules ignore a relative path. */
    const char *xdg = secure_getenv("XDG_CACHE_HOME");
    if (xdg && xdg[0] == '/') return join(path, xdg, "/fusewire");
    const char *home = secure_getenv("HOME");
    return home && home[0] == '/' && join(path, home, "/.cache/fusewire");
}

/* A failure shows when the folder is opened. */
static void make_with_parents(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
    mkdir(path, S_IRWXU);
}

fw_status folder_open(bool creating, int *folder, fw_error *error) {
    char path[PATH_MAX];
    if (!folder_path(path))
        return FAILURE(error, FW_ERR_UNAVAILABLE,
                       "none of FUSEWIRE_CACHE_DIR, XDG_CACHE_HOME and HOME names a usable folder");
    if (creating) make_with_parents(path);
    *folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*folder < 0)
        return FAILURE(error, FW_ERR_UNAVAILABLE, "cannot write to %s: %s", path, strerror(errno));
    /* Many systems give each user a group, and let it write. Each file is checked as well. */
    struct stat status;
    if (fstat(*folder, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & S_IWOTH))
        return FW_OK;
    close(*folder);
    return FAILURE(error, FW_ERR_UNAVAILABLE,
                   "%s is another user's, or anyone can write to it: set FUSEWIRE_CACHE_DIR to a "
                   "folder of your own, or to a new one",
                   path);
}

static bool is_private(const struct stat *status) {
    return S_ISREG(status->st_mode) && status->st_uid == geteuid() &&
           !(status->st_mode & (S_IWGRP | S_IWOTH));
}

int folder_open_private(int folder, const char *name, int flags, struct stat *status) {
    /* Opening a FIFO would wait. */
    int file = openat(folder, name, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR);
    if (file < 0 || (fstat(file, status) == 0 && is_private(status))) return file;
    close(file);
    return -1;
}

fw_status cuda_describe_cache(Description *description, fw_error *error) {
    int folder;
    char path[PATH_MAX];
    TRY(folder_open(true, &folder, error));
    int refusal = faccessat(folder, ".", W_OK | X_OK, AT_EACCESS) == 0 ? 0 : errno;
    close(folder);
    folder_path(path);
    if (refusal)
        return FAILURE(error, FW_ERR_UNAVAILABLE, "cannot write to %s: %s", path,
                       strerror(refusal));
    snprintf(description->text, sizeof description->text, "%.1000s", path);
    return FW_OK;
}

/* How much it holds */

static fw_status read_cap(int64_t *cap, fw_error *error) {
    *cap = DEFAULT_CAP;
    return read_setting("FUSEWIRE_CACHE_BYTES", 0, INT64_MAX, cap, error);
}

fw_status cache_check_setting(fw_error *error) { return read_cap(&(int64_t){0}, error); }

bool may_write(uint64_t bytes) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

static int64_t blocks_of(int64_t bytes) { return bytes / BLOCK + (bytes % BLOCK != 0); }

typedef struct {
    FileName name;
    struct timespec used;
    int64_t blocks;
} Listed;

static int newest_first(const void *left, const void *right) {
    struct timespec a = ((const Listed *)left)->used, b = ((const Listed *)right)->used;
    if (a.tv_sec != b.tv_sec) return a.tv_sec > b.tv_sec ? -1 : 1;
    return (a.tv_nsec < b.tv_nsec) - (a.tv_nsec > b.tv_nsec);
}

typedef struct {
    Context cx;
    int folder;
    DIR *listing;
    int64_t room; /* in blocks */
} Sweep;

/* To remove a file that is being read or written costs its user only a miss. */
static void sweep_listing(void *argument) {
    Sweep *job = argument;
    int folder = job->folder;
    time_t now = time(NULL);
    VEC(Listed) files = {0};
    for (const struct dirent *file; (file = readdir(job->listing));) {
        uint64_t number = strtoull(file->d_name, NULL, 16);
        bool is_draft = strcmp(file->d_name, file_name(number, FILE_DRAFT).text) == 0;
        FileName name = file_name(number, is_draft ? FILE_DRAFT : FILE_KERNEL);
        struct stat status;
        if (strcmp(file->d_name, name.text) != 0 ||
            fstatat(folder, name.text, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
            !S_ISREG(status.st_mode) || status.st_uid != geteuid())
            continue;
        if (is_draft && status.st_mtime < now - DRAFT_SECONDS)
            unlinkat(folder, name.text, 0);
        else
            VEC_PUSH(&job->cx, files, (Listed){name, status.st_mtim, blocks_of(status.st_size)});
    }
    if (files.count > 0) qsort(files.items, files.count, sizeof(Listed), newest_first);
    FOR_EACH (file, files) {
        if (job->room >= 0) job->room -= file->blocks;
        if (job->room < 0) unlinkat(folder, file->name.text, 0);
    }
}

static bool sweep(int folder, int64_t room) {
    int copy = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (copy < 0) return false;
    Sweep job = {.folder = folder, .listing = fdopendir(copy), .room = room};
    if (!job.listing) {
        close(copy);
        return false;
    }
    fw_status status = context_protect(&job.cx, NULL, sweep_listing, &job);
    context_release(&job.cx);
    closedir(job.listing);
    return status == FW_OK;
}

/* The tally grows by a byte for each block that is written, and a sweep empties it. Appending needs
 * no lock, so no process waits for one that has stopped. */
static bool add_to_tally(int tally, int64_t blocks) {
    static const char marks[BLOCK];
    for (int64_t step; blocks > 0; blocks -= step) {
        step = blocks < BLOCK ? blocks : BLOCK;
        if (write(tally, marks, (size_t)step) != step) return false;
    }
    return true;
}

bool folder_make_room(int folder, uint64_t bytes) {
    int64_t cap, blocks = blocks_of((int64_t)bytes);
    if (read_cap(&cap, NULL) != FW_OK || blocks > cap / BLOCK) return false;
    int64_t slack = cap / BLOCK / SWEEPS_PER_CAP;
    struct stat status;
    int tally =
        folder_open_private(folder, ".fusewire-tally", O_WRONLY | O_APPEND | O_CREAT, &status);
    /* An empty tally is new, or follows a sweep that did not end. Twice the slack leaves room for
     * what others append meanwhile. */
    bool may_tally = tally >= 0 && slack > 0 && may_write(2 * (uint64_t)slack + BLOCK);
    bool fits = may_tally && status.st_size > 0 && status.st_size + blocks <= slack &&
                add_to_tally(tally, blocks);
    if (!fits) {
        may_tally = may_tally && ftruncate(tally, 0) == 0;
        fits = sweep(folder, cap / BLOCK - slack - blocks);
        if (fits && may_tally) add_to_tally(tally, 1);
    }
    if (tally >= 0) close(tally);
    return fits;
}
