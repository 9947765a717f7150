#include "compiler/import/onnx/importer.h"

// A model whose needs are all that is wrong with it fails with EAVES_ERROR_ARGUMENT.
static int gravity(eaves_status status) {
    return status == EAVES_OK                  ? 0
           : status == EAVES_ERROR_ARGUMENT    ? 1
           : status == EAVES_ERROR_UNSUPPORTED ? 2
           : status == EAVES_ERROR_IO          ? 3
                                               : 4;
}

bool problem_take(Importer *importer, const char *node, const char *op) {
    Diag *diag = importer->builder.diag;
    ExprPool *pool = importer->builder.graph->pool;
    if (pool->overflowed)
        diag_fail(diag, EAVES_ERROR_UNSUPPORTED, "a shape or an index is too large or too complex");
    pool->overflowed = false;
    if (!diag_failed(diag))
        return false;
    // Folding blames the arguments for an index out of range, but here those are the model's own.
    bool folding = diag->status == EAVES_ERROR_ARGUMENT && !importer->asking;
    eaves_status status = folding ? EAVES_ERROR_MODEL : diag->status;
    importer->status = gravity(status) > gravity(importer->status) ? status : importer->status;
    importer->asking = false;
    if (!importer->model->problems.count)
        importer->choices_to_blame = importer->builder.assumptions->choices.count;
    const char *reason = arena_format(importer->arena, "%s", diag_message(diag));
    LIST_PUSH(importer->arena, importer->model->problems, (OnnxProblem){node, op, reason});
    diag_clear(diag);
    return true;
}

void problem_add(Importer *importer, eaves_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    diag_vfail(importer->builder.diag, status, format, values);
    va_end(values);
    problem_take(importer, "", "");
}

typedef struct Group {
    const OnnxProblem *first;
    int count;
    Text nodes;
} Group;

bool problems_report(Importer *importer) {
    Arena *arena = importer->arena;
    if (!importer->model->problems.count)
        return true;

    Table by_text = {.arena = arena};
    LIST(Group *) groups = {0};
    LIST_EACH (problem, importer->model->problems) {
        const char *key = arena_format(arena, "%s\n%s", problem->op, problem->reason);
        Group *group = table_get_string(&by_text, key);
        if (!group) {
            group = ARENA_NEW(arena, Group, 1);
            *group = (Group){.first = problem, .nodes = {.arena = arena}};
            table_put_string(&by_text, key, group);
            LIST_PUSH(arena, groups, group);
        }
        text_printf(&group->nodes, "%s'%s'", group->count++ ? ", " : "", problem->node);
    }

    Text text = {.arena = arena};
    if (groups.count > 1)
        text_printf(&text, "the model cannot be compiled, for %d reasons:", groups.count);
    for (int i = 0; i < groups.count; i++) {
        const Group *group = groups.items[i];
        text_append(&text, groups.count > 1 ? "\n  " : "");
        if (*group->first->node)
            text_printf(&text, "%s node%s %s: ", group->first->op, group->count > 1 ? "s" : "",
                        text_string(&group->nodes));
        text_append(&text, group->first->reason);
    }
    return diag_fail(importer->builder.diag, importer->status, "%s", text_string(&text));
}
