#include "render/c/internal.h"

static void append_comment(Text *text, const Kernel *kernel, const Schedule *schedule) {
    text_append(text, "\n//");
    LIST_EACH (origin, kernel->origins) {
        text_append(text, " ");
        text_append_literal(text, *origin);
    }
    text_append(text, "\n// ");
    schedule_print(text, kernel, schedule);
    text_append(text, "\n");
}

Source render_c(const Executable *executable, const Schedule *schedules,
                const uint64_t *weights_id) {
    Graph *graph = executable->program->graph;
    Renderer r = {.arena = graph->arena, .target = executable->target};
    Source source = {0};
    LIST_PUSH(r.arena, source.kernels, c_self_test);

    // Kernels with the same body share the function of the first.
    const char **functions = ARENA_NEW(r.arena, const char *, executable->launches.count);
    Table by_body = {.arena = r.arena};
    for (int i = 0; i < executable->launches.count; i++) {
        Function *function = executable->launches.items[i];
        const char *body = c_function_body(&r, function);
        const Function *first = table_get_string(&by_body, body);
        functions[i] = (first ? first : function)->kernel->name;
        if (first)
            continue;
        table_put_string(&by_body, body, function);
        Text text = {.arena = r.arena};
        append_comment(&text, function->kernel, &schedules[i]);
        text_printf(&text, "RT_LINKAGE void %s(const RtCall *call, void *scratch, int64_t task) %s",
                    functions[i], body);
        LIST_PUSH(r.arena, source.kernels, text_string(&text));
    }
    c_frame(&r, graph->pool, &source);
    source.module = c_module(executable, functions, weights_id);
    return source;
}
