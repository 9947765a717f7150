// The model's own functions. Each call is expanded in place, and its nodes are named CALL/NODE.
#include <string.h>

#include "base/integer.h"
#include "compiler/import/onnx/importer.h"

static const char *function_key(Arena *arena, const char *domain, const char *name,
                                const char *overload) {
    const char *qualified = qualified_name(arena, domain, wire_string(name));
    return arena_format(arena, "%zu %s:%s", strlen(qualified), qualified, wire_string(overload));
}

void functions_list(Importer *importer) {
    for (size_t i = 0; i < importer->file->n_functions; i++) {
        const Onnx__Function *message = importer->file->functions[i];
        const char *key =
            function_key(importer->arena, message->domain, message->name, message->overload);
        Function *function = ARENA_NEW(importer->arena, Function, 1);
        function->message = message;
        importer->model->weight_bytes +=
            stored_bytes(&(Onnx__Graph){.n_node = message->n_node, .node = message->node});
        table_put_string(&importer->functions, key, function);
    }
}

Function *function_called(const Importer *importer, const Onnx__Node *node) {
    if (!importer->functions.count)
        return NULL;
    return table_get_string(&importer->functions, function_key(importer->arena, node->domain,
                                                               node->op_type, node->overload));
}

// Measuring.

static void include(Expansion *size, Expansion more) {
    size->nodes = lesser(size->nodes + more.nodes, MAX_NODES + 1);
    size->levels = (int)greater(size->levels, more.levels);
}

// Names and lists are read again at each expansion, so a node counts once more for every so many
// bytes of them.
enum { BYTES_PER_NODE = 1024, BYTES_PER_ITEM = 16 };

static size_t name_bytes(const char *name) {
    return BYTES_PER_ITEM + strlen(wire_string(name));
}

static size_t list_bytes(char *const *names, size_t count) {
    size_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += name_bytes(names[i]);
    return bytes;
}

static size_t subgraph_bytes(const Subgraph *subgraph) {
    const Onnx__Graph *graph = subgraph->graph;
    size_t bytes =
        list_bytes((char *const *)subgraph->inputs.items, (size_t)subgraph->inputs.count) +
        list_bytes((char *const *)subgraph->outputs.items, (size_t)subgraph->outputs.count);
    for (size_t i = 0; i < graph->n_initializer; i++)
        bytes += name_bytes(graph->initializer[i]->name);
    return bytes;
}

static Expansion weigh(size_t bytes) {
    return (Expansion){.nodes = (int64_t)(bytes / BYTES_PER_NODE)};
}

static Expansion measure_node(Importer *importer, const Onnx__Node *node, int depth);

// Of a function's or a subgraph's nodes, which lie at `depth`.
static Expansion measure_nodes(Importer *importer, Onnx__Node *const *nodes, size_t count,
                               int depth) {
    Expansion size = {0};
    for (size_t i = 0; i < count && depth <= MAX_NESTING; i++)
        include(&size, measure_node(importer, nodes[i], depth));
    size.levels++;
    return size;
}

static Expansion measure_node(Importer *importer, const Onnx__Node *node, int depth) {
    Expansion size = {.nodes = 1};
    if (diag_failed(importer->builder.diag))
        return size;
    size_t bytes = name_bytes(node->name) + name_bytes(node->op_type) + name_bytes(node->domain) +
                   list_bytes(node->input, node->n_input) +
                   list_bytes(node->output, node->n_output);
    for (size_t i = 0; i < node->n_attribute; i++) {
        const Onnx__Attribute *attribute = node->attribute[i];
        bytes += name_bytes(attribute->name) + attribute->n_ints + attribute->n_floats;
        const Subgraph *subgraph = subgraph_of(importer, attribute, depth + 1);
        if (!subgraph)
            continue;
        bytes += subgraph_bytes(subgraph);
        include(&size,
                measure_nodes(importer, subgraph->graph->node, subgraph->graph->n_node, depth + 1));
    }
    include(&size, weigh(bytes));
    Function *function = function_called(importer, node);
    if (!function)
        return size;
    const Onnx__Function *message = function->message;
    if (function->open)
        build_fail(&importer->builder, "the function '%s' calls itself",
                   wire_string(message->name));
    else if (!function->size.levels) {
        function->open = true;
        function->size = measure_nodes(importer, message->node, message->n_node, depth + 1);
        include(&function->size, weigh(list_bytes(message->input, message->n_input)));
        function->open = false;
    }
    include(&size, function->size);
    return size;
}

bool function_check_expansion(Importer *importer, const Onnx__Node *node, int64_t *total) {
    Diag *diag = importer->builder.diag;
    Expansion size = measure_node(importer, node, 0);
    *total += size.nodes;
    if (size.levels > MAX_NESTING)
        scan_refuse_nesting(diag);
    if (*total > MAX_NODES)
        diag_fail(diag, EAVES_ERROR_UNSUPPORTED,
                  "with its functions and subgraphs expanded, the model has more than %d nodes",
                  MAX_NODES);
    return !diag_failed(diag);
}

// Expanding.

static const Onnx__Attribute *named(Onnx__Attribute *const *attributes, size_t count,
                                    const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(wire_string(attributes[i]->name), name) == 0)
            return attributes[i];
    return NULL;
}

// NULL if neither the call nor the function's defaults give it.
static Onnx__Attribute *bind(const Scope *scope, const Onnx__Attribute *reference) {
    Builder *b = &scope->importer->builder;
    const char *name = reference->ref_attr_name;
    if (!scope->function) {
        build_fail(b, "it refers to the attribute '%s' of a function, and is in none", name);
        return NULL;
    }
    const Onnx__Function *function = scope->function->message;
    const Onnx__Attribute *given =
        named(scope->caller->attribute, scope->caller->n_attribute, name);
    given = given ? given : named(function->attribute_proto, function->n_attribute_proto, name);
    if (!given)
        return NULL;
    if (given->has_g)
        diag_fail(b->diag, EAVES_ERROR_UNSUPPORTED,
                  "a graph is not supported as the attribute of a function ('%s')", name);
    Onnx__Attribute *bound = arena_copy(scope->importer->arena, given, sizeof *given);
    bound->name = reference->name;
    return bound;
}

const Onnx__Node *function_bind_attributes(const Scope *scope, const Onnx__Node *node) {
    bool refers = false;
    for (size_t i = 0; i < node->n_attribute; i++)
        refers = refers || *wire_string(node->attribute[i]->ref_attr_name);
    if (!refers)
        return node;
    Onnx__Node *bound = arena_copy(scope->importer->arena, node, sizeof *node);
    bound->attribute = ARENA_NEW(scope->importer->arena, Onnx__Attribute *, node->n_attribute);
    bound->n_attribute = 0;
    for (size_t i = 0; i < node->n_attribute; i++) {
        Onnx__Attribute *attribute = node->attribute[i];
        if (*wire_string(attribute->ref_attr_name))
            attribute = bind(scope, attribute);
        if (attribute)
            bound->attribute[bound->n_attribute++] = attribute;
    }
    return bound;
}

void function_expand(Call *c, const Function *function) {
    const Onnx__Function *message = function->message;
    Arena *arena = c->b->graph->arena;
    if (c->node->n_input > message->n_input || c->node->n_output > message->n_output) {
        build_fail(c->b, "it has %d inputs and %d outputs, and its function has %zu and %zu",
                   c->input_count, c->output_count, message->n_input, message->n_output);
        return;
    }
    Scope scope = scope_below(c->scope);
    scope.function = function;
    scope.caller = c->node;
    scope.prefix = scope.place = scope_path(arena, arena_format(arena, "%s/", c->b->origin));
    for (int i = 0; i < (int)message->n_input; i++) {
        const Value *given = i < c->input_count ? scope_find(c->scope, c->node->input[i]) : NULL;
        scope_define(&scope, (Value){.name = message->input[i],
                                     .omitted = !given || given->omitted,
                                     .node = given ? given->node : NULL});
    }
    const char **wanted = ARENA_NEW(arena, const char *, c->output_count);
    for (int i = 0; i < c->output_count; i++)
        wanted[i] = c->needed[i] ? message->output[i] : "";
    scope_run(&scope, message->node, message->n_node, wanted, c->output_count);
    for (int i = 0; i < c->output_count; i++)
        if (c->needed[i])
            c->out[i] = scope_result(&scope, wanted[i], "function");
}
