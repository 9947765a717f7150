// What src/tools/analyze knows: this machine, and the FLOPs and the roof of a call.
#include <math.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "engine/error.h"
#include "runtime/cuda/device.h"
#include "tools/analyze/analysis.h"
#include "tools/bench/experiment.h"
#include "tools/machine/gpu_measure.h"
#include "tools/machine/host.h"

// The CPU or a GPU. Measuring takes seconds, so it waits until there is a score.
typedef struct Processor {
    int gpu_number; // or ON_CPU
    Device device;
    bool has_rates;
} Processor;

enum { ON_CPU = -1 };

typedef struct Machine {
    Device described;
    int threads;
    CudaAttributes gpu; // the options' own, if there is one and the run is not dry
    LIST(Processor) processors;
} Machine;

bool machine_open(Experiment *e) {
    RtError error;
    e->machine = ARENA_NEW(e->arena, Machine, 1);
    host_describe(e->arena, &e->machine->described);
    if (e->options->on_gpu && !e->request->dry_run &&
        !cuda_describe(e->options->gpu_number, &e->machine->gpu, e->diag))
        return false;
    return rt_choose_threads(e->options->threads, &e->machine->threads, &error) ||
           fail_as_runtime(e->diag, &error);
}

int64_t machine_cache_bytes(const Experiment *e) {
    double largest = 0;
    for (int level = 0; level < LEVEL_DRAM; level++)
        largest = fmax(largest, e->machine->described.cache_bytes[level]);
    return (int64_t)largest;
}

// clang-format off
static json_t *gpu_json(const CudaAttributes *gpu) {
    return json_pack("{si sf si sI si}",
        "number", gpu->number,
        "compute_capability", gpu->major + gpu->minor / 10.0,
        "multiprocessors", gpu->multiprocessors,
        "memory_bytes", (json_int_t)gpu->memory_bytes,
        "driver_version", gpu->driver_version);
}

json_t *machine_describe(Experiment *e) {
    const Device *device = &e->machine->described;
    const CudaAttributes *gpu = &e->machine->gpu;
    bool on_gpu = e->options->on_gpu;
    const char *name = !on_gpu    ? device->name
                       : gpu->major ? gpu->name
                                  : arena_format(e->arena, "cuda:%d", e->options->gpu_number);
    struct utsname system = {0};
    uname(&system);
    return json_pack("{so ss ss ss so so si sI so*}",
        "name", report_string(e->arena, name),
        "driver", on_gpu ? "cuda" : "cpu",
        "backend", on_gpu ? "cuda" : "c",
        "isa", options_target(e->options)->name,
        "system", report_string(e->arena, arena_format(e->arena, "%s %s %s", system.sysname,
                                                       system.release, system.machine)),
        "cpus", report_count(device->threads),
        "threads", e->machine->threads,
        "last_level_cache_bytes", (json_int_t)(on_gpu ? gpu->l2_bytes : machine_cache_bytes(e)),
        "gpu", gpu->major ? gpu_json(gpu) : NULL);
}
// clang-format on

// A score stands without its roof, so only a cancellation is passed on.
static bool excuse(Experiment *e, const char *lacking) {
    if (e->diag->status == EAVES_ERROR_CANCELLED)
        return false;
    const Listener *warning = &e->options->warning;
    if (warning->hear)
        warning->hear(warning->state,
                      arena_format(e->arena, "%s: %s", lacking, diag_message(e->diag)));
    diag_clear(e->diag);
    return true;
}

static bool measure_processor(Experiment *e, Processor *processor) {
    int number = processor->gpu_number;
    const char *name = number == ON_CPU ? "cpu" : arena_format(e->arena, "cuda:%d", number);
    processor->has_rates =
        device_find(e->arena, name, false, e->options, &processor->device, e->diag);
    if (!processor->has_rates) {
        processor->device = e->machine->described;
        return excuse(e, "the roof is not known") &&
               (number == ON_CPU || gpu_describe(e->arena, number, &processor->device, e->diag));
    }
    if (number == (e->options->on_gpu ? e->options->gpu_number : ON_CPU))
        json_object_set_new(json_object_get(e->document, "device"), "measured",
                            device_json(e->arena, &processor->device));
    return true;
}

// NULL on failure.
static const Processor *processor_of(Experiment *e, const WorkItem *item) {
    Machine *machine = e->machine;
    Processor own = {.gpu_number = item_is_on_gpu(item) ? item_options(item)->gpu_number : ON_CPU};
    LIST_EACH (known, machine->processors)
        if (known->gpu_number == own.gpu_number)
            return known;
    if (!measure_processor(e, &own))
        return NULL;
    LIST_PUSH(e->arena, machine->processors, own);
    return &machine->processors.items[machine->processors.count - 1];
}

static bool keep_analysis(Experiment *e, Routine *routine, const WorkItem *item,
                          const Analysis *analysis) {
    LIST_EACH (kept, routine->analyses)
        if (kept->item == item->index)
            return true;
    char *text;
    if (!error_to_diag(eaves_analysis_report(&analysis->public, "json", NULL, &text), e->diag))
        return false;
    LIST_PUSH(e->arena, routine->analyses,
              (KeptAnalysis){item->index, arena_format(e->arena, "%s", text)});
    free(text);
    return true;
}

bool routine_demand(Experiment *e, Routine *routine, const WorkItem *item, eaves_tensor *inputs,
                    Demand *demand) {
    *demand = (Demand){NAN, NAN};
    const Processor *processor = processor_of(e, item);
    if (!processor)
        return false;
    Compilation compilation = {
        .options = routine->options, .diag = e->diag, .path = routine->source->path};
    Analysis *analysis =
        analysis_new(compilation, &processor->device, analysis_plan_launches, inputs);
    if (!analysis)
        return excuse(e, "the FLOPs are not known");
    *demand = (Demand){analysis->public.total_flops,
                       processor->has_rates ? analysis->public.roof_time : NAN};
    bool ok =
        e->request->bundle_policy == BUNDLE_MINIMAL || keep_analysis(e, routine, item, analysis);
    eaves_analysis_free(&analysis->public);
    return ok;
}
