/* Names and their scopes, and the layout of variables in each state space. */
#include "sim/ptx/mnemonic.h"
#include "sim/ptx/parser.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_VARIABLE_BYTES = 1 << 30,
    MAX_ALIGNMENT = 1 << 16,
    MAX_LOCAL_BYTES = 512 * 1024,
    MAX_PARAMETER_BYTES = 32 * 1024,
    MAX_STATIC_SHARED_BYTES = 48 * 1024,
    MAX_NAME = 256,
    /* Left after each variable, so that a short overrun is not taken for its neighbour. */
    GUARD_BYTES = 128
};

PtxSymbol *ptx_find_in(PtxParser *p, const PtxScope *scope, const PtxToken *name) {
    uint32_t index;
    if (!table_find(&scope->names, name->text, name->length, &index)) return NULL;
    return p->symbols.items[index];
}

static PtxSymbol *define_in(PtxParser *p, PtxScope *scope, const PtxToken *name, PtxSymbol symbol) {
    if (ptx_find_in(p, scope, name))
        ptx_fail(&p->lexer, name, "`%.*s` is declared twice", SPELLING(name));
    PtxSymbol *defined = context_copy(p->cx, &symbol, 1, sizeof symbol);
    table_set(p->cx, &scope->names, name->text, name->length, p->symbols.count);
    VEC_PUSH(p->cx, p->symbols, defined);
    return defined;
}

PtxSymbol *ptx_define(PtxParser *p, const PtxToken *name, PtxSymbol symbol) {
    return define_in(p, p->scope, name, symbol);
}

/* A range is known by its prefix and a '<', which no other name has. */
static PtxToken range_name(const PtxToken *name, uint32_t length, char text[MAX_NAME]) {
    if (length >= MAX_NAME) length = MAX_NAME - 1;
    memcpy(text, name->text, length);
    text[length] = '<';
    return (PtxToken){name->kind, name->line, text, length + 1};
}

static PtxSymbol new_register(PtxParser *p, PtxType type) {
    return (PtxSymbol){SYMBOL_REGISTER, {.type = type}, .value = p->kernel->row_count++};
}

PtxSymbol *ptx_find(PtxParser *p, const PtxToken *name) {
    uint32_t prefix = name->length;
    while (name->text[prefix - 1] >= '0' && name->text[prefix - 1] <= '9') prefix--;
    char text[MAX_NAME];
    PtxToken range_key = range_name(name, prefix, text);
    for (PtxScope *scope = p->scope; scope; scope = scope->outer) {
        PtxSymbol *symbol = ptx_find_in(p, scope, name);
        if (symbol) return symbol;
        const PtxSymbol *range = prefix < name->length ? ptx_find_in(p, scope, &range_key) : NULL;
        if (range && strtoull(name->text + prefix, NULL, 10) < range->value)
            return define_in(p, scope, name, new_register(p, range->declared.type));
    }
    return NULL;
}

static PtxType read_type(PtxParser *p) {
    PtxType type = ptx_type_named(p->lexer.at);
    if (!type) ptx_fail_expected(&p->lexer, "a scalar type of at most 64 bits");
    p->lexer.at++;
    return type;
}

void ptx_declare_registers(PtxParser *p) {
    PtxLexer *lexer = &p->lexer;
    ptx_expect(lexer, ".reg");
    PtxType type = read_type(p);
    do {
        const PtxToken *name = ptx_take(lexer, PTX_TOKEN_NAME, "a register's name");
        if (ptx_accept(lexer, "<")) {
            char text[MAX_NAME];
            PtxToken key = range_name(name, name->length, text);
            uint64_t count = ptx_integer(lexer, UINT32_MAX);
            ptx_define(p, &key, (PtxSymbol){SYMBOL_REGISTER_RANGE, {.type = type}, .value = count});
            ptx_expect(lexer, ">");
        } else {
            ptx_define(p, name, new_register(p, type));
        }
    } while (ptx_accept(lexer, ","));
    ptx_expect(lexer, ";");
}

Space ptx_space_named(const PtxToken *token) {
    static const char *const names[] = {".global", ".shared", ".local", ".const", ".param"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (ptx_is(token, names[i])) return (Space)(SPACE_GLOBAL + i);
    return SPACE_GENERIC;
}

static uint64_t read_alignment(PtxParser *p) {
    uint64_t alignment = ptx_integer(&p->lexer, MAX_ALIGNMENT);
    if (alignment == 0 || alignment & (alignment - 1))
        ptx_fail(&p->lexer, p->lexer.at - 1, "an alignment must be a power of two");
    return alignment;
}

/* Reads all that comes before the name. */
static Declaration read_specifiers(PtxParser *p) {
    PtxLexer *lexer = &p->lexer;
    Declaration declared = {.space = ptx_space_named(lexer->at++)};
    if (ptx_accept(lexer, ".attribute")) { /* the host sees all memory here anyway */
        ptx_expect(lexer, "(");
        ptx_expect(lexer, ".managed");
        ptx_expect(lexer, ")");
    }
    if (ptx_accept(lexer, ".align")) declared.alignment = read_alignment(p);
    uint64_t elements = ptx_accept(lexer, ".v2") ? 2 : ptx_accept(lexer, ".v4") ? 4 : 1;
    declared.type = read_type(p);
    if (declared.type == PTX_PRED) ptx_fail(lexer, lexer->at, "only a register can be a .pred");
    declared.bytes = elements * ptx_bits(declared.type) / 8;
    if (declared.alignment < declared.bytes) declared.alignment = declared.bytes;
    if (ptx_accept(lexer, ".ptr")) { /* describes what a parameter points to */
        if (ptx_space_named(lexer->at)) lexer->at++;
        if (ptx_accept(lexer, ".align")) read_alignment(p);
    }
    return declared;
}

static Declaration read_declarator(PtxParser *p, Declaration declared) {
    PtxLexer *lexer = &p->lexer;
    declared.name = ptx_take(lexer, PTX_TOKEN_NAME, "a variable's name");
    while (ptx_accept(lexer, "[")) {
        if (ptx_is(lexer->at, "]"))
            declared.unsized = true;
        else
            declared.bytes *= ptx_integer(lexer, MAX_VARIABLE_BYTES);
        if (declared.bytes > MAX_VARIABLE_BYTES)
            ptx_fail(lexer, declared.name, "`%.*s` is too large; the limit is %d bytes",
                     SPELLING(declared.name), MAX_VARIABLE_BYTES);
        ptx_expect(lexer, "]");
    }
    return declared;
}

Declaration ptx_read_parameter(PtxParser *p) {
    if (!ptx_is(p->lexer.at, ".param")) ptx_fail_expected(&p->lexer, "`.param`");
    return read_declarator(p, read_specifiers(p));
}

/* Reserves room at *end, and returns where it begins. */
static uint64_t place(uint64_t *end, const Declaration *declared) {
    uint64_t offset = (*end + declared->alignment - 1) & ~(declared->alignment - 1);
    *end = offset + declared->bytes;
    return offset;
}

static void check_total(PtxParser *p, const Declaration *declared, uint64_t total, uint64_t most) {
    if (total > most)
        ptx_fail(&p->lexer, declared->name, "`%.*s` takes its state space past %llu bytes",
                 SPELLING(declared->name), (unsigned long long)most);
}

/* C++ mangles a function's variable `tile` as _ZZ...E4tile. */
static const char *source_name(PtxParser *p, const PtxToken *token) {
    const char *name = context_string(p->cx, token->text, token->length);
    if (strncmp(name, "_ZZ", 3) != 0) return name;
    for (const char *at = strchr(name, 'E'); at; at = strchr(at + 1, 'E')) {
        char *rest;
        size_t length = strtoull(at + 1, &rest, 10);
        if (length > 0 && length == (size_t)(name + token->length - rest)) return rest;
    }
    return name;
}

void ptx_declare_kernel_parameter(PtxParser *p, const Declaration *parameter) {
    PtxKernel *kernel = p->kernel;
    uint64_t offset = place(&kernel->parameter_bytes, parameter);
    check_total(p, parameter, kernel->parameter_bytes, MAX_PARAMETER_BYTES);
    VEC_PUSH(p->cx, kernel->parameters,
             (Variable){source_name(p, parameter->name), window_of(SPACE_PARAM) + offset,
                        parameter->bytes});
    ptx_define(p, parameter->name, (PtxSymbol){SYMBOL_VARIABLE, *parameter, .value = offset});
}

uint64_t ptx_add_to_image(PtxParser *p, const char *name, const Declaration *declared) {
    fw_sim_module *module = p->module;
    uint64_t address = window_of(declared->space) + place(&module->image_bytes, declared);
    module->image_bytes += GUARD_BYTES;
    VEC_PUSH(p->cx, module->variables, (Variable){name, address, declared->bytes});
    return address;
}

uint64_t ptx_address_of(PtxParser *p, const PtxSymbol *variable) {
    const Declaration *declared = &variable->declared;
    if (declared->space != SPACE_SHARED) return variable->value;
    PtxKernel *kernel = p->kernel;
    if (declared->unsized) {
        kernel->dynamic_shared_name = source_name(p, declared->name);
        return 0;
    }
    /* Known by its token, so that inlined copies of a function share the variable. */
    uintptr_t key = (uintptr_t)declared->name;
    uint32_t address;
    if (table_find(&p->shared_addresses, &key, sizeof key, &address)) return address;
    kernel->static_shared_bytes += declared->bytes;
    address = (uint32_t)place(&kernel->shared_end, declared);
    kernel->shared_end += GUARD_BYTES;
    check_total(p, declared, kernel->static_shared_bytes, MAX_STATIC_SHARED_BYTES);
    check_total(p, declared, kernel->shared_end, MAX_VARIABLE_BYTES);
    table_set(p->cx, &p->shared_addresses, &key, sizeof key, address);
    VEC_PUSH(p->cx, kernel->shared,
             (Variable){source_name(p, declared->name), window_of(SPACE_SHARED) + address,
                        declared->bytes});
    return address;
}

/* A number, or an address like generic(table)+4. */
static uint64_t read_initial_value(PtxParser *p, PtxType type) {
    PtxLexer *lexer = &p->lexer;
    if (lexer->at->kind != PTX_TOKEN_NAME) return ptx_read_constant(p, type);
    bool generic = ptx_accept(lexer, "generic");
    if (generic) ptx_expect(lexer, "(");
    const PtxToken *name = ptx_take(lexer, PTX_TOKEN_NAME, "a variable");
    const PtxSymbol *symbol = ptx_find(p, name);
    Space space = symbol ? symbol->declared.space : SPACE_GENERIC;
    if (!symbol || (space != SPACE_GLOBAL && space != SPACE_CONST))
        ptx_fail(lexer, name, "`%.*s` is not a .global or .const variable", SPELLING(name));
    if (generic) ptx_expect(lexer, ")");
    return symbol->value + (generic ? generic_base(space) : 0) + ptx_displacement(lexer);
}

/* Notes the values at offsets from 0, and returns how many bytes they fill. */
static uint64_t read_initializer(PtxParser *p, PtxType type) {
    PtxLexer *lexer = &p->lexer;
    bool list = ptx_accept(lexer, "{");
    unsigned bytes = ptx_bits(type) / 8;
    uint64_t filled = 0;
    do {
        VEC_PUSH(p->cx, p->initial_values,
                 (InitialValue){filled, read_initial_value(p, type), bytes});
        filled += bytes;
    } while (list && ptx_accept(lexer, ","));
    if (list) ptx_expect(lexer, "}");
    return filled;
}

static uint64_t declare_in_image(PtxParser *p, Declaration *declared) {
    if (p->kernel)
        ptx_fail(&p->lexer, declared->name, "declare `%.*s` outside the function",
                 SPELLING(declared->name));
    uint32_t first = p->initial_values.count;
    uint64_t filled = ptx_accept(&p->lexer, "=") ? read_initializer(p, declared->type) : 0;
    if (declared->unsized) declared->bytes = filled;
    if (filled > declared->bytes)
        ptx_fail(&p->lexer, declared->name, "`%.*s` has too many values", SPELLING(declared->name));
    uint64_t address = ptx_add_to_image(p, source_name(p, declared->name), declared);
    check_total(p, declared, p->module->image_bytes, MAX_VARIABLE_BYTES);
    for (uint32_t i = first; i < p->initial_values.count; i++)
        p->initial_values.items[i].offset += address - window_of(declared->space);
    return address - generic_base(declared->space);
}

/* The arguments of a call, which are declared .param, live in local memory too. */
static uint64_t declare_in_frame(PtxParser *p, Declaration *declared) {
    if (!p->kernel)
        ptx_fail(&p->lexer, declared->name, "declare `%.*s` inside a function",
                 SPELLING(declared->name));
    declared->space = SPACE_LOCAL;
    uint64_t address = place(&p->local_end, declared);
    check_total(p, declared, p->local_end, MAX_LOCAL_BYTES);
    if (p->kernel->local_bytes < p->local_end) p->kernel->local_bytes = p->local_end;
    return address;
}

void ptx_declare_variables(PtxParser *p) {
    Declaration specifiers = read_specifiers(p);
    do {
        PtxSymbol symbol = {SYMBOL_VARIABLE, .declared = read_declarator(p, specifiers)};
        if (specifiers.space == SPACE_GLOBAL || specifiers.space == SPACE_CONST)
            symbol.value = declare_in_image(p, &symbol.declared);
        else if (specifiers.space != SPACE_SHARED)
            symbol.value = declare_in_frame(p, &symbol.declared);
        ptx_define(p, symbol.declared.name, symbol);
    } while (ptx_accept(&p->lexer, ","));
    ptx_expect(&p->lexer, ";");
}
