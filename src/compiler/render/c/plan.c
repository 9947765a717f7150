#include "compiler/render/c/plan.h"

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

// The ops are data. As straight code, a few thousand of them take the C compiler many seconds.
static const char interpreter[] =
    "\n"
    "// v[to] = v[a] OPERATION v[b], or dimension number `a`. An op of zeros ends a phase.\n"
    "typedef struct PlanOp {\n"
    "    int operation, to, a, b;\n"
    "} PlanOp;\n"
    "\n"
    "static int plan_run(const PlanOp *op, const int64_t *dims, int64_t *v) {\n"
    "    int ok = 1;\n"
    "    for (; op->operation; op++) {\n"
    "        int64_t a = (op->operation == 'd' ? dims : v)[op->a], b = v[op->b];\n"
    "        switch (op->operation) {\n"
    "        case '+': a = plan_add(&ok, a, b); break;\n"
    "        case '*': a = plan_mul(&ok, a, b); break;\n"
    "        case '/': a = plan_div(&ok, a, b); break;\n"
    "        case '%': a = plan_mod(&ok, a, b); break;\n"
    "        case '<': a = a < b ? a : b; break;\n"
    "        case '>': a = a > b ? a : b; break;\n"
    "        }\n"
    "        v[op->to] = a;\n"
    "    }\n"
    "    return ok;\n"
    "}\n";

Plan plan_new(const Graph *graph) {
    Table table = {.arena = graph->arena};
    Text text = {.arena = graph->arena};
    return (Plan){.graph = graph,
                  .numbers = {table, table},
                  .constants = text,
                  .ops = {text, text},
                  .phases = text};
}

int plan_end_phase(Plan *plan) {
    if (!plan->ops[1].length)
        return 0;
    text_printf(&plan->phases, "%s\n        {0},", text_string(&plan->ops[1]));
    LIST_PUSH(plan->graph->arena, plan->phase_ends, ++plan->op_counts[1]);
    plan->ops[1] = (Text){.arena = plan->graph->arena};
    plan->numbers[1] = (Table){.arena = plan->graph->arena};
    return plan->phase_ends.count;
}

static int new_value(Plan *plan, int64_t initial, bool data_dependent) {
    text_append(&plan->constants, plan->data_dependent.count % 8 ? " " : "\n        ");
    if (initial == INT64_MIN)
        text_append(&plan->constants, "INT64_MIN,");
    else
        text_printf(&plan->constants, "%" PRId64 ",", initial);
    LIST_PUSH(plan->graph->arena, plan->data_dependent, data_dependent);
    return plan->data_dependent.count - 1;
}

// The value of one op, whose operations are those of `interpreter`.
static int computed(Plan *plan, char operation, int a, int b, bool data_dependent) {
    int key[] = {operation, a, b};
    int *number = table_get(&plan->numbers[data_dependent], key, sizeof key);
    if (!number) {
        number =
            arena_copy(plan->graph->arena, &(int){new_value(plan, 0, data_dependent)}, sizeof(int));
        table_put(&plan->numbers[data_dependent], key, sizeof key, number);
        text_printf(&plan->ops[data_dependent], "%s{'%c', %d, %d, %d},",
                    plan->op_counts[data_dependent]++ % 4 ? " " : "\n        ", operation, *number,
                    a, b);
    }
    return *number;
}

static int binary(Plan *plan, char operation, int a, int b) {
    if (a == b && (operation == '<' || operation == '>'))
        return a;
    return computed(plan, operation, a, b,
                    plan->data_dependent.items[a] || plan->data_dependent.items[b]);
}

int plan_sum(Plan *plan, int a, int b) {
    return binary(plan, '+', a, b);
}

int plan_max(Plan *plan, int a, int b) {
    return binary(plan, '>', a, b);
}

static int compute(Plan *plan, Expr e) {
    int a = e->b ? plan_value(plan, e->a) : 0, b = e->b ? plan_value(plan, e->b) : 0;
    switch (e->kind) {
    case EXPR_CONST:
    case EXPR_INDEX: return new_value(plan, e->value, false);
    case EXPR_SYMBOL:
        return computed(plan, 'd', (int)e->value, 0, graph_is_data_dependent(plan->graph, e));
    case EXPR_PRODUCT: return binary(plan, '*', a, b);
    case EXPR_DIV: return binary(plan, '/', a, b);
    case EXPR_MOD: return binary(plan, '%', a, b);
    case EXPR_MIN: return binary(plan, '<', a, b);
    case EXPR_MAX: return binary(plan, '>', a, b);
    case EXPR_SUM: break;
    }
    ExprTerm last = e->terms[e->term_count - 1];
    Expr rest = expr_sub(e, expr_from_term(last));
    if (!expr_equals_int(rest, 0)) {
        a = plan_value(plan, rest);
        return plan_sum(plan, a, plan_value(plan, expr_from_term(last)));
    }
    a = plan_value(plan, expr_const(e->pool, last.coefficient));
    return binary(plan, '*', a, plan_value(plan, last.factor));
}

int plan_value(Plan *plan, Expr e) {
    Table *numbers = &plan->numbers[graph_is_data_dependent(plan->graph, e)];
    int *number = table_get(numbers, &e->serial, sizeof e->serial);
    if (!number) {
        number = arena_copy(plan->graph->arena, &(int){compute(plan, e)}, sizeof(int));
        table_put(numbers, &e->serial, sizeof e->serial, number);
    }
    return *number;
}

void plan_append(Text *text, const Plan *plan) {
    Text starts = {.arena = plan->graph->arena};
    int first = plan->op_counts[0] + 1;
    text_printf(&starts, "0, %d", first);
    LIST_EACH (end, plan->phase_ends)
        text_printf(&starts, ", %d", first + *end);
    text_printf(text,
                "%s%s\n"
                "static int plan(int phase, const int64_t *dims, int64_t *v) {\n"
                "    static const int64_t constants[] = {%s\n"
                "    };\n"
                "    static const PlanOp ops[] = {%s\n"
                "        {0},%s\n"
                "    };\n"
                "    static const int starts[] = {%s};\n"
                "    for (int i = 0; phase == 0 && i < %d; i++)\n"
                "        v[i] = constants[i];\n"
                "    return plan_run(&ops[starts[phase]], dims, v);\n"
                "}\n",
                helpers, interpreter, text_string(&plan->constants), text_string(&plan->ops[0]),
                text_string(&plan->phases), text_string(&starts), plan->data_dependent.count);
}
