// Each kernel of gpu_probes.cu is given more steps until it runs for some milliseconds, against
// which its start and its end are nothing. The probes take turns for several rounds, and the best
// trial gives the peak: an idle GPU needs a while to reach its highest clock.
#include "tools/machine/gpu_measure.h"

#include <math.h>

#include "base/distribution.h"
#include "base/embedded.h"
#include "base/integer.h"
#include "compiler/render/cuda/internal.h"
#include "compiler/schedule/gpu.h"
#include "engine/toolchain/nvrtc.h"
#include "tools/measure/gpu_stopwatch.h"

#define TRIAL_SECONDS 5e-3

enum {
    // As in gpu_probes.cu.
    THREADS = 256,
    CHAINS = 8,
    LINKS = 64,
    CHUNK_BYTES = 4 * WIDE_ACCESS * THREADS,
    GROUPS_WORK = 2 * (2 * 64 * 256 * 16) * THREADS / GROUP_SIZE,
    TILES_BYTES = (64 + 256) * 128 + 1024,

    WARPS = THREADS / WARP_SIZE,
    BLOCKS_EACH = 4, // on a multiprocessor: enough to fill it
    ROUNDS = 8,
    MOST_GROWTH = 32, // of the steps, from one trial to the next
    MOST_STEPS = 1 << 24,
    LAUNCHES = 64, // in a trial
    // Multiples of L2. It may keep a part of any buffer, however often that is swept.
    MEMORY_SPAN = 16,
    LEAST_MEMORY_SPAN = 4,
    L2_PARTS = 4, // an H100 keeps a line in each half of its L2 from which it is read
};

typedef struct Probe {
    const char *kernel;
    int peak;    // or -1, and then
    Level level; // is what it measures
    double work; // of one block in one step: operations, or bytes
    int shared_bytes;
    bool writes; // and so each block needs chunks of its own
    bool groups; // only for a GPU with warpgroups
} Probe;

static const Probe probes[] = {
    {"fma_f32", DTYPE_F32, .work = 2.0 * LINKS * CHAINS * THREADS},
    {"fma_f64", DTYPE_F64, .work = 2.0 * LINKS * CHAINS * THREADS},
    {"mma_f16", DTYPE_F16, .work = 2.0 * 16 * 8 * 16 * CHAINS * WARPS},
    {"mma_bf16", DTYPE_BF16, .work = 2.0 * 16 * 8 * 16 * CHAINS * WARPS},
    {"mma_tf32", PEAK_TF32, .work = 2.0 * 16 * 8 * 8 * CHAINS * WARPS},
    {"wgmma_f16", DTYPE_F16, .work = GROUPS_WORK, .shared_bytes = TILES_BYTES, .groups = true},
    {"wgmma_bf16", DTYPE_BF16, .work = GROUPS_WORK, .shared_bytes = TILES_BYTES, .groups = true},
    {"read_shared", -1, LEVEL_SHARED, .work = CHUNK_BYTES, .shared_bytes = CHUNK_BYTES},
    {"read_global", -1, LEVEL_L2, .work = CHUNK_BYTES},
    {"update_global", -1, LEVEL_L2, .work = 2 * CHUNK_BYTES, .writes = true},
    {"read_global", -1, LEVEL_DRAM, .work = CHUNK_BYTES},
    {"write_global", -1, LEVEL_DRAM, .work = CHUNK_BYTES, .writes = true},
    {"update_global", -1, LEVEL_DRAM, .work = 2 * CHUNK_BYTES, .writes = true},
};

typedef struct Measurer {
    Device *device;
    Diag *diag;
    const char *source;
    CudaDevice *gpu;
    CUmodule module;
    CUstream stream;
    CudaStopwatch *watch;
    void *memory;
    int blocks, chunks;
    CudaKernel kernels[COUNT_OF(probes)], nothing;
    int steps[COUNT_OF(probes)];
} Measurer;

bool gpu_describe(Arena *arena, int number, Device *device, Diag *diag) {
    CudaAttributes gpu;
    if (!cuda_describe(number, &gpu, diag))
        return false;
    *device = (Device){.name = arena_format(arena, "%s", gpu.name),
                       .gpu = true,
                       .present = true,
                       .number = number,
                       .capability = gpu.major + gpu.minor / 10.0,
                       .threads = gpu.multiprocessors,
                       .cores = gpu.multiprocessors,
                       .clock_GHz = gpu.clock_khz / 1e6,
                       .lanes = WARP_SIZE,
                       .fma_units = gpu.major == 8 && gpu.minor == 0 ? 2 : 4,
                       .tensor_core = {[DTYPE_F16] = true, [DTYPE_BF16] = true, [PEAK_TF32] = true},
                       .cache_bytes = {[LEVEL_SHARED] = gpu.shared_bytes_per_multiprocessor,
                                       [LEVEL_L2] = gpu.l2_bytes,
                                       [LEVEL_DRAM] = (double)gpu.memory_bytes},
                       .cache_sharers = {[LEVEL_L2] = gpu.multiprocessors}};
    return true;
}

static const char *source_for(Arena *arena, const Target *target) {
    Text source = {.arena = arena};
    if (target->warpgroups) {
        text_append(&source,
                    "#define WARPGROUPS\n#define HELPER static __device__ __forceinline__\n");
        cuda_append_warpgroups(&source);
    }
    text_append(&source, embedded_asset("tools/machine/gpu_probes.cu"));
    return text_string(&source);
}

static bool allocate(Measurer *m) {
    double l2 = cuda_attributes(m->gpu)->l2_bytes, sweep = (double)m->blocks * CHUNK_BYTES;
    size_t room;
    if (!cuda_free_bytes(m->gpu, &room, m->diag))
        return false;
    double wanted = fmax(fmin(MEMORY_SPAN * l2, (double)room / 2), LEAST_MEMORY_SPAN * l2);
    m->chunks = (int)fmax(ceil(wanted / sweep), 1) * m->blocks;
    size_t size = (size_t)m->chunks * CHUNK_BYTES;
    m->memory = cuda_allocate(m->gpu, size, "measuring the GPU's memory", m->diag);
    return m->memory && cuda_fill(m->gpu, m->stream, m->memory, 0xfe, size, m->diag) &&
           cuda_wait(m->gpu, m->stream, m->diag);
}

static bool find_kernel(Measurer *m, const char *name, int shared_size, CudaKernel *kernel) {
    *kernel = (CudaKernel){.name = name, .block_size = THREADS, .shared_size = shared_size};
    return cuda_kernel_find(m->gpu, m->module, kernel, m->diag);
}

static bool prepare(Measurer *m) {
    if (!(m->gpu = cuda_device_open(m->device->number, m->diag)) ||
        !cuda_build(m->gpu, m->source, &m->module, m->diag) ||
        !cuda_stream_new(m->gpu, &m->stream, m->diag) ||
        !(m->watch = cuda_stopwatch_new(m->gpu, m->diag)))
        return false;
    for (int i = 0; i < COUNT_OF(probes); i++) {
        m->steps[i] = 1;
        if (!find_kernel(m, probes[i].kernel, probes[i].shared_bytes, &m->kernels[i]))
            return false;
    }
    return find_kernel(m, "nothing", 0, &m->nothing) && allocate(m);
}

typedef struct Trial {
    const CudaKernel *kernel;
    int launches, blocks, chunks, steps;
} Trial;

static bool run_trial(Measurer *m, Trial trial, double *seconds) {
    unsigned seed = 1;
    void *parameters[] = {(void *)&m->memory, &trial.chunks, &trial.blocks, &trial.steps, &seed};
    *seconds = 0;
    bool ok = cuda_stopwatch_start(m->watch, m->stream, trial.launches * CUDA_LAUNCH_HOLD, seconds,
                                   m->diag);
    for (int i = 0; ok && i < trial.launches; i++)
        ok = cuda_launch(m->gpu, m->stream, trial.kernel, trial.blocks, parameters, m->diag);
    return cuda_stopwatch_collect(m->watch, ok && cuda_stopwatch_stop(m->watch, m->stream, m->diag),
                                  m->diag);
}

// A short trial counts for nothing: it may have found all its data in L2.
static bool run_probe(Measurer *m, int number) {
    const Probe *probe = &probes[number];
    Rates *rates = &m->device->all;
    double *peak = probe->peak < 0 ? &rates->GBps[probe->level] : &rates->gflops[probe->peak];
    int64_t in_l2 = greater(cuda_attributes(m->gpu)->l2_bytes / L2_PARTS / CHUNK_BYTES, 1);
    if (probe->writes)
        in_l2 = greater(in_l2 / m->blocks, 1) * m->blocks;
    int chunks = probe->level == LEVEL_L2 ? (int)in_l2 : m->chunks, *steps = &m->steps[number];
    for (;;) {
        double seconds;
        if (!run_trial(m, (Trial){&m->kernels[number], 1, m->blocks, chunks, *steps}, &seconds))
            return false;
        if (seconds >= TRIAL_SECONDS / 2 || *steps == MOST_STEPS) {
            *peak = fmax(*peak, probe->work * m->blocks * *steps / seconds * 1e-9);
            return true;
        }
        *steps = (int)fmin(*steps * fmin(TRIAL_SECONDS / seconds, MOST_GROWTH), MOST_STEPS);
    }
}

static bool measure_all(Measurer *m, const Progress *progress) {
    double launches[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        if (!progress_report(progress, "measuring the GPU", round, ROUNDS, m->diag))
            return false;
        for (int i = 0; i < COUNT_OF(probes); i++)
            if ((!probes[i].groups || device_target(m->device)->warpgroups) && !run_probe(m, i))
                return false;
        if (!run_trial(m, (Trial){&m->nothing, LAUNCHES, .blocks = 1}, &launches[round]))
            return false;
    }
    m->device->launch_ns = 1e9 * distribution_of(launches, ROUNDS).p50 / LAUNCHES;
    // What L2 kept of the buffer can lift the figure past what the bus carries, twice a clock.
    const CudaAttributes *gpu = cuda_attributes(m->gpu);
    double bus = 2e-6 * gpu->memory_clock_khz * gpu->memory_bus_bits / 8;
    double *dram = &m->device->all.GBps[LEVEL_DRAM];
    *dram = *dram > bus && *dram < bus * (1 + 1.0 / LEAST_MEMORY_SPAN) ? bus : *dram;
    return true;
}

bool gpu_measure(Arena *arena, const Progress *progress, Device *device, Diag *diag) {
    const Target *target = device_target(device);
    LIST_PUSH(
        arena, device->sources,
        target->warpgroups
            ? "The tensor cores' peaks are of the instructions that Eaves uses: wgmma for f16 "
              "and bf16, and the slower mma.sync for tf32"
            : "The tensor cores' peaks are of mma.sync, the instruction that Eaves uses on this "
              "GPU");
    Measurer m = {device, diag, source_for(arena, target),
                  .blocks = BLOCKS_EACH * (int)device->threads};
    bool ok = prepare(&m) && measure_all(&m, progress);
    if (!m.gpu)
        return false;
    cuda_free(m.gpu, m.memory);
    cuda_stopwatch_free(m.watch);
    cuda_stream_free(m.gpu, m.stream);
    cuda_module_free(m.gpu, m.module);
    cuda_device_close(m.gpu);
    return ok;
}
