#include "compiler/import/text/lexer.h"

#include <inttypes.h>
#include <string.h>

#include "compiler/import/text/text.h"

// An error shows this many bytes of its line on each side of the caret.
enum { SHOWN_BYTES = 100 };

Lexer lexer_new(Arena *arena, Diag *diag, const char *file_name, const void *bytes, size_t size) {
    const char *start = size ? bytes : "";
    const char *end = start + size;
    if (size >= 3 && memcmp(start, "\xEF\xBB\xBF", 3) == 0)
        start += 3;
    return (Lexer){.arena = arena,
                   .diag = diag,
                   .file_name = file_name,
                   .start = start,
                   .at = start,
                   .end = end,
                   .counted = start,
                   .line_start = start,
                   .line = 1};
}

// Places and errors.

const char *lex_place(Lexer *lexer, const char *at) {
    if (at < lexer->counted) {
        lexer->counted = lexer->line_start = lexer->start;
        lexer->line = 1;
    }
    while (lexer->counted < at) {
        char c = *lexer->counted++;
        if (c == '\n' || (c == '\r' && (lexer->counted == lexer->end || *lexer->counted != '\n'))) {
            lexer->line_start = lexer->counted;
            lexer->line++;
        }
    }
    return arena_format(lexer->arena, "%" PRId64 ":%td", lexer->line, at - lexer->line_start + 1);
}

static bool continues_character(char c) {
    return (c & 0xC0) == 0x80;
}

// The length of the UTF-8 sequence at `at`, or 0 if it is malformed or a control character.
static int printable_length(const char *at, const char *end) {
    unsigned char lead = (unsigned char)*at;
    if (lead < 0x80)
        return (lead >= ' ' && lead != 0x7F) || lead == '\t';
    int length = lead < 0xC2 || lead > 0xF4 ? 0 : 2 + (lead >= 0xE0) + (lead >= 0xF0);
    for (int i = 1; i < length; i++)
        if (i >= end - at || !continues_character(at[i]))
            return 0;
    return length;
}

// Appends [from, to) with '?' for what a terminal should not get, or else as many blanks.
static void append_shown(Text *text, const char *from, const char *to, bool blank) {
    while (from < to) {
        int length = printable_length(from, to);
        if (blank || !length)
            text_append(text, !blank ? "?" : *from == '\t' ? "\t" : " ");
        else
            text_append_bytes(text, from, (size_t)length);
        from += length ? length : 1;
    }
}

void lex_locate_error(Lexer *lexer, const char *at, const char *prefix) {
    Text text = {.arena = lexer->arena};
    text_printf(&text, "%s:%s: error: %s", lexer->file_name, lex_place(lexer, at), prefix);
    const char *message = diag_message(lexer->diag);
    append_shown(&text, message, message + strlen(message), false);

    bool clipped = at - lexer->line_start > SHOWN_BYTES;
    const char *from = clipped ? at - SHOWN_BYTES : lexer->line_start;
    const char *to = at;
    while (to < lexer->end && *to != '\n' && *to != '\r' && to - at < SHOWN_BYTES)
        to++;
    text_append(&text, clipped ? "\n..." : "\n");
    append_shown(&text, from, to, false);
    text_append(&text, to - at == SHOWN_BYTES ? "..." : "");
    text_append(&text, clipped ? "\n   " : "\n");
    append_shown(&text, from, at, true);

    eaves_status status = lexer->diag->status;
    diag_clear(lexer->diag);
    diag_fail(lexer->diag, status, "%s^", text_string(&text));
    lexer->at = lexer->end;
    lexer->located = true;
}

PRINTF_LIKE(4, 0)
static void fail_as(Lexer *lexer, eaves_status status, const char *at, const char *format,
                    va_list values) {
    if (!lex_ok(lexer))
        return;
    diag_vfail(lexer->diag, status, format, values);
    lex_locate_error(lexer, at, "");
}

bool lex_fail(Lexer *lexer, const char *at, const char *format, ...) {
    va_list values;
    va_start(values, format);
    fail_as(lexer, EAVES_ERROR_MODEL, at, format, values);
    va_end(values);
    return false;
}

bool lex_refuse(Lexer *lexer, const char *at, const char *format, ...) {
    va_list values;
    va_start(values, format);
    fail_as(lexer, EAVES_ERROR_UNSUPPORTED, at, format, values);
    va_end(values);
    return false;
}

static bool is_word_part(char c) {
    return is_name_start(c) || is_decimal_digit(c) || c == '.' || c == '$';
}

bool lex_expected(Lexer *lexer, const char *what) {
    const char *at = lex_here(lexer);
    if (at == lexer->end)
        return lex_fail(lexer, at, "expected %s, found the end of the file", what);
    if (*at < ' ' || *at > '~')
        return lex_fail(lexer, at, "expected %s, found the byte 0x%02X", what, (unsigned char)*at);
    int length = 1;
    while (is_word_part(*at) && length < 40 && at + length < lexer->end && is_word_part(at[length]))
        length++;
    return lex_fail(lexer, at, "expected %s, found '%.*s'", what, length, at);
}

// Tokens.

const char *lex_here(Lexer *lexer) {
    const char *at = lex_ok(lexer) ? lexer->at : lexer->end;
    while (at < lexer->end) {
        if (*at == '/' && lexer->end - at > 1 && at[1] == '/') {
            while (at < lexer->end && *at != '\n' && *at != '\r')
                at++;
        } else if (*at == ' ' || *at == '\t' || *at == '\n' || *at == '\r') {
            at++;
        } else {
            break;
        }
    }
    return lexer->at = at;
}

bool lex_ended(Lexer *lexer) {
    return lex_here(lexer) == lexer->end;
}

char lex_peek(Lexer *lexer) {
    return lex_ended(lexer) ? '\0' : *lexer->at;
}

bool lex_accept(Lexer *lexer, const char *token) {
    const char *at = lex_here(lexer);
    size_t length = strlen(token), left = (size_t)(lexer->end - at);
    if (left < length || memcmp(at, token, length) != 0 ||
        (is_name_start(*token) && left > length && is_word_part(at[length])))
        return false;
    lexer->at += length;
    return true;
}

bool lex_expect(Lexer *lexer, const char *token) {
    return lex_accept(lexer, token) ||
           lex_expected(lexer, arena_format(lexer->arena, "'%s'", token));
}

bool lex_next_item(Lexer *lexer, const char *close, int *count) {
    if (!lex_ok(lexer) || lex_accept(lexer, close))
        return false;
    if (*count && !lex_accept(lexer, ","))
        return lex_expected(lexer, arena_format(lexer->arena, "',' or '%s'", close));
    if (*count == 1 << 28)
        return lex_refuse(lexer, lexer->at, "a list may have at most %d items", *count);
    ++*count;
    return true;
}

bool lex_enter(Lexer *lexer) {
    if (++lexer->depth > MAX_TEXT_NESTING)
        lex_refuse(lexer, lex_here(lexer), "brackets nest deeper than the limit of %d",
                   MAX_TEXT_NESTING);
    return lex_ok(lexer);
}

// NULL if `c` is not among them, or is 0.
static const char *find_bracket(const char *brackets, char c) {
    return c ? strchr(brackets, c) : NULL;
}

void lex_skip_group(Lexer *lexer) {
    static const char opening[] = "([{<", closing[] = ")]}>";
    const char *open = lex_here(lexer);
    const char *kind = find_bracket(opening, lex_peek(lexer));
    if (!kind) {
        lex_expected(lexer, "an opening bracket");
        return;
    }
    const char close[] = {closing[kind - opening], '\0'};
    lex_enter(lexer);
    lexer->at += lex_ok(lexer);
    while (lex_ok(lexer) && !lex_accept(lexer, close)) {
        char next = lex_peek(lexer);
        if (lex_ended(lexer) || find_bracket(closing, next))
            lex_fail(lexer, open, "this '%c' is not closed", *open);
        else if (next == '"')
            lex_raw_string(lexer);
        else if (find_bracket(opening, next))
            lex_skip_group(lexer);
        else if (next != '-' || !lex_accept(lexer, "->"))
            lexer->at++;
    }
    lexer->depth--;
}

static bool allows_length(Lexer *lexer, Span token) {
    return token.length <= MAX_TOKEN_BYTES ||
           lex_refuse(lexer, token.start, "a name, number or string may have at most %d bytes",
                      MAX_TOKEN_BYTES);
}

// The run of word parts that starts at `lexer->at`, with no space before it.
static const char *take_word(Lexer *lexer, bool with_dashes) {
    const char *start = lexer->at;
    while (lexer->at < lexer->end &&
           (is_word_part(*lexer->at) || (with_dashes && *lexer->at == '-')))
        lexer->at++;
    Span word = {start, (size_t)(lexer->at - start)};
    if (!allows_length(lexer, word))
        return "";
    return memcpy(arena_alloc(lexer->arena, word.length + 1), start, word.length);
}

const char *lex_word(Lexer *lexer, const char *what) {
    if (!is_name_start(lex_peek(lexer)))
        lex_expected(lexer, what);
    return take_word(lexer, false);
}

const char *lex_name(Lexer *lexer, char sigil, const char *what) {
    if (!lex_accept(lexer, (char[]){sigil, '\0'}))
        lex_expected(lexer, what);
    if (sigil == '@' && lexer->at < lexer->end && *lexer->at == '"')
        return lex_string(lexer);
    const char *name = take_word(lexer, sigil == '%');
    if (!*name)
        lex_fail(lexer, lexer->at, "expected a name after '%c'", sigil);
    return name;
}

Span lex_raw_string(Lexer *lexer) {
    if (!lex_expect(lexer, "\""))
        return (Span){"", 0};
    const char *start = lexer->at, *at = start;
    while (at < lexer->end && *at != '"' && *at != '\n')
        at += *at == '\\' && lexer->end - at > 1 ? 2 : 1;
    if (at == lexer->end || *at != '"') {
        lex_fail(lexer, start - 1, "this string is not closed on its line");
        return (Span){"", 0};
    }
    lexer->at = at + 1;
    return (Span){start, (size_t)(at - start)};
}

// escape ::= `\"` | `\\` | `\n` | `\t` | `\` hex-digit hex-digit
const char *lex_string(Lexer *lexer) {
    Span raw = lex_raw_string(lexer);
    if (!allows_length(lexer, raw))
        return "";
    char *string = arena_alloc(lexer->arena, raw.length + 1), *out = string;
    // The closing quote is no digit, so looking ahead stays within the source.
    for (const char *at = raw.start; at < raw.start + raw.length; out++) {
        const char *first = at++;
        if (*first != '\\') {
            *out = *first;
        } else if (hex_digit_value(at[0]) >= 0 && hex_digit_value(at[1]) >= 0) {
            *out = (char)(hex_digit_value(at[0]) * 16 + hex_digit_value(at[1]));
            at += 2;
        } else if (*at == 'n' || *at == 't') {
            *out = *at++ == 'n' ? '\n' : '\t';
        } else if (*at == '"' || *at == '\\') {
            *out = *at++;
        } else {
            lex_fail(lexer, first, "unknown escape in a string");
        }
        if (!*out)
            lex_fail(lexer, first, "a string cannot hold a zero byte");
    }
    return lex_ok(lexer) ? string : "";
}

Span lex_literal(Lexer *lexer) {
    const char *start = lex_here(lexer), *at = start;
    for (; at < lexer->end; at++) {
        bool sign = (*at == '-' || *at == '+') && (at == start || (at[-1] | ' ') == 'e');
        if (!sign && !is_word_part(*at))
            break;
    }
    lexer->at = at;
    Span literal = {start, (size_t)(at - start)};
    return allows_length(lexer, literal) ? literal : (Span){start, 0};
}

int64_t lex_count(Lexer *lexer) {
    const char *start = lex_here(lexer);
    if (!is_decimal_digit(lex_peek(lexer)))
        lex_expected(lexer, "a number");
    int64_t count = 0;
    while (lexer->at < lexer->end && is_decimal_digit(*lexer->at)) {
        if (__builtin_mul_overflow(count, 10, &count) ||
            __builtin_add_overflow(count, *lexer->at++ - '0', &count)) {
            lex_fail(lexer, start, "this number is too large");
            return 0;
        }
    }
    return count;
}

// No writer of ONNX begins a model with any of these.
bool text_is_program(const void *bytes, size_t size) {
    Diag diag = {0};
    Lexer lexer = lexer_new(NULL, &diag, "", bytes, size);
    if (lex_accept(&lexer, "#"))
        return is_name_start(lex_peek(&lexer));
    return lex_accept(&lexer, "module") || lex_accept(&lexer, "builtin.module") ||
           lex_accept(&lexer, "func.func") || lex_accept(&lexer, "\"builtin.module\"") ||
           lex_accept(&lexer, "\"func.func\"") || lex_accept(&lexer, "check.case") ||
           lex_accept(&lexer, "check.benchmark");
}
