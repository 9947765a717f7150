#include "tools/bench/timer.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/integer.h"
#include "runtime/runtime.h"

enum { LEAST_RING_BYTES = 32 << 20, RING_SLICES = 1024, MAX_SAMPLES = 1 << 18 };
// As the driver places a tensor of its own.
enum { GPU_RING_ALIGNMENT = 256 };

// How often a long measurement asks whether it should go on.
#define PROGRESS_SECONDS 0.1
// Of the time for the score: to raise an idle GPU's clock, and again for its timestamps.
#define GPU_SHARE 0.25

// Gives each tensor of the ring its place in a set.
static void lay_out_ring(const Trial *trial, Ring *ring) {
    const Case *written = trial->written;
    Arena *arena = trial->e->scratch;
    ring->offsets = ARENA_NEW(arena, int64_t, written->tensors.count);
    size_t alignment = trial->stream ? GPU_RING_ALIGNMENT : RT_ALIGNMENT;
    bool *settled = ARENA_NEW(arena, bool, written->tensors.count);
    for (int i = 0; i < written->tensors.count; i++)
        ring->offsets[i] = -1;
    LIST_EACH (action, written->actions) {
        if (action->kind != ACTION_CALL)
            continue;
        for (int i = 0; i < action->result_count; i++)
            settled[action->first_result + i] = true;
        LIST_EACH (operand, action->operands) {
            if (settled[*operand])
                continue;
            settled[*operand] = true;
            ring->offsets[*operand] = (int64_t)ring->set_bytes;
            size_t bytes = eaves_tensor_bytes(&trial->tensors[*operand]);
            ring->set_bytes += (bytes + alignment - 1) / alignment * alignment;
        }
    }
}

// The first set comes from the host, and each further copy doubles the sets.
static bool fill_gpu_ring(Trial *trial, Ring *ring) {
    CudaDevice *device = trial->heap.device;
    Diag *diag = trial->e->diag;
    size_t all = (size_t)ring->count * ring->set_bytes;
    ring->sets = device_heap_take(&trial->heap, all, "the ring of inputs", diag);
    bool ok = ring->sets && cuda_fill(device, trial->stream, ring->sets, 0, ring->set_bytes, diag);
    for (int i = 0; ok && i < trial->written->tensors.count; i++)
        ok = ring->offsets[i] < 0 ||
             cuda_copy(device, trial->stream, CUDA_TO_DEVICE, ring->sets + ring->offsets[i],
                       trial->tensors[i].data, eaves_tensor_bytes(&trial->tensors[i]), diag);
    for (size_t done = ring->set_bytes; ok && done < all; done *= 2)
        ok = cuda_copy(device, trial->stream, CUDA_WITHIN_DEVICE, ring->sets + done, ring->sets,
                       done < all - done ? done : all - done, diag);
    return gpu_wait(trial, ok);
}

static bool open_ring(Trial *trial, Ring *ring) {
    Experiment *e = trial->e;
    const eaves_bench_request *request = e->request;
    lay_out_ring(trial, ring);
    ring->count = 1;
    if (request->measure != MEASURE_DISPATCH)
        return true;
    int64_t target = greater(LEAST_RING_BYTES, 2 * trial_cache_bytes(trial));
    int64_t past_target = ring->set_bytes ? target / (int64_t)ring->set_bytes + 1 : 1;
    ring->count =
        request->ring_count ? request->ring_count : greater(past_target, request->batch_size);
    double bytes = (double)ring->count * (double)ring->set_bytes;
    double memory = trial->stream ? (double)cuda_attributes(trial->heap.device)->memory_bytes
                                  : (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    if (bytes > memory / 2)
        return diag_fail(e->diag, EAVES_ERROR_MEMORY,
                         "a ring of %lld sets of inputs takes %.3g GB, over half of the memory; "
                         "lower --input-ring-count or --batch-size",
                         (long long)ring->count, bytes / 1e9);
    if (trial->stream)
        return fill_gpu_ring(trial, ring);
    eaves_tensor sets = {EAVES_U8, 2, {ring->count, (int64_t)ring->set_bytes}, NULL};
    tensor_allocate(e->scratch, &sets);
    ring->sets = sets.data;
    return true;
}

static void fill_set(const Timer *timer, int64_t set) {
    const Trial *trial = timer->candidate->trial;
    const Ring *ring = &timer->ring;
    for (int i = 0; i < trial->written->tensors.count; i++)
        if (ring->offsets[i] >= 0 && eaves_tensor_bytes(&trial->tensors[i]))
            memcpy(ring->sets + (size_t)set * ring->set_bytes + ring->offsets[i],
                   trial->tensors[i].data, eaves_tensor_bytes(&trial->tensors[i]));
}

// The sets are filled in the order of their use, so that the first is the coldest. The rings are
// filled a slice of each in turn: a page is placed when it is first written, and no candidate
// should get a slower region of memory than the others.
void timers_fill_rings(const Timer *timers, int count) {
    for (int slice = 0; slice < RING_SLICES; slice++) {
        for (const Timer *timer = timers; timer < timers + count; timer++) {
            bool fills =
                timer->ring.sets && timer->ring.set_bytes && !timer->candidate->trial->stream;
            int64_t sets = fills ? timer->ring.count : 0;
            for (int64_t set = sets * slice / RING_SLICES; set < sets * (slice + 1) / RING_SLICES;
                 set++)
                fill_set(timer, set);
        }
    }
}

static bool dispatch(Trial *trial, Ring *ring) {
    size_t set = (size_t)ring->next * ring->set_bytes;
    ring->next = ring->next + 1 < ring->count ? ring->next + 1 : 0;
    for (Call *call = trial->calls; call < trial->calls + trial->written->actions.count; call++) {
        if (call->action->kind != ACTION_CALL)
            continue;
        for (int i = 0; i < call->action->operands.count; i++) {
            int tensor = call->action->operands.items[i];
            int64_t offset = ring->offsets[tensor];
            call->inputs[i].data = offset < 0 || !ring->sets ? trial_operand(trial, tensor)
                                                             : ring->sets + set + offset;
        }
        if (!trial_call(trial, call))
            return false;
    }
    return true;
}

bool timer_batch(Timer *timer, double *nanoseconds) {
    Trial *trial = timer->candidate->trial;
    const eaves_bench_request *request = trial->e->request;
    bool ok = true, whole = request->measure == MEASURE_CASE;
    double start = clock_seconds();
    for (int64_t i = 0; ok && i < request->batch_size; i++)
        ok = whole ? trial_run(trial, PASS_TIMED) : dispatch(trial, &timer->ring);
    ok = whole ? ok : gpu_wait(trial, ok);
    // Never zero, even on a coarse clock, since it will be divided by.
    *nanoseconds = fmax(round(1e9 * (clock_seconds() - start)), 1);
    return ok;
}

// The calls alone, queued in full before the GPU starts on them.
static bool time_on_device(Timer *timer, double host_seconds) {
    Trial *trial = timer->candidate->trial;
    Experiment *e = trial->e;
    CudaStopwatch *watch = trial->stopwatch;
    double seconds = 0;
    bool ok =
        cuda_stopwatch_start(watch, trial->stream, cuda_hold_for(host_seconds), &seconds, e->diag);
    for (int64_t i = 0; ok && i < e->request->batch_size; i++)
        ok = dispatch(trial, &timer->ring);
    ok = ok && cuda_stopwatch_stop(watch, trial->stream, e->diag);
    if (!cuda_stopwatch_collect(watch, ok, e->diag))
        return false;
    if (timer->device_samples.count < MAX_SAMPLES)
        LIST_PUSH(e->scratch, timer->device_samples,
                  1e9 * seconds / (double)e->request->batch_size);
    return true;
}

static bool go_on(const Timer *timer, const char *phase, double now, double *asked) {
    if (now - *asked < PROGRESS_SECONDS)
        return true;
    *asked = now;
    const Experiment *e = timer->candidate->trial->e;
    return progress_report(&e->options->progress, phase, 0, 1, e->diag);
}

void timer_reset(Timer *timer) {
    timer->samples.count = 0;
    *timer = (Timer){timer->candidate, timer->ring, timer->samples, .stride = 1, .least = INFINITY};
}

bool timer_open(Timer *timer, Candidate *candidate) {
    *timer = (Timer){.candidate = candidate};
    timer_reset(timer);
    Trial *trial = candidate->trial;
    return open_ring(trial, &timer->ring) &&
           (!trial->stream ||
            (trial->stopwatch = cuda_stopwatch_new(trial->heap.device, trial->e->diag)));
}

bool timer_warm_up(Timer *timer) {
    const Trial *trial = timer->candidate->trial;
    const eaves_bench_request *request = trial->e->request;
    bool ok = true, ramps = trial->stream && request->warmup_iterations;
    double unscored, asked = clock_seconds();
    double until = ramps ? asked + GPU_SHARE * request->min_time_ms / 1e3 : 0;
    for (int64_t i = 0; ok && (i < request->warmup_iterations || clock_seconds() < until); i++)
        ok = timer_batch(timer, &unscored) && go_on(timer, "warming up", clock_seconds(), &asked);
    return ok;
}

static void keep(Timer *timer, double nanoseconds) {
    timer->least = fmin(timer->least, nanoseconds);
    timer->most = fmax(timer->most, nanoseconds);
    if (timer->batch_count++ % timer->stride)
        return;
    LIST_PUSH(timer->candidate->trial->e->scratch, timer->samples, nanoseconds);
    if (timer->samples.count < MAX_SAMPLES)
        return;
    timer->samples.count /= 2;
    timer->stride *= 2;
    for (int i = 0; i < timer->samples.count; i++)
        timer->samples.items[i] = timer->samples.items[2 * i];
}

bool timer_run(Timer *timer, int64_t batches, double seconds, double *median) {
    enum { RECENT = 1024 };
    const Trial *trial = timer->candidate->trial;
    double recent[RECENT], size = (double)trial->e->request->batch_size;
    double cpu_before = cpu_seconds(), asked = clock_seconds(), timed = 0;
    int64_t count = 0;
    bool ok;
    do {
        double batch;
        ok = timer_batch(timer, &batch);
        timed += 1e-9 * batch;
        keep(timer, recent[count++ % RECENT] = batch / size);
        ok = ok && go_on(timer, "measuring", clock_seconds(), &asked);
    } while (ok && !trial->mismatch.expectation && (count < batches || timed < seconds));
    timer->cpu += cpu_seconds() - cpu_before;
    timer->wall += timed;
    *median = distribution_of(recent, lesser(count, RECENT)).p50;
    double until = clock_seconds() + GPU_SHARE * seconds;
    for (int64_t i = 0; ok && trial->stream && !trial->mismatch.expectation &&
                        (i < batches || clock_seconds() < until);
         i++)
        ok = time_on_device(timer, 1e-9 * *median * size) &&
             go_on(timer, "measuring", clock_seconds(), &asked);
    return ok;
}
