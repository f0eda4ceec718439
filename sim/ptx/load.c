/* Reads the top level of a PTX module, and is the public interface to modules. */
#include "sim/ptx/parser.h"

#include <stdlib.h>
#include <string.h>

enum { GRID_WORKSPACE_BYTES = 8 };

static void read_header(PtxLexer *lexer) {
    ptx_expect(lexer, ".version");
    ptx_take(lexer, PTX_TOKEN_NUMBER, "a version");
    ptx_expect(lexer, ".target");
    do ptx_take(lexer, PTX_TOKEN_NAME, "a target");
    while (ptx_accept(lexer, ","));
    ptx_expect(lexer, ".address_size");
    ptx_expect(lexer, "64");
}

static void read_file(PtxParser *p) {
    int32_t number = (int32_t)ptx_integer(&p->lexer, INT32_MAX);
    const PtxToken *name = ptx_take(&p->lexer, PTX_TOKEN_STRING, "a file's name");
    VEC_PUSH(p->cx, p->module->files,
             (SourceFile){number, context_string(p->cx, name->text + 1, name->length - 2)});
    while (ptx_accept(&p->lexer, ",")) ptx_integer(&p->lexer, UINT64_MAX); /* time and size */
}

static Declarations read_parameters(PtxParser *p) {
    Declarations parameters = {0};
    if (!ptx_accept(&p->lexer, "(")) return parameters;
    while (!ptx_accept(&p->lexer, ")")) {
        if (parameters.count > 0) ptx_expect(&p->lexer, ",");
        VEC_PUSH(p->cx, parameters, ptx_read_parameter(p));
    }
    return parameters;
}

static void read_extents(PtxLexer *lexer, uint64_t extents[3]) {
    for (int axis = 0; axis < 3; axis++)
        extents[axis] = axis == 0 || ptx_accept(lexer, ",") ? ptx_integer(lexer, UINT16_MAX) : 1;
}

static void read_tuning(PtxLexer *lexer, LaunchBounds *bounds) {
    for (;;) {
        if (ptx_accept(lexer, ".maxntid")) {
            uint64_t extents[3];
            read_extents(lexer, extents);
            bounds->max_threads = extents[0] * extents[1] * extents[2];
        } else if (ptx_accept(lexer, ".reqntid")) {
            read_extents(lexer, bounds->block);
        } else if (ptx_accept(lexer, ".reqnctapercluster")) {
            read_extents(lexer, bounds->cluster);
        } else if (ptx_accept(lexer, ".explicitcluster")) {
            bounds->needs_cluster = true;
        } else if (ptx_accept(lexer, ".minnctapersm")) {
            bounds->min_blocks = ptx_integer(lexer, UINT32_MAX);
        } else if (ptx_accept(lexer, ".maxnreg")) {
            bounds->max_registers = ptx_integer(lexer, UINT32_MAX);
        } else if (ptx_accept(lexer, ".maxclusterrank")) {
            ptx_integer(lexer, UINT32_MAX);
        } else if (ptx_accept(lexer, ".pragma")) {
            ptx_skip_pragma(lexer);
        } else if (!ptx_accept(lexer, ".noreturn")) {
            return;
        }
    }
}

static void read_function(PtxParser *p, bool is_kernel) {
    PtxLexer *lexer = &p->lexer;
    PtxFunction *function = NEW(p->cx, PtxFunction);
    function->is_kernel = is_kernel;
    if (!is_kernel) function->results = read_parameters(p);
    function->name = ptx_take(lexer, PTX_TOKEN_NAME, "a function's name");
    function->parameters = read_parameters(p);
    read_tuning(lexer, &function->bounds);
    if (!ptx_accept(lexer, ";")) {
        function->body = lexer->at;
        ptx_skip_braces(lexer);
        function->body_tokens = (size_t)(lexer->at - function->body);
    }
    PtxSymbol *earlier = ptx_find(p, function->name);
    if (earlier && earlier->function && !earlier->function->body)
        earlier->function = function;
    else if (!earlier || !earlier->function || function->body)
        ptx_define(p, function->name, (PtxSymbol){SYMBOL_FUNCTION, .function = function});
}

static void read_top_level(PtxParser *p) {
    PtxLexer *lexer = &p->lexer;
    bool external = ptx_accept(lexer, ".extern");
    if (!external && !ptx_accept(lexer, ".visible") && !ptx_accept(lexer, ".weak"))
        ptx_accept(lexer, ".common");
    if (ptx_space_named(lexer->at)) {
        if (external && !ptx_is(lexer->at, ".shared"))
            ptx_fail(lexer, lexer->at, "the simulator cannot link an .extern variable");
        ptx_declare_variables(p);
    } else if (ptx_is(lexer->at, ".entry") || ptx_is(lexer->at, ".func")) {
        read_function(p, ptx_is(lexer->at++, ".entry"));
    } else if (ptx_accept(lexer, ".file")) {
        read_file(p);
    } else if (ptx_accept(lexer, ".section")) { /* for debuggers */
        ptx_take(lexer, PTX_TOKEN_DOTTED, "a section's name");
        ptx_skip_braces(lexer);
    } else if (ptx_accept(lexer, ".pragma")) {
        ptx_skip_pragma(lexer);
    } else {
        ptx_fail_expected(lexer, "a directive that the simulator knows");
    }
}

typedef struct {
    fw_sim_module *module;
    const char *ptx, *source;
    size_t length;
} Load;

static void find_informative(Context *cx, PtxKernel *kernel) {
    bool *is_read = NEW_ARRAY(cx, bool, kernel->row_count);
    FOR_EACH (in, kernel->code) {
        for (unsigned i = 0; i < in->source_count + 2U; i++) {
            Slot slot = i < in->source_count    ? in->sources[i]
                        : i == in->source_count ? in->base
                                                : in->guard;
            if (slot != ROW_SINK && slot < kernel->row_count) is_read[slot] = true;
        }
    }
    FOR_EACH (in, kernel->code) {
        for (unsigned i = 0; i < in->result_count; i++) in->informs |= is_read[in->results[i]];
    }
}

static void load(void *argument) {
    const Load *request = argument;
    fw_sim_module *module = request->module;
    Context *cx = &module->cx;
    const char *text = context_string(cx, request->ptx, request->length);
    module->identity = hash_bytes(text, request->length, 0);
    if (request->source)
        module->source = context_string(cx, request->source, strlen(request->source));

    PtxParser *p = NEW(cx, PtxParser);
    *p = (PtxParser){ptx_lex(cx, text, request->length), cx, module, .scope = &p->top};
    Declaration workspace = {.space = SPACE_GLOBAL, .alignment = 8, .bytes = GRID_WORKSPACE_BYTES};
    ptx_add_to_image(p, "grid_workspace", &workspace);
    read_header(&p->lexer);
    while (p->lexer.at->kind != PTX_TOKEN_END) read_top_level(p);

    module->image = context_alloc(cx, module->image_bytes, 1);
    FOR_EACH (value, p->initial_values)
        memcpy(module->image + value->offset, &value->bits, value->bytes);
    for (uint32_t i = 0, count = p->symbols.count; i < count; i++) {
        PtxFunction *function = p->symbols.items[i]->function;
        if (!function || !function->is_kernel || !function->body) continue;
        VEC_PUSH(cx, module->kernels, (PtxKernel){0});
        PtxKernel *kernel = &module->kernels.items[module->kernels.count - 1];
        ptx_decode_kernel(p, function, kernel);
        find_informative(cx, kernel);
    }
}

fw_status fw_sim_module_load(const char *ptx, size_t length, const char *source,
                             fw_sim_module **module, fw_error *error) {
    if (module) *module = NULL;
    if (!ptx || !module) return FAILURE(error, FW_ERR_INVALID, "`ptx` or `module` is NULL");
    if (length > FW_SIM_MAX_PTX_BYTES)
        return FAILURE(error, FW_ERR_INVALID, "the limit on PTX is %d MiB",
                       FW_SIM_MAX_PTX_BYTES >> 20);
    if (length > 0 && ptx[length - 1] == '\0') length--; /* NVRTC's size counts the NUL */
    Load request = {calloc(1, sizeof(fw_sim_module)), ptx, source, length};
    if (!request.module) return OUT_OF_MEMORY(error);
    fw_status status = context_protect(&request.module->cx, error, load, &request);
    if (status == FW_OK)
        *module = request.module;
    else
        fw_sim_module_destroy(request.module);
    return status;
}

void fw_sim_module_destroy(fw_sim_module *module) {
    if (!module) return;
    context_release(&module->cx);
    free(module);
}

const PtxKernel *sim_find_kernel(const fw_sim_module *module, const char *name, fw_error *error) {
    const PtxKernel *kernels = module->kernels.items;
    for (uint32_t i = 0; i < module->kernels.count; i++)
        if (strcmp(kernels[i].name, name) == 0) return &kernels[i];
    error_record(error, FW_ERR_INVALID, "the module has no kernel `%s`; it has:%s", name,
                 module->kernels.count ? "" : " none");
    for (uint32_t i = 0; error && i < module->kernels.count; i++)
        error_record(error, FW_ERR_INVALID, "%s %s", error->message, kernels[i].name);
    return NULL;
}

fw_status fw_sim_module_parameters(const fw_sim_module *module, const char *kernel,
                                   const size_t **sizes, size_t *count, fw_error *error) {
    if (!module || !kernel || !sizes || !count)
        return FAILURE(error, FW_ERR_INVALID, "an argument is NULL");
    const PtxKernel *found = sim_find_kernel(module, kernel, error);
    if (!found) return FW_ERR_INVALID;
    *sizes = found->parameter_sizes;
    *count = found->parameters.count;
    return FW_OK;
}
