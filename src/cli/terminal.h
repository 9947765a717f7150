// The user's terminal: text that is safe to show on it, a progress line, and Ctrl-C.
#ifndef EAVES_CLI_TERMINAL_H
#define EAVES_CLI_TERMINAL_H

#include "base/text.h"

// The length of the UTF-8 character at `text`, or 0 if there is no valid one.
int utf8_length(const char *text);

// Spells control characters and invalid UTF-8 as \xNN.
const char *printable(Arena *arena, const char *text);
// The same, straight to stderr, after "eaves: KIND: ". Later lines are indented, so that none can
// pass for a new message. But one that starts with "FILE:LINE:COLUMN: KIND: " keeps the form that
// editors know, and its caret stays in place. `file` may be NULL.
void print_message(const char *kind, const char *message, const char *file);
// The IR after each pass, to stderr. An eaves_listener.
void print_dump(void *state, const char *text);

// Between these two, a compile with these options shows its progress if stderr is a terminal, and
// a signal to stop cancels it, so that it leaves no process or file behind. The signal takes effect
// in watch_end.
void watch_begin(eaves_options *options);
void watch_end(void);

#endif
