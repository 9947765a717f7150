// The loops of a fusion group: for each b and each tile of m, the loops of each member in turn.
// The usual generators build those, from a copy of the member that is confined to the tile's rows.
#include <string.h>

#include "kernel/group.h"
#include "loops/lower.h"

typedef struct Group {
    Lowering *l;
    const Kernel *last;
    Expr batch;     // the present b
    Span rows;      // the present tile of m
    Expr most_rows; // in any tile
} Group;

// Rows start at cache lines, and an odd number of those apart, so that they use all the cache sets.
static Expr row_pitch(const Kernel *producer) {
    int line = CACHE_LINE / dtype_size(producer->store.tensor->node->dtype);
    Expr pairs = expr_div_int(expr_ceil_div_int(group_row_length(producer), line), 2);
    return expr_mul_int(expr_add_int(expr_mul_int(pairs, 2), 1), line);
}

static const Kernel *producer_of(const Group *g, const Tensor *tensor) {
    LIST_EACH (producer, g->last->producers)
        if ((*producer)->store.tensor == tensor)
            return *producer;
    return NULL;
}

// Turns an offset in a tensor that is passed on into one in the scratch that holds its rows.
static void move_to_scratch(const Group *g, const Kernel *member, Access *access) {
    const Kernel *producer = producer_of(g, access->tensor);
    if (!producer)
        return;
    int axis = group_row_axis(member);
    Expr row = expr_sub(member->axes[axis].variable, g->l->spans[axis].start);
    access->offset =
        expr_add(expr_mul(row, row_pitch(producer)), group_place_in_row(member, access, producer));
}

// To the generator of row reductions, the group's rows are the whole of the outer axes.
static void confine_row_reduction(const Group *g, Kernel *copy) {
    Lowering *l = g->l;
    Expr zero = emit_int(&l->e, 0), rows = g->last->axes[AXIS_M].extent, rest = g->batch;
    int last = group_row_axis(copy);
    for (int a = last; a >= 0; a--) {
        Expr batches = a == last ? expr_div(copy->axes[a].extent, rows) : copy->axes[a].extent;
        Expr start = a ? expr_mod(rest, batches) : rest;
        rest = expr_div(rest, batches);
        copy->axes[a].extent = a == last ? g->rows.length : emit_int(&l->e, 1);
        start = a == last ? expr_add(expr_mul(start, rows), g->rows.start) : start;
        l->spans[a] = (Span){true, zero, start, copy->axes[a].extent};
    }
}

// The spans of the axes that do not count rows are the caller's to set.
static void lower_member(const Group *g, const Kernel *member) {
    Lowering *l = g->l;
    Kernel *copy = arena_copy(l->e.arena, member, sizeof *member);
    copy->values.items =
        arena_copy(l->e.arena, member->values.items, sizeof(Value) * (size_t)member->values.count);
    if (member->kind == KERNEL_CONTRACT) {
        l->spans[AXIS_B] = (Span){true, g->batch, g->batch, emit_int(&l->e, 1)};
        l->spans[AXIS_M] = g->rows;
    } else {
        confine_row_reduction(g, copy);
    }
    LIST_EACH (value, copy->values)
        if (value->kind == VALUE_LOAD)
            move_to_scratch(g, member, &value->load);
    move_to_scratch(g, member, &copy->store);
    l->kernel = copy;
    (member->kind == KERNEL_CONTRACT ? lower_contraction : lower_rows)(l);
}

// A row reduction stores an element after its last use of the one that it read there.
static bool can_overwrite(const Kernel *member, const Kernel *producer) {
    const Tensor *passed = producer->store.tensor;
    if (member->kind != KERNEL_ROWS || member->store.tensor->node->dtype != passed->node->dtype)
        return false;
    bool reads = false;
    LIST_EACH (value, member->values) {
        if (value->kind != VALUE_LOAD || value->load.tensor != passed)
            continue;
        if (value->load.offset != member->store.offset)
            return false;
        reads = true;
    }
    return reads;
}

static Memory *scratch_for(const Group *g, const Kernel *member) {
    Lowering *l = g->l;
    LIST_EACH (earlier, l->passed)
        if (can_overwrite(member, producer_of(g, earlier->tensor)))
            return earlier->memory;
    Memory *memory = emit_scratch(&l->e, "passed", member->store.tensor->node->dtype,
                                  expr_mul(g->most_rows, row_pitch(member)));
    memory->any_stride = true;
    return memory;
}

static void lower_producer(const Group *g, const Kernel *producer, const Schedule *schedule) {
    Lowering *l = g->l;
    l->kernel = producer;
    l->schedule = schedule;
    l->result = scratch_for(g, producer);
    LIST_PUSH(l->e.arena, l->passed, (PassedRows){producer->store.tensor, l->result});
    memset(l->spans, 0, sizeof l->spans);
    lower_fix_single_tiles(l);
    // The generators take a result to have elements.
    emit_if_positive(&l->e, group_row_length(producer));
    lower_member(g, producer);
    emit_end(&l->e);
}

void lower_group(Lowering *l) {
    Emitter *e = &l->e;
    const Schedule *schedule = l->schedule;
    Memory *result = l->result;
    Group g = {.l = l, .last = l->kernel};
    lower_open_tile(l, AXIS_B);
    Expr step = emit_for(e, "b", lower_step_count(l, AXIS_B, 1));
    g.batch =
        emit_let(e, "batch", g.last->axes[AXIS_B].extent, expr_add(l->spans[AXIS_B].start, step));
    lower_open_tile(l, AXIS_M);
    g.rows = l->spans[AXIS_M];
    g.most_rows = expr_min(lower_tile_size(l, AXIS_M), g.last->axes[AXIS_M].extent);

    Span spans[MAX_AXES];
    memcpy(spans, l->spans, sizeof spans);
    for (int i = 0; i < g.last->producers.count; i++)
        lower_producer(&g, g.last->producers.items[i], &schedule->producers[i]);
    memcpy(l->spans, spans, sizeof spans);
    Schedule *one_batch = arena_copy(e->arena, schedule, sizeof *schedule);
    one_batch->tile[AXIS_B] = 1;
    l->schedule = one_batch;
    l->result = result;
    lower_member(&g, g.last);
    emit_end(e);
    emit_end(e);
    emit_end(e);
}
