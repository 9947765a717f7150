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
    return context_runtime(duel->baseline.runner.execution.context)->model->module;
}

static bool on_gpu(const Duel *duel) {
    return duel->analysis->device.gpu;
}

static bool reopen(Duel *duel, Side *side) {
    eaves_model_set_seed(side->model, duel->options->seed);
    return runner_open(&side->runner, duel->analysis->arena, side->model, duel->inputs, duel->diag);
}

static void drop_model(Side *side) {
    runner_close(&side->runner);
    eaves_model_free(side->model);
    side->model = NULL;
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

// Gives the tried model the baseline's kernels in place of its empty ones. A CPU's table of kernels
// is constant, so there before_launch does the same for each launch.
static void borrow_gpu_code(Duel *duel) {
    const CudaModel *baseline = model_cuda(duel->baseline.model);
    CudaModel *tried = model_cuda(duel->tried.model);
    bool *compiled = ARENA_NEW(duel->analysis->arena, bool, tried->tables->kernel_count);
    for (int k = 0; k < kernel_count(duel); k++)
        compiled[tried->tables->of_launch[k]] |= duel->by_kernel[k] != NULL;
    for (int k = 0; k < kernel_count(duel); k++)
        if (!compiled[tried->tables->of_launch[k]])
            tried->kernels[tried->tables->of_launch[k]] =
                baseline->kernels[baseline->tables->of_launch[k]];
}

bool duel_build(Duel *duel, const Round *round, Progress progress) {
    drop_model(&duel->tried);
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
        borrow_gpu_code(duel);
    return duel->tried.model;
}

// Running.

// What an observer needs to know of one run.
typedef struct Run {
    const Duel *duel;
    Side *side;
    double *times; // by kernel; NULL if nothing is timed
} Run;

static bool is_borrowed(const Run *run, int kernel) {
    return run->side == &run->duel->tried && !run->duel->by_kernel[kernel];
}

// Only the kernels that have candidates are timed.
static double *before_launch(void *state, const ObservedLaunch *launch) {
    const Run *run = state;
    int kernel = launch->number;
    if (launch->job && is_borrowed(run, kernel))
        launch->job->kernel = baseline_module(run->duel)->launches[kernel].kernel;
    return run->times && run->duel->by_kernel[kernel] ? &run->times[kernel] : NULL;
}

static bool fingerprint_launch(void *state, const ObservedLaunch *launch, Diag *diag) {
    const Run *run = state;
    int kernel = launch->number;
    return is_borrowed(run, kernel) ||
           fingerprint_add_launch(&run->side->fingerprints[kernel],
                                  run->duel->analysis->kernels[kernel].function, launch, diag);
}

// Adds the candidates' times to `times`. If that is NULL, a GPU runs as it does for a user: with no
// observer, and so in CUDA graphs.
static bool run_once(Run run) {
    Observer observer = {before_launch, .state = &run, .stopwatch = run.duel->stopwatch};
    return runner_run(&run.side->runner, run.times || !on_gpu(run.duel) ? &observer : NULL,
                      run.duel->diag);
}

// In a new context, so that no earlier run's results can stand in for missing ones.
static bool take_fingerprints(Duel *duel, Side *side) {
    int count = kernel_count(duel);
    Arena *arena = duel->analysis->arena;
    if (side->fingerprints)
        arena_release_block(arena, side->fingerprints);
    side->fingerprints = arena_alloc_block(arena, sizeof(Fingerprint) * (size_t)(count + 1));
    Observer observer = {before_launch, fingerprint_launch, .state = &(Run){duel, side, NULL}};
    if (!reopen(duel, side) || !runner_run_for_outputs(&side->runner, &observer, duel->diag))
        return false;
    const Execution *execution = &side->runner.execution;
    for (int i = 0; i < execution->output_count; i++)
        fingerprint_add_tensor(&side->fingerprints[count], &execution->outputs[i]);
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

static void pretend(const Duel *duel, const Side *side, double *times) {
    int count = kernel_count(duel);
    times[count] = 0;
    for (int k = 0; k < count; k++) {
        const KernelReport *report = &duel->analysis->kernels[k];
        const Candidate *candidate = side == &duel->tried ? duel->by_kernel[k] : NULL;
        times[k] = duel->pretence(report->kernel,
                                  candidate ? &candidate->choice.schedule : report->schedule);
        times[count] += times[k];
    }
}

static bool warm_up(Duel *duel, Side *side, bool is_new) {
    double seconds = is_new || run_seconds(duel) <= SLOW_RUN ? WARM_UP : 0;
    int runs = is_new && on_gpu(duel) ? GPU_WARM_UP_RUNS : 0;
    for (; seconds > 0 || runs > 0; runs--) {
        if (!run_once((Run){duel, side, NULL}))
            return false;
        seconds -= side->runner.execution.seconds;
    }
    return true;
}

// Sets the mean time of each candidate's kernels, and after those the mean time of a run. A CPU
// gives both in the same runs. A GPU needs further runs for the kernels.
static bool take_turn(Duel *duel, Side *side, bool reopens, double *times) {
    if ((reopens && !reopen(duel, side)) || !warm_up(duel, side, reopens))
        return false;
    int count = kernel_count(duel), runs = 0, gpu_runs = gpu_timed_runs(duel);
    memset(times, 0, sizeof *times * (size_t)(count + 1));
    for (; times[count] < LEAST_TURN; runs++) {
        if (!run_once((Run){duel, side, gpu_runs ? NULL : times}))
            return false;
        times[count] += side->runner.execution.seconds;
    }
    times[count] /= runs;
    for (int i = 0; i < gpu_runs; i++)
        if (!run_once((Run){duel, side, times}))
            return false;
    for (int k = 0; k < count; k++)
        times[k] /= gpu_runs ? gpu_runs : runs;
    if (duel->pretence)
        pretend(duel, side, times);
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
    Side *sides[] = {&duel->baseline, &duel->tried};
    double end = clock_seconds() + seconds;
    for (; pairs < least_pairs || (pairs < MOST_PAIRS && clock_seconds() < end); pairs++) {
        bool reopens = pairs && pairs % PAIRS_IN_ONE_PLACE == 0;
        for (int turn = 0; turn < COUNT_OF(sides); turn++) {
            int who = balanced_turn(COUNT_OF(sides), pairs, turn);
            if (!progress_report(&progress, "timing", 0, 1, duel->diag) ||
                !take_turn(duel, sides[who], reopens, times[who]))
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
    drop_model(&duel->tried);
    runner_close(&duel->baseline.runner);
    cuda_stopwatch_free(duel->stopwatch);
    duel->stopwatch = NULL;
}
