// Each stretch becomes: a stage of the plan, its checks, its launches, and the control node that
// ends it. A loop tests its condition in a short stretch of its own, to which its end jumps back.
#include "render/c/host.h"

#include "runtime/module.h"

typedef struct Writer {
    const Executable *executable;
    const Program *program;
    Graph *graph;
    Plan *plan;
    Host host;
    LIST(RtStep) steps;
    int stage_step;      // the place kept for the present stage of the plan
    int zero;            // a value
    int *slot_starts;    // values, with one more for the end
    int *jumps;          // by control: its jump, whose target is not known at first
    int *loop_tops;      // by control
    bool *reserved;      // by tensor id
    Table scratch_sizes; // values that the host's already covers
    int next_check;
} Writer;

const char *c_quoted(Arena *arena, const char *string) {
    Text text = {.arena = arena};
    text_append_literal(&text, string);
    return text_string(&text);
}

static int add_step(Writer *w, RtAction action, int subject, int operand, const char *origin) {
    LIST_PUSH(w->graph->arena, w->steps, (RtStep){action, subject, operand, origin});
    return w->steps.count - 1;
}

// Later steps see the dimensions as they are now. Returns the first of them.
static int start_stage(Writer *w, const char *origin) {
    if (w->steps.count)
        w->steps.items[w->stage_step].subject = plan_end_stage(w->plan);
    return w->stage_step = add_step(w, RT_PLAN, 0, 0, origin);
}

static void plan_slots(Writer *w) {
    const Program *program = w->program;
    w->slot_starts = ARENA_NEW(w->graph->arena, int, program->slots.count + 1);
    w->slot_starts[0] = w->zero;
    for (int i = 0; i < program->slots.count; i++) {
        int size = w->zero;
        LIST_EACH (bytes, program->slots.items[i]->sizes) {
            Expr lines = expr_ceil_div_int(*bytes, TENSOR_ALIGNMENT);
            size =
                plan_max(w->plan, size, plan_value(w->plan, expr_mul_int(lines, TENSOR_ALIGNMENT)));
        }
        w->slot_starts[i + 1] = plan_sum(w->plan, w->slot_starts[i], size);
    }
    w->host.workspace_size = w->slot_starts[program->slots.count];
}

// `weight_start` is that of a constant.
static int add_buffer(Writer *w, Tensor *tensor, Expr weight_start) {
    static const char *const spaces[] = {[SPACE_WORKSPACE] = "RT_WORKSPACE",
                                         [SPACE_INPUT] = "RT_INPUT",
                                         [SPACE_OUTPUT] = "RT_OUTPUT",
                                         [SPACE_CONSTANT] = "RT_WEIGHTS",
                                         [SPACE_STORE] = "RT_STORE"};
    const Tensor *root = tensor_root(tensor);
    int store = tensor_store(root);
    Space space = store >= 0 ? SPACE_STORE : root->space;
    Expr start = space == SPACE_CONSTANT ? weight_start : tensor_start(tensor, w->graph->pool);
    int offset = plan_value(w->plan, start);
    if (space == SPACE_WORKSPACE)
        offset = plan_sum(w->plan, w->slot_starts[root->slot ? root->slot->number : 0], offset);
    bool generator = space == SPACE_INPUT && root->port == GENERATOR_INPUT;
    text_printf(&w->host.buffers.text, " {%s, %d, %d},", generator ? "RT_GENERATOR" : spaces[space],
                store >= 0 ? store : root->port, offset);
    return w->host.buffers.count++;
}

static int add_check(Writer *w, const Check *check) {
    Arena *arena = w->graph->arena;
    int left = plan_value(w->plan, check->left), right = plan_value(w->plan, check->right);
    text_printf(&w->host.checks.text, "\n    {%d, %d, %d, %s, %s},", left, right, check->equal,
                c_quoted(arena, check->origin), c_quoted(arena, check->message));
    const char *ranks = check->assumption.earlier_ranks;
    text_printf(&w->host.assumptions, "{%d, %s}, ", check->assumption.kind,
                ranks ? c_quoted(arena, ranks) : "NULL");
    return w->host.checks.count++;
}

static void make_room(Writer *w, const Function *function) {
    const Tensor *root = tensor_root(function->kernel->store.tensor);
    if (tensor_store(root) >= 0 && !w->reserved[root->id]) {
        Expr bytes = tensor_bytes(root, w->graph->pool);
        add_step(w, root->skip ? RT_EXTEND : RT_RESERVE, tensor_store(root),
                 plan_value(w->plan, root->skip ? expr_add(root->skip, bytes) : bytes), NULL);
        w->reserved[root->id] = true;
    }
    int scratch = plan_value(w->plan, function->scratch_size);
    if (graph_is_late(w->graph, function->scratch_size))
        add_step(w, RT_SCRATCH, 0, scratch, NULL);
    else if (!table_get(&w->scratch_sizes, &scratch, sizeof scratch))
        w->host.scratch_size = plan_max(w->plan, w->host.scratch_size, scratch);
    table_put(&w->scratch_sizes, &scratch, sizeof scratch, w);
}

static void add_launch(Writer *w, const Function *function, const char *name) {
    make_room(w, function);
    int first = w->host.buffers.count;
    text_append(&w->host.buffers.text, "\n   ");
    LIST_EACH (memory, function->memories)
        if ((*memory)->space == MEMORY_GLOBAL)
            add_buffer(w, (*memory)->tensor, (*memory)->start);
    text_printf(&w->host.launches.text, "\n    {\"%s\", %s, %s, %d, %d, %d},",
                function->kernel->name, c_quoted(w->graph->arena, function->kernel->origin), name,
                plan_value(w->plan, function->task_count), first, w->host.buffers.count - first);
    if (w->steps.items[w->steps.count - 1].action != RT_LAUNCH)
        add_step(w, RT_LAUNCH, w->host.launches.count, 0, NULL);
    w->steps.items[w->steps.count - 1].operand++;
    w->host.launches.count++;
}

static void set_symbol(Writer *w, const Node *node, Expr symbol, Expr value) {
    add_step(w, RT_SET, (int)symbol->value, plan_value(w->plan, value), node->origin);
}

// For an assignment, or else for the start of a loop.
static void set_extents(Writer *w, const Node *node) {
    const Control *control = node->control;
    for (int i = 0; i < control->variables.count; i++) {
        const Variable *variable = control->variables.items[i];
        for (int d = 0; d < variable->shape.rank; d++)
            if (variable->loose >> d & 1)
                set_symbol(w, node, variable->shape.at[d],
                           node->operand_count ? variable_extent(variable, node->operands[i], d)
                                               : expr_const(w->graph->pool, 0));
        if (!variable->counter)
            add_step(w, RT_SWAP, 2 * variable->number, 0, NULL);
    }
}

static void add_control(Writer *w, int number) {
    const Outline *outline = &w->program->outline;
    const Node *node = outline->controls.items[number];
    const Control *control = node->control;
    int opener = outline->opener[number];
    switch (control->kind) {
    case CONTROL_EXTENT:
        add_step(w, RT_READ, (int)control->symbol->value,
                 add_buffer(w, w->program->extents[number], NULL), node->origin);
        break;
    case CONTROL_ASSIGN: set_extents(w, node); break;
    case CONTROL_LOOP:
        set_extents(w, node);
        set_symbol(w, node, control->symbol, expr_const(w->graph->pool, 0));
        w->loop_tops[number] = start_stage(w, node->origin);
        __attribute__((fallthrough));
    case CONTROL_IF:
        w->jumps[number] = add_step(w, RT_JUMP, 0, plan_value(w->plan, control->condition), NULL);
        break;
    case CONTROL_ELSE: w->jumps[number] = add_step(w, RT_JUMP, 0, w->zero, NULL); break;
    case CONTROL_END:
        control = outline->controls.items[opener]->control;
        if (control->kind == CONTROL_LOOP) {
            set_symbol(w, node, control->symbol, expr_add_int(control->symbol, 1));
            add_step(w, RT_JUMP, w->loop_tops[opener], w->zero, NULL);
        }
        break;
    }
    int next = start_stage(w, node->origin);
    if (node->control->kind == CONTROL_ELSE || node->control->kind == CONTROL_END)
        w->steps.items[w->jumps[opener]].subject = next;
}

static void add_stretch(Writer *w, int stretch, const char *const *functions) {
    const Graph *graph = w->graph;
    const int *check_stretch = w->program->outline.check_stretch;
    for (; w->next_check < graph->checks.count && check_stretch[w->next_check] <= stretch;
         w->next_check++)
        if (check_stretch[w->next_check] > 0)
            add_step(w, RT_CHECK, add_check(w, &graph->checks.items[w->next_check]), 0, NULL);
    for (int i = w->host.launches.count;
         i < w->executable->launches.count && w->program->kernels.items[i]->stretch == stretch; i++)
        add_launch(w, w->executable->launches.items[i], functions ? functions[i] : "NULL");
}

// Leaves out the stages that turned out to be empty.
static void write_steps(Writer *w) {
    static const char *const names[] = {
        [RT_LAUNCH] = "LAUNCH", [RT_PLAN] = "PLAN",       [RT_CHECK] = "CHECK",
        [RT_READ] = "READ",     [RT_SET] = "SET",         [RT_RESERVE] = "RESERVE",
        [RT_EXTEND] = "EXTEND", [RT_SCRATCH] = "SCRATCH", [RT_SWAP] = "SWAP",
        [RT_JUMP] = "JUMP"};
    Arena *arena = w->graph->arena;
    int *before = ARENA_NEW(arena, int, w->steps.count + 1);
    for (int i = 0; i < w->steps.count; i++)
        before[i + 1] =
            before[i] + (w->steps.items[i].action != RT_PLAN || w->steps.items[i].subject);
    for (int i = 0; i < w->steps.count; i++) {
        const RtStep *step = &w->steps.items[i];
        if (before[i + 1] > before[i])
            text_printf(&w->host.steps.text, "\n    {RT_%s, %d, %d, %s},", names[step->action],
                        step->action == RT_JUMP ? before[step->subject] : step->subject,
                        step->operand, step->origin ? c_quoted(arena, step->origin) : "NULL");
    }
    w->host.steps.count = before[w->steps.count];
}

Host host_program(const Executable *executable, const char *const *functions, Plan *plan) {
    const Program *program = executable->program;
    Graph *graph = program->graph;
    Arena *arena = graph->arena;
    int control_count = program->outline.controls.count;
    Rows none = {.text.arena = arena};
    Writer w = {.executable = executable,
                .program = program,
                .graph = graph,
                .plan = plan,
                .host = {.launches = none,
                         .buffers = none,
                         .checks = none,
                         .steps = none,
                         .assumptions = none.text},
                .zero = plan_value(plan, expr_const(graph->pool, 0)),
                .jumps = ARENA_NEW(arena, int, control_count),
                .loop_tops = ARENA_NEW(arena, int, control_count),
                .scratch_sizes = {.arena = arena},
                .reserved = ARENA_NEW(arena, bool, program->tensors.count)};
    w.host.scratch_size = w.zero;
    plan_slots(&w);
    for (int i = 0; i < graph->checks.count; i++)
        if (program->outline.check_stretch[i] == 0)
            w.host.early_checks = add_check(&w, &graph->checks.items[i]) + 1;
    start_stage(&w, "");
    for (int stretch = 0; stretch <= control_count; stretch++) {
        add_stretch(&w, stretch, functions);
        if (stretch < control_count)
            add_control(&w, stretch);
    }
    w.host.output_extents = ARENA_NEW(arena, int, graph->outputs.count *MAX_RANK);
    for (int i = 0; i < graph->outputs.count; i++) {
        const Shape *shape = &graph->outputs.items[i].node->shape;
        for (int d = 0; d < shape->rank; d++)
            w.host.output_extents[i * MAX_RANK + d] = plan_value(plan, shape->at[d]);
    }
    start_stage(&w, "");
    write_steps(&w);
    return w.host;
}
