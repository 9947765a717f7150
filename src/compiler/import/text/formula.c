// Extents and indices, which are written as strings: "[batch, (i1 + 1) / 2]".
#include <inttypes.h>
#include <string.h>

#include "compiler/import/text/dialect.h"

typedef struct Formula {
    Site *site;
    Builder *b;
    const Shape *axes;
    const char *at;
    int depth;
} Formula;

static size_t word_length(const char *at) {
    size_t length = 0;
    while (is_name_start(at[length]) || (length && is_decimal_digit(at[length])))
        length++;
    return length;
}

static bool is_index_name(const char *name) {
    return name[0] == 'i' && name[1] && !name[1 + strspn(name + 1, "0123456789")];
}

static bool is_extreme_name(const char *name) {
    return strcmp(name, "min") == 0 || strcmp(name, "max") == 0;
}

// Reading.

static char next_char(Formula *f) {
    f->at += strspn(f->at, " \t\n");
    return builder_failed(f->b) ? '\0' : *f->at;
}

static bool take(Formula *f, char c) {
    bool found = next_char(f) == c;
    f->at += found;
    return found;
}

static Expr wanted(Formula *f, const char *what) {
    next_char(f);
    if (*f->at)
        build_fail(f->b, "expected %s in the formula, before \"%.20s\"", what, f->at);
    build_fail(f->b, "expected %s at the end of the formula", what);
    return build_extent(f->b, 1);
}

static void require(Formula *f, char c) {
    if (!take(f, c))
        wanted(f, (char[]){'\'', c, '\'', '\0'});
}

static Expr dimension(Formula *f, const char *name) {
    Expr extent = table_get_string(&f->site->t->dimensions, name);
    if (!extent)
        build_fail(f->b,
                   "uses the dimension '%s', which no argument of the entry has, and which is not "
                   "defined here",
                   name);
    return extent ? extent : build_extent(f->b, 1);
}

// number ::= digits
static Expr read_number(Formula *f, int sign) {
    int64_t value = 0;
    for (; is_decimal_digit(*f->at); f->at++)
        if (__builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, sign * (*f->at - '0'), &value))
            return wanted(f, "a number of at most 64 bits");
    return build_extent(f->b, value);
}

// quoted ::= `'` (any byte but a quote | `''`)* `'`
static Expr read_quoted(Formula *f) {
    Text name = {.arena = f->b->graph->arena};
    for (; *f->at && (*f->at != '\'' || f->at[1] == '\''); f->at += *f->at == '\'' ? 2 : 1)
        text_append_bytes(&name, f->at, 1);
    require(f, '\'');
    return dimension(f, text_string(&name));
}

static Expr read_sum(Formula *f);

// word ::= (`min` | `max`) `(` sum `,` sum `)` | `i` digits | a dimension's name
static Expr read_word(Formula *f) {
    size_t length = word_length(f->at);
    const char *name = memcpy(arena_alloc(f->b->graph->arena, length + 1), f->at, length);
    f->at += length;
    if (is_extreme_name(name)) {
        require(f, '(');
        Expr x = read_sum(f);
        require(f, ',');
        Expr y = read_sum(f);
        require(f, ')');
        return name[1] == 'i' ? expr_min(x, y) : expr_max(x, y);
    }
    if (!is_index_name(name))
        return dimension(f, name);
    int axis = length == 2 ? name[1] - '0' : (name[1] - '0') * 10 + (name[2] - '0');
    if (length <= 3 && f->axes && axis < f->axes->rank)
        return expr_index(axis, f->axes->at[axis]);
    build_fail(f->b, f->axes ? "uses %s, but its result has no such axis" : "cannot use %s here",
               name);
    return build_extent(f->b, 1);
}

// factor ::= number | quoted | word | `-` factor | `(` sum `)`
static Expr read_factor(Formula *f) {
    if (++f->depth > MAX_TEXT_NESTING)
        diag_fail(f->b->diag, EAVES_ERROR_UNSUPPORTED,
                  "has a formula that nests deeper than the limit of %d", MAX_TEXT_NESTING);
    Expr e;
    if (is_decimal_digit(next_char(f))) {
        e = read_number(f, 1);
    } else if (is_name_start(next_char(f))) {
        e = read_word(f);
    } else if (take(f, '\'')) {
        e = read_quoted(f);
    } else if (take(f, '-')) {
        e = is_decimal_digit(*f->at) ? read_number(f, -1) : expr_mul_int(read_factor(f), -1);
    } else if (take(f, '(')) {
        e = read_sum(f);
        require(f, ')');
    } else {
        e = wanted(f, "a number, a name or '('");
    }
    f->depth--;
    return e;
}

// term ::= factor ((`*` | `/` | `%`) factor)*
static Expr read_term(Formula *f) {
    Expr e = read_factor(f);
    for (char sign; take(f, sign = '*') || take(f, sign = '/') || take(f, sign = '%');) {
        // A dimension that is bound to 0 may divide, as it may at a run.
        bool literal = is_decimal_digit(next_char(f));
        Expr other = read_factor(f);
        if (sign != '*' && literal && expr_equals_int(other, 0))
            build_fail(f->b, "has a formula that divides by zero");
        e = sign == '*' ? expr_mul(e, other) : (sign == '/' ? expr_div : expr_mod)(e, other);
    }
    return e;
}

// sum ::= term ((`+` | `-`) term)*
static Expr read_sum(Formula *f) {
    Expr e = read_term(f);
    for (char sign; take(f, sign = '+') || take(f, sign = '-');)
        e = (sign == '+' ? expr_add : expr_sub)(e, read_term(f));
    return e;
}

static void finish(Formula *f, const Attribute *attribute, bool failed_before) {
    if (next_char(f))
        wanted(f, "an operator");
    if (f->b->graph->pool->overflowed)
        diag_fail(f->b->diag, EAVES_ERROR_UNSUPPORTED,
                  "has a formula that is too large, or too complex, to represent");
    if (!failed_before && builder_failed(f->b))
        f->site->blamed = attribute->at;
}

Expr site_formula(Site *site, const Attribute *attribute, const Shape *axes) {
    bool failed_before = builder_failed(site->b);
    Formula f = {site, site->b, axes, attribute->string, 0};
    Expr e = read_sum(&f);
    finish(&f, attribute, failed_before);
    return e;
}

// formulas ::= `[` ((sum | `?`) (`,` (sum | `?`))*)? `]`
Shape site_formulas(Site *site, const Attribute *attribute, const Shape *axes, bool holes) {
    bool failed_before = builder_failed(site->b);
    Formula f = {site, site->b, axes, attribute->string, 0};
    Shape list = {0};
    require(&f, '[');
    if (next_char(&f) != ']') {
        do
            if (builder_allows_rank(site->b, list.rank + 1))
                list.at[list.rank++] = holes && take(&f, '?') ? NULL : read_sum(&f);
        while (take(&f, ','));
    }
    require(&f, ']');
    finish(&f, attribute, failed_before);
    return list;
}

// Printing.

static void print_dimension(Text *text, const char *name) {
    bool plain =
        *name && !name[word_length(name)] && !is_index_name(name) && !is_extreme_name(name);
    text_append(text, plain ? "" : "'");
    for (const char *at = name; *at; at++)
        text_append_bytes(text, *at == '\'' ? "''" : at, *at == '\'' ? 2 : 1);
    text_append(text, plain ? "" : "'");
}

static void print_enclosed(Text *text, Expr e, bool product_is_bare) {
    bool enclosed = e->kind == EXPR_SUM || e->kind == EXPR_DIV || e->kind == EXPR_MOD ||
                    (e->kind == EXPR_PRODUCT && !product_is_bare);
    text_append(text, enclosed ? "(" : "");
    formula_print(text, e);
    text_append(text, enclosed ? ")" : "");
}

// Prints the sign that joins `number` to what is before it, and gives what is left to print.
static int64_t print_sign(Text *text, int64_t number) {
    bool subtracts = number < 0 && number != INT64_MIN;
    text_append(text, subtracts ? " - " : " + ");
    return subtracts ? -number : number;
}

static void print_terms(Text *text, Expr sum) {
    for (int i = 0; i < sum->term_count; i++) {
        ExprTerm term = sum->terms[i];
        int64_t coefficient = i ? print_sign(text, term.coefficient) : term.coefficient;
        if (coefficient == 1) {
            formula_print(text, term.factor);
            continue;
        }
        text_printf(text, "%" PRId64 " * ", coefficient);
        print_enclosed(text, term.factor, true);
    }
    if (sum->value)
        text_printf(text, "%" PRId64, print_sign(text, sum->value));
}

// Unlike expr_print, this gives text that can be read back whatever the dimensions are called.
void formula_print(Text *text, Expr e) {
    switch (e->kind) {
    case EXPR_CONST:
    case EXPR_INDEX: expr_print(text, e); break;
    case EXPR_SYMBOL: print_dimension(text, e->name); break;
    case EXPR_SUM: print_terms(text, e); break;
    case EXPR_PRODUCT:
    case EXPR_DIV:
    case EXPR_MOD:
        print_enclosed(text, e->a, true);
        text_printf(text, " %c ", e->kind == EXPR_PRODUCT ? '*' : e->kind == EXPR_DIV ? '/' : '%');
        print_enclosed(text, e->b, false);
        break;
    case EXPR_MIN:
    case EXPR_MAX:
        for (int side = 0; side < 2; side++) {
            text_append(text, side ? ", " : e->kind == EXPR_MIN ? "min(" : "max(");
            formula_print(text, side ? e->b : e->a);
        }
        text_append(text, ")");
        break;
    }
}
