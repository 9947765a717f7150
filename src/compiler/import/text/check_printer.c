// Cases and benchmarks, in the form that check.c reads.
#include <inttypes.h>
#include <string.h>

#include "compiler/import/text/check.h"
#include "compiler/import/text/text.h"

static bool is_bare(const char *name) {
    bool bare = is_name_start(*name);
    for (; bare && *name; name++)
        bare = is_name_start(*name) || is_decimal_digit(*name) || *name == '.' || *name == '$';
    return bare;
}

void text_print_string(Text *text, const char *string) {
    text_append(text, "\"");
    for (const char *at = string; *at; at++) {
        if (*at < ' ' || *at > '~' || *at == '"' || *at == '\\')
            text_printf(text, "\\%02X", (unsigned char)*at);
        else
            text_append_bytes(text, at, 1);
    }
    text_append(text, "\"");
}

void text_print_name(Text *text, const char *before, const char *name) {
    text_append(text, before);
    (is_bare(name) ? text_append : text_print_string)(text, name);
}

static void print_parameter(Text *text, const Parameter *parameter) {
    text_printf(text, "    %%%s = check.param.", parameter->value);
    switch (parameter->kind) {
    case PARAMETER_CHOICE:
        for (int i = 0; i < parameter->count; i++)
            text_printf(text, "%s%" PRId64, i ? ", " : "choice values([", parameter->choices[i]);
        text_append(text, "])");
        break;
    case PARAMETER_RANGE:
        text_printf(text, "range %s bounds(%" PRId64 " to %" PRId64 ")",
                    parameter->step ? "linear" : "po2", parameter->first,
                    parameter_value(parameter, parameter->count - 1));
        if (parameter->step)
            text_printf(text, " step(%" PRId64 ")", parameter->step);
        break;
    case PARAMETER_SEED:
        text_printf(text, "seed base(%" PRId64 ") count(%d)", parameter->first, parameter->count);
        break;
    }
    if (strcmp(parameter->name, parameter->value) != 0) {
        text_append(text, " name(");
        text_print_string(text, parameter->name);
        text_append(text, ")");
    }
    text_printf(text, " : %s\n", parameter->type);
}

static void print_type(Text *text, const Case *shown, int tensor) {
    const CaseType *type = &shown->tensors.items[tensor].type;
    text_append(text, "tensor<");
    for (const CaseInteger *extent = type->dims; extent < type->dims + type->rank; extent++) {
        if (extent->parameter != LITERAL)
            text_printf(text, "[%%%s]x", shown->parameters.items[extent->parameter].value);
        else if (extent->literal == DYNAMIC)
            text_append(text, "?x");
        else
            text_printf(text, "%" PRId64 "x", extent->literal);
    }
    text_append(text, case_elements_text(text->arena, type->dtype));
}

static const char *operand_name(const Case *shown, const Action *action, int position) {
    return shown->tensors.items[action->operands.items[position]].name;
}

static void print_call(Text *text, const Case *shown, const Action *action) {
    if (action->kind == ACTION_ORACLE)
        text_append(text, "<reference> callee(");
    text_print_name(text, action->kind == ACTION_ORACLE ? "@" : " @", action->target);
    text_append(text, action->kind == ACTION_ORACLE ? ") inputs(" : "(");
    for (int i = 0; i < action->operands.count; i++)
        text_printf(text, "%s%%%s", i ? ", " : "", operand_name(shown, action, i));
    text_append(text, ") : (");
    for (int i = 0; i < action->operands.count; i++) {
        text_append(text, i ? ", " : "");
        print_type(text, shown, action->operands.items[i]);
    }
    text_append(text, action->result_count == 1 ? ") -> " : ") -> (");
    for (int i = 0; i < action->result_count; i++) {
        text_append(text, i ? ", " : "");
        print_type(text, shown, action->first_result + i);
    }
    text_append(text, action->result_count == 1 ? "" : ")");
}

// The tensors of `%x:2` are called "x#0" and "x#1".
static void print_results(Text *text, const CaseTensor *results, int count) {
    for (int i = 0, group = 1; i < count; i += group) {
        const char *name = results[i].name;
        size_t length = strcspn(name, "#");
        for (group = 1; name[length] && i + group < count; group++)
            if (strncmp(results[i + group].name, name, length + 1) != 0)
                break;
        text_printf(text, "%s%%%.*s", i ? ", " : "", (int)length, name);
        if (group > 1)
            text_printf(text, ":%d", group);
    }
    text_append(text, count ? " = " : "");
}

static void print_action(Text *text, const Case *shown, const Action *action) {
    const char *first = action->numbers[0].text, *second = action->numbers[1].text;
    if (action->result_count)
        print_results(text, shown->tensors.items + action->first_result, action->result_count);
    text_append(text, action_name(action->kind));
    switch (action->kind) {
    case ACTION_FILL: text_printf(text, " value(%s)", first); break;
    case ACTION_IOTA: text_printf(text, " offset(%s) step(%s)", first, second); break;
    case ACTION_UNIFORM:
        if (action->seed.parameter == LITERAL)
            text_printf(text, " seed(%" PRId64, action->seed.literal);
        else
            text_printf(text, " seed(%%%s", shown->parameters.items[action->seed.parameter].value);
        text_printf(text, ") range(%s to %s)", first, second);
        break;
    case ACTION_READ:
        text_append(text, " path(");
        text_print_string(text, action->target);
        text_append(text, ")");
        break;
    case ACTION_CALL:
    case ACTION_ORACLE: print_call(text, shown, action); return;
    case ACTION_BITWISE:
    case ACTION_CLOSE:
        text_printf(text, " actual(%%%s) expected(%%%s)", operand_name(shown, action, 0),
                    operand_name(shown, action, 1));
        if (action->kind == ACTION_CLOSE)
            text_printf(text, " atol(%s) rtol(%s)", first, second);
        break;
    case ACTION_KIND_COUNT: break;
    }
    text_append(text, " : ");
    print_type(text, shown, action->result_count ? action->first_result : *action->operands.items);
}

static void print_case(Text *text, const Case *shown) {
    text_print_name(text, "  check.case @", shown->name);
    text_append(text, " {\n");
    LIST_EACH (device, shown->devices) {
        text_append(text, "    check.requires<device> {name = ");
        text_print_string(text, *device);
        text_append(text, "}\n");
    }
    LIST_EACH (parameter, shown->parameters)
        print_parameter(text, parameter);
    LIST_EACH (action, shown->actions) {
        text_append(text, "    ");
        print_action(text, shown, action);
        text_append(text, "\n");
    }
    text_append(text, "    check.return\n  }\n");
}

void text_print_workloads(Text *text, const Workloads *workloads) {
    LIST_EACH (shown, workloads->cases)
        print_case(text, *shown);
    LIST_EACH (benchmark, workloads->benchmarks) {
        text_print_name(text, "  check.benchmark<@", benchmark->case_name);
        text_print_name(text, "> @", benchmark->name);
        LIST_EACH (assignment, benchmark->assignments) {
            text_print_name(text, assignment == benchmark->assignments.items ? " {" : ", ",
                            assignment->name);
            text_printf(text, " = %" PRId64, assignment->value);
        }
        text_append(text, benchmark->assignments.count ? "}\n" : "\n");
    }
}
