// `eaves completion`: scripts that complete commands, options and their choices. Any other word is
// completed as a path.
#include "cli/report.h"

// The words of a value such as "a|b|c", between spaces; or NULL if it is no choice of plain words.
static const char *choices(Arena *arena, const char *value) {
    if (!value || !strchr(value, '|') || strpbrk(value, " []'"))
        return NULL;
    char *words = arena_format(arena, "%s", value);
    for (char *bar = words; (bar = strchr(bar, '|'));)
        *bar = ' ';
    return words;
}

// For use between single quotes, in zsh or fish. A backslash goes before each of `special`.
static const char *quoted(Arena *arena, const char *words, const char *special) {
    Text text = {.arena = arena};
    for (; *words; words++) {
        text_append(&text, *words == '\'' ? "'\\'" : strchr(special, *words) ? "\\" : "");
        text_append_bytes(&text, words, 1);
    }
    return text_string(&text);
}

// The stage driver has no name of its own: any option may come first.
static const char *pattern(const Command *command) {
    return command == &command_emit ? "-*" : command->name;
}

static void write_bash_case(Text *script, const Command *command) {
    CommandOptions options = arguments_options(script->arena, command);
    Text names = {.arena = script->arena};
    text_printf(script, "    %s)\n        case $before in\n", pattern(command));
    LIST_EACH (option, options) {
        const char *words = choices(script->arena, option->syntax);
        if (words)
            text_printf(script, "        %s) words='%s' ;;\n", option->name, words);
        text_printf(&names, " %s", option->name);
    }
    const char *operands = choices(script->arena, command->usage);
    text_printf(script, "        *) [[ $word == -* ]] && words='%s' || words='%s' ;;\n",
                text_string(&names) + 1, operands ? operands : "");
    text_append(script, "        esac ;;\n");
}

static void write_bash(Text *script) {
    text_append(script,
                "_eaves() {\n"
                "    local word=$2 before=$3 command=${COMP_WORDS[1]} words=\n"
                "    # bash makes three words of --option=value.\n"
                "    [[ $before == = ]] && before=${COMP_WORDS[COMP_CWORD - 2]}\n"
                "    [[ $COMP_CWORD == 1 && $word != -* || $command == help ]] && command=\n"
                "    case $command in\n"
                "    '') words='");
    for (const Command *const *command = commands; *command; command++)
        text_printf(script, "%s ", (*command)->name);
    text_append(script, "help' ;;\n");
    for (const Command *const *command = commands; *command; command++)
        write_bash_case(script, *command);
    text_append(script, "    esac\n"
                        "    ((COMP_CWORD == 1)) && words+=' --version'\n"
                        "    mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$word\")\n"
                        "}\n"
                        "complete -o default -F _eaves eaves\n");
}

static void write_zsh_case(Text *script, const Command *command) {
    Arena *arena = script->arena;
    text_printf(script, "    %s) _arguments -S \\\n", pattern(command));
    CommandOptions options = arguments_options(arena, command);
    LIST_EACH (option, options) {
        const char *words = choices(arena, option->syntax);
        text_printf(script, "        '*%s%s[%s]", option->name, option->syntax ? "=" : "",
                    quoted(arena, option->help, "[]\\"));
        if (words)
            text_printf(script, ":value:(%s)", words);
        else if (option->syntax)
            text_printf(script, ":%s:_files", quoted(arena, option->syntax, ":\\"));
        text_append(script, "' \\\n");
    }
    const char *operands = choices(arena, command->usage);
    text_printf(script, "        '*: :%s' ;;\n",
                operands ? arena_format(arena, "(%s)", operands) : "_files");
}

static void write_zsh(Text *script) {
    text_append(script, "#compdef eaves\n_eaves() {\n    local -a names=(\n");
    for (const Command *const *command = commands; *command; command++)
        text_printf(script, "        '%s:%s'\n", (*command)->name,
                    quoted(script->arena, (*command)->summary, "\\"));
    text_append(script, "    )\n"
                        "    if [[ $CURRENT == 2 && $PREFIX != -* || $words[2] == help ]]; then\n"
                        "        _describe command names\n"
                        "        return\n"
                        "    fi\n"
                        "    case $words[2] in\n");
    for (const Command *const *command = commands; *command; command++)
        write_zsh_case(script, *command);
    text_append(script, "    esac\n}\n"
                        "# The script is either loaded from fpath, or sourced.\n"
                        "if [[ $funcstack[1] == _eaves ]]; then _eaves; else compdef _eaves eaves; "
                        "fi\n");
}

static void write_fish_command(Text *script, const Command *command) {
    Arena *arena = script->arena;
    if (command != &command_emit)
        text_printf(script, "complete -c eaves -n __fish_is_first_arg -f -a %s -d '%s'\n",
                    command->name, quoted(arena, command->summary, "\\"));
    const char *start =
        arena_format(arena, "complete -c eaves -n '__eaves_is \"%s\"'", pattern(command));
    const char *operands = choices(arena, command->usage);
    if (operands)
        text_printf(script, "%s -f -a '%s'\n", start, operands);
    CommandOptions options = arguments_options(arena, command);
    LIST_EACH (option, options) {
        size_t dashes = strspn(option->name, "-");
        const char *words = choices(arena, option->syntax);
        text_printf(script, "%s %s %s", start, dashes == 2 ? "-l" : "-o", option->name + dashes);
        if (words)
            text_printf(script, " -x -a '%s'", words);
        else if (option->syntax)
            text_append(script, " -r");
        text_printf(script, " -d '%s'\n", quoted(arena, option->help, "\\"));
    }
}

static void write_fish(Text *script) {
    text_append(script, "function __eaves_is\n"
                        "    set -l words (commandline -opc) (commandline -ct)\n"
                        "    string match -q -- $argv[1] $words[2]\n"
                        "end\n");
    for (const Command *const *command = commands; *command; command++)
        write_fish_command(script, *command);
}

static const struct Shell {
    const char *name;
    void (*write)(Text *script);
} shells[] = {{"bash", write_bash}, {"zsh", write_zsh}, {"fish", write_fish}};

static const struct Shell *find_shell(const Invocation *invocation) {
    for (int i = 0; i < COUNT_OF(shells); i++)
        if (strcmp(invocation->model, shells[i].name) == 0)
            return &shells[i];
    diag_fail(invocation->diag, EAVES_ERROR_ARGUMENT,
              "the shell must be bash, zsh or fish, not '%s'", invocation->model);
    return NULL;
}

static bool check(Invocation *invocation) {
    return find_shell(invocation) != NULL;
}

static bool execute(Invocation *invocation) {
    Text script = {.arena = invocation->arena};
    const struct Shell *shell = find_shell(invocation);
    if (shell)
        shell->write(&script);
    return shell && report_to_stdout(&script, invocation->diag);
}

const Command command_completion = {
    .name = "completion",
    .usage = "bash|zsh|fish",
    .summary = "print a script that completes these commands in a shell",
    .details = "Prints a script that completes commands, options and their values. To load it:\n\n"
               "  source <(eaves completion bash)\n"
               "  source <(eaves completion zsh)\n"
               "  eaves completion fish | source\n",
    .run = execute,
    .operand = "shell",
    .check = check,
};
