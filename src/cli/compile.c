// `eaves compile`: a .eaves file, or C source and weights that need no Eaves.
#include "cli/report.h"
#include "cli/terminal.h"

typedef struct Request {
    const char *isas; // a comma list, or NULL
} Request;

enum { OPTION_OUTPUT, OPTION_ISA };

static bool apply(Invocation *invocation, void *state, const Option *option, const char *value) {
    if (option->id == OPTION_OUTPUT) {
        invocation->output = value;
        return true;
    }
    ((Request *)state)->isas = value;
    do {
        int length = (int)strcspn(value, ",");
        const char *isa = arena_format(invocation->arena, "%.*s", length, value);
        if (!error_to_diag(eaves_options_set(invocation->options, "isa", isa), invocation->diag))
            return false;
        value += length;
    } while (*value++);
    return true;
}

static const Option options[] = {
    {"--output", "-o", "DIR", OPTION_OUTPUT, 0, "where the files go, or else FILE.eaves"},
    {"--isa", NULL, "ISA", OPTION_ISA, 0,
     "native (the default), generic, avx2, avx512, avx512vnni or neon; or a list"},
    {0},
};
static const OptionGroup group = {options, sizeof(Request), apply};

static bool check(Invocation *invocation) {
    const Request *request = arguments_state(invocation, &group);
    Diag *diag = invocation->diag;
    if (!invocation->output)
        return diag_fail(diag, EAVES_ERROR_ARGUMENT,
                         "`eaves compile` needs -o DIR or -o FILE.eaves");
    if (has_ending(invocation->output, ".eaves"))
        return (!invocation->name && !invocation->with_main) ||
               diag_fail(diag, EAVES_ERROR_ARGUMENT,
                         "--name and --main are for C source, and not for a .eaves file");
    return !request->isas || !strchr(request->isas, ',') ||
           diag_fail(diag, EAVES_ERROR_ARGUMENT,
                     "C source is for one instruction set. Several need -o FILE.eaves");
}

static bool write_archive(Invocation *invocation) {
    const Request *request = arguments_state(invocation, &group);
    watch_begin(invocation->options);
    eaves_error *error =
        eaves_compile(invocation->model, invocation->options, request->isas, invocation->output);
    watch_end();
    if (!error_to_diag(error, invocation->diag))
        return false;
    Text text = {.arena = invocation->arena};
    text_printf(&text, "wrote %s\n", printable(invocation->arena, invocation->output));
    return report_to_stdout(&text, invocation->diag);
}

static bool write_source(Invocation *invocation) {
    const char *name = invocation->name ? invocation->name : "net";
    watch_begin(invocation->options);
    eaves_error *error = eaves_deploy(invocation->model, invocation->options, invocation->output,
                                      name, invocation->with_main ? EAVES_DEPLOY_MAIN : 0);
    watch_end();
    if (!error_to_diag(error, invocation->diag))
        return false;
    Text text = {.arena = invocation->arena};
    text_printf(&text, "wrote %s.c, %s.h", name, name);
    if (invocation->with_main)
        text_printf(&text, ", %s_main.c", name);
    text_printf(&text, " and %s.weights in %s\n", name,
                printable(invocation->arena, invocation->output));
    return report_to_stdout(&text, invocation->diag);
}

static bool execute(Invocation *invocation) {
    return has_ending(invocation->output, ".eaves") ? write_archive(invocation)
                                                    : write_source(invocation);
}

const Command command_compile = {
    .traits = COMPILE | COMPILES | THREADED | OPTIMIZES,
    .name = "compile",
    .usage = "MODEL -o DIR [--name net] [--main] | -o FILE.eaves",
    .summary = "write C source and weights, or one file of machine code",
    .details =
        "Writes net.c, net.h and net.weights, which run without Eaves. With --main:\n\n"
        "  cc -O2 net.c net_main.c -lm -lpthread -o net\n"
        "  ./net net.weights OUT_DIR INPUT.npy...\n\n"
        "Or writes FILE.eaves, which `eaves run` and the libraries load with no C compiler.\n"
        "With --isa=avx512,avx2,generic it has code for each, and a load takes the best.\n",
    .run = execute,
    .operand = "model",
    .groups = {&group},
    .check = check,
};
