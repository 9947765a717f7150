// A duel's runs on a GPU. The whole model is timed as a user runs it, in graphs and by the host's
// clock. The candidates' launches are timed in other runs, by the GPU's.
#include <stdlib.h>

#include "driver/error.h"
#include "driver/model.h"
#include "tune/duel.h"

void duel_borrow_gpu_code(Duel *duel) {
    const CudaModel *baseline = model_cuda(duel->baseline.model);
    CudaModel *tried = model_cuda(duel->tried.model);
    int count = duel->analysis->public.kernel_count;
    bool *compiled = ARENA_NEW(duel->analysis->arena, bool, tried->tables->kernel_count);
    for (int k = 0; k < count; k++)
        compiled[tried->tables->of_launch[k]] |= duel->by_kernel[k] != NULL;
    for (int k = 0; k < count; k++)
        if (!compiled[tried->tables->of_launch[k]])
            tried->kernels[tried->tables->of_launch[k]] =
                baseline->kernels[baseline->tables->of_launch[k]];
}

typedef struct Watch {
    const Duel *duel;
    Runner *runner;
    double *times;
} Watch;

static bool read_launch(void *state, int launch, CUstream stream, bool queued, Diag *diag) {
    const Watch *watch = state;
    Runner *runner = watch->runner;
    const Function *function = watch->duel->analysis->kernels[launch].function;
    int buffer = fingerprint_buffer(function);
    if (!queued || buffer < 0 ||
        (runner != &watch->duel->baseline && !watch->duel->by_kernel[launch]))
        return true;
    const int64_t *dims = context_runtime(runner->execution.context)->dims;
    CudaDevice *device = runner->resident.heap.device;
    size_t size = fingerprint_bytes(function, dims);
    void *copy = malloc(size + 1);
    bool ok = copy ? cuda_copy(device, stream, CUDA_TO_HOST, copy,
                               cuda_observed_buffer(runner->resident.context, launch, buffer), size,
                               diag) &&
                         cuda_wait(device, stream, diag)
                   : fail_for_memory(diag);
    if (ok)
        fingerprint_add_launch(&runner->fingerprints[launch], function, copy, dims);
    free(copy);
    return ok;
}

// A GPU's new memory may hold another context's results. The first run only allocates it.
bool duel_read_gpu(Duel *duel, Runner *runner) {
    Resident *resident = &runner->resident;
    return resident_run(resident, NULL, NULL, duel->diag) && resident_clear(resident, duel->diag) &&
           resident_run(resident, read_launch, &(Watch){duel, runner, NULL}, duel->diag) &&
           resident_fetch(resident, duel->diag);
}

static bool time_launch(void *state, int launch, CUstream stream, bool queued, Diag *diag) {
    const Watch *watch = state;
    return !watch->duel->by_kernel[launch] ||
           cuda_stopwatch_observe(watch->duel->stopwatch, stream, queued, &watch->times[launch],
                                  diag);
}

bool duel_time_gpu(Duel *duel, Runner *runner, int runs, double *times) {
    bool ok = true;
    for (int i = 0; ok && i < runs; i++)
        ok =
            resident_run(&runner->resident, time_launch, &(Watch){duel, runner, times}, duel->diag);
    if (!cuda_stopwatch_collect(duel->stopwatch, ok, duel->diag))
        return false;
    for (int k = 0; k < duel->analysis->public.kernel_count; k++)
        times[k] /= runs;
    return true;
}
