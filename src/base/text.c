#include "base/text.h"

#include <stdio.h>
#include <string.h>

static char *reserve(Text *text, size_t extra) {
    if (text->length + extra >= text->capacity) {
        text->capacity = 2 * (text->length + extra) + 32;
        char *grown = arena_alloc(text->arena, text->capacity);
        text->chars = memcpy(grown, text_string(text), text->length);
    }
    return text->chars + text->length;
}

void text_append_bytes(Text *text, const char *bytes, size_t length) {
    memcpy(reserve(text, length), bytes, length);
    text->length += length;
    text->chars[text->length] = '\0';
}

void text_append(Text *text, const char *string) {
    text_append_bytes(text, string, strlen(string));
}

void text_vprintf(Text *text, const char *format, va_list values) {
    va_list again;
    va_copy(again, values);
    size_t length = (size_t)vsnprintf(NULL, 0, format, again);
    va_end(again);
    vsnprintf(reserve(text, length), length + 1, format, values);
    text->length += length;
}

void text_printf(Text *text, const char *format, ...) {
    va_list values;
    va_start(values, format);
    text_vprintf(text, format, values);
    va_end(values);
}

void text_append_literal(Text *text, const char *string) {
    text_append(text, "\"");
    for (const char *at = string; *at; at++) {
        unsigned char c = (unsigned char)*at;
        bool delimits = (c == '*' && (at[1] == '/' || (at > string && at[-1] == '/'))) ||
                        (c == '?' && at[1] == '?');
        if (c < ' ' || c > '~' || c == '"' || c == '\\' || delimits)
            text_printf(text, "\\%03o", c);
        else
            text_append_bytes(text, at, 1);
    }
    text_append(text, "\"");
}

const char *text_string(const Text *text) {
    return text->chars ? text->chars : "";
}
