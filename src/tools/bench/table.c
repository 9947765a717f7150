// The result for a terminal, read from its JSON document.
#include <math.h>
#include <string.h>

#include "tools/bench/experiment.h"
#include "tools/report/columns.h"
#include "tools/report/display.h"

// Follows keys up to a NULL. Gives NULL if one is absent.
__attribute__((sentinel)) static json_t *find(const json_t *object, const char *key, ...) {
    va_list keys;
    va_start(keys, key);
    json_t *found = json_object_get(object, key);
    while ((key = va_arg(keys, const char *)))
        found = json_object_get(found, key);
    va_end(keys);
    return found;
}

static const char *string_at(const json_t *object, const char *key) {
    const char *string = json_string_value(json_object_get(object, key));
    return string ? string : "";
}

// The benchmark, and what sets this sample of it apart.
static const char *name_sample(Arena *arena, const json_t *entry, const char *key) {
    Text text = {.arena = arena};
    text_printf(&text, "@%s", string_at(entry, key));
    json_t *parameters = json_object_get(entry, "parameters");
    for (void *at = json_object_iter(parameters); at; at = json_object_iter_next(parameters, at))
        text_printf(&text, " %s=%lld", json_object_iter_key(at),
                    (long long)json_integer_value(json_object_iter_value(at)));
    const char *variant = string_at(entry, "variant");
    if (*variant && strcmp(variant, "default") != 0)
        text_printf(&text, " %s", variant);
    return text_string(&text);
}

static const char *show_time(Arena *arena, const json_t *times, const char *key) {
    return show_seconds(arena, report_number_at(times, key) / 1e9);
}

static void print_plan(Text *text, const json_t *document) {
    Arena *arena = text->arena;
    const json_t *rows = json_object_get(document, "benchmarks");
    const json_t *items = json_object_get(document, "work_items");
    Columns table = {arena, .align = "llrrl"};
    columns_add_all(&table, "benchmark", "case", "sample", "work item", "", NULL);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        double index = report_number_at(row, "work_item_index");
        const char *reason = string_at(json_array_get(items, (size_t)index), "reason");
        columns_add_all(&table, name_sample(arena, row, "name"),
                        arena_format(arena, "@%s", string_at(row, "case")),
                        show_exact(arena, report_number_at(row, "sample")),
                        show_exact(arena, index),
                        arena_format(arena, "%s%s", *reason ? "skipped: " : "", reason), NULL);
    }
    columns_print(text, &table, "");
    text_printf(text, "\nrows: %zu, work items: %zu; nothing was compiled or run\n",
                json_array_size(rows), json_array_size(items));
}

static void print_scores(Text *text, const json_t *document) {
    Arena *arena = text->arena;
    const json_t *rows = json_object_get(document, "benchmarks");
    const json_t *items = json_object_get(document, "work_items");
    const json_t *policy = json_object_get(json_array_get(items, 0), "policy");
    text_printf(text, "%s, in batches of %.0f, on %s\n\n", string_at(policy, "measure"),
                report_number_at(policy, "batch_size"),
                printable(arena, string_at(json_object_get(document, "device"), "name")));
    bool gpu = false;
    for (size_t i = 0; i < json_array_size(items); i++)
        gpu |= find(json_array_get(items, i), "measurement", "device_timing", NULL) != NULL;
    Columns table = {arena, .align = gpu ? "llrrrrrrrrr" : "llrrrrrrr"};
    columns_add_all(&table, "benchmark", "state", "min", "p50", "p90", "CPU", "GFLOP/s", "roof",
                    "dispatches", NULL);
    if (gpu)
        columns_add_all(&table, "GPU p50", "GPU roof", NULL);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const json_t *item =
            json_array_get(items, (size_t)report_number_at(row, "work_item_index"));
        const json_t *score = json_object_get(item, "measurement");
        const json_t *times = json_object_get(score, "operation_timing_ns");
        columns_add_all(
            &table, name_sample(arena, row, "name"), string_at(item, "state"),
            show_time(arena, times, "min"), show_time(arena, times, "p50"),
            show_time(arena, times, "p90"),
            show_seconds(arena, report_number_at(score, "cpu_seconds")),
            show_number(arena, report_number_at(score, "gflops")),
            show_percent(arena, report_number_at(score, "roof_fraction")),
            show_exact(arena, report_number_at(score, "physical_dispatches_per_operation")), NULL);
        const json_t *device = json_object_get(score, "device_timing");
        if (gpu)
            columns_add_all(&table,
                            show_time(arena, json_object_get(device, "operation_timing_ns"), "p50"),
                            show_percent(arena, report_number_at(device, "roof_fraction")), NULL);
    }
    columns_print(text, &table, "");
    if (gpu)
        text_append(text, "The GPU columns are the calls alone, by its timestamps, in other "
                          "batches. The rest are by the host's clock.\n");
}

static void print_comparisons(Text *text, const json_t *comparisons) {
    Arena *arena = text->arena;
    bool gpu = false;
    for (size_t i = 0; i < json_array_size(comparisons); i++)
        gpu |= json_object_get(json_array_get(comparisons, i), "device_ratio_p50") != NULL;
    Columns table = {arena, .align = gpu ? "lllrrlllr" : "lllrrlll"};
    columns_add_all(&table, "benchmark", "baseline", "candidate", "its p50", "time ratio",
                    "99% interval", "verdict", "bits", NULL);
    if (gpu)
        columns_add(&table, "GPU ratio");
    for (size_t i = 0; i < json_array_size(comparisons); i++) {
        const json_t *each = json_array_get(comparisons, i);
        const json_t *interval = json_object_get(each, "ratio_interval");
        const char *state = string_at(each, "state");
        bool timed = !isnan(report_number_at(each, "ratio_p50")), ok = strcmp(state, "ok") == 0;
        columns_add_all(
            &table, name_sample(arena, each, "benchmark"),
            string_at(json_object_get(each, "baseline"), "label"),
            string_at(json_object_get(each, "candidate"), "label"),
            show_time(arena, find(each, "candidate", "measurement", "operation_timing_ns", NULL),
                      "p50"),
            timed ? arena_format(arena, "%.3f", report_number_at(each, "ratio_p50")) : "-",
            json_is_array(interval) ? arena_format(arena, "%.3f to %.3f",
                                                   json_number_value(json_array_get(interval, 0)),
                                                   json_number_value(json_array_get(interval, 1)))
                                    : "-",
            timed ? arena_format(arena, "%s%s", string_at(each, "verdict"), ok ? "" : ", failed")
                  : state,
            !timed                                             ? "-"
            : json_is_true(json_object_get(each, "same_bits")) ? "same"
                                                               : "differ",
            NULL);
        if (gpu)
            columns_add(&table, show_number(arena, report_number_at(each, "device_ratio_p50")));
    }
    text_append(text, "\n");
    columns_print(text, &table, "");
}

static void print_warnings(Text *text, const json_t *warnings) {
    for (size_t i = 0; i < json_array_size(warnings); i++)
        text_printf(text, "  warning: %s\n", json_string_value(json_array_get(warnings, i)));
}

static void print_profile(Text *text, const json_t *replay) {
    Arena *arena = text->arena;
    const json_t *kernels = find(replay, "dispatch_timing", "kernels", NULL);
    Columns table = {arena, .align = "llrrrr"};
    columns_add_all(&table, "profiled kernel", "origin", "launches", "min", "p50", "p90", NULL);
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        const json_t *kernel = json_array_get(kernels, i);
        const json_t *times = json_object_get(kernel, "duration_ns");
        columns_add_all(&table, string_at(kernel, "kernel"), string_at(kernel, "origin"),
                        show_exact(arena, report_number_at(times, "count")),
                        show_time(arena, times, "min"), show_time(arena, times, "p50"),
                        show_time(arena, times, "p90"), NULL);
    }
    columns_print(text, &table, "  ");
    print_warnings(text, json_object_get(replay, "warnings"));
}

static void print_notes(Text *text, const json_t *item) {
    Arena *arena = text->arena;
    const json_t *warnings = find(item, "measurement", "timing_interpretation", "warnings", NULL);
    const json_t *replay = json_object_get(item, "profile_replay");
    const char *reason = string_at(item, "reason");
    const char *failure = string_at(find(item, "correctness", "failed_sample", NULL), "message");
    if (!json_array_size(warnings) && !replay && !*reason && !*failure)
        return;
    text_printf(text, "\n%s\n", printable(arena, name_sample(arena, item, "benchmark")));
    if (*reason || *failure)
        text_printf(text, "  %s: %s\n", *reason ? "skipped" : "failed",
                    printable(arena, *reason ? reason
                                             : arena_format(arena, "%.*s",
                                                            (int)strcspn(failure, "\n"), failure)));
    print_warnings(text, warnings);
    if (replay)
        print_profile(text, replay);
}

void bench_print(Text *text, const json_t *document) {
    if (json_is_true(json_object_get(document, "dry_run"))) {
        print_plan(text, document);
        return;
    }
    const json_t *items = json_object_get(document, "work_items");
    const json_t *comparisons = json_object_get(document, "comparisons");
    print_scores(text, document);
    if (json_array_size(comparisons))
        print_comparisons(text, comparisons);
    for (size_t i = 0; i < json_array_size(items); i++)
        print_notes(text, json_array_get(items, i));
}
