// Checks and control nodes. The graph's variables become the operands and results of the operations
// that open and end blocks, from which the builder makes the same variables again.
#include <string.h>

#include "compiler/import/text/printer.h"

void printer_survey_control(Printer *p) {
    const Graph *graph = p->graph;
    Arena *arena = p->text->arena;
    const Outline *outline = &p->outline;
    p->outline = graph_outline(graph, arena);
    p->variable_numbers = ARENA_NEW(arena, int, graph->variables.count);
    p->settings = ARENA_NEW(arena, int, graph->symbols.count);
    LIST_EACH (node, outline->controls)
        if ((*node)->control->symbol)
            p->settings[(*node)->control->symbol->value]++;

    LIST_EACH (output, graph->outputs)
        p->entries[output->node->id].hoisted =
            outline->opener[outline->basic_block[output->node->id]] >= 0;
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *user = graph->nodes.items[id];
        for (int i = 0; i < user->operand_count; i++) {
            int operand = user->operands[i]->id,
                opener = outline->opener[outline->basic_block[operand]];
            p->entries[operand].hoisted |=
                p->entries[id].hoisted ||
                (opener >= 0 && outline->basic_block[id] > outline->partner[opener]);
        }
    }
}

// Checks.

static void print_check(Printer *p, const Check *check) {
    printer_begin(p, "check", 0, 0, NULL);
    printer_formula(p, "left", check->left);
    printer_string(p, "relation", check->equal ? "==" : "<=");
    printer_formula(p, "right", check->right);
    // The builder ends a message with the fact itself, and will do so again.
    Arena *arena = p->text->arena;
    const char *fact =
        strstr(check->message, arena_format(arena, ": %s must ", expr_string(check->left)));
    int length = (int)(fact ? (size_t)(fact - check->message) : strlen(check->message));
    printer_string(p, "message", arena_format(arena, "%.*s", length, check->message));
    printer_end(p, 0, NULL, 0, NULL, check->origin);
}

// Whether the check is the builder's own, that a value which this loop stacks keeps its shape.
static bool guards_stack(const Control *opener, const Check *check) {
    LIST_EACH (stack, opener->variables)
        for (int d = 0; d < (*stack)->shape.rank; d++)
            if ((*stack)->varying_axes >> d & 1 && (expr_uses(check->left, (*stack)->shape.at[d]) ||
                                                    expr_uses(check->right, (*stack)->shape.at[d])))
                return true;
    return false;
}

void printer_checks(Printer *p, int basic_block) {
    const Outline *outline = &p->outline;
    int opener = outline->opener[basic_block];
    int end = basic_block < outline->controls.count
                  ? outline->controls.items[basic_block]->control->first_check
                  : p->graph->checks.count;
    for (; p->check_count < end; p->check_count++) {
        const Check *check = &p->graph->checks.items[p->check_count];
        if (opener < 0 || !guards_stack(outline->controls.items[opener]->control, check))
            print_check(p, check);
    }
}

// Control nodes.

// `axis` is -1 for the value of a scalar.
static void print_extent(Printer *p, Node *x, int axis, Expr symbol, const char *origin) {
    printer_begin(p, "extent", 0, 1, &x);
    if (axis >= 0)
        printer_integer(p, "axis", axis);
    printer_string(p, "name", symbol->name);
    printer_end(p, 1, &x, 0, NULL, origin);
}

// Gives names to the extents that only these results have.
static void name_extents(Printer *p, int count, Node *const *results, const char *origin) {
    bool counted = false;
    for (int i = 0; i < count; i++) {
        const Variable *variable = results[i]->variable;
        for (int d = 0; d < variable->shape.rank; d++) {
            bool counts = !counted && variable->shape.at[d] == variable->counter;
            counted |= counts;
            if (counts || variable->varying_axes >> d & 1)
                print_extent(p, results[i], d, variable->shape.at[d], origin);
        }
    }
}

// An operation that opens or ends a block, and takes the pending condition and assignment.
static void print_bracket(Printer *p, const Node *node) {
    Arena *arena = p->text->arena;
    const Control *control = node->control;
    int assigned = p->assignment ? p->assignment->operand_count : 0, count = 0;
    Node **operands = ARENA_NEW(arena, Node *, assigned + 1);
    Node **results = ARENA_NEW(arena, Node *, assigned);
    if (p->go_on)
        operands[count++] = p->go_on;
    for (int i = 0; i < assigned; i++) {
        const Variable *variable = p->assignment->control->variables.items[i];
        Node result = {.kind = NODE_VARIABLE,
                       .dtype = variable->dtype,
                       .shape = variable->shape,
                       .variable = variable};
        results[i] = arena_copy(arena, &result, sizeof result);
        operands[count++] = p->assignment->operands[i];
    }
    int result_count = control->kind == CONTROL_ELSE ? 0 : assigned, first = p->value_count;

    p->depth -= control->kind == CONTROL_ELSE || control->kind == CONTROL_END;
    printer_begin(p, control_name(control->kind), result_count, count, operands);
    if (control->kind == CONTROL_IF)
        printer_formula(p, "condition", control->condition);
    if (control->kind == CONTROL_LOOP) {
        printer_string(p, "counter", control->symbol->name);
        if (control->trips)
            printer_formula(p, "trips", control->trips);
        if (p->go_on)
            printer_key(p, "conditional");
    }
    printer_end(p, count, operands, result_count, results, node->origin);
    p->depth += control->kind != CONTROL_END;

    for (int i = 0; i < result_count; i++)
        p->variable_numbers[results[i]->variable->number] = first + i;
    name_extents(p, result_count, results, node->origin);
    p->go_on = NULL;
    p->assignment = NULL;
}

void printer_control(Printer *p, const Node *node) {
    const Control *control = node->control;
    switch (control->kind) {
    case CONTROL_EXTENT:
        // Only a loop's condition is set twice: before the loop, and after each iteration.
        if (p->settings[control->symbol->value] > 1)
            p->go_on = node->operands[0];
        else
            print_extent(p, node->operands[0], -1, control->symbol, node->origin);
        break;
    case CONTROL_ASSIGN: p->assignment = node; break;
    case CONTROL_IF:
    case CONTROL_ELSE:
    case CONTROL_LOOP:
    case CONTROL_END: print_bracket(p, node); break;
    }
    printer_checks(p, p->outline.basic_block[node->id] + 1);
}
