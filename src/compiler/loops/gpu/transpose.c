// A map on a GPU's block, some of whose loads lie along another axis than its store. The threads
// read those along that axis into shared memory, and then take their places along the store's.
#include "compiler/loops/gpu/block.h"

typedef struct Transposition {
    Lowering *l;
    int along, across; // the store's axis, and the loads'
    int turns;
} Transposition;

// The thread's place in one turn, with neighbours along `quick`. Gives what remains there.
static Expr place(const Transposition *t, int turn, int quick, Point *point, Expr *shared_at) {
    Lowering *l = t->l;
    const int *tile = l->schedule->tile;
    Expr number = expr_add_int(l->e.function->thread, (int64_t)turn * l->e.function->block_size);
    Expr in_tile[MAX_AXES] = {0}, remaining = NULL;
    *point = (Point){.lane_axis = NO_AXIS};
    for (int a = 0; a < l->kernel->axis_count; a++) {
        in_tile[a] = a == quick                        ? expr_mod_int(number, tile[quick])
                     : a == t->along || a == t->across ? expr_div_int(number, tile[quick])
                                                       : emit_int(&l->e, 0);
        Expr position = expr_add(l->spans[a].start, in_tile[a]);
        remaining = block_both(remaining, block_move(l, point, a, position, 1));
    }
    // The odd pitch spreads a column over all the banks.
    *shared_at = expr_add(expr_mul_int(in_tile[t->along], tile[t->across] + 1), in_tile[t->across]);
    return remaining;
}

void lower_block_transposition(Lowering *l) {
    const Kernel *kernel = l->kernel;
    const Schedule *s = l->schedule;
    Emitter *e = &l->e;
    Transposition t = {l, s->vector, schedule_transposed_axis(kernel, s->vector), 0};
    t.turns = s->reg[t.across];
    for (int v = 0; v < kernel->values.count; v++)
        if (schedule_is_transposed(kernel, v, t.along, t.across))
            l->transposed[v] = emit_shared(e, "tile", kernel->values.items[v].dtype,
                                           s->tile[t.along] * (s->tile[t.across] + 1));
    Point point;
    Expr at;
    for (int turn = 0; turn < t.turns; turn++) {
        place(&t, turn, t.across, &point, &at);
        for (int v = 0; v < kernel->values.count; v++)
            if (l->transposed[v])
                emit_store(e, l->transposed[v], at, NULL, lower_value(l, &point, v));
    }
    emit_barrier(e);
    for (int turn = 0; turn < t.turns; turn++) {
        block_if_any(l, place(&t, turn, t.along, &point, &at));
        for (int v = 0; v < kernel->values.count; v++)
            if (l->transposed[v])
                point.known[v] = emit_load(e, l->transposed[v], at, NULL);
        lower_result(l, &point);
        emit_end(e);
    }
}
