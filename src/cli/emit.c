// `eaves -emit=STAGE`: shows a model at one stage of the compiler.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "cli/report.h"
#include "cli/run.h"
#include "cli/terminal.h"
#include "engine/artifact/emit.h"

typedef struct Request {
    const char *stage;
    const char *steps; // the option "optimize" that the flags add up to, or NULL
    bool dump;
} Request;

static bool add_steps(Request *request, Arena *arena, const char *steps) {
    request->steps = request->steps ? arena_format(arena, "%s,%s", request->steps, steps) : steps;
    return true;
}

static bool parse_step(const OptionValue *value) {
    return add_steps(value->target, value->arena, value->option->name);
}

static const Option rows[] = {
    {"emit", OPTION_STRING, OPTION_FIELD(Request, stage), .check = emit_check_stage,
     OPTION_CHOICES("mlir", "kernels", "host", "mlir-memref", "c", "cuda", "llvm", "asm", "jit"),
     .help = "the stage to show"},
    {"transpose", OPTION_FLAG, .parse = parse_step,
     .help = "copy a product's second operand into the order of use"},
    {"tiling", OPTION_FLAG, .parse = parse_step,
     .help = "tile loops for the caches and the registers"},
    {"vectorize", OPTION_FLAG, .parse = parse_step, .help = "use vectors"},
    {"parallel", OPTION_FLAG, .parse = parse_step, .help = "use threads"},
    {"fuse", OPTION_FLAG, .parse = parse_step, .help = "fuse operations into kernels"},
    {"O2", OPTION_FLAG, .parse = parse_step,
     .help = "all of those and more, as in every other command"},
    {"dump-ir", OPTION_FLAG, OPTION_FIELD(Request, dump), .alias = "--mlir-print-ir-after-all",
     .help = "print the IR after every pass, to stderr"},
    {0},
};
static const OptionTable own_options = {rows, .target_size = sizeof(Request), .one_dash = true};

static bool parse_optimize(const OptionValue *value) {
    return add_steps(arguments_target(value->target, &own_options), value->arena, value->text);
}

static const Option long_rows[] = {
    {"optimize", OPTION_CUSTOM, .parse = parse_optimize, .syntax = "STEPS",
     .help = "the steps as a list, such as tiling,fuse"},
    {"output", OPTION_STRING, OPTION_FIELD(Invocation, output), .syntax = "FILE", .alias = "-o",
     .help = "write to FILE, not to stdout"},
    {0},
};
static const OptionTable long_options = {.rows = long_rows};

static bool check(Invocation *invocation) {
    const Request *request = arguments_target(invocation, &own_options);
    if (!request->stage)
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT,
                         "no stage is given: add -emit=STAGE");
    if (request->dump)
        eaves_options_set_dump(invocation->options, print_dump, NULL);
    const char *steps = request->steps ? request->steps : "none";
    return error_to_diag(eaves_options_set(invocation->options, "optimize", steps),
                         invocation->diag);
}

static void print_element(Text *text, const eaves_tensor *tensor, int64_t index) {
    DType dtype = DTYPE_F32;
    dtype_from_code((int)tensor->dtype, &dtype);
    Scalar value = scalar_load(dtype, tensor->data, index);
    double number = scalar_to_double(dtype, value);
    if (isnan(number))
        text_append(text, "nan"); // whatever its sign, which differs between CPUs
    else if (dtype_is_float(dtype))
        text_printf(text, "%.7f", number);
    else if (dtype_info(dtype)->class == CLASS_SIGNED)
        text_printf(text, "%" PRId64, value.i);
    else
        text_printf(text, "%" PRIu64, value.u);
}

// `index` counts the slices at this axis.
static void print_slice(Text *text, const eaves_tensor *tensor, int axis, int64_t index) {
    if (axis == tensor->rank) {
        print_element(text, tensor, index);
        return;
    }
    text_append(text, "[");
    for (int64_t i = 0; i < tensor->shape[axis]; i++) {
        text_append(text, i ? ", " : "");
        print_slice(text, tensor, axis + 1, index * tensor->shape[axis] + i);
    }
    text_append(text, "]");
}

static bool print_results(const Run *run) {
    fprintf(stderr, "Execution time: %.6f s\n", run->execution.seconds);
    Text text = {.arena = run->invocation->arena};
    for (int i = 0; i < run->execution.output_count; i++) {
        const eaves_tensor *result = &run->execution.outputs[i];
        text_append(&text, "Result Shape: [ ");
        for (int axis = 0; axis < result->rank; axis++)
            text_printf(&text, "%" PRId64 " ", result->shape[axis]);
        text_append(&text, "]\nData: ");
        print_slice(&text, result, 0, 0);
        text_append(&text, "\n");
    }
    return report_text(run->invocation, &text);
}

static bool execute(Invocation *invocation) {
    const Request *request = arguments_target(invocation, &own_options);
    if (strcmp(request->stage, EMIT_JIT) == 0)
        return run_once(invocation, true, print_results);
    char *chars;
    watch_begin(invocation->options);
    eaves_error *error = eaves_emit(invocation->model, invocation->options, request->stage, &chars);
    watch_end();
    bool ok = error_to_diag(error, invocation->diag) &&
              report_text(invocation, &(Text){.chars = chars, .length = strlen(chars)});
    free(chars);
    return ok;
}

const Command command_emit = {
    .name = "-emit",
    .usage = "STAGE MODEL",
    .summary = "show one stage of the compiler, or run and print the results",
    .details =
        "Shows a model at one stage. It starts from naive loops, and each flag adds one step; the\n"
        "results have the same bits with any of them. Options take one dash or two.\n\n"
        "stages:\n"
        "  mlir         the graph, in the text format\n"
        "  kernels      each kernel, with a schedule that can be pasted back\n"
        "  host         the launches, with their memory and control flow\n"
        "  mlir-memref  the loops, as upstream MLIR\n"
        "  c            one C file\n"
        "  llvm, asm    what clang, or the C compiler, makes of it\n"
        "  jit          run the model, on seeded inputs unless they are given\n",
    .run = execute,
    .operand = "model",
    .needs_graph = true,
    .tables = {&own_options, &long_options, &input_option, &compile_options},
    .omits = {"engine"},
    .check = check,
};
