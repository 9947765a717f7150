// The schedules of the optimisation levels below -O2.
#include "compiler/schedule/choose.h"

// Columns in a register tile of scalars.
enum { SCALAR_COLUMNS = 2 };

void schedule_skip_steps(const Kernel *kernel, const Target *target, unsigned skipped,
                         Schedule *s) {
    if (target->gpu) {
        *s = skipped ? gpu_choose(kernel, target, skipped) : *s;
        return;
    }
    if (skipped & STEP_TRANSPOSE)
        s->stage &= ~(unsigned)(STAGE_LHS | STAGE_RHS | STAGE_LOADS);
    if (skipped & STEP_PARALLEL)
        s->threads = (AxisList){0};
    if ((skipped & STEP_VECTORIZE) && s->vector != NO_AXIS) {
        for (int a = 0; kernel->kind != KERNEL_CONTRACT && a < kernel->axis_count; a++)
            s->reg[a] = 1;
        if (kernel->kind == KERNEL_CONTRACT)
            s->reg[s->vector] = SCALAR_COLUMNS;
        s->vector = NO_AXIS;
    }
    if (!(skipped & STEP_TILING))
        return;
    // Tasks are tiles too, so those stay.
    for (int a = 0; a < kernel->axis_count; a++) {
        s->reg[a] = a == s->vector ? target->lanes : 1;
        s->tile[a] = axis_list_has(&s->threads, a) ? s->tile[a] : 0;
    }
    s->order = schedule_naive(kernel).order;
    s->stage &= STAGE_RHS;
    s->unroll = 1;
    s->stream_kib = 0;
}
