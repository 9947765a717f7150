// Finding the fusion groups that are possible, and that pay.
#include "compiler/kernel/group.h"

#include "compiler/kernel/passes.h"

enum {
    FEWEST_ROWS = 16, // for each b. With fewer, the second operands outweigh what is passed on
    FEWEST_TASKS = 4, // apart, the members could also share their columns among threads
    MOST_TERMS = 512, // for each element passed on. More hide the time of its trip through memory
};

typedef struct Grouper {
    Program *program;
    int64_t cache_bytes;
    int *writer; // by root tensor: the position of a kernel that writes it
    int *users;  // by root tensor: the kernels that read or write it, and the controls that read it
} Grouper;

int group_row_axis(const Kernel *member) {
    return member->kind == KERNEL_CONTRACT ? AXIS_M : member->axis_count - 2;
}

Expr group_row_length(const Kernel *producer) {
    return expr_stride(producer->store.offset, producer->axes[group_row_axis(producer)].variable);
}

Expr group_place_in_row(const Kernel *member, const Access *access, const Kernel *producer) {
    Expr length = group_row_length(producer), row = member->axes[0].variable;
    int last = group_row_axis(member);
    if (!length || length->has_index)
        return NULL;
    for (int a = 1; a <= last; a++)
        row = expr_add(expr_mul(row, member->axes[a].extent), member->axes[a].variable);
    Expr place = expr_recombine(expr_sub(access->offset, expr_mul(row, length)));
    for (int a = 0; a <= last; a++)
        if (expr_uses(place, member->axes[a].variable))
            return NULL;
    return place->low >= 0 && expr_proves_lt(place, length) ? place : NULL;
}

// What is possible.

// Whether a tile of the group's rows is a range of one of the kernel's axes.
static bool has_rows_of(const Kernel *kernel, const Kernel *group) {
    Expr batches = group->axes[AXIS_B].extent, rows = group->axes[AXIS_M].extent;
    if (kernel->kind == KERNEL_CONTRACT)
        return kernel->axes[AXIS_B].extent == batches && kernel->axes[AXIS_M].extent == rows;
    int last = group_row_axis(kernel);
    if (kernel->kind != KERNEL_ROWS || last < 0 ||
        !expr_uses(kernel->store.offset, kernel->axes[last + 1].variable))
        return false;
    Expr along = kernel->axes[last].extent, all = along;
    for (int a = 0; a < last; a++)
        all = expr_mul(all, kernel->axes[a].extent);
    return all == expr_mul(batches, rows) && expr_mul(expr_div(along, rows), rows) == along;
}

static bool passes_whole_rows(const Kernel *producer, const Kernel *reader) {
    const Tensor *passed = producer->store.tensor;
    LIST_EACH (value, reader->values)
        if (value_reads(value) && tensor_root(value->load.tensor) == passed &&
            (value->kind != VALUE_LOAD || value->load.tensor != passed ||
             !group_place_in_row(reader, &value->load, producer)))
            return false;
    return group_place_in_row(producer, &producer->store, producer) != NULL;
}

// Whether the kernel at `from` would read the same if it ran together with the one at `to`.
static bool can_wait(const Grouper *g, int from, int to) {
    Kernel *const *kernels = g->program->kernels.items;
    LIST_EACH (value, kernels[from]->values)
        for (int i = from; value_reads(value) && i <= to; i++)
            if (tensor_root(kernels[i]->store.tensor) == tensor_root(value->load.tensor))
                return false;
    return kernels[from]->basic_block == kernels[to]->basic_block;
}

// What pays.

// Whether a contraction does little for each element that is passed on, and can be tiled by rows.
// Weights are packed so that a panel stays in the cache while the rows go by, so those cannot.
static bool is_light_product(const Kernel *kernel, int terms_axis) {
    const Value *reduce = &kernel->values.items[kernel_reduction(kernel)];
    return kernel->contraction == CONTRACTION_DENSE &&
           !kernel_is_packable(kernel, operand_codes(kernel, reduce->operands[1])) &&
           expr_estimate(kernel->axes[terms_axis].extent) <= MOST_TERMS;
}

// With every symbol at 1, as a batch so often is.
static double least_extent(const Grouper *g, Expr extent) {
    const Graph *graph = g->program->graph;
    Expr one = expr_const(graph->pool, 1);
    LIST_EACH (symbol, graph->symbols)
        extent = expr_substitute(extent, 1, symbol, &one);
    return (double)extent->low;
}

static bool may_end_group(const Grouper *g, const Kernel *kernel) {
    if (kernel->kind != KERNEL_CONTRACT || kernel->written || !is_light_product(kernel, AXIS_N))
        return false;
    Expr rows = kernel->axes[AXIS_M].extent;
    double batches = least_extent(g, kernel->axes[AXIS_B].extent);
    return rows->high >= FEWEST_ROWS &&
           (batches >= FEWEST_TASKS ||
            batches * least_extent(g, rows) >= FEWEST_TASKS * GROUP_ROWS);
}

// A tensor that takes half of the cache does not stay there beside what it is computed from.
static bool gains_from_group(const Grouper *g, const Kernel *producer) {
    Expr bytes = tensor_bytes(producer->store.tensor, g->program->graph->pool);
    return bytes->high > g->cache_bytes / 2 &&
           (producer->kind != KERNEL_CONTRACT || is_light_product(producer, AXIS_K));
}

// Forming the groups.

static void count_users(Grouper *g) {
    const Program *program = g->program;
    int *last_reader = ARENA_NEW(program->graph->arena, int, program->tensors.count); // plus 1
    for (int i = 0; i < program->kernels.count; i++) {
        const Kernel *kernel = program->kernels.items[i];
        int stored = tensor_root(kernel->store.tensor)->id;
        g->writer[stored] = i;
        g->users[stored]++;
        LIST_EACH (value, kernel->values) {
            if (!value_reads(value))
                continue;
            int read = tensor_root(value->load.tensor)->id;
            g->users[read] += last_reader[read] != i + 1;
            last_reader[read] = i + 1;
        }
    }
    for (int control = 0; control < program->outline.controls.count; control++)
        if (program->extents[control])
            g->users[tensor_root(program->extents[control])->id]++;
}

// Adds the kernels that only `reader` reads to the group that ends at position `end`.
static void take_producers(const Grouper *g, int end, const Kernel *reader) {
    Kernel *group = g->program->kernels.items[end];
    LIST_EACH (value, reader->values) {
        Tensor *passed = value->load.tensor;
        if (value->kind != VALUE_LOAD || passed->space != SPACE_WORKSPACE || passed->whole ||
            passed->in_scratch || g->users[passed->id] != 2)
            continue;
        int position = g->writer[passed->id];
        Kernel *producer = g->program->kernels.items[position];
        if (producer->store.tensor != passed || producer->written ||
            !has_rows_of(producer, group) || !gains_from_group(g, producer) ||
            !passes_whole_rows(producer, reader) || !can_wait(g, position, end))
            continue;
        passed->in_scratch = true;
        take_producers(g, end, producer);
        LIST_PUSH(g->program->graph->arena, group->producers, producer);
    }
}

static void join_origins(Arena *arena, Kernel *group) {
    Kernel joined = {0};
    Table seen = {.arena = arena};
    for (int i = 0; i <= group->producers.count; i++) {
        const Kernel *member = i < group->producers.count ? group->producers.items[i] : group;
        LIST_EACH (origin, member->origins) {
            if (!table_get_string(&seen, *origin))
                LIST_PUSH(arena, joined.origins, *origin);
            table_put_string(&seen, *origin, group);
        }
    }
    group->origins = joined.origins;
}

void program_form_groups(Program *program, int64_t cache_bytes) {
    Arena *arena = program->graph->arena;
    Grouper g = {program, cache_bytes, ARENA_NEW(arena, int, program->tensors.count),
                 ARENA_NEW(arena, int, program->tensors.count)};
    count_users(&g);
    for (int i = program->kernels.count - 1; i >= 0; i--) {
        Kernel *kernel = program->kernels.items[i];
        if (!kernel->store.tensor->in_scratch && may_end_group(&g, kernel))
            take_producers(&g, i, kernel);
        if (kernel->producers.count)
            join_origins(arena, kernel);
    }
    int kept = 0;
    LIST_EACH (kernel, program->kernels)
        if (!(*kernel)->store.tensor->in_scratch)
            program->kernels.items[kept++] = *kernel;
    program->kernels.count = kept;
}
