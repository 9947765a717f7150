// Proving inequalities, and the minimum and maximum that those proofs simplify.
//
// Where ranges do not settle e >= 0, the newest atom of e is replaced by a bound on it, and the
// rest is tried again: seq - 1 - j becomes seq - 1 - (seq - 1).
#include "compiler/expr/internal.h"

enum { PROOF_STEPS = 32 };

static bool nonnegative(Expr e, int *steps);

// The atom with the greatest serial below `limit`, other than a symbol. NULL if there is none.
static Expr newest_atom(Expr e, int limit) {
    Expr newest = NULL;
    for (int i = 0; i < expr_term_count(e); i++) {
        for (Expr rest = expr_term(e, i).factor; rest;) {
            Expr atom = rest->kind == EXPR_PRODUCT ? rest->b : rest;
            rest = rest->kind == EXPR_PRODUCT ? rest->a : NULL;
            if (atom->kind != EXPR_SYMBOL && atom->serial < limit &&
                (!newest || atom->serial > newest->serial))
                newest = atom;
        }
    }
    return newest;
}

// What `atom` is multiplied by in `e`.
static Expr multiplier(Expr e, Expr atom) {
    Sum sum;
    sum_start(&sum, e->pool);
    for (int i = 0; i < expr_term_count(e); i++) {
        Expr rest = expr_cancel(expr_term(e, i).factor, atom);
        if (rest)
            sum_add(&sum, rest, expr_term(e, i).coefficient);
    }
    return sum_finish(&sum);
}

static bool holds_at(Expr rest, Expr scale, Expr bound, int *steps) {
    return nonnegative(expr_add(rest, expr_mul(scale, bound)), steps);
}

// Whether rest + scale * atom >= 0, judged at the bounds of the atom.
static bool holds_at_bounds(Expr rest, Expr scale, Expr atom, int *steps) {
    bool falls = scale->high <= 0, rises = scale->low >= 0;
    switch (atom->kind) {
    case EXPR_INDEX: return falls && holds_at(rest, scale, expr_add_int(atom->a, -1), steps);
    case EXPR_MOD:
        // A remainder is not below a divisor of 0. An index is only divided by the extent of an
        // axis that it lies in, or else by what has been shown to be positive.
        return falls && atom->b->low >= !atom->a->has_index &&
               holds_at(rest, scale, expr_add_int(atom->b, -1), steps);
    case EXPR_DIV: {
        // x - (c - 1) <= c * (x / c) <= x. Being whole, the sum is >= 0 once it is above -1.
        int64_t c = atom->b->low;
        if (!expr_is_const(atom->b) || c <= 0 || !(falls || rises))
            return false;
        Expr scaled = expr_add_int(expr_mul_int(rest, c), c - 1);
        return holds_at(scaled, scale, expr_add_int(atom->a, falls ? 0 : 1 - c), steps);
    }
    case EXPR_MIN:
    case EXPR_MAX:
        if (atom->kind == EXPR_MIN ? falls : rises)
            return holds_at(rest, scale, atom->a, steps) || holds_at(rest, scale, atom->b, steps);
        return holds_at(rest, scale, atom->a, steps) && holds_at(rest, scale, atom->b, steps);
    case EXPR_CONST:
    case EXPR_SYMBOL:
    case EXPR_SUM:
    case EXPR_PRODUCT: break;
    }
    return false;
}

static bool nonnegative(Expr e, int *steps) {
    if (e->low >= 0 || e->high < 0)
        return e->low >= 0;
    for (Expr atom = newest_atom(e, INT32_MAX); atom; atom = newest_atom(e, atom->serial)) {
        if (--*steps < 0)
            return false;
        Expr scale = multiplier(e, atom);
        if (holds_at_bounds(expr_sub(e, expr_mul(scale, atom)), scale, atom, steps))
            return true;
    }
    return false;
}

// Whether a + gap <= b.
static bool proves(Expr a, Expr b, int gap) {
    if (a == b)
        return gap == 0;
    if (a->high < b->low || a->low > b->high || (expr_is_const(a) && expr_is_const(b)))
        return a->high < b->low;
    // An overflow here only loses the proof.
    ExprPool *pool = a->pool;
    bool before = pool->overflowed;
    pool->overflowed = false;
    int steps = PROOF_STEPS;
    bool proved = nonnegative(expr_add_int(expr_sub(b, a), -gap), &steps) && !pool->overflowed;
    pool->overflowed = before;
    return proved;
}

bool expr_proves_le(Expr a, Expr b) {
    return expr_equals_int(b, INT64_MAX) || expr_equals_int(a, INT64_MIN) || proves(a, b, 0);
}

bool expr_proves_lt(Expr a, Expr b) {
    return proves(a, b, 1);
}

static Expr extreme(ExprKind kind, Expr a, Expr b) {
    if (expr_proves_le(a, b))
        return kind == EXPR_MIN ? a : b;
    if (expr_proves_le(b, a))
        return kind == EXPR_MIN ? b : a;
    return a->serial < b->serial ? expr_binary(kind, a, b) : expr_binary(kind, b, a);
}

Expr expr_min(Expr a, Expr b) {
    return extreme(EXPR_MIN, a, b);
}

Expr expr_max(Expr a, Expr b) {
    return extreme(EXPR_MAX, a, b);
}

Expr expr_min_int(Expr a, int64_t b) {
    return expr_min(a, expr_const(a->pool, b));
}

Expr expr_max_int(Expr a, int64_t b) {
    return expr_max(a, expr_const(a->pool, b));
}

Expr expr_is_zero(Expr a) {
    return expr_sub(expr_const(a->pool, 1), expr_min_int(a, 1));
}

Expr expr_is_one(Expr a) {
    return expr_sub(expr_min_int(a, 1), expr_min_int(expr_max_int(expr_add_int(a, -1), 0), 1));
}
