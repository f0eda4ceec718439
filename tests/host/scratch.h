/* A disk cache of the test's own. The two functions are a Check fixture. */
#ifndef FW_TESTS_HOST_SCRATCH_H
#define FW_TESTS_HOST_SCRATCH_H

/* A new folder, in which the cache's is not yet made. */
extern char scratch_folder[], cache_folder[];

void scratch_create(void);
void scratch_remove(void);

#endif
