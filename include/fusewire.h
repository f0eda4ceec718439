/* Fusewire: compiles tensor graphs into fused kernels whose in-place updates never race.
 *
 * Build or parse a graph, compile it into a program, and run the program on DLPack tensors.
 * Every read sees the inputs as they were at entry, and every update lands at exit.
 *
 * No function prints or exits. Each that can fail returns a status and, unless `error` is NULL,
 * describes the failure there. A call that is refused changes no memory.
 *
 * Any number of threads may share a program, or read one graph. A graph that is being changed
 * belongs to one thread.
 *
 * Structs that begin with `struct_size` only grow at the end. Zero one, set `struct_size` to its
 * sizeof, and fill in what you need: zero is each field's default. */
#ifndef FUSEWIRE_H
#define FUSEWIRE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FW_API __attribute__((visibility("default")))

#define FW_VERSION "0.1.0"

/* Limits. A graph or a call past one is refused with FW_ERR_INVALID, and the message names it. */
#define FW_MAX_RANK 16
#define FW_MAX_ELEMENTS ((int64_t)1 << 48) /* of any value, and so of any extent */
#define FW_MAX_OPS 500000 /* a literal operand is one, and a shorthand may be several */
#define FW_MAX_INPUTS 100000
#define FW_MAX_OUTPUTS 100000
#define FW_MAX_UPDATES 100000
#define FW_MAX_OPERANDS 100000 /* of one op, and items of one list */
#define FW_MAX_RESULTS 4       /* of one op */
#define FW_MAX_NESTING 300     /* of calls and brackets, and of the views that an update writes */
#define FW_MAX_NAMED_SIZES 100000
#define FW_MAX_SIZE_TERMS 4096       /* of a size, once it is multiplied out */
#define FW_MAX_SIZE_DEPTH 256        /* of the operations in a size */
#define FW_MAX_SIZE_LENGTH 65536     /* of a size as fw_graph_print writes it, in bytes */
#define FW_MAX_NAME_LENGTH 200       /* in bytes */
#define FW_MAX_NAMES 1000000         /* that one text defines */
#define FW_MAX_TEXT_BYTES (64 << 20) /* of a `.fw` file, and of a built graph's printed form */

/* The version of the library that is loaded, as FW_VERSION spells it. */
FW_API const char *fw_version(void);

/* Errors */

typedef enum {
    FW_OK = 0,
    FW_ERR_INVALID = 1,     /* a bad definition, option or argument */
    FW_ERR_NO_MEMORY = 2,   /* on the host or on the device */
    FW_ERR_INTERNAL = 3,    /* a fault in Fusewire */
    FW_ERR_HAZARD = 4,      /* an update could race, and the policy is FW_ON_HAZARD_REJECT */
    FW_ERR_ALIAS = 5,       /* two writes to one byte, or a write to read-only memory */
    FW_ERR_UNAVAILABLE = 6, /* the machine lacks a GPU, its driver, NVRTC or LLVM */
    FW_ERR_DEVICE = 7,      /* the driver refused a call */
    FW_ERR_FINDING = 8,     /* the simulator saw a kernel race or fault */
    FW_ERR_INDEX = 9        /* an index was out of range; the call is complete, results and all */
} fw_status;

typedef struct {
    fw_status status;
    int32_t line, column; /* in the source text, from 1; 0 where there is no such place */
    char message[4084];   /* UTF-8, ready to print; may span lines, and has no final newline */
} fw_error;

/* Frees text that the library returned. Accepts NULL. */
FW_API void fw_text_free(char *text);

/* Says which "LLVM", "CBLAS", "NVRTC", "cuBLASLt", "cache" or "driver" the library uses, loading
 * it if need be. Fails with FW_ERR_UNAVAILABLE, and says what to do, if the machine lacks it.
 * The part "tmem" is the record that `fusewire doctor` has passed on the first sm_100a GPU. */
FW_API fw_status fw_describe(const char *part, char **text, fw_error *error);

/* Tensors. These structs have the layouts of DLDevice, DLDataType and DLTensor. */

enum { FW_DEVICE_CPU = 1, FW_DEVICE_CUDA = 2 };
enum { FW_TYPE_INT = 0, FW_TYPE_UINT = 1, FW_TYPE_FLOAT = 2, FW_TYPE_BFLOAT = 4, FW_TYPE_BOOL = 6 };
enum { FW_TYPE_F8E4M3 = 10, FW_TYPE_F8E5M2 = 12 };     /* kDLFloat8_e4m3fn and kDLFloat8_e5m2 */
enum { FW_FLAG_READ_ONLY = 1, FW_FLAG_IS_COPIED = 2 }; /* DLPack's; neither can be updated */

typedef struct {
    int32_t device_type, device_id;
} fw_device;

typedef struct {
    uint8_t code, bits;
    uint16_t lanes; /* always 1 */
} fw_dtype;

typedef struct {
    void *data;
    fw_device device;
    int32_t ndim;
    fw_dtype dtype;
    int64_t *shape;
    int64_t *strides; /* in elements, of any sign; NULL means row-major */
    uint64_t byte_offset;
} fw_tensor;

/* Calls `found` on each pair of tensors, first < second, that share a byte, or of which that could
 * not be ruled out. It reads no data, and takes any dtype. */
FW_API fw_status fw_find_overlaps(const fw_tensor *tensors, size_t count,
                                  void (*found)(void *user, size_t first, size_t second),
                                  void *user, fw_error *error);

/* Waits for a stream of a GPU. For the CPU it does nothing. */
FW_API fw_status fw_synchronize(fw_device device, void *stream, fw_error *error);

/* Graphs. Types, op names and attributes are spelled as in the text form (docs/language.md). */

typedef struct fw_graph fw_graph;

typedef struct {
    uint32_t id; /* only the graph that gave it out accepts it; 0 is no value */
} fw_value;

/* Parses a `.fw` file. `path` only labels messages, and may be NULL. */
FW_API fw_status fw_graph_parse(const char *text, size_t length, const char *path, fw_graph **graph,
                                fw_error *error);
FW_API fw_status fw_graph_create(const char *name, fw_graph **graph, fw_error *error);
FW_API void fw_graph_destroy(fw_graph *graph); /* accepts NULL */

/* A builder call that fails leaves the graph as it was. */

/* Adds the next input. `type` is like "f32[N, 4]", or "f64" for a scalar passed by value. */
FW_API fw_status fw_graph_input(fw_graph *graph, const char *name, const char *type,
                                fw_value *value, fw_error *error);
/* Literals, which take the type of the operands beside them. */
FW_API fw_status fw_graph_int(fw_graph *graph, int64_t number, fw_value *value, fw_error *error);
FW_API fw_status fw_graph_float(fw_graph *graph, double number, fw_value *value, fw_error *error);
/* Applies an op: fw_graph_op(g, "sum", &x, 1, "dims=[1], keepdim=true", &y, 1, error).
 * `attributes` may be NULL. `result_count` must be the number of results that the op has. */
FW_API fw_status fw_graph_op(fw_graph *graph, const char *op, const fw_value *operands,
                             size_t operand_count, const char *attributes, fw_value *results,
                             size_t result_count, fw_error *error);
/* Stores `value` into `destination`, which is an input or a view of one, when the call ends. */
FW_API fw_status fw_graph_update(fw_graph *graph, fw_value destination, fw_value value,
                                 fw_error *error);
/* Adds the next result. */
FW_API fw_status fw_graph_output(fw_graph *graph, fw_value value, fw_error *error);
/* Sets a named size of the example call: the call that fw_check and fw_emit assume when they are
 * given none, and that a `call` block records. Programs accept other sizes too. */
FW_API fw_status fw_graph_example_size(fw_graph *graph, const char *name, int64_t size,
                                       fw_error *error);

/* The type of a value, like "f32[N - 1, 4]". Free it with fw_text_free. */
FW_API fw_status fw_graph_type(const fw_graph *graph, fw_value value, char **text, fw_error *error);
/* The graph in the text form. Free it with fw_text_free. */
FW_API fw_status fw_graph_print(const fw_graph *graph, char **text, fw_error *error);

FW_API size_t fw_graph_input_count(const fw_graph *graph);
FW_API size_t fw_graph_output_count(const fw_graph *graph);
/* These names live as long as the graph. They are NULL for an index out of range. */
FW_API const char *fw_graph_input_name(const fw_graph *graph, size_t index);
FW_API const char *fw_graph_output_name(const fw_graph *graph, size_t index);

enum { FW_INPUT_BY_VALUE = 1, FW_INPUT_UPDATED = 2 };
/* How an input is used, as FW_INPUT_* flags. `dtype` may be NULL. Gives 0 out of range. */
FW_API uint32_t fw_graph_input_role(const fw_graph *graph, size_t index, fw_dtype *dtype);

/* Programs */

typedef struct fw_program fw_program;

typedef enum { FW_ON_HAZARD_REPAIR = 0, FW_ON_HAZARD_REJECT = 1 } fw_on_hazard;

typedef enum {
    FW_BACKEND_AUTO = 0, /* follows the tensors; with none, a GPU if there is one */
    FW_BACKEND_CUDA = 1,
    FW_BACKEND_CPU = 2,
    FW_BACKEND_REFERENCE = 3, /* plain loops over host tensors, for checking the others */
    FW_BACKEND_SIM = 4        /* the CUDA kernels, simulated over host tensors */
} fw_backend;

typedef struct {
    size_t struct_size;
    fw_on_hazard on_hazard;
    fw_backend backend;
    const char *repair; /* like "halo", to force one (docs/aliasing.md); NULL takes the cheapest */
    const char *arch;   /* like "sm_90a"; NULL takes the GPU's, or sm_90a where there is none */
    /* "split" or "cooperative", to force what comes between a reduction and the other blocks that
     * read it: a kernel's end, or a grid barrier. NULL takes the cheaper. */
    const char *reduction;
    /* Whether attention on sm_100a may use its tensor-memory kernel: "on", "off", or "auto", which
     * on a real GPU waits until `fusewire doctor` has passed there. NULL takes FUSEWIRE_TMEM from
     * the environment, or else "auto". */
    const char *tmem;
    /* If not 0, an index out of range on a GPU is a device-side assertion, as in PyTorch: the
     * driver prints it, and the context is lost. It changes nothing on the host's devices. */
    uint64_t asserts;
} fw_options;

/* Device memory for results and temporaries. Both functions are ordered on `stream`: a block is
 * released while work that uses it may still be queued there. `allocate` returns memory aligned
 * to 16 bytes, or NULL when there is none. */
typedef struct {
    void *(*allocate)(void *user, size_t bytes, fw_device device, void *stream);
    void (*release)(void *user, void *memory, fw_device device, void *stream);
    void *user;
} fw_allocator;

typedef struct {
    size_t struct_size;
    const fw_tensor *inputs; /* a scalar passed by value is a host tensor of rank 0 */
    size_t input_count;
    const uint64_t *input_flags; /* FW_FLAG_* for each input; NULL means none */
    /* One entry for each result. fw_run allocates those whose `data` and `shape` are both NULL,
     * and writes into the others, which must overlap nothing. */
    fw_tensor *outputs;
    size_t output_count;
    void *stream;                  /* a CUstream; NULL is the default stream */
    const fw_allocator *allocator; /* NULL takes the device's own */
    /* For frameworks, whose tensors own their memory. If set, it makes each result that `outputs`
     * does not supply, and `outputs` may be NULL. It sets *data to fresh memory for `type`, whose
     * strides are dense, aligned to 16 bytes. That memory stays the caller's, whatever happens. */
    fw_status (*make_result)(void *user, size_t index, const fw_tensor *type, void **data);
    void *user;
    fw_device device; /* where the call must run; zeros leave that to the tensors */
    /* The most threads that a call on the CPU may use, its CBLAS's included. FUSEWIRE_THREADS caps
     * it. With 0, each has its own default. */
    size_t threads;
} fw_call;

/* `options` may be NULL. The program does not refer to the graph afterwards. Under
 * FW_ON_HAZARD_REJECT this fails if an update could race even on contiguous, disjoint arguments:
 * at any sizes, or at the example call's if the graph gives them all. Kernels are built by the
 * first fw_run that needs them. */
FW_API fw_status fw_compile(const fw_graph *graph, const fw_options *options, fw_program **program,
                            fw_error *error);
/* Another program with the same plans and compiled code, but with index faults of its own. Either
 * may be destroyed first. */
FW_API fw_status fw_program_share(fw_program *program, fw_program **other, fw_error *error);
/* Accepts NULL. It neither waits nor calls the driver. Work that the program queued, and graphs
 * that captured it, keep its GPU code; once they are gone, a later call unloads that. */
FW_API void fw_program_destroy(fw_program *program);

/* On a GPU this queues the work on the stream, in the stream's context, and does not wait. */
FW_API fw_status fw_run(fw_program *program, const fw_call *call, fw_error *error);

/* A GPU finds an index out of range only after fw_run has returned. This gives FW_ERR_INDEX, once,
 * if work of the program's that has ended met one. It does not wait. */
FW_API fw_status fw_program_status(fw_program *program, fw_error *error);
/* For the end of a process: takes the faults that fw_program_status has not given, of all programs,
 * destroyed ones included. It first waits for the primary context of each GPU that could meet one.
 * Gives their messages, or NULL if there are none. Free them with fw_text_free. */
FW_API char *fw_collect_faults(void);

/* How many kernels the calls so far have built, or found in the disk cache. */
FW_API size_t fw_program_kernel_count(fw_program *program);

/* Frees a result that fw_run allocated, with that call's allocator, and zeroes `output`. */
FW_API void fw_output_release(fw_tensor *output, const fw_allocator *allocator, void *stream);

typedef struct {
    fw_dtype dtype;
    int32_t ndim;
    int64_t shape[FW_MAX_RANK];
    int64_t strides[FW_MAX_RANK]; /* that fw_run would give it */
} fw_output_type;

/* For callers that supply output buffers: fills one entry of `types` for each result. It reads
 * only the inputs of `call`. */
FW_API fw_status fw_infer_outputs(const fw_program *program, const fw_call *call,
                                  fw_output_type *types, fw_error *error);

/* Verdicts and listings. These need no GPU and read no tensor's data. `call` may be NULL, for the
 * graph's example call; its `outputs` may be NULL too. */

typedef enum { FW_VERDICT_SAFE = 0, FW_VERDICT_REPAIRED = 1, FW_VERDICT_REJECTED = 2 } fw_verdict;

typedef struct {
    const char *target; /* the input's name */
    const char *repair; /* NULL unless repaired */
    fw_verdict verdict;
    const char *reason;  /* why it is safe, or what its repair does; NULL if it is rejected */
    size_t repair_bytes; /* of the workspace, that its repair needs */
} fw_update_report;

typedef struct {
    size_t kernel_count;    /* launches, library calls included */
    size_t workspace_bytes; /* all temporary device memory */
    size_t rejected_count;
    size_t update_count;
    const fw_update_report *const *updates;
    const char *text; /* what `fusewire check` prints */
    const char *json; /* what `fusewire check --json` prints, witnesses included */
} fw_report;

/* A rejected update is a verdict, not a failure: this returns FW_OK. */
FW_API fw_status fw_check(const fw_graph *graph, const fw_options *options, const fw_call *call,
                          fw_report **report, fw_error *error);
FW_API void fw_report_destroy(fw_report *report); /* accepts NULL */

enum { FW_EMIT_NO_HOIST = 1 }; /* leaves loop-invariant work where the graph put it */

/* `stage` is graph, segments, schedule, kernel, cuda, ptx, llvm or dot, or else "after PASS" for
 * the plan as one of the passes of docs/architecture.md leaves it. Free the text with fw_text_free.
 */
FW_API fw_status fw_emit(const fw_graph *graph, const fw_options *options, const fw_call *call,
                         const char *stage, uint32_t flags, char **text, fw_error *error);

/* Reproducers (docs/simulator.md) */

enum {
    FW_REPRO_UNGUARDED = 1, /* leaves the repairs out, to show that a hazard is real */
    FW_REPRO_REDUCE = 2     /* first shrinks the graph and the call, while their finding stays */
};

typedef struct {
    size_t struct_size;
    const char *format; /* "fw", "cu" or "py"; NULL is "fw" */
    uint32_t flags;
    void (*progress)(void *user, const char *line); /* of a reduction; may be NULL */
    void *user;
} fw_repro_options;

/* One file that repeats `call`, with its sizes, strides, overlaps and scalars, on random data.
 * `options`, `call` and `repro` may be NULL. Free the text with fw_text_free. */
FW_API fw_status fw_repro(const fw_graph *graph, const fw_options *options, const fw_call *call,
                          const fw_repro_options *repro, char **text, fw_error *error);

#ifdef __cplusplus
}
#endif

#endif
