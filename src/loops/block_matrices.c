// A contraction on a GPU's tensor cores.
//
// Tiles of both operands go round a ring of stages in shared memory, copied in the background where
// they lie in aligned runs. Each warp multiplies squares of 16 x 16 results. At the end the sums
// pass through shared memory, so that the epilogue is a short loop that stores whole lines.
#include "loops/block.h"

enum {
    HALF = MATRIX_SIDE / 2,
    QUAD = 4, // threads that hold one row of a matrix
};

typedef struct Side {
    SharedTile tile;
    const Memory *shared;
    bool copies; // in the background
    int squares;
    Expr first; // the warp's first row or column in the tile
} Side;

typedef struct Matrices {
    Lowering *l;
    Emitter *e;
    DType dtype;
    Side sides[2];
    Expr member;      // of the warp
    const Reg **sums; // for each square, its left half and then its right
} Matrices;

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

static Expr stage_start(const Matrices *m, const Side *side, Expr step) {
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

// A step past the last has no terms. Its copies read nothing.
static void stage(const Matrices *m, Expr step) {
    Lowering *l = m->l;
    const Function *function = m->e->function;
    Expr first_term = expr_mul_int(step, l->schedule->tile[AXIS_K]);
    for (const Side *side = m->sides; side < m->sides + 2; side++) {
        const SharedTile *tile = &side->tile;
        int width = side->copies ? copy_width(side) : GPU_LANES;
        Expr start = stage_start(m, side, step);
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
    emit_commit(m->e);
}

// A fragment has four parts: two halves of the rows or columns, by two halves of the terms. Those
// of the first operand go down the rows first, and those of the second along the terms.
static const Reg *read_fragment(const Matrices *m, const Side *side, Expr step, Expr first_term,
                                int square) {
    Emitter *e = m->e;
    bool wide = m->dtype == DTYPE_F32, lhs = side == m->sides;
    bool by_terms = side->tile.major == AXIS_K;
    Expr part = wide ? e->function->lane : expr_div_int(m->member, HALF);
    Expr quick = expr_mod_int(part, 2), slow = expr_div_int(part, 2);
    Expr other = expr_add_int(side->first, (int64_t)square * MATRIX_SIDE);
    other = expr_add(other, expr_mul_int(lhs ? quick : slow, HALF));
    Expr term = expr_add(first_term, expr_mul_int(lhs ? slow : quick, wide ? QUAD : HALF));
    if (wide) {
        other = expr_add(other, expr_div_int(m->member, QUAD));
        term = expr_add(term, expr_mod_int(m->member, QUAD));
    }
    Expr line = by_terms ? term : other;
    line = wide ? line : expr_add(line, expr_mod_int(m->member, HALF));
    Expr at = expr_add(block_line(&side->tile, line), by_terms ? other : term);
    at = expr_add(stage_start(m, side, step), at);
    return wide ? emit_tf32(e, emit_load(e, side->shared, at, NULL))
                : emit_matrices(e, side->shared, at, by_terms);
}

static void multiply(const Matrices *m, Expr step) {
    Emitter *e = m->e;
    const Side *lhs = &m->sides[0], *rhs = &m->sides[1];
    int depth = m->dtype == DTYPE_F32 ? HALF : MATRIX_SIDE;
    int count = m->l->schedule->tile[AXIS_K] / depth;
    Expr term = expr_mul_int(emit_for_unrolled(e, "k", count, count), depth);
    const Reg **columns = ARENA_NEW(e->arena, const Reg *, rhs->squares), **sum = m->sums;
    for (int column = 0; column < rhs->squares; column++)
        columns[column] = read_fragment(m, rhs, step, term, column);
    for (int row = 0; row < lhs->squares; row++) {
        const Reg *rows = read_fragment(m, lhs, step, term, row);
        for (int half = 0; half < 2 * rhs->squares; half++)
            emit_multiply(e, *sum++, m->dtype, rows, columns[half / 2], half % 2);
    }
    emit_end(e);
}

static void finish(const Matrices *m) {
    Emitter *e = m->e;
    const Function *function = e->function;
    const Side *lhs = &m->sides[0], *rhs = &m->sides[1];
    const int *tile = m->l->schedule->tile, pitch = tile[AXIS_N] + HALF;
    e->shared_used = 0;
    const Memory *sums = emit_shared(e, "sums", DTYPE_F32, tile[AXIS_M] * pitch);
    Expr row = expr_add(lhs->first, expr_div_int(m->member, QUAD));
    row = expr_add(row, expr_mul_int(expr_div_int(function->lane, 2), HALF));
    Expr column = expr_add(rhs->first, expr_mul_int(expr_mod_int(m->member, QUAD), 2));
    Expr at = expr_add(expr_mul_int(row, pitch), expr_add(column, expr_mod_int(function->lane, 2)));
    for (int i = 0, halves = 2 * rhs->squares; i < lhs->squares * halves; i++)
        emit_store(e, sums, expr_add_int(at, i / halves * MATRIX_SIDE * pitch + i % halves * HALF),
                   NULL, m->sums[i]);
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
                  .member = expr_mod_int(e->function->thread, WARP_SIZE)};
    Expr warp = expr_div_int(e->function->thread, WARP_SIZE);
    int warps_across = s->tile[AXIS_N] / s->reg[AXIS_N];
    for (int i = 0; i < 2; i++) {
        Side *side = &m.sides[i];
        side->tile = gpu_shared_tile(l->kernel, s, i);
        side->shared = emit_shared(e, i ? "rhs" : "lhs", m.dtype, s->matrix * side->tile.size);
        side->copies = can_copy(&m, side);
        side->squares = s->reg[side->tile.axis] / MATRIX_SIDE;
        side->first =
            expr_mul_int(i ? expr_mod_int(warp, warps_across) : expr_div_int(warp, warps_across),
                         s->reg[side->tile.axis]);
    }
    int count = 2 * m.sides[0].squares * m.sides[1].squares;
    m.sums = ARENA_NEW(e->arena, const Reg *, count);
    for (int i = 0; i < count; i++)
        m.sums[i] = emit_accumulator(e, emit_constant(e, DTYPE_F32, (Scalar){0}), true);

    stage(&m, emit_for(e, "step", emit_int(e, s->matrix - 1)));
    emit_end(e);
    Expr steps = expr_ceil_div_int(l->kernel->axes[AXIS_K].extent, s->tile[AXIS_K]);
    Expr step = emit_for(e, "step", steps);
    // After this barrier the step's tiles are there, and nobody reads the last step's any more.
    emit_wait(e, s->matrix - 2);
    emit_barrier(e);
    stage(&m, expr_add_int(step, s->matrix - 1));
    multiply(&m, step);
    emit_end(e);
    emit_wait(e, 0);
    emit_barrier(e);
    finish(&m);
}
