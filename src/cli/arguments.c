// The command line. The parser reads two tables: the common one here, and each command's own.
#include <assert.h>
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

#define EVERY_COMMAND (~0U)

static const Option common_options[] = {
    {"-emit", NULL, "mlir|kernels|mlir-memref|c|cuda|llvm|asm|jit", OPTION_STAGE, EMIT,
     "the stage to show"},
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
    {"--input", NULL, "NAME=FILE", OPTION_INPUT, FEEDS,
     "an input, from .npy, ONNX .pb or raw .bin"},
    {"--expect", NULL, "NAME=FILE", OPTION_EXPECT, EXPECTS, "what an output should be, likewise"},
    {"--levels", NULL, "LEVELS", OPTION_LEVELS, VERIFY,
     "some of naive,transpose,tiling,vectorize,parallel,fuse,O2"},
    {"--random-inputs", NULL, NULL, OPTION_RANDOM_INPUTS, RUN,
     "draw the inputs that are not given, from a fixed seed"},
    {"--output-dir", NULL, "DIR", OPTION_OUTPUT_DIR, RUN, "write DIR/output_0.npy, ..."},
    {"--name", NULL, "NAME", OPTION_NAME, COMPILE, "of the files and functions (default: net)"},
    {"--main", NULL, NULL, OPTION_MAIN, COMPILE, "add NAME_main.c, which runs on .npy files"},
    {"--dim", NULL, "NAME=N", OPTION_LIBRARY, COMPILES, "bind a symbolic dimension"},
    {"--value", NULL, "NAME=A,B", OPTION_LIBRARY, COMPILES, "compile for this value of an input"},
    {"--shape", NULL, "NAME=A,B", OPTION_LIBRARY, COMPILES, "give or narrow an input's shape"},
    {"--feed", NULL, "NAME", OPTION_LIBRARY, COMPILES, "make an overridable initializer an input"},
    {"--extents", NULL, "usual|any", OPTION_LIBRARY, COMPILES,
     "any: slower code that assumes nothing of extents"},
    {"--ranks", NULL, "A,B,...", OPTION_LIBRARY, COMPILES, "choose the ranks that depend on data"},
    {"--entry", NULL, "@NAME", OPTION_LIBRARY, COMPILES, "the function to use, in a text program"},
    {"--math", NULL, "strict|repro|fast", OPTION_LIBRARY, COMPILES,
     "how floats are rounded (default: repro)"},
    {"--isa", NULL, "native|generic|avx2|avx512|avx512vnni|neon|sm_80|sm_90a", OPTION_LIBRARY,
     COMPILES, "the instruction set (default: native)"},
    {"--threads", NULL, "N", OPTION_LIBRARY, THREADED,
     "default: EAVES_THREADS, or all the available CPUs"},
    {"--seed", NULL, "N", OPTION_LIBRARY, FEEDS | COMPILE,
     "of the model's random nodes that have none"},
    {"--device", NULL, "DEVICE", OPTION_LIBRARY, COMPILES, "cpu (the default), cuda or cuda:N"},
    {"--schedule", NULL, "KERNEL=TEXT", OPTION_LIBRARY, COMPILES, "schedule a kernel by hand"},
    {"--tuning", NULL, "FILE", OPTION_LIBRARY, COMPILES, "use the schedules that `tune` found"},
    {"--optimize", NULL, "STEPS", OPTION_LIBRARY, OPTIMIZES,
     "O2, none, or some of transpose,tiling,vectorize,parallel,fuse"},
    {"--engine", NULL, "compiler|interpreter", OPTION_LIBRARY, RUN,
     "the interpreter is slow, and gives the same bits"},
    {"--format", "--output-format", "text|json|jsonl|html", OPTION_FORMAT, DRAWS,
     "of the report (default: by FILE's ending, or text)"},
    {"--format", "--output-format", "text|json|jsonl", OPTION_FORMAT, REPORTS,
     "of the report (default: by FILE's ending, or text)"},
    {"--output", NULL, "FILE", OPTION_OUTPUT, REPORTS, "write the report to FILE, not to stdout"},
    {"--output", "-o", "FILE", OPTION_OUTPUT, EMIT, "write to FILE, not to stdout"},
    {"--help", "-h", NULL, OPTION_HELP, EVERY_COMMAND, "show this help"},
    {0},
};

static const char *const format_names[] = {[FORMAT_TEXT] = "text",
                                           [FORMAT_JSON] = "json",
                                           [FORMAT_JSONL] = "jsonl",
                                           [FORMAT_HTML] = "html"};

typedef struct Offer {
    const Option *option;
    const OptionGroup *group; // NULL for a common option
} Offer;

typedef LIST(Offer) Offers;

static void offer(Arena *arena, Offers *offers, const Option *option, const OptionGroup *group) {
    LIST_EACH (earlier, *offers)
        if (strcmp(earlier->option->name, option->name) == 0)
            return;
    LIST_PUSH(arena, *offers, (Offer){option, group});
}

static Offers list_offers(Arena *arena, const Command *command) {
    Offers offers = {0};
    for (int i = 0; i < MAX_OPTION_GROUPS && command->groups[i]; i++)
        for (const Option *option = command->groups[i]->options; option->name; option++)
            offer(arena, &offers, option, command->groups[i]);
    for (const Option *option = common_options; option->name; option++)
        if (option->traits == EVERY_COMMAND || (option->traits & command->traits))
            offer(arena, &offers, option, NULL);
    return offers;
}

OptionList arguments_options(Arena *arena, const Command *command) {
    OptionList options = {0};
    Offers offers = list_offers(arena, command);
    LIST_EACH (each, offers)
        LIST_PUSH(arena, options, *each->option);
    return options;
}

void *arguments_state(const Invocation *invocation, const OptionGroup *group) {
    int i = 0;
    while (i + 1 < MAX_OPTION_GROUPS && invocation->command->groups[i] != group)
        i++;
    assert(invocation->command->groups[i] == group);
    return invocation->states[i];
}

static size_t count_dashes(const char *word) {
    return word[1] == '-' ? 2 : 1;
}

// The stage driver takes one dash or two, as LLVM's tools do.
static bool is_spelt(const Command *command, const char *spelling, const char *word,
                     size_t length) {
    if (spelling && command == &command_emit) {
        spelling += count_dashes(spelling);
        length -= count_dashes(word);
        word += count_dashes(word);
    }
    return spelling && strlen(spelling) == length && memcmp(spelling, word, length) == 0;
}

static const Offer *find_option(Invocation *invocation, const char *word, size_t length) {
    const Command *command = invocation->command;
    Offers offers = list_offers(invocation->arena, command);
    LIST_EACH (each, offers)
        if (is_spelt(command, each->option->name, word, length) ||
            is_spelt(command, each->option->alias, word, length))
            return each;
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
    switch ((OptionId)option->id) {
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
    bool draws = invocation->command->traits & DRAWS;
    for (int format = 0; format < COUNT_OF(format_names); format++) {
        if (strcmp(wanted, format_names[format]) == 0) {
            invocation->format = (Format)format;
            return format != FORMAT_HTML || draws ||
                   diag_fail(
                       invocation->diag, EAVES_ERROR_UNSUPPORTED,
                       "HTML reports are not supported by `eaves %s`; use text, json or jsonl",
                       invocation->command->name);
        }
    }
    return !name || diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT,
                              "format must be text, json%s, not '%s'",
                              draws ? ", jsonl or html" : " or jsonl", name);
}

static bool set_model(Invocation *invocation, const char *word) {
    const Command *command = invocation->command;
    if (!command->operand)
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT,
                         "`eaves %s` takes only options, and '%s' is none", command->name, word);
    if (invocation->model)
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT,
                         "only one %s may be given, but '%s' follows '%s'", command->operand, word,
                         invocation->model);
    invocation->model = word;
    return true;
}

bool arguments_is_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

// Moves `*at` on if the value is the next word.
static bool parse_option(Invocation *invocation, char ***at, char **end, const char **format) {
    const char *word = **at, *equals = strchrnul(word, '=');
    const Offer *found = find_option(invocation, word, (size_t)(equals - word));
    if (!found)
        return false;
    const Option *option = found->option;
    if (!option->value && *equals)
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "%s takes no value", option->name);
    const char *value = *equals ? equals + 1 : "", *next = *at + 1 < end ? (*at)[1] : "";
    if (option->value && !*equals && *next && strncmp(next, "--", 2) != 0 &&
        !arguments_is_help(next))
        value = *++*at;
    if (option->value && !*value && arguments_is_help(next))
        return true;
    if (option->value && !*value)
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "%.*s needs a value: %s",
                         (int)(equals - word), word, option->value);
    if (found->group)
        return found->group->apply(invocation, arguments_state(invocation, found->group), option,
                                   value);
    return apply(invocation, option, value, format);
}

bool arguments_parse(Invocation *invocation, int count, char **words) {
    const char *format = NULL;
    const Command *command = invocation->command;
    for (int i = 0; i < MAX_OPTION_GROUPS && command->groups[i]; i++)
        invocation->states[i] = ARENA_NEW(invocation->arena, char, command->groups[i]->state_size);
    bool more_options = true;
    for (char **at = words; at < words + count && !invocation->help; at++) {
        if (more_options && strcmp(*at, "--") == 0)
            more_options = false;
        else if (more_options && **at == '-' && (*at)[1]
                     ? !parse_option(invocation, &at, words + count, &format)
                     : !set_model(invocation, *at))
            return false;
    }
    if (invocation->help)
        return true;
    if (!invocation->model && command->operand && !command->operand_is_optional)
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "no %s is given",
                         command->operand);
    if (invocation->command == &command_emit)
        return invocation->stage ? add_steps(invocation, "none")
                                 : diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT,
                                             "no stage is given: add -emit=STAGE");
    return (!(command->traits & REPORTS) || choose_format(invocation, format)) &&
           (!command->check || command->check(invocation));
}
