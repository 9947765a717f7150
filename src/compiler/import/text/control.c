// Branches, loops, and extents that are read during the run.
//
// The operations between a `dlc.if`, `dlc.else` or `dlc.loop` and its partner are a block. They
// stand in line, since the format has no regions, and the builder decides when and how often to
// build them.
#include <string.h>

#include "compiler/import/text/dialect.h"

static bool is_named(const Operation *op, const char *name) {
    return strcmp(op->name, name) == 0;
}

bool control_opens(const Operation *op) {
    return is_named(op, "dlc.if") || is_named(op, "dlc.loop");
}

// Structure.

typedef struct Matcher {
    Lexer *lexer;
    LIST(Operation *) open;
    const Operation **ended_by; // by value: what closed its block, or NULL
} Matcher;

static void close_block(Matcher *m, Operation *op, int position) {
    Operation *opener = m->open.count ? m->open.items[--m->open.count] : NULL;
    bool is_else = is_named(op, "dlc.else");
    if (!opener || is_else != is_named(opener, "dlc.if")) {
        lex_fail(m->lexer, op->at, "'%s' op must follow the block of a %s", op->name,
                 is_else ? "'dlc.if'" : "'dlc.else' or a 'dlc.loop'");
        return;
    }
    opener->partner = position;
    for (int value = opener->first_result; value < op->first_result; value++)
        m->ended_by[value] = m->ended_by[value] ? m->ended_by[value] : op;
}

void control_match(Lexer *lexer, const Function *function) {
    Matcher m = {lexer, {0}, ARENA_NEW(lexer->arena, const Operation *, function->value_count)};
    for (int i = 0; i < function->body.count && lex_ok(lexer); i++) {
        Operation *op = function->body.items[i];
        LIST_EACH (operand, op->operands)
            if (m.ended_by[operand->number])
                lex_fail(lexer, op->at, "'%s' op uses a value of the block that ended at %s",
                         op->name, m.ended_by[operand->number]->place);
        bool is_else = is_named(op, "dlc.else");
        if ((is_else || is_named(op, "dlc.if")) && op->results.count)
            lex_fail(lexer, op->at, "'%s' op has no results; its 'dlc.end' has them", op->name);
        if (is_else || is_named(op, "dlc.end"))
            close_block(&m, op, i);
        if (is_else || control_opens(op))
            LIST_PUSH(lexer->arena, m.open, op);
        if (m.open.count > MAX_TEXT_NESTING)
            lex_refuse(lexer, op->at, "blocks nest deeper than the limit of %d", MAX_TEXT_NESTING);
    }
    if (m.open.count) {
        const Operation *op = m.open.items[m.open.count - 1];
        lex_fail(lexer, op->at, "'%s' op has no '%s'", op->name,
                 is_named(op, "dlc.if") ? "dlc.else" : "dlc.end");
    }
}

// Names of extents.

static void define_name(Site *site, const Attribute *name, Expr extent) {
    Translator *t = site->t;
    if (!name || builder_failed(site->b))
        return;
    if (table_get_string(&t->dimensions, name->string)) {
        build_fail(site->b, "defines the dimension '%s', which already exists", name->string);
        site->blamed = name->at;
        return;
    }
    table_put_string(&t->dimensions, name->string, (void *)extent);
    LIST_PUSH(site->b->graph->arena, t->names, name->string);
}

void control_forget_names(Translator *t, int kept) {
    while (t->names.count > kept)
        table_put_string(&t->dimensions, t->names.items[--t->names.count], NULL);
}

Node *control_extent(Site *site) {
    Node *x = site->in[0];
    const Attribute *name = site_required(site, "name", ATTRIBUTE_STRING);
    if (!site_attribute(site, "axis", ATTRIBUTE_INTEGER)) {
        if (x->shape.rank)
            build_fail(site->b, "requires a scalar, or else the attribute 'axis'");
        define_name(site, name, build_read_extent(site->b, x));
        return NULL;
    }
    int axis = site_integer_within(site, "axis", 0, x->shape.rank - 1);
    define_name(site, name, x->shape.at[axis]);
    return NULL;
}

// Blocks.

static const Operation *partner_of(const Site *site, const Operation *op) {
    return site->frame->function->body.items[op->partner];
}

// Builds the operations from `first` up to the partner of `opener`, and opens that one.
static Site build_block(const Site *site, const Operation *opener, int first, int names) {
    Translator *t = site->t;
    if (++t->block_depth > MAX_TEXT_NESTING)
        diag_fail(t->b.diag, EAVES_ERROR_UNSUPPORTED,
                  "nests deeper than the limit of %d, with calls inlined", MAX_TEXT_NESTING);
    body_build(t, site->frame, first, opener->partner);
    t->block_depth--;
    control_forget_names(t, names);
    return site_open(t, site->frame, opener->partner);
}

static bool has_operands(Site *site, int count) {
    if (site->op->operands.count != count)
        build_fail(site->b, "requires %d operand%s, but has %d", count, count == 1 ? "" : "s",
                   site->op->operands.count);
    return !builder_failed(site->b);
}

// The graph holds a condition as an i64, which is what the printer shows.
static Node *as_condition(Builder *b, Node *x) {
    if (x->shape.rank || (x->dtype != DTYPE_BOOL && x->dtype != DTYPE_I64))
        return build_fail(b, "requires its condition to be a tensor<i1> or a tensor<i64>");
    bool widened = x->kind == NODE_MAP && x->op == OP_CAST && x->operands[0]->dtype == DTYPE_BOOL;
    return widened ? x->operands[0] : build_cast(b, x, DTYPE_BOOL);
}

// Makes `values` the results of `op`.
static void give_results(Site *site, const Operation *op, Node *const *values) {
    for (int i = 0; i < op->results.count; i++)
        site->frame->values[op->first_result + i] =
            dialect_conform(site->b, values[i], op->results.items[i], "a result");
}

static const char *build_branch(Builder *b, void *state, bool taken, bool certain, Node **results) {
    (void)certain;
    const Site *site = state;
    const Operation *otherwise = partner_of(site, site->op);
    const TypeList *types = &partner_of(site, otherwise)->results;
    Site end = build_block(site, taken ? site->op : otherwise,
                           1 + (taken ? site->position : site->op->partner), site->t->names.count);
    for (int i = 0; has_operands(&end, types->count) && i < types->count; i++)
        results[i] = dialect_conform(b, end.in[i], types->items[i], "a result");
    site_close(&end);
    return NULL;
}

static int translate_if(Site *site) {
    Builder *b = site->b;
    const Operation *otherwise = partner_of(site, site->op), *end = partner_of(site, otherwise);
    const Attribute *formula = site_attribute(site, "condition", ATTRIBUTE_STRING);
    if (!has_operands(site, !formula))
        return otherwise->partner;
    Node *condition =
        formula ? build_binary(b, OP_LT, build_scalar(b, DTYPE_I64, 0),
                               build_iota(b, &(Shape){0}, site_formula(site, formula, NULL)))
                : as_condition(b, site->in[0]);
    Node **results = ARENA_NEW(b->graph->arena, Node *, end->results.count);
    build_if(b, condition, build_branch, site, end->results.count, results);
    give_results(site, end, results);
    return otherwise->partner;
}

typedef struct Iteration {
    Site *site;
    const Attribute *counter;
    bool conditional;
    int schedules; // those written before the loop, since its block may be built again
} Iteration;

static Node *build_iteration(Builder *b, void *state, Expr counter, Node **carried,
                             Node **stacked) {
    const Iteration *iteration = state;
    Site *site = iteration->site;
    const TypeList *types = &site->op->results;
    int names = site->t->names.count, count = partner_of(site, site->op)->results.count;
    b->graph->schedules.count = iteration->schedules;
    define_name(site, iteration->counter, counter);
    give_results(site, site->op, carried);
    if (builder_failed(b))
        return NULL;
    Site end = build_block(site, site->op, site->position + 1, names);
    Node *go_on = NULL;
    if (has_operands(&end, iteration->conditional + count)) {
        Node **given = end.in + iteration->conditional;
        go_on = iteration->conditional ? as_condition(b, end.in[0]) : NULL;
        for (int i = 0; i < types->count; i++)
            carried[i] = dialect_conform(b, given[i], types->items[i], "a carried value");
        for (int i = types->count; i < count; i++)
            stacked[i - types->count] = given[i];
    }
    site_close(&end);
    return go_on;
}

static int translate_loop(Site *site) {
    Builder *b = site->b;
    const Operation *op = site->op, *end = partner_of(site, op);
    const Attribute *trips = site_attribute(site, "trips", ATTRIBUTE_STRING);
    Iteration iteration = {site, site_attribute(site, "counter", ATTRIBUTE_STRING),
                           site_attribute(site, "conditional", ATTRIBUTE_UNIT) != NULL,
                           b->graph->schedules.count};
    int carried = op->results.count;
    if (!trips && !iteration.conditional)
        build_fail(b, "would never end: it requires 'trips' or 'conditional'");
    if (end->results.count < carried)
        build_fail(b, "requires its 'dlc.end' to have a result for each of its own");
    if (!has_operands(site, iteration.conditional + carried))
        return op->partner;
    Node **values = ARENA_NEW(b->graph->arena, Node *, end->results.count);
    for (int i = 0; i < carried; i++)
        values[i] = dialect_conform(b, site->in[iteration.conditional + i], op->results.items[i],
                                    "a carried value");
    Loop loop = {.trips = trips ? site_formula(site, trips, NULL) : NULL,
                 .condition = iteration.conditional ? as_condition(b, site->in[0]) : NULL,
                 .body = build_iteration,
                 .state = &iteration,
                 .carried_count = carried,
                 .stacked_count = end->results.count - carried,
                 .carried = values,
                 .stacked = values + carried};
    if (builder_failed(b))
        return op->partner;
    build_loop(b, &loop);
    if (!builder_failed(b)) {
        Site last = site_open(site->t, site->frame, op->partner);
        give_results(&last, end, values);
        site_close(&last);
    }
    return op->partner;
}

int control_build(Site *site) {
    return is_named(site->op, "dlc.if") ? translate_if(site) : translate_loop(site);
}
