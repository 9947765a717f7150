// A front end rounds the f16 or bf16 result of each node with a cast that it marks as optional, and
// widens the operands of the next. Between the two there may be nodes that only move elements, such
// as views and variables. This pass finds the paths from one to the other, and makes them f32.
#include "compiler/graph/builder_cast.h"
#include "compiler/passes/passes.h"

// What is known of a narrow node or variable.
enum {
    UNROUNDED = 1, // it has elements from an optional rounding
    WIDENED = 2,   // its elements go into arithmetic
    OUTPUT = 4,    // they go to an output of the model
    PRODUCT = 8,   // they go into a contraction. Also said of the f32 nodes on the way.
};

typedef struct Flow {
    Builder b;
    bool round_products;
    unsigned *nodes, *variables; // by id, and by number
    bool changed;
} Flow;

static bool is_half(DType dtype) {
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16;
}

static bool is_widening(const Node *node) {
    return node->kind == NODE_MAP && node->op == OP_CAST && is_half(node->operands[0]->dtype);
}

static bool only_moves(const Node *node) {
    return node->kind == NODE_VIEW || node->kind == NODE_CONCAT || node->kind == NODE_GATHER ||
           (node->kind == NODE_SCATTER && !node->scatter.combines) ||
           (node->kind == NODE_MAP && node->op == OP_SELECT);
}

// A concatenation that the model gives out, such as a cache of keys, is kept in its own type alone.
// So its elements are the same now as when they are fed back.
static bool passes_on(const Flow *f, const Node *node) {
    return is_half(node->dtype) && only_moves(node) &&
           !(node->kind == NODE_CONCAT && (f->nodes[node->id] & OUTPUT));
}

static bool stays_wide(unsigned facts) {
    return (facts & UNROUNDED) && (facts & WIDENED);
}

static void learn(Flow *f, unsigned *known, unsigned facts) {
    f->changed |= (facts & ~*known) != 0;
    *known |= facts;
}

static unsigned *assigned(const Flow *f, const Node *assignment, int i) {
    return &f->variables[assignment->control->variables.items[i]->number];
}

static bool is_assignment(const Node *node) {
    return node->kind == NODE_CONTROL && node->control->kind == CONTROL_ASSIGN;
}

// What a node's use of operand `i` tells of that operand.
static unsigned demand(const Flow *f, const Node *node, int i) {
    unsigned own = f->nodes[node->id];
    if (is_assignment(node))
        return *assigned(f, node, i);
    if (node->kind == NODE_CONTRACT)
        return PRODUCT;
    if (is_widening(node))
        return WIDENED | (own & PRODUCT);
    if (!is_half(node->dtype))
        return node->kind == NODE_VIEW || node->kind == NODE_CONCAT ? own & PRODUCT : 0;
    return passes_on(f, node) ? own : only_moves(node) ? own & OUTPUT : 0;
}

// Spreads the facts in `wanted` from users to operands. A loop takes several sweeps.
static void sweep_back(Flow *f, unsigned wanted) {
    const Graph *graph = f->b.graph;
    do {
        f->changed = false;
        for (int id = graph->nodes.count - 1; id >= 0; id--) {
            const Node *node = graph->nodes.items[id];
            if (node->kind == NODE_VARIABLE && is_half(node->dtype))
                learn(f, &f->variables[node->variable->number], f->nodes[id] & wanted);
            for (int i = 0; i < node->operand_count; i++)
                learn(f, &f->nodes[node->operands[i]->id], demand(f, node, i) & wanted);
        }
    } while (f->changed);
}

static void sweep_forward(Flow *f) {
    do {
        f->changed = false;
        LIST_EACH (each, f->b.graph->nodes) {
            const Node *node = *each;
            unsigned *own = &f->nodes[node->id];
            if (node->optional_rounding && !(f->round_products && (*own & PRODUCT)))
                learn(f, own, UNROUNDED);
            // Then a part of a wide tensor is rounded as it is copied, and not the whole
            // beforehand.
            if (node->kind == NODE_VIEW && stays_wide(f->nodes[node->operands[0]->id]))
                learn(f, own, WIDENED);
            if (node->kind == NODE_VARIABLE)
                learn(f, own, f->variables[node->variable->number] & (UNROUNDED | WIDENED));
            for (int i = 0; i < node->operand_count; i++)
                if (is_assignment(node) || passes_on(f, node))
                    learn(f, is_assignment(node) ? assigned(f, node, i) : own,
                          f->nodes[node->operands[i]->id] & UNROUNDED);
        }
    } while (f->changed);
}

// `operand`, whose type was `narrow` before this pass, for a user that takes it wide or not.
static Node *converted(Flow *f, Node *operand, DType narrow, bool wide) {
    if (wide && operand->optional_rounding && (f->nodes[operand->id] & UNROUNDED))
        return operand->operands[0];
    return wide ? builder_widen_source(&f->b, operand) : build_cast(&f->b, operand, narrow);
}

// `dtypes` has each node's type before this pass.
static void rewrite(Flow *f, Node *node, const DType *dtypes) {
    bool wide = stays_wide(f->nodes[node->id]) && !node->optional_rounding;
    f->b.origin = node->origin;
    if (node->kind == NODE_MAP && node->op == OP_CAST && is_half(dtypes[node->operands[0]->id])) {
        if (f->nodes[node->operands[0]->id] & UNROUNDED)
            node->replacement = converted(f, node->operands[0], DTYPE_F32, true);
        return;
    }
    for (int i = 0; i < node->operand_count; i++) {
        DType dtype = dtypes[node->operands[i]->id];
        if (is_half(dtype))
            node->operands[i] =
                converted(f, node->operands[i], dtype,
                          is_assignment(node) ? stays_wide(*assigned(f, node, i)) : wide);
    }
    if (wide) {
        node->dtype = DTYPE_F32;
        node->known_data = NULL;
    }
}

bool pass_keep_wide(Graph *graph, MathMode math, bool round_products, Diag *diag) {
    graph_sort(graph);
    if (math == MATH_STRICT)
        return true;
    int count = graph->nodes.count;
    Flow f = {.b = builder_new(graph, diag),
              .round_products = round_products,
              .nodes = ARENA_NEW(graph->arena, unsigned, count),
              .variables = ARENA_NEW(graph->arena, unsigned, graph->variables.count)};
    LIST_EACH (output, graph->outputs)
        f.nodes[output->node->id] = OUTPUT;
    sweep_back(&f, OUTPUT);
    sweep_back(&f, WIDENED | PRODUCT);
    sweep_forward(&f);

    DType *dtypes = ARENA_NEW(graph->arena, DType, count);
    for (int id = 0; id < count; id++) {
        dtypes[id] = graph->nodes.items[id]->dtype;
        rewrite(&f, graph->nodes.items[id], dtypes);
    }
    LIST_EACH (variable, graph->variables)
        if (stays_wide(f.variables[(*variable)->number]))
            (*variable)->dtype = DTYPE_F32;
    LIST_EACH (output, graph->outputs) {
        f.b.origin = output->node->origin;
        output->node = build_cast(&f.b, output->node, dtypes[output->node->id]);
    }
    if (diag_failed(diag))
        return false;
    graph_sort(graph);
    return true;
}
