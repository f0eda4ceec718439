/* The back ends that this build can test, with the stand-in for the driver as its GPU. */
#ifndef FW_TESTS_HOST_BACKENDS_H
#define FW_TESTS_HOST_BACKENDS_H

#include "fusewire.h"

extern const fw_backend backends[]; /* the reference is first */
extern const int backend_count;

/* Comes before the back end's first use, and gives it back. */
fw_backend use_backend(fw_backend backend);

/* Memory for its tensors, which the host can read and write. */
fw_device device_of(fw_backend backend);
void *allocate_for(fw_backend backend, size_t bytes);
void free_for(fw_backend backend, void *memory);

/* On the GPU. It also asserts that the driver was not misused. */
long libraries_loaded(void);

#endif
