// The tokens of MLIR, and errors that point at a place in the source.
//
// The parser asks for the token that it wants, since `2x3xf32` is cut differently inside a type.
// The error is sticky: after a failure the source seems to have ended, so every loop stops.
#ifndef EAVES_COMPILER_IMPORT_TEXT_LEXER_H
#define EAVES_COMPILER_IMPORT_TEXT_LEXER_H

#include <stdint.h>

#include "base/text.h"

enum {
    MAX_TEXT_NESTING = 64,     // of brackets, and of calls
    MAX_TOKEN_BYTES = 1 << 16, // of any name, number or string but a constant's data
};

// Bytes of the source.
typedef struct Span {
    const char *start;
    size_t length;
} Span;

typedef struct Lexer {
    Arena *arena;
    Diag *diag;
    const char *file_name;
    const char *start, *at, *end;
    int depth;
    bool located; // the recorded error has its place
    // How far the lines have been counted.
    const char *counted, *line_start;
    int64_t line;
} Lexer;

Lexer lexer_new(Arena *arena, Diag *diag, const char *file_name, const void *bytes, size_t size);

static inline bool lex_ok(const Lexer *lexer) {
    return !diag_failed(lexer->diag);
}

// Each records an error, unless there is one already, and returns false.
bool lex_fail(Lexer *lexer, const char *at, const char *format, ...) PRINTF_LIKE(3, 4);
// For what is well formed, but not supported.
bool lex_refuse(Lexer *lexer, const char *at, const char *format, ...) PRINTF_LIKE(3, 4);
// "expected WHAT, found ...", at the next token.
bool lex_expected(Lexer *lexer, const char *what);
// Gives a place to the error that is recorded. `prefix` goes before its message.
void lex_locate_error(Lexer *lexer, const char *at, const char *prefix);

// "LINE:COLUMN". Asking for places in their order takes linear time in all.
const char *lex_place(Lexer *lexer, const char *at);

// Where the next token starts, and its first byte, which is 0 at the end.
const char *lex_here(Lexer *lexer);
char lex_peek(Lexer *lexer);
bool lex_ended(Lexer *lexer);

// `token` is punctuation, or a whole word.
bool lex_accept(Lexer *lexer, const char *token);
bool lex_expect(Lexer *lexer, const char *token);

// For `while (lex_next_item(lexer, ")", &count))` after an opening bracket: takes the comma before
// an item and counts it, or takes the closing bracket and gives false.
bool lex_next_item(Lexer *lexer, const char *close, int *count);

// Counts one level of nesting, which `lexer->depth--` gives back. Fails past the limit.
bool lex_enter(Lexer *lexer);
// Passes over the bracket that is next, and all that is within it.
void lex_skip_group(Lexer *lexer);

// After a failure, each of these gives "".
const char *lex_word(Lexer *lexer, const char *what);
// The name after a '%', '@', '#', '!' or '^'.
const char *lex_name(Lexer *lexer, char sigil, const char *what);
const char *lex_string(Lexer *lexer);
// The bytes between the quotes, of any length, with escapes left as they are.
Span lex_raw_string(Lexer *lexer);
// A word or a number with its sign, as it is written. Empty if neither is next.
Span lex_literal(Lexer *lexer);
// Decimal digits, and nothing after them.
int64_t lex_count(Lexer *lexer);

static inline bool is_decimal_digit(char c) {
    return c >= '0' && c <= '9';
}

static inline bool is_name_start(char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

// -1 if `c` is not a hexadecimal digit.
static inline int hex_digit_value(char c) {
    if (is_decimal_digit(c))
        return c - '0';
    return (c | ' ') >= 'a' && (c | ' ') <= 'f' ? (c | ' ') - 'a' + 10 : -1;
}

#endif
