// A contraction on a GPU's block, with the CPU's bits.
//
// Both operands pass through shared memory a tile at a time. While the threads multiply one tile,
// their loads of the next are in flight, and they store it in a second buffer. A tile that reaches
// past the last term is filled with +0 on one side and -0 on the other: adding -0 changes no sum.
//
// With a split, the block is that many teams. Each takes one chain of the sum at a time, and their
// results are then added in order.
#include "compiler/loops/gpu/block.h"

typedef struct Side {
    SharedTile tile;
    const Memory *shared;
    int count, width; // a thread reads `count` times `width` elements for each term
    int threads;      // those with different rows, or columns
    Expr thread;      // among them
    int piece_count;
    Piece *pieces;
} Side;

typedef struct Product {
    Lowering *l;
    Emitter *e;
    const Value *reduce;
    Side sides[2];
    int teams, team_size;
    Expr team, member;
    int chain_steps;  // tiles in a chain; 0 if the sum is one
    Expr steps;       // tiles that the first team takes
    int vectors;      // accumulators in a row
    int count;        // accumulators
    const Reg **sums; // of the present chain
} Product;

static const Reg *constant(const Product *p, double value) {
    return emit_constant(p->e, p->reduce->dtype, scalar_from_double(p->reduce->dtype, value));
}

// A warp covers few rows and few columns, so that its reads of shared memory coincide.
static void place_threads(Product *p) {
    enum { WARP_COLUMNS = 8, WARP_ROWS = WARP_SIZE / WARP_COLUMNS };
    Side *lhs = &p->sides[0], *rhs = &p->sides[1];
    p->team_size = lhs->threads * rhs->threads;
    p->team = expr_div_int(p->e->function->thread, p->team_size);
    p->member = expr_mod_int(p->e->function->thread, p->team_size);
    bool squares = rhs->threads % WARP_COLUMNS == 0 && lhs->threads % WARP_ROWS == 0;
    int wide = squares ? WARP_COLUMNS : rhs->threads, high = squares ? WARP_ROWS : lhs->threads;
    Expr group = expr_div_int(p->member, (int64_t)wide * high);
    Expr row = expr_mod_int(expr_div_int(p->member, wide), high);
    row = expr_add(expr_mul_int(expr_div_int(group, rhs->threads / wide), high), row);
    Expr column = expr_mul_int(expr_mod_int(group, rhs->threads / wide), wide);
    column = expr_add(column, expr_mod_int(p->member, wide));
    lhs->thread = emit_let(p->e, "row", emit_int(p->e, lhs->threads), row);
    rhs->thread = emit_let(p->e, "column", emit_int(p->e, rhs->threads), column);
}

// A thread's rows, or columns, come in groups of `width`, between which lie the other threads'.
static Expr position_in_tile(const Side *side, Expr element) {
    Expr group = expr_mul_int(expr_div_int(element, side->width), side->threads);
    return expr_add(expr_mul_int(expr_add(group, side->thread), side->width),
                    expr_mod_int(element, side->width));
}

static Expr buffer_start(const Product *p, const Side *side, Expr step) {
    Expr buffer = expr_add(expr_mul_int(p->team, 2), expr_mod_int(step, 2));
    return expr_mul_int(buffer, side->tile.size);
}

// Starts the loads of a step's tiles. Nothing waits for them until `put`.
static void fetch(Product *p, Expr step) {
    Expr tile = step;
    if (p->teams > 1) {
        Expr round = expr_div_int(step, p->chain_steps);
        Expr chain = expr_add(expr_mul_int(round, p->teams), p->team);
        tile = expr_add(expr_mul_int(chain, p->chain_steps), expr_mod_int(step, p->chain_steps));
    }
    Expr first_term = expr_mul_int(tile, p->l->schedule->tile[AXIS_K]);
    for (Side *side = p->sides; side < p->sides + 2; side++) {
        bool needed[MAX_VALUES] = {0};
        kernel_mark_needed(p->l->kernel, side->tile.value, needed);
        for (int i = 0; i < side->piece_count; i++) {
            Expr number = expr_add_int(p->member, (int64_t)i * p->team_size);
            side->pieces[i] = block_piece(p->l, &side->tile, number, GPU_LANES, first_term);
            for (int v = 0; v <= side->tile.value; v++)
                if (needed[v] && p->l->kernel->values.items[v].kind == VALUE_LOAD)
                    lower_value(p->l, &side->pieces[i].point, v);
        }
    }
}

static void put(Product *p, Expr step) {
    for (Side *side = p->sides; side < p->sides + 2; side++)
        for (int i = 0; i < side->piece_count; i++)
            block_put(p->l, &side->tile, &side->pieces[i], side->shared,
                      buffer_start(p, side, step), constant(p, side == p->sides ? 0.0 : -0.0));
    emit_barrier(p->e);
}

static const Reg *read_group(const Product *p, const Side *side, Expr line, int group) {
    Expr first = emit_int(p->e, (int64_t)group * side->width);
    Expr at = expr_add(line, position_in_tile(side, first));
    return emit_load(p->e, side->shared, side->width > 1 ? expr_add(at, p->e->function->lane) : at,
                     NULL);
}

static void multiply(Product *p, Expr step) {
    Emitter *e = p->e;
    const Side *lhs = &p->sides[0], *rhs = &p->sides[1];
    // In two loops, so that the skew needs no division.
    const Schedule *s = p->l->schedule;
    int quads = (s->unroll + GPU_LANES - 1) / GPU_LANES;
    Expr k = expr_mul_int(
        emit_for_unrolled(e, "k", emit_int(e, s->tile[AXIS_K] / GPU_LANES), quads), GPU_LANES);
    k = expr_add(k, emit_for_unrolled(e, "k", emit_int(e, GPU_LANES), GPU_LANES));
    Expr rows = expr_add(buffer_start(p, lhs, step), block_line(&lhs->tile, k));
    Expr columns = expr_add(buffer_start(p, rhs, step), block_line(&rhs->tile, k));
    for (int row = 0; row < lhs->count * lhs->width; row++) {
        const Reg *x = emit_lane(e, read_group(p, lhs, rows, row / lhs->width), row % lhs->width);
        for (int vector = 0; vector < p->vectors; vector++) {
            const Reg *y = read_group(p, rhs, columns, vector);
            const Reg *sum = p->sums[row * p->vectors + vector];
            if (p->reduce->reduction.fused)
                emit_accumulate(e, sum, OP_FMA, x, y);
            else
                emit_accumulate(e, sum, OP_ADD, emit_binary(e, OP_MUL, x, y), NULL);
        }
    }
    emit_end(e);
    emit_end(e);
}

static const Reg **new_sums(const Product *p, int count, double start) {
    const Reg **sums = ARENA_NEW(p->e->arena, const Reg *, count);
    for (int i = 0; i < count; i++)
        sums[i] = emit_accumulator(p->e, constant(p, start), p->sides[1].width > 1);
    return sums;
}

// After the last step there is no tile to fetch, and the last is fetched again.
static void lower_chain(Product *p, Expr first, Expr count) {
    Emitter *e = p->e;
    p->sums = new_sums(p, p->count, 0);
    Expr step = expr_add(first, emit_for(e, "step", count)), next = expr_add_int(step, 1);
    bool more = p->steps->high > 1;
    if (more)
        fetch(p, emit_let(e, "next", p->steps, expr_min(next, expr_add_int(p->steps, -1))));
    multiply(p, step);
    if (more)
        put(p, next);
    emit_end(e);
}

// The teams share out the accumulators whose chains they add up.
static int owned_count(const Product *p) {
    return (p->count + p->teams - 1) / p->teams;
}

static Expr owned(const Product *p, int i) {
    return expr_add_int(expr_mul_int(p->team, owned_count(p)), i);
}

static Expr exchange_at(const Product *p, Expr team, Expr accumulator) {
    Expr slot = expr_mul_int(expr_add(expr_mul_int(team, p->count), accumulator), p->team_size);
    Expr at = expr_mul_int(expr_add(slot, p->member), p->sides[1].width);
    return p->sides[1].width > 1 ? expr_add(at, p->e->function->lane) : at;
}

// The next round's first barrier keeps its results from overwriting these too soon.
static void add_teams(Product *p, const Memory *exchange, Expr chains_left, const Reg **totals) {
    Emitter *e = p->e;
    for (int i = 0; i < p->count; i++)
        emit_store(e, exchange, exchange_at(p, p->team, emit_int(e, i)), NULL, p->sums[i]);
    emit_barrier(e);
    Expr team = emit_for(e, "team", expr_min_int(chains_left, p->teams));
    for (int i = 0; i < owned_count(p); i++) {
        Expr at = exchange_at(p, team, expr_min_int(owned(p, i), p->count - 1));
        emit_accumulate(e, totals[i], OP_ADD, emit_load(e, exchange, at, NULL), NULL);
    }
    emit_end(e);
}

static const Reg **lower_chains(Product *p, Expr chains) {
    Emitter *e = p->e;
    const int *tile = p->l->schedule->tile;
    const Memory *exchange = p->teams > 1 ? emit_shared(e, "chains", p->reduce->dtype,
                                                        p->teams * tile[AXIS_M] * tile[AXIS_N])
                                          : NULL;
    const Reg **totals = new_sums(p, owned_count(p), -0.0);
    Expr round = emit_for(e, "round", expr_ceil_div_int(chains, p->teams));
    Expr first = expr_mul_int(round, p->chain_steps);
    lower_chain(p, first, expr_min_int(expr_sub(p->steps, first), p->chain_steps));
    if (exchange)
        add_teams(p, exchange, expr_sub(chains, expr_mul_int(round, p->teams)), totals);
    for (int i = 0; !exchange && i < p->count; i++)
        emit_accumulate(e, totals[i], OP_ADD, p->sums[i], NULL);
    emit_end(e);
    return totals;
}

static void finish(const Product *p, const Reg **totals) {
    const Side *lhs = &p->sides[0], *rhs = &p->sides[1];
    for (int i = 0; i < owned_count(p); i++) {
        Expr accumulator = owned(p, i);
        emit_if_positive(p->e, expr_sub(emit_int(p->e, p->count), accumulator));
        Expr column = expr_mul_int(expr_mod_int(accumulator, p->vectors), rhs->width);
        block_finish(p->l, position_in_tile(lhs, expr_div_int(accumulator, p->vectors)),
                     position_in_tile(rhs, column), rhs->width, totals[i]);
        emit_end(p->e);
    }
}

static void start_sides(Product *p) {
    const Schedule *s = p->l->schedule;
    for (int i = 0; i < 2; i++) {
        Side *side = &p->sides[i];
        side->tile = gpu_shared_tile(p->l->kernel, s, i);
        int reg = s->reg[side->tile.axis];
        side->width = (i ? s->vector == AXIS_N : reg % GPU_LANES == 0) ? GPU_LANES : 1;
        side->count = reg / side->width;
        side->threads = s->tile[side->tile.axis] / reg;
        side->shared =
            emit_shared(p->e, i ? "rhs" : "lhs", side->tile.dtype, 2 * p->teams * side->tile.size);
    }
    place_threads(p);
    for (Side *side = p->sides; side < p->sides + 2; side++) {
        int pieces = side->tile.lines * side->tile.length / GPU_LANES;
        side->piece_count = (pieces + p->team_size - 1) / p->team_size;
        side->pieces = arena_alloc_block(p->e->arena, sizeof(Piece) * (size_t)side->piece_count);
    }
}

void lower_block_contraction(Lowering *l) {
    const Kernel *kernel = l->kernel;
    int depth = l->schedule->tile[AXIS_K], chain = contraction_chain_length(kernel);
    Product p = {.l = l,
                 .e = &l->e,
                 .reduce = &kernel->values.items[kernel_reduction(kernel)],
                 .teams = gpu_split(l->schedule),
                 .chain_steps = chain / depth};
    start_sides(&p);
    p.vectors = p.sides[1].count;
    p.count = l->schedule->reg[AXIS_M] * p.vectors;
    Expr terms = kernel->axes[AXIS_K].extent;
    Expr chains = chain ? expr_max_int(expr_ceil_div_int(terms, chain), 1) : NULL;
    p.steps = expr_ceil_div_int(terms, depth);
    if (p.teams > 1) {
        Expr rounds = expr_div_int(terms, (int64_t)chain * p.teams);
        Expr rest = expr_min_int(expr_mod_int(terms, (int64_t)chain * p.teams), chain);
        p.steps = expr_add(expr_mul_int(rounds, p.chain_steps), expr_ceil_div_int(rest, depth));
    }

    emit_if_positive(p.e, terms);
    fetch(&p, emit_int(p.e, 0));
    put(&p, emit_int(p.e, 0));
    emit_end(p.e);
    if (chains) {
        finish(&p, lower_chains(&p, chains));
    } else {
        lower_chain(&p, emit_int(p.e, 0), p.steps);
        finish(&p, p.sums);
    }
    arena_release_block(p.e->arena, p.sides[0].pieces);
    arena_release_block(p.e->arena, p.sides[1].pieces);
}
