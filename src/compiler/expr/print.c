#include "compiler/expr/internal.h"

#include <inttypes.h>

typedef struct Names {
    const char *const *of_index;
    int count;
    bool quotes; // around the names of symbols that are not printable ASCII
} Names;

static void print(Text *text, Expr e, Names names);

static void print_operand(Text *text, Expr e, Names names) {
    bool bare = e->kind != EXPR_SUM && e->kind != EXPR_PRODUCT && e->kind != EXPR_DIV &&
                e->kind != EXPR_MOD;
    text_append(text, bare ? "" : "(");
    print(text, e, names);
    text_append(text, bare ? "" : ")");
}

static void print_factor(Text *text, Expr e, Names names) {
    if (e->kind == EXPR_PRODUCT)
        print(text, e, names);
    else
        print_operand(text, e, names);
}

static uint64_t magnitude(int64_t value) {
    return value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
}

static void print_sum(Text *text, Expr e, Names names) {
    for (int i = 0; i < e->term_count; i++) {
        ExprTerm term = e->terms[i];
        if (term.coefficient < 0)
            text_append(text, i ? " - " : "-");
        else
            text_append(text, i ? " + " : "");
        if (magnitude(term.coefficient) != 1)
            text_printf(text, "%" PRIu64 " * ", magnitude(term.coefficient));
        if (term.coefficient == 1)
            print(text, term.factor, names);
        else
            print_factor(text, term.factor, names);
    }
    if (e->value)
        text_printf(text, " %c %" PRIu64, e->value < 0 ? '-' : '+', magnitude(e->value));
}

static bool is_plain(const char *name) {
    while (*name >= ' ' && *name <= '~')
        name++;
    return !*name;
}

static void print(Text *text, Expr e, Names names) {
    switch (e->kind) {
    case EXPR_CONST: text_printf(text, "%" PRId64, e->value); break;
    case EXPR_SYMBOL:
        (names.quotes && !is_plain(e->name) ? text_append_literal : text_append)(text, e->name);
        break;
    case EXPR_INDEX:
        if (names.of_index && e->value < names.count && names.of_index[e->value])
            text_append(text, names.of_index[e->value]);
        else
            text_printf(text, "i%" PRId64, e->value);
        break;
    case EXPR_SUM: print_sum(text, e, names); break;
    case EXPR_PRODUCT:
        print_factor(text, e->a, names);
        text_append(text, " * ");
        print_operand(text, e->b, names);
        break;
    case EXPR_DIV:
    case EXPR_MOD:
        print_operand(text, e->a, names);
        text_append(text, e->kind == EXPR_DIV ? " / " : " % ");
        print_operand(text, e->b, names);
        break;
    case EXPR_MIN:
    case EXPR_MAX:
        text_append(text, e->kind == EXPR_MIN ? "min(" : "max(");
        print(text, e->a, names);
        text_append(text, ", ");
        print(text, e->b, names);
        text_append(text, ")");
        break;
    }
}

void expr_print_named(Text *text, Expr e, const char *const *index_names, int name_count) {
    print(text, e, (Names){index_names, name_count, true});
}

void expr_print(Text *text, Expr e) {
    print(text, e, (Names){0});
}

const char *expr_string(Expr e) {
    Text text = {.arena = e->pool->arena};
    expr_print(&text, e);
    return text_string(&text);
}

const char *expr_shown(Expr e) {
    Text text = {.arena = e->pool->arena};
    expr_print_named(&text, e, NULL, 0);
    return text_string(&text);
}
