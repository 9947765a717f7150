#include "graph/graph.h"

// Each function gives the rule that is broken, or NULL.

static bool belongs(const Graph *graph, const Node *node) {
    return node->id >= 0 && node->id < graph->nodes.count && graph->nodes.items[node->id] == node;
}

// Whether the only index variables in `e` are the axes of `shape`.
static bool is_written_in(Expr e, const Shape *shape) {
    if (!e->has_index)
        return true;
    if (e->kind == EXPR_INDEX)
        return e->value < shape->rank && e->a == shape->at[e->value];
    if (e->kind != EXPR_SUM)
        return is_written_in(e->a, shape) && is_written_in(e->b, shape);
    for (int i = 0; i < e->term_count; i++)
        if (!is_written_in(e->terms[i].factor, shape))
            return false;
    return true;
}

static const char *verify_index(const Node *node, const Index *index) {
    if (node->operands[0]->dtype != node->dtype)
        return "its type is not its source's";
    if (index->rank != node->operands[0]->shape.rank)
        return "its index does not have the rank of its source";
    for (int d = 0; d < index->rank; d++)
        if (!is_written_in(index->at[d], &node->shape))
            return "its index uses a variable that is not one of its axes";
    return NULL;
}

static const char *verify_map(const Node *node) {
    const OpInfo *info = op_info(node->op);
    DType from = node->operands[node->operand_count - 1]->dtype;
    for (int i = 0; i < node->operand_count; i++) {
        if (!shape_equal(&node->operands[i]->shape, &node->shape))
            return "an operand has another shape";
        if (node->operands[i]->dtype != (node->op == OP_SELECT && i == 0 ? DTYPE_BOOL : from))
            return "an operand has the wrong type";
    }
    if (!op_takes(node->op, from))
        return "its operation does not take that type";
    if ((info->gives == GIVES_SAME && node->dtype != from) ||
        (info->gives == GIVES_BOOL && node->dtype != DTYPE_BOOL) ||
        (node->op == OP_BITCAST && dtype_size(node->dtype) != dtype_size(from)))
        return "its operation does not give that type";
    return NULL;
}

static const char *verify_concat(const Graph *graph, const Node *node) {
    if (node->axis < 0 || node->axis >= node->shape.rank)
        return "its axis is out of range";
    Expr total = expr_const(graph->pool, 0);
    for (int i = 0; i < node->operand_count; i++) {
        Shape shape = node->operands[i]->shape;
        shape.at[node->axis] = node->shape.at[node->axis];
        if (!shape_equal(&shape, &node->shape) || node->operands[i]->dtype != node->dtype)
            return "a part has another shape or type";
        total = expr_add(total, node->operands[i]->shape.at[node->axis]);
    }
    return total == node->shape.at[node->axis] ? NULL : "its parts do not add up to its extent";
}

static const char *verify_reduction(const Node *node) {
    const Reduction *reduction = &node->reduction;
    const Node *first = node->operands[0];
    const Node *last = node->operands[node->operand_count - 1];
    Shape kept = first->shape;
    kept.rank -= reduction->axes;
    if (reduction->axes < 0 || !shape_equal(&kept, &node->shape) ||
        !shape_equal(&first->shape, &last->shape))
        return "an operand's shape is not its own followed by the reduced axes";
    if (first->dtype != node->dtype || last->dtype != node->dtype)
        return "an operand has another type";
    if (!op_reduces(reduction->op) || !op_takes(reduction->op, node->dtype) ||
        (node->kind == NODE_CONTRACT && reduction->op != OP_ADD))
        return "it cannot reduce with that operation";
    if (reduction->fused && (node->kind != NODE_CONTRACT || !dtype_is_float(node->dtype)))
        return "only a float contraction can be fused";
    if (reduction->cut < 0 ||
        (reduction->order != ORDER_CHAIN && (reduction->cut || reduction->window)))
        return "a cut or a window needs a chain";
    return NULL;
}

static const char *verify_gather(const Node *node) {
    for (int i = 1; i < node->operand_count; i++)
        if (node->operands[i]->dtype != DTYPE_I64 ||
            !shape_equal(&node->operands[i]->shape, &node->shape))
            return "its positions are not i64 tensors of its shape";
    for (int d = 0; d < node->operands[0]->shape.rank; d++)
        if (node->gather.picked[d] < 0 || node->gather.picked[d] >= node->operand_count)
            return "it picks with an operand that it lacks";
    return verify_index(node, &node->gather.index);
}

static const char *verify_scan(const Node *node) {
    if (!shape_equal(&node->operands[0]->shape, &node->shape) ||
        node->operands[0]->dtype != node->dtype)
        return "its operand has another shape or type";
    if (!op_reduces(node->scan.op) || !op_takes(node->scan.op, node->dtype))
        return "it cannot reduce with that operation";
    return node->scan.axis < 0 || node->scan.axis >= node->shape.rank ? "its axis is out of range"
                                                                      : NULL;
}

static bool has_right_operand_count(const Node *node) {
    switch (node->kind) {
    case NODE_INPUT:
    case NODE_CONSTANT:
    case NODE_IOTA: return node->operand_count == 0;
    case NODE_VIEW:
    case NODE_REDUCE:
    case NODE_SCAN: return node->operand_count == 1;
    case NODE_CONTRACT: return node->operand_count == 2;
    case NODE_MAP: return node->operand_count == op_info(node->op)->arity;
    case NODE_CONCAT:
    case NODE_GATHER: return node->operand_count >= 1;
    }
    return false;
}

static const char *verify_common(const Graph *graph, const Node *node) {
    if (node->replacement)
        return "its replacement was never applied";
    if (!has_right_operand_count(node))
        return "it has the wrong number of operands";
    for (int d = 0; d < node->shape.rank; d++)
        if (node->shape.at[d]->has_index || node->shape.at[d]->high < 0)
            return "an extent is negative, or uses an index";
    bool needs_run = node->kind == NODE_INPUT || node_has_symbol(node);
    for (int i = 0; i < node->operand_count; i++) {
        if (!belongs(graph, node->operands[i]) || node->operands[i]->id >= node->id)
            return "an operand does not come before it in the graph";
        needs_run |= node->operands[i]->dependence == DEPENDS_ON_RUN;
    }
    if (needs_run && node->dependence != DEPENDS_ON_RUN && !node_has_constant_contents(node))
        return "it depends on the run, and is not marked so";
    return NULL;
}

static const char *verify_kind(const Graph *graph, const Node *node) {
    switch (node->kind) {
    case NODE_INPUT:
        if (node->input < 0 || node->input >= graph->inputs.count ||
            graph->inputs.items[node->input].node != node)
            return "it is not the input that it names";
        return NULL;
    case NODE_CONSTANT:
        return node->data && shape_is_static(&node->shape) ? NULL
                                                           : "it lacks data or a static shape";
    case NODE_IOTA:
        if (node->dtype != DTYPE_I64 || !is_written_in(node->iota, &node->shape))
            return "it is not an i64 expression of its axes";
        return NULL;
    case NODE_MAP: return verify_map(node);
    case NODE_VIEW: return verify_index(node, &node->index);
    case NODE_CONCAT: return verify_concat(graph, node);
    case NODE_REDUCE:
    case NODE_CONTRACT: return verify_reduction(node);
    case NODE_GATHER: return verify_gather(node);
    case NODE_SCAN: return verify_scan(node);
    }
    return "its kind is unknown";
}

static const char *verify_ports(const Graph *graph) {
    for (int i = 0; i < graph->inputs.count; i++)
        if (!belongs(graph, graph->inputs.items[i].node))
            return "an input is not among its nodes";
    for (int i = 0; i < graph->outputs.count; i++)
        if (!belongs(graph, graph->outputs.items[i].node))
            return "an output is not among its nodes";
    return NULL;
}

bool graph_verify(const Graph *graph, Diag *diag) {
    for (int i = 0; i < graph->nodes.count; i++) {
        const Node *node = graph->nodes.items[i];
        const char *fault = node->id == i ? verify_common(graph, node) : "its id is not its place";
        if (!fault)
            fault = verify_kind(graph, node);
        if (fault)
            return diag_fail(diag, EAVES_ERROR_INTERNAL, "graph node %%%d (%s) is malformed: %s", i,
                             node->origin, fault);
    }
    const char *fault = verify_ports(graph);
    return !fault || diag_fail(diag, EAVES_ERROR_INTERNAL, "the graph is malformed: %s", fault);
}
