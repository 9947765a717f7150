// One run of `eaves bench`: what its parts share.
//
//     sources.c, cases.c, plan.c    what to measure, with nothing compiled
//     trial.h, gate.c               running a sample, and holding it to its expectations
//     gpu.c                         its tensors and calls on a GPU
//     timer.h, measure.c            timing it, alone or (compare.c) in turns with others
//     record.c, table.c, bundle.c   the results
#ifndef EAVES_TOOLS_BENCH_EXPERIMENT_H
#define EAVES_TOOLS_BENCH_EXPERIMENT_H

#include "compiler/import/text/workloads.h"
#include "engine/toolchain/cc.h"
#include "tools/bench/request.h"
#include "tools/report/json.h"

// A file that the experiment reads.
typedef struct SourceFile {
    const char *role;               // "model", "data", "fixture", "library" or "tuning"
    const char *name;               // its path as the user gave it
    const char *path;               // where it is, which in a replay is inside the bundle
    const struct SourceFile *model; // whose external data it is; otherwise NULL
    const char *location;           // in that case, relative to the model's folder
    const char *hash;
    int64_t size;
} SourceFile;

typedef struct KeptAnalysis {
    int item;
    const char *json;
} KeptAnalysis;

// One function of one model, with one set of options.
typedef struct Routine {
    const SourceFile *source;
    const char *function; // NULL for the entry
    eaves_options *options;
    eaves_model *interpreted;            // which also gives the shapes
    eaves_model *compiled, *unoptimized; // NULL until they are needed
    const char *refusal;                 // why it did not compile
    LIST(KeptAnalysis) analyses;         // for a bundle
} Routine;

// A way to carry out a case's calls.
typedef struct Variant {
    const Contender *contender;
    const char *name; // the contender's terms, but for its benchmark
    const SourceFile *model, *library;
    void *handle;
    eaves_bench_function *function;
    LIST(Routine *) routines;
    struct Subject *own_case; // for a model that has no cases
} Variant;

// A case, with its files read.
typedef struct Subject {
    const Case *written;
    // For each tensor that is read. One with no data is drawn from a fixed seed.
    eaves_tensor *given;
    bool implicit; // made here, for a model that has none
} Subject;

// A sample of a case under a variant: the physical unit of work.
typedef struct WorkItem {
    int index;
    const Subject *subject;
    Variant *variant;
    const int64_t *values; // of the parameters
    Routine **routines;    // for each action that is a call
    const char *skipped;   // the reason; otherwise NULL
    json_t *record;        // that of its first candidate
} WorkItem;

// A work item as one name selects it. A comparison times each candidate, even of one item.
typedef struct Candidate {
    const char *id, *label, *benchmark;
    int64_t sample;
    WorkItem *item;
    json_t *record;
    struct Trial *trial; // while its group is being run
    bool failed;
} Candidate;

// The candidates that are run together: one, or a baseline and its rivals.
typedef struct Group {
    Candidate *candidates;
    int count;
} Group;

// Its work is done under a guard on `arena`, and a group's also under one on `scratch`.
typedef struct Experiment {
    Arena *arena, *scratch;
    Diag *diag;
    const char *model_name;
    const eaves_options *options;
    const eaves_bench_request *request;
    const char *run_id;
    bool debug_compiler; // CC has flags that slow the code

    LIST(SourceFile *) sources;
    Table bundled; // in a replay: the SourceFile of each name
    Workloads workloads;
    Table subjects; // by case name
    LIST(Variant *) variants;
    LIST(WorkItem *) items;
    LIST(Group) groups;

    json_t *document;
    json_t *failures; // a sentence for each
    struct Machine *machine;

    // Owned, for a replay.
    eaves_options *replayed_options;
    eaves_bench_request *replayed_request;
} Experiment;

// sources.c. What gives a pointer gives NULL on failure.

// Hashes a file. The source is not yet one of the experiment's.
MUST_USE bool source_identify(Experiment *e, SourceFile *source);
MUST_USE const SourceFile *source_open(Experiment *e, const char *role, const char *name);
// A path that is relative to the folder of `file`, unless it is absolute.
const char *path_beside(Arena *arena, const char *file, const char *path);
// Also opens its external data. If it is a text program and `workloads` is set, reads its cases.
MUST_USE const SourceFile *source_open_model(Experiment *e, const char *name, Workloads *workloads);
// Equal contenders share one. `contender` may be NULL.
MUST_USE Variant *variant_of(Experiment *e, const Contender *contender);
// Adds a routine that has its options and no model yet.
MUST_USE Routine *routine_new(Experiment *e, Variant *variant, const SourceFile *source,
                              const char *function);
// One with `interpreted`.
MUST_USE Routine *routine_of(Experiment *e, Variant *variant, const SourceFile *source,
                             const char *function);
void variant_close(Variant *variant);

// cases.c

MUST_USE const Subject *subject_of_case(Experiment *e, const Case *written);
MUST_USE const Subject *subject_of_model(Experiment *e, Variant *variant);
// Sets the item's routines, and finds the type and shape of each of its tensors. An extent that
// depends on data is -1. They are in `scratch`. NULL on failure.
MUST_USE eaves_tensor *item_infer_shapes(Experiment *e, WorkItem *item);
// Those of its calls, once its routines are set.
const eaves_options *item_options(const WorkItem *item);
// Whether they run there, which a library and the interpreter do not.
bool item_is_on_gpu(const WorkItem *item);
// With -1 for each `?`.
eaves_tensor item_declared_shape(const WorkItem *item, int tensor);

// plan.c

MUST_USE bool plan_experiment(Experiment *e);

// toolchain.c

// Makes sure that this process can load code that was built with the request's sanitizers.
MUST_USE bool toolchain_admit_sanitizers(Experiment *e);
// Also sets `debug_compiler`. A C compiler that is missing is for the first compile to report.
json_t *toolchain_describe(Experiment *e);

// gate.c

// Compiles and checks a candidate. One that passes has a `trial`. Fails only if the whole
// experiment must end.
MUST_USE bool gate_candidate(Experiment *e, Candidate *candidate);
// Turns the recorded error into a failure of the candidate, unless it must end the experiment.
MUST_USE bool gate_blame(Experiment *e, Candidate *candidate, const char *stage);
// Holds the outputs that the timed runs left to the expectations again.
MUST_USE bool gate_recheck(Experiment *e, Candidate *candidate);

// measure.c and compare.c. They take a group that has been through the gate, and fail as it does.

MUST_USE bool measure_alone(Experiment *e, Candidate *candidate);
MUST_USE bool compare_group(Experiment *e, const Group *group);

// cost.c

MUST_USE bool machine_open(Experiment *e);
json_t *machine_describe(Experiment *e);
// The CPU's; 0 if it is not known.
int64_t machine_cache_bytes(const Experiment *e);

typedef struct Demand {
    double flops, roof_time; // NaN where they are not known
} Demand;

// Of one call. Only the shapes of `inputs` are read.
MUST_USE bool routine_demand(Experiment *e, Routine *routine, const WorkItem *item,
                             eaves_tensor *inputs, Demand *demand);

// record.c

MUST_USE bool record_start(Experiment *e);
// The work item's, or a benchmark's: the case, the sample and the parameters.
json_t *record_identity(Experiment *e, const Candidate *candidate);
// Gives a new candidate its record, which is also its item's if that has none.
void record_candidate(Experiment *e, Candidate *candidate);
void record_append(Experiment *e, const char *list, json_t *entry);
// Tells the listener, if there is one. `fields` is not taken over, and `candidate` may be NULL.
void record_event(Experiment *e, const char *event, const Candidate *candidate, json_t *fields);
// Sets a field of the candidate's record, and tells the listener of it. Takes `value` over.
void record_field(Experiment *e, Candidate *candidate, const char *event, const char *field,
                  json_t *value);
// Adds to "failures".
void record_failure(Experiment *e, const Candidate *candidate, const char *stage,
                    const char *message);
// Sets the candidate's state, and tells the listener of its whole record.
void record_outcome(Experiment *e, Candidate *candidate);
void record_summary(Experiment *e, int artifact_count);

// table.c

void bench_print(Text *text, const json_t *document);

// bundle.c

// Fails unless the request's folder can take a bundle.
MUST_USE bool bundle_check_folder(Experiment *e);
// Also records the summary.
MUST_USE bool bundle_write(Experiment *e);

// replay.c

enum { BUNDLE_VERSION = 1 };
#define BUNDLE_MANIFEST "manifest.json"

// The manifest of a bundle, with every stored path known to lie within it. NULL on failure.
MUST_USE json_t *bundle_read_manifest(Experiment *e, const char *folder);
// Sets the model's name, the options and the request from the bundle that the request names.
MUST_USE bool bundle_load(Experiment *e);

#endif
