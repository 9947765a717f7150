// The statements that a GPU's threads carry out together.
#include "compiler/loops/emit_core.h"

static Stmt collective(Collective what) {
    return (Stmt){.kind = STMT_COLLECTIVE, .collective = what};
}

void emit_barrier(Emitter *e) {
    emit_append(e, collective(COLLECTIVE_BARRIER));
    e->store_count++;
}

void emit_copy(Emitter *e, const Memory *to, Expr at, const Memory *from, Expr offset,
               Expr exists) {
    Stmt copy = collective(COLLECTIVE_COPY);
    copy.memory = to;
    copy.value = emit_hoist(e, at);
    copy.source = from;
    copy.begin = emit_hoist(e, offset);
    copy.active = exists;
    emit_append(e, copy);
}

void emit_collective(Emitter *e, Collective what, int in_flight) {
    Stmt stmt = collective(what);
    stmt.part = in_flight;
    emit_append(e, stmt);
}

const Reg *emit_matrices(Emitter *e, const Memory *memory, Expr row, bool transposed) {
    Stmt load = collective(transposed ? COLLECTIVE_TRANSPOSED : COLLECTIVE_MATRICES);
    load.memory = memory;
    load.value = emit_hoist(e, row);
    return emit_result(e, load, DTYPE_U32, true);
}

const Reg *emit_tf32(Emitter *e, const Reg *vector) {
    Stmt round = collective(COLLECTIVE_ROUND);
    round.operands[0] = vector;
    return emit_result(e, round, DTYPE_U32, true);
}

void emit_multiply(Emitter *e, const Reg *sums, DType dtype, const Reg *x, const Reg *y, int half) {
    Stmt product = collective(COLLECTIVE_MULTIPLY);
    product.dtype = dtype;
    product.part = half;
    product.result = sums;
    product.operands[0] = x;
    product.operands[1] = y;
    emit_append(e, product);
}

const Reg *emit_descriptor(Emitter *e, const Memory *memory, Expr start, int panel_size) {
    Stmt stmt = collective(COLLECTIVE_DESCRIPTOR);
    stmt.memory = memory;
    stmt.value = start;
    stmt.part = panel_size;
    return emit_result(e, stmt, DTYPE_U64, false);
}

void emit_group_hold(Emitter *e, const Memory *sums) {
    Stmt stmt = collective(COLLECTIVE_GROUP_HOLD);
    stmt.memory = sums;
    stmt.value = emit_int(e, 0);
    emit_append(e, stmt);
}

void emit_group_multiply(Emitter *e, const GroupProduct *product, const Memory *sums, int first,
                         const Reg *x, const Reg *y) {
    Stmt stmt = collective(COLLECTIVE_GROUP_MULTIPLY);
    stmt.product = arena_copy(e->arena, product, sizeof *product);
    stmt.memory = sums;
    stmt.value = emit_int(e, first);
    stmt.operands[0] = x;
    stmt.operands[1] = y;
    emit_append(e, stmt);
    e->store_count++;
}
