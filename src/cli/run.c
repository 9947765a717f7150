// `eaves run`: runs a model once, saves its outputs, and summarises them.
#include "cli/run.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "base/file.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "runtime/npy.h"

enum { VALUES_SHOWN = 10 };

typedef struct Request {
    bool random_inputs;
    const char *output_dir;
} Request;

static const Option rows[] = {
    {"random-inputs", OPTION_FLAG, OPTION_FIELD(Request, random_inputs),
     .help = "draw the inputs that are not given, from a fixed seed"},
    {"output-dir", OPTION_STRING, OPTION_FIELD(Request, output_dir), .syntax = "DIR",
     .help = "write DIR/output_0.npy, ..."},
    {0},
};
static const OptionTable own_options = {rows, .target_size = sizeof(Request)};

static const char *output_dir(const Run *run) {
    return ((const Request *)arguments_target(run->invocation, &own_options))->output_dir;
}

// NaNs are counted, and left out of the rest.
typedef struct Summary {
    DType dtype;
    int64_t count, nan_count;
    Scalar min, max;
    double mean;
} Summary;

static bool is_less(DType dtype, Scalar a, Scalar b) {
    if (dtype_is_float(dtype))
        return scalar_to_double(dtype, a) < scalar_to_double(dtype, b);
    return dtype_info(dtype)->class == CLASS_SIGNED ? a.i < b.i : a.u < b.u;
}

static Summary summarise(const eaves_tensor *tensor) {
    Summary summary = {0};
    dtype_from_code((int)tensor->dtype, &summary.dtype);
    DType dtype = summary.dtype;
    summary.count = (int64_t)eaves_tensor_bytes(tensor) / dtype_size(dtype);
    double sum = 0;
    for (int64_t i = 0; i < summary.count; i++) {
        Scalar value = scalar_load(dtype, tensor->data, i);
        double number = scalar_to_double(dtype, value);
        if (isnan(number)) {
            summary.nan_count++;
            continue;
        }
        bool first = i == summary.nan_count;
        summary.min = first || is_less(dtype, value, summary.min) ? value : summary.min;
        summary.max = first || is_less(dtype, summary.max, value) ? value : summary.max;
        sum += number;
    }
    int64_t numbers = summary.count - summary.nan_count;
    summary.mean = numbers ? sum / (double)numbers : NAN;
    return summary;
}

static void print_scalar(Text *text, const char *before, DType dtype, Scalar value) {
    text_append(text, before);
    if (dtype_is_float(dtype))
        text_printf(text, "%.6g", scalar_to_double(dtype, value));
    else if (dtype_info(dtype)->class == CLASS_SIGNED)
        text_printf(text, "%" PRId64, value.i);
    else
        text_printf(text, "%" PRIu64, value.u);
}

static const char *output_path(const Run *run, int output) {
    return arena_format(run->invocation->arena, "%s/output_%d.npy", output_dir(run), output);
}

static void print_output(Text *text, const Run *run, int output) {
    const eaves_tensor *tensor = &run->execution.outputs[output];
    Summary summary = summarise(tensor);
    text_printf(text, "%s: %s",
                printable(text->arena, eaves_model_output(run->model, output)->name),
                report_type(text->arena, eaves_dtype_name(tensor->dtype), tensor->rank,
                            tensor->shape, NULL));
    if (output_dir(run))
        text_printf(text, " -> %s", printable(text->arena, output_path(run, output)));
    if (summary.count > 1 && summary.count > summary.nan_count) {
        print_scalar(text, "\n  min ", summary.dtype, summary.min);
        print_scalar(text, ", max ", summary.dtype, summary.max);
        text_printf(text, ", mean %.6g", summary.mean);
        if (summary.nan_count)
            text_printf(text, ", %" PRId64 " NaN", summary.nan_count);
    }
    for (int i = 0; i < summary.count && i < VALUES_SHOWN; i++)
        print_scalar(text, i ? " " : "\n  ", summary.dtype,
                     scalar_load(summary.dtype, tensor->data, i));
    text_append(text, summary.count > VALUES_SHOWN ? " ...\n" : "\n");
}

// JSON has no infinity and no NaN.
static json_t *bound_json(const Summary *summary, Scalar value) {
    if (summary->count == summary->nan_count)
        return json_null();
    if (dtype_is_float(summary->dtype) || (summary->dtype == DTYPE_U64 && value.i < 0))
        return report_number(scalar_to_double(summary->dtype, value));
    return json_integer(value.i);
}

static json_t *output_json(const Run *run, int output) {
    Arena *arena = run->invocation->arena;
    const eaves_tensor *tensor = &run->execution.outputs[output];
    Summary summary = summarise(tensor);
    json_t *file = output_dir(run) ? report_string(arena, output_path(run, output)) : json_null();
    // clang-format off
    return json_pack("{so ss so so so so sI so}",
                     "name", report_string(arena, eaves_model_output(run->model, output)->name),
                     "dtype", eaves_dtype_name(tensor->dtype),
                     "shape", report_shape(arena, tensor->rank, tensor->shape, NULL),
                     "min", bound_json(&summary, summary.min),
                     "max", bound_json(&summary, summary.max),
                     "mean", report_number(summary.mean),
                     "nan_count", (json_int_t)summary.nan_count,
                     "file", file);
    // clang-format on
}

static bool report_outputs(const Run *run) {
    if (run->invocation->format == FORMAT_TEXT) {
        Text text = {.arena = run->invocation->arena};
        for (int i = 0; i < run->execution.output_count; i++)
            print_output(&text, run, i);
        return report_text(run->invocation, &text);
    }
    json_t *outputs = json_array();
    for (int i = 0; i < run->execution.output_count; i++)
        json_array_append_new(outputs, output_json(run, i));
    return report_json(run->invocation,
                       json_pack("{si so}", "schema_version", SCHEMA_VERSION, "outputs", outputs));
}

static bool save_outputs(const Run *run) {
    Diag *diag = run->invocation->diag;
    if (!directory_make(output_dir(run), 0777, diag))
        return false;
    for (int i = 0; i < run->execution.output_count; i++) {
        const eaves_tensor *tensor = &run->execution.outputs[i];
        NpyArray array = {.dtype = (int)tensor->dtype, .rank = tensor->rank, .data = tensor->data};
        memcpy(array.shape, tensor->shape, sizeof array.shape);
        NpyError error;
        if (!npy_write(output_path(run, i), &array, &error))
            return diag_fail(diag, EAVES_ERROR_IO, "%s: %s", output_path(run, i), error.message);
    }
    return true;
}

static bool save_and_report(const Run *run) {
    return (!output_dir(run) || save_outputs(run)) && report_outputs(run);
}

static Feed feed_of(const Invocation *invocation) {
    return feed_new(invocation->arena, invocation->diag, invocation->inputs.items,
                    invocation->inputs.count);
}

static bool load_for_feed(const char *path, eaves_options *options, Feed *feed,
                          eaves_model **model) {
    watch_begin(options);
    bool ok = feed_load(feed, path, options, model);
    watch_end();
    return ok;
}

bool run_load(Invocation *invocation, Feed *feed, eaves_model **model) {
    *feed = feed_of(invocation);
    return load_for_feed(invocation->model, invocation->options, feed, model);
}

static bool load_and_run(void *state) {
    Run *run = state;
    Invocation *invocation = run->invocation;
    Diag *diag = invocation->diag;
    Feed *feed = &run->feed;
    if (!load_for_feed(invocation->model, run->options, feed, &run->model))
        return false;
    const eaves_tensor *inputs = feed_inputs(feed, run->model, run->random_inputs);
    run->given.items = inputs ? feed_given_inputs(feed, run->model) : NULL;
    if (diag_failed(diag))
        return false;
    run->given.count = feed->count;
    if (!execution_open(&run->execution, invocation->arena, run->model, inputs, diag)) {
        if (feed->count < eaves_model_input_count(run->model))
            diag_context(diag,
                         "with random inputs, whose free dimensions are 1 unless --dim is given");
        return false;
    }
    context_resume_draws(run->execution.context, &run->draws);
    bool ok = execution_run(&run->execution, diag);
    context_save_draws(run->execution.context, &run->draws);
    return ok && run->report(run);
}

static bool try_run(void *state, eaves_options *options) {
    Run *run = state;
    run->options = options;
    bool ok = arena_guard(run->invocation->arena, run->invocation->diag, load_and_run, run);
    execution_close(&run->execution);
    eaves_model_free(run->model);
    run->model = NULL;
    return ok;
}

bool run_once(Invocation *invocation, bool random_inputs, bool (*report)(const Run *run)) {
    Run run = {.invocation = invocation,
               .random_inputs = random_inputs,
               .report = report,
               .feed = feed_of(invocation)};
    Compilation source = {.options = invocation->options, .path = invocation->model};
    if (try_run(&run, invocation->options) ||
        variant_retry(&source, run.given, try_run, &run, invocation->diag))
        return true;
    return run.feed.mismatch &&
           diag_context(invocation->diag, "%s. Compiled so, it fails too", run.feed.mismatch);
}

static bool execute(Invocation *invocation) {
    const Request *request = arguments_target(invocation, &own_options);
    return run_once(invocation, request->random_inputs, save_and_report);
}

const Command command_run = {
    .name = "run",
    .usage = "MODEL --input NAME=FILE... [--output-dir DIR]",
    .summary = "compile a model, run it, and summarise its outputs",
    .details =
        "Compiles a model, or takes it from the cache, runs it, and summarises its outputs.\n"
        "CC picks the C compiler, and EAVES_CACHE_DIR the cache.\n",
    .run = execute,
    .operand = "model",
    .tables = {&input_option, &own_options, &compile_options, &report_options},
};
