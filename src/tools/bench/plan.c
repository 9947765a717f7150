// From the benchmarks that are selected to rows, work items and groups of candidates.
#include <inttypes.h>
#include <string.h>

#include "engine/session/execution.h"
#include "tools/bench/experiment.h"

enum { MAX_ROWS = 1 << 16 };

typedef struct Planner {
    Experiment *e;
    LIST(const Benchmark *) all, selected;
    Table benchmarks; // by name
    Table items;      // by variant, case and values
    int row_count, candidate_count;
} Planner;

static const Assignment *assignment_of(const Benchmark *benchmark, int parameter) {
    LIST_EACH (assignment, benchmark->assignments)
        if (assignment->parameter == parameter)
            return assignment;
    return NULL;
}

// Saturates.
static int64_t count_samples(const Benchmark *benchmark) {
    int64_t count = 1;
    for (int p = 0; benchmark->measured && p < benchmark->measured->parameters.count; p++)
        if (!assignment_of(benchmark, p) &&
            __builtin_mul_overflow(count, benchmark->measured->parameters.items[p].count, &count))
            return INT64_MAX;
    return count;
}

// The last parameter varies fastest.
static const int64_t *sample_values(Arena *arena, const Benchmark *benchmark, int64_t sample) {
    int count = benchmark->measured ? benchmark->measured->parameters.count : 0;
    int64_t *values = ARENA_NEW(arena, int64_t, count);
    for (int p = count - 1; p >= 0; p--) {
        const Parameter *parameter = &benchmark->measured->parameters.items[p];
        const Assignment *assignment = assignment_of(benchmark, p);
        values[p] = assignment ? assignment->value
                               : parameter_value(parameter, (int)(sample % parameter->count));
        sample /= assignment ? 1 : parameter->count;
    }
    return values;
}

// The samples that the request keeps are [*first, *end).
static bool choose_samples(Planner *p, const Benchmark *benchmark, int64_t *first, int64_t *end) {
    int64_t count = count_samples(benchmark), sample = p->e->request->sample;
    bool one = p->e->request->has_sample;
    *first = one ? sample : 0;
    *end = one ? sample + 1 : count;
    if (one && sample >= count)
        return diag_fail(p->e->diag, EAVES_ERROR_ARGUMENT,
                         "@%s has no sample %" PRId64 ": its samples are 0 to %" PRId64,
                         benchmark->name, sample, count - 1);
    return *end - *first <= MAX_ROWS - p->row_count ||
           diag_fail(p->e->diag, EAVES_ERROR_UNSUPPORTED,
                     "with @%s, the plan has more than the limit of %d samples; select fewer",
                     benchmark->name, MAX_ROWS);
}

static const char *find_unmet_requirement(Arena *arena, const WorkItem *item) {
    const char *own = item_options(item)->on_gpu ? "cuda" : "cpu";
    LIST_EACH (device, item->subject->written->devices)
        if (strcmp(*device, own) != 0)
            return arena_format(arena, "it requires the device '%s', and --device is %s", *device,
                                own);
    return NULL;
}

static bool check_calls(Experiment *e, const WorkItem *item, const eaves_tensor *tensors) {
    const Case *written = item->subject->written;
    const Contender *contender = item->variant->contender;
    const Routine *called = NULL;
    for (int i = 0; i < written->actions.count; i++) {
        const Action *action = &written->actions.items[i];
        if (action->kind != ACTION_CALL)
            continue;
        if (contender->library && called && called != item->routines[i])
            return diag_fail(e->diag, EAVES_ERROR_ARGUMENT,
                             "@%s calls several functions, so '%s' cannot stand in for them",
                             written->name, contender->symbol);
        for (int r = 0; contender->library && r < action->result_count; r++)
            if (!tensor_has_shape(&tensors[action->first_result + r]))
                return diag_fail(e->diag, EAVES_ERROR_UNSUPPORTED,
                                 "'%s' cannot give an output whose shape depends on data",
                                 contender->symbol);
        called = item->routines[i];
    }
    return called ||
           diag_fail(e->diag, EAVES_ERROR_MODEL,
                     "@%s has no 'func.call', so there is nothing to measure", written->name);
}

typedef struct Shaping {
    Experiment *e;
    WorkItem *item;
} Shaping;

static bool check_shapes(void *state) {
    const Shaping *shaping = state;
    const eaves_tensor *tensors = item_infer_shapes(shaping->e, shaping->item);
    return tensors && check_calls(shaping->e, shaping->item, tensors);
}

// Fills in the rest of an item that has its variant and its values.
static bool prepare_item(Experiment *e, const Benchmark *benchmark, WorkItem *item) {
    const Case *written = benchmark->measured;
    item->subject = written ? subject_of_case(e, written) : subject_of_model(e, item->variant);
    bool ok = item->subject && arena_guard(e->scratch, e->diag, check_shapes, &(Shaping){e, item});
    arena_free(e->scratch);
    item->skipped = ok ? find_unmet_requirement(e->arena, item) : NULL;
    return ok;
}

// Adds a row. `is_new` says whether its work item is. False on failure.
static bool add_row(Planner *p, const Benchmark *benchmark, int64_t sample, Variant *variant,
                    Candidate *candidate, bool *is_new) {
    Experiment *e = p->e;
    const Case *written = benchmark->measured;
    const int64_t *values = sample_values(e->arena, benchmark, sample);
    int count = written ? written->parameters.count : 0;
    int64_t key[2 + MAX_CASE_PARAMETERS] = {(intptr_t)variant, (intptr_t)written};
    memcpy(key + 2, values, (size_t)count * sizeof *values);
    size_t key_size = (2 + (size_t)count) * sizeof *key;
    WorkItem *item = table_get(&p->items, key, key_size);
    *is_new = !item;
    if (!item) {
        item = ARENA_NEW(e->arena, WorkItem, 1);
        *item = (WorkItem){e->items.count, .variant = variant, .values = values};
        if (!prepare_item(e, benchmark, item))
            return false;
        table_put(&p->items, key, key_size, item);
        LIST_PUSH(e->arena, e->items, item);
    }
    *candidate = (Candidate){.label = arena_format(e->arena, "@%s", benchmark->name),
                             .benchmark = benchmark->name,
                             .sample = sample,
                             .item = item};
    record_append(e, "benchmarks", record_identity(e, candidate));
    p->row_count++;
    return true;
}

static void add_group(Planner *p, const Candidate *candidates, int count) {
    Experiment *e = p->e;
    Group group = {arena_copy(e->arena, candidates, (size_t)count * sizeof *candidates), count};
    LIST_PUSH(e->arena, e->groups, group);
    for (int i = 0; i < count; i++) {
        group.candidates[i].id = arena_format(e->arena, "c%d", p->candidate_count++);
        record_candidate(e, &group.candidates[i]);
    }
}

static bool plan_singles(Planner *p) {
    Variant *variant = variant_of(p->e, NULL);
    LIST_EACH (benchmark, p->selected) {
        int64_t sample, end;
        if (!variant || !choose_samples(p, *benchmark, &sample, &end))
            return false;
        for (; sample < end; sample++) {
            Candidate candidate;
            bool is_new;
            if (!add_row(p, *benchmark, sample, variant, &candidate, &is_new))
                return false;
            if (is_new)
                add_group(p, &candidate, 1);
        }
    }
    return true;
}

// Comparisons.

static const char *describe_parameters(Arena *arena, const WorkItem *item) {
    Text text = {.arena = arena};
    const Case *written = item->subject->written;
    for (int i = 0; i < written->parameters.count; i++)
        text_printf(&text, "%s%s = %" PRId64 " : %s", i ? ", " : "",
                    written->parameters.items[i].name, item->values[i],
                    written->parameters.items[i].type);
    // The parameters of a model's own case are its inputs.
    for (int i = 0; item->subject->implicit && written->actions.items[i].kind == ACTION_READ; i++) {
        const eaves_tensor *input = &item->subject->given[i];
        text_printf(&text, "%s%s[", i ? ", " : "", eaves_dtype_name(input->dtype));
        for (int axis = 0; axis < input->rank; axis++)
            text_printf(&text, "%s%" PRId64, axis ? ", " : "", input->shape[axis]);
        text_append(&text, "]");
    }
    return text.length ? text_string(&text) : "none";
}

static bool check_alike(Experiment *e, const Candidate *baseline, const Candidate *candidate) {
    const char *wanted = describe_parameters(e->arena, baseline->item);
    const char *found = describe_parameters(e->arena, candidate->item);
    return strcmp(wanted, found) == 0 ||
           diag_fail(e->diag, EAVES_ERROR_ARGUMENT,
                     "candidates must have the same %s, but '%s' has {%s} and '%s' has {%s}",
                     baseline->item->subject->implicit ? "inputs" : "parameters", baseline->label,
                     wanted, candidate->label, found);
}

static const Benchmark *find_benchmark(Planner *p, const char *name) {
    const Benchmark *found = table_get_string(&p->benchmarks, name);
    if (found)
        return found;
    Text names = {.arena = p->e->arena};
    LIST_EACH (benchmark, p->all)
        text_printf(&names, "%s@%s", names.length ? ", " : "", (*benchmark)->name);
    diag_fail(p->e->diag, EAVES_ERROR_ARGUMENT, "%s has no benchmark @%s; it has %.1000s",
              p->e->model_name, name, text_string(&names));
    return NULL;
}

// The one sample of a benchmark that a candidate names.
static bool choose_named(Planner *p, const char *name, const Benchmark **benchmark,
                         int64_t *sample) {
    int64_t end;
    *benchmark = find_benchmark(p, name);
    if (!*benchmark)
        return false;
    *sample = 0;
    // --sample is for the others, so that one which binds everything can be set against a sweep.
    if (count_samples(*benchmark) == 1)
        return true;
    return choose_samples(p, *benchmark, sample, &end) &&
           (end - *sample == 1 ||
            diag_fail(p->e->diag, EAVES_ERROR_ARGUMENT,
                      "@%s has %" PRId64 " samples; choose the one to compare with --sample=N",
                      name, end));
}

// `common` and `sample` are for the candidates that name no benchmark.
static bool plan_comparison(Planner *p, const Benchmark *common, int64_t sample) {
    Experiment *e = p->e;
    Candidate candidates[MAX_CANDIDATES];
    int count = 0;
    LIST_EACH (contender, e->request->contenders) {
        const Benchmark *benchmark = common;
        int64_t own = sample;
        bool is_new;
        if (contender->benchmark && !choose_named(p, contender->benchmark, &benchmark, &own))
            return false;
        Variant *variant = variant_of(e, contender);
        if (!variant || !add_row(p, benchmark, own, variant, &candidates[count], &is_new))
            return false;
        candidates[count].label = contender->label;
        if (!check_alike(e, candidates, &candidates[count++]))
            return false;
    }
    add_group(p, candidates, count);
    return true;
}

static bool plan_comparisons(Planner *p) {
    const eaves_bench_request *request = p->e->request;
    const Contender *named = NULL;
    LIST_EACH (contender, request->contenders)
        named = named || !contender->benchmark ? named : contender;
    int64_t sample, end;
    if (named) {
        const Benchmark *common;
        if (request->benchmarks.count)
            return diag_fail(p->e->diag, EAVES_ERROR_ARGUMENT,
                             "--compare names @%s, so --benchmark has nothing to select",
                             named->benchmark);
        return choose_named(p, named->benchmark, &common, &sample) &&
               plan_comparison(p, common, sample);
    }
    LIST_EACH (benchmark, p->selected) {
        if (!choose_samples(p, *benchmark, &sample, &end))
            return false;
        for (; sample < end; sample++)
            if (!plan_comparison(p, *benchmark, sample))
                return false;
    }
    return true;
}

// Selection.

static void offer(Planner *p, Benchmark benchmark) {
    Benchmark *copy = arena_copy(p->e->arena, &benchmark, sizeof benchmark);
    LIST_PUSH(p->e->arena, p->all, copy);
    table_put_string(&p->benchmarks, copy->name, copy);
}

// A file with no benchmarks offers its cases, and one with no cases its entry.
static void list_benchmarks(Planner *p) {
    const Workloads *workloads = &p->e->workloads;
    LIST_EACH (benchmark, workloads->benchmarks)
        offer(p, *benchmark);
    for (int i = 0; !workloads->benchmarks.count && i < workloads->cases.count; i++)
        offer(p,
              (Benchmark){workloads->cases.items[i]->name, .measured = workloads->cases.items[i]});
    if (!p->all.count)
        offer(p, (Benchmark){.name = "main"});
}

static bool select_benchmarks(Planner *p) {
    const Strings *names = &p->e->request->benchmarks;
    for (int i = 0; i < (names->count ? names->count : p->all.count); i++) {
        const Benchmark *found =
            names->count ? find_benchmark(p, names->items[i]) : p->all.items[i];
        if (!found)
            return false;
        LIST_PUSH(p->e->arena, p->selected, found);
    }
    return true;
}

// What is not selected has its fixtures read and its shapes checked all the same.
static bool check_whole_file(Planner *p) {
    Experiment *e = p->e;
    int64_t left = MAX_ROWS;
    LIST_EACH (written, e->workloads.cases)
        if (!subject_of_case(e, *written))
            return false;
    LIST_EACH (benchmark, p->all) {
        for (int64_t sample = 0;
             (*benchmark)->measured && sample < count_samples(*benchmark) && left;
             sample++, left--) {
            WorkItem item = {.variant = variant_of(e, NULL),
                             .values = sample_values(e->arena, *benchmark, sample)};
            if (!item.variant || !prepare_item(e, *benchmark, &item))
                return false;
        }
    }
    return true;
}

bool plan_experiment(Experiment *e) {
    const eaves_bench_request *request = e->request;
    Planner p = {e, .benchmarks = {.arena = e->arena}, .items = {.arena = e->arena}};
    if (!source_open_model(e, e->model_name, &e->workloads))
        return false;
    if (e->workloads.cases.count && (request->inputs.count || request->expected.count))
        return diag_fail(e->diag, EAVES_ERROR_ARGUMENT,
                         "%s has cases, which make their own inputs and expectations; --input and "
                         "--expect are for a model that has none",
                         e->model_name);
    list_benchmarks(&p);
    return select_benchmarks(&p) &&
           (request->contenders.count ? plan_comparisons(&p) : plan_singles(&p)) &&
           (!request->dry_run || check_whole_file(&p));
}
