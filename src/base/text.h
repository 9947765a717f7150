// A growing string in an arena.
#ifndef EAVES_BASE_TEXT_H
#define EAVES_BASE_TEXT_H

#include "base/arena.h"

// Starts as {arena}.
typedef struct Text {
    Arena *arena;
    char *chars;
    size_t length, capacity;
} Text;

void text_append(Text *text, const char *string);
void text_append_bytes(Text *text, const char *bytes, size_t length);
void text_printf(Text *text, const char *format, ...) PRINTF_LIKE(2, 3);
void text_vprintf(Text *text, const char *format, va_list values) PRINTF_LIKE(2, 0);

// Appends a user's text as a C string literal, quotes included. The result is printable ASCII with
// no trigraph and no comment delimiter, so it is also safe inside a comment.
void text_append_literal(Text *text, const char *string);

// Terminated, never NULL, and valid until the next append.
const char *text_string(const Text *text);

#endif
