/* Stands in for all that needs the CUDA headers, in a build that has none. */
#include "runtime/cuda/code/compile.h"
#include "runtime/cuda/device.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters, readability-non-const-parameter) */

static fw_status absent(fw_error *error) {
    return FAILURE(error, FW_ERR_UNAVAILABLE,
                   "this build has no CUDA back end: cuda.h and nvrtc.h were not found");
}

static fw_status refuse_open(Queue *queue, Target *target, fw_error *error) {
    return absent(error);
}

static fw_status refuse_compile(const KirModule *module, const Target *target, void **code,
                                fw_error *error) {
    return absent(error);
}

/* The other functions need a queue or code, and there can be neither. */
const Backend cuda_backend = {
    .name = "cuda", .device_type = FW_DEVICE_CUDA, .open = refuse_open, .compile = refuse_compile};

bool cuda_is_usable(void) { return false; }
bool cuda_take_fault(const fw_program *program, IndexFault *fault) { return false; }
void cuda_keep_faults(void) {}
void cuda_end_leases(fw_program *program) {}

fw_status compile_source(const char *source, const char *arch, Product product, Blob *result,
                         fw_error *error) {
    return absent(error);
}

fw_status cuda_upload(Queue *queue, void *device, const void *host, size_t bytes, fw_error *error) {
    return absent(error);
}

fw_status cuda_download(Queue *queue, void *host, const void *device, size_t bytes,
                        fw_error *error) {
    return absent(error);
}

fw_status cuda_synchronize(Queue *queue, fw_error *error) { return absent(error); }
fw_status cuda_stream_create(Queue *queue, void **stream, fw_error *error) { return absent(error); }
void cuda_stream_destroy(void *stream) {}

fw_status cuda_time(Queue *queue, CudaWork *work, void *user, double *seconds, fw_error *error) {
    return absent(error);
}

fw_status cuda_describe_driver(Description *description, fw_error *error) { return absent(error); }
fw_status cublas_describe(Description *description, fw_error *error) { return absent(error); }
fw_status cuda_describe_nvrtc(Description *description, fw_error *error) { return absent(error); }

fw_status cuda_describe_gpu(int device_id, Description *description, fw_error *error) {
    return absent(error);
}

int cuda_gpu_count(void) { return 0; }
fw_status cuda_gpu_target(int device_id, Target *target, fw_error *error) { return absent(error); }

fw_status cuda_describe_trust(int device_id, Description *description, fw_error *error) {
    return absent(error);
}

fw_status cuda_record_trust(int device_id, bool has_passed, fw_error *error) {
    return absent(error);
}

/* NOLINTEND(misc-unused-parameters, readability-non-const-parameter) */
