// The walk over a model: names, the order of the nodes, and a call of each node's operator.
#include <inttypes.h>
#include <string.h>

#include "import/onnx/importer.h"
#include "import/onnx/operator.h"

enum { MAX_NODES = 1 << 20 };

typedef enum StepState { STEP_DEAD, STEP_NEEDED, STEP_OPEN, STEP_DONE } StepState;

// One of the model's nodes.
typedef struct Step {
    const Onnx__Node *node;
    const char *name, *op;
    StepState state;
    size_t next_input; // the first whose producer has not been visited
} Step;

typedef LIST(Step *) StepStack;

// NULL for an omitted operand, whose name is empty, and for an undefined one.
static Value *find_value(const Importer *importer, const char *name) {
    return *name ? table_get_string(&importer->values, name) : NULL;
}

static void define(Importer *importer, Value value) {
    if (!*value.name)
        return;
    if (find_value(importer, value.name)) {
        build_fail(&importer->builder, "'%s' is defined twice", value.name);
        problem_take(importer, value.producer ? value.producer->name : "",
                     value.producer ? value.producer->op : "");
        return;
    }
    table_put_string(&importer->values, value.name,
                     arena_copy(importer->arena, &value, sizeof value));
}

static bool is_standard_domain(const char *domain) {
    return !*wire_string(domain) || strcmp(domain, "ai.onnx") == 0;
}

static int64_t stored_bytes(const Onnx__Tensor *t) {
    return (int64_t)(t->raw_data.len + 4 * (t->n_float_data + t->n_int32_data) +
                     8 * (t->n_int64_data + t->n_uint64_data + t->n_double_data));
}

static void describe_model(const Onnx__Model *file, OnnxModel *model, Arena *arena) {
    const Onnx__Graph *graph = file->graph;
    const char *version = wire_string(file->producer_version);
    model->parsed = true;
    model->producer = arena_format(arena, "%s%s%s", wire_string(file->producer_name),
                                   *version ? " " : "", version);
    model->node_count = (int)graph->n_node;
    for (size_t i = 0; i < file->n_opset_import; i++)
        if (is_standard_domain(file->opset_import[i]->domain))
            model->opset = file->opset_import[i]->version;
    for (size_t i = 0; i < graph->n_initializer; i++)
        model->weight_bytes += stored_bytes(graph->initializer[i]);
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t j = 0; j < graph->node[i]->n_attribute; j++)
            if (graph->node[i]->attribute[j]->t)
                model->weight_bytes += stored_bytes(graph->node[i]->attribute[j]->t);
}

static bool check_limits(Importer *importer) {
    const OnnxModel *model = importer->model;
    if (!importer->file->n_opset_import)
        problem_add(importer, EAVES_ERROR_MODEL,
                    "the model declares no opset; the file may be truncated");
    else if (model->opset && (model->opset < OLDEST_OPSET || model->opset > NEWEST_OPSET))
        problem_add(importer, EAVES_ERROR_UNSUPPORTED,
                    "the model uses opset %" PRId64 ", and opsets %d to %d are supported; "
                    "onnx.version_converter can convert it",
                    model->opset, OLDEST_OPSET, NEWEST_OPSET);
    else if (model->node_count > MAX_NODES)
        problem_add(importer, EAVES_ERROR_UNSUPPORTED,
                    "the model has %d nodes, above the limit of %d", model->node_count, MAX_NODES);
    else
        return true;
    return false;
}

static void define_initializers(Importer *importer) {
    const Onnx__Graph *graph = importer->file->graph;
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const Onnx__Tensor *tensor = graph->initializer[i];
        define(importer, (Value){.name = wire_string(tensor->name), .initializer = tensor});
    }
    for (size_t i = 0; i < graph->n_sparse_initializer; i++) {
        const Onnx__Tensor *tensor = graph->sparse_initializer[i]->values;
        if (tensor)
            define(
                importer,
                (Value){.name = wire_string(tensor->name), .initializer = tensor, .sparse = true});
    }
}

static Step *define_steps(Importer *importer) {
    Step *steps = ARENA_NEW(importer->arena, Step, importer->model->node_count);
    for (int i = 0; i < importer->model->node_count; i++) {
        const Onnx__Node *node = importer->file->graph->node[i];
        Step *step = &steps[i];
        *step = (Step){.node = node, .name = node->name, .op = wire_string(node->op_type)};
        if (!*wire_string(node->name))
            step->name = arena_format(importer->arena, "%s_%d", step->op, i);
        if (!is_standard_domain(node->domain))
            step->op = arena_format(importer->arena, "%s.%s", node->domain, step->op);
        for (size_t j = 0; j < node->n_output; j++)
            define(importer, (Value){.name = node->output[j], .producer = step});
    }
    return steps;
}

static void need(Importer *importer, StepStack *stack, const char *name) {
    Value *value = find_value(importer, name);
    if (!value)
        return;
    value->needed = true;
    if (value->producer && value->producer->state == STEP_DEAD) {
        value->producer->state = STEP_NEEDED;
        LIST_PUSH(importer->arena, *stack, value->producer);
    }
}

// What no output needs is never looked at, so it cannot stop a model from compiling.
static void mark_needed(Importer *importer) {
    StepStack stack = {0};
    LIST_EACH (port, importer->model->outputs)
        need(importer, &stack, port->name);
    while (stack.count) {
        const Onnx__Node *node = stack.items[--stack.count]->node;
        for (size_t i = 0; i < node->n_input; i++)
            need(importer, &stack, node->input[i]);
    }
}

// Initializers that fail for one reason, as all do in a model with external data, are one problem.
typedef struct Refusal {
    const char *first, *reason;
    eaves_status status;
    int count;
} Refusal;

static void build_initializers(Importer *importer) {
    Arena *arena = importer->arena;
    Builder *b = &importer->builder;
    const Onnx__Graph *graph = importer->file->graph;
    Table by_reason = {.arena = arena};
    LIST(Refusal *) refusals = {0};
    for (size_t i = 0; i < graph->n_initializer + graph->n_sparse_initializer; i++) {
        const Onnx__Tensor *tensor =
            i < graph->n_initializer ? graph->initializer[i]
                                     : graph->sparse_initializer[i - graph->n_initializer]->values;
        Value *value = tensor ? find_value(importer, wire_string(tensor->name)) : NULL;
        if (!value || !value->needed || value->initializer != tensor)
            continue;
        b->origin = value->name;
        if (value->sparse)
            diag_fail(b->diag, EAVES_ERROR_UNSUPPORTED, "sparse tensors are not supported");
        Node *node = wire_constant(b, tensor);
        if (!diag_failed(b->diag)) {
            value->node = node;
            continue;
        }
        Refusal *refusal = table_get_string(&by_reason, diag_message(b->diag));
        if (!refusal) {
            refusal = ARENA_NEW(arena, Refusal, 1);
            *refusal = (Refusal){value->name, arena_format(arena, "%s", diag_message(b->diag)),
                                 b->diag->status, 0};
            table_put_string(&by_reason, refusal->reason, refusal);
            LIST_PUSH(arena, refusals, refusal);
        }
        refusal->count++;
        diag_clear(b->diag);
    }
    for (int i = 0; i < refusals.count; i++) {
        const Refusal *refusal = refusals.items[i];
        const char *others =
            refusal->count > 1 ? arena_format(arena, " and %d more", refusal->count - 1) : "";
        problem_add(importer, refusal->status, "initializer '%s'%s: %s", refusal->first, others,
                    refusal->reason);
    }
}

// Operators and the model's own functions, by name.
typedef struct Catalog {
    Table operators, functions;
} Catalog;

static Catalog catalog_new(const Importer *importer) {
    Catalog catalog = {operator_table(importer->arena), {.arena = importer->arena}};
    for (size_t i = 0; i < importer->file->n_functions; i++) {
        Onnx__Function *function = importer->file->functions[i];
        const char *name = wire_string(function->name);
        if (!is_standard_domain(function->domain))
            name = arena_format(importer->arena, "%s.%s", function->domain, name);
        table_put_string(&catalog.functions, name, function);
    }
    return catalog;
}

static const Operator *find_operator(Importer *importer, const Catalog *catalog, const Step *step) {
    Diag *diag = importer->builder.diag;
    const Operator *row = table_get_string(&catalog->operators, step->op);
    if (table_get_string(&catalog->functions, step->op))
        diag_fail(diag, EAVES_ERROR_UNSUPPORTED,
                  "functions are not supported; onnx.inliner can inline them");
    else if (!is_standard_domain(step->node->domain))
        diag_fail(diag, EAVES_ERROR_UNSUPPORTED,
                  "unsupported operator: only the standard domain is supported");
    else if (!row)
        diag_fail(diag, EAVES_ERROR_UNSUPPORTED, "unsupported operator");
    else if (!importer->model->opset)
        diag_fail(diag, EAVES_ERROR_MODEL, "the model declares no opset for the standard domain");
    else if (importer->model->opset < row->since)
        diag_fail(diag, EAVES_ERROR_MODEL, "it needs opset %d, and the model declares %" PRId64,
                  row->since, importer->model->opset);
    else
        return row;
    return NULL;
}

// False if an operand is missing. One that has failed before is not reported again.
static bool gather_operands(Importer *importer, const Onnx__Node *node, Call *call) {
    bool whole = true;
    for (int i = 0; i < call->input_count; i++) {
        const Value *value = find_value(importer, node->input[i]);
        if (!*node->input[i])
            continue;
        if (!value)
            build_fail(call->b, "nothing defines its input '%s'", node->input[i]);
        else if (value->producer && value->producer->state == STEP_OPEN)
            build_fail(call->b, "its input '%s' depends on it: the graph has a cycle", value->name);
        call->in[i] = value ? value->node : NULL;
        whole = whole && call->in[i];
    }
    for (int i = 0; i < call->output_count; i++) {
        const Value *value = find_value(importer, node->output[i]);
        call->needed[i] = value && value->needed;
    }
    return whole;
}

static void run_step(Importer *importer, const Catalog *catalog, const Step *step) {
    importer->builder.origin = step->name;
    const Operator *row = find_operator(importer, catalog, step);
    if (!row) {
        problem_take(importer, step->name, step->op);
        return;
    }
    Call call = call_new(&importer->builder, row, step->node, (int)importer->model->opset);
    if (gather_operands(importer, step->node, &call))
        call_run(&call);
    if (problem_take(importer, step->name, step->op))
        return;
    for (int i = 0; i < call.output_count; i++) {
        Value *value = find_value(importer, step->node->output[i]);
        if (value && value->producer == step)
            value->node = call.out[i];
    }
}

// In the file's order, except that a node's producers come first wherever the file has them.
static void run_steps(Importer *importer, Step *steps) {
    Catalog catalog = catalog_new(importer);
    StepStack stack = {0};
    for (int i = 0; i < importer->model->node_count; i++) {
        if (steps[i].state == STEP_NEEDED)
            LIST_PUSH(importer->arena, stack, &steps[i]);
        while (stack.count) {
            Step *step = stack.items[stack.count - 1];
            step->state = STEP_OPEN;
            if (step->next_input < step->node->n_input) {
                const Value *value = find_value(importer, step->node->input[step->next_input++]);
                if (value && value->producer && value->producer->state == STEP_NEEDED)
                    LIST_PUSH(importer->arena, stack, value->producer);
                continue;
            }
            run_step(importer, &catalog, step);
            step->state = STEP_DONE;
            stack.count--;
        }
    }
}

bool onnx_import(Arena *arena, const void *bytes, size_t size, const DimBinding *bindings,
                 int binding_count, OnnxModel *model, Diag *diag) {
    const Onnx__Model *file = wire_read_model(arena, bytes, size, diag);
    if (!file)
        return false;
    Graph *graph = graph_new(arena);
    Importer importer = {.arena = arena,
                         .file = file,
                         .model = model,
                         .builder = builder_new(graph, diag),
                         .values = {.arena = arena}};
    describe_model(file, model, arena);
    define_initializers(&importer);
    ports_describe(&importer);
    if (!ports_check_bindings(&importer, bindings, binding_count))
        return false;
    if (check_limits(&importer)) {
        ports_build_inputs(&importer, bindings, binding_count);
        Step *steps = define_steps(&importer);
        mark_needed(&importer);
        build_initializers(&importer);
        run_steps(&importer, steps);
        ports_build_outputs(&importer);
    }
    if (!problems_report(&importer))
        return false;
    graph_sort(graph);
    model->graph = graph;
    return true;
}
