// `eaves verify`: reads the given tensors, calls eaves_verify, and reports each level.
#include <inttypes.h>
#include <math.h>

#include "cli/report.h"
#include "cli/run.h"
#include "cli/terminal.h"
#include "tools/verify/verify.h"

typedef struct Request {
    StringList expected; // NAME=FILE
    const char *levels;
} Request;

static const Option rows[] = {
    {"expect", OPTION_FILES, OPTION_FIELD(Request, expected), .syntax = "NAME=FILE",
     .help = "what an output should be, likewise"},
    {"levels", OPTION_STRING, OPTION_FIELD(Request, levels), .check = verify_check_levels,
     .syntax = "LEVELS", .help = "some of naive,transpose,tiling,vectorize,parallel,fuse,O2"},
    {0},
};
static const OptionTable own_options = {rows, .target_size = sizeof(Request)};

typedef struct Verify {
    Invocation *invocation;
    StringList expected;
    eaves_model *model; // only to describe the files
    eaves_verify_request request;
    eaves_verification *result;
} Verify;

static const char *const agreement_words[] = {
    [EAVES_BIT_EXACT] = "bit-exact",   [EAVES_UNDER_1E_5] = "under 1e-5",
    [EAVES_UNDER_1E_3] = "under 1e-3", [EAVES_TENSOR_CORES] = "tensor cores",
    [EAVES_FAILED] = "failed",
};

static bool is_drawn(const Verify *verify, const char *input) {
    for (int i = 0; i < verify->request.input_count; i++)
        if (strcmp(verify->request.inputs[i].name, input) == 0)
            return false;
    return true;
}

static void print_difference(Text *text, const eaves_difference *difference) {
    if (difference->rank < 0) {
        text_printf(text, "axis %" PRId64 " has extent %.0f, not %.0f\n", difference->index[0],
                    difference->actual, difference->expected);
        return;
    }
    text_printf(text, "error %.3g at %s: %.9g, not %.9g (%" PRId64 " of %" PRId64 " differ)\n",
                difference->error,
                report_type(text->arena, "", difference->rank, difference->index, NULL),
                difference->actual, difference->expected, difference->differing, difference->count);
}

static void print_mismatch(Text *text, const eaves_mismatch *mismatch) {
    const char *node = printable(text->arena, mismatch->node);
    if (!mismatch->located) {
        text_printf(text, "  output '%s' comes from node '%s'\n  %s\n",
                    printable(text->arena, mismatch->output), node,
                    mismatch->matches_interpreter
                        ? "the compiled code agrees with the interpreter, bit for bit"
                        : "the compiled code differs from the interpreter, but not once its nodes "
                          "are made outputs");
        return;
    }
    text_printf(text, "  the first node that differs from the interpreter is '%s'", node);
    for (int i = 0; i < mismatch->fused_count; i++)
        text_printf(text, "%s'%s'", i ? ", " : ", but only in one kernel of ",
                    printable(text->arena, mismatch->fused[i]));
    text_append(text, "\n    ");
    print_difference(text, &mismatch->difference);
}

static void print_level(Text *text, const eaves_level_result *level, int output_count) {
    text_printf(text, "%-10s %-10s %10.3f ms\n", level->name, agreement_words[level->agreement],
                1e3 * level->seconds);
    if (!level->mismatch)
        return;
    for (const eaves_output_result *output = level->outputs; output < level->outputs + output_count;
         output++) {
        text_printf(text, "  %s: %s%s", printable(text->arena, output->name),
                    agreement_words[output->difference.agreement],
                    output->difference.differing ? ", " : "\n");
        if (output->difference.differing)
            print_difference(text, &output->difference);
    }
    print_mismatch(text, level->mismatch);
}

static void print_result(Text *text, const Verify *verify) {
    const eaves_verification *result = verify->result;
    for (int i = 0; i < result->input_count; i++) {
        const char *name = result->inputs[i].name;
        const eaves_tensor *tensor = &result->inputs[i].tensor;
        text_printf(text, "input %s: %s%s\n", printable(text->arena, name),
                    report_type(text->arena, eaves_dtype_name(tensor->dtype), tensor->rank,
                                tensor->shape, NULL),
                    is_drawn(verify, name) ? ", random" : "");
    }
    for (int i = 0; i < result->output_count; i++) {
        const eaves_output_result *output = &result->levels->outputs[i];
        text_printf(text, "output %s: against the %s\n", printable(text->arena, output->name),
                    output->given ? "given file" : "interpreter");
    }
    text_append(text, "\n");
    for (int i = 0; i < result->level_count; i++)
        print_level(text, &result->levels[i], result->output_count);
    text_printf(text, "\nresult: %s\n", agreement_words[result->agreement]);
}

// JSON has no infinity and no NaN, and here it matters which one was found.
static json_t *value_json(double value) {
    if (isfinite(value))
        return json_real(value);
    return json_string(isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
}

// clang-format off
static json_t *difference_json(Arena *arena, const eaves_difference *difference) {
    if (!difference->differing)
        return json_null();
    return json_pack("{so so so so sI sI}",
                     "error", value_json(difference->error),
                     "index", report_shape(arena, difference->rank, difference->index, NULL),
                     "actual", value_json(difference->actual),
                     "expected", value_json(difference->expected),
                     "differing", (json_int_t)difference->differing,
                     "count", (json_int_t)difference->count);
}

static json_t *mismatch_json(Arena *arena, const eaves_mismatch *mismatch) {
    if (!mismatch)
        return json_null();
    json_t *fused = json_array();
    for (int i = 0; i < mismatch->fused_count; i++)
        json_array_append_new(fused, report_string(arena, mismatch->fused[i]));
    return json_pack("{so sb sb so so so}",
                     "output", report_string(arena, mismatch->output),
                     "matches_interpreter", mismatch->matches_interpreter,
                     "located", mismatch->located,
                     "node", report_string(arena, mismatch->node),
                     "difference", difference_json(arena, &mismatch->difference),
                     "fused", fused);
}

static json_t *output_json(Arena *arena, const eaves_output_result *output) {
    return json_pack("{so ss ss so}",
                     "name", report_string(arena, output->name),
                     "reference", output->given ? "expected" : "interpreter",
                     "agreement", eaves_agreement_name(output->difference.agreement),
                     "difference", difference_json(arena, &output->difference));
}

static json_t *level_json(Arena *arena, const eaves_level_result *level, int output_count) {
    json_t *outputs = json_array();
    for (int i = 0; i < output_count; i++)
        json_array_append_new(outputs, output_json(arena, &level->outputs[i]));
    return json_pack("{ss ss sf so so}",
                     "name", level->name,
                     "agreement", eaves_agreement_name(level->agreement),
                     "seconds", level->seconds,
                     "outputs", outputs,
                     "mismatch", mismatch_json(arena, level->mismatch));
}

static json_t *input_json(const Verify *verify, const eaves_named_tensor *input) {
    Arena *arena = verify->invocation->arena;
    return json_pack("{so ss so sb}",
                     "name", report_string(arena, input->name),
                     "dtype", eaves_dtype_name(input->tensor.dtype),
                     "shape", report_shape(arena, input->tensor.rank, input->tensor.shape, NULL),
                     "random", is_drawn(verify, input->name));
}

static json_t *result_json(const Verify *verify) {
    Arena *arena = verify->invocation->arena;
    const eaves_verification *result = verify->result;
    json_t *inputs = json_array(), *levels = json_array();
    for (int i = 0; i < result->input_count; i++)
        json_array_append_new(inputs, input_json(verify, &result->inputs[i]));
    for (int i = 0; i < result->level_count; i++)
        json_array_append_new(levels, level_json(arena, &result->levels[i], result->output_count));
    return json_pack("{si ss so so}",
                     "schema_version", SCHEMA_VERSION,
                     "agreement", eaves_agreement_name(result->agreement),
                     "inputs", inputs,
                     "levels", levels);
}
// clang-format on

static bool read_files(void *state) {
    Verify *verify = state;
    Invocation *invocation = verify->invocation;
    if (!invocation->inputs.count && !verify->expected.count)
        return true;
    Feed inputs;
    Feed outputs = feed_new(invocation->arena, invocation->diag, verify->expected.items,
                            verify->expected.count);
    if (!error_to_diag(eaves_options_set(invocation->options, "engine", "interpreter"),
                       invocation->diag) ||
        !run_load(invocation, &inputs, &verify->model))
        return false;
    eaves_verify_request *request = &verify->request;
    request->input_count = inputs.count;
    request->expected_count = outputs.count;
    request->inputs = feed_given_inputs(&inputs, verify->model);
    request->expected =
        request->inputs ? feed_given_outputs(&outputs, verify->model, &inputs) : NULL;
    return request->expected;
}

static bool report_result(void *state) {
    const Verify *verify = state;
    const Invocation *invocation = verify->invocation;
    Text text = {.arena = invocation->arena};
    if (invocation->format == FORMAT_TEXT)
        print_result(&text, verify);
    if (invocation->format == FORMAT_TEXT ? !report_text(invocation, &text)
                                          : !report_json(invocation, result_json(verify)))
        return false;
    for (int i = 0; i < verify->result->level_count; i++) {
        const eaves_level_result *level = &verify->result->levels[i];
        if (level->agreement == EAVES_FAILED)
            return diag_fail(invocation->diag, EAVES_ERROR_MODEL,
                             "level %s failed: output '%s' differs, %s node '%s'", level->name,
                             level->mismatch->output,
                             level->mismatch->located ? "starting at" : "and comes from",
                             level->mismatch->node);
    }
    return true;
}

static bool execute(Invocation *invocation) {
    const Request *request = arguments_target(invocation, &own_options);
    Verify verify = {invocation, request->expected, .request = {.levels = request->levels}};
    bool ok = arena_guard(invocation->arena, invocation->diag, read_files, &verify);
    eaves_model_free(verify.model);
    if (!ok)
        return false;
    watch_begin(invocation->options);
    eaves_error *error =
        eaves_verify(invocation->model, invocation->options, &verify.request, &verify.result);
    watch_end();
    ok = error_to_diag(error, invocation->diag) &&
         arena_guard(invocation->arena, invocation->diag, report_result, &verify);
    eaves_verification_free(verify.result);
    return ok;
}

const Command command_verify = {
    .name = "verify",
    .usage = "MODEL [--expect NAME=FILE]... [--input NAME=FILE]...",
    .summary = "check each optimisation level against the interpreter, or given outputs",
    .details =
        "Runs each optimisation level, and classes it as bit-exact, under 1e-5, under 1e-3 or "
        "failed\n"
        "(exit status 1). An element's error is |actual - expected| / max(1, |expected|). Inputs\n"
        "that are not given are drawn from a fixed seed, and outputs that are not given come from\n"
        "the interpreter. On a mismatch, it names the first node that differs.\n",
    .run = execute,
    .operand = "model",
    .needs_graph = true,
    .tables = {&input_option, &own_options, &compile_options, &report_options},
    .omits = {"engine", "optimize"},
};
