/* A fusion's example call on a GPU of the fake driver, and what the reference makes of it. */
#ifndef FW_TESTS_CUDA_RIG_H
#define FW_TESTS_CUDA_RIG_H

#include "tests/cuda/fake_driver/fake.h"
#include "tests/main.h"
#include "tools/judge/compare.h"

extern fw_error error;

#define OK(call) ck_assert_msg((call) == FW_OK, "%s", error.message)
#define CU(call) ck_assert_int_eq(call, CUDA_SUCCESS)

extern const char counter_axpy[], gather[];

typedef struct {

    const Trial *start, *expected;
    Tolerance tolerance;
    Options options;
    void **storages;
    fw_call call;
} Rig;

/* It lasts as long as the process, and calls no driver. Its inputs begin as the start's. */
Rig *rig_create(const char *text, int gpu, PlanOptions plan);
void rig_reset(Rig *rig);
fw_program *rig_compile(const Rig *rig);
/* The library allocates the results. */
fw_status rig_run(Rig *rig, fw_program *program);
/* Compares the results and the inputs with the reference's, and resets the inputs. */
void rig_assert_right(Rig *rig);
void rig_release_results(Rig *rig);
/* The three above. */
void rig_check(Rig *rig, fw_program *program);
void rig_assert_unchanged(const Rig *rig);
/* Runs the program with the index 1000 + `excess`, which is out of range in `gather`. */
void rig_go_out_of_range(Rig *rig, fw_program *program, int excess);
/* Waits for the rig's stream, which also unloads what nothing needs. */
void rig_collect(const Rig *rig);

/* A stream that does not wait for the default one. It leaves no context current. */
CUstream stream_in(CUcontext context);
CUcontext primary_context(int gpu);

/* Ends the stream's capture. */
CUgraphExec end_capture(CUstream stream);
/* Replays and destroys a graph, from the stream that was capturing it. */
void replay_capture(CUstream stream);

#endif
