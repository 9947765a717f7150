// The result as one JSON document, and the events that tell of it as it grows. bench.schema.json
// describes both.
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>
#include <time.h>

#include "engine/error.h"
#include "tools/bench/experiment.h"

static const char *start_time(Arena *arena) {
    char text[32];
    struct tm parts;
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&(time_t){time(NULL)}, &parts));
    return arena_format(arena, "%s", text);
}

// clang-format off
bool record_start(Experiment *e) {
    Arena *arena = e->arena;
    const eaves_bench_request *request = e->request;
    uint64_t id;
    if (getrandom(&id, sizeof id, 0) != sizeof id)
        return diag_fail(e->diag, EAVES_ERROR_IO, "the system gives no random number");
    e->run_id = arena_format(arena, "%016" PRIx64, id);
    e->document = json_pack("{si ss ss sb so so so s{} sn sn s[] s[] s[] s[]}",
        "schema_version", SCHEMA_VERSION,
        "run_id", e->run_id,
        "started", start_time(arena),
        "dry_run", request->dry_run,
        "model", report_string(arena, e->model_name),
        "command_line", report_strings(arena, request->arguments.count, request->arguments.items),
        "replay_of", report_string(arena, request->replay),
        "summary", "device", "compiler", "sources", "benchmarks", "work_items", "comparisons");
    e->failures = json_array();
    return (e->document && e->failures) || fail_for_memory(e->diag);
}

json_t *record_identity(Experiment *e, const Candidate *candidate) {
    const WorkItem *item = candidate->item;
    const Case *written = item->subject->written;
    json_t *parameters = json_object();
    for (int i = 0; i < written->parameters.count; i++) {
        json_t *name = report_string(e->arena, written->parameters.items[i].name);
        json_object_set_new(parameters, json_string_value(name), json_integer(item->values[i]));
        json_decref(name);
    }
    // A row has a name, and what has been run says which benchmark it was run for.
    return json_pack("{so so sI so so si ss*}",
        candidate->id ? "benchmark" : "name", report_string(e->arena, candidate->benchmark),
        "case", report_string(e->arena, written->name),
        "sample", (json_int_t)candidate->sample,
        "parameters", parameters,
        "variant", report_string(e->arena, item->variant->name),
        "work_item_index", item->index,
        "candidate_id", candidate->id);
}

static json_t *policy_json(const eaves_bench_request *request) {
    return json_pack("{ss sI sI sf sI ss sb}",
        "measure", measure_names[request->measure],
        "batch_size", (json_int_t)request->batch_size,
        "warmup_iterations", (json_int_t)request->warmup_iterations,
        "min_time_ms", request->min_time_ms,
        "min_samples", (json_int_t)request->min_samples,
        "sanitizer", sanitizer_names[request->sanitizers],
        "profile_final_batch", request->profile && !request->contenders.count);
}
// clang-format on

// The options that the item's calls are compiled with, as they were given.
static json_t *options_json(Experiment *e, const WorkItem *item) {
    json_t *options = json_array();
    LIST_EACH (option, item_options(item)->history)
        json_array_append_new(
            options,
            report_string(e->arena, arena_format(e->arena, "%s=%s", option->key, option->value)));
    return options;
}

void record_candidate(Experiment *e, Candidate *candidate) {
    WorkItem *item = candidate->item;
    json_t *record = candidate->record = record_identity(e, candidate);
    json_object_set_new(record, "options", options_json(e, item));
    json_object_set_new(
        record, "device",
        json_string(item_is_on_gpu(item)
                        ? arena_format(e->arena, "cuda:%d", item_options(item)->gpu_number)
                        : "cpu"));
    json_object_set_new(record, "policy", policy_json(e->request));
    json_object_set_new(record, "launches", json_array());
    if (item->skipped) {
        json_object_set_new(record, "state", json_string("skipped"));
        json_object_set_new(record, "reason", report_string(e->arena, item->skipped));
    }
    if (!item->record) {
        item->record = record;
        record_append(e, "work_items", json_incref(record));
    }
}

void record_append(Experiment *e, const char *list, json_t *entry) {
    if (!json_object_get(e->document, list))
        json_object_set_new(e->document, list, json_array());
    json_array_append_new(json_object_get(e->document, list), entry);
}

typedef struct Event {
    const Listener *listener;
    json_t *row;
    Text line;
    Diag diag;
} Event;

static bool tell(void *state) {
    Event *event = state;
    if (report_dump(&event->line, event->row, true, &event->diag))
        event->listener->hear(event->listener->state, text_string(&event->line));
    return true;
}

void record_event(Experiment *e, const char *event, const Candidate *candidate, json_t *fields) {
    if (!e->request->events.hear)
        return;
    Arena arena = {0};
    Event told = {&e->request->events,
                  json_pack("{si ss ss ss*}", "schema_version", SCHEMA_VERSION, "event", event,
                            "run_id", e->run_id, "candidate_id", candidate ? candidate->id : NULL),
                  .line = {.arena = &arena}};
    json_object_update_missing(told.row, fields);
    // An event that there is no memory for is lost, and the document still has what it said.
    bool heard = arena_guard(&arena, &told.diag, tell, &told);
    (void)heard;
    diag_clear(&told.diag);
    json_decref(told.row);
    arena_free(&arena);
}

void record_field(Experiment *e, Candidate *candidate, const char *event, const char *field,
                  json_t *value) {
    json_object_set_new(candidate->record, field, value);
    json_t *fields = record_identity(e, candidate);
    json_object_set(fields, field, value);
    record_event(e, event, candidate, fields);
    json_decref(fields);
}

void record_failure(Experiment *e, const Candidate *candidate, const char *stage,
                    const char *message) {
    const WorkItem *item = candidate->item;
    const Case *written = item->subject->written;
    Text text = {.arena = e->arena};
    text_append(&text, candidate->label);
    for (int i = 0; i < written->parameters.count; i++)
        text_printf(&text, "%s%s=%" PRId64, i ? ", " : " with ", written->parameters.items[i].name,
                    item->values[i]);
    text_printf(&text, " failed: %s", message);
    json_array_append_new(e->failures, report_string(e->arena, text_string(&text)));

    json_t *failure = record_identity(e, candidate);
    json_object_set_new(failure, "stage", json_string(stage));
    json_object_set_new(failure, "message", report_string(e->arena, message));
    record_append(e, "failures", failure);
    record_event(e, "failure", candidate, failure);
}

void record_outcome(Experiment *e, Candidate *candidate) {
    if (!candidate->item->skipped)
        json_object_set_new(candidate->record, "state",
                            json_string(candidate->failed ? "failed" : "ok"));
    if (candidate->failed)
        json_object_del(candidate->record, "measurement");
    record_event(e, "result", candidate, candidate->record);
}

static json_int_t count_items(const Experiment *e, const char *state) {
    json_int_t count = 0;
    LIST_EACH (item, e->items) {
        const char *own = json_string_value(json_object_get((*item)->record, "state"));
        count += own && strcmp(own, state) == 0;
    }
    return count;
}

static json_int_t length_of(const Experiment *e, const char *list) {
    return (json_int_t)json_array_size(json_object_get(e->document, list));
}

// clang-format off
void record_summary(Experiment *e, int artifact_count) {
    json_int_t checked = 0;
    LIST_EACH (item, e->items)
        checked += json_object_get((*item)->record, "correctness") != NULL;
    json_t *summary = json_pack("{sI sI sI sI sI sI sI sI sI si}",
        "benchmark_count", length_of(e, "benchmarks"),
        "work_item_count", length_of(e, "work_items"),
        "checked_count", checked,
        "ok_count", count_items(e, "ok"),
        "failed_count", count_items(e, "failed"),
        "skipped_count", count_items(e, "skipped"),
        "comparison_count", length_of(e, "comparisons"),
        "failed_sample_count", length_of(e, "failed_samples"),
        "failure_count", length_of(e, "failures"),
        "artifact_count", artifact_count);
    json_object_set_new(e->document, "summary", summary);
}
// clang-format on
