// Numbers the values within each run of nodes that no branch or loop cuts.
#include "compiler/passes/passes.h"

// Sharing a map's result makes it stored where it would have been fused, so only a small one is
// worth merging.
static bool may_merge(const Node *node) {
    bool small = shape_is_static(&node->shape) && node_static_count(node) <= MAX_CONTENTS;
    if (node->kind == NODE_CONSTANT || node->kind == NODE_MAP)
        return small && !node->schedule && !node->on_load;
    return (node->kind == NODE_IOTA || node->kind == NODE_VIEW || node->kind == NODE_CONCAT) &&
           !node->schedule;
}

static void add_bytes(Text *key, const void *bytes, size_t count, size_t size) {
    text_append_bytes(key, bytes, count * size);
}

// Expressions are interned, and operands already merged, so both compare by address.
static void describe(Text *key, const Node *node) {
    int detail = node->kind == NODE_MAP      ? (int)node->op
                 : node->kind == NODE_CONCAT ? node->axis
                                             : 0;
    int facts[] = {(int)node->kind, (int)node->dtype, node->shape.rank, detail};
    key->length = 0;
    add_bytes(key, facts, COUNT_OF(facts), sizeof(int));
    add_bytes(key, (const void *)node->shape.at, (size_t)node->shape.rank, sizeof(Expr));
    for (int i = 0; i < node->operand_count; i++)
        add_bytes(key, (const void *)&node->operands[i], 1, sizeof(Node *));
    if (node->kind == NODE_VIEW)
        add_bytes(key, (const void *)node->index.at, (size_t)node->index.rank, sizeof(Expr));
    else if (node->kind == NODE_IOTA)
        add_bytes(key, (const void *)&node->iota, 1, sizeof(Expr));
    else if (node->kind == NODE_CONSTANT)
        add_bytes(key, node->data, (size_t)node_static_count(node),
                  (size_t)dtype_size(node->dtype));
}

void pass_merge_equals(Graph *graph) {
    Table seen = {.arena = graph->arena};
    Text key = {.arena = graph->arena};
    LIST_EACH (each, graph->nodes) {
        Node *node = *each;
        for (int i = 0; i < node->operand_count; i++)
            if (node->operands[i]->replacement)
                node->operands[i] = node->operands[i]->replacement;
        if (node->kind == NODE_CONTROL && node->control->kind != CONTROL_EXTENT)
            seen = (Table){.arena = graph->arena};
        if (!may_merge(node))
            continue;
        describe(&key, node);
        node->replacement = table_get(&seen, key.chars, key.length);
        if (!node->replacement)
            table_put(&seen, key.chars, key.length, node);
    }
    graph_sort(graph);
}
