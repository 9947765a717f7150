#include "tune/duel.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "driver/guard.h"
#include "driver/jit.h"
#include "driver/model.h"
#include "loops/executable.h"

// Seconds. A turn starts with untimed runs, until the other model's threads have gone to sleep and
// this one's data is back in the caches. A slow model brings that about by itself.
#define WARM_UP 0.002
#define LEAST_TURN 0.001
#define SLOW_RUN 0.1

enum {
    MOST_PAIRS = 256,
    // Where a workspace happens to lie in memory moves a kernel's time, so both are made anew.
    PAIRS_IN_ONE_PLACE = 8,
    // In a turn. A GPU's timestamps may move in whole microseconds.
    GPU_TIMED_RUNS = 4,
};

static int kernel_count(const Duel *duel) {
    return duel->analysis->public.kernel_count;
}

static const RtModule *baseline_module(const Duel *duel) {
    return context_runtime(duel->baseline.execution.context)->model->module;
}

static bool on_gpu(const Duel *duel) {
    return duel->analysis->device.gpu;
}

static void release(Runner *runner) {
    Execution *execution = &runner->execution;
    for (int i = 0; execution->context && i < execution->output_count; i++)
        if (execution->bound[i].data)
            tensor_release(execution->arena, &execution->bound[i]);
    execution_close(execution);
    resident_close(&runner->resident);
}

static bool runner_open(Duel *duel, Runner *runner) {
    release(runner);
    eaves_model_set_seed(runner->model, duel->options->seed);
    return execution_open(&runner->execution, duel->analysis->arena, runner->model, duel->inputs,
                          duel->diag) &&
           resident_open(&runner->resident, &runner->execution, runner->model, duel->diag);
}

static void runner_drop_model(Runner *runner) {
    release(runner);
    eaves_model_free(runner->model);
    runner->model = NULL;
}

// Building.

// Empties the functions that no candidate needs. Each has the name of the first kernel to call it.
static bool drop_borrowed_code(void *state) {
    Duel *duel = state;
    Arena *arena = duel->compilation.arena;
    Source *source = &duel->compilation.compiled.source;
    Table replacements = {.arena = arena};
    for (int k = 0; k < kernel_count(duel); k++) {
        const char **code = &source->of_launch[k];
        if (duel->by_kernel[k])
            table_put(&replacements, (void *)code, sizeof *code, (void *)*code);
        else if (!table_get(&replacements, (void *)code, sizeof *code))
            table_put(&replacements, (void *)code, sizeof *code,
                      arena_format(arena,
                                   on_gpu(duel)
                                       ? "extern \"C\" __global__ void %s() {}\n"
                                       : "RT_LINKAGE void %s(const RtCall *call, void *scratch, "
                                         "int64_t task) {}\n",
                                   duel->analysis->kernels[k].kernel->name));
    }
    LIST_EACH (code, source->kernels) {
        const char *replacement = table_get(&replacements, (void *)code, sizeof *code);
        *code = replacement ? replacement : *code;
    }
    return true;
}

// The candidates go in as text, which is how the file will give them.
static eaves_options duel_options(Duel *duel, Progress progress) {
    Arena *arena = duel->analysis->arena;
    eaves_options options = *duel->options;
    options.progress = progress;
    options.warning = options.dump = (Listener){0};
    memset(&options.schedules, 0, sizeof options.schedules);
    LIST_EACH (given, duel->options->schedules)
        LIST_PUSH(arena, options.schedules, *given);
    duel->by_kernel = ARENA_NEW(arena, const Candidate *, kernel_count(duel));
    LIST_EACH (candidate, *duel->round) {
        LIST_EACH (kernel, candidate->kernels) {
            duel->by_kernel[*kernel] = candidate;
            LIST_PUSH(arena, options.schedules,
                      (ScheduleText){duel->analysis->kernels[*kernel].kernel->name,
                                     candidate->choice.text});
        }
    }
    return options;
}

static bool generate(Duel *duel) {
    Compilation *compilation = &duel->compilation;
    if (!compilation_open(compilation))
        return false;
    // The baseline's code suits only the model that it came from. Schedules are left out of this.
    const eaves_options *options = compilation->options;
    compilation->options = duel->options;
    compilation_identify(compilation);
    compilation->options = options;
    const RtModule *module = baseline_module(duel);
    if (memcmp(module->weights_id, compilation->id.words, sizeof module->weights_id) != 0)
        return diag_fail(duel->diag, EAVES_ERROR_IO, "%s has changed while it was being tuned",
                         compilation->path);
    if (!compilation_import(compilation) || !compilation_generate(compilation))
        return compilation_blame_file(compilation);
    return guard_run(compilation->arena, duel->diag, drop_borrowed_code, duel);
}

bool duel_build(Duel *duel, const Round *round, Progress progress) {
    runner_drop_model(&duel->tried);
    duel->round = round;
    double start = clock_seconds();
    eaves_options options = duel_options(duel, progress);
    Compilation *compilation = &duel->compilation;
    *compilation =
        (Compilation){.options = &options, .diag = duel->diag, .path = duel->analysis->model};
    if (generate(duel)) {
        duel->preparing = clock_seconds() - start;
        duel->tried.model =
            jit_load((Build){.compiled = &compilation->compiled,
                             .arena = compilation->arena,
                             .weights_id = compilation->id,
                             .progress = progress,
                             .gpu_number = options.gpu_number},
                     on_gpu(duel) ? options.threads : duel->analysis->public.threads, duel->diag);
    }
    compilation_close(compilation);
    if (duel->tried.model && on_gpu(duel))
        duel_borrow_gpu_code(duel);
    return duel->tried.model;
}

// Running.

typedef struct Watch {
    const Duel *duel;
    const Runner *runner;
    double *times;             // by kernel, or NULL
    Fingerprint *fingerprints; // likewise
} Watch;

static void watch_launch(void *state, RtContext *context, int launch, const RtJob *given) {
    const Watch *watch = state;
    const Duel *duel = watch->duel;
    bool is_baseline = watch->runner == &duel->baseline;
    RtJob job = *given;
    if (!is_baseline && !duel->by_kernel[launch])
        job.kernel = baseline_module(duel)->launches[launch].kernel;
    double start = clock_seconds();
    rt_context_launch(context, &job);
    if (watch->times)
        watch->times[launch] += clock_seconds() - start;
    if (!watch->fingerprints || !job.tasks || (!is_baseline && !duel->by_kernel[launch]))
        return;
    const Function *function = duel->analysis->kernels[launch].function;
    int buffer = fingerprint_buffer(function);
    if (buffer >= 0)
        fingerprint_add_launch(&watch->fingerprints[launch], function, job.call.buffers[buffer],
                               context->dims);
}

// On a GPU, nothing is watched.
static bool run(Runner *runner, Watch watch) {
    if (on_gpu(watch.duel))
        return resident_run(&runner->resident, NULL, NULL, watch.duel->diag);
    RtContext *context = context_runtime(runner->execution.context);
    watch.runner = runner;
    context->observer = watch_launch;
    context->observer_state = &watch;
    bool ok = execution_run(&runner->execution, watch.duel->diag);
    context->observer = NULL;
    return ok;
}

// In a new context, so that no earlier run's results can stand in for missing ones.
static bool take_fingerprints(Duel *duel, Runner *runner) {
    int count = kernel_count(duel);
    Arena *arena = duel->analysis->arena;
    if (runner->fingerprints)
        arena_release_block(arena, runner->fingerprints);
    Fingerprint *prints = runner->fingerprints =
        arena_alloc_block(arena, sizeof *prints * (size_t)(count + 1));
    if (!runner_open(duel, runner) ||
        !(on_gpu(duel) ? duel_read_gpu(duel, runner)
                       : run(runner, (Watch){.duel = duel, .fingerprints = prints})))
        return false;
    for (int i = 0; i < runner->execution.output_count; i++)
        fingerprint_add_tensor(&prints[count], &runner->execution.outputs[i]);
    return true;
}

bool duel_open(Duel *duel) {
    const CudaModel *gpu = model_cuda(duel->baseline.model);
    return (!gpu || (duel->stopwatch = cuda_stopwatch_new(gpu->device, duel->diag))) &&
           take_fingerprints(duel, &duel->baseline);
}

bool duel_may_round(const Candidate *candidate) {
    return candidate->choice.schedule.matrix || candidate->family->standard.schedule.matrix;
}

// Once a kernel has rounded in another way, all after it are held to the tolerance. One of those
// that strays, and has no cause of its own, has that kernel to blame.
bool duel_check(Duel *duel, bool *sound) {
    if (!take_fingerprints(duel, &duel->tried))
        return false;
    const Fingerprint *found = duel->tried.fingerprints, *expected = duel->baseline.fingerprints;
    const Candidate *rounder = NULL, *culprit = NULL;
    int count = kernel_count(duel);
    *sound = true;
    for (int k = 0; *sound && k <= count; k++) {
        const Candidate *own = k < count ? duel->by_kernel[k] : NULL;
        if ((k < count && !own) || found[k].hash == expected[k].hash)
            continue;
        rounder = own && duel_may_round(own) ? own : rounder;
        culprit = rounder ? rounder : own;
        *sound = rounder && fingerprint_is_near(&found[k], &expected[k]);
    }
    // If only the outputs differ, any of them may have written where it should not.
    LIST_EACH (candidate, *duel->round)
        candidate->gate = *sound                             ? GATE_PASSED
                          : !culprit || culprit == candidate ? GATE_FAILED
                                                             : GATE_UNKNOWN;
    return true;
}

static double run_seconds(const Duel *duel) {
    return duel->analysis->profile->wall_time;
}

static int gpu_timed_runs(const Duel *duel) {
    return !on_gpu(duel) ? 0 : run_seconds(duel) > SLOW_RUN ? 1 : GPU_TIMED_RUNS;
}

double duel_pair_seconds(const Duel *duel) {
    double once = run_seconds(duel);
    double timed = once + duel->analysis->total.launches * CUDA_LAUNCH_HOLD / 2;
    return 2 * (once > SLOW_RUN ? once : fmax(once, WARM_UP) + fmax(once, LEAST_TURN)) +
           2 * gpu_timed_runs(duel) * timed;
}

static void pretend(const Duel *duel, const Runner *runner, double *times) {
    int count = kernel_count(duel);
    times[count] = 0;
    for (int k = 0; k < count; k++) {
        const KernelReport *report = &duel->analysis->kernels[k];
        const Candidate *candidate = runner == &duel->tried ? duel->by_kernel[k] : NULL;
        times[k] = duel->pretence(report->kernel,
                                  candidate ? &candidate->choice.schedule : report->schedule);
        times[count] += times[k];
    }
}

// Sets each kernel's time in a run, and then that of the run.
static bool take_turn(Duel *duel, Runner *runner, bool moves, double *times) {
    int count = kernel_count(duel), runs = 0;
    if (moves && !runner_open(duel, runner))
        return false;
    double warming = moves || run_seconds(duel) <= SLOW_RUN ? WARM_UP : 0;
    // A GPU's context makes its graphs in its second run.
    for (int i = 0; warming > 0 || (moves && on_gpu(duel) && i < 2); i++) {
        if (!run(runner, (Watch){.duel = duel}))
            return false;
        warming -= runner->execution.seconds;
    }
    memset(times, 0, sizeof *times * (size_t)(count + 1));
    for (; times[count] < LEAST_TURN; runs++) {
        if (!run(runner, (Watch){.duel = duel, .times = times}))
            return false;
        times[count] += runner->execution.seconds;
    }
    for (int k = 0; k <= count; k++)
        times[k] /= runs;
    if (on_gpu(duel) && !duel_time_gpu(duel, runner, gpu_timed_runs(duel), times))
        return false;
    if (duel->pretence)
        pretend(duel, runner, times);
    return true;
}

static double time_of(const Candidate *candidate, const double *times) {
    double sum = 1e-9; // a launch can be quicker than the clock's tick
    LIST_EACH (kernel, candidate->kernels)
        sum += times[*kernel];
    return sum;
}

bool duel_time(Duel *duel, int least_pairs, double seconds, Progress progress) {
    Arena *arena = duel->analysis->arena;
    const Round *round = duel->round;
    int count = kernel_count(duel), pairs = 0;
    // A row for each candidate's ratios, one for the whole model's, and one for its times.
    double(*samples)[MOST_PAIRS] =
        arena_alloc_block(arena, sizeof *samples * (size_t)(round->count + 2));
    double *times[] = {ARENA_NEW(arena, double, count + 1), ARENA_NEW(arena, double, count + 1)};
    Runner *runners[] = {&duel->baseline, &duel->tried};
    double end = clock_seconds() + seconds;
    for (; pairs < least_pairs || (pairs < MOST_PAIRS && clock_seconds() < end); pairs++) {
        bool moves = pairs && pairs % PAIRS_IN_ONE_PLACE == 0;
        for (int turn = 0; turn < COUNT_OF(runners); turn++) {
            int who = balanced_turn(COUNT_OF(runners), pairs, turn);
            if (!progress_report(&progress, "timing", 0, 1, duel->diag) ||
                !take_turn(duel, runners[who], moves, times[who]))
                return false;
        }
        for (int c = 0; c < round->count; c++)
            samples[c][pairs] =
                time_of(&round->items[c], times[1]) / time_of(&round->items[c], times[0]);
        samples[round->count][pairs] = times[1][count] / times[0][count];
        samples[round->count + 1][pairs] = times[0][count];
    }
    for (int c = 0; c < round->count; c++)
        round->items[c].ratio = ratio_of(samples[c], pairs);
    duel->whole = ratio_of(samples[round->count], pairs);
    duel->baseline_time = distribution_of(samples[round->count + 1], pairs).p50;
    arena_release_block(arena, samples);
    return true;
}

void duel_close(Duel *duel) {
    compilation_close(&duel->compilation);
    runner_drop_model(&duel->tried);
    execution_close(&duel->baseline.execution);
    resident_close(&duel->baseline.resident);
    cuda_stopwatch_free(duel->stopwatch);
    duel->stopwatch = NULL;
}
