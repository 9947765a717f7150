// The loops of a contraction above its register tile: over b, over cache tiles, and over the
// register tiles within one. An operand is staged as soon as the tiles that it depends on are
// fixed.
#include "loops/contraction.h"

static Expr steps_in_largest_tile(Contraction *c, int axis, int step) {
    return expr_ceil_div_int(lower_tile_size(c->l, axis), step);
}

// Row by row. The gap after each row keeps rows from falling into the same cache sets.
static void stage_lhs(Contraction *c) {
    Lowering *l = c->l;
    const Span *m = &l->spans[AXIS_M], *k = &l->spans[AXIS_K];
    c->lhs_pitch =
        expr_mul_int(expr_add_int(steps_in_largest_tile(c, AXIS_K, SUM_LANES), 1), SUM_LANES);
    Memory *staged = emit_scratch(c->e, "lhs", c->reduce->dtype,
                                  expr_mul(lower_tile_size(l, AXIS_M), c->lhs_pitch));
    Point point = c->batch;
    Expr row = emit_for(c->e, "row", m->length);
    Expr column =
        expr_mul_int(emit_for(c->e, "k", expr_ceil_div_int(k->length, c->lanes)), c->lanes);
    bool whole = l->schedule->tile[AXIS_K] % c->lanes == 0 &&
                 expr_equals_int(expr_mod_int(l->kernel->axes[AXIS_K].extent, c->lanes), 0);
    point.at[AXIS_M] = expr_add(m->start, row);
    point_move(l, &point, AXIS_K, expr_add(k->start, column), c->vector,
               whole ? NULL : expr_sub(k->length, column));
    const Reg *value = lower_value(l, &point, c->reduce->operands[0]);
    Expr at = expr_add(expr_mul(row, c->lhs_pitch), expr_sub(point.at[AXIS_K], k->start));
    emit_store(c->e, staged, at, NULL, value);
    emit_end(c->e);
    emit_end(c->e);
    c->lhs = staged;
}

// In panels, as schedule/packing.h describes, reading the source in the order that it lies in.
static void stage_rhs(Contraction *c) {
    Lowering *l = c->l;
    const Span *n = &l->spans[AXIS_N], *k = &l->spans[AXIS_K];
    const Axis *columns = &l->kernel->axes[AXIS_N];
    Expr size = expr_mul(steps_in_largest_tile(c, AXIS_N, c->width), lower_tile_size(l, AXIS_K));
    Memory *staged = emit_scratch(c->e, "rhs", c->reduce->dtype, expr_mul_int(size, c->width));

    const Value *source = &l->kernel->values.items[c->reduce->operands[1]];
    Expr stride =
        source->kind == VALUE_LOAD ? expr_stride(source->load.offset, columns->variable) : NULL;
    bool by_rows = !stride || expr_estimate(stride) <= 1;
    Expr row = by_rows ? emit_for(c->e, "k", k->length) : NULL;
    Expr panel = emit_for(c->e, "panel", lower_step_count(l, AXIS_N, c->width));
    row = by_rows ? row : emit_for(c->e, "k", k->length);
    Expr at = expr_mul_int(expr_add(expr_mul(panel, k->length), row), c->width);
    Expr column = expr_add(n->start, expr_mul_int(panel, c->width));
    for (int vector = 0; vector < c->vectors; vector++) {
        Point point = c->batch;
        point.at[AXIS_K] = expr_add(k->start, row);
        point_move(l, &point, AXIS_N,
                   c->vector ? column : expr_min(column, expr_add_int(columns->extent, -1)),
                   c->vector, expr_sub(columns->extent, column));
        emit_store(c->e, staged, c->vector ? expr_add(at, c->e->function->lane) : at, NULL,
                   lower_value(l, &point, c->reduce->operands[1]));
        at = expr_add_int(at, c->lanes);
        column = expr_add_int(column, c->lanes);
    }
    emit_end(c->e);
    emit_end(c->e);
    c->rhs = staged;
    c->rhs_start = emit_int(c->e, 0);
}

static void find_packed_rhs(Contraction *c, const Packing *packing) {
    Lowering *l = c->l;
    c->rhs = emit_global(c->e, "weights", packing->source->load.tensor,
                         arena_copy(c->e->arena, packing, sizeof *packing));
    Expr batch =
        expr_mul_int(c->batch.at[AXIS_B], packing->b > 1 ? packing_batch_size(packing) : 0);
    Expr tile_width = expr_mul_int(lower_step_count(l, AXIS_N, c->width), c->width);
    c->rhs_start = expr_add(expr_add(batch, expr_mul_int(l->spans[AXIS_N].start, packing->k)),
                            expr_mul(l->spans[AXIS_K].start, tile_width));
}

static void stage_what_is_fixed(Contraction *c) {
    const Span *spans = c->l->spans;
    unsigned stage = spans[AXIS_K].open ? c->l->schedule->stage : 0;
    if ((stage & STAGE_LHS) && !c->lhs && spans[AXIS_M].open)
        stage_lhs(c);
    if ((stage & STAGE_RHS) && !c->rhs && spans[AXIS_N].open) {
        Packing packing;
        if (packing_plan(c->l->kernel, c->l->schedule, &packing))
            find_packed_rhs(c, &packing);
        else
            stage_rhs(c);
    }
}

// `within_k` tells which axes have their tile loops inside the loop over k tiles. Along those, the
// unfinished sums of the whole axis must be kept.
static void lower_register_tiles(Contraction *c, const bool *within_k) {
    Lowering *l = c->l;
    Expr steps[CONTRACT_AXES], positions[CONTRACT_AXES];
    Expr kept = emit_int(c->e, 1), slot = emit_int(c->e, 0);
    for (int i = 1; i < CONTRACT_AXES; i++) {
        int axis = l->schedule->order.axes[i], step = l->schedule->reg[axis];
        if (axis == AXIS_K)
            continue;
        steps[axis] =
            emit_for(c->e, kernel_axis_name(l->kernel, axis), lower_step_count(l, axis, step));
        positions[axis] = expr_add(l->spans[axis].start, expr_mul_int(steps[axis], step));
        Expr count = within_k[axis] ? expr_ceil_div_int(l->kernel->axes[axis].extent, step)
                                    : steps_in_largest_tile(c, axis, step);
        slot = expr_add(expr_mul(slot, count),
                        within_k[axis] ? expr_div_int(positions[axis], step) : steps[axis]);
        kept = expr_mul(kept, count);
    }
    TilePlace place = {positions[AXIS_M], positions[AXIS_N], steps[AXIS_M], steps[AXIS_N],
                       emit_int(c->e, 0)};
    if (!expr_equals_int(lower_tile_count(l, AXIS_K), 1)) {
        int64_t size = (int64_t)c->rows * c->width;
        c->partials = emit_scratch(c->e, "partials", c->reduce->dtype, expr_mul_int(kept, size));
        if (l->schedule->tile[AXIS_K] < c->cut)
            c->chains = emit_scratch(c->e, "chains", c->reduce->dtype, expr_mul_int(kept, size));
        place.partials = expr_mul_int(slot, size);
    }
    lower_register_tile(c, &place);
    emit_end(c->e);
    emit_end(c->e);
}

void lower_contraction(Lowering *l) {
    const Schedule *schedule = l->schedule;
    Contraction c = {.l = l,
                     .e = &l->e,
                     .value = kernel_reduction(l->kernel),
                     .rows = schedule->reg[AXIS_M],
                     .width = schedule->reg[AXIS_N],
                     .vector = schedule->vector == AXIS_N,
                     .batch = {.lane_axis = NO_AXIS}};
    c.reduce = &l->kernel->values.items[c.value];
    if (l->kernel->axes[AXIS_K].extent->high > c.reduce->reduction.cut)
        c.cut = c.reduce->reduction.cut;
    c.lanes = c.vector ? l->target->lanes : 1;
    c.vectors = c.width / c.lanes;

    lower_open_tile(l, AXIS_B);
    c.batch.at[AXIS_B] =
        expr_add(l->spans[AXIS_B].start, emit_for(c.e, "b", lower_step_count(l, AXIS_B, 1)));
    bool within_k[CONTRACT_AXES] = {0};
    stage_what_is_fixed(&c);
    for (int i = 1; i < CONTRACT_AXES; i++) {
        int axis = schedule->order.axes[i];
        within_k[axis] = l->spans[AXIS_K].open && !l->spans[axis].open;
        lower_open_tile(l, axis);
        stage_what_is_fixed(&c);
    }
    lower_register_tiles(&c, within_k);
    for (int open = CONTRACT_AXES + 1; open > 0; open--)
        emit_end(c.e);
}
