// The `eaves` command: picks a command, and turns its outcome into a message and an exit status.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/help.h"
#include "cli/report.h"
#include "cli/terminal.h"
#include "engine/artifact/archive.h"
#include "engine/session/archive_use.h"

const Command *const commands[] = {
    &command_run,    &command_inspect, &command_compile,    &command_verify, &command_analyze,
    &command_device, &command_profile, &command_bench,      &command_trace,  &command_tune,
    &command_cache,  &command_emit,    &command_completion, &command_manual, NULL,
};

typedef struct Program {
    Invocation invocation;
    bool parsed; // the command line is well formed
} Program;

static bool choose_command(Invocation *invocation, const char *name) {
    for (int i = 0; commands[i]; i++) {
        if (strcmp(name, commands[i]->name) == 0) {
            invocation->command = commands[i];
            return true;
        }
    }
    return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "'%s' is not a command", name);
}

// Checked before the command runs, since some commands would first fail with a less helpful error.
static bool lacks_graph(const Invocation *invocation) {
    return invocation->command->needs_graph && invocation->model &&
           archive_is_source(&(Compilation){.path = invocation->model});
}

// `eaves -emit` has no command word. It is meant if an option comes first, or -emit follows a
// model.
static bool is_emit_command(const Invocation *invocation) {
    bool named = false, emits = false;
    for (int i = 0; commands[i]; i++)
        named |= strcmp(invocation->words[1], commands[i]->name) == 0;
    for (char **word = invocation->words + 1; *word; word++)
        emits |= **word == '-' && strncmp(*word + strspn(*word, "-"), "emit", 4) == 0;
    return invocation->words[1][0] == '-' || (emits && !named);
}

// A command may compile several times.
static void warn_once(void *state, const char *warning) {
    Invocation *invocation = state;
    if (table_get_string(&invocation->warnings, warning))
        return;
    char *copy = arena_format(invocation->arena, "%s", warning);
    table_put_string(&invocation->warnings, copy, copy);
    print_message("warning", warning, invocation->model);
}

static bool execute(void *state) {
    Program *program = state;
    Invocation *invocation = &program->invocation;
    if (invocation->word_count < 2)
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "no command is given");
    const char *first = invocation->words[1];
    if (strcmp(first, "--version") == 0 || strcmp(first, "-V") == 0) {
        Text text = {.arena = invocation->arena};
        text_printf(&text, "eaves %s\n", eaves_version());
        return report_to_stdout(&text, invocation->diag);
    }
    if (arguments_is_help(first) || strcmp(first, "help") == 0)
        return (invocation->word_count < 3 || choose_command(invocation, invocation->words[2])) &&
               help_show(invocation);
    bool stages = is_emit_command(invocation);
    int start = stages ? 1 : 2;
    if (!choose_command(invocation, stages ? "-emit" : first) ||
        !arguments_parse(invocation, invocation->word_count - start, invocation->words + start))
        return false;
    program->parsed = true;
    if (invocation->help)
        return help_show(invocation);
    invocation->warnings.arena = invocation->arena;
    eaves_options_set_warning(invocation->options, warn_once, invocation);
    return lacks_graph(invocation) ? archive_refuse(invocation->model, invocation->diag)
                                   : invocation->command->run(invocation);
}

// Jansson leaves out what it has no memory for, and a report or a tuning file must not lack a part.
static void *allocate_or_exit(size_t size) {
    void *memory = malloc(size);
    if (!memory) {
        print_message("error", "out of memory", NULL);
        exit(EXIT_FAILED);
    }
    return memory;
}

int main(int argc, char **argv) {
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    signal(SIGXFSZ, SIG_IGN); // so that a limit on the size of files is an error like a full disk
    json_set_alloc_funcs(allocate_or_exit, free);
    Arena arena = {0};
    Diag diag = {0};
    Program program = {
        .invocation = {.arena = &arena,
                       .diag = &diag,
                       .word_count = argc,
                       .words = argv,
                       .options = eaves_options_new()},
    };
    bool ok = program.invocation.options ? arena_guard(&arena, &diag, execute, &program)
                                         : diag_fail(&diag, EAVES_ERROR_MEMORY, "out of memory");
    bool malformed = !program.parsed && diag.status == EAVES_ERROR_ARGUMENT;
    if (!ok)
        print_message("error", diag_message(&diag), program.invocation.model);
    if (malformed) {
        const Command *command = program.invocation.command;
        fprintf(stderr, "See `eaves %s%s--help`.\n", command ? command->name : "",
                command ? " " : "");
    }
    eaves_options_free(program.invocation.options);
    diag_clear(&diag);
    arena_free(&arena);
    return ok ? EXIT_DONE : malformed ? EXIT_USAGE : EXIT_FAILED;
}
