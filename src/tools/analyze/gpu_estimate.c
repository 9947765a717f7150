#include <math.h>

#include "compiler/schedule/gpu.h"
#include "tools/analyze/estimate.h"

static double seconds_at(const Analysis *analysis, Level level, double bytes) {
    double rate = analysis->rates.GBps[level];
    return rate > 0 ? bytes / rate * 1e-9 : 0;
}

// Each of these two sets the time in the multiprocessors, and gives what it comes to with the waits
// for everything but the GPU's memory.

static double time_by_cost_model(const Analysis *analysis, const Kernel *kernel, Launch *launch) {
    const Device *device = &analysis->device;
    double hertz = 1e9 * device->clock_GHz;
    GpuMachine machine = gpu_h100;
    machine.multiprocessors = analysis->public.threads;
    if (device->cache_bytes[LEVEL_SHARED] > 0)
        machine.shared_bytes = device->cache_bytes[LEVEL_SHARED];
    if (analysis->rates.GBps[LEVEL_L2] > 0)
        machine.l2_bytes_per_cycle =
            analysis->rates.GBps[LEVEL_L2] / device->clock_GHz / machine.multiprocessors;
    GpuBlockCost block =
        gpu_block_cost(&machine, kernel, &launch->gpu.schedule, launch->work.extents);
    launch->cost.core_time = fmax(block.issue_cycles / hertz, launch->cost.compute_time);
    return block.cycles / hertz;
}

static double time_by_rates(const Analysis *analysis, const KernelReport *report, Launch *launch) {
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
    cost->core_time = fmax(cost->compute_time * padding, near) * ceil(each) / each;
    return seconds_at(analysis, LEVEL_L2, staged ? cost->global_bytes : cost->compulsory_bytes);
}

static void estimate(const Analysis *analysis, Launch *launch) {
    const KernelReport *report = &analysis->kernels[launch->kernel];
    Cost *cost = &launch->cost;
    bool modelled = report->kernel->kind == KERNEL_CONTRACT &&
                    gpu_task_is_block(report->schedule) && analysis->device.clock_GHz > 0;
    double with_waits = modelled ? time_by_cost_model(analysis, report->kernel, launch)
                                 : time_by_rates(analysis, report, launch);
    cost->stall_time = fmax(fmax(cost->memory_time, with_waits) - cost->core_time, 0);
    cost->launch_time = 1e-9 * analysis->device.launch_ns;
    cost->estimated_time = cost->core_time + cost->stall_time + cost->launch_time;
}

void estimate_gpu_launches(Analysis *analysis) {
    LIST_EACH (launch, analysis->launches)
        if ((*launch)->cost.tasks > 0)
            estimate(analysis, *launch);
}
