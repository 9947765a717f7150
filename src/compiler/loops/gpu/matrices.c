// A contraction on a GPU's tensor cores.
//
// Tiles of both operands go round a ring of stages in shared memory, copied in the background where
// they lie in aligned runs. At the end the sums
// pass through shared memory, so that the epilogue is a short loop that stores whole lines.
#include "compiler/loops/gpu/matrices.h"

static int copy_width(const Side *side) {
    return WIDE_ACCESS / dtype_size(side->tile.dtype);
}

// Whether the operand is a plain load, whose every piece is one aligned run.
static bool can_copy(const Matrices *m, const Side *side) {
    const Kernel *kernel = m->l->kernel;
    const Value *load = &kernel->values.items[side->tile.value];
    const Axis *along = &kernel->axes[side->tile.along];
    int width = copy_width(side);
    if (load->kind != VALUE_LOAD || !expr_equals_int(expr_mod_int(along->extent, width), 0))
        return false;
    Expr run = emit_variable(m->e, "run", expr_div_int(along->extent, width));
    Expr element = emit_variable(m->e, "element", emit_int(m->e, width)), offset;
    Point point = {.lane_axis = NO_AXIS};
    point.at[side->tile.along] = expr_add(expr_mul_int(run, width), element);
    const Memory *memory = lower_address(m->l, &point, load, &offset);
    Expr first = expr_sub(offset, element);
    return !expr_uses(first, element) && emit_is_aligned(memory, first, width);
}

Expr matrices_start(const Matrices *m, const Side *side, Expr step) {
    return expr_mul_int(expr_mod_int(step, m->l->schedule->matrix), side->tile.size);
}

static void copy_piece(const Matrices *m, const Side *side, Piece *piece, Expr start) {
    // An address is that of the piece's first element.
    Expr zero = emit_int(m->e, 0), *along = &piece->point.at[side->tile.along], offset;
    *along = expr_substitute(*along, 1, &m->e->function->lane, &zero);
    const Memory *from =
        lower_address(m->l, &piece->point, &m->l->kernel->values.items[side->tile.value], &offset);
    block_if_any(m->l, piece->in_tile);
    emit_copy(m->e, side->shared, expr_add(start, piece->at), from, offset, piece->terms);
    emit_end(m->e);
}

void matrices_stage(const Matrices *m, Expr step) {
    Lowering *l = m->l;
    const Function *function = m->e->function;
    Expr first_term = expr_mul_int(step, l->schedule->tile[AXIS_K]);
    for (const Side *side = m->sides; side < m->sides + 2; side++) {
        const SharedTile *tile = &side->tile;
        int width = side->copies ? copy_width(side) : GPU_LANES;
        Expr start = matrices_start(m, side, step);
        block_if_any(l, side->copies ? NULL : expr_sub(l->kernel->axes[AXIS_K].extent, first_term));
        for (int i = 0; i < tile->lines * tile->length / width; i += function->block_size) {
            Piece piece =
                block_piece(l, tile, expr_add_int(function->thread, i), width, first_term);
            if (side->copies)
                copy_piece(m, side, &piece, start);
            else
                block_put(l, tile, &piece, side->shared, start,
                          emit_constant(m->e, tile->dtype, (Scalar){0}));
        }
        emit_end(m->e);
    }
    emit_collective(m->e, COLLECTIVE_COMMIT, 0);
}

static void finish(const Matrices *m, const WarpSums *warp) {
    Emitter *e = m->e;
    const Function *function = e->function;
    const int *tile = m->l->schedule->tile, pitch = tile[AXIS_N] + HALF_SIDE;
    emit_collective(e, COLLECTIVE_WAIT, 0);
    emit_barrier(e);
    e->shared_used = 0;
    const Memory *sums = emit_shared(e, "sums", DTYPE_F32, tile[AXIS_M] * pitch);
    Expr row = expr_add(warp->first_row, expr_div_int(m->member, QUAD));
    row = expr_add(row, expr_mul_int(expr_div_int(function->lane, 2), HALF_SIDE));
    Expr column = expr_add(m->sides[1].first, expr_mul_int(expr_mod_int(m->member, QUAD), 2));
    Expr at = expr_add(expr_mul_int(row, pitch), expr_add(column, expr_mod_int(function->lane, 2)));
    for (int i = 0, in_band = m->l->schedule->reg[AXIS_N] / HALF_SIDE; i < warp->bands * in_band;
         i++)
        emit_store(
            e, sums,
            expr_add_int(at, i / in_band * warp->band_stride * pitch + i % in_band * HALF_SIDE),
            NULL, warp->vectors[i]);
    emit_barrier(e);

    int in_row = tile[AXIS_N] / GPU_LANES;
    Expr turn = emit_for(e, "turn", emit_int(e, tile[AXIS_M] * in_row / function->block_size));
    Expr piece = expr_add(expr_mul_int(turn, function->block_size), function->thread);
    row = expr_div_int(piece, in_row);
    column = expr_mul_int(expr_mod_int(piece, in_row), GPU_LANES);
    at = expr_add(expr_add(expr_mul_int(row, pitch), column), function->lane);
    block_finish(m->l, row, column, GPU_LANES, emit_load(e, sums, at, NULL));
    emit_end(e);
}

void lower_block_matrices(Lowering *l) {
    Emitter *e = &l->e;
    const Schedule *s = l->schedule;
    Matrices m = {l, e, gpu_matrix_type(l->kernel),
                  .member = expr_mod_int(e->function->thread, WARP_SIZE),
                  .steps = expr_ceil_div_int(l->kernel->axes[AXIS_K].extent, s->tile[AXIS_K])};
    Expr unit = expr_div_int(e->function->thread, gpu_tile_sharers(s));
    int across = s->tile[AXIS_N] / s->reg[AXIS_N];
    for (int i = 0; i < 2; i++) {
        Side *side = &m.sides[i];
        side->tile = gpu_shared_tile(l->kernel, s, i);
        side->shared = emit_shared(e, i ? "rhs" : "lhs", m.dtype, s->matrix * side->tile.size);
        side->copies = can_copy(&m, side);
        side->first = expr_mul_int(i ? expr_mod_int(unit, across) : expr_div_int(unit, across),
                                   s->reg[side->tile.axis]);
    }
    WarpSums sums = s->group ? multiply_in_warpgroups(&m) : multiply_in_warps(&m);
    finish(&m, &sums);
}
