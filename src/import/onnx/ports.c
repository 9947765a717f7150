// A model's inputs and outputs, and the symbolic dimensions that the inputs bring in.
#include <inttypes.h>
#include <string.h>

#include "import/onnx/importer.h"

static const Onnx__TensorType *tensor_type(const Onnx__ValueInfo *info) {
    return info->type ? info->type->tensor_type : NULL;
}

static const Onnx__Shape *declared_shape(const Onnx__ValueInfo *info) {
    return tensor_type(info) ? tensor_type(info)->shape : NULL;
}

static const char *type_name(Arena *arena, const Onnx__Type *type) {
    if (!type)
        return "undefined";
    if (type->tensor_type)
        return wire_type_name(arena, type->tensor_type->elem_type);
    return type->has_sequence_type        ? "sequence"
           : type->has_map_type           ? "map"
           : type->has_optional_type      ? "optional"
           : type->has_sparse_tensor_type ? "sparse tensor"
                                          : "undefined";
}

// NULL also for the placeholders that exporters write, which do not make two dimensions equal.
static const char *declared_name(const Onnx__Dimension *dim) {
    static const char *const placeholders[] = {"", "?", "-1", "None"};
    for (int i = 0; i < COUNT_OF(placeholders); i++)
        if (strcmp(wire_string(dim->dim_param), placeholders[i]) == 0)
            return NULL;
    return dim->dim_param;
}

static void reserve_names(Table *taken, const Onnx__Shape *shape) {
    for (size_t d = 0; shape && d < shape->n_dim; d++)
        if (declared_name(shape->dim[d]))
            table_put_string(taken, shape->dim[d]->dim_param, taken);
}

static const char *fresh_name(Table *taken, const char *port, int axis) {
    const char *name = arena_format(taken->arena, "%s_dim%d", port, axis);
    for (size_t n = taken->count; table_get_string(taken, name); n++)
        name = arena_format(taken->arena, "%s_dim%d_%zu", port, axis, n);
    table_put_string(taken, name, taken);
    return name;
}

static OnnxPort describe(Arena *arena, const Onnx__ValueInfo *info, Table *taken) {
    OnnxPort port = {wire_string(info->name), type_name(arena, info->type), -1, NULL, NULL};
    const Onnx__Shape *shape = declared_shape(info);
    if (!shape)
        return port;
    port.rank = (int)shape->n_dim;
    int64_t *dims = ARENA_NEW(arena, int64_t, port.rank);
    port.dims = dims;
    port.dim_names = ARENA_NEW(arena, const char *, port.rank);
    for (int d = 0; d < port.rank; d++) {
        const Onnx__Dimension *dim = shape->dim[d];
        dims[d] = dim->has_dim_value && dim->dim_value >= 0 ? dim->dim_value : -1;
        if (dims[d] < 0)
            port.dim_names[d] =
                declared_name(dim) ? declared_name(dim) : fresh_name(taken, port.name, d);
    }
    return port;
}

// Initializers that are listed as inputs are constants all the same.
static bool is_initializer(const Importer *importer, const Onnx__ValueInfo *info) {
    const Value *value = table_get_string(&importer->values, wire_string(info->name));
    return value && value->initializer;
}

void ports_describe(Importer *importer) {
    Arena *arena = importer->arena;
    const Onnx__Graph *graph = importer->file->graph;
    Table taken = {.arena = arena};
    for (size_t i = 0; i < graph->n_input; i++)
        reserve_names(&taken, declared_shape(graph->input[i]));
    for (size_t i = 0; i < graph->n_input; i++)
        if (!is_initializer(importer, graph->input[i]))
            LIST_PUSH(arena, importer->model->inputs, describe(arena, graph->input[i], &taken));
    for (size_t i = 0; i < graph->n_output; i++)
        LIST_PUSH(arena, importer->model->outputs, describe(arena, graph->output[i], &taken));
}

bool ports_check_bindings(Importer *importer, const DimBinding *bindings, int count) {
    Table known = {.arena = importer->arena};
    Text names = {.arena = importer->arena};
    LIST_EACH (port, importer->model->inputs) {
        for (int d = 0; d < port->rank; d++) {
            const char *name = port->dim_names[d];
            if (name && !table_get_string(&known, name)) {
                text_printf(&names, "%s'%s'", known.count ? ", " : "", name);
                table_put_string(&known, name, &known);
            }
        }
    }
    for (int i = 0; i < count; i++) {
        if (!table_get_string(&known, bindings[i].name))
            return diag_fail(importer->builder.diag, EAVES_ERROR_ARGUMENT,
                             "the model has no dimension '%s'; it has %s", bindings[i].name,
                             known.count ? text_string(&names) : "no symbolic dimensions");
        if (bindings[i].value < 0 || bindings[i].value > EXPR_SYMBOL_MAX)
            return diag_fail(importer->builder.diag, EAVES_ERROR_ARGUMENT,
                             "dimension '%s' is given %" PRId64 ", outside 0 to %" PRId64,
                             bindings[i].name, bindings[i].value, EXPR_SYMBOL_MAX);
    }
    return true;
}

static bool check_input(Builder *b, const Onnx__ValueInfo *info, const OnnxPort *port,
                        DType *dtype) {
    if (!tensor_type(info))
        return diag_fail(b->diag, EAVES_ERROR_UNSUPPORTED,
                         "its type is %s, and only tensors are supported", port->type);
    if (!wire_dtype(b->graph->arena, tensor_type(info)->elem_type, dtype, b->diag))
        return false;
    if (port->rank < 0)
        return diag_fail(b->diag, EAVES_ERROR_UNSUPPORTED,
                         "the file gives it no shape, and its rank must be known");
    if (port->rank > EAVES_MAX_RANK)
        return diag_fail(b->diag, EAVES_ERROR_UNSUPPORTED, "rank %d is above the limit of %d",
                         port->rank, EAVES_MAX_RANK);
    return true;
}

// `extents` maps each dimension's name to its symbol, or to the constant that it is bound to.
static Node *input_node(Builder *b, const Onnx__ValueInfo *info, const OnnxPort *port,
                        Table *extents) {
    DType dtype = DTYPE_F32;
    if (!check_input(b, info, port, &dtype))
        return b->poison;
    Shape shape = {.rank = port->rank};
    for (int d = 0; d < port->rank; d++) {
        const char *name = port->dim_names[d];
        if (name && !table_get_string(extents, name))
            table_put_string(extents, name, (void *)build_symbol(b, name));
        shape.at[d] = name ? table_get_string(extents, name) : build_extent(b, port->dims[d]);
    }
    return build_input(b, port->name, dtype, &shape);
}

static bool take_port_problem(Importer *importer, const char *kind, const char *name) {
    if (diag_failed(importer->builder.diag))
        diag_context(importer->builder.diag, "%s '%s'", kind, name);
    return problem_take(importer, "", "");
}

void ports_build_inputs(Importer *importer, const DimBinding *bindings, int count) {
    Builder *b = &importer->builder;
    const Onnx__Graph *graph = importer->file->graph;
    Table extents = {.arena = importer->arena};
    for (int i = 0; i < count; i++)
        table_put_string(&extents, bindings[i].name, (void *)build_extent(b, bindings[i].value));

    const OnnxPort *next = importer->model->inputs.items;
    for (size_t i = 0; i < graph->n_input; i++) {
        if (is_initializer(importer, graph->input[i]))
            continue;
        const OnnxPort *port = next++;
        if (table_get_string(&importer->values, port->name)) {
            problem_add(importer, EAVES_ERROR_MODEL, "input '%s' is defined twice", port->name);
            continue;
        }
        b->origin = port->name;
        Node *node = input_node(b, graph->input[i], port, &extents);
        Value *value = ARENA_NEW(importer->arena, Value, 1);
        value->name = port->name;
        value->node = take_port_problem(importer, "input", port->name) ? NULL : node;
        table_put_string(&importer->values, port->name, value);
    }
}

void ports_build_outputs(Importer *importer) {
    Builder *b = &importer->builder;
    const Onnx__Graph *graph = importer->file->graph;
    if (!graph->n_output)
        problem_add(importer, EAVES_ERROR_MODEL, "the model has no outputs");
    for (size_t i = 0; i < graph->n_output; i++) {
        const OnnxPort *port = &importer->model->outputs.items[i];
        const Value *value = table_get_string(&importer->values, port->name);
        if (value && !value->node)
            continue;
        b->origin = port->name;
        const char *type = value ? dtype_info(value->node->dtype)->name : NULL;
        // The declared shape is only a hint: exporters often leave the one that they traced.
        if (!value)
            build_fail(b, "nothing defines it");
        else if (strcmp(port->type, "undefined") != 0 && strcmp(port->type, type) != 0)
            build_fail(b, "it is declared as %s, and computed as %s", port->type, type);
        else
            build_output(b, port->name, value->node);
        take_port_problem(importer, "output", port->name);
    }
}
