// Splitting is exact because ORDER_LANES is a tree over blocks, and because joining a result with
// the identity, as an empty rest gives, leaves it as it is.
#include "compiler/kernel/passes.h"

enum {
    LEAST_TERMS = 1 << 17, // in all, below which more launches cost more than they gain
    ENOUGH_TASKS = 64,
    // Down columns this wide, a task takes a chain, and so reads long runs.
    WIDE = 512,
};

typedef struct Split {
    Program *program;
    Arena *arena;
    const Kernel *kernel;
    int last;  // the reduced axis
    int value; // the reduction
    Expr rows, row;
    bool down_columns;
    int block;
    int chains; // results for each block
    Tensor *partials;
} Split;

// The position of a kernel's only reduction, if its terms can be regrouped; otherwise -1.
static int splittable_reduction(const Kernel *kernel) {
    const Axis *last = &kernel->axes[kernel->axis_count - 1];
    if (kernel->kind != KERNEL_ROWS || kernel->written || kernel->axis_count + 2 > MAX_AXES ||
        kernel->run != last->extent || expr_uses(kernel->store.offset, last->variable))
        return -1;
    int found = -1;
    for (int v = 0; v < kernel->values.count; v++) {
        const Value *value = &kernel->values.items[v];
        if (value->kind != VALUE_REDUCE)
            continue;
        if (found >= 0 || !value_regroups(value))
            return -1;
        found = v;
    }
    return found;
}

// Fills in how to split, and says whether that pays.
static bool plan(Split *s) {
    const Kernel *kernel = s->kernel;
    const Axis *last = &kernel->axes[s->last];
    ExprPool *pool = s->program->graph->pool;
    s->rows = expr_const(pool, 1);
    s->row = expr_const(pool, 0);
    for (const Axis *axis = kernel->axes; axis < last; axis++) {
        s->rows = expr_mul(s->rows, axis->extent);
        s->row = expr_add(expr_mul(s->row, axis->extent), axis->variable);
    }
    // The caller may bring an input of any length.
    bool open_ended = false;
    LIST_EACH (value, kernel->values) {
        if (value->kind != VALUE_LOAD || !expr_uses(value->load.offset, last->variable))
            continue;
        Expr stride = expr_stride(value->load.offset, last->variable);
        s->down_columns |= s->last > 0 && stride && expr_estimate(stride) > 1;
        open_ended |= !expr_is_const(last->extent) && value->load.tensor->space == SPACE_INPUT &&
                      dtype_is_float(value->dtype) && expr_is_const(s->rows);
    }
    int64_t terms = expr_estimate(last->extent), tasks = expr_estimate(s->rows);
    if (!open_ended && (double)terms * (double)tasks < LEAST_TERMS)
        return false;
    int64_t columns = s->down_columns ? expr_estimate(last[-1].extent) : 1;
    bool wide = columns >= WIDE;
    tasks /= wide && columns > SUM_BLOCK ? SUM_BLOCK : columns > 1 ? columns : 1;
    s->chains = wide ? SUM_LANES : 1;
    s->block = SUM_BLOCK;
    if (wide && expr_is_const(last->extent) && terms < SUM_BLOCK && terms >= WIDE &&
        terms % SUM_LANES == 0)
        s->block = (int)terms;
    return tasks < ENOUGH_TASKS && (open_ended || terms >= (wide ? 1 : 2) * (int64_t)s->block);
}

// `count` results for each row, with the same axis innermost as the terms have.
static Tensor *new_partials(Split *s, Expr count, Expr start) {
    Node *node = arena_copy(s->arena, s->kernel->store.tensor->node, sizeof(Node));
    node->dtype = s->kernel->values.items[s->value].dtype;
    node->shape = (Shape){2, {s->rows, count}};
    Expr one = expr_const(count->pool, 1);
    Tensor *tensor = ARENA_NEW(s->arena, Tensor, 1);
    *tensor =
        (Tensor){.id = s->program->tensors.count,
                 .node = node,
                 .whole = s->partials,
                 .root = s->partials,
                 .axis = 1,
                 .start = start,
                 .partial = true,
                 .laid_out = true,
                 .strides = {2, {s->down_columns ? one : count, s->down_columns ? s->rows : one}}};
    LIST_PUSH(s->arena, s->program->tensors, tensor);
    return tensor;
}

static Access partial_at(const Split *s, Tensor *part, Expr position) {
    const Expr *strides = s->partials->strides.at;
    return (Access){part, NULL,
                    expr_add(expr_mul(s->row, strides[0]), expr_mul(position, strides[1]))};
}

// A copy of the kernel with `root` and the values that it needs. If `term` is given, it takes the
// place of the reduction's own.
static Kernel *copy_kernel(const Split *s, int root, const Value *term) {
    const Value *values = s->kernel->values.items;
    Kernel *copy = arena_copy(s->arena, s->kernel, sizeof *copy);
    copy->values.items = NULL;
    copy->values.count = copy->values.capacity = 0;
    bool needed[MAX_VALUES] = {0};
    kernel_mark_needed(s->kernel, root, needed);
    if (term)
        LIST_PUSH(s->arena, copy->values, *term);
    else
        kernel_mark_needed(s->kernel, values[s->value].operands[0], needed);
    int moved[MAX_VALUES] = {0};
    for (int v = 0; v <= root; v++) {
        if (!needed[v])
            continue;
        Value value = values[v];
        for (int i = 0; i < value.operand_count; i++)
            value.operands[i] = term && v == s->value ? 0 : moved[value.operands[i]];
        if (term && v == s->value && value.reduction.order == ORDER_LANES)
            value.reduction.cut = s->chains;
        moved[v] = copy->values.count;
        LIST_PUSH(s->arena, copy->values, value);
    }
    return copy;
}

static Expr add_axis(Kernel *kernel, Expr extent, bool reduced) {
    Axis *axis = &kernel->axes[kernel->axis_count];
    *axis = (Axis){
        .variable = expr_index(kernel->axis_count++, extent), .extent = extent, .reduced = reduced};
    return axis->variable;
}

// A kernel that reduces `blocks` blocks of `length` terms, from term `first` on, into `part`.
static Kernel *partial_kernel(const Split *s, const char *suffix, Tensor *part, Expr first,
                              Expr blocks, Expr length, int chains) {
    Kernel *kernel = copy_kernel(s, s->value, NULL);
    kernel->name = arena_format(s->arena, "%s_%s", kernel->name, suffix);
    kernel->axis_count = 0;
    Expr from[MAX_AXES], to[MAX_AXES], zero = expr_const(first->pool, 0), block = zero,
                                       chain = zero;
    bool several = !expr_equals_int(blocks, 1);
    if (s->down_columns && several)
        block = add_axis(kernel, blocks, false);
    if (chains > 1)
        chain = add_axis(kernel, expr_const(first->pool, chains), false);
    for (int a = 0; a < s->last; a++)
        to[a] = add_axis(kernel, s->kernel->axes[a].extent, false);
    if (!s->down_columns && several)
        block = add_axis(kernel, blocks, false);
    Expr term = expr_mul_int(add_axis(kernel, expr_div_int(length, chains), true), chains);
    to[s->last] = expr_add(expr_add(first, expr_mul(block, length)), expr_add(term, chain));
    for (int a = 0; a <= s->last; a++)
        from[a] = s->kernel->axes[a].variable;
    LIST_EACH (value, kernel->values) {
        if (value_reads(value))
            value->load.offset = expr_substitute(value->load.offset, s->last + 1, from, to);
        else if (value->kind == VALUE_INDEX)
            value->index = expr_substitute(value->index, s->last + 1, from, to);
        else if (value->kind == VALUE_REDUCE && chains > 1)
            value->reduction.order = ORDER_CHAIN;
    }
    // The reduced axis's variable stands for the position among the results.
    kernel->store = partial_at(s, part, from[s->last]);
    to[s->last] = expr_add(expr_mul_int(block, chains), chain);
    kernel->store.offset = expr_substitute(kernel->store.offset, s->last + 1, from, to);
    kernel_shape_axes(kernel);
    return kernel;
}

static void split(Split *s) {
    Program *program = s->program;
    Expr extent = s->kernel->axes[s->last].extent, size = expr_const(extent->pool, s->block);
    Expr zero = expr_const(extent->pool, 0), one = expr_const(extent->pool, 1);
    Expr blocks = expr_div(extent, size), rest = expr_mod(extent, size);
    Expr results = expr_mul_int(blocks, s->chains), count = expr_add_int(results, rest != zero);
    s->partials = new_partials(s, count, NULL);
    Tensor *part = rest == zero ? s->partials : new_partials(s, results, zero);
    LIST_PUSH(s->arena, program->kernels,
              partial_kernel(s, "blocks", part, zero, blocks, size, s->chains));
    if (rest != zero)
        LIST_PUSH(s->arena, program->kernels,
                  partial_kernel(s, "rest", new_partials(s, one, results), expr_mul(blocks, size),
                                 one, rest, 1));
    Value term = {.kind = VALUE_LOAD,
                  .dtype = s->partials->node->dtype,
                  .load = partial_at(s, s->partials, expr_index(s->last, count))};
    Kernel *join = copy_kernel(s, s->kernel->values.count - 1, &term);
    join->axis_count--;
    add_axis(join, count, true);
    join->run = count;
    LIST_PUSH(s->arena, program->kernels, join);
}

void program_split_sums(Program *program) {
    Kernel **kernels = program->kernels.items;
    int count = program->kernels.count;
    program->kernels.items = NULL;
    program->kernels.count = program->kernels.capacity = 0;
    for (int i = 0; i < count; i++) {
        Split s = {.program = program,
                   .arena = program->graph->arena,
                   .kernel = kernels[i],
                   .last = kernels[i]->axis_count - 1,
                   .value = splittable_reduction(kernels[i])};
        if (s.value >= 0 && plan(&s))
            split(&s);
        else
            LIST_PUSH(s.arena, program->kernels, kernels[i]);
    }
}
