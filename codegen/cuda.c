/* Prints the kernel IR as CUDA C++, with a statement for each lane of each instruction. Each lane
 * of a value is a variable of its own, since arrays and loops take NVRTC a fifth longer. Only a run
 * that is loaded, or that a helper computes, is a Vec. Constants, parameters and what only moves
 * lanes have no statement: they are written where they are used. */
#include "codegen/cuda.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

extern const char cuda_helpers[]; /* the text of cuda_helpers.cuh */

enum { WIDTH = 100, INDENT = 4, LONGEST_STEM = 32, STRING_PIECE = 72 };

typedef struct {
    Context *cx;
    Text text;
    int depth;
    const char *about; /* a comment for the next line */
    /* The rest are for one kernel's body. */
    KirInst ***lanes; /* by id and lane: a constant, or a value whose name is its variable's */
    Table stems;      /* how many variables have each */
    Registry faults;  /* one for each op */
} Printer;

#define FORMAT(printer, ...) context_format((printer)->cx, __VA_ARGS__)
#define LINE(printer, ...) print_line(printer, FORMAT(printer, __VA_ARGS__))

/* Lines */

/* How much of the code's first line to print where there is `room` for so much. */
static int fitting_length(const char *code, int room) {
    static const char *const breaks[] = {") ", ", ", " ", "["}; /* the best first */
    int length = (int)strcspn(code, "\n");
    for (size_t i = 0; length > room && i < COUNT_OF(breaks); i++)
        for (int at = room - 1; at > (int)strspn(code, " "); at--)
            if (strncmp(code + at, breaks[i], strlen(breaks[i])) == 0)
                return at + (code[at] != ' ');
    return length;
}

/* Wraps what is too long. After a newline, `code` has its own indentation. */
static void print_line(Printer *p, const char *code) {
    int indent = INDENT * p->depth;
    const char *comment = p->about ? FORMAT(p, " // %s", p->about) : "";
    bool above = p->about && indent + strlen(code) + strlen(comment) > WIDTH;
    if (above) text_printf(&p->text, "%*s%s\n", indent, "", comment + 1);
    while (*code) {
        int length = fitting_length(code, WIDTH - indent);
        text_printf(&p->text, "%*s%.*s%s\n", indent, "", length, code, above ? "" : comment);
        code += length;
        indent = *code == '\n' ? 0 : INDENT * (p->depth + 1);
        code += *code == '\n' || *code == ' ';
    }
    p->about = NULL;
}

static void open_block(Printer *p, const char *head) {
    LINE(p, "%s {", head);
    p->depth++;
}

static void open_else(Printer *p) {
    p->depth--;
    open_block(p, "} else");
}

static void close_block(Printer *p) {
    p->depth--;
    print_line(p, "}");
}

/* Names */

static const char *stem(Printer *p, const KirInst *inst) {
    const char *operand = inst->args[0] ? inst->args[0]->name : NULL;
    if (inst->name) return inst->name;
    if (inst->op == KIR_LOAD || inst->op == KIR_ENTRY) return strchr(inst->param->name, '_') + 1;
    if (inst->op == KIR_GET && operand) return operand;
    if (inst->op == KIR_CONVERT)
        return FORMAT(p, "%s_%s", operand ? operand : "as", dtype_name(inst->dtype));
    return inst->math ? op_name(inst->math) : kir_op_info(inst->op)->name;
}

/* Like `mean_2`, for the third value named mean. No keyword, builtin or helper ends in an
 * underscore and a number. Macros may, but they begin with a capital or an underscore, and
 * parameters begin with "p" and a digit: such stems get a prefix. */
static const char *new_variable(Printer *p, const KirInst *inst) {
    const char *name = stem(p, inst);
    bool is_free =
        *name >= 'a' && *name <= 'z' && !(*name == 'p' && strspn(name + 1, "0123456789"));
    name = FORMAT(p, "%s%.*s", is_free ? "" : "v_", LONGEST_STEM, name);
    uint32_t number = 0;
    table_find(&p->stems, name, strlen(name), &number);
    table_set(p->cx, &p->stems, name, strlen(name), number + 1);
    return FORMAT(p, "%s_%" PRIu32, name, number);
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
    if (dtype_is(dtype, CLASS_WIDE_FLOAT)) return float_literal(p, value.f, dtype == DTYPE_F32);
    if (dtype == DTYPE_U32) return FORMAT(p, "%" PRIu32 "u", (uint32_t)value.i);
    if (dtype == DTYPE_U64) return FORMAT(p, "%" PRIu64 "ull", (uint64_t)value.i);
    const char *suffix = dtype == DTYPE_I64 ? "ll" : "";
    /* The magnitude of the lowest value does not fit its type. */
    if (value.i == (dtype == DTYPE_I64 ? INT64_MIN : INT32_MIN))
        return FORMAT(p, "(%" PRId64 "%s - 1)", value.i + 1, suffix);
    return FORMAT(p, value.i < 0 ? "(%" PRId64 "%s)" : "%" PRId64 "%s", value.i, suffix);
}

static KirInst *lane_of(Printer *p, KirInst *inst, int lane) {
    if (!inst || inst->op == KIR_CONSTANT || inst->op == KIR_PARAM) return inst;
    if (inst->lanes == 1) lane = 0;
    if (inst->op == KIR_SPLAT) return lane_of(p, inst->args[0], 0);
    if (inst->op == KIR_REVERSE) return lane_of(p, inst->args[0], inst->lanes - 1 - lane);
    if (inst->op == KIR_EXTRACT) return lane_of(p, inst->args[0], (int)inst->constant.i + lane);
    int half = inst->lanes / 2;
    if (inst->op == KIR_CONCAT)
        return lane_of(p, inst->args[lane >= half], lane < half ? lane : lane - half);
    return p->lanes[inst->id][lane];
}

/* A copy of the instruction, with one lane of each operand. */
static KirInst *in_lane(Printer *p, const KirInst *inst, int lane) {
    KirInst *one = context_copy(p->cx, inst, 1, sizeof *inst);
    for (int i = 0; i < KIR_MAX_ARITY; i++) one->args[i] = lane_of(p, inst->args[i], lane);
    if (inst->op == KIR_LANE) *one = (KirInst){KIR_CONSTANT, inst->dtype, .constant.i = lane};
    return one;
}

static const char *spelling(Printer *p, const KirInst *value) {
    if (value->op == KIR_CONSTANT) return literal(p, value->dtype, value->constant);
    return value->op == KIR_PARAM ? value->param->name : value->name;
}

static const char *operand(Printer *p, const KirInst *inst, int position) {
    return spelling(p, inst->args[position]);
}

/* An integer, in another type. */
static const char *cast(Printer *p, DType dtype, const KirInst *value) {
    if (value->op == KIR_CONSTANT) return literal(p, dtype, scalar_fit(dtype, value->constant));
    return FORMAT(p, "(%s)%s", dtype_name(dtype), spelling(p, value));
}

/* The code of one lane */

static const char *call(Printer *p, const char *function, const KirInst *inst) {
    if (!inst->args[1]) return FORMAT(p, "%s(%s)", function, operand(p, inst, 0));
    return FORMAT(p, "%s(%s, %s)", function, operand(p, inst, 0), operand(p, inst, 1));
}

/* C++ computes in int what is narrower, and no operation here can overflow that. */
static const char *narrowed(Printer *p, DType dtype, const char *expression) {
    if (dtype_bytes(dtype) >= 4 || dtype == DTYPE_BOOL) return expression;
    return FORMAT(p, "(%s)(%s)", dtype_name(dtype), expression);
}

static const char *infix(Printer *p, const KirInst *inst, const char *symbol) {
    return narrowed(p, inst->dtype,
                    FORMAT(p, "%s %s %s", operand(p, inst, 0), symbol, operand(p, inst, 1)));
}

/* Signed overflow is undefined, as of the int that holds a product of u16, and so is shifting a
 * negative number left. */
static const char *wrapping(Printer *p, const KirInst *inst, const char *symbol) {
    if (!dtype_is(inst->dtype, CLASS_SIGNED) && inst->dtype != DTYPE_U16)
        return infix(p, inst, symbol);
    DType bits = inst->dtype == DTYPE_I64 ? DTYPE_U64 : DTYPE_U32;
    return FORMAT(p, "(%s)(%s %s %s)", dtype_name(inst->dtype), cast(p, bits, inst->args[0]),
                  symbol, cast(p, bits, inst->args[1]));
}

/* These are never fused with an add, whatever flags the source is compiled with. */
static const char *product(Printer *p, const KirInst *inst) {
    if (!dtype_is(inst->dtype, CLASS_FLOAT)) return wrapping(p, inst, "*");
    return call(p, inst->dtype == DTYPE_F32 ? "__fmul_rn" : "__dmul_rn", inst);
}

static const char *extremum(Printer *p, const KirInst *inst) {
    bool least = inst->op == KIR_MIN;
    if (dtype_is(inst->dtype, CLASS_FLOAT))
        return call(p, FORMAT(p, "%s_%s", least ? "min" : "max", dtype_name(inst->dtype)), inst);
    const char *a = operand(p, inst, 0), *b = operand(p, inst, 1);
    return FORMAT(p, "%s %s %s ? %s : %s", a, least ? "<" : ">", b, a, b);
}

static const char *conversion(Printer *p, const KirInst *inst) {
    DType from = inst->args[0]->dtype, to = inst->dtype;
    if (dtype_is(from, CLASS_NARROW_FLOAT) || dtype_is(to, CLASS_NARROW_FLOAT))
        return call(p, FORMAT(p, "%s_to_%s", dtype_name(from), dtype_name(to)), inst);
    /* A cast of a value that is out of range would be undefined. */
    if (from == DTYPE_F64 && to == DTYPE_F32) return call(p, "__double2float_rn", inst);
    if (dtype_is(from, CLASS_FLOAT) && dtype_is(to, CLASS_INT))
        return FORMAT(p, "__%s2%s%s_rz(%s)", from == DTYPE_F32 ? "float" : "double",
                      dtype_is(to, CLASS_UNSIGNED) ? "u" : "", dtype_bytes(to) == 4 ? "int" : "ll",
                      operand(p, inst, 0));
    return FORMAT(p, "(%s)%s", dtype_name(to), operand(p, inst, 0));
}

static const char *bitcast(Printer *p, const KirInst *inst) {
    if (dtype_bytes(inst->dtype) < 4) return operand(p, inst, 0);
    if (inst->dtype == DTYPE_F32) return call(p, "__uint_as_float", inst);
    if (inst->dtype == DTYPE_U32) return call(p, "__float_as_uint", inst);
    return call(p, inst->dtype == DTYPE_F64 ? "__longlong_as_double" : "__double_as_longlong",
                inst);
}

static const char *math(Printer *p, const KirInst *inst) {
    Op op = inst->math;
    if (inst->dtype == DTYPE_U64) return call(p, op == OP_POW ? "pow_u64" : "gcd_u64", inst);
    const char *function = op == OP_ABS ? "fabs" : op == OP_ROUND ? "rint" : op_name(op);
    return call(p, FORMAT(p, "%s%s", function, inst->dtype == DTYPE_F32 ? "f" : ""), inst);
}

static const char *entry(Printer *p, const KirParam *table, KirInst *row) {
    return FORMAT(p, "%s.row[%s]", table->name, spelling(p, row));
}

static const char *element(Printer *p, const KirInst *access) {
    const KirParam *buffer = access->param;
    KirInst *index = access->args[0], *row = lane_of(p, buffer->row, 0);
    return FORMAT(p, "%s[%s]", row ? entry(p, buffer, row) : buffer->name,
                  cast(p, index->dtype == DTYPE_U32 ? DTYPE_I32 : DTYPE_I64, index));
}

static const char *load(Printer *p, const KirInst *inst) {
    const char *value = element(p, inst);
    if (inst->streaming) value = FORMAT(p, "load_near(&%s)", value);
    return inst->args[1] ? FORMAT(p, "%s ? %s : 0", operand(p, inst, 1), value) : value;
}

static const char *store(Printer *p, const KirInst *inst) {
    if (!inst->math) return FORMAT(p, "%s = %s", element(p, inst), operand(p, inst, 2));
    const char *merge = inst->math == OP_SET ? "store_any" : "atomicMax";
    return FORMAT(p, "%s(&%s, %s)", merge, element(p, inst), operand(p, inst, 2));
}

static const char *on_counter(Printer *p, const char *helper, const KirInst *inst) {
    return FORMAT(p, "%s(&%s[%s], %s)", helper, inst->param->name, operand(p, inst, 1),
                  operand(p, inst, 0));
}

static const char *mail(Printer *p, const KirInst *inst) {
    if (inst->op == KIR_MAILBOXES)
        return FORMAT(p, "open_mailboxes<%" PRIu32 ">(%s)", inst->param->index, inst->param->name);
    if (inst->op == KIR_RECEIVE)
        return FORMAT(p, "receive(&%s[%" PRId64 "], %s)", inst->param->name, inst->constant.i,
                      operand(p, inst, 0));
    return FORMAT(p, "send(&%s, &%s[%" PRId64 "], %s, %s)", element(p, inst), inst->into->name,
                  inst->constant.i, operand(p, inst, 1), operand(p, inst, 2));
}

static const char *fault(Printer *p, KirInst *inst) {
    *registry_entry(p->cx, &p->faults, &inst->constant.i, sizeof inst->constant.i) = inst;
    return FORMAT(p, "note_fault(fault, %s, {%s, %s, %" PRId64 "})", operand(p, inst, 0),
                  operand(p, inst, 1), operand(p, inst, 2), inst->constant.i);
}

/* An expression, or what comes before the block of an IF or a LOOP. NULL if it needs no code. */
static const char *code_of(Printer *p, KirInst *inst) {
    switch (inst->op) {
    case KIR_CONSTANT:
    case KIR_PARAM:
    case KIR_LANE:
    case KIR_SPLAT:
    case KIR_REVERSE:
    case KIR_EXTRACT:
    case KIR_CONCAT: break;
    case KIR_ENTRY: return entry(p, inst->param, inst->args[0]);
    case KIR_BLOCKS: return "gridDim.x";
    case KIR_BLOCK: return "blockIdx.x";
    case KIR_THREAD: return "threadIdx.x";
    case KIR_ADD: return wrapping(p, inst, "+");
    case KIR_SUB: return wrapping(p, inst, "-");
    case KIR_MUL: return product(p, inst);
    case KIR_DIV:
        if (inst->dtype != DTYPE_F32) return infix(p, inst, "/");
        return call(p, inst->math ? "divide_nearly" : "divide", inst);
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
    case KIR_STORE: return store(p, inst);
    case KIR_PREFETCH: return FORMAT(p, "prefetch(&%s)", element(p, inst));
    case KIR_FETCH:
        return FORMAT(p, "fetch<%d, %d>(&%s[%s], &%s)", inst->alignment, inst->lanes,
                      inst->into->name, operand(p, inst, 2), element(p, inst));
    case KIR_AWAIT: return "asm volatile(\"cp.async.wait_all;\" ::: \"memory\")";
    case KIR_MAILBOXES:
    case KIR_SEND:
    case KIR_RECEIVE: return mail(p, inst);
    case KIR_VARIABLE:
    case KIR_GET: return operand(p, inst, 0);
    case KIR_SET: return FORMAT(p, "%s = %s", operand(p, inst, 0), operand(p, inst, 1));
    case KIR_IF: return FORMAT(p, "if (%s)", operand(p, inst, 0));
    case KIR_LOOP:
        return FORMAT(p, "for (%s %s = %s; %s < %s; %s += %s)", dtype_name(inst->dtype), inst->name,
                      operand(p, inst, 0), inst->name, operand(p, inst, 1), inst->name,
                      operand(p, inst, 2));
    case KIR_SHUFFLE:
        return FORMAT(p, "__shfl_xor_sync(0xffffffffu, %s, %" PRId64 ")", operand(p, inst, 0),
                      inst->constant.i);
    case KIR_BARRIER: return "__syncthreads()";
    case KIR_BARRIER_ANY: return FORMAT(p, "%s != 0", call(p, "__syncthreads_or", inst));
    case KIR_GRID_BARRIER: return on_counter(p, "grid_barrier", inst);
    case KIR_ARRIVE: return on_counter(p, "arrive", inst);
    case KIR_FAULT: return fault(p, inst);
    }
    return NULL;
}

/* Statements */

static void print_masked(Printer *p, const KirInst *mask, const char *code) {
    if (mask && mask->op != KIR_CONSTANT)
        LINE(p, "if (%s) %s;", spelling(p, mask), code);
    else if (!mask || mask->constant.i)
        LINE(p, "%s;", code);
}

/* Where lanes have masks of their own, the run moves whole only if all are set. A run to store is
 * put together under its mask: outside, that costs more instructions. */
static void print_run(Printer *p, const KirInst *access, KirInst **lanes, const char *run) {
    const KirInst *mask = access->args[1];
    const char *first = element(p, lanes[0]);
    const char *vec = FORMAT(p, "Vec<%s, %d> %s", dtype_name(access->dtype), access->lanes, run);
    Text values = {.cx = p->cx}, all_set = {.cx = p->cx};
    bool loads = access->op == KIR_LOAD, by_lane = mask && mask->lanes > 1 && mask->op != KIR_SPLAT;
    bool whole = !by_lane || access->alignment > dtype_bytes(access->dtype);
    for (int i = 0; i < access->lanes; i++) {
        const KirInst *own = by_lane || i == 0 ? lanes[i]->args[1] : NULL;
        lanes[i]->name = loads ? FORMAT(p, "%s.lane[%d]", run, i) : operand(p, lanes[i], 2);
        text_printf(&values, "%s%s", i ? ", " : "", lanes[i]->name);
        if (own && own->op == KIR_CONSTANT) whole &= own->constant.i != 0;
        if (own && own->op != KIR_CONSTANT)
            text_printf(&all_set, "%s%s", all_set.length ? " & " : "", spelling(p, own));
    }
    bool branches = whole && all_set.length > 0;
    if (loads) LINE(p, "%s%s;", vec, mask ? " = {}" : "");
    if (branches) open_block(p, FORMAT(p, "if (%s)", text_string(&all_set)));
    if (whole && loads) LINE(p, "load_run<%d>(%s, &%s);", access->alignment, run, first);
    if (whole && !loads) LINE(p, "%s = {%s};", vec, text_string(&values));
    if (whole && !loads) LINE(p, "store_run<%d>(&%s, %s);", access->alignment, first, run);
    if (branches && by_lane) open_else(p);
    for (int i = 0; i < access->lanes && (!whole || (branches && by_lane)); i++) {
        const char *place = FORMAT(p, "(&%s)[%d]", first, i), *value = lanes[i]->name;
        print_masked(p, lanes[i]->args[1],
                     FORMAT(p, "%s = %s", loads ? value : place, loads ? place : value));
    }
    if (branches) close_block(p);
}

/* One instruction computes two lanes of halves, and leaves them side by side. */
static void print_pair(Printer *p, const KirInst *low, const KirInst *high) {
    const char *type = dtype_name(low->dtype),
               *first = FORMAT(p, "%s, %s, %s, %s", low->name, high->name, operand(p, low, 0),
                               operand(p, high, 0));
    LINE(p, "%s %s, %s;", type, low->name, high->name);
    if (low->op == KIR_CONVERT)
        LINE(p, "f32_to_%s_pair(%s);", type, first);
    else if (low->op == KIR_MIN || low->op == KIR_MAX)
        LINE(p, "EXTREME_PAIR(\"%s.NaN.%sx2\", %s, %s, %s);", kir_op_info(low->op)->name, type,
             first, operand(p, low, 1), operand(p, high, 1));
    else
        LINE(p, "compute_%s_pair<'%c'>(%s, %s, %s);", type, "+-*"[low->op - KIR_ADD], first,
             operand(p, low, 1), operand(p, high, 1));
}

/* The helper that computes all the lanes in fewer instructions than they take apart, or NULL. */
static const char *run_helper(const KirInst *inst) {
    if (inst->op == KIR_DIV && inst->dtype == DTYPE_F32 && inst->args[1]->op == KIR_SPLAT)
        return inst->lanes >= 8 ? "divide_run" : NULL;
    if (inst->op != KIR_CONVERT || inst->lanes == 1) return NULL;
    if (inst->args[0]->dtype == DTYPE_F8E4M3) return "f8e4m3_to_f32_run";
    return inst->dtype == DTYPE_F8E4M3   ? "f32_to_f8_run<3>"
           : inst->dtype == DTYPE_F8E5M2 ? "f32_to_f8_run<2>"
                                         : NULL;
}

static void print_run_helper(Printer *p, const KirInst *inst, KirInst **lanes, const char *run) {
    Text values = {.cx = p->cx};
    for (int i = 0; i < inst->lanes; i++) {
        text_printf(&values, "%s%s", i ? ", " : "", operand(p, lanes[i], 0));
        lanes[i]->name = FORMAT(p, "%s.lane[%d]", run, i);
    }
    LINE(p, "auto %s = %s(Vec<%s, %d>{%s}%s);", run, run_helper(inst),
         dtype_name(inst->args[0]->dtype), inst->lanes, text_string(&values),
         inst->args[1] ? FORMAT(p, ", %s", operand(p, lanes[0], 1)) : "");
}

static void print_region(Printer *p, const KirRegion *region);

static void print_control(Printer *p, KirInst *inst) {
    if (inst->rolled) text_printf(&p->text, "%*s#pragma unroll 1\n", INDENT * p->depth, "");
    open_block(p, code_of(p, inst));
    print_region(p, inst->body);
    if (inst->otherwise && inst->otherwise->insts.count > 0) {
        open_else(p);
        print_region(p, inst->otherwise);
    }
    close_block(p);
}

/* A lane's number is a constant here, so each lane is folded again. Gives the lane's value. */
static KirInst *print_lane(Printer *p, KirInst *inst) {
    KirInst *folded = kir_fold(inst);
    const char *code = folded == inst ? code_of(p, inst) : NULL;
    if (code && inst->name)
        LINE(p, "%s %s = %s;", dtype_name(inst->dtype), inst->name, code);
    else if (code)
        print_masked(p, kir_op_is_access(inst->op) ? inst->args[1] : NULL, code);
    return folded;
}

static void print_inst(Printer *p, const KirInst *inst) {
    if (inst->op <= KIR_PARAM || (inst->op >= KIR_SPLAT && inst->op <= KIR_CONCAT)) return;
    const char *variable = kir_op_has_value(inst->op) ? new_variable(p, inst) : NULL;
    int count = inst->op == KIR_PREFETCH || inst->op == KIR_FETCH ? 1 : inst->lanes;
    KirInst **lanes = context_alloc(p->cx, (size_t)count, sizeof(void *));
    for (int i = 0; i < count; i++) {
        lanes[i] = in_lane(p, inst, i);
        lanes[i]->name = variable && count > 1 ? FORMAT(p, "%s_lane%d", variable, i) : variable;
    }
    if (variable) p->lanes[inst->id] = lanes;
    p->about = inst->about;
    if (inst->body)
        print_control(p, lanes[0]);
    else if (kir_op_is_access(inst->op) && count > inst->args[0]->lanes)
        print_run(p, inst, lanes, variable ? variable : new_variable(p, inst));
    else if (run_helper(inst))
        print_run_helper(p, inst, lanes, variable);
    else if ((inst->op == KIR_CONVERT || kir_op_takes_halves(inst->op)) && count > 1 &&
             dtype_is(inst->dtype, CLASS_HALF))
        for (int i = 0; i < count; i += 2) print_pair(p, lanes[i], lanes[i + 1]);
    else
        for (int i = 0; i < count; i++) lanes[i] = print_lane(p, lanes[i]);
}

static void print_region(Printer *p, const KirRegion *region) {
    FOR_EACH (inst, region->insts) print_inst(p, *inst);
}

/* Kernels */

static const char *parameter(Printer *p, const KirParam *param) {
    if (param->kind == PARAM_MAP)
        return FORMAT(p, "const __grid_constant__ fw::TensorMap %s", param->name);
    const char *dtype = dtype_name(param->dtype);
    if (param->rows)
        return FORMAT(p, "const __grid_constant__ Table<%s%s%s, %" PRIu32 "> %s",
                      param->read_only ? "const " : "", dtype, param_is_address(param) ? " *" : "",
                      param->rows, param->name);
    if (!param_is_address(param)) return FORMAT(p, "%s %s", dtype, param->name);
    /* Only these may be loaded with .nc, or moved across a barrier. */
    if (param->kind == PARAM_BUFFER && param->read_only)
        return FORMAT(p, "const %s *__restrict__ %s", dtype, param->name);
    return FORMAT(p, "%s *%s", dtype, param->name);
}

static void print_shared(Printer *p, const KirKernel *kernel) {
    bool dynamic = kernel_dynamic_bytes(kernel) > 0;
    uint32_t offset = 0;
    if (dynamic) print_line(p, "extern __shared__ __align__(16) char shared[];");
    FOR_EACH (item, kernel->shared) {
        const KirParam *array = *item;
        const char *dtype = dtype_name(array->dtype);
        if (dynamic)
            LINE(p, "%s *%s = (%s *)&shared[%" PRIu32 "];", dtype, array->name, dtype, offset);
        else
            LINE(p, "__shared__ __align__(16) %s %s[%" PRIu32 "];", dtype, array->name,
                 array->index > 0 ? array->index : 1);
        offset += shared_array_bytes(array);
    }
}

/* For an architecture like sm_90a, nvcc also makes PTX for plain sm_90, which lacks its features.
 */
static void print_call(Printer *p, const KirKernel *kernel) {
    if (kernel->arch)
        text_printf(&p->text, "#ifndef __CUDA_ARCH_FEAT_SM%ld_ALL\n    __trap();\n#else\n",
                    strtol(kernel->arch + strlen("sm_"), NULL, 10));
    print_line(p, kernel->call);
    if (kernel->arch) text_add(&p->text, "#endif\n");
}

/* On lines of its own, which are too short to be wrapped. Octal escapes end by themselves, and one
 * for '?' leaves no trigraph. */
static const char *string_literal(Printer *p, const char *string) {
    Text text = {.cx = p->cx};
    const unsigned char *c = (const unsigned char *)string;
    do {
        text_add(&text, "\n        \"");
        for (size_t end = text.length + STRING_PIECE; *c && text.length < end; c++)
            text_printf(&text, *c < ' ' || *c > '~' || strchr("\"\\?", *c) ? "\\%03o" : "%c", *c);
        text_add(&text, "\"");
    } while (*c);
    return text_string(&text);
}

static void print_assertion(Printer *p, const Source *source, uint32_t op) {
    Text line = {.cx = p->cx};
    source_quote(&line, source, fault_span(op));
    const char *quote = text_string(&line);
    LINE(p, "if (fault.op == %" PRIu32 ") assert_fault(fault.index, fault.extent,%s, %d,%s);", op,
         string_literal(p, source->path ? source->path : ""),
         source_position(source, fault_span(op)).line,
         string_literal(p, quote + strspn(quote, " \t")));
}

/* Every thread reports its fault at the end, since nothing leaves a kernel early. */
static void print_body(Printer *p, const KirKernel *kernel) {
    Printer body = {p->cx,
                    {.cx = p->cx},
                    .depth = 1,
                    .lanes = context_alloc(p->cx, kernel->inst_count, sizeof(void *))};
    print_region(&body, kernel->body);
    if (body.faults.values.count > 0) print_line(p, "Fault fault = {};");
    text_add(&p->text, text_string(&body.text));
    FOR_EACH (item, body.faults.values) {
        const KirInst *fault = *item;
        if (fault->param) {
            LINE(p, "if (fault.op) report_fault(%s, fault);", fault->param->name);
            return;
        }
        print_assertion(p, kernel->source, (uint32_t)fault->constant.i);
    }
}

static void print_kernel(Printer *p, const KirKernel *kernel) {
    p->depth = 0;
    LINE(p, "\nextern \"C\" __global__ void __launch_bounds__(%d%s)%s %s(", kernel->threads,
         kernel->resident ? FORMAT(p, ", %d", kernel->resident) : "",
         kernel->cluster > 1 ? FORMAT(p, " __cluster_dims__(%d)", kernel->cluster) : "",
         kernel->name);
    p->depth = 1;
    for (uint32_t i = 0; i < kernel->params.count; i++) {
        const KirParam *param = kernel->params.items[i];
        p->about = param->about;
        LINE(p, "%s%s", parameter(p, param), i + 1 < kernel->params.count ? "," : "");
    }
    text_add(&p->text, ") {\n");
    (kernel->call ? print_call : print_shared)(p, kernel);
    print_body(p, kernel);
    text_add(&p->text, "}\n");
}

static void print_files(Text *text, const KirModule *module) {
    Registry files = {0};
    FOR_EACH (kernel, module->kernels) {
        for (const char *const *file = (*kernel)->files; file && *file; file++)
            *registry_entry(text->cx, &files, (const void *)file, sizeof *file) = (void *)*file;
    }
    FOR_EACH (file, files.values) text_printf(text, "\n%s", (const char *)*file);
}

/* Of those from the newline before the line `mark` on: see cuda_helpers.cuh. */
static const char *used_helpers(Context *cx, const char *mark, const char *kernels) {
    if (!mark) return "";
    const char *use = mark + strlen("\n//@"), *body = strchr(use, '\n');
    const char *next = strstr(body, "\n//@"), *later = used_helpers(cx, next, kernels);
    use = context_string(cx, use, (size_t)(body - use));
    if (!strstr(kernels, use) && !strstr(later, use)) return later;
    return context_format(cx, "%.*s%s", (int)(next ? next - body : INT_MAX), body, later);
}

void cuda_print(Text *text, const KirModule *module) {
    Printer printer = {.cx = text->cx, .text = {.cx = text->cx}};
    FOR_EACH (kernel, module->kernels) print_kernel(&printer, *kernel);
    text_add(text, "// Generated by Fusewire. Compile with --fmad=false.\n");
    text_add(text,
             used_helpers(text->cx, strstr(cuda_helpers, "\n//@"), text_string(&printer.text)));
    print_files(text, module);
    text_add(text, text_string(&printer.text));
}
