// Tensor cores as every GPU has them: a warp reads fragments of both operands into its registers,
// and multiplies squares of 16 x 16 results.
#include "compiler/loops/gpu/matrices.h"

// A fragment has four parts: two halves of the rows or columns, by two halves of the terms. Those
// of the first operand go down the rows first, and those of the second along the terms.
static const Reg *read_fragment(const Matrices *m, const Side *side, Expr step, Expr first_term,
                                int square) {
    Emitter *e = m->e;
    bool wide = m->dtype == DTYPE_F32, lhs = side == m->sides;
    bool by_terms = side->tile.major == AXIS_K;
    Expr part = wide ? e->function->lane : expr_div_int(m->member, HALF_SIDE);
    Expr quick = expr_mod_int(part, 2), slow = expr_div_int(part, 2);
    Expr other = expr_add_int(side->first, (int64_t)square * MATRIX_SIDE);
    other = expr_add(other, expr_mul_int(lhs ? quick : slow, HALF_SIDE));
    Expr term = expr_add(first_term, expr_mul_int(lhs ? slow : quick, wide ? QUAD : HALF_SIDE));
    if (wide) {
        other = expr_add(other, expr_div_int(m->member, QUAD));
        term = expr_add(term, expr_mod_int(m->member, QUAD));
    }
    Expr line = by_terms ? term : other;
    line = wide ? line : expr_add(line, expr_mod_int(m->member, HALF_SIDE));
    Expr at = expr_add(block_line(&side->tile, line), by_terms ? other : term);
    at = expr_add(matrices_start(m, side, step), at);
    return wide ? emit_tf32(e, emit_load(e, side->shared, at, NULL))
                : emit_matrices(e, side->shared, at, by_terms);
}

static void multiply(const Matrices *m, const WarpSums *sums, Expr step) {
    Emitter *e = m->e;
    const Schedule *s = m->l->schedule;
    int depth = target_matrix_multiply(m->l->target, m->dtype)->terms,
        count = s->tile[AXIS_K] / depth;
    int squares = s->reg[AXIS_N] / MATRIX_SIDE;
    Expr term = expr_mul_int(emit_for_unrolled(e, "k", emit_int(e, count), count), depth);
    const Reg **columns = ARENA_NEW(e->arena, const Reg *, squares), **sum = sums->vectors;
    for (int square = 0; square < squares; square++)
        columns[square] = read_fragment(m, &m->sides[1], step, term, square);
    for (int band = 0; band < sums->bands; band++) {
        const Reg *rows = read_fragment(m, &m->sides[0], step, term, band);
        for (int half = 0; half < 2 * squares; half++)
            emit_multiply(e, *sum++, m->dtype, rows, columns[half / 2], half % 2);
    }
    emit_end(e);
}

WarpSums multiply_in_warps(const Matrices *m) {
    Emitter *e = m->e;
    const Schedule *s = m->l->schedule;
    int count = s->reg[AXIS_M] * s->reg[AXIS_N] / (WARP_SIZE * GPU_LANES), ahead = s->matrix - 1;
    WarpSums sums = {ARENA_NEW(e->arena, const Reg *, count), s->reg[AXIS_M] / MATRIX_SIDE,
                     MATRIX_SIDE, m->sides[0].first};
    for (int i = 0; i < count; i++)
        sums.vectors[i] = emit_accumulator(e, emit_constant(e, DTYPE_F32, (Scalar){0}), true);
    matrices_stage(m, emit_for(e, "step", emit_int(e, ahead)));
    emit_end(e);

    // After the barrier the step's tiles are there, and nobody reads the last step's any more.
    Expr step = emit_for(e, "step", m->steps);
    emit_collective(e, COLLECTIVE_WAIT, ahead - 1);
    emit_barrier(e);
    matrices_stage(m, expr_add_int(step, ahead));
    multiply(m, &sums, step);
    emit_end(e);
    return sums;
}
