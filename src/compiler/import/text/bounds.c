// The back end reads a view with no test, so an index that a person wrote must be shown in range.
//
// In order of preference: the least and greatest values of the index are worked out as expressions
// of the dimensions, and proved in range; a static index is evaluated everywhere; those least and
// greatest values are checked before each run. An empty view reads nothing, so any index will do.
#include <inttypes.h>

#include "compiler/import/text/dialect.h"

// The values of an expression over a shape that is not empty.
typedef struct Extremes {
    Expr least, most;
    AxisSet rises, falls; // the axes along which it may
    bool known;           // otherwise the rest means nothing
    bool loose;           // the extremes may never be reached
} Extremes;

typedef struct Prover {
    Builder *b;
    const Shape *shape;
    LIST(Expr) divisors; // the extremes hold only if each is positive
} Prover;

// Whether x <= y whenever the shape is not empty: a dimension that is one of its extents is then
// 1 more than some dimension.
static bool proves_le(const Prover *prover, Expr x, Expr y) {
    if (expr_proves_le(x, y))
        return true;
    Expr symbols[MAX_RANK], shifted[MAX_RANK];
    int count = 0;
    for (int d = 0; d < prover->shape->rank; d++) {
        if (prover->shape->at[d]->kind == EXPR_SYMBOL) {
            symbols[count] = prover->shape->at[d];
            shifted[count++] = expr_add_int(prover->shape->at[d], 1);
        }
    }
    Expr slack = expr_substitute(expr_sub(y, x), count, symbols, shifted);
    return expr_proves_le(build_extent(prover->b, 0), slack);
}

static Extremes scaled(Extremes x, int64_t factor) {
    Extremes result = x;
    result.least = expr_mul_int(factor < 0 ? x.most : x.least, factor);
    result.most = expr_mul_int(factor < 0 ? x.least : x.most, factor);
    result.rises = factor < 0 ? x.falls : x.rises;
    result.falls = factor < 0 ? x.rises : x.falls;
    return result;
}

// For an operation that rises with both of its operands.
static Extremes combined(Extremes x, Extremes y, Expr (*operation)(Expr, Expr)) {
    Extremes result = {operation(x.least, y.least), operation(x.most, y.most), x.rises | y.rises,
                       x.falls | y.falls,           x.known && y.known,        x.loose || y.loose};
    result.loose |= (result.rises & result.falls) != 0;
    return result;
}

// Proofs take x % n to be below n, which is false if n is 0.
static void note_moduli(Prover *prover, Expr e) {
    for (int i = 0; i < e->term_count; i++)
        note_moduli(prover, e->terms[i].factor);
    if (!e->b)
        return;
    note_moduli(prover, e->a);
    note_moduli(prover, e->b);
    if (e->kind == EXPR_MOD && e->b->low == 0)
        LIST_PUSH(prover->b->graph->arena, prover->divisors, e->b);
}

static Extremes find_extremes(Prover *prover, Expr e) {
    Expr zero = build_extent(prover->b, 0);
    Extremes x = {e, e, .known = true};
    if (!e->has_index) {
        note_moduli(prover, e);
        return x;
    }
    if (e->kind == EXPR_INDEX)
        return (Extremes){zero, expr_add_int(e->a, -1), .rises = axes_used(e), .known = true};
    if (e->kind == EXPR_SUM) {
        x.least = x.most = build_extent(prover->b, e->value);
        for (int i = 0; i < e->term_count; i++) {
            Extremes factor = find_extremes(prover, e->terms[i].factor);
            x = combined(x, scaled(factor, e->terms[i].coefficient), expr_add);
        }
        return x;
    }
    x = find_extremes(prover, e->a);
    Extremes y = find_extremes(prover, e->b);
    if (e->kind == EXPR_MIN || e->kind == EXPR_MAX)
        return combined(x, y, e->kind == EXPR_MIN ? expr_min : expr_max);
    if (e->kind == EXPR_PRODUCT) {
        x.known &= proves_le(prover, zero, x.least) && proves_le(prover, zero, y.least);
        return combined(x, y, expr_mul);
    }
    x.known &= !e->b->has_index && e->b->high > 0;
    LIST_PUSH(prover->b->graph->arena, prover->divisors, e->b);
    if (e->kind == EXPR_DIV)
        return combined(x, y, expr_div);
    return (Extremes){zero, expr_add_int(e->b, -1), .known = x.known, .loose = true};
}

// Evaluates a static index at every position, if the budget allows.
static bool evaluate_extremes(Translator *t, const Shape *shape, Expr index, Extremes *extremes) {
    AxisSet used = axes_used(index);
    int64_t extents[MAX_RANK] = {0}, position[MAX_RANK] = {0};
    double work = index->size;
    for (int d = 0; d < shape->rank; d++) {
        if (used >> d & 1 && !expr_is_const(shape->at[d]))
            return false;
        extents[d] = used >> d & 1 ? shape->at[d]->value : 1;
        work *= (double)extents[d];
    }
    if (index->has_symbol || work > (double)t->evaluations)
        return false;
    t->evaluations -= (int64_t)work;
    int64_t least = INT64_MAX, most = INT64_MIN;
    for (int d = -1; d < shape->rank;) {
        int64_t value = expr_evaluate(index, NULL, position);
        least = value < least ? value : least;
        most = value > most ? value : most;
        for (d = 0; d < shape->rank && ++position[d] == extents[d]; d++)
            position[d] = 0;
    }
    *extremes = (Extremes){build_extent(&t->b, least), build_extent(&t->b, most), .known = true};
    return true;
}

// Whether no part of `e` can leave 64 bits.
static bool stays_small(Expr e) {
    bool small = e->low > INT64_MIN && e->high < INT64_MAX;
    for (int i = 0; i < e->term_count; i++)
        small = small && stays_small(e->terms[i].factor);
    return small && (!e->b || (stays_small(e->a) && stays_small(e->b)));
}

typedef LIST(Expr) Excesses;

// Lists x - y, unless x <= y is proved.
static void want_le(Prover *prover, Excesses *excesses, Expr x, Expr y) {
    if (!proves_le(prover, x, y))
        LIST_PUSH(prover->b->graph->arena, *excesses, expr_sub(x, y));
}

// What must be at most 0 for the extremes to be in range.
static Excesses unproved(Prover *prover, const Extremes *extremes, Expr extent) {
    Excesses excesses = {0};
    want_le(prover, &excesses, build_extent(prover->b, 0), extremes->least);
    want_le(prover, &excesses, expr_add_int(extremes->most, 1), extent);
    LIST_EACH (divisor, prover->divisors)
        want_le(prover, &excesses, build_extent(prover->b, 1), *divisor);
    return excesses;
}

// Whether the prover of expressions, which knows more about remainders, finds the index in range.
// It takes each divisor, and the extent, to be positive.
static bool is_in_range(const Prover *prover, Expr index, Expr extent) {
    return expr_proves_le(build_extent(prover->b, 0), index) && expr_proves_lt(index, extent);
}

static bool decide(Translator *t, const Shape *shape, Expr index, Expr extent, int axis) {
    Builder *b = &t->b;
    Prover prover = {.b = b, .shape = shape};
    Extremes extremes = find_extremes(&prover, index);
    if (extremes.known && is_in_range(&prover, index, extent))
        extremes = (Extremes){build_extent(b, 0), build_extent(b, 0), .known = true};
    Excesses excesses = unproved(&prover, &extremes, extent);
    bool sound = extremes.known && !b->graph->pool->overflowed;
    b->graph->pool->overflowed = false;
    if (sound && !excesses.count)
        return true;
    if ((!sound || extremes.loose) && stays_small(index) &&
        evaluate_extremes(t, shape, index, &extremes)) {
        prover.divisors.count = 0;
        excesses = unproved(&prover, &extremes, extent);
        sound = true;
    }
    if (!sound || extremes.loose)
        return false;
    LIST_EACH (excess, excesses)
        if (!expr_is_const(*excess) && !stays_small(*excess))
            return false;
    // A block may never run, so there a read that is out of bounds fails only when it happens.
    LIST_EACH (excess, excesses)
        if (t->block_depth && (*excess)->low > 0)
            return false;

    Expr one = build_extent(b, 1), filled = one; // 0 if the shape is empty, and otherwise 1
    for (int d = 0; d < shape->rank; d++)
        filled = expr_mul(filled, expr_min(expr_max_int(shape->at[d], 0), one));
    const char *what = arena_format(
        b->graph->arena, "the index %s must stay within axis %d of its source, of extent %s",
        expr_string(index), axis, expr_string(extent));
    LIST_EACH (excess, excesses) {
        if ((*excess)->low > 0 && filled == one)
            build_fail(b, "reads out of bounds: %s, but it runs from %s to %s", what,
                       expr_string(extremes.least), expr_string(extremes.most));
        build_require_le(b, expr_mul(filled, *excess), build_extent(b, 0), what);
    }
    return true;
}

bool bounds_require(Translator *t, const Shape *shape, Expr index, Expr extent, int axis) {
    for (int d = 0; d < shape->rank; d++)
        if (shape->at[d]->high <= 0)
            return true;
    if (builder_failed(&t->b) || (index->kind == EXPR_INDEX && index->a == extent))
        return true;
    return decide(t, shape, index, extent, axis);
}
