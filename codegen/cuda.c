/* Prints the kernel IR as CUDA C++, one line for each instruction. Constants, parameters and what
 * only moves lanes have no line: they are written where they are used. Each lane of a value is a
 * variable of its own, since arrays and loops take NVRTC a fifth longer. Only a run that is loaded
 * is a Vec. */
#include "codegen/cuda.h"

#include "codegen/cuda_helpers.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Context *cx;
    Text text;
    Prelude prelude;
    int depth;
    int lane;                    /* being printed */
    VEC(const KirInst *) faults; /* of the kernel, one for each op */
} Printer;

#define FORMAT(printer, ...) context_format((printer)->cx, __VA_ARGS__)

static const char *type(Printer *p, DType dtype) { return prelude_type(&p->prelude, dtype); }
static const char *helper(Printer *p, Helper which) { return prelude_helper(&p->prelude, which); }

static void print_line(Printer *p, const char *code, const char *about) {
    text_printf(&p->text, "%*s%s%s%s\n", 4 * p->depth, "", code, about ? " // " : "",
                about ? about : "");
}

/* Operands */

/* Whether decimal digits name this float however a compiler rounds them, in one step or two. */
static bool names_float(const char *digits, float value) {
    double read = parse_double(digits, NULL);
    return (float)nextafter(read, INFINITY) == value && (float)nextafter(read, -INFINITY) == value;
}

static const char *float_literal(Printer *p, double value, bool single) {
    float narrow = (float)value;
    int class = single ? fpclassify(narrow) : fpclassify(value);
    Text digits = {.cx = p->cx};
    text_double(&digits, single ? narrow : value, single);
    const char *decimal = text_string(&digits);
    if ((class == FP_NORMAL || class == FP_ZERO) && (!single || names_float(decimal, narrow)))
        return FORMAT(p, signbit(value) ? "(%s%s)" : "%s%s", decimal, single ? "f" : "");
    if (single) {
        uint32_t bits;
        memcpy(&bits, &narrow, sizeof bits);
        return FORMAT(p, "__uint_as_float(0x%08" PRIx32 "u /* %s */)", bits, decimal);
    }
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return FORMAT(p, "__longlong_as_double(0x%016" PRIx64 "ll /* %s */)", bits, decimal);
}

static const char *literal(Printer *p, DType dtype, Scalar value) {
    if (dtype == DTYPE_BOOL) return value.i ? "true" : "false";
    if (dtype_is(dtype, CLASS_FLOAT)) return float_literal(p, value.f, dtype == DTYPE_F32);
    if (dtype == DTYPE_U32) return FORMAT(p, "%" PRIu32 "u", (uint32_t)value.i);
    if (dtype == DTYPE_U64) return FORMAT(p, "%" PRIu64 "ull", (uint64_t)value.i);
    const char *suffix = dtype == DTYPE_I64 ? "ll" : "";
    /* The magnitude of the lowest value does not fit its type. */
    if (value.i == (dtype == DTYPE_I64 ? INT64_MIN : INT32_MIN))
        return FORMAT(p, "(%" PRId64 "%s - 1)", value.i + 1, suffix);
    return FORMAT(p, value.i < 0 ? "(%" PRId64 "%s)" : "%" PRId64 "%s", value.i, suffix);
}

static bool is_inline(const KirInst *inst) {
    return inst->op == KIR_CONSTANT || inst->op == KIR_PARAM || inst->op == KIR_LANE ||
           inst->op == KIR_SPLAT || inst->op == KIR_REVERSE || inst->op == KIR_EXTRACT;
}

static bool is_run(const KirInst *access) {
    return access->lanes > 1 && access->args[0]->lanes == 1;
}

static const char *name(Printer *p, const KirInst *inst) {
    return FORMAT(p, "v%" PRIu32, inst->id);
}

static const char *in_lane(Printer *p, const KirInst *inst, int lane) {
    if (inst->lanes == 1) lane = 0;
    if (inst->op == KIR_CONSTANT) return literal(p, inst->dtype, inst->constant);
    if (inst->op == KIR_PARAM) return inst->param->name;
    if (inst->op == KIR_LANE) return literal(p, inst->dtype, (Scalar){.i = lane});
    if (inst->op == KIR_SPLAT) return in_lane(p, inst->args[0], 0);
    if (inst->op == KIR_REVERSE) return in_lane(p, inst->args[0], inst->lanes - 1 - lane);
    if (inst->op == KIR_EXTRACT) return in_lane(p, inst->args[0], (int)inst->constant.i + lane);
    if (inst->lanes == 1) return name(p, inst);
    return FORMAT(p, inst->op == KIR_LOAD && is_run(inst) ? "%s.lane[%d]" : "%s_%d", name(p, inst),
                  lane);
}

/* NULL for an operand that was left out. */
static const char *operand(Printer *p, const KirInst *inst, int position) {
    return inst->args[position] ? in_lane(p, inst->args[position], p->lane) : NULL;
}

/* Expressions, for one lane */

static const char *call(Printer *p, const char *function, const KirInst *inst) {
    if (!inst->args[1]) return FORMAT(p, "%s(%s)", function, operand(p, inst, 0));
    return FORMAT(p, "%s(%s, %s)", function, operand(p, inst, 0), operand(p, inst, 1));
}

/* C++ computes in int what is narrower, and no operation here can overflow that. */
static const char *narrowed(Printer *p, DType dtype, const char *expression) {
    if (dtype_bytes(dtype) >= 4 || dtype == DTYPE_BOOL) return expression;
    return FORMAT(p, "(%s)(%s)", type(p, dtype), expression);
}

static const char *infix(Printer *p, const KirInst *inst, const char *symbol) {
    return narrowed(p, inst->dtype,
                    FORMAT(p, "%s %s %s", operand(p, inst, 0), symbol, operand(p, inst, 1)));
}

/* Signed overflow is undefined, and so is shifting a negative number left. */
static const char *wrapping(Printer *p, const KirInst *inst, const char *symbol) {
    if (!dtype_is(inst->dtype, CLASS_SIGNED)) return infix(p, inst, symbol);
    const char *bits = type(p, inst->dtype == DTYPE_I64 ? DTYPE_U64 : DTYPE_U32);
    return FORMAT(p, "(%s)((%s)%s %s (%s)%s)", type(p, inst->dtype), bits, operand(p, inst, 0),
                  symbol, bits, operand(p, inst, 1));
}

/* These are never fused with an add, whatever flags the source is compiled with. */
static const char *product(Printer *p, const KirInst *inst) {
    if (!dtype_is(inst->dtype, CLASS_FLOAT)) return wrapping(p, inst, "*");
    return call(p, inst->dtype == DTYPE_F32 ? "__fmul_rn" : "__dmul_rn", inst);
}

static const char *extremum(Printer *p, const KirInst *inst) {
    bool least = inst->op == KIR_MIN;
    if (inst->dtype == DTYPE_F32)
        return call(p, helper(p, least ? HELPER_MIN_F32 : HELPER_MAX_F32), inst);
    if (inst->dtype == DTYPE_F64)
        return call(p, helper(p, least ? HELPER_MIN_F64 : HELPER_MAX_F64), inst);
    const char *a = operand(p, inst, 0), *b = operand(p, inst, 1);
    return FORMAT(p, "%s %s %s ? %s : %s", a, least ? "<" : ">", b, a, b);
}

static const char *conversion(Printer *p, const KirInst *inst) {
    DType from = inst->args[0]->dtype, to = inst->dtype;
    if (from == DTYPE_F16) return call(p, helper(p, HELPER_F16_TO_F32), inst);
    if (from == DTYPE_BF16) return call(p, helper(p, HELPER_BF16_TO_F32), inst);
    if (to == DTYPE_F16) return call(p, helper(p, HELPER_F32_TO_F16), inst);
    if (to == DTYPE_BF16) return call(p, helper(p, HELPER_F32_TO_BF16), inst);
    /* A cast of a value that is out of range would be undefined. */
    if (from == DTYPE_F64 && to == DTYPE_F32) return call(p, "__double2float_rn", inst);
    if (dtype_is(from, CLASS_FLOAT) && dtype_is(to, CLASS_INT))
        return FORMAT(p, "__%s2%s_rz(%s)", from == DTYPE_F32 ? "float" : "double",
                      to == DTYPE_I32 ? "int" : "ll", operand(p, inst, 0));
    return FORMAT(p, "(%s)%s", type(p, to), operand(p, inst, 0));
}

static const char *bitcast(Printer *p, const KirInst *inst) {
    if (dtype_bytes(inst->dtype) == 2) return narrowed(p, inst->dtype, operand(p, inst, 0));
    if (inst->dtype == DTYPE_F32) return call(p, "__uint_as_float", inst);
    if (inst->dtype == DTYPE_U32) return call(p, "__float_as_uint", inst);
    return call(p, inst->dtype == DTYPE_F64 ? "__longlong_as_double" : "__double_as_longlong",
                inst);
}

static const char *math(Printer *p, const KirInst *inst) {
    Op op = inst->math;
    if (inst->dtype == DTYPE_I64)
        return call(p, helper(p, op == OP_POW ? HELPER_POW_I64 : HELPER_GCD_I64), inst);
    const char *function = op == OP_ABS ? "fabs" : op == OP_ROUND ? "rint" : op_name(op);
    return call(p, FORMAT(p, "%s%s", function, inst->dtype == DTYPE_F32 ? "f" : ""), inst);
}

static const char *entry(Printer *p, const KirParam *table, const KirInst *row) {
    return FORMAT(p, "%s.row[%s]", table->name, in_lane(p, row, 0));
}

static const char *element(Printer *p, const KirInst *access) {
    DType signed_index = access->args[0]->dtype == DTYPE_U32 ? DTYPE_I32 : DTYPE_I64;
    const KirParam *buffer = access->param;
    return FORMAT(p, "%s[(%s)%s]", buffer->row ? entry(p, buffer, buffer->row) : buffer->name,
                  type(p, signed_index), operand(p, access, 0));
}

static const char *load(Printer *p, const KirInst *inst) {
    const char *value = element(p, inst);
    if (inst->streaming) value = FORMAT(p, "%s(&%s)", helper(p, HELPER_LOAD_NEAR), value);
    return inst->args[1] ? FORMAT(p, "%s ? %s : 0", operand(p, inst, 1), value) : value;
}

static const char *on_counter(Printer *p, Helper which, const KirInst *inst) {
    return FORMAT(p, "%s(%s + %s, %s)", helper(p, which), inst->param->name, operand(p, inst, 1),
                  operand(p, inst, 0));
}

static const char *expression(Printer *p, const KirInst *inst) {
    switch (inst->op) {
    case KIR_ENTRY: return entry(p, inst->param, inst->args[0]);
    case KIR_BLOCKS: return "gridDim.x";
    case KIR_BLOCK: return "blockIdx.x";
    case KIR_THREAD: return "threadIdx.x";
    case KIR_ADD: return wrapping(p, inst, "+");
    case KIR_SUB: return wrapping(p, inst, "-");
    case KIR_MUL: return product(p, inst);
    case KIR_DIV: return infix(p, inst, "/");
    case KIR_REM: return infix(p, inst, "%");
    case KIR_MULHI: return call(p, "__umulhi", inst);
    case KIR_NEG: return FORMAT(p, "-%s", operand(p, inst, 0));
    case KIR_MIN:
    case KIR_MAX: return extremum(p, inst);
    case KIR_AND: return infix(p, inst, "&");
    case KIR_OR: return infix(p, inst, "|");
    case KIR_XOR: return infix(p, inst, "^");
    case KIR_NOT:
        return narrowed(p, inst->dtype,
                        FORMAT(p, inst->dtype == DTYPE_BOOL ? "!%s" : "~%s", operand(p, inst, 0)));
    case KIR_SHL: return wrapping(p, inst, "<<");
    case KIR_SHR: return infix(p, inst, ">>");
    case KIR_EQ: return infix(p, inst, "==");
    case KIR_NE: return infix(p, inst, "!=");
    case KIR_LT: return infix(p, inst, "<");
    case KIR_LE: return infix(p, inst, "<=");
    case KIR_SELECT:
        return FORMAT(p, "%s ? %s : %s", operand(p, inst, 0), operand(p, inst, 1),
                      operand(p, inst, 2));
    case KIR_CONVERT: return conversion(p, inst);
    case KIR_BITCAST: return bitcast(p, inst);
    case KIR_MATH: return math(p, inst);
    case KIR_LOAD: return load(p, inst);
    case KIR_VARIABLE:
    case KIR_GET: return operand(p, inst, 0);
    case KIR_SHUFFLE:
        return FORMAT(p, "__shfl_xor_sync(0xffffffffu, %s, %" PRId64 ")", operand(p, inst, 0),
                      inst->constant.i);
    case KIR_BARRIER_ANY: return FORMAT(p, "%s != 0", call(p, "__syncthreads_or", inst));
    case KIR_ARRIVE: return on_counter(p, HELPER_ARRIVE, inst);
    case KIR_CONSTANT:
    case KIR_PARAM:
    case KIR_LANE:
    case KIR_SPLAT:
    case KIR_REVERSE:
    case KIR_EXTRACT:
    case KIR_STORE:
    case KIR_PREFETCH:
    case KIR_FETCH:
    case KIR_AWAIT:
    case KIR_SEND:
    case KIR_MAILBOXES:
    case KIR_RECEIVE:
    case KIR_SET:
    case KIR_IF:
    case KIR_LOOP:
    case KIR_FAULT:
    case KIR_GRID_BARRIER:
    case KIR_BARRIER: break;
    }
    fail(p->cx, FW_ERR_INTERNAL, "%s is not an expression", kir_op_info(inst->op)->name);
}

/* Statements */

typedef const char *LanePrinter(Printer *p, const KirInst *inst);

static const char *each_lane(Printer *p, const KirInst *inst, LanePrinter *print,
                             const char *separator) {
    Text text = {.cx = p->cx};
    for (p->lane = 0; p->lane < inst->lanes; p->lane++)
        text_printf(&text, "%s%s", p->lane ? separator : "", print(p, inst));
    p->lane = 0;
    return text_string(&text);
}

/* The simulator quotes the line of an access, so each lane's has its own. */
static const char *new_line(Printer *p, int indent) {
    return FORMAT(p, "\n%*s", 4 * (p->depth + indent), "");
}

static const char *definition(Printer *p, const KirInst *inst) {
    return FORMAT(p, "%s = %s", in_lane(p, inst, p->lane), expression(p, inst));
}

static const char *assignment(Printer *p, const KirInst *set) {
    return FORMAT(p, "%s = %s;", operand(p, set, 0), operand(p, set, 1));
}

static const char *mask_lane(Printer *p, const KirInst *access) { return operand(p, access, 1); }
static const char *stored_lane(Printer *p, const KirInst *store) { return operand(p, store, 2); }

static const char *masked(Printer *p, const KirInst *access, const char *statement) {
    return access->args[1] ? FORMAT(p, "if (%s) %s", operand(p, access, 1), statement) : statement;
}

static const char *run_lane(Printer *p, const KirInst *access) {
    const char *place = FORMAT(p, "(&%s)[%d]", element(p, access), p->lane);
    return masked(p, access,
                  access->op == KIR_LOAD ? FORMAT(p, "%s = %s;", in_lane(p, access, p->lane), place)
                                         : FORMAT(p, "%s = %s;", place, stored_lane(p, access)));
}

/* Where lanes have masks of their own, the run moves whole only if all are set. */
static const char *masked_run(Printer *p, const KirInst *access, const char *whole) {
    const KirInst *mask = access->args[1];
    if (!mask || mask->lanes == 1 || mask->op == KIR_SPLAT || mask->op == KIR_CONSTANT)
        return masked(p, access, whole);
    const char *by_lane = FORMAT(p, "{%s%s%s}", new_line(p, 1),
                                 each_lane(p, access, run_lane, new_line(p, 1)), new_line(p, 0));
    if (access->alignment == dtype_bytes(access->dtype)) return by_lane;
    return FORMAT(p, "if (%s) %s else %s", each_lane(p, access, mask_lane, " & "), whole, by_lane);
}

static const char *run_type(Printer *p, const KirInst *access) {
    return FORMAT(p, "%s<%s, %d>", helper(p, HELPER_VEC), type(p, access->dtype), access->lanes);
}

static const char *load_run(Printer *p, const KirInst *inst) {
    const char *whole = FORMAT(p, "%s<%d>(%s, &%s);", helper(p, HELPER_LOAD_RUN), inst->alignment,
                               name(p, inst), element(p, inst));
    return FORMAT(p, "%s %s%s; %s", run_type(p, inst), name(p, inst), inst->args[1] ? " = {}" : "",
                  masked_run(p, inst, whole));
}

static const char *store_run(Printer *p, const KirInst *inst) {
    const char *lanes = each_lane(p, inst, stored_lane, ", ");
    return masked_run(p, inst,
                      FORMAT(p, "%s<%d>(&%s, %s{{%s}});", helper(p, HELPER_STORE_RUN),
                             inst->alignment, element(p, inst), run_type(p, inst), lanes));
}

static const char *store_lane(Printer *p, const KirInst *inst) {
    const char *place = element(p, inst), *value = stored_lane(p, inst);
    if (!inst->math) return masked(p, inst, FORMAT(p, "%s = %s;", place, value));
    const char *merge = inst->math == OP_SET ? helper(p, HELPER_STORE_ANY) : "atomicMax";
    return masked(p, inst, FORMAT(p, "%s(&%s, %s);", merge, place, value));
}

static const char *fetch(Printer *p, const KirInst *inst) {
    return masked(p, inst,
                  FORMAT(p, "%s<%d, %d>(&%s[%s], &%s);", helper(p, HELPER_FETCH), inst->alignment,
                         inst->lanes, inst->into->name, operand(p, inst, 2), element(p, inst)));
}

/* One instruction rounds two lanes, and leaves them side by side. */
static const char *narrow_pair(Printer *p, const KirInst *inst) {
    if (p->lane % 2) return "";
    const char *low = in_lane(p, inst, p->lane), *high = in_lane(p, inst, p->lane + 1);
    return FORMAT(
        p, "%s%s %s, %s; %s(%s, %s, %s, %s);", p->lane ? " " : "", type(p, inst->dtype), low, high,
        helper(p, inst->dtype == DTYPE_F16 ? HELPER_F32_TO_F16_PAIR : HELPER_F32_TO_BF16_PAIR), low,
        high, operand(p, inst, 0), in_lane(p, inst->args[0], p->lane + 1));
}

static const char *mail(Printer *p, const KirInst *inst) {
    helper(p, HELPER_MAIL);
    if (inst->op == KIR_MAILBOXES)
        return FORMAT(p, "open_mailboxes<%" PRIu32 ">(%s);", inst->param->index, inst->param->name);
    if (inst->op == KIR_RECEIVE)
        return FORMAT(p, "receive(%s + %" PRId64 ", %s);", inst->param->name, inst->constant.i,
                      operand(p, inst, 0));
    return FORMAT(p, "send(&%s, %s + %" PRId64 ", %s, %s);", element(p, inst), inst->into->name,
                  inst->constant.i, operand(p, inst, 1), operand(p, inst, 2));
}

static const char *fault(Printer *p, const KirInst *inst) {
    return FORMAT(p, "%s(fault, %s, {%s, %s, %" PRId64 "});", helper(p, HELPER_FAULT),
                  operand(p, inst, 0), operand(p, inst, 1), operand(p, inst, 2), inst->constant.i);
}

/* The instruction's line, which for IF and LOOP opens a block. */
static const char *statement(Printer *p, const KirInst *inst) {
    if (inst->op == KIR_LOAD && is_run(inst)) return load_run(p, inst);
    if (inst->op == KIR_STORE)
        return is_run(inst) ? store_run(p, inst) : each_lane(p, inst, store_lane, new_line(p, 0));
    if (inst->op == KIR_SET) return each_lane(p, inst, assignment, " ");
    if (inst->op == KIR_BARRIER) return "__syncthreads();";
    if (inst->op == KIR_GRID_BARRIER)
        return FORMAT(p, "%s;", on_counter(p, HELPER_GRID_BARRIER, inst));
    if (inst->op == KIR_AWAIT) return "asm volatile(\"cp.async.wait_all;\" ::: \"memory\");";
    if (inst->op == KIR_FETCH) return fetch(p, inst);
    if (inst->op == KIR_PREFETCH)
        return masked(p, inst, FORMAT(p, "%s(&%s);", helper(p, HELPER_PREFETCH), element(p, inst)));
    if (inst->op >= KIR_MAILBOXES && inst->op <= KIR_RECEIVE) return mail(p, inst);
    if (inst->op == KIR_FAULT) return each_lane(p, inst, fault, new_line(p, 0));
    if (inst->op == KIR_IF) return FORMAT(p, "if (%s) {", operand(p, inst, 0));
    if (inst->op == KIR_LOOP)
        return FORMAT(p, "for (%s %s = %s; %s < %s; %s += %s) {", type(p, inst->dtype),
                      name(p, inst), operand(p, inst, 0), name(p, inst), operand(p, inst, 1),
                      name(p, inst), operand(p, inst, 2));
    if (inst->op == KIR_CONVERT && inst->lanes > 1 && dtype_is(inst->dtype, CLASS_HALF))
        return each_lane(p, inst, narrow_pair, "");
    const char *comma = inst->op == KIR_LOAD ? FORMAT(p, ",%s", new_line(p, 1)) : ", ";
    return FORMAT(p, "%s %s;", type(p, inst->dtype), each_lane(p, inst, definition, comma));
}

static void print_region(Printer *p, const KirRegion *region) {
    p->depth++;
    FOR_EACH (item, region->insts) {
        const KirInst *inst = *item;
        if (is_inline(inst)) continue;
        if (inst->rolled) print_line(p, "#pragma unroll 1", NULL);
        print_line(p, statement(p, inst), inst->about);
        if (inst->op != KIR_IF && inst->op != KIR_LOOP) continue;
        print_region(p, inst->body);
        if (inst->otherwise && inst->otherwise->insts.count > 0) {
            print_line(p, "} else {", NULL);
            print_region(p, inst->otherwise);
        }
        print_line(p, "}", NULL);
    }
    p->depth--;
}

static const char *parameter(Printer *p, const KirParam *param) {
    if (param->kind == PARAM_MAP)
        return FORMAT(p, "const __grid_constant__ fw::TensorMap %s", param->name);
    const char *dtype = type(p, param->dtype);
    if (param->rows)
        return FORMAT(p, "const __grid_constant__ %s<%s%s%s, %" PRIu32 "> %s",
                      helper(p, HELPER_TABLE), param->read_only ? "const " : "", dtype,
                      param_is_address(param) ? " *" : "", param->rows, param->name);
    if (!param_is_address(param)) return FORMAT(p, "%s %s", dtype, param->name);
    /* Only these may be loaded with .nc, or moved across a barrier. */
    if (param->kind == PARAM_BUFFER && param->read_only)
        return FORMAT(p, "const %s *__restrict__ %s", dtype, param->name);
    return FORMAT(p, "%s *%s", dtype, param->name);
}

static void print_shared(Printer *p, const KirKernel *kernel) {
    bool dynamic = kernel_dynamic_bytes(kernel) > 0;
    uint32_t offset = 0;
    if (dynamic) print_line(p, "extern __shared__ __align__(16) char shared[];", NULL);
    FOR_EACH (item, kernel->shared) {
        const KirParam *array = *item;
        const char *dtype = type(p, array->dtype);
        print_line(p,
                   dynamic ? FORMAT(p, "%s *%s = (%s *)(shared + %" PRIu32 ");", dtype, array->name,
                                    dtype, offset)
                           : FORMAT(p, "__shared__ __align__(16) %s %s[%" PRIu32 "];", dtype,
                                    array->name, array->index > 0 ? array->index : 1),
                   array->about);
        offset += shared_array_bytes(array);
    }
}

/* For an architecture like sm_90a, nvcc also makes PTX for plain sm_90, which lacks its features.
 */
static void print_call(Printer *p, const KirKernel *kernel) {
    if (kernel->arch)
        text_printf(&p->text, "#ifndef __CUDA_ARCH_FEAT_SM%ld_ALL\n    __trap();\n#else\n",
                    strtol(kernel->arch + strlen("sm_"), NULL, 10));
    print_line(p, kernel->call, NULL);
    if (kernel->arch) text_add(&p->text, "#endif\n");
}

/* Faults */

static void find_faults(Printer *p, const KirRegion *region, Table *seen) {
    FOR_EACH (item, region->insts) {
        const KirInst *inst = *item;
        if (inst->body) find_faults(p, inst->body, seen);
        if (inst->otherwise) find_faults(p, inst->otherwise, seen);
        const int64_t *op = &inst->constant.i;
        if (inst->op != KIR_FAULT || table_find(seen, op, sizeof *op, &(uint32_t){0})) continue;
        table_set(p->cx, seen, op, sizeof *op, 0);
        VEC_PUSH(p->cx, p->faults, inst);
    }
}

/* Octal escapes end by themselves, and one for '?' leaves no trigraph. */
static const char *string_literal(Printer *p, const char *string) {
    Text text = {.cx = p->cx};
    for (const unsigned char *c = (const unsigned char *)string; *c; c++)
        text_printf(&text, *c < ' ' || *c > '~' || strchr("\"\\?", *c) ? "\\%03o" : "%c", *c);
    return FORMAT(p, "\"%s\"", text_string(&text));
}

static const char *assertion(Printer *p, const Source *source, uint32_t op) {
    Text line = {.cx = p->cx};
    source_quote(&line, source, fault_span(op));
    const char *quote = text_string(&line);
    return FORMAT(p, "if (fault.op == %" PRIu32 ") %s(fault.index, fault.extent, %s, %d, %s);", op,
                  helper(p, HELPER_ASSERT_FAULT),
                  string_literal(p, source->path ? source->path : ""),
                  source_position(source, fault_span(op)).line,
                  string_literal(p, quote + strspn(quote, " \t")));
}

/* Every thread comes here, since nothing leaves a kernel early. */
static void print_report(Printer *p, const KirKernel *kernel) {
    const KirParam *status = p->faults.items[0]->param;
    if (status) {
        text_printf(&p->text, "    if (fault.op) %s(%s, fault);\n", helper(p, HELPER_REPORT_FAULT),
                    status->name);
        return;
    }
    FOR_EACH (inst, p->faults)
        text_printf(&p->text, "    %s\n",
                    assertion(p, kernel->source, (uint32_t)(*inst)->constant.i));
}

/* Kernels */

static void print_kernel(Printer *p, const KirKernel *kernel) {
    text_printf(&p->text, "\nextern \"C\" __global__ void __launch_bounds__(%d", kernel->threads);
    if (kernel->resident) text_printf(&p->text, ", %d", kernel->resident);
    if (kernel->cluster > 1) text_printf(&p->text, ") __cluster_dims__(%d", kernel->cluster);
    text_printf(&p->text, ") %s(\n", kernel->name);
    p->depth = 1;
    for (uint32_t i = 0; i < kernel->params.count; i++) {
        const KirParam *param = kernel->params.items[i];
        const char *comma = i + 1 < kernel->params.count ? "," : "";
        print_line(p, FORMAT(p, "%s%s", parameter(p, param), comma), param->about);
    }
    text_add(&p->text, ") {\n");
    if (kernel->call)
        print_call(p, kernel);
    else
        print_shared(p, kernel);
    p->faults.count = 0;
    find_faults(p, kernel->body, &(Table){0});
    if (p->faults.count > 0) print_line(p, "Fault fault = {};", NULL);
    p->depth = 0;
    print_region(p, kernel->body);
    if (p->faults.count > 0) print_report(p, kernel);
    text_add(&p->text, "}\n");
}

static void print_files(Text *text, const KirModule *module) {
    Table printed = {0};
    uint32_t unused;
    FOR_EACH (kernel, module->kernels) {
        for (const char *const *file = (*kernel)->files; file && *file; file++) {
            if (table_find(&printed, (const void *)file, sizeof *file, &unused)) continue;
            table_set(text->cx, &printed, (const void *)file, sizeof *file, 0);
            text_printf(text, "\n%s", *file);
        }
    }
}

void cuda_print(Text *text, const KirModule *module) {
    Printer printer = {.cx = text->cx, .text = {.cx = text->cx}};
    FOR_EACH (kernel, module->kernels) print_kernel(&printer, *kernel);
    text_add(text, "// Generated by Fusewire. Compile with --fmad=false.\n");
    prelude_print(text, &printer.prelude);
    print_files(text, module);
    text_add(text, text_string(&printer.text));
}
