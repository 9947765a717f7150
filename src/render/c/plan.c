#include "render/c/plan.h"

#include <inttypes.h>

static const char helpers[] = "\n"
                              "static inline int64_t plan_add(int *ok, int64_t a, int64_t b) {\n"
                              "    *ok &= b < 0 ? a >= INT64_MIN - b : a <= INT64_MAX - b;\n"
                              "    return *ok ? a + b : 0;\n"
                              "}\n"
                              "static inline int64_t plan_mul(int *ok, int64_t a, int64_t b) {\n"
                              "    *ok &= a == 1 || b == 1 || ((double)a * (double)b < 0x1p62 && "
                              "(double)a * (double)b > -0x1p62);\n"
                              "    return *ok ? a * b : 0;\n"
                              "}\n"
                              "static inline int64_t plan_div(int *ok, int64_t a, int64_t b) {\n"
                              "    return b == 0 || b == -1 ? plan_mul(ok, a, b) : a / b - (a % b "
                              "!= 0 && (a < 0) != (b < 0));\n"
                              "}\n"
                              "static inline int64_t plan_mod(int *ok, int64_t a, int64_t b) {\n"
                              "    return b == 0 ? 0 : plan_add(ok, a, plan_mul(ok, -1, "
                              "plan_mul(ok, plan_div(ok, a, b), b)));\n"
                              "}\n";

Plan plan_new(Arena *arena) {
    return (Plan){.arena = arena,
                  .numbers = {.arena = arena},
                  .constants = {.arena = arena},
                  .steps = {.arena = arena}};
}

static int new_value(Plan *plan, int64_t initial) {
    text_append(&plan->constants, plan->count % 8 ? " " : "\n        ");
    if (initial == INT64_MIN)
        text_append(&plan->constants, "INT64_MIN,");
    else
        text_printf(&plan->constants, "%" PRId64 ",", initial);
    return plan->count++;
}

static int checked(Plan *plan, const char *operation, int a, int b) {
    text_printf(&plan->steps, "    v[%d] = plan_%s(&ok, v[%d], v[%d]);\n", plan->count, operation,
                a, b);
    return new_value(plan, 0);
}

static int choose(Plan *plan, char comparison, int a, int b) {
    if (a == b)
        return a;
    text_printf(&plan->steps, "    v[%d] = v[%d] %c v[%d] ? v[%d] : v[%d];\n", plan->count, a,
                comparison, b, a, b);
    return new_value(plan, 0);
}

int plan_sum(Plan *plan, int a, int b) {
    return checked(plan, "add", a, b);
}

int plan_max(Plan *plan, int a, int b) {
    return choose(plan, '>', a, b);
}

static int compute(Plan *plan, Expr e) {
    int a = e->b ? plan_value(plan, e->a) : 0, b = e->b ? plan_value(plan, e->b) : 0;
    switch (e->kind) {
    case EXPR_CONST:
    case EXPR_INDEX: return new_value(plan, e->value);
    case EXPR_SYMBOL:
        text_printf(&plan->steps, "    v[%d] = dims[%" PRId64 "];\n", plan->count, e->value);
        return new_value(plan, 0);
    case EXPR_PRODUCT: return checked(plan, "mul", a, b);
    case EXPR_DIV: return checked(plan, "div", a, b);
    case EXPR_MOD: return checked(plan, "mod", a, b);
    case EXPR_MIN: return choose(plan, '<', a, b);
    case EXPR_MAX: return choose(plan, '>', a, b);
    case EXPR_SUM: break;
    }
    ExprTerm last = e->terms[e->term_count - 1];
    Expr rest = expr_sub(e, expr_from_term(last));
    if (!expr_equals_int(rest, 0)) {
        a = plan_value(plan, rest);
        return plan_sum(plan, a, plan_value(plan, expr_from_term(last)));
    }
    a = plan_value(plan, expr_const(e->pool, last.coefficient));
    return checked(plan, "mul", a, plan_value(plan, last.factor));
}

int plan_value(Plan *plan, Expr e) {
    int *number = table_get(&plan->numbers, &e->serial, sizeof e->serial);
    if (!number) {
        number = arena_copy(plan->arena, &(int){compute(plan, e)}, sizeof(int));
        table_put(&plan->numbers, &e->serial, sizeof e->serial, number);
    }
    return *number;
}

void plan_append(Text *text, const Plan *plan) {
    text_printf(text,
                "%s\n"
                "static int plan(const int64_t *dims, int64_t *v) {\n"
                "    static const int64_t constants[] = {%s\n"
                "    };\n"
                "    for (int i = 0; i < %d; i++)\n"
                "        v[i] = constants[i];\n"
                "    (void)dims, (void)plan_mod;\n"
                "    int ok = 1;\n"
                "%s"
                "    return ok;\n"
                "}\n",
                helpers, text_string(&plan->constants), plan->count, text_string(&plan->steps));
}
