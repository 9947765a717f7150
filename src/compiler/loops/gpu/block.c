#include "compiler/loops/gpu/block.h"

Expr block_move(Lowering *l, Point *point, int axis, Expr position, int width) {
    Expr extent = l->kernel->axes[axis].extent, remaining = expr_sub(extent, position);
    bool vector = width == GPU_LANES;
    bool within = expr_proves_le(emit_int(&l->e, width), remaining);
    if (vector && !expr_equals_int(expr_mod_int(extent, width), 0)) {
        point_move(l, point, axis, position, true, remaining);
        return point->active;
    }
    Expr count = expr_div_int(extent, width), number = expr_div_int(position, width);
    if (!within)
        number = emit_let(&l->e, kernel_axis_name(l->kernel, axis), count,
                          expr_min(number, expr_add_int(count, -1)));
    point_move(l, point, axis, expr_mul_int(number, width), vector, NULL);
    return within ? NULL : remaining;
}

const Reg *block_pad(Lowering *l, const Reg *value, Expr remaining, bool vector,
                     const Reg *filler) {
    if (!remaining)
        return value;
    Emitter *e = &l->e;
    Expr left = vector ? expr_sub(remaining, e->function->lane) : remaining;
    DType dtype = left->low >= INT32_MIN && left->high <= INT32_MAX ? DTYPE_I32 : DTYPE_I64;
    const Reg *exists = emit_op(e, OP_LT, DTYPE_BOOL,
                                (const Reg *[MAX_OP_OPERANDS]){emit_index(e, dtype, emit_int(e, 0)),
                                                               emit_index(e, dtype, left)});
    return emit_op(e, OP_SELECT, value->dtype, (const Reg *[]){exists, value, filler});
}

Expr block_both(Expr remaining, Expr other) {
    return remaining && other ? expr_min(remaining, other) : remaining ? remaining : other;
}

void block_if_any(Lowering *l, Expr remaining) {
    emit_if_positive(&l->e, remaining ? remaining : emit_int(&l->e, 1));
}

void block_finish(Lowering *l, Expr row, Expr column, int width, const Reg *sums) {
    Point point = {.at[AXIS_B] = l->spans[AXIS_B].start, .lane_axis = NO_AXIS};
    Expr rows = block_move(l, &point, AXIS_M, expr_add(l->spans[AXIS_M].start, row), 1);
    Expr columns = block_move(l, &point, AXIS_N, expr_add(l->spans[AXIS_N].start, column), width);
    block_if_any(l, block_both(rows, columns));
    point.known[kernel_reduction(l->kernel)] = sums;
    lower_result(l, &point);
    emit_end(&l->e);
}

Expr block_line(const SharedTile *tile, Expr line) {
    return expr_add(expr_mul_int(line, tile->pitch),
                    expr_mul_int(expr_div_int(line, GPU_LANES), tile->skew));
}

Expr block_in_panel(const SharedTile *tile, Expr line, Expr element) {
    line = expr_add(expr_mul_int(expr_div_int(element, PANEL_WIDTH), tile->lines), line);
    return expr_add(expr_mul_int(line, PANEL_WIDTH), expr_mod_int(element, PANEL_WIDTH));
}

// The swizzle moves each 16 bytes of a panel's line, by an exclusive or with the line's number.
static Expr place_in(const SharedTile *tile, Expr line, Expr element) {
    if (!tile->swizzled)
        return expr_add(block_line(tile, line), element);
    int unit = WIDE_ACCESS / dtype_size(tile->dtype);
    Expr at = block_in_panel(tile, line, element);
    for (int64_t bit = 1; bit < PANEL_WIDTH / unit; bit *= 2) {
        Expr own = expr_mod_int(expr_div_int(element, bit * unit), 2);
        Expr flipped = expr_mod_int(expr_add(own, expr_mod_int(expr_div_int(line, bit), 2)), 2);
        at = expr_add(at, expr_mul_int(expr_sub(flipped, own), bit * unit));
    }
    return at;
}

Piece block_piece(Lowering *l, const SharedTile *tile, Expr number, int width, Expr first_term) {
    const int *sizes = l->schedule->tile;
    int count = sizes[tile->axis] * sizes[AXIS_K] / width, in_line = sizes[tile->along] / width;
    Piece piece = {.point = {.at[AXIS_B] = l->spans[AXIS_B].start, .lane_axis = NO_AXIS}};
    if (number->high >= count) {
        piece.in_tile = expr_sub(emit_int(&l->e, count), number);
        number = expr_mod_int(number, count);
    }
    Expr along = expr_mul_int(expr_mod_int(number, in_line), width);
    Expr line = expr_div_int(number, in_line);
    bool along_k = tile->along == AXIS_K;
    Expr term = along_k ? along : line, other = along_k ? line : along;
    piece.terms =
        block_move(l, &piece.point, AXIS_K, expr_add(first_term, term), along_k ? width : 1);
    piece.others = block_move(l, &piece.point, tile->axis,
                              expr_add(l->spans[tile->axis].start, other), along_k ? 1 : width);
    piece.at = tile->major == AXIS_K ? place_in(tile, term, other) : place_in(tile, other, term);
    return piece;
}

void block_put(Lowering *l, const SharedTile *tile, Piece *piece, const Memory *shared, Expr start,
               const Reg *filler) {
    Emitter *e = &l->e;
    const Reg *value = block_pad(l, lower_value(l, &piece->point, tile->value), piece->terms,
                                 tile->along == AXIS_K && piece->point.active, filler);
    Expr lanes = expr_mul_int(e->function->lane, tile->along == tile->major ? tile->pitch : 1);
    block_if_any(l, piece->in_tile);
    emit_store(e, shared, expr_add(expr_add(start, piece->at), lanes), NULL, value);
    emit_end(e);
}
