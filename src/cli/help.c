#include "cli/help.h"

#include "cli/report.h"

enum { SPELLING_WIDTH = 22 };

const char *help_usage(Arena *arena, const Command *command) {
    bool has_options = arguments_options(arena, command).count > 1; // all have --help
    return arena_format(arena, "eaves %s%s%s%s", command->name, *command->usage ? " " : "",
                        command->usage, has_options ? " [OPTION]..." : "");
}

const char *help_spelling(Arena *arena, const CommandOption *option) {
    bool has_letter = option->row->alias && option->row->alias[1] != '-';
    return arena_format(arena, "%s%s%s%s%s", has_letter ? option->row->alias : "",
                        has_letter ? ", " : "", option->name, option->syntax ? " " : "",
                        option->syntax ? option->syntax : "");
}

static void describe_command(Text *text, const Command *command) {
    text_printf(text, "usage: %s\n\n%s\noptions:\n", help_usage(text->arena, command),
                command->details);
    CommandOptions options = arguments_options(text->arena, command);
    LIST_EACH (option, options) {
        const char *spelling = help_spelling(text->arena, option);
        if (strlen(spelling) > SPELLING_WIDTH) {
            text_printf(text, "  %s\n", spelling);
            spelling = "";
        }
        text_printf(text, "  %-*s  %s\n", SPELLING_WIDTH, spelling, option->help);
    }
}

static void describe_program(Text *text) {
    text_append(text, "usage: eaves COMMAND [ARGUMENT]...\n\n"
                      "Eaves compiles ONNX models and MLIR text to native code.\n\ncommands:\n");
    for (const Command *const *command = commands; *command; command++)
        text_printf(text, "  %-10s  %s\n", (*command)->name, (*command)->summary);
    text_append(text, "\n`eaves COMMAND --help` lists a command's options, and `eaves --version` "
                      "shows the version.\n");
}

bool help_show(const Invocation *invocation) {
    Text text = {.arena = invocation->arena};
    if (invocation->command)
        describe_command(&text, invocation->command);
    else
        describe_program(&text);
    return report_to_stdout(&text, invocation->diag);
}
