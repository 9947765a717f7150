// The `eaves` command: what its parts share.
#ifndef EAVES_CLI_CLI_H
#define EAVES_CLI_CLI_H

#include <string.h>
#include <strings.h>

#include "base/table.h"
#include "base/text.h"
#include "engine/error.h"
#include "engine/options.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

typedef enum Format { FORMAT_TEXT, FORMAT_JSON, FORMAT_JSONL, FORMAT_HTML } Format;
extern const char *const format_names[]; // indexed by Format

enum { MAX_OPTION_TABLES = 6 };

// One command line, parsed. A command runs under a guard on `arena`.
typedef struct Invocation {
    Arena *arena;
    Diag *diag;
    const struct Command *command;
    int word_count; // of the whole command line, the program's name included
    char **words;
    const char *model;                // or whatever else the command's operand is
    void *targets[MAX_OPTION_TABLES]; // of the command's tables; see arguments_target

    // The options that several commands share.
    bool help;
    eaves_options *options;
    Format format;
    bool has_format;    // --format was given
    const char *output; // the report's file, or for `compile` the directory
    StringList inputs;  // NAME=FILE

    Table warnings; // those shown so far
} Invocation;

typedef struct Command {
    const char *name, *usage, *summary, *details;
    bool (*run)(Invocation *invocation);
    const char *operand; // what the word that is no option names; NULL if there is none
    bool operand_is_optional;
    bool needs_graph; // the operand is a model, and cannot be a .eaves file
    // The command's options. A row hides any later one of the same name.
    const OptionTable *tables[MAX_OPTION_TABLES];
    const char *omits[2]; // rows of those tables that the command does not take
    // If set, checks the options against each other. Fails with EAVES_ERROR_ARGUMENT.
    bool (*check)(Invocation *invocation);
} Command;

// A table with no `target_size` stores into the Invocation, as these do.
extern const OptionTable input_option;   // --input
extern const OptionTable report_options; // --format and --output
extern const OptionTable page_options;   // the same, with --format=html too

// An option as one command offers it.
typedef struct CommandOption {
    const Option *row;
    const OptionTable *table;
    const char *name;   // with its dashes
    const char *syntax; // such as "FILE" or "a|b|c". NULL if it takes no value
    const char *help;   // with the default
} CommandOption;
typedef LIST(CommandOption) CommandOptions;

CommandOptions arguments_options(Arena *arena, const Command *command);
// Reads the words after the command's name. A malformed line is an EAVES_ERROR_ARGUMENT.
MUST_USE bool arguments_parse(Invocation *invocation, int count, char **words);
bool arguments_is_help(const char *word);
// The struct that holds the values of one of the command's tables.
void *arguments_target(const Invocation *invocation, const OptionTable *table);

extern const Command command_run, command_inspect, command_compile, command_verify, command_emit,
    command_analyze, command_device, command_profile, command_bench, command_trace, command_tune,
    command_cache, command_completion, command_manual;
extern const Command *const commands[]; // ends with NULL

static inline bool has_ending(const char *path, const char *ending) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ending) == 0;
}

#endif
