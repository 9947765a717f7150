#include <string.h>

#include "compiler/passes/passes.h"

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

typedef struct Parts {
    int count;
    Node **at;
} Parts;

// `latest` has, by node id, the last concatenation that began with that node. `parts` has what each
// concatenation was made of, before it was shortened.
typedef struct Nesting {
    Node **latest;
    Parts *parts;
    const int *basic_block;
} Nesting;

static void nest(Graph *graph, const Nesting *nesting, Node *concat) {
    Node **latest = &nesting->latest[concat->operands[0]->id], *earlier = *latest;
    nesting->parts[concat->id] = (Parts){concat->operand_count, concat->operands};
    *latest = concat;
    if (!earlier || earlier->axis != concat->axis ||
        nesting->basic_block[earlier->id] != nesting->basic_block[concat->id])
        return;
    const Parts *whole = &nesting->parts[earlier->id];
    if (whole->count >= concat->operand_count ||
        memcmp((const void *)whole->at, (const void *)concat->operands,
               (size_t)whole->count * sizeof(Node *)) != 0)
        return;
    concat->operand_count -= whole->count - 1;
    concat->operands =
        (Node **)arena_copy(graph->arena, (const void *)(concat->operands + whole->count - 1),
                            (size_t)concat->operand_count * sizeof(Node *));
    concat->operands[0] = earlier;
}

void pass_simplify(Graph *graph) {
    Nesting nesting = {.latest = ARENA_NEW(graph->arena, Node *, graph->nodes.count),
                       .parts = ARENA_NEW(graph->arena, Parts, graph->nodes.count),
                       .basic_block = graph_outline(graph, graph->arena).basic_block};
    LIST_EACH (each, graph->nodes) {
        Node *node = *each;
        if (node->kind == NODE_CONCAT)
            drop_empty_parts(node);
        if ((node->kind == NODE_CONCAT && node->operand_count == 1) ||
            (node->kind == NODE_VIEW && moves_nothing(node)))
            node->replacement = node->operands[0];
        else if (node->kind == NODE_CONCAT)
            nest(graph, &nesting, node);
    }
    graph_sort(graph);
}
