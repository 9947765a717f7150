// From a parsed program to a graph: the entry and its ports, and the checks on calls.
#include <inttypes.h>
#include <string.h>

#include "compiler/import/text/dialect.h"
#include "compiler/import/text/text.h"

// About a second of evaluating the indices of views.
#define MAX_EVALUATIONS (INT64_C(1) << 28)

static bool is_call(const Operation *op) {
    return strcmp(op->name, "func.call") == 0;
}

// Calls.

static Function *find_callee(Parser *p, const Operation *call) {
    const Attribute *name = attribute_find(p, &call->attributes, "callee", ATTRIBUTE_SYMBOL);
    Function *callee = name ? table_get_string(&p->functions_by_name, name->string) : NULL;
    if (!name)
        lex_fail(&p->lexer, call->at, "'func.call' op requires the attribute 'callee'");
    else if (!callee)
        lex_fail(&p->lexer, name->at, "'func.call' op calls @%s, which is not defined",
                 name->string);
    else if (!operands_have_types(call, &callee->signature.inputs) ||
             !type_lists_equal(&call->results, &callee->signature.results))
        lex_fail(&p->lexer, call->at, "'func.call' op does not have the type of @%s: (%s) -> (%s)",
                 callee->name, type_list_string(p->lexer.arena, &callee->signature.inputs),
                 type_list_string(p->lexer.arena, &callee->signature.results));
    return lex_ok(&p->lexer) ? callee : NULL;
}

// Formulas and names are read again wherever their function is inlined, so they count too.
static int64_t operation_size(const Operation *op) {
    size_t bytes = op->origin_alias ? strlen(op->origin_alias) : 0;
    LIST_EACH (attribute, op->attributes) {
        bytes += strlen((*attribute)->name);
        if ((*attribute)->kind == ATTRIBUTE_STRING || (*attribute)->kind == ATTRIBUTE_SYMBOL)
            bytes += strlen((*attribute)->string);
    }
    return 1 + op->operands.count + op->results.count + (int64_t)(bytes / 16);
}

static void limit_size(Parser *p, int64_t size, const char *at) {
    if (size > MAX_PROGRAM_SIZE)
        lex_refuse(&p->lexer, at,
                   "with its calls inlined, the program has more than the limit of %d operations, "
                   "operands and results",
                   MAX_PROGRAM_SIZE);
}

// Checks the calls in a function, `depth` calls down, and finds its size once they are inlined.
static void measure(Parser *p, Function *function, int depth) {
    Lexer *lexer = &p->lexer;
    if (function->inlined_size)
        return;
    control_match(lexer, function);
    function->visiting = true;
    int64_t size = function->signature.inputs.count;
    for (int i = 0; lex_ok(lexer) && i < function->body.count; i++) {
        Operation *op = function->body.items[i];
        Function *callee = is_call(op) ? find_callee(p, op) : NULL;
        op->callee = callee;
        size += operation_size(op);
        if (callee && callee->visiting) {
            lex_refuse(lexer, op->at, "this call of @%s is recursive, which is not supported",
                       callee->name);
        } else if (callee) {
            if (depth < MAX_TEXT_NESTING)
                measure(p, callee, depth + 1);
            if (depth + callee->call_depth >= MAX_TEXT_NESTING)
                lex_refuse(lexer, op->at, "calls nest deeper than the limit of %d",
                           MAX_TEXT_NESTING);
            if (callee->call_depth >= function->call_depth)
                function->call_depth = callee->call_depth + 1;
            callee->called = true;
            size += callee->inlined_size;
        }
        limit_size(p, size, op->at);
    }
    function->inlined_size = size;
    function->visiting = false;
}

// Ports.

typedef struct Bindings {
    const DimBinding *items;
    int count;
} Bindings;

static const char *port_name(Parser *p, const Attributes *attributes, const char *otherwise) {
    const Attribute *name = attribute_find(p, attributes, "dlc.name", ATTRIBUTE_STRING);
    return name ? name->string : otherwise;
}

static void limit_port_rank(Builder *b, const TensorType *type) {
    if (type->rank > EAVES_MAX_RANK)
        diag_fail(b->diag, EAVES_ERROR_UNSUPPORTED,
                  "an argument or a result has rank %d, above the limit of %d", type->rank,
                  EAVES_MAX_RANK);
}

static Expr dimension_named(Translator *t, const char *name, Bindings bindings) {
    Expr extent = table_get_string(&t->dimensions, name);
    if (extent)
        return extent;
    for (int i = 0; i < bindings.count; i++)
        if (strcmp(bindings.items[i].name, name) == 0)
            extent = build_extent(&t->b, bindings.items[i].value);
    if (extent && (extent->value < 0 || extent->value > EXPR_SYMBOL_MAX))
        diag_fail(t->b.diag, EAVES_ERROR_ARGUMENT,
                  "dimension '%s' is given %" PRId64 ", outside 0 to %" PRId64, name, extent->value,
                  EXPR_SYMBOL_MAX);
    extent = extent ? extent : build_symbol(&t->b, name);
    table_put_string(&t->dimensions, name, (void *)extent);
    return extent;
}

static Node *translate_argument(Translator *t, const char *name, const TensorType *type,
                                const Attributes *attributes, Bindings bindings) {
    const Attribute *dims = attribute_find(t->p, attributes, "dlc.dims", ATTRIBUTE_ARRAY);
    Shape shape = {.rank = type->rank};
    int dynamic = 0, named = 0;
    for (int d = 0; d < shape.rank; d++) {
        if (type->dims[d] != DYNAMIC) {
            shape.at[d] = build_extent(&t->b, type->dims[d]);
            continue;
        }
        const Attribute *given =
            dims && dynamic < dims->items.count ? dims->items.items[dynamic] : NULL;
        bool has_name = given && given->kind == ATTRIBUTE_STRING;
        shape.at[d] = dimension_named(
            t, has_name ? given->string : arena_format(t->p->lexer.arena, "%s_dim%d", name, d),
            bindings);
        dynamic++;
        named += has_name;
    }
    if (dims && (named != dynamic || dims->items.count != dynamic))
        lex_fail(&t->p->lexer, dims->at, "'dlc.dims' must have a string for each '?' of the type");
    t->b.origin = name;
    Node *input = build_input(&t->b, name, type->dtype, &shape);
    const Attribute *value = attribute_find(t->p, attributes, "dlc.value", ATTRIBUTE_DENSE);
    if (value && value->dense.type != type)
        lex_fail(&t->p->lexer, value->at, "'dlc.value' must have the type of its argument");
    if (value && !builder_failed(&t->b))
        t->b.graph->inputs.items[input->input].value = value->dense.data;
    return input;
}

static void check_bindings(Translator *t, Bindings bindings) {
    Text unbound = {.arena = t->p->lexer.arena};
    LIST_EACH (symbol, t->b.graph->symbols)
        text_printf(&unbound, "%s'%s'", unbound.length ? ", " : "; it has ", (*symbol)->name);
    for (int i = 0; i < bindings.count; i++)
        if (!table_get_string(&t->dimensions, bindings.items[i].name))
            diag_fail(t->b.diag, EAVES_ERROR_ARGUMENT, "the model has no dimension '%s'%s",
                      bindings.items[i].name, text_string(&unbound));
}

// Builds a graph whose ports are those of `function`.
static Graph *translate_root(Translator *t, const Function *function, Bindings bindings) {
    Parser *p = t->p;
    Arena *arena = p->lexer.arena;
    const Signature *signature = &function->signature;
    double folding_left = t->b.folding_left;
    t->b = builder_new(graph_new(arena), p->lexer.diag);
    t->b.folding_left = folding_left;
    t->dimensions = t->empties = (Table){.arena = arena};

    Table names = {.arena = arena};
    Node **arguments = ARENA_NEW(arena, Node *, signature->inputs.count);
    for (int i = 0; i < signature->inputs.count; i++) {
        const Attributes *attributes = &function->argument_attributes.items[i];
        const char *name = port_name(p, attributes, function->argument_names.items[i]);
        if (table_get_string(&names, name))
            build_fail(&t->b, "two arguments are called '%s'", name);
        table_put_string(&names, name, t);
        limit_port_rank(&t->b, signature->inputs.items[i]);
        arguments[i] =
            translate_argument(t, name, signature->inputs.items[i], attributes, bindings);
    }
    check_bindings(t, bindings);

    Node **results = body_inline(t, function, arguments);
    for (int i = 0; results && i < signature->results.count; i++) {
        const char *name = arena_format(arena, "output_%d", i);
        if (i < function->result_attributes.count)
            name = port_name(p, &function->result_attributes.items[i], name);
        limit_port_rank(&t->b, signature->results.items[i]);
        build_output(&t->b, name, results[i]);
    }
    body_locate_error(t, function->at, "");
    return t->b.graph;
}

// NULL if there is none, which is an error if one is `needed`.
static const Function *find_entry(Parser *p, const char *name, bool needed) {
    const Function *entry = table_get_string(&p->functions_by_name, name ? name : "main");
    if (entry || (!name && p->functions.count == 1))
        return entry ? entry : p->functions.items[0];
    if (name) {
        Text names = {.arena = p->lexer.arena};
        LIST_EACH (function, p->functions)
            text_printf(&names, "%s@%s", names.length ? ", " : "; it has ", (*function)->name);
        diag_fail(p->lexer.diag, EAVES_ERROR_ARGUMENT, "the program has no function @%s%.500s",
                  name, text_string(&names));
    } else if (needed && p->functions.count) {
        lex_fail(&p->lexer, p->functions.items[1]->at,
                 "there are several functions, so the entry must be called @main, or be chosen "
                 "with --entry");
    } else if (needed) {
        lex_fail(&p->lexer, p->lexer.start, "the program has no function");
    }
    return NULL;
}

bool text_read(Arena *arena, const TextRequest *request, OnnxModel *model, Diag *diag) {
    Parser p = {.lexer = lexer_new(arena, diag, request->file_name, request->bytes, request->size),
                .knows_operation = dialect_knows};
    p.types = p.aliases = p.locations = (Table){.arena = arena};
    p.functions_by_name = p.cases_by_name = p.benchmarks_by_name = (Table){.arena = arena};
    parse_program(&p);
    bool with_cases = request->workloads && p.workloads.cases.count;
    const Function *entry = find_entry(&p, request->entry, !with_cases || request->binding_count);
    LIST_EACH (function, p.functions)
        measure(&p, *function, 0);

    // A function that nothing calls is built even if it is not wanted, to verify it.
    int64_t total_size = 0, allowed = 0;
    Translator t = {.p = &p, .evaluations = MAX_EVALUATIONS};
    builder_limit_folding(&t.b, (double)request->size);
    Graph *entry_graph = NULL;
    for (int i = 0; i < p.functions.count && !diag_failed(diag); i++) {
        const Function *function = p.functions.items[i];
        model->node_count += function->body.count - 1;
        bool wanted = function == entry || (with_cases && function->in_case);
        if (!wanted && function->called)
            continue;
        total_size += function->inlined_size;
        t.builds_left += builder_rebuilding_limit(total_size) - allowed;
        allowed = builder_rebuilding_limit(total_size);
        limit_size(&p, total_size, function->at);
        if (diag_failed(diag))
            break;
        Bindings bindings = {request->bindings, function == entry ? request->binding_count : 0};
        Graph *graph = translate_root(&t, function, bindings);
        if (!wanted || diag_failed(diag))
            continue;
        graph_sort(graph);
        entry_graph = function == entry ? graph : entry_graph;
        LIST_PUSH(arena, p.workloads.functions, (NamedGraph){function->name, graph});
    }
    if (diag_failed(diag))
        return false;
    if (with_cases)
        *request->workloads = p.workloads;
    model->parsed = true;
    model->weight_bytes = p.constant_bytes;
    model->graph = entry_graph;
    return true;
}
