// The passes over a row: one for each reduction, and one more if the result lies along the row.
//
// Vectors lie either along the row, where they hold the lanes of ORDER_LANES, or across rows, where
// those lanes are kept in scratch. Both add the same terms in the same order.
#include "loops/lower.h"

#include "graph/recipe.h"

typedef struct Passes {
    Lowering *l;
    Emitter *e;
    int axis; // the reduced one
    Expr extent;
    bool along; // vectors lie along the row
    bool across;
    Point *rows;
    int count;
    Memory *staged[MAX_VALUES]; // rows of values that an earlier pass kept
} Passes;

// One pass: the value that it needs at each position, and what it leaves for later ones.
typedef struct Pass {
    int value;
    bool needed[MAX_VALUES];
    Memory *keeps[MAX_VALUES];
} Pass;

static void start_pass(Passes *p, Pass *pass, int value, int reduction) {
    const Kernel *kernel = p->l->kernel;
    *pass = (Pass){.value = value};
    kernel_mark_needed(kernel, value, pass->needed);
    for (int i = 0; i < p->count; i++)
        lower_invariants(p->l, &p->rows[i], value, p->axis);
    if (!(p->l->schedule->stage & STAGE_ROW) || p->across || reduction < 0)
        return;

    bool later[MAX_VALUES] = {0};
    kernel_mark_needed(kernel, kernel->values.count - 1, later);
    for (int v = reduction + 1; v < kernel->values.count; v++)
        if (kernel->values.items[v].kind == VALUE_REDUCE)
            kernel_mark_needed(kernel, kernel->values.items[v].operands[0], later);
    for (int v = 0; v <= value; v++) {
        const Value *each = &kernel->values.items[v];
        if (pass->needed[v] && later[v] && !p->staged[v] && each->kind == VALUE_OP &&
            recipe_exists(each->op, each->dtype) && kernel_varies(kernel, v, p->axis))
            pass->keeps[v] =
                emit_scratch(p->e, "row", each->dtype, expr_add_int(p->extent, SUM_LANES));
    }
}

static void end_pass(Passes *p, const Pass *pass) {
    for (int v = 0; v <= pass->value; v++)
        if (pass->keeps[v])
            p->staged[v] = pass->keeps[v];
}

// Row `row` at `position`, with the values that were staged there.
static Point point_in_row(Passes *p, const Pass *pass, int row, Expr position, Expr remaining) {
    Point point = p->rows[row];
    point_move(p->l, &point, p->axis, position, p->along, remaining);
    for (int v = 0; v <= pass->value; v++)
        if (p->staged[v] && pass->needed[v])
            point.known[v] = emit_load(p->e, p->staged[v], point.at[p->axis], NULL);
    return point;
}

static const Reg *term_at(Passes *p, const Pass *pass, int row, Expr position, Expr remaining) {
    Point point = point_in_row(p, pass, row, position, remaining);
    const Reg *term = lower_value(p->l, &point, pass->value);
    for (int v = 0; v <= pass->value; v++)
        if (pass->keeps[v])
            emit_store(p->e, pass->keeps[v], point.at[p->axis], NULL, lower_value(p->l, &point, v));
    return term;
}

static const Reg *identity(Passes *p, Op op, const Pass *pass) {
    DType dtype = p->l->kernel->values.items[pass->value].dtype;
    return emit_constant(p->e, dtype, op_identity(op, dtype));
}

// The place of a row's entry in a scratch array that has one for each row and each `slot`.
static Expr scratch_at(Passes *p, Expr slot, int row) {
    Expr entry = expr_add_int(expr_mul_int(slot, p->count), row);
    const Function *function = p->e->function;
    return p->across ? expr_add(expr_mul_int(entry, function->lanes), function->lane) : entry;
}

static Memory *scratch_array(Passes *p, const char *name, DType dtype, Expr slots) {
    int per_slot = p->count * (p->across ? p->e->function->lanes : 1);
    return emit_scratch(p->e, name, dtype, expr_mul_int(slots, per_slot));
}

// array[into] = op(array[into], array[from]), for every row.
static void combine_slots(Passes *p, Op op, const Memory *array, Expr into, Expr from) {
    for (int row = 0; row < p->count; row++) {
        const Reg *x = emit_load(p->e, array, scratch_at(p, into, row), NULL);
        const Reg *y = emit_load(p->e, array, scratch_at(p, from, row), NULL);
        emit_store(p->e, array, scratch_at(p, into, row), NULL, emit_binary(p->e, op, x, y));
    }
}

static void reduce_chain(Passes *p, const Pass *pass, Op op, const Reg **results) {
    for (int row = 0; row < p->count; row++)
        results[row] = emit_accumulator(p->e, identity(p, op, pass), p->across);
    Expr k = emit_for(p->e, "k", p->extent);
    for (int row = 0; row < p->count; row++)
        emit_accumulate(p->e, results[row], op, term_at(p, pass, row, k, NULL), NULL);
    emit_end(p->e);
}

static const Reg *fold_halves(Emitter *e, Op op, const Reg **vectors, int count) {
    for (int half = count / 2; half > 0; half /= 2)
        for (int i = 0; i < half; i++)
            vectors[i] = emit_binary(e, op, vectors[i], vectors[i + half]);
    const Reg *vector = vectors[0];
    for (int half = e->function->lanes / 2; half > 0; half /= 2)
        vector = emit_binary(e, op, vector, emit_exchange(e, vector, half));
    return emit_first_lane(e, vector);
}

static const Reg *block_along(Passes *p, const Pass *pass, Op op, Expr start, Expr length) {
    Emitter *e = p->e;
    int lanes = e->function->lanes, count = SUM_LANES / lanes;
    const Reg *chains[SUM_LANES] = {0}, *nothing = identity(p, op, pass);
    for (int c = 0; c < count; c++)
        chains[c] = emit_accumulator(e, nothing, true);
    Expr groups = expr_div_int(length, SUM_LANES);
    if (groups->high > 0) {
        Expr at = expr_add(start, expr_mul_int(emit_for(e, "k", groups), SUM_LANES));
        for (int c = 0; c < count; c++, at = expr_add_int(at, lanes))
            emit_accumulate(e, chains[c], op, term_at(p, pass, 0, at, NULL), NULL);
        emit_end(e);
    }
    bool ragged = !expr_equals_int(expr_mod_int(p->extent, SUM_LANES), 0);
    Expr at = expr_add(start, expr_mul_int(groups, SUM_LANES));
    Expr remaining = expr_mod_int(length, SUM_LANES);
    for (int c = 0; ragged && c < count && remaining->high > 0; c++) {
        emit_if_positive(e, remaining);
        const Reg *term = term_at(p, pass, 0, at, remaining);
        const Reg *exists = emit_op(e, OP_LT, DTYPE_BOOL,
                                    (const Reg *[]){emit_index(e, DTYPE_I32, e->function->lane),
                                                    emit_index(e, DTYPE_I32, remaining)});
        term = emit_op(e, OP_SELECT, term->dtype, (const Reg *[]){exists, term, nothing});
        emit_accumulate(e, chains[c], op, term, NULL);
        emit_end(e);
        at = expr_add_int(at, lanes);
        remaining = expr_add_int(remaining, -lanes);
    }
    return fold_halves(e, op, chains, count);
}

static void block_by_steps(Passes *p, const Pass *pass, Op op, Expr start, Expr length,
                           const Reg **results) {
    Emitter *e = p->e;
    const Reg *nothing = identity(p, op, pass);
    const Memory *chains = scratch_array(p, "chains", nothing->dtype, emit_int(e, SUM_LANES));
    Expr chain = emit_for(e, "chain", emit_int(e, SUM_LANES));
    for (int row = 0; row < p->count; row++)
        emit_store(e, chains, scratch_at(p, chain, row), NULL, nothing);
    emit_end(e);

    Expr k = emit_for(e, "k", length);
    for (int row = 0; row < p->count; row++) {
        Expr at = scratch_at(p, expr_mod_int(k, SUM_LANES), row);
        const Reg *term = term_at(p, pass, row, expr_add(start, k), NULL);
        emit_store(e, chains, at, NULL, emit_binary(e, op, emit_load(e, chains, at, NULL), term));
    }
    emit_end(e);

    for (int half = SUM_LANES / 2; half > 0; half /= 2) {
        chain = emit_for(e, "chain", emit_int(e, half));
        combine_slots(p, op, chains, chain, expr_add_int(chain, half));
        emit_end(e);
    }
    for (int row = 0; row < p->count; row++)
        results[row] = emit_load(e, chains, scratch_at(p, emit_int(e, 0), row), NULL);
}

static void reduce_block(Passes *p, const Pass *pass, Op op, Expr start, Expr length,
                         const Reg **results) {
    if (p->along)
        results[0] = block_along(p, pass, op, start, length);
    else
        block_by_steps(p, pass, op, start, length, results);
}

static void reduce_lanes(Passes *p, const Pass *pass, Op op, const Reg **results) {
    Emitter *e = p->e;
    Expr zero = emit_int(e, 0), count = expr_max_int(expr_ceil_div_int(p->extent, SUM_BLOCK), 1);
    if (expr_equals_int(count, 1)) {
        reduce_block(p, pass, op, zero, p->extent, results);
        return;
    }
    const Memory *blocks = scratch_array(p, "blocks", identity(p, op, pass)->dtype, count);
    Expr block = emit_for(e, "block", count), start = expr_mul_int(block, SUM_BLOCK);
    reduce_block(p, pass, op, start,
                 expr_max_int(expr_min_int(expr_sub(p->extent, start), SUM_BLOCK), 0), results);
    for (int row = 0; row < p->count; row++)
        emit_store(e, blocks, scratch_at(p, block, row), NULL, results[row]);
    emit_end(e);

    Expr gap = emit_for_doubling(e, "gap", count), stride = expr_mul_int(gap, 2);
    Expr pairs = expr_div(expr_add_int(expr_add(count, gap), -1), stride);
    Expr left = expr_mul(emit_for(e, "pair", pairs), stride);
    combine_slots(p, op, blocks, left, expr_add(left, gap));
    emit_end(e);
    emit_end(e);
    for (int row = 0; row < p->count; row++)
        results[row] = emit_load(e, blocks, scratch_at(p, zero, row), NULL);
}

static void lower_reduction(Passes *p, int value) {
    const Value *reduce = &p->l->kernel->values.items[value];
    const Reg *results[MAX_ACCUMULATORS] = {0};
    Pass pass;
    start_pass(p, &pass, reduce->operands[0], value);
    if (p->along || reduce->reduction.order == ORDER_LANES)
        reduce_lanes(p, &pass, reduce->reduction.op, results);
    else
        reduce_chain(p, &pass, reduce->reduction.op, results);
    end_pass(p, &pass);
    for (int row = 0; row < p->count; row++)
        p->rows[row].known[value] = results[row];
}

static void store_step(Passes *p, const Pass *pass, Expr position, Expr remaining) {
    for (int row = 0; row < p->count; row++) {
        Point point = point_in_row(p, pass, row, position, remaining);
        lower_result(p->l, &point);
    }
}

static void store_row(Passes *p) {
    Pass pass;
    start_pass(p, &pass, p->l->kernel->values.count - 1, -1);
    int step = p->along ? p->e->function->lanes : 1;
    Expr steps = expr_div_int(p->extent, step), remaining = expr_mod_int(p->extent, step);
    if (steps->high > 0) {
        store_step(p, &pass, expr_mul_int(emit_for(p->e, "k", steps), step), NULL);
        emit_end(p->e);
    }
    if (remaining->high > 0) {
        emit_if_positive(p->e, remaining);
        store_step(p, &pass, expr_mul_int(steps, step), remaining);
        emit_end(p->e);
    }
}

static void lower_scan(Passes *p, int value) {
    const Value *scan = &p->l->kernel->values.items[value];
    const Reg *totals[MAX_ACCUMULATORS] = {0};
    Pass pass;
    start_pass(p, &pass, scan->operands[0], -1);
    for (int row = 0; row < p->count; row++)
        totals[row] = emit_accumulator(p->e, identity(p, scan->op, &pass), p->across);
    Expr k = emit_for(p->e, "k", p->extent);
    for (int row = 0; row < p->count; row++) {
        Point point = point_in_row(p, &pass, row, k, NULL);
        emit_accumulate(p->e, totals[row], scan->op, lower_value(p->l, &point, pass.value), NULL);
        point.known[value] = totals[row];
        lower_result(p->l, &point);
    }
    emit_end(p->e);
}

void lower_row_passes(Lowering *l, Point *rows, int count) {
    const Kernel *kernel = l->kernel;
    int axis = kernel->axis_count - 1;
    Passes p = {.l = l,
                .e = &l->e,
                .axis = axis,
                .extent = kernel->axes[axis].extent,
                .along = l->schedule->vector == axis,
                .across = rows->lane_axis != NO_AXIS,
                .rows = rows,
                .count = count};
    if (kernel->kind == KERNEL_SCAN) {
        lower_scan(&p, kernel->values.count - 1);
        return;
    }
    for (int v = 0; v < kernel->values.count; v++)
        if (kernel->values.items[v].kind == VALUE_REDUCE)
            lower_reduction(&p, v);
    if (expr_uses(kernel->store.offset, kernel->axes[axis].variable))
        store_row(&p);
    else
        for (int row = 0; row < count; row++)
            lower_result(l, &rows[row]);
}
