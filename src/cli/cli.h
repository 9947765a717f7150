// The `eaves` command: what its parts share.
#ifndef EAVES_CLI_CLI_H
#define EAVES_CLI_CLI_H

#include <string.h>
#include <strings.h>

#include "base/table.h"
#include "base/text.h"
#include "driver/error.h"

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

typedef enum CommandId { RUN = 1, INSPECT = 2, COMPILE = 4, VERIFY = 8, EMIT = 16 } CommandId;
typedef enum Format { FORMAT_TEXT, FORMAT_JSON, FORMAT_JSONL } Format;

// One command line, parsed. A command runs under a guard on `arena`.
typedef struct Invocation {
    Arena *arena;
    Diag *diag;
    const struct Command *command;
    bool help;
    const char *model;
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

typedef struct Command {
    CommandId id;
    const char *name, *usage, *summary, *details;
    bool (*run)(Invocation *invocation);
} Command;

// Reads the words after the command's name. A malformed line is an EAVES_ERROR_ARGUMENT.
MUST_USE bool arguments_parse(Invocation *invocation, int count, char **words);
void arguments_describe(Text *text, CommandId command);

MUST_USE bool command_run(Invocation *invocation);
MUST_USE bool command_inspect(Invocation *invocation);
MUST_USE bool command_compile(Invocation *invocation);
MUST_USE bool command_verify(Invocation *invocation);
MUST_USE bool command_emit(Invocation *invocation);

// A tensor for each of the model's inputs, from the files given or drawn at random. NULL on
// failure.
MUST_USE eaves_tensor *inputs_gather(Invocation *invocation, const eaves_model *model);
// Reads the files of --input and --expect into the request.
MUST_USE bool inputs_for_verify(Invocation *invocation, const eaves_model *model,
                                eaves_verify_request *request);

static inline bool has_ending(const char *path, const char *ending) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ending) == 0;
}

// Aligned for the widest vectors.
static inline void *tensor_memory(Arena *arena, size_t size) {
    char *block = arena_alloc_block(arena, size < SIZE_MAX - 64 ? size + 64 : size);
    return block + -(uintptr_t)block % 64;
}

#endif
