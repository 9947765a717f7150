#include "passes/passes.h"

static bool moves_nothing(const Node *view) {
    Index axes = shape_axes(&view->shape);
    return shape_equal(&view->shape, &view->operands[0]->shape) && shape_equal(&view->index, &axes);
}

// Keeps one part if all are empty.
static void drop_empty_parts(Node *concat) {
    int kept = 0;
    for (int i = 0; i < concat->operand_count; i++)
        if (!expr_equals_int(concat->operands[i]->shape.at[concat->axis], 0))
            concat->operands[kept++] = concat->operands[i];
    concat->operand_count = kept ? kept : 1;
}

void pass_simplify(Graph *graph) {
    LIST_EACH (each, graph->nodes) {
        Node *node = *each;
        if (node->kind == NODE_CONCAT)
            drop_empty_parts(node);
        if ((node->kind == NODE_CONCAT && node->operand_count == 1) ||
            (node->kind == NODE_VIEW && moves_nothing(node)))
            node->replacement = node->operands[0];
    }
    graph_sort(graph);
}
