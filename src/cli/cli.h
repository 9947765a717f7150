// The `eaves` command: what its parts share.
#ifndef EAVES_CLI_CLI_H
#define EAVES_CLI_CLI_H

#include <string.h>
#include <strings.h>

#include "base/table.h"
#include "base/text.h"
#include "driver/error.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

typedef enum Format { FORMAT_TEXT, FORMAT_JSON, FORMAT_JSONL, FORMAT_HTML } Format;

// What a command does, which decides the common options that it takes.
typedef enum Trait {
    RUN = 1 << 0, // each of these five is one command's
    INSPECT = 1 << 1,
    COMPILE = 1 << 2,
    VERIFY = 1 << 3,
    EMIT = 1 << 4,
    COMPILES = 1 << 5,  // --dim, --math, --isa, --device, --schedule and --tuning
    THREADED = 1 << 6,  // --threads
    OPTIMIZES = 1 << 7, // --optimize
    FEEDS = 1 << 8,     // --input
    EXPECTS = 1 << 9,   // --expect
    REPORTS = 1 << 10,  // --format and --output
    DRAWS = 1 << 11,    // --format=html
} Trait;

enum { MAX_OPTION_GROUPS = 3 };

// One command line, parsed. A command runs under a guard on `arena`.
typedef struct Invocation {
    Arena *arena;
    Diag *diag;
    const struct Command *command;
    bool help;
    int word_count; // of the whole command line, the program's name included
    char **words;
    const char *model; // or whatever else the command's operand is
    void *states[MAX_OPTION_GROUPS];
    eaves_options *options;
    Format format;
    const char *output; // the report's file, or for `compile` the directory

    LIST(const char *) inputs; // NAME=FILE
    bool random_inputs;
    const char *output_dir;

    LIST(const char *) expected; // NAME=FILE
    const char *levels;

    const char *name;
    bool with_main;

    const char *stage;
    const char *steps; // the "optimize" option that the stage driver's flags add up to

    Table warnings; // those shown so far
} Invocation;

typedef struct Option {
    const char *name, *alias;
    const char *value; // NULL if it takes none; "a|b|c" lists its choices
    int id;
    unsigned traits; // a common option is for the commands that have any of them
    const char *help;
} Option;

// Options that only a few commands take. One hides a common option of the same name.
typedef struct OptionGroup {
    const Option *options; // ends with a zeroed row
    size_t state_size;
    // `value` is "" if the option takes none. A bad one is an EAVES_ERROR_ARGUMENT.
    bool (*apply)(Invocation *invocation, void *state, const Option *option, const char *value);
} OptionGroup;

typedef struct Command {
    unsigned traits;
    const char *name, *usage, *summary, *details;
    bool (*run)(Invocation *invocation);
    const char *operand; // what the word that is no option names; NULL if there is none
    bool operand_is_optional;
    const OptionGroup *groups[MAX_OPTION_GROUPS];
    // If set, checks the options against each other, and fails as `apply` does.
    bool (*check)(Invocation *invocation);
} Command;

// Reads the words after the command's name. A malformed line is an EAVES_ERROR_ARGUMENT.
MUST_USE bool arguments_parse(Invocation *invocation, int count, char **words);
bool arguments_is_help(const char *word);
typedef LIST(Option) OptionList;
// Those that the command takes, its own first.
OptionList arguments_options(Arena *arena, const Command *command);
// What the group's options have set. It starts zeroed.
void *arguments_state(const Invocation *invocation, const OptionGroup *group);

extern const Command command_run, command_inspect, command_compile, command_verify, command_emit,
    command_analyze, command_device, command_profile, command_bench, command_trace, command_tune,
    command_cache, command_completion, command_manual;
extern const Command *const commands[]; // ends with NULL

static inline bool has_ending(const char *path, const char *ending) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ending) == 0;
}

#endif
