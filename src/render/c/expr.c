// Integer expressions inside kernels.
#include "render/c/internal.h"

#include <inttypes.h>

static void append(Text *text, const Function *function, Expr e);

static void append_int(Text *text, int64_t value) {
    if (value == INT64_MIN)
        text_append(text, "INT64_MIN");
    else
        text_printf(text, "%" PRId64, value);
}

static bool is_plain_division(Expr e) {
    return (e->kind == EXPR_DIV || e->kind == EXPR_MOD) && e->a->low >= 0 && e->b->low > 0;
}

static void append_operand(Text *text, const Function *function, Expr e) {
    bool bare = e->kind != EXPR_SUM && e->kind != EXPR_PRODUCT && !is_plain_division(e);
    text_append(text, bare ? "" : "(");
    append(text, function, e);
    text_append(text, bare ? "" : ")");
}

static void append_sum(Text *text, const Function *function, Expr e) {
    for (int i = 0; i <= e->term_count; i++) {
        int64_t scale = i < e->term_count ? e->terms[i].coefficient : e->value;
        if (scale == 0)
            continue;
        bool subtracts = scale < 0 && scale != INT64_MIN;
        text_append(text, subtracts ? (i ? " - " : "-") : (i ? " + " : ""));
        scale = subtracts ? -scale : scale;
        if (scale != 1 || i == e->term_count)
            append_int(text, scale);
        if (i < e->term_count) {
            text_append(text, scale != 1 ? " * " : "");
            append_operand(text, function, e->terms[i].factor);
        }
    }
}

static void append(Text *text, const Function *function, Expr e) {
    static const char *const calls[] = {[EXPR_DIV] = "index_div",
                                        [EXPR_MOD] = "index_mod",
                                        [EXPR_MIN] = "index_min",
                                        [EXPR_MAX] = "index_max"};
    if (e->kind == EXPR_CONST) {
        append_int(text, e->value);
    } else if (e->kind == EXPR_SYMBOL) {
        text_printf(text, "dim%" PRId64, e->value);
    } else if (e->kind == EXPR_INDEX) {
        text_append(text, function->variable_names.items[e->value]);
    } else if (e->kind == EXPR_SUM) {
        append_sum(text, function, e);
    } else if (e->kind == EXPR_PRODUCT || is_plain_division(e)) {
        append_operand(text, function, e->a);
        text_append(text, e->kind == EXPR_PRODUCT ? " * " : e->kind == EXPR_DIV ? " / " : " % ");
        append_operand(text, function, e->b);
    } else {
        text_printf(text, "%s(", calls[e->kind]);
        append(text, function, e->a);
        text_append(text, ", ");
        append(text, function, e->b);
        text_append(text, ")");
    }
}

const char *c_expr(const Function *function, Expr e) {
    Text text = {.arena = e->pool->arena};
    append(&text, function, e);
    return text_string(&text);
}
