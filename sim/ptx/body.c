/* Decodes a kernel's statements into flat code: scopes, labels, source places and calls. */
#include "sim/ptx/mnemonic.h"
#include "sim/ptx/parser.h"

static void read_block(PtxParser *p, const uint32_t *return_target);

static SourcePlace read_position(PtxParser *p, uint32_t key[3]) {
    for (int i = 0; i < 3; i++) key[i] = (uint32_t)ptx_integer(&p->lexer, INT32_MAX);
    return (SourcePlace){(int32_t)key[0], (int32_t)key[1], (int32_t)key[1]};
}

/* Code inlined from another file, like a header's, takes the place of its call. */
static void read_location(PtxParser *p) {
    PtxLexer *lexer = &p->lexer;
    uint32_t key[3], caller_key[3], index;
    p->place = read_position(p, key);
    if (ptx_accept(lexer, ",")) {
        ptx_expect(lexer, "function_name");
        if (!ptx_accept(lexer, ".debug_str")) ptx_take(lexer, PTX_TOKEN_NAME, "a label");
        ptx_displacement(lexer);
        ptx_expect(lexer, ",");
        ptx_expect(lexer, "inlined_at");
        SourcePlace caller = read_position(p, caller_key);
        if (table_find(&p->places, caller_key, sizeof caller_key, &index))
            caller = p->place_list.items[index];
        if (caller.file == p->place.file && p->place.line > 0) caller.line = p->place.line;
        p->place = caller;
    }
    if (!p->kernel->file) p->kernel->file = p->place.file;
    table_set(p->cx, &p->places, key, sizeof key, p->place_list.count);
    VEC_PUSH(p->cx, p->place_list, p->place);
}

static void read_label_definition(PtxParser *p) {
    PtxLexer *lexer = &p->lexer;
    const PtxToken *name = lexer->at;
    lexer->at += 2;
    if (ptx_is(lexer->at, ".callprototype") || ptx_is(lexer->at, ".calltargets"))
        ptx_fail(lexer, name, "the simulator cannot run a call through a pointer");
    if (!ptx_accept(lexer, ".branchtargets")) {
        ptx_define(p, name, (PtxSymbol){SYMBOL_LABEL, .value = p->kernel->code.count});
        return;
    }
    size_t count = 1;
    for (const PtxToken *at = lexer->at; at->kind == PTX_TOKEN_NAME && ptx_is(at + 1, ","); at += 2)
        count++;
    uint32_t *targets = NEW_ARRAY(p->cx, uint32_t, count);
    for (size_t i = 0; i < count; i++) {
        ptx_read_label(p, &targets[i]);
        ptx_expect(lexer, i + 1 < count ? "," : ";");
    }
    ptx_define(p, name, (PtxSymbol){SYMBOL_TARGETS, .value = count, .targets = targets});
}

static void append(PtxParser *p, Instruction in) {
    if (++p->instruction_count > FW_SIM_MAX_INSTRUCTIONS)
        ptx_fail(&p->lexer, p->lexer.at, "the limit on instructions, with calls inlined, is %d",
                 FW_SIM_MAX_INSTRUCTIONS);
    VEC_PUSH(p->cx, p->kernel->code, in);
}

/* Ends the statement, and adds it to the kernel. */
static void emit(PtxParser *p, Instruction in) {
    in.text_length = (uint32_t)(p->lexer.at->text - in.text);
    ptx_expect(&p->lexer, ";");
    append(p, in);
}

static Instruction as_branch(Instruction in, const uint32_t *target) {
    in.opcode = PTX_BRANCH;
    in.targets = target;
    in.target_count = 1;
    return in;
}

typedef VEC(const PtxSymbol *) Arguments;

static Arguments read_arguments(PtxParser *p) {
    PtxLexer *lexer = &p->lexer;
    Arguments arguments = {0};
    ptx_expect(lexer, "(");
    while (!ptx_accept(lexer, ")")) {
        if (arguments.count > 0) ptx_expect(lexer, ",");
        const PtxToken *name = ptx_take(lexer, PTX_TOKEN_NAME, "a .param variable");
        const PtxSymbol *symbol = ptx_find(p, name);
        if (!symbol || symbol->declared.space != SPACE_LOCAL)
            ptx_fail(lexer, name, "`%.*s` is not a .param variable", SPELLING(name));
        VEC_PUSH(p->cx, arguments, symbol);
    }
    return arguments;
}

/* Each parameter becomes another name for its argument. */
static void bind(PtxParser *p, const PtxToken *call, Declarations parameters, Arguments arguments) {
    if (parameters.count != arguments.count)
        ptx_fail(&p->lexer, call, "this call does not match `%.*s`", SPELLING(call));
    for (uint32_t i = 0; i < arguments.count; i++)
        ptx_define(p, parameters.items[i].name, *arguments.items[i]);
}

/* Decodes a body whose parameters are declared in p->scope. */
static void read_body(PtxParser *p, PtxFunction *function, const uint32_t *return_target) {
    p->lexer.at = function->body;
    function->being_decoded = true;
    read_block(p, return_target);
    function->being_decoded = false;
    FOR_EACH (use, p->scope->wanted)
        ptx_fail(&p->lexer, use->label, "there is no label `%.*s`", SPELLING(use->label));
}

static PtxScope *new_scope(PtxParser *p, PtxScope *outer) {
    PtxScope *scope = NEW(p->cx, PtxScope);
    scope->outer = outer;
    return scope;
}

static void read_call(PtxParser *p, Instruction in) {
    PtxLexer *lexer = &p->lexer;
    ptx_accept(lexer, ".uni");
    Arguments results = {0}, arguments = {0};
    if (ptx_is(lexer->at, "(")) {
        results = read_arguments(p);
        ptx_expect(lexer, ",");
    }
    const PtxToken *name = ptx_take(lexer, PTX_TOKEN_NAME, "a function");
    if (ptx_accept(lexer, ",")) arguments = read_arguments(p);
    if (ptx_is(name, "__assertfail")) {
        in.opcode = PTX_TRAP;
        emit(p, in);
        return;
    }
    const PtxSymbol *symbol = ptx_find(p, name);
    PtxFunction *callee = symbol ? symbol->function : NULL;
    if (!callee || !callee->body || callee->is_kernel)
        ptx_fail(lexer, name, "`%.*s` is not a function that this module defines", SPELLING(name));
    if (callee->being_decoded)
        ptx_fail(lexer, name, "the simulator cannot run the recursion of `%.*s`", SPELLING(name));
    ptx_count_tokens(lexer, name, callee->body_tokens);

    uint32_t *end = NEW(p->cx, uint32_t);
    in.guard_negated = !in.guard_negated;
    if (in.guard)
        emit(p, as_branch(in, end));
    else
        ptx_expect(lexer, ";");
    const PtxToken *resume = lexer->at;
    PtxScope *caller = p->scope;
    uint64_t local_end = p->local_end;
    p->scope = new_scope(p, &p->top);
    bind(p, name, callee->results, results);
    bind(p, name, callee->parameters, arguments);
    read_body(p, callee, end);
    *end = p->kernel->code.count;
    lexer->at = resume;
    p->scope = caller;
    p->local_end = local_end;
    p->place = in.place;
}

static void read_with_sides(PtxParser *p, const Form *form, Instruction in) {
    Instruction parts[1 + MAX_SIDES] = {in};
    ptx_read_sides(p, form, parts);
    for (unsigned i = 0; i <= parts->sides; i++) {
        parts[i].text_length = (uint32_t)(p->lexer.at->text - in.text);
        append(p, parts[i]);
    }
    ptx_expect(&p->lexer, ";");
}

static void read_instruction(PtxParser *p, const uint32_t *return_target) {
    PtxLexer *lexer = &p->lexer;
    Instruction in = {.text = lexer->at->text, .ptx_line = lexer->at->line, .place = p->place};
    if (ptx_accept(lexer, "@")) in.guard = ptx_read_predicate(p, &in.guard_negated);
    if (ptx_accept(lexer, "call")) {
        read_call(p, in);
        return;
    }
    const PtxToken *name = lexer->at;
    bool returns = return_target && ptx_is(name, "ret");
    const Form *form = ptx_read_mnemonic(lexer, &in);
    p->kernel->has_tmem |= ptx_is(name, "tcgen05");
    if (ptx_count_sides(in.opcode) > 0) {
        read_with_sides(p, form, in);
        return;
    }
    ptx_read_operands(p, form, &in);
    emit(p, returns ? as_branch(in, return_target) : in);
}

static void read_statement(PtxParser *p, const uint32_t *return_target) {
    PtxLexer *lexer = &p->lexer;
    const PtxToken *at = lexer->at;
    if (ptx_is(at, "{")) {
        read_block(p, return_target);
    } else if (ptx_is(at, ".reg")) {
        ptx_declare_registers(p);
    } else if (ptx_space_named(at)) {
        ptx_declare_variables(p);
    } else if (ptx_accept(lexer, ".loc")) {
        read_location(p);
    } else if (ptx_accept(lexer, ".pragma")) {
        ptx_skip_pragma(lexer);
    } else if (at->kind == PTX_TOKEN_NAME && ptx_is(at + 1, ":")) {
        read_label_definition(p);
    } else if (!ptx_accept(lexer, ";")) {
        read_instruction(p, return_target);
    }
}

/* `return_target` is NULL in the kernel's own body, where ret is exit. */
static void read_block(PtxParser *p, const uint32_t *return_target) {
    if (++p->depth > FW_SIM_MAX_NESTING)
        ptx_fail(&p->lexer, p->lexer.at, "the limit on nesting is %d", FW_SIM_MAX_NESTING);
    PtxScope *scope = p->scope = new_scope(p, p->scope);
    ptx_expect(&p->lexer, "{");
    while (!ptx_accept(&p->lexer, "}")) read_statement(p, return_target);
    FOR_EACH (use, scope->wanted) {
        const PtxSymbol *label = ptx_find_in(p, scope, use->label);
        if (label && label->kind == SYMBOL_LABEL)
            *use->target = (uint32_t)label->value;
        else
            VEC_PUSH(p->cx, scope->outer->wanted, *use);
    }
    p->scope = scope->outer;
    p->depth--;
}

void ptx_decode_kernel(PtxParser *p, PtxFunction *function, PtxKernel *kernel) {
    *kernel = (PtxKernel){
        .name = context_string(p->cx, function->name->text, function->name->length),
        .row_count = ROW_FIRST_DECLARED,
        .shared_end = RESERVED_SHARED_BYTES,
        .bounds = function->bounds,
    };
    p->kernel = kernel;
    p->constant_slots = p->shared_addresses = (Table){0};
    p->constants.count = 0;
    p->local_end = 0;
    p->place = (SourcePlace){0};
    p->scope = new_scope(p, &p->top);

    size_t *sizes = NEW_ARRAY(p->cx, size_t, function->parameters.count);
    kernel->parameter_sizes = sizes;
    FOR_EACH (parameter, function->parameters) {
        ptx_declare_kernel_parameter(p, parameter);
        *sizes++ = parameter->bytes;
    }
    read_body(p, function, NULL);
    const PtxToken *brace = p->lexer.at - 1;
    VEC_PUSH(p->cx, kernel->code,
             (Instruction){PTX_EXIT, .text = brace->text, .text_length = brace->length,
                           .ptx_line = brace->line, .place = p->place});

    uint64_t *lanes = context_alloc(p->cx, p->constants.count, sizeof(Row));
    for (size_t i = 0; i < (size_t)p->constants.count * WARP_SIZE; i++)
        lanes[i] = p->constants.items[i / WARP_SIZE];
    kernel->constants = (const Row *)lanes;
}
