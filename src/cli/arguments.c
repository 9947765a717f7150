// Splits a command line into options and an operand. base/option.h parses the options' values.
#include <assert.h>
#include <string.h>

#include "cli/cli.h"

const char *const format_names[] = {[FORMAT_TEXT] = "text",
                                    [FORMAT_JSON] = "json",
                                    [FORMAT_JSONL] = "jsonl",
                                    [FORMAT_HTML] = "html",
                                    NULL};

// Every command accepts "html" here, so that choose_format can say which ones have no page.
static bool parse_format(const OptionValue *value) {
    Invocation *invocation = value->target;
    int format = option_find_choice(format_names, value->text);
    if (format < 0)
        return option_refuse(value, NULL);
    invocation->format = (Format)format;
    invocation->has_format = true;
    return true;
}

#define FIELD(name) OPTION_FIELD(Invocation, name)
#define REPORT_ROWS(...)                                                                          \
    {"format",                                                                                    \
     OPTION_CUSTOM,                                                                               \
     .parse = parse_format,                                                                       \
     __VA_ARGS__,                                                                                 \
     .alias = "--output-format",                                                                  \
     .by_default = "by FILE's ending, or text",                                                   \
     .help = "of the report"},                                                                    \
    {                                                                                             \
        "output", OPTION_STRING, FIELD(output), .syntax = "FILE",                                 \
                                                .help = "write the report to FILE, not to stdout" \
    }

const OptionTable report_options = {
    .rows = (const Option[]){REPORT_ROWS(OPTION_CHOICES("text", "json", "jsonl")), {0}}};
const OptionTable page_options = {.rows =
                                      (const Option[]){REPORT_ROWS(.choices = format_names), {0}}};

static const Option input_rows[] = {
    {"input", OPTION_FILES, FIELD(inputs), .syntax = "NAME=FILE",
     .help = "an input, from .npy, ONNX .pb or raw .bin"},
    {0},
};
const OptionTable input_option = {.rows = input_rows};

static const Option help_rows[] = {
    {"help", OPTION_FLAG, FIELD(help), .alias = "-h", .help = "show this help"},
    {0},
};
static const OptionTable help_option = {.rows = help_rows};

static bool is_hidden(const Command *command, const CommandOptions *earlier, const char *name) {
    for (int i = 0; i < COUNT_OF(command->omits) && command->omits[i]; i++)
        if (strcmp(command->omits[i], name) == 0)
            return true;
    LIST_EACH (option, *earlier)
        if (strcmp(option->row->name, name) == 0)
            return true;
    return false;
}

static const char *syntax_of(Arena *arena, const Option *row) {
    if (row->syntax || !row->choices)
        return row->syntax;
    Text text = {.arena = arena};
    for (int i = 0; row->choices[i]; i++)
        text_printf(&text, "%s%s", i ? "|" : "", row->choices[i]);
    return text_string(&text);
}

static void add_table(Arena *arena, CommandOptions *options, const Command *command,
                      const OptionTable *table) {
    for (const Option *row = table->rows; row->name; row++) {
        if (is_hidden(command, options, row->name))
            continue;
        const char *name = arena_format(arena, "%s%s", table->one_dash ? "-" : "--", row->name);
        const char *help = row->by_default
                               ? arena_format(arena, "%s (default: %s)", row->help, row->by_default)
                               : row->help;
        LIST_PUSH(arena, *options, (CommandOption){row, table, name, syntax_of(arena, row), help});
    }
}

CommandOptions arguments_options(Arena *arena, const Command *command) {
    CommandOptions options = {0};
    for (int i = 0; i < MAX_OPTION_TABLES && command->tables[i]; i++)
        add_table(arena, &options, command, command->tables[i]);
    add_table(arena, &options, command, &help_option);
    return options;
}

// Its index among the command's tables, or -1.
static int find_table(const Command *command, const OptionTable *table) {
    for (int i = 0; i < MAX_OPTION_TABLES; i++)
        if (command->tables[i] == table)
            return i;
    return -1;
}

void *arguments_target(const Invocation *invocation, const OptionTable *table) {
    int index = find_table(invocation->command, table);
    assert(index >= 0);
    return invocation->targets[index];
}

static void make_targets(Invocation *invocation) {
    const OptionTable *const *tables = invocation->command->tables;
    for (int i = 0; i < MAX_OPTION_TABLES && tables[i]; i++) {
        invocation->targets[i] = tables[i] == &compile_options ? (void *)invocation->options
                                 : tables[i]->target_size
                                     ? arena_alloc(invocation->arena, tables[i]->target_size)
                                     : (void *)invocation;
        option_set_defaults(tables[i], invocation->targets[i]);
    }
}

static size_t count_dashes(const char *word) {
    return word[1] == '-' ? 2 : 1;
}

// `eaves -emit` takes one dash or two, as LLVM's tools do.
static bool is_spelt(const Command *command, const char *spelling, const char *word) {
    if (spelling && command == &command_emit)
        return strcmp(spelling + count_dashes(spelling), word + count_dashes(word)) == 0;
    return spelling && strcmp(spelling, word) == 0;
}

static const CommandOption *find_option(const Invocation *invocation, const char *word) {
    const Command *command = invocation->command;
    CommandOptions options = arguments_options(invocation->arena, command);
    LIST_EACH (option, options)
        if (is_spelt(command, option->name, word) || is_spelt(command, option->row->alias, word))
            return option;
    diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "`eaves %s` has no option %s", command->name,
              word);
    return NULL;
}

bool arguments_is_help(const char *word) {
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0;
}

// Advances `*at` if the value is the next word.
static bool parse_option(Invocation *invocation, char ***at, char **end) {
    const char *word = **at, *equals = strchrnul(word, '=');
    const char *name = arena_format(invocation->arena, "%.*s", (int)(equals - word), word);
    const CommandOption *option = find_option(invocation, name);
    if (!option)
        return false;
    const char *text = *equals ? equals + 1 : "", *next = *at + 1 < end ? (*at)[1] : "";
    if (option->row->kind == OPTION_FLAG) {
        if (*equals)
            return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "%s takes no value", name);
        text = "true";
    } else if (!*text) {
        if (arguments_is_help(next))
            return true;
        if (*equals || !*next || strncmp(next, "--", 2) == 0)
            return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "%s needs a value: %s", name,
                             option->syntax);
        text = *++*at;
    }
    void *target =
        option->table == &help_option ? invocation : arguments_target(invocation, option->table);
    return option_store(option->table, (OptionValue){option->row, name, text, target,
                                                     invocation->arena, invocation->diag});
}

static bool set_operand(Invocation *invocation, const char *word) {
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

// With no --format, the ending of the report's file decides.
static bool choose_format(Invocation *invocation) {
    const Command *command = invocation->command;
    bool has_page = find_table(command, &page_options) >= 0;
    if (!has_page && find_table(command, &report_options) < 0)
        return true;
    const char *dot = invocation->output ? strrchr(invocation->output, '.') : NULL;
    int by_ending = dot ? option_find_choice(format_names, dot + 1) : -1;
    if (!invocation->has_format && by_ending >= 0)
        invocation->format = (Format)by_ending;
    return invocation->format != FORMAT_HTML || has_page ||
           diag_fail(invocation->diag, EAVES_ERROR_UNSUPPORTED,
                     "HTML reports are not supported by `eaves %s`; use text, json or jsonl",
                     command->name);
}

bool arguments_parse(Invocation *invocation, int count, char **words) {
    const Command *command = invocation->command;
    make_targets(invocation);
    bool more_options = true;
    for (char **at = words; at < words + count && !invocation->help; at++) {
        if (more_options && strcmp(*at, "--") == 0)
            more_options = false;
        else if (more_options && **at == '-' && (*at)[1]
                     ? !parse_option(invocation, &at, words + count)
                     : !set_operand(invocation, *at))
            return false;
    }
    if (invocation->help)
        return true;
    if (!invocation->model && command->operand && !command->operand_is_optional)
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "no %s is given",
                         command->operand);
    return choose_format(invocation) && (!command->check || command->check(invocation));
}
