// Filling in what a schedule written by hand leaves out.
#include "compiler/schedule/choose.h"

// An axis that is given to threads with no tile is cut into about this many.
enum { TASKS = 16 };

static void complete_vector(const Kernel *kernel, const Target *target, Schedule *s) {
    s->vector = NO_AXIS;
    for (int a = 0; a < kernel->axis_count; a++)
        if (s->reg[a] % target->lanes == 0 && !schedule_vector_obstacle(kernel, a))
            s->vector = a;
}

// The largest register tile within the compiler's own that divides the user's tiles.
static void complete_registers(const Kernel *kernel, const Target *target, bool tiles_given,
                               Schedule *s) {
    bool contract = kernel->kind == KERNEL_CONTRACT;
    for (int a = 0; a < kernel->axis_count; a++) {
        int unit = a == s->vector ? target->lanes : 1;
        int count = s->reg[a] / (contract && a == AXIS_M ? 1 : target->lanes);
        if (count < 1 || (!contract && a != s->vector) || kernel->axes[a].reduced)
            count = 1;
        while (tiles_given && count > 1 && s->tile[a] % (count * unit) != 0)
            count--;
        s->reg[a] = count * unit;
    }
}

static void complete_tiles(const Kernel *kernel, bool threads_given, Schedule *s) {
    for (int a = 0; a < kernel->axis_count; a++) {
        s->tile[a] = (int)ceil_div(s->tile[a], s->reg[a]) * s->reg[a];
        if (!s->tile[a] && threads_given && axis_list_has(&s->threads, a))
            s->tile[a] = even_tile(kernel, a, (double)typical_extent(kernel, a) / TASKS, s->reg[a]);
    }
}

// The tiled axes that lead the order, since threads take the outermost loops.
static void complete_threads(const Kernel *kernel, Schedule *s) {
    s->threads = (AxisList){0};
    for (int i = 0; i < s->order.count; i++) {
        int axis = s->order.axes[i];
        if (s->tile[axis] && kernel->axes[axis].reduced)
            break;
        if (s->tile[axis])
            s->threads.axes[s->threads.count++] = axis;
    }
}

void complete_schedule(const Kernel *kernel, const Target *target, const bool *given, Schedule *s) {
    if (!given[VECTOR] && given[REGISTER])
        complete_vector(kernel, target, s);
    if (!given[VECTOR] && !given[REGISTER] && s->vector != NO_AXIS &&
        s->tile[s->vector] % target->lanes != 0)
        s->vector = NO_AXIS;
    if (!given[REGISTER] && (given[TILE] || given[VECTOR]))
        complete_registers(kernel, target, given[TILE], s);
    if (s->vector != NO_AXIS && s->reg[s->vector] == 1)
        s->reg[s->vector] = target->lanes;
    if (!given[TILE])
        complete_tiles(kernel, given[THREADS], s);
    if (!given[THREADS] && (given[TILE] || given[ORDER]) && s->threads.count)
        complete_threads(kernel, s);
}
