// A second operand that was packed at compile time, as compiler/schedule/packing.h draws it. Its
// decoding is the kernel's own values, whose loads are given what the packed tensors hold.
#include "compiler/loops/cpu/contraction.h"

#include <limits.h>

#include "compiler/schedule/multiply.h"

static Expr batch_start(const Contraction *c, const Packing *packing) {
    return expr_mul_int(c->batch.at[AXIS_B], packing->b > 1 ? packing_batch_size(packing) : 0);
}

// `first` is the first column of a panel.
static const Reg *read_parameter(Contraction *c, int number, Expr first, Expr k, int vector) {
    const Packing *packing = &c->packed->tensors[number];
    Expr row = packing->k > 1 ? expr_div_int(k, packing->block) : emit_int(c->e, 0);
    Expr at = expr_add(expr_mul_int(first, packing->k), expr_mul_int(row, c->width));
    at = expr_add(expr_add(batch_start(c, packing), at), column_in_panel(c, vector));
    return emit_load(c->e, c->weights[number], at, NULL);
}

static const Reg *with_constant(Emitter *e, Op op, const Reg *x, uint32_t bits) {
    return emit_binary(e, op, x, emit_constant(e, x->dtype, scalar_from_bits(x->dtype, bits)));
}

// From two biased bytes to two signed halves. Each half's top bit is set while the bias is taken
// off, so that the lower never borrows from the upper.
static const Reg *widen_pairs(Emitter *e, const Reg *words, int bias) {
    const uint32_t top = 0x8000;
    words = with_constant(e, OP_AND, words, PAIR_BYTES);
    words = with_constant(e, OP_ADD, words, (top - (uint32_t)bias) * PAIR_ONES);
    return with_constant(e, OP_XOR, words, top * PAIR_ONES);
}

static const Reg *read_codes(Contraction *c, Expr row_start, int vector) {
    Emitter *e = c->e;
    const Packing *packing = c->packed->tensors;
    int stored = c->vectors / packing->sharing;
    Expr at =
        expr_add(expr_div_int(row_start, packing->sharing), column_in_panel(c, vector % stored));
    const Reg *codes = emit_load(e, c->weights[0], at, NULL);
    bool upper = vector >= stored;
    if (packing->sharing == 1)
        return codes;
    if (packing->word_terms > 1)
        return widen_pairs(e, upper ? with_constant(e, OP_SHR, codes, CHAR_BIT) : codes,
                           packing->bias);
    codes = upper ? with_constant(e, OP_SHR, codes, NIBBLE_BITS)
                  : with_constant(e, OP_AND, codes, (1 << NIBBLE_BITS) - 1);
    return emit_op(e, OP_BITCAST, packing->source->dtype, (const Reg *[MAX_OP_OPERANDS]){codes});
}

const Reg *decode_rhs(Contraction *c, Expr row_start, Expr panel, Expr k, int vector) {
    Lowering *l = c->l;
    Expr first = expr_add(l->spans[AXIS_N].start, expr_mul_int(panel, c->width));
    Point point = c->batch;
    point.at[AXIS_K] = k;
    point_move_to_column(c, &point, expr_add_int(first, (int64_t)vector * c->lanes));
    for (int i = 0; i < c->packed->count; i++)
        point.known[c->packed->tensors[i].source - l->kernel->values.items] =
            i ? read_parameter(c, i, first, k, vector) : read_codes(c, row_start, vector);
    return lower_value(l, &point, c->reduce->operands[1]);
}

// The scratch has the layout of the codes, but that no columns share an element.
static void decode_tile(Contraction *c) {
    Lowering *l = c->l;
    Expr panels = expr_ceil_div_int(lower_tile_size(l, AXIS_N), c->width);
    Expr size =
        expr_mul_int(expr_mul(panels, staged_depth(c, lower_tile_size(l, AXIS_K))), c->width);
    c->decoded = emit_scratch(c->e, "decoded", c->reduce->dtype, size);
    Expr panel = emit_for(c->e, "panel", lower_step_count(l, AXIS_N, c->width));
    Expr row = emit_for(c->e, "k", c->depth), k = expr_add(l->spans[AXIS_K].start, row);
    Expr start = expr_mul_int(expr_add(expr_mul(panel, c->depth), row), c->width);
    for (int vector = 0; vector < c->vectors; vector++)
        emit_store(c->e, c->decoded, expr_add(start, column_in_panel(c, vector)), NULL,
                   decode_rhs(c, expr_add(c->codes_start, start), panel, k, vector));
    emit_end(c->e);
    emit_end(c->e);
}

void open_packed_rhs(Contraction *c) {
    Lowering *l = c->l;
    const Packing *codes = c->packed->tensors;
    for (int i = 0; i < c->packed->count; i++)
        c->weights[i] = emit_global(c->e, "weights", codes[i].source->load.tensor, &codes[i]);
    Expr batch = batch_start(c, codes);
    Expr tile_width = expr_mul_int(lower_step_count(l, AXIS_N, c->width), c->width);
    Expr before = expr_mul(staged_depth(c, l->spans[AXIS_K].start), tile_width);
    c->rhs = c->weights[0];
    c->rhs_start = c->codes_start = expr_add(
        expr_add(batch, expr_mul_int(l->spans[AXIS_N].start, packing_depth(codes, codes->k))),
        before);
    if (c->packed->staged_when->high > 0) {
        emit_if_positive(c->e, c->packed->staged_when);
        decode_tile(c);
        emit_end(c->e);
    }
}
