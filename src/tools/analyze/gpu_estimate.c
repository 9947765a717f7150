#include <math.h>

#include "compiler/schedule/gpu.h"
#include "tools/analyze/estimate.h"

// The threads of a product that one read of shared memory serves, since they name the same place.
enum { BROADCAST = 2 };

static double seconds_at(const Analysis *analysis, Level level, double bytes) {
    double rate = analysis->rates.GBps[level];
    return rate > 0 ? bytes / rate * 1e-9 : 0;
}

static void estimate(const Analysis *analysis, Launch *launch) {
    const KernelReport *report = &analysis->kernels[launch->kernel];
    const double *extents = launch->work.extents;
    Cost *cost = &launch->cost;
    double each = cost->tasks / analysis->public.threads, padding = 1;
    if (report->kernel->kind == KERNEL_CONTRACT && launch->gpu.terms > 0)
        padding = launch->gpu.terms /
                  (extents[AXIS_B] * extents[AXIS_M] * extents[AXIS_N] * extents[AXIS_K]);
    // L1 is the same memory as shared, and serves what a block's threads read again.
    bool staged = gpu_task_is_block(report->schedule);
    double near =
        seconds_at(analysis, LEVEL_SHARED, staged ? cost->bytes[LEVEL_SHARED] : cost->global_bytes);
    if (staged && report->kernel->kind == KERNEL_CONTRACT && !report->schedule->matrix)
        near /= BROADCAST;
    double far =
        seconds_at(analysis, LEVEL_L2, staged ? cost->global_bytes : cost->compulsory_bytes);
    cost->core_time = fmax(cost->compute_time * padding, near) * ceil(each) / each;
    cost->stall_time = fmax(fmax(cost->memory_time, far) - cost->core_time, 0);
    cost->launch_time = 1e-9 * analysis->device.launch_ns;
    cost->estimated_time = cost->core_time + cost->stall_time + cost->launch_time;
}

void estimate_gpu_launches(Analysis *analysis) {
    LIST_EACH (launch, analysis->launches)
        if ((*launch)->cost.tasks > 0)
            estimate(analysis, *launch);
}
