// Visits the nodes in order and rewrites each in place, so a node's operands are already folded
// when its turn comes, and data that only folded nodes used can be released at once.
#include <math.h>

#include "compiler/graph/builder.h"
#include "compiler/graph/interpret.h"
#include "compiler/passes/passes.h"

// What folding may cost, for `bytes` of data folded from: a node for its operands' data, and the
// whole pass for the model's. The factor on size lets 8-bit weights become the i32 of an integer
// product, which packing narrows again, or f32 for a GPU.
typedef struct Budget {
    double bytes, work;
} Budget;

static Budget node_budget(double bytes) {
    return (Budget){4 * bytes + 0x1p20, 16 * bytes + 0x1p25};
}

static Budget pass_budget(double bytes) {
    return (Budget){12 * bytes + 0x1p26, 128 * bytes + 0x1p26};
}

typedef struct Slot {
    int users;
    void *block; // the node's data, if this pass made it
} Slot;

typedef struct Folder {
    Builder builder;
    LIST(Slot) slots; // by id
    LIST(Node *) unused;
    Budget left;
} Folder;

static Slot *slot_of(Folder *f, const Node *node) {
    while (f->slots.count <= node->id)
        LIST_PUSH(f->builder.graph->arena, f->slots, (Slot){0});
    return &f->slots.items[node->id];
}

static double size_in_bytes(const Node *node) {
    return (double)node_static_count(node) * dtype_size(node->dtype);
}

// Takes `node` off its operands' users, and frees whatever that leaves unused.
static void release_operands(Folder *f, Node *node) {
    Arena *arena = f->builder.graph->arena;
    LIST_PUSH(arena, f->unused, node);
    while (f->unused.count > 0) {
        const Node *user = f->unused.items[--f->unused.count];
        for (int i = 0; i < user->operand_count; i++) {
            Node *operand = user->operands[i];
            Slot *slot = slot_of(f, operand);
            if (--slot->users != 0)
                continue;
            if (slot->block) {
                arena_release_block(arena, slot->block);
                f->left.bytes += size_in_bytes(operand);
            }
            LIST_PUSH(arena, f->unused, operand);
        }
    }
}

// Makes `node` a copy of `other`, a new node of the same value that reads only new nodes.
static void become(Folder *f, Node *node, const Node *other) {
    if (diag_failed(f->builder.diag))
        return;
    release_operands(f, node);
    int id = node->id;
    *node = *other;
    node->id = id;
}

// A new constant with the value of `node`, or the poison.
static Node *evaluate(Folder *f, const Node *node) {
    Builder *b = &f->builder;
    const void *data = diag_failed(b->diag) ? NULL : interpret_constant(b->graph, node, b->diag);
    return build_constant(b, node->dtype, &node->shape, data);
}

static void become_constant(Folder *f, Node *node) {
    become(f, node, evaluate(f, node));
    if (node->kind == NODE_CONSTANT)
        slot_of(f, node)->block = (void *)node->data;
}

// Whether every operand can be read without the run: a constant, an iota, or a view of one.
static bool operands_are_ready(const Node *node) {
    for (int i = 0; i < node->operand_count; i++) {
        const Node *source = node_under_views(node->operands[i]);
        if (source->kind != NODE_CONSTANT && source->kind != NODE_IOTA)
            return false;
    }
    return node->dependence != DEPENDS_ON_RUN;
}

// Takes the cost of evaluating `node` from the budget, if it can be afforded.
static bool afford(Folder *f, const Node *node) {
    double stored = 0;
    for (int i = 0; i < node->operand_count; i++) {
        const Node *source = node_under_views(node->operands[i]);
        stored += source->kind == NODE_CONSTANT ? size_in_bytes(source) : 0;
    }
    Budget own = node_budget(stored);
    double bytes = size_in_bytes(node);
    double work = interpret_constant_work(node, f->builder.diag).computing;
    if (bytes > fmin(own.bytes, f->left.bytes) || work > fmin(own.work, f->left.work))
        return false;
    f->left.bytes -= bytes;
    f->left.work -= work;
    return true;
}

// Whether all of a map's operands are broadcast along one same axis.
static bool repeats_itself(const Node *map) {
    AxisSet repeated = node_varying_axes(map);
    for (int i = 0; i < map->operand_count; i++)
        repeated &= ~node_varying_axes(map->operands[i]);
    return repeated != 0;
}

// map(broadcast(a), broadcast(b))  =>  broadcast(map(a, b)), if the small map can be folded.
static void fold_before_broadcast(Folder *f, Node *map) {
    Builder *b = &f->builder;
    Node **operands = ARENA_NEW(b->graph->arena, Node *, map->operand_count);
    for (int i = 0; i < map->operand_count; i++) {
        if (map->operands[i]->operands[0]->dependence == DEPENDS_ON_RUN)
            return;
        operands[i] = build_unbroadcast(b, map->operands[i]);
        if (operands[i]->dependence == DEPENDS_ON_RUN)
            return;
    }
    Node small = *map;
    small.operands = operands;
    small.shape.rank = 0;
    small.contents = NULL;
    small.known_data = NULL;
    small.dependence = DEPENDS_ON_EXTENTS;
    for (int i = 0; i < map->operand_count; i++)
        small.shape = build_broadcast_shape(b, &small.shape, &operands[i]->shape);
    for (int i = 0; i < map->operand_count; i++)
        operands[i] = build_broadcast(b, operands[i], &small.shape);
    if (!diag_failed(b->diag) && operands_are_ready(&small) && afford(f, &small))
        become(f, map, build_broadcast(b, evaluate(f, &small), &map->shape));
}

static void become_iotas(Folder *f, Node *node) {
    Builder *b = &f->builder;
    int count = (int)node_static_count(node);
    Node *values = count == 1 ? build_iota(b, &node->shape, node->contents[0])
                              : build_ints(b, count, node->contents);
    values = build_cast(b, values, node->dtype);
    become(f, node,
           shape_equal(&values->shape, &node->shape) ? values
                                                     : build_reshape(b, values, &node->shape));
}

static void fold_node(Folder *f, Node *node) {
    f->builder.origin = node->origin;
    if (node->kind == NODE_INPUT || node->on_load || node_under_views(node)->kind == NODE_CONSTANT)
        return;
    if (node_has_constant_contents(node)) {
        become_constant(f, node);
    } else if (node->kind == NODE_IOTA) {
        return;
    } else if (node->contents) {
        become_iotas(f, node);
    } else if (node->kind == NODE_MAP && repeats_itself(node)) {
        fold_before_broadcast(f, node);
    } else if (node->kind != NODE_VIEW && operands_are_ready(node) && afford(f, node)) {
        become_constant(f, node);
    }
}

bool pass_fold_constants(Graph *graph, Diag *diag) {
    graph_sort(graph);
    Folder f = {.builder = builder_new(graph, diag)};
    LIST_EACH (each, graph->nodes) {
        const Node *node = *each;
        for (int i = 0; i < node->operand_count; i++)
            slot_of(&f, node->operands[i])->users++;
    }
    LIST_EACH (output, graph->outputs)
        slot_of(&f, output->node)->users++;
    f.left = pass_budget(graph_constant_bytes(graph));

    int count = graph->nodes.count;
    for (int i = 0; i < count && !diag_failed(diag); i++)
        fold_node(&f, graph->nodes.items[i]);
    graph_sort(graph);
    return !diag_failed(diag);
}
