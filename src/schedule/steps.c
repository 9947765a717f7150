// The schedules of the optimisation levels below -O2.
#include "schedule/schedule.h"

// Columns in a register tile of scalars.
enum { SCALAR_COLUMNS = 2 };

void schedule_skip_steps(const Kernel *kernel, const Target *target, unsigned skipped,
                         Schedule *s) {
    if (skipped & STEP_TRANSPOSE)
        s->stage &= ~(unsigned)(STAGE_LHS | STAGE_RHS);
    if (skipped & STEP_PARALLEL)
        s->threads = (AxisList){0};
    if ((skipped & STEP_VECTORIZE) && s->vector != NO_AXIS) {
        s->reg[s->vector] = kernel->kind == KERNEL_CONTRACT ? SCALAR_COLUMNS : 1;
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
}
