// The user's terminal: text that is safe to show on it, a progress line, and Ctrl-C.
#ifndef EAVES_CLI_TERMINAL_H
#define EAVES_CLI_TERMINAL_H

#include "tools/report/display.h"

// Writes a message to stderr, made printable, after "eaves: KIND: ". Later lines are indented, so
// that none can pass for a new message. But one that starts with "FILE:LINE:COLUMN: KIND: " keeps
// the form that editors know, and its caret stays in place. `file` may be NULL.
void print_message(const char *kind, const char *message, const char *file);
// The IR after each pass, to stderr. An eaves_listener.
void print_dump(void *state, const char *text);

// Between these two, a compile with these options shows its progress if stderr is a terminal, and
// a signal to stop cancels it, so that it leaves no process or file behind. The signal takes effect
// in watch_end.
void watch_begin(eaves_options *options);
void watch_end(void);

#endif
