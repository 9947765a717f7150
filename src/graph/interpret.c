// The order of evaluation, the lifetimes of values, and the floating-point state. The arithmetic is
// in evaluate.c.
#include "graph/interpret.h"

#include <assert.h>
#include <fenv.h>
#include <inttypes.h>
#include <math.h>

#include "graph/evaluate.h"

typedef struct Run {
    Arena arena; // everything that a run allocates, so that the graph's arena does not grow
    Diag *diag;
    Graph *graph;         // to run all of a graph
    const Node *constant; // or to find one node's value
    const int64_t *symbols;
    const void *const *inputs;
    void *const *outputs;
    Table values;        // by node
    LIST(Value *) order; // operands before their users
    LIST(Value *) stack;
    double work;
} Run;

// A node's data, if it needs no computing.
static const void *ready_data(Run *run, const Node *node) {
    if (node->kind == NODE_CONSTANT)
        return node->data;
    if (node->kind == NODE_INPUT && run->inputs)
        return run->inputs[node->input] ? run->inputs[node->input] : "";
    // A whole run takes none of the builder's conclusions on trust.
    if (!run->constant)
        return NULL;
    if (node->known_data || !node_has_constant_contents(node))
        return node->known_data;
    int64_t count = node_static_count(node);
    Scalar *data = ARENA_NEW(&run->arena, Scalar, count);
    for (int64_t i = 0; i < count; i++)
        scalar_store(node->dtype, data, i, (Scalar){.i = node->contents[i]->value});
    return data;
}

static Value *find_value(const Run *run, const Node *node) {
    return table_get(&run->values, (const void *)&node, sizeof(const Node *));
}

static Value *new_value(Run *run, const Node *node) {
    Value *value = ARENA_NEW(&run->arena, Value, 1);
    value->node = node;
    value->data = ready_data(run, node);
    value->operands = ARENA_NEW(&run->arena, Value *, value->data ? 0 : node->operand_count);
    table_put(&run->values, (const void *)&node, sizeof(const Node *), value);
    LIST_PUSH(&run->arena, run->stack, value);
    return value;
}

// Adds to the order whatever `root` needs, and then `root`, which is kept to the end of the run.
static Value *plan(Run *run, const Node *root) {
    Value *result = find_value(run, root);
    if (!result)
        result = new_value(run, root);
    result->users++;
    while (run->stack.count > 0) {
        Value *value = run->stack.items[run->stack.count - 1];
        if (value->data || value->operand_count == value->node->operand_count) {
            LIST_PUSH(&run->arena, run->order, value);
            run->stack.count--;
            continue;
        }
        const Node *node = value->node->operands[value->operand_count];
        Value *operand = find_value(run, node);
        if (!operand)
            operand = new_value(run, node);
        operand->users++;
        value->operands[value->operand_count++] = operand;
    }
    return result;
}

static bool measure(Run *run, Value *value) {
    const Node *node = value->node;
    double span = 1;
    for (int d = 0; d < node->shape.rank; d++) {
        value->extents[d] = expr_evaluate(node->shape.at[d], run->symbols, NULL);
        span *= value->extents[d] ? (double)(uint64_t)value->extents[d] : 1;
    }
    if (span <= MAX_VIEW_ELEMENTS) {
        value->count = value_count(value, 0, node->shape.rank);
        if (node->kind == NODE_VIEW || value->count <= MAX_TENSOR_BYTES / dtype_size(node->dtype))
            return true;
    }
    return diag_fail(run->diag, EAVES_ERROR_MEMORY,
                     "%s: with these inputs, a tensor would be larger than the limit of %d GiB",
                     node->origin, (int)(MAX_TENSOR_BYTES >> 30));
}

// Notes that a user has finished with the value. A view keeps its source alive.
static void release(Run *run, Value *value) {
    while (--value->users == 0) {
        if (value->block)
            arena_release_block(&run->arena, value->block);
        if (value->data)
            return;
        value = value->operands[0];
    }
}

// Computes the planned values, except for `skipped`, which the caller stores itself.
static bool compute(Run *run, const Evaluator *evaluator, const Value *skipped) {
    LIST_EACH (each, run->order) {
        Value *value = *each;
        if (!measure(run, value))
            return false;
        if (value->data || value->node->kind == NODE_VIEW || value == skipped)
            continue;
        size_t size = (size_t)value->count * (size_t)dtype_size(value->node->dtype);
        value->block = arena_alloc_block(&run->arena, size);
        if (!evaluate_value(evaluator, value, value->block))
            return false;
        value->data = value->block;
        for (int i = 0; i < value->operand_count; i++)
            release(run, value->operands[i]);
    }
    return true;
}

static bool run_checks(Run *run) {
    LIST_EACH (check, run->graph->checks) {
        int64_t left = expr_evaluate(check->left, run->symbols, NULL);
        int64_t right = expr_evaluate(check->right, run->symbols, NULL);
        if (check->equal ? left != right : left > right)
            return diag_fail(run->diag, EAVES_ERROR_ARGUMENT,
                             "%s%s%s, but they are %" PRId64 " and %" PRId64, check->origin,
                             *check->origin ? ": " : "", check->message, left, right);
    }
    return true;
}

static bool run_graph(void *state) {
    Run *run = state;
    Evaluator evaluator = {&run->arena, run->symbols, run->diag};
    if (!run_checks(run))
        return false;
    LIST_EACH (output, run->graph->outputs)
        plan(run, output->node);
    if (!compute(run, &evaluator, NULL))
        return false;
    for (int i = 0; i < run->graph->outputs.count; i++) {
        const Value *value = find_value(run, run->graph->outputs.items[i].node);
        if (!evaluate_value(&evaluator, value, run->outputs[i]))
            return false;
    }
    return true;
}

static bool run_constant(void *state) {
    Run *run = state;
    Evaluator evaluator = {&run->arena, NULL, run->diag};
    const Value *value = plan(run, run->constant);
    return compute(run, &evaluator, value) && evaluate_value(&evaluator, value, run->outputs[0]);
}

static bool count_work(void *state) {
    Run *run = state;
    run->work = (double)node_static_count(run->constant);
    plan(run, run->constant);
    LIST_EACH (each, run->order) {
        const Node *node = (*each)->node;
        if ((*each)->data || node->kind == NODE_VIEW)
            continue;
        bool reduces = node->kind == NODE_REDUCE || node->kind == NODE_CONTRACT;
        run->work += (double)node_static_count(node);
        run->work += reduces ? (double)node_static_count(node->operands[0]) : 0;
    }
    return true;
}

// The default environment rounds to nearest, keeps subnormals and traps on nothing.
static bool run_isolated(Run *run, bool (*work)(void *state)) {
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    run->values.arena = &run->arena;
    bool ok = arena_guard(&run->arena, run->diag, work, run);
    arena_free(&run->arena);
    fesetenv(&callers);
    return ok;
}

bool interpret_graph(Graph *graph, const int64_t *symbols, const void *const *inputs,
                     void *const *outputs, Diag *diag) {
    Run run = {
        .diag = diag, .graph = graph, .symbols = symbols, .inputs = inputs, .outputs = outputs};
    return run_isolated(&run, run_graph);
}

void *interpret_constant(Graph *graph, const Node *node, Diag *diag) {
    assert(node->dependence != DEPENDS_ON_RUN);
    int64_t count = node_static_count(node);
    if (count > MAX_TENSOR_BYTES / dtype_size(node->dtype)) {
        diag_fail(diag, EAVES_ERROR_MEMORY, "%s: the constant is too large to store", node->origin);
        return NULL;
    }
    void *data = arena_alloc_block(graph->arena, (size_t)count * (size_t)dtype_size(node->dtype));
    Run run = {.diag = diag, .constant = node, .outputs = &data};
    if (run_isolated(&run, run_constant))
        return data;
    arena_release_block(graph->arena, data);
    // No input has a part in it, so an index out of range is the model's fault.
    if (diag->status == EAVES_ERROR_ARGUMENT)
        diag->status = EAVES_ERROR_MODEL;
    return NULL;
}

double interpret_constant_work(const Node *node, Diag *diag) {
    assert(node->dependence != DEPENDS_ON_RUN);
    Run run = {.diag = diag, .constant = node};
    return run_isolated(&run, count_work) ? run.work : INFINITY;
}
