#include "expr/internal.h"

#include <inttypes.h>

static void print_operand(Text *text, Expr e) {
    bool bare = e->kind != EXPR_SUM && e->kind != EXPR_PRODUCT && e->kind != EXPR_DIV &&
                e->kind != EXPR_MOD;
    text_append(text, bare ? "" : "(");
    expr_print(text, e);
    text_append(text, bare ? "" : ")");
}

static void print_factor(Text *text, Expr e) {
    if (e->kind == EXPR_PRODUCT)
        expr_print(text, e);
    else
        print_operand(text, e);
}

static uint64_t magnitude(int64_t value) {
    return value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
}

static void print_sum(Text *text, Expr e) {
    for (int i = 0; i < e->term_count; i++) {
        ExprTerm term = e->terms[i];
        if (term.coefficient < 0)
            text_append(text, i ? " - " : "-");
        else
            text_append(text, i ? " + " : "");
        if (magnitude(term.coefficient) != 1)
            text_printf(text, "%" PRIu64 " * ", magnitude(term.coefficient));
        if (term.coefficient == 1)
            expr_print(text, term.factor);
        else
            print_factor(text, term.factor);
    }
    if (e->value)
        text_printf(text, " %c %" PRIu64, e->value < 0 ? '-' : '+', magnitude(e->value));
}

void expr_print(Text *text, Expr e) {
    switch (e->kind) {
    case EXPR_CONST: text_printf(text, "%" PRId64, e->value); break;
    case EXPR_SYMBOL: text_append(text, e->name); break;
    case EXPR_INDEX: text_printf(text, "i%" PRId64, e->value); break;
    case EXPR_SUM: print_sum(text, e); break;
    case EXPR_PRODUCT:
        print_factor(text, e->a);
        text_append(text, " * ");
        print_operand(text, e->b);
        break;
    case EXPR_DIV:
    case EXPR_MOD:
        print_operand(text, e->a);
        text_append(text, e->kind == EXPR_DIV ? " / " : " % ");
        print_operand(text, e->b);
        break;
    case EXPR_MIN:
    case EXPR_MAX:
        text_append(text, e->kind == EXPR_MIN ? "min(" : "max(");
        expr_print(text, e->a);
        text_append(text, ", ");
        expr_print(text, e->b);
        text_append(text, ")");
        break;
    }
}

const char *expr_string(Expr e) {
    Text text = {.arena = e->pool->arena};
    expr_print(&text, e);
    return text_string(&text);
}
