// Row reductions on a GPU's block, with the CPU's bits.
//
// ORDER_LANES has SUM_LANES chains, however many threads a row has. Where there are more, all of
// them compute terms into shared memory, and the first few then add those up. A row of fixed length
// stays in its threads' registers from one pass to the next.
#include "compiler/loops/gpu/block.h"

#include "base/integer.h"

enum {
    MOST_KEPT = 32, // elements of a row, in one thread
    IN_FLIGHT = 16, // likewise of one that is read in a loop, unless math functions hide the wait
    UNROLLED_TERMS = 8,
};

typedef struct Rows {
    Lowering *l;
    Emitter *e;
    int axis; // the reduced one
    Expr extent;
    int rows, members; // in the block, and threads for each
    int width, step;   // elements that one member takes at a time, and that all do
    bool across;       // neighbouring threads have different rows
    Expr row, member;
    Point point;
    Expr exists; // positive unless the row lies past the end; NULL if none does
    // The member's places along the row and what remains from each, if they stay in registers.
    int kept_count;
    Point *kept;
    Expr remaining[MOST_KEPT];
    const Memory *terms[DTYPE_COUNT];
} Rows;

// One reduction.
typedef struct Pass {
    const Value *reduce;
    const Reg *nothing;
    const Memory *terms, *chains; // shared
    int term_count;
    const Reg *sum; // of the member's own terms, if it adds them itself
} Pass;

static Expr shared_at(const Rows *r, int length, Expr i) {
    return r->across ? expr_add(expr_mul_int(i, r->rows), r->row)
                     : expr_add(expr_mul_int(r->row, length), i);
}

// The member's place in the step from `start` on.
static Expr own_position(const Rows *r, Expr start) {
    return expr_add(start, expr_mul_int(r->member, r->width));
}

static Expr with_lanes(const Rows *r, Expr position) {
    return r->width > 1 ? expr_add(position, r->e->function->lane) : position;
}

// `offset` is the step's first position among those that are visited.
typedef void Visit(Rows *r, const Pass *pass, Point *point, Expr remaining, Expr offset);

// Visits the member's places among the `length` from `start` on.
static void walk(Rows *r, const Pass *pass, Expr start, Expr length, Visit *visit) {
    for (int i = 0; i < r->kept_count; i++)
        visit(r, pass, &r->kept[i], r->remaining[i], emit_int(r->e, (int64_t)i * r->step));
    if (r->kept)
        return;
    int unroll = (schedule_has_recipe(r->l->kernel) ? GPU_LANES : IN_FLIGHT) / r->width;
    Expr steps = expr_ceil_div_int(length, r->step);
    Expr offset = expr_mul_int(emit_for_unrolled(r->e, "k", steps, unroll), r->step);
    Point point = r->point;
    Expr remaining =
        block_move(r->l, &point, r->axis, own_position(r, expr_add(start, offset)), r->width);
    visit(r, pass, &point, remaining, offset);
    emit_end(r->e);
}

static void take_term(Rows *r, const Pass *pass, Point *point, Expr remaining, Expr offset) {
    const Reg *term = block_pad(r->l, lower_value(r->l, point, pass->reduce->operands[0]),
                                remaining, r->width > 1, pass->nothing);
    if (pass->sum) {
        emit_accumulate(r->e, pass->sum, pass->reduce->reduction.op, term, NULL);
        return;
    }
    Expr at = shared_at(r, pass->term_count, with_lanes(r, own_position(r, offset)));
    emit_store(r->e, pass->terms, at, NULL, term);
}

// Each of the first members adds up one chain of the `count` terms in shared memory.
static void add_chains(Rows *r, const Pass *pass, Expr count) {
    Emitter *e = r->e;
    emit_barrier(e);
    emit_if_positive(e, expr_sub(emit_int(e, SUM_LANES), r->member));
    const Reg *sum = emit_accumulator(e, pass->nothing, false);
    Expr length = expr_ceil_div_int(count, SUM_LANES);
    int together = 1;
    while (together < UNROLLED_TERMS && expr_equals_int(expr_mod_int(length, 2L * together), 0))
        together *= 2;
    Expr first = expr_mul_int(emit_for(e, "k", expr_div_int(length, together)), together);
    for (int i = 0; i < together; i++) {
        Expr term = expr_add(expr_mul_int(expr_add_int(first, i), SUM_LANES), r->member);
        emit_accumulate(e, sum, pass->reduce->reduction.op,
                        emit_load(e, pass->terms, shared_at(r, pass->term_count, term), NULL),
                        NULL);
    }
    emit_end(e);
    emit_store(e, pass->chains, shared_at(r, SUM_LANES, r->member), NULL, sum);
    emit_end(e);
}

// Gives every member the result for `length` terms from `start` on.
static const Reg *reduce_block(Rows *r, Pass *pass, Expr start, Expr length) {
    Emitter *e = r->e;
    Op op = pass->reduce->reduction.op;
    bool in_order = pass->terms && pass->reduce->reduction.order == ORDER_LANES;
    pass->sum = in_order ? NULL : emit_accumulator(e, pass->nothing, r->width > 1);
    walk(r, pass, start, length, take_term);
    const Reg *values[SUM_LANES];
    if (in_order) {
        add_chains(r, pass, expr_mul_int(expr_ceil_div_int(length, r->step), r->step));
    } else if (pass->terms) {
        for (int lane = 0; lane < r->width; lane++)
            values[lane] = emit_lane(e, pass->sum, lane);
        emit_store(e, pass->terms, shared_at(r, pass->term_count, r->member), NULL,
                   fold_halves(e, op, values, r->width));
        add_chains(r, pass, emit_int(e, r->members));
    } else {
        Expr chain = with_lanes(r, own_position(r, emit_int(e, 0)));
        emit_store(e, pass->chains, shared_at(r, SUM_LANES, chain), NULL, pass->sum);
    }
    emit_barrier(e);
    for (int i = 0; i < SUM_LANES; i++)
        values[i] = emit_load(e, pass->chains, shared_at(r, SUM_LANES, emit_int(e, i)), NULL);
    return fold_halves(e, op, values, SUM_LANES);
}

// Opens a loop and a test, in which the members share out the numbers below `count`.
static Expr open_shares(Rows *r, const char *name, Expr count) {
    Expr turn = emit_for(r->e, name, expr_ceil_div_int(count, r->members));
    Expr number = expr_add(expr_mul_int(turn, r->members), r->member);
    emit_if_positive(r->e, expr_sub(count, number));
    return emit_let(r->e, name, count, number);
}

// Pairs the `count` results from `first` on, a level at a time, and leaves the last one at `first`.
static void pair_blocks(Rows *r, Op op, const Memory *blocks, Expr first, Expr count) {
    Emitter *e = r->e;
    emit_barrier(e);
    Expr gap = emit_for_doubling(e, "gap", count), stride = expr_mul_int(gap, 2);
    Expr pairs = expr_div(expr_add_int(expr_add(count, gap), -1), stride);
    Expr left = expr_add(first, expr_mul(open_shares(r, "pair", pairs), stride));
    const Reg *x = emit_load(e, blocks, left, NULL);
    const Reg *y = emit_load(e, blocks, expr_add(left, gap), NULL);
    emit_store(e, blocks, left, NULL, emit_binary(e, op, x, y));
    emit_end(e);
    emit_end(e);
    emit_barrier(e);
    emit_end(e);
}

static const Reg *reduce_blocks(Rows *r, Pass *pass, Expr count) {
    Emitter *e = r->e;
    int size = reduction_block(pass->reduce);
    const Memory *blocks =
        emit_scratch(e, "blocks", pass->reduce->dtype, expr_mul_int(count, r->rows));
    const Reg *result = emit_accumulator(e, pass->nothing, false);
    Expr first = expr_mul(r->row, count), several = expr_add_int(count, size == 1 ? 0 : -1);
    if (size == 1) {
        Point point = r->point;
        point.at[r->axis] = open_shares(r, "block", count);
        emit_store(e, blocks, expr_add(first, point.at[r->axis]), NULL,
                   lower_value(r->l, &point, pass->reduce->operands[0]));
        emit_end(e);
    } else {
        Expr block = emit_for(e, "block", count), start = expr_mul_int(block, size);
        emit_move(e, result,
                  reduce_block(r, pass, start, expr_min_int(expr_sub(r->extent, start), size)));
        emit_if_positive(e, several);
        emit_if_positive(e, expr_sub(emit_int(e, 1), r->member));
        emit_store(e, blocks, expr_add(first, block), NULL, result);
        emit_end(e);
        emit_barrier(e);
        emit_end(e);
    }
    emit_end(e);
    emit_if_positive(e, several);
    pair_blocks(r, pass->reduce->reduction.op, blocks, first, count);
    emit_move(e, result, emit_load(e, blocks, first, NULL));
    emit_end(e);
    return result;
}

static Expr block_count(const Rows *r, const Value *reduce) {
    return reduce->reduction.order == ORDER_LANES
               ? expr_ceil_div_int(r->extent, reduction_block(reduce))
               : emit_int(r->e, 1);
}

static bool has_blocks(const Rows *r, const Value *reduce) {
    return reduce->reduction.cut == 1 || block_count(r, reduce)->high > 1;
}

// Computes, once for all its places, what a pass needs that does not change along the row.
static void prepare(Rows *r, int value) {
    lower_invariants(r->l, &r->point, value, r->axis);
    for (int i = 0; i < r->kept_count; i++)
        for (int v = 0; v <= value; v++)
            if (r->point.known[v])
                r->kept[i].known[v] = r->point.known[v];
}

static const Reg *lower_reduction(Rows *r, const Value *reduce) {
    Emitter *e = r->e;
    Pass pass = {.reduce = reduce,
                 .nothing = emit_constant(e, reduce->dtype,
                                          op_identity(reduce->reduction.op, reduce->dtype)),
                 .term_count = gpu_row_terms(r->l->kernel, r->l->schedule, reduce)};
    pass.terms = pass.term_count ? r->terms[reduce->dtype] : NULL;
    if (reduce->reduction.cut != 1)
        pass.chains = emit_shared(e, "chains", reduce->dtype, r->rows * SUM_LANES);
    prepare(r, reduce->operands[0]);
    return has_blocks(r, reduce) ? reduce_blocks(r, &pass, block_count(r, reduce))
                                 : reduce_block(r, &pass, emit_int(e, 0), r->extent);
}

static void store_place(Rows *r, const Pass *pass, Point *point, Expr remaining, Expr offset) {
    (void)pass, (void)offset;
    block_if_any(r->l, remaining);
    lower_result(r->l, point);
    emit_end(r->e);
}

static void place_row(Rows *r) {
    Lowering *l = r->l;
    Expr thread = r->e->function->thread;
    r->row = r->across ? expr_mod_int(thread, r->rows) : expr_div_int(thread, r->members);
    r->member = r->across ? expr_div_int(thread, r->rows) : expr_mod_int(thread, r->members);
    Expr rest = r->row;
    for (int a = r->axis - 1; a >= 0; a--) {
        Expr position = expr_add(l->spans[a].start, expr_mod_int(rest, l->schedule->tile[a]));
        r->exists = block_both(r->exists, block_move(l, &r->point, a, position, 1));
        rest = expr_div_int(rest, l->schedule->tile[a]);
    }
}

static void make_room(Rows *r) {
    int64_t terms[DTYPE_COUNT] = {0};
    bool keeps = expr_is_const(r->extent) && r->extent->value <= (int64_t)MOST_KEPT * r->members;
    LIST_EACH (value, r->l->kernel->values) {
        if (value->kind != VALUE_REDUCE)
            continue;
        keeps &= !has_blocks(r, value);
        terms[value->dtype] =
            greater(terms[value->dtype], gpu_row_terms(r->l->kernel, r->l->schedule, value));
    }
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (terms[dtype])
            r->terms[dtype] = emit_shared(r->e, "terms", dtype, r->rows * (int)terms[dtype]);
    if (!keeps)
        return;
    r->kept_count = (int)((r->extent->value + r->step - 1) / r->step);
    r->kept = arena_alloc_block(r->e->arena, sizeof(Point) * (size_t)r->kept_count);
    for (int i = 0; i < r->kept_count; i++) {
        Expr position = own_position(r, emit_int(r->e, (int64_t)i * r->step));
        r->kept[i] = r->point;
        r->remaining[i] = block_move(r->l, &r->kept[i], r->axis, position, r->width);
    }
}

void lower_block_rows(Lowering *l) {
    const Kernel *kernel = l->kernel;
    const Schedule *s = l->schedule;
    int axis = kernel->axis_count - 1;
    Rows r = {.l = l,
              .e = &l->e,
              .axis = axis,
              .extent = kernel->axes[axis].extent,
              .rows = l->e.function->block_size / s->split,
              .members = s->split,
              .width = s->reg[axis],
              .step = s->split * s->reg[axis],
              .across = s->vector != NO_AXIS && s->vector != axis,
              .point.lane_axis = NO_AXIS};
    place_row(&r);
    make_room(&r);
    for (int v = 0; v < kernel->values.count; v++)
        if (kernel->values.items[v].kind == VALUE_REDUCE)
            r.point.known[v] = lower_reduction(&r, &kernel->values.items[v]);
    block_if_any(l, r.exists);
    if (expr_uses(kernel->store.offset, kernel->axes[axis].variable)) {
        prepare(&r, kernel->values.count - 1);
        walk(&r, NULL, emit_int(r.e, 0), r.extent, store_place);
    } else {
        store_place(&r, NULL, &r.point, expr_sub(emit_int(r.e, 1), r.member), NULL);
    }
    emit_end(r.e);
    if (r.kept)
        arena_release_block(r.e->arena, r.kept);
}
