// The command's description of itself. --help, the manual page and the shells' completions all come
// from the tables that the parser reads.
#ifndef EAVES_CLI_HELP_H
#define EAVES_CLI_HELP_H

#include "cli/cli.h"

// Of the invocation's command, or of the program if it has none.
MUST_USE bool help_show(const Invocation *invocation);

// As "eaves run MODEL [OPTION]...".
const char *help_usage(Arena *arena, const Command *command);
// As "-o, --output DIR".
const char *help_spelling(Arena *arena, const CommandOption *option);

#endif
