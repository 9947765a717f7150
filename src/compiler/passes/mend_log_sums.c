#include "compiler/graph/builder.h"
#include "compiler/passes/passes.h"

static bool is_map(const Node *node, Op op) {
    return node->kind == NODE_MAP && node->op == op;
}

static bool sums_exponentials(const Node *node) {
    return node->kind == NODE_REDUCE && node->reduction.op == OP_ADD &&
           node->reduction.kind == CONTRACTION_NONE &&
           is_map(node_under_views(node->operands[0]), OP_EXP);
}

// `source`, seen through the views that make `seen` of its own source.
static Node *viewed_like(Builder *b, Node *source, const Node *seen) {
    Index position = shape_axes(&seen->shape);
    if (node_source(seen, &position) == seen)
        return source;
    return build_view(b, source, &seen->shape, &position);
}

// `terms` stand in for the exponentials that the logarithm's operand sums.
static Node *summed_like(Builder *b, Node *terms, const Node *operand) {
    const Node *sum = node_under_views(operand);
    AxisSet axes = ((1U << sum->reduction.axes) - 1) << sum->shape.rank;
    terms = viewed_like(b, terms, sum->operands[0]);
    return viewed_like(b, build_reduce(b, OP_ADD, terms, axes, false), operand);
}

static Node *mended_logarithm(Builder *b, const Node *operand) {
    Node *terms = node_under_views(node_under_views(operand)->operands[0]);
    Node *zero = build_scalar(b, terms->dtype, 0);
    Node *is_one = build_binary_scalar(b, OP_EQ, terms, 1);
    Node *ones = summed_like(b, build_cast(b, is_one, terms->dtype), operand);
    Node *rest = summed_like(b, build_ternary(b, OP_SELECT, is_one, zero, terms), operand);
    Node *sum = build_binary(b, OP_ADD, ones, rest);
    Node *lost = build_binary(b, OP_SUB, rest, build_binary(b, OP_SUB, sum, ones));
    Node *plain = build_unary(b, OP_LOG, sum);
    Node *mended = build_binary(b, OP_ADD, plain, build_binary(b, OP_DIV, lost, sum));
    return build_ternary(b, OP_SELECT, build_binary(b, OP_LT, rest, ones), mended, plain);
}

bool pass_mend_log_sums(Graph *graph, MathMode math, Diag *diag) {
    graph_sort(graph);
    if (math == MATH_STRICT)
        return true;
    Builder b = builder_new(graph, diag);
    int count = graph->nodes.count;
    for (int i = 0; i < count; i++) {
        Node *node = graph->nodes.items[i];
        if (!is_map(node, OP_LOG) || !sums_exponentials(node_under_views(node->operands[0])))
            continue;
        b.origin = node->origin;
        node->replacement = mended_logarithm(&b, node->operands[0]);
        node->replacement->schedule = node->schedule;
    }
    if (diag_failed(diag))
        return false;
    graph_sort(graph);
    return true;
}
