/* Whatever happens to the disk cache costs a miss, and never gives another value. */
#include "runtime/cuda/code/cache.h"

#include "runtime/cuda/code/cache_folder.h"
#include "support/table.h"
#include "tests/host/scratch.h"
#include "tests/main.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { BLOCK = 4096, VALUE_BYTES = 3 * BLOCK, ENTRY_BYTES = 4 * BLOCK, NOBODY = 65534 };

/* The cache's writes, of which one may stop half way */

static long writes_left = -1;
static bool dies; /* or else the disk is full */

ssize_t real_write(int file, const void *bytes, size_t size) __asm__("__real_write");
ssize_t wrap_write(int file, const void *bytes, size_t size) __asm__("__wrap_write");
ssize_t wrap_write(int file, const void *bytes, size_t size) {
    char link[64], path[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    bool is_ours = writes_left >= 0 && readlink(link, path, sizeof path - 1) > 0 &&
                   strstr(path, "/parent/cache/");
    if (!is_ours || writes_left-- > 0) return real_write(file, bytes, size);
    ssize_t written = real_write(file, bytes, size / 2);
    if (dies) raise(SIGKILL);
    errno = ENOSPC;
    return written > 0 ? written : -1;
}

/* Entries, each of which has one right value */

typedef struct {
    char text[PATH_MAX];
} Name;

static Name key_of(int number) {
    Name key;
    snprintf(key.text, sizeof key.text, "kernel %04d", number);
    return key;
}

static Blob value_of(int number) {
    static uint64_t words[VALUE_BYTES / sizeof(uint64_t)];
    for (size_t i = 0; i < COUNT_OF(words); i++) words[i] = hash_word((uint64_t)number << 32 | i);
    return (Blob){(char *)words, sizeof words};
}

static bool store(int number) { return cache_store(key_of(number).text, value_of(number)); }

static bool is_found(int number) {
    Blob value;
    if (!cache_find(key_of(number).text, &value)) return false;
    if (value.size != VALUE_BYTES || memcmp(value.bytes, value_of(number).bytes, VALUE_BYTES) != 0)
        ck_abort_msg("entry %d has a wrong value", number);
    free(value.bytes);
    return true;
}

static Name in_cache(const char *name) {
    Name path;
    snprintf(path.text, sizeof path.text, "%s/%s", cache_folder, name);
    return path;
}

static Name path_of(int number) {
    Name key = key_of(number);
    return in_cache(file_name(hash_bytes(key.text, strlen(key.text), 0), FILE_KERNEL).text);
}

static void write_file(const char *path) {
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    ck_assert(write(file, value_of(0).bytes, VALUE_BYTES) == VALUE_BYTES && close(file) == 0);
}

static void set_age(const char *path, int seconds) {
    struct timespec then = {time(NULL) - seconds, 0};
    ck_assert_int_eq(utimensat(AT_FDCWD, path, (struct timespec[]){then, then}, 0), 0);
}

static void set_cap(int entries) {
    char text[32];
    snprintf(text, sizeof text, "%d", entries * ENTRY_BYTES);
    setenv("FUSEWIRE_CACHE_BYTES", text, 1);
}

/* Counts the files whose names hold `part`. Unless `age` is 0, it makes them that old. */
static int count_files(const char *part, int age) {
    DIR *listing = opendir(cache_folder);
    int count = 0;
    for (const struct dirent *file; listing && (file = readdir(listing));) {
        if (!strstr(file->d_name, part)) continue;
        if (age) set_age(in_cache(file->d_name).text, age);
        count++;
    }
    if (listing) closedir(listing);
    return count;
}

static void assert_rebuilt(int number) {
    ck_assert(!is_found(number));
    ck_assert(store(number) && is_found(number));
}

/* Damage */

START_TEST(a_changed_byte_or_length_is_a_miss) {
    ck_assert(store(1));
    struct stat status;
    int file = open(path_of(1).text, O_RDWR);
    ck_assert(file >= 0 && fstat(file, &status) == 0);
    for (off_t at = status.st_size - 1; at >= 0; at -= at < 200 ? 1 : 97) {
        char byte = 0, other;
        ck_assert(pread(file, &byte, 1, at) == 1);
        other = (char)(byte ^ 1 << at % 8);
        ck_assert(pwrite(file, &other, 1, at) == 1 && !is_found(1));
        ck_assert(pwrite(file, &byte, 1, at) == 1 && is_found(1));
    }
    ck_assert(ftruncate(file, (off_t)1 << 32) == 0 && !is_found(1));
    for (off_t size = status.st_size - 1; size >= 0; size -= size < 200 ? 1 : 97)
        ck_assert(ftruncate(file, size) == 0 && !is_found(1));
    close(file);
    assert_rebuilt(1);
}
END_TEST

START_TEST(another_keys_entry_is_a_miss) {
    ck_assert(store(1) && store(2));
    ck_assert_int_eq(rename(path_of(1).text, path_of(2).text), 0);
    assert_rebuilt(2);
}
END_TEST

/* Privacy */

START_TEST(only_its_user_can_read_it) {
    umask(0);
    ck_assert(store(1));
    const Name paths[] = {path_of(1), in_cache(".fusewire-tally"), in_cache("."), in_cache("..")};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct stat status;
        ck_assert_int_eq(stat(paths[i].text, &status), 0);
        ck_assert_int_eq(status.st_mode & (S_IRWXG | S_IRWXO), 0);
    }
}
END_TEST

enum { WRITABLE, LINK, FIFO, FOREIGN }; /* only root can make the last */

START_TEST(a_file_that_is_not_private_is_neither_read_nor_written) {
    ck_assert(store(1));
    const Name paths[] = {path_of(1), in_cache(".fusewire-tally")}, aside = in_cache("aside");
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        const char *path = paths[i].text;
        if (_i == WRITABLE) ck_assert_int_eq(chmod(path, 0620), 0);
        if (_i == FOREIGN) ck_assert_int_eq(chown(path, NOBODY, NOBODY), 0);
        ck_assert_int_eq(link(path, aside.text), 0);
        if (_i == LINK) ck_assert(unlink(path) == 0 && symlink(aside.text, path) == 0);
        if (_i == FIFO) ck_assert(unlink(path) == 0 && mkfifo(path, 0600) == 0);
        struct stat before, after;
        ck_assert_int_eq(stat(aside.text, &before), 0);
        assert_rebuilt(1 + (int)i);
        ck_assert(stat(aside.text, &after) == 0 && unlink(aside.text) == 0);
        ck_assert(after.st_size == before.st_size &&
                  after.st_mtim.tv_nsec == before.st_mtim.tv_nsec);
    }
}
END_TEST

static void assert_unusable(const char *reason) {
    char *text;
    fw_error error;
    ck_assert(!store(2) && !cache_store_record("record", value_of(2)));
    ck_assert_int_eq(fw_describe("cache", &text, &error), FW_ERR_UNAVAILABLE);
    ASSERT_CONTAINS(error.message, reason);
    ck_assert_int_eq(count_files(".fw", 0), 1);
}

START_TEST(a_folder_that_is_not_private_is_not_used) {
    ck_assert(store(1));
    ck_assert_int_eq(_i ? chown(cache_folder, NOBODY, NOBODY) : chmod(cache_folder, 0777), 0);
    ck_assert(!is_found(1));
    assert_unusable("a folder of your own");
}
END_TEST

/* No room */

START_TEST(a_read_only_folder_is_still_read) {
    bool is_root = geteuid() == 0; /* whom no mode stops */
    if (is_root) ck_assert(chown(scratch_folder, NOBODY, NOBODY) == 0 && seteuid(NOBODY) == 0);
    ck_assert(store(1));
    ck_assert_int_eq(chmod(cache_folder, 0500), 0);
    assert_unusable("cannot write to");
    ck_assert(is_found(1));
    if (is_root) ck_assert_int_eq(seteuid(0), 0);
}
END_TEST

START_TEST(a_full_disk_leaves_nothing_behind) {
    ck_assert(store(0));
    for (int spared = 0; spared < 4; spared++) { /* the tally, the header, the key and the value */
        writes_left = spared;
        bool stored = store(1 + spared);
        ck_assert(writes_left < 0 && stored == (spared == 0) && is_found(1 + spared) == stored);
        ck_assert_int_eq(count_files(".fwdraft", 0), 0);
    }
    assert_rebuilt(4);
}
END_TEST

START_TEST(a_limit_on_file_size_raises_no_signal) {
    struct rlimit usual;
    ck_assert(store(0) && getrlimit(RLIMIT_FSIZE, &usual) == 0);
    ck_assert_int_eq(truncate(in_cache(".fusewire-tally").text, 1000), 0);
    /* Check writes to a file too, so nothing is asserted under the limit. */
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){32, usual.rlim_max});
    bool stored_large = store(1);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, usual.rlim_max});
    bool stored_small = cache_store("small", (Blob){value_of(0).bytes, 10});
    setrlimit(RLIMIT_FSIZE, &usual);
    ck_assert(!stored_large && stored_small);
    assert_rebuilt(1);
}
END_TEST

/* The cap */

START_TEST(the_least_recently_used_make_way) {
    enum { CAP = 64, WRITTEN = 3 * CAP };
    set_cap(CAP);
    ck_assert(cache_store_record("passed", value_of(0)));
    const char *const others[] = {"notes.txt", "0123456789abcdef", "0123456789abcdef.fwkernel.old",
                                  "x.fwkernel", "x.fwdraft"};
    for (size_t i = 0; i < COUNT_OF(others); i++) write_file(in_cache(others[i]).text);
    count_files("e", 100000);
    count_files("x", 100000);
    for (int i = 0; i < WRITTEN; i++) {
        ck_assert(store(i));
        set_age(path_of(i).text, 1000 - i);
        ck_assert(is_found(0));
        ck_assert_int_le(count_files(".fwkernel", 0) - 2, CAP);
    }
    for (int i = 1; i < WRITTEN - CAP; i++) ck_assert(!is_found(i));
    for (int i = WRITTEN - CAP * 7 / 8; i < WRITTEN; i++) ck_assert(is_found(i));

    set_cap(1);
    ck_assert(store(WRITTEN) && is_found(WRITTEN) && !is_found(0));
    set_cap(0);
    ck_assert(!store(0));
    Blob record;
    ck_assert(cache_find_record("passed", &record));
    free(record.bytes);
    for (size_t i = 0; i < COUNT_OF(others); i++)
        ck_assert_int_eq(access(in_cache(others[i]).text, F_OK), 0);
}
END_TEST

/* Processes */

enum { PROCESSES = 8, KEYS = 48, SHARED_CAP = 32, STEPS = 400, GENERATIONS = 3 };

/* The odd ones die in the middle of a write, each at another. */
static _Noreturn void share_the_cache(int number, int *hits) {
    dies = true;
    if (number % 2) writes_left = 20 + number / 2;
    for (uint64_t step = 0; step < STEPS || number % 2; step++) {
        int key = (int)(hash_word((uint64_t)number << 32 | step) % KEYS);
        if (step % 4 != 0 && is_found(key))
            ++*hits;
        else
            store(key);
    }
    _exit(EXIT_SUCCESS);
}

START_TEST(eight_processes_share_it_while_some_are_killed) {
    set_cap(SHARED_CAP);
    int *hits = mmap(NULL, BLOCK, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert(hits != MAP_FAILED);
    for (int first = 0; first < GENERATIONS * PROCESSES; first += PROCESSES) {
        pid_t children[PROCESSES];
        for (int i = 0; i < PROCESSES; i++) {
            children[i] = fork();
            if (children[i] == 0) share_the_cache(first + i, &hits[first + i]);
        }
        for (int i = 0, status; i < PROCESSES; i++) {
            ck_assert(children[i] > 0 && waitpid(children[i], &status, 0) == children[i]);
            ck_assert_int_eq(status, i % 2 ? SIGKILL : 0);
            if (i % 2 == 0) ck_assert_int_gt(hits[first + i], 0);
        }
        ck_assert_int_le(count_files(".fw", 0), SHARED_CAP + 2 * PROCESSES);
    }
    for (int key = 0; key < KEYS; key++) ck_assert(is_found(key) || (store(key) && is_found(key)));
}
END_TEST

START_TEST(a_dead_writers_draft_is_removed) {
    set_cap(64);
    ck_assert(store(0));
    pid_t child = fork();
    if (child == 0) {
        dies = true;
        writes_left = 3;
        _exit(store(1));
    }
    int status;
    ck_assert(waitpid(child, &status, 0) == child && status == SIGKILL && !is_found(1));
    for (int i = 2; i < 10; i++) ck_assert(store(i));
    ck_assert_int_eq(count_files(".fwdraft", 2 * 60 * 60), 1); /* it might have been in use */
    for (int i = 10; i < 18; i++) ck_assert(store(i));
    ck_assert_int_eq(count_files(".fwdraft", 0), 0);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("disk cache");
    TCase *tests = add_case(suite, "disk cache");
    bool is_root = geteuid() == 0;
    tcase_add_checked_fixture(tests, scratch_create, scratch_remove);
    tcase_add_test(tests, a_changed_byte_or_length_is_a_miss);
    tcase_add_test(tests, another_keys_entry_is_a_miss);
    tcase_add_test(tests, only_its_user_can_read_it);
    tcase_add_loop_test(tests, a_file_that_is_not_private_is_neither_read_nor_written, 0,
                        FOREIGN + is_root);
    tcase_add_loop_test(tests, a_folder_that_is_not_private_is_not_used, 0, 1 + is_root);
    tcase_add_test(tests, a_read_only_folder_is_still_read);
    tcase_add_test(tests, a_full_disk_leaves_nothing_behind);
    tcase_add_test(tests, a_limit_on_file_size_raises_no_signal);
    tcase_add_test(tests, the_least_recently_used_make_way);
    tcase_add_test(tests, eight_processes_share_it_while_some_are_killed);
    tcase_add_test(tests, a_dead_writers_draft_is_removed);
    return suite;
}
