/* The library's own threads. */
#ifndef FW_RUNTIME_OS_THREAD_H
#define FW_RUNTIME_OS_THREAD_H

#include <pthread.h>
#include <stdbool.h>

/* The thread blocks every signal, has a large stack whatever the host program's default is, and
 * inherits the floating-point environment. False if it cannot start. */
bool thread_start(pthread_t *thread, void *(*body)(void *), void *argument);

/* How many processors the calling thread may use. At least 1. */
int usable_processors(void);

#endif
