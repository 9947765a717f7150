// The `eaves` command: picks a command, and turns its outcome into a message and an exit status.
#include <stdio.h>

#include "cli/report.h"
#include "cli/terminal.h"

static const Command commands[] = {
    {RUN, "run", "MODEL --input NAME=FILE... [--output-dir DIR]",
     "compile a model, run it, and summarise its outputs",
     "Compiles a model, or takes it from the cache, runs it, and summarises its outputs.\n"
     "CC picks the C compiler, and EAVES_CACHE_DIR the cache.\n",
     command_run},
    {INSPECT, "inspect", "MODEL", "show a model's inputs and outputs, and whether it compiles",
     "Shows a model's inputs, outputs and dimensions, and every reason that it cannot\n"
     "compile. The exit status is 1 if there is one.\n",
     command_inspect},
    {COMPILE, "compile", "MODEL -o DIR [--name net] [--main]",
     "write C source and weights that run without Eaves",
     "Writes net.c, net.h and net.weights, which run without Eaves. With --main:\n\n"
     "  cc -O2 net.c net_main.c -lm -lpthread -o net\n"
     "  ./net net.weights OUT_DIR INPUT.npy...\n",
     command_compile},
    {VERIFY, "verify", "MODEL [--expect NAME=FILE]... [--input NAME=FILE]...",
     "check each optimisation level against the interpreter, or given outputs",
     "Runs each optimisation level, and classes it as bit-exact, under 1e-5, under 1e-3 or failed\n"
     "(exit status 1). An element's error is |actual - expected| / max(1, |expected|). Inputs\n"
     "that are not given are drawn from a fixed seed, and outputs that are not given come from\n"
     "the interpreter. On a mismatch, it names the first node that differs.\n",
     command_verify},
    {EMIT, "-emit", "STAGE MODEL", "show one stage of the compiler, or run and print the results",
     "Shows a model at one stage. It starts from naive loops, and each flag adds one step; the\n"
     "results have the same bits with any of them. Options take one dash or two.\n\n"
     "stages:\n"
     "  mlir         the graph, in the text format\n"
     "  kernels      each kernel, with a schedule that can be pasted back\n"
     "  mlir-memref  the loops, as upstream MLIR\n"
     "  c            one C file\n"
     "  llvm, asm    what clang, or the C compiler, makes of it\n"
     "  jit          run the model, on seeded inputs unless they are given\n",
     command_emit},
};

typedef struct Program {
    Invocation invocation;
    int argc;
    char **argv;
    bool parsed; // the command line is well formed
} Program;

static bool is_one_of(const char *word, const char *a, const char *b) {
    return strcmp(word, a) == 0 || strcmp(word, b) == 0;
}

static bool show_help(const Invocation *invocation) {
    const Command *command = invocation->command;
    Text text = {.arena = invocation->arena};
    if (command) {
        text_printf(&text, "usage: eaves %s %s [OPTION]...\n\n%s\noptions:\n", command->name,
                    command->usage, command->details);
        arguments_describe(&text, command->id);
    } else {
        text_append(&text,
                    "usage: eaves COMMAND MODEL [OPTION]...\n\n"
                    "Eaves compiles ONNX models and MLIR text to native code.\n\ncommands:\n");
        for (int i = 0; i < COUNT_OF(commands); i++)
            text_printf(&text, "  %-8s  %s\n", commands[i].name, commands[i].summary);
        text_append(&text, "\n`eaves COMMAND --help` lists a command's options, and `eaves "
                           "--version` shows the version.\n");
    }
    return report_to_stdout(&text, invocation->diag);
}

static bool choose_command(Invocation *invocation, const char *name) {
    for (int i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(name, commands[i].name) == 0) {
            invocation->command = &commands[i];
            return true;
        }
    }
    return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT,
                     "'%s' is not supported: the commands are run, inspect, compile and verify",
                     name);
}

static bool refuse_other_formats(const Invocation *invocation) {
    if (has_ending(invocation->model, ".eaves"))
        return diag_fail(invocation->diag, EAVES_ERROR_UNSUPPORTED,
                         "%s: .eaves files are not supported; the model must be .onnx or .mlir",
                         invocation->model);
    if (invocation->command->id == COMPILE && has_ending(invocation->output, ".eaves"))
        return diag_fail(invocation->diag, EAVES_ERROR_UNSUPPORTED,
                         "%s: .eaves files are not supported; -o must name a directory",
                         invocation->output);
    return true;
}

// The stage driver has no name: it is meant if an option comes first, or -emit follows a model.
static bool is_stage_driver(const Program *program) {
    bool named = false, emits = false;
    for (int i = 0; i < COUNT_OF(commands); i++)
        named |= strcmp(program->argv[1], commands[i].name) == 0;
    for (char **word = program->argv + 1; *word; word++)
        emits |= **word == '-' && strncmp(*word + strspn(*word, "-"), "emit", 4) == 0;
    return program->argv[1][0] == '-' || (emits && !named);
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
    if (program->argc < 2)
        return diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT, "no command is given");
    const char *first = program->argv[1];
    if (is_one_of(first, "--version", "-V")) {
        Text text = {.arena = invocation->arena};
        text_printf(&text, "eaves %s\n", eaves_version());
        return report_to_stdout(&text, invocation->diag);
    }
    if (is_one_of(first, "--help", "-h") || strcmp(first, "help") == 0)
        return (program->argc < 3 || choose_command(invocation, program->argv[2])) &&
               show_help(invocation);
    bool stages = is_stage_driver(program);
    int start = stages ? 1 : 2;
    if (!choose_command(invocation, stages ? "-emit" : first) ||
        !arguments_parse(invocation, program->argc - start, program->argv + start))
        return false;
    program->parsed = true;
    if (invocation->help)
        return show_help(invocation);
    invocation->warnings.arena = invocation->arena;
    eaves_options_set_warning(invocation->options, warn_once, invocation);
    return refuse_other_formats(invocation) && invocation->command->run(invocation);
}

int main(int argc, char **argv) {
    setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
    Arena arena = {0};
    Diag diag = {0};
    Program program = {
        .invocation = {.arena = &arena, .diag = &diag, .options = eaves_options_new()},
        .argc = argc,
        .argv = argv,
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
