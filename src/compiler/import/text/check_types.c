// The numbers and types of the `check` dialect, whose extents may be parameters.
#include <errno.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/import/text/check.h"

int64_t parameter_value(const Parameter *parameter, int position) {
    if (parameter->choices)
        return parameter->choices[position];
    uint64_t first = (uint64_t)parameter->first;
    return (int64_t)(parameter->step ? first + (uint64_t)parameter->step * (uint64_t)position
                                     : first << position);
}

const char *action_name(ActionKind kind) {
#define ACTION_NAME(id, name) [id] = (name),
    static const char *const names[] = {ACTION_KINDS(ACTION_NAME)};
#undef ACTION_NAME
    return names[kind];
}

// number ::= `-`? (digits | float | `inf`) | `nan` | `true` | `false`
CaseNumber parse_case_number(Lexer *lexer) {
    Span literal = lex_literal(lexer);
    CaseNumber number = {
        .text = arena_format(lexer->arena, "%.*s", (int)literal.length, literal.start)};
    if (!literal.length) {
        lex_expected(lexer, "a number");
        return number;
    }
    bool truth = strcmp(number.text, "true") == 0;
    const char *digits = truth ? "1" : strcmp(number.text, "false") == 0 ? "0" : number.text;
    char *end;
    errno = 0;
    number.integer = strtoll(digits, &end, 10);
    number.whole = !*end && !errno;
    // For this locale, glibc allocates nothing and cannot fail.
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    errno = 0;
    number.real = strtod_l(digits, &end, plain);
    bool overflows = errno && isinf(number.real);
    freelocale(plain);
    if (*end || overflows || strpbrk(digits, "xX"))
        lex_fail(lexer, literal.start, "'%.40s' is not a decimal number in range", number.text);
    return number;
}

int64_t parse_case_integer(Lexer *lexer) {
    const char *at = lex_here(lexer);
    CaseNumber number = parse_case_number(lexer);
    if (!number.whole)
        lex_fail(lexer, at, "'%.40s' is not an integer of at most 64 bits", number.text);
    return lex_ok(lexer) ? number.integer : 0;
}

const CaseName *parse_case_use(CaseReader *r, bool parameter) {
    static const CaseName nothing = {0};
    const char *at = lex_here(r->lexer);
    const char *name = lex_name(r->lexer, '%', "a %value");
    const CaseName *found = table_get_string(&r->names, name);
    if (!found)
        lex_fail(r->lexer, at, "use of the undefined value %%%s", name);
    else if (found->parameter != parameter)
        lex_fail(r->lexer, at, "%%%s is not a %s", name, parameter ? "parameter" : "tensor");
    return found && lex_ok(r->lexer) ? found : &nothing;
}

// extent ::= digits | `?` | `[` `%` name `]`
static CaseInteger parse_extent(CaseReader *r) {
    Lexer *lexer = r->lexer;
    if (lex_accept(lexer, "?"))
        return (CaseInteger){LITERAL, DYNAMIC};
    if (!lex_accept(lexer, "["))
        return (CaseInteger){LITERAL, lex_count(lexer)};
    const char *at = lex_here(lexer);
    int index = parse_case_use(r, true)->first;
    lex_expect(lexer, "]");
    if (!lex_ok(lexer))
        return (CaseInteger){LITERAL, 0};
    const Parameter *parameter = &r->made->parameters.items[index];
    if (r->least[index] < 0)
        lex_fail(lexer, at, "%%%s cannot be an extent, since it takes the value %" PRId64,
                 parameter->value, r->least[index]);
    return (CaseInteger){index, 0};
}

const char *case_elements_text(Arena *arena, DType dtype) {
    return tensor_type_string(arena, &(TensorType){.dtype = dtype}) + strlen("tensor<");
}

static DType parse_elements(Lexer *lexer) {
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (lex_accept(lexer, case_elements_text(lexer->arena, dtype)))
            return dtype;
    lex_expected(lexer, "an extent or an element type");
    return DTYPE_F32;
}

// case-type ::= `tensor` `<` (extent `x`)* element-type `>`
CaseType parse_case_type(CaseReader *r) {
    Lexer *lexer = r->lexer;
    CaseType type = {0};
    if (!lex_accept(lexer, "tensor"))
        lex_expected(lexer, "a tensor type");
    lex_expect(lexer, "<");
    for (char c; (c = lex_peek(lexer)) == '?' || c == '[' || is_decimal_digit(c);) {
        if (type.rank == EAVES_MAX_RANK) {
            lex_refuse(lexer, lexer->at, "a case's tensor may have at most %d axes", type.rank);
            break;
        }
        type.dims[type.rank++] = parse_extent(r);
        if (lex_peek(lexer) == 'x')
            lexer->at++;
        else
            lex_expected(lexer, "'x' after an extent");
    }
    type.dtype = parse_elements(lexer);
    return type;
}

TensorType case_type_erase(const CaseType *type) {
    TensorType erased = {.dtype = type->dtype, .rank = type->rank};
    for (int d = 0; d < type->rank; d++)
        erased.dims[d] = type->dims[d].parameter == LITERAL ? type->dims[d].literal : DYNAMIC;
    return erased;
}

bool case_type_fits(const CaseType *type, const TensorType *other) {
    TensorType own = case_type_erase(type);
    bool fits = own.dtype == other->dtype && own.rank == other->rank;
    for (int d = 0; fits && d < own.rank; d++)
        fits = own.dims[d] == other->dims[d] || own.dims[d] == DYNAMIC || other->dims[d] == DYNAMIC;
    return fits;
}
