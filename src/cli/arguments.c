// The options, as one table that both the parser and --help read.
#include <string.h>

#include "cli/cli.h"
#include "cli/terminal.h"
#include "driver/deploy.h"
#include "driver/emit.h"
#include "driver/verify.h"

typedef enum OptionId {
    OPTION_LIBRARY, // passed to eaves_options_set under its own name
    OPTION_INPUT,
    OPTION_EXPECT,
    OPTION_LEVELS,
    OPTION_RANDOM_INPUTS,
    OPTION_OUTPUT_DIR,
    OPTION_OUTPUT,
    OPTION_FORMAT,
    OPTION_NAME,
    OPTION_MAIN,
    OPTION_STAGE,
    OPTION_STEP, // adds its name, or else its value, to the steps
    OPTION_DUMP,
    OPTION_HELP,
} OptionId;

enum { REPORTS = RUN | INSPECT | VERIFY, ALL = REPORTS | COMPILE | EMIT };

typedef struct Option {
    const char *name, *alias;
    const char *value; // NULL if it takes none
    OptionId id;
    int commands;
    const char *help;
} Option;

static const Option options[] = {
    {"-emit", NULL, "STAGE", OPTION_STAGE, EMIT, "the stage to show"},
    {"-transpose", NULL, NULL, OPTION_STEP, EMIT,
     "copy a product's second operand into the order of use"},
    {"-tiling", NULL, NULL, OPTION_STEP, EMIT, "tile loops for the caches and the registers"},
    {"-vectorize", NULL, NULL, OPTION_STEP, EMIT, "use vectors"},
    {"-parallel", NULL, NULL, OPTION_STEP, EMIT, "use threads"},
    {"-fuse", NULL, NULL, OPTION_STEP, EMIT, "fuse operations into kernels"},
    {"-O2", NULL, NULL, OPTION_STEP, EMIT, "all of those and more, as in every other command"},
    {"--optimize", NULL, "STEPS", OPTION_STEP, EMIT, "the same as a list, such as tiling,fuse"},
    {"-dump-ir", "--mlir-print-ir-after-all", NULL, OPTION_DUMP, EMIT,
     "print the IR after every pass, to stderr"},
    {"--input", NULL, "NAME=FILE", OPTION_INPUT, RUN | VERIFY | EMIT,
     "an input, from .npy, ONNX .pb or raw .bin"},
    {"--expect", NULL, "NAME=FILE", OPTION_EXPECT, VERIFY, "what an output should be, likewise"},
    {"--levels", NULL, "LEVELS", OPTION_LEVELS, VERIFY,
     "some of naive,transpose,tiling,vectorize,parallel,fuse,O2"},
    {"--random-inputs", NULL, NULL, OPTION_RANDOM_INPUTS, RUN,
     "draw the inputs that are not given, from a fixed seed"},
    {"--output-dir", NULL, "DIR", OPTION_OUTPUT_DIR, RUN, "write DIR/output_0.npy, ..."},
    {"--output", "-o", "DIR", OPTION_OUTPUT, COMPILE, "where the files go; it may exist"},
    {"--name", NULL, "NAME", OPTION_NAME, COMPILE, "of the files and functions (default: net)"},
    {"--main", NULL, NULL, OPTION_MAIN, COMPILE, "add NAME_main.c, which runs on .npy files"},
    {"--dim", NULL, "NAME=N", OPTION_LIBRARY, ALL, "bind a symbolic dimension"},
    {"--math", NULL, "MODE", OPTION_LIBRARY, ALL, "strict, repro (the default) or fast"},
    {"--isa", NULL, "ISA", OPTION_LIBRARY, ALL,
     "native (the default), generic, avx2, avx512 or neon"},
    {"--threads", NULL, "N", OPTION_LIBRARY, ALL,
     "default: EAVES_THREADS, or all the available CPUs"},
    {"--device", NULL, "DEVICE", OPTION_LIBRARY, ALL, "cpu"},
    {"--schedule", NULL, "KERNEL=TEXT", OPTION_LIBRARY, ALL, "schedule a kernel by hand"},
    {"--optimize", NULL, "STEPS", OPTION_LIBRARY, ALL & ~(EMIT | VERIFY),
     "O2, none, or some of transpose,tiling,vectorize,parallel,fuse"},
    {"--engine", NULL, "ENGINE", OPTION_LIBRARY, RUN,
     "compiler (the default), or interpreter: slow, same bits"},
    {"--format", "--output-format", "FORMAT", OPTION_FORMAT, REPORTS,
     "text, json or jsonl (default: by FILE's ending, or text)"},
    {"--output", NULL, "FILE", OPTION_OUTPUT, REPORTS, "write the report to FILE, not to stdout"},
    {"--output", "-o", "FILE", OPTION_OUTPUT, EMIT, "write to FILE, not to stdout"},
    {"--help", "-h", NULL, OPTION_HELP, ALL, "show this help"},
};

static const char *const format_names[] = {
    [FORMAT_TEXT] = "text", [FORMAT_JSON] = "json", [FORMAT_JSONL] = "jsonl"};

void arguments_describe(Text *text, CommandId command) {
    for (const Option *option = options; option < options + COUNT_OF(options); option++) {
        if (!(option->commands & (int)command))
            continue;
        bool has_letter = option->alias && option->alias[1] != '-';
        const char *spelling =
            arena_format(text->arena, "%s%s%s %s", has_letter ? option->alias : "",
                         has_letter ? ", " : "", option->name, option->value ? option->value : "");
        text_printf(text, "  %-22s  %s\n", spelling, option->help);
    }
}

static size_t count_dashes(const char *word) {
    return word[1] == '-' ? 2 : 1;
}

// The stage driver takes one dash or two, as LLVM's tools do.
static bool is_spelt(CommandId command, const char *spelling, const char *word, size_t length) {
    if (spelling && command == EMIT) {
        spelling += count_dashes(spelling);
        length -= count_dashes(word);
        word += count_dashes(word);
    }
    return spelling && strlen(spelling) == length && memcmp(spelling, word, length) == 0;
}

static const Option *find_option(Invocation *invocation, const char *word, size_t length) {
    CommandId command = invocation->command->id;
    for (const Option *option = options; option < options + COUNT_OF(options); option++) {
        if ((option->commands & (int)command) && (is_spelt(command, option->name, word, length) ||
                                                  is_spelt(command, option->alias, word, length)))
            return option;
    }
    diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "`eaves %s` has no option %.*s",
              invocation->command->name, (int)length, word);
    return NULL;
}

static bool set_in_library(Invocation *invocation, const Option *option, const char *value) {
    return error_to_diag(eaves_options_set(invocation->options, option->name + 2, value),
                         invocation->diag);
}

static bool add_steps(Invocation *invocation, const char *steps) {
    invocation->steps = invocation->steps
                            ? arena_format(invocation->arena, "%s,%s", invocation->steps, steps)
                            : steps;
    return error_to_diag(eaves_options_set(invocation->options, "optimize", invocation->steps),
                         invocation->diag);
}

static bool is_assignment(const char *text) {
    const char *equals = strchr(text, '=');
    return equals && equals > text && equals[1];
}

static bool apply(Invocation *invocation, const Option *option, const char *value,
                  const char **format) {
    switch (option->id) {
    case OPTION_LIBRARY: return set_in_library(invocation, option, value);
    case OPTION_INPUT:
    case OPTION_EXPECT:
        if (!is_assignment(value))
            return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT,
                             "%s must be NAME=FILE, not '%s'", option->name, value);
        if (option->id == OPTION_INPUT)
            LIST_PUSH(invocation->arena, invocation->inputs, value);
        else
            LIST_PUSH(invocation->arena, invocation->expected, value);
        break;
    case OPTION_LEVELS:
        invocation->levels = value;
        return verify_check_levels(value, invocation->diag);
    case OPTION_RANDOM_INPUTS: invocation->random_inputs = true; break;
    case OPTION_OUTPUT_DIR: invocation->output_dir = value; break;
    case OPTION_OUTPUT: invocation->output = value; break;
    case OPTION_FORMAT: *format = value; break;
    case OPTION_NAME: invocation->name = value; return deploy_check_name(value, invocation->diag);
    case OPTION_MAIN: invocation->with_main = true; break;
    case OPTION_STAGE: invocation->stage = value; return emit_check_stage(value, invocation->diag);
    case OPTION_STEP: return add_steps(invocation, option->value ? value : option->name + 1);
    case OPTION_DUMP: eaves_options_set_dump(invocation->options, print_dump, NULL); break;
    case OPTION_HELP: invocation->help = true; break;
    }
    return true;
}

// `name` is NULL if no format was given.
static bool choose_format(Invocation *invocation, const char *name) {
    const char *ending = invocation->output ? strrchr(invocation->output, '.') : NULL;
    const char *wanted = name ? name : ending ? ending + 1 : "text";
    for (int format = 0; format < COUNT_OF(format_names); format++) {
        if (strcmp(wanted, format_names[format]) == 0) {
            invocation->format = (Format)format;
            return true;
        }
    }
    if (strcmp(wanted, "html") == 0)
        return diag_fail(invocation->diag, EAVES_ERROR_UNSUPPORTED,
                         "HTML reports are not supported; use text, json or jsonl");
    return !name || diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT,
                              "format must be text, json or jsonl, not '%s'", name);
}

static bool set_model(Invocation *invocation, const char *word) {
    if (invocation->model)
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT,
                         "only one model may be given, but '%s' follows '%s'", word,
                         invocation->model);
    invocation->model = word;
    return true;
}

// Moves `*at` on if the value is the next word.
static bool parse_option(Invocation *invocation, char ***at, char **end, const char **format) {
    const char *word = **at, *equals = strchrnul(word, '=');
    const Option *option = find_option(invocation, word, (size_t)(equals - word));
    if (!option)
        return false;
    if (!option->value && *equals)
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "%s takes no value", option->name);
    const char *value = *equals ? equals + 1 : "";
    if (option->value && !*equals && *at + 1 < end && strncmp((*at)[1], "--", 2) != 0)
        value = *++*at;
    if (!*value && *at + 1 < end && strcmp((*at)[1], "--help") == 0)
        return true;
    if (option->value && !*value)
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "%.*s needs a value: %s",
                         (int)(equals - word), word, option->value);
    return apply(invocation, option, value, format);
}

bool arguments_parse(Invocation *invocation, int count, char **words) {
    const char *format = NULL;
    bool more_options = true;
    for (char **at = words; at < words + count && !invocation->help; at++) {
        if (more_options && strcmp(*at, "--") == 0)
            more_options = false;
        else if (more_options && **at == '-'
                     ? !parse_option(invocation, &at, words + count, &format)
                     : !set_model(invocation, *at))
            return false;
    }
    if (invocation->help)
        return true;
    if (!invocation->model)
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "no model is given");
    if (invocation->command->id == EMIT)
        return invocation->stage ? add_steps(invocation, "none")
                                 : diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT,
                                             "no stage is given: add -emit=STAGE");
    if (invocation->command->id != COMPILE)
        return choose_format(invocation, format);
    return invocation->output ||
           diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "`eaves compile` needs -o DIR");
}
