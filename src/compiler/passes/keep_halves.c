// The builder widens a tensor before it is padded or viewed, since a CPU should cast each element
// once. A GPU casts with one instruction, is short of bandwidth, and its tensor cores take the
// halves as they are.
#include "compiler/graph/builder.h"
#include "compiler/passes/passes.h"

// Of views and concatenations between a cast and a contraction. Padding takes one for each axis.
enum { MAX_DEPTH = 2 * MAX_RANK };

typedef struct Halved {
    bool tried;
    Node *node;
} Halved;

typedef struct Halver {
    Builder b;
    const int *basic_blocks; // by id
    int basic_block;         // the contraction's
    Halved *concats;         // by id
} Halver;

static Node *halve(Halver *h, Node *wide, int depth);

// A fill with the same value in `dtype`, or NULL.
static Node *halve_fill(Builder *b, const Node *part, DType dtype) {
    Scalar fill;
    if (!node_is_splat(part, &fill))
        return NULL;
    double value = scalar_to_double(part->dtype, fill);
    if (scalar_to_double(dtype, scalar_from_double(dtype, value)) != value)
        return NULL;
    return build_broadcast(b, build_scalar(b, dtype, value), &part->shape);
}

static Node *halve_concat(Halver *h, const Node *concat, int depth) {
    Node **parts = ARENA_NEW(h->b.graph->arena, Node *, concat->operand_count), *model = NULL;
    for (int i = 0; i < concat->operand_count; i++) {
        parts[i] = halve(h, concat->operands[i], depth + 1);
        model = parts[i] ? parts[i] : model;
    }
    for (int i = 0; model && i < concat->operand_count; i++) {
        parts[i] = parts[i] ? parts[i] : halve_fill(&h->b, concat->operands[i], model->dtype);
        if (!parts[i] || parts[i]->dtype != model->dtype)
            return NULL;
    }
    h->b.origin = concat->origin;
    return model ? build_concat(&h->b, concat->operand_count, parts, concat->axis) : NULL;
}

// The f16 or bf16 tensor that `wide` is the cast of, or NULL.
static Node *halve(Halver *h, Node *wide, int depth) {
    if (depth > MAX_DEPTH || wide->schedule || diag_failed(h->b.diag))
        return NULL;
    if (wide->kind == NODE_MAP && wide->op == OP_CAST) {
        DType dtype = wide->operands[0]->dtype;
        return dtype == DTYPE_F16 || dtype == DTYPE_BF16 ? wide->operands[0] : NULL;
    }
    if (wide->kind == NODE_VIEW) {
        Node *source = halve(h, wide->operands[0], depth + 1);
        return source ? build_view(&h->b, source, &wide->shape, &wide->index) : NULL;
    }
    // A new node goes before its first user, which a user in another branch could not count on.
    if (wide->kind != NODE_CONCAT || h->basic_blocks[wide->id] != h->basic_block)
        return NULL;
    Halved *known = &h->concats[wide->id];
    if (!known->tried)
        *known = (Halved){true, halve_concat(h, wide, depth)};
    return known->node;
}

bool pass_keep_halves(Graph *graph, Diag *diag) {
    graph_sort(graph);
    int count = graph->nodes.count;
    Halver h = {.b = builder_new(graph, diag),
                .basic_blocks = graph_outline(graph, graph->arena).basic_block,
                .concats = ARENA_NEW(graph->arena, Halved, count)};
    for (int id = 0; id < count; id++) {
        Node *node = graph->nodes.items[id];
        if (node->kind != NODE_CONTRACT || node->dependence != DEPENDS_ON_RUN)
            continue;
        h.basic_block = h.basic_blocks[id];
        for (int i = 0; i < node->operand_count; i++) {
            h.b.origin = node->origin;
            Node *half = halve(&h, node->operands[i], 0);
            h.b.origin = node->origin;
            Node *cast = half ? build_cast(&h.b, half, node->dtype) : NULL;
            if (diag_failed(diag))
                return false;
            if (cast) {
                cast->on_load = true;
                node->operands[i] = cast;
            }
        }
    }
    graph_sort(graph);
    return true;
}
