// eaves_verify: runs each optimisation level, and holds its outputs to a reference.
#include "tools/verify/verify.h"

#include <stdlib.h>
#include <string.h>

#include "engine/error.h"
#include "engine/session/model.h"
#include "engine/session/variant_run.h"

// Each level takes its own step, and those of the levels before it.
static const struct {
    const char *name;
    unsigned step;
} levels[] = {
    {"naive", 0},
    {"transpose", STEP_TRANSPOSE},
    {"tiling", STEP_TILING},
    {"vectorize", STEP_VECTORIZE},
    {"parallel", STEP_PARALLEL},
    {"fuse", STEP_FUSE},
    {"O2", ALL_STEPS},
};

// Lives in its arena.
typedef struct Verification {
    eaves_verification public;
    Arena *arena;
} Verification;

typedef struct Job {
    Verifier v;
    const char **names, **producers; // for each output
    eaves_tensor *interpreted;       // the interpreter's outputs, once they are needed
    Verification *result;
} Job;

// Bit i of `chosen` stands for levels[i].
static bool parse_levels(const char *list, unsigned *chosen, Diag *diag) {
    *chosen = list ? 0 : ~0U;
    for (bool more = list && *list; more;) {
        size_t length = strcspn(list, ",");
        int i = 0;
        while (i < COUNT_OF(levels) &&
               (strlen(levels[i].name) != length || memcmp(levels[i].name, list, length) != 0))
            i++;
        if (i == COUNT_OF(levels))
            return diag_fail(diag, EAVES_ERROR_ARGUMENT,
                             "there is no level '%.*s'; the levels are naive, transpose, tiling, "
                             "vectorize, parallel, fuse and O2",
                             (int)length, list);
        *chosen |= 1U << i;
        more = list[length];
        list += length + 1;
    }
    return true;
}

bool verify_check_levels(const char *list, Diag *diag) {
    unsigned chosen;
    return parse_levels(list, &chosen, diag);
}

static bool fix_arithmetic(void *state) {
    Compilation *compilation = state;
    return pipeline_fix_arithmetic(compilation->model.graph, compilation->options->math,
                                   compilation->diag);
}

Graph *verify_import(Verifier *v) {
    Compilation *compilation = &v->compilation;
    compilation_close(compilation);
    *compilation = v->source;
    if (!compilation_open(compilation))
        return NULL;
    if (compilation_import(compilation) &&
        arena_guard(compilation->arena, v->diag, fix_arithmetic, compilation))
        return compilation->model.graph;
    compilation_blame_file(compilation);
    return NULL;
}

eaves_model *verify_interpreter(Verifier *v) {
    Oracle *oracle = oracle_new(&v->compilation);
    return oracle ? model_from_oracle(oracle, v->diag) : NULL;
}

static eaves_tensor *run(Verifier *v, eaves_model *model, double *seconds) {
    Execution *execution = &v->execution;
    eaves_model_set_seed(model, v->options->seed);
    bool ok = execution_open(execution, v->arena, model, v->inputs, v->diag);
    // Not zeros, which an element that is never written could match.
    for (int i = 0; ok && i < execution->output_count; i++)
        if (execution->bound[i].data)
            memset(execution->bound[i].data, 0x5a, eaves_tensor_bytes(&execution->bound[i]));
    progress_watch_run(&v->options->progress, execution->context);
    ok = ok && execution_run(execution, v->diag);
    progress_watch_run(&v->options->progress, NULL);
    if (ok)
        execution_keep_outputs(execution);
    if (seconds)
        *seconds = execution->seconds;
    execution_close(execution);
    return ok ? execution->outputs : NULL;
}

eaves_tensor *verify_run_trial(Verifier *v, double *seconds) {
    eaves_tensor *outputs = v->trial ? run(v, v->trial, seconds) : NULL;
    eaves_model_free(v->trial);
    v->trial = NULL;
    return outputs;
}

void verify_release(Verifier *v, const eaves_tensor *outputs, int count) {
    for (int i = 0; i < count; i++)
        tensor_release(v->arena, &outputs[i]);
}

static bool interpret(Job *job) {
    Verifier *v = &job->v;
    if (!job->interpreted && progress_report(&v->options->progress, "interpreting", 0, 1, v->diag))
        job->interpreted = run(v, v->interpreter, NULL);
    return job->interpreted;
}

static bool explain(Job *job, const eaves_options *options, const eaves_tensor *outputs,
                    eaves_level_result *level) {
    Verifier *v = &job->v;
    if (!interpret(job))
        return false;
    int worst = 0;
    while (level->outputs[worst].difference.agreement != level->agreement)
        worst++;
    eaves_mismatch *mismatch = ARENA_NEW(v->arena, eaves_mismatch, 1);
    *mismatch = (eaves_mismatch){.output = job->names[worst],
                                 .matches_interpreter = true,
                                 .node = job->producers[worst],
                                 .difference = level->outputs[worst].difference};
    level->mismatch = mismatch;
    for (int i = 0; i < v->output_count; i++)
        if (compare_tensors(&outputs[i], &job->interpreted[i]).differing)
            mismatch->matches_interpreter = false;
    return mismatch->matches_interpreter || verify_search(v, options, mismatch) ||
           diag_context(v->diag, "output '%s' differs, but the search for the node failed",
                        mismatch->output);
}

// The level is loaded as any model is, so that what is tested is what the cache serves.
static eaves_tensor *run_level(Verifier *v, const eaves_options *options,
                               eaves_level_result *level) {
    const Compilation *source = &v->source;
    eaves_error *error =
        source->path
            ? eaves_model_load(source->path, options, &v->trial)
            : eaves_model_load_bytes(source->input.bytes, source->input.size, options, &v->trial);
    const char *phase = arena_format(v->arena, "running %s", level->name);
    if (!error_to_diag(error, v->diag) ||
        !progress_report(&options->progress, phase, 0, 1, v->diag))
        return NULL;
    return verify_run_trial(v, &level->seconds);
}

static bool check_level(Job *job, unsigned skipped, eaves_level_result *level) {
    Verifier *v = &job->v;
    eaves_options options = *v->options; // shares the lists, and is never freed
    options.interpret = false;
    options.skipped = skipped;
    if (skipped) { // both are for the kernels of O2
        options.schedules.count = 0;
        options.tuning = NULL;
    }
    eaves_tensor *outputs = run_level(v, &options, level);
    if (!outputs)
        return false;
    eaves_output_result *results = ARENA_NEW(v->arena, eaves_output_result, v->output_count);
    level->outputs = results;
    for (int i = 0; i < v->output_count; i++) {
        const eaves_tensor *given = v->expected[i];
        if (!given && !interpret(job))
            return false;
        eaves_difference difference =
            compare_under_options(&options, &outputs[i], given ? given : &job->interpreted[i]);
        results[i] = (eaves_output_result){job->names[i], given != NULL, difference};
        level->agreement = agreement_worse(level->agreement, difference.agreement);
    }
    bool ok = level->agreement == EAVES_BIT_EXACT || explain(job, &options, outputs, level);
    verify_release(v, outputs, v->output_count);
    return ok;
}

static bool open_model(Job *job) {
    Verifier *v = &job->v;
    const Graph *graph = verify_import(v);
    if (!graph)
        return false;
    v->input_count = graph->inputs.count;
    v->output_count = graph->outputs.count;
    job->names = ARENA_NEW(v->arena, const char *, v->output_count);
    job->producers = ARENA_NEW(v->arena, const char *, v->output_count);
    for (int i = 0; i < v->output_count; i++) {
        const Port *port = &graph->outputs.items[i];
        job->names[i] = arena_format(v->arena, "%s", port->name);
        job->producers[i] = arena_format(v->arena, "%s", port->node->origin);
    }
    v->interpreter = verify_interpreter(v);
    return v->interpreter;
}

static const eaves_named_tensor *name_inputs(const Verifier *v) {
    eaves_named_tensor *named = ARENA_NEW(v->arena, eaves_named_tensor, v->input_count);
    for (int i = 0; i < v->input_count; i++)
        named[i] = (eaves_named_tensor){
            arena_format(v->arena, "%s", eaves_model_input(v->interpreter, i)->name), v->inputs[i]};
    return named;
}

static bool check_levels(void *state) {
    Job *job = state;
    Verifier *v = &job->v;
    unsigned chosen, skipped = ALL_STEPS;
    if (!parse_levels(v->request->levels, &chosen, v->diag) ||
        !variant_choose(&v->source, v->variant, v->request->inputs, v->request->input_count,
                        v->diag) ||
        !open_model(job) || !verify_settle_tensors(v))
        return false;
    eaves_level_result *results = ARENA_NEW(v->arena, eaves_level_result, COUNT_OF(levels));
    eaves_verification result = {.input_count = v->input_count,
                                 .output_count = v->output_count,
                                 .inputs = name_inputs(v),
                                 .levels = results};
    for (int i = 0; i < COUNT_OF(levels); i++) {
        skipped &= ~levels[i].step;
        if (!(chosen >> i & 1))
            continue;
        eaves_level_result *level = &results[result.level_count++];
        level->name = levels[i].name;
        if (!check_level(job, skipped, level))
            return diag_context(v->diag, "level %s", level->name);
        result.agreement = agreement_worse(result.agreement, level->agreement);
    }
    if (job->interpreted)
        verify_release(v, job->interpreted, v->output_count);
    job->result = arena_copy(v->arena, &(Verification){result, v->arena}, sizeof(Verification));
    return true;
}

// What lasts from one variant to the next.
typedef struct Verifying {
    Compilation source;
    const eaves_verify_request *request;
    eaves_verification **verification;
} Verifying;

static bool verify_variant(void *state, eaves_options *variant) {
    const Verifying *verifying = state;
    Diag *diag = verifying->source.diag;
    Job job = {.v = {.arena = calloc(1, sizeof(Arena)),
                     .diag = diag,
                     .source = verifying->source,
                     .options = variant,
                     .variant = variant,
                     .request = verifying->request}};
    Verifier *v = &job.v;
    v->source.options = variant;
    bool ok = v->arena ? arena_guard(v->arena, diag, check_levels, &job) : fail_for_memory(diag);
    execution_close(&v->execution);
    eaves_context_free(v->context);
    eaves_model_free(v->trial);
    eaves_model_free(v->interpreter);
    compilation_close(&v->compilation);
    *verifying->verification = ok ? &job.result->public : NULL;
    if (!ok)
        compilation_free_arena(v->arena);
    return ok;
}

static eaves_error *verify(Compilation source, const eaves_verify_request *request,
                           eaves_verification **verification) {
    static const eaves_verify_request everything = {0};
    Diag diag = {0};
    request = request ? request : &everything;
    eaves_options *options = options_copy(source.options, (StringList){0}, &diag);
    source.options = options;
    source.diag = &diag;
    Verifying verifying = {source, request, verification};
    NamedTensors inputs = {request->inputs, request->input_count};
    *verification = NULL;
    bool ok = options && (verify_variant(&verifying, options) ||
                          variant_retry(&source, inputs, verify_variant, &verifying, &diag));
    eaves_options_free(options);
    return ok ? NULL : error_from_diag(&diag);
}

eaves_error *eaves_verify(const char *path, const eaves_options *options,
                          const eaves_verify_request *request, eaves_verification **verification) {
    return verify((Compilation){.options = options, .path = path}, request, verification);
}

eaves_error *eaves_verify_bytes(const void *bytes, size_t size, const eaves_options *options,
                                const eaves_verify_request *request,
                                eaves_verification **verification) {
    return verify((Compilation){.options = options, .input = {size ? bytes : "", size}}, request,
                  verification);
}

void eaves_verification_free(eaves_verification *verification) {
    if (verification)
        compilation_free_arena(((Verification *)verification)->arena);
}
