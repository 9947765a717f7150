// The workspace is a row of slots, each as large as the largest tensor that ever lives in it. That
// works for symbolic sizes, and a slot that was just freed is likely still in the cache.
#include "kernel/passes.h"

// Free slots looked at for each tensor, which keeps the plan linear in the program.
enum { MAX_CANDIDATES = 16 };

typedef struct Planner {
    Program *program;
    Arena *arena;
    LIST(Slot *) free; // the most recently freed last
    int *last_use;     // by tensor id: a kernel's position, or -1 once freed
} Planner;

static int64_t estimated_size(const Slot *slot) {
    int64_t largest = 0;
    LIST_EACH (size, slot->sizes)
        if (expr_estimate(*size) > largest)
            largest = expr_estimate(*size);
    return largest;
}

// The tightest free slot that holds `size`, or else the largest.
static Slot *take_slot(Planner *p, Expr size) {
    int64_t need = expr_estimate(size), best_size = 0;
    int best = -1;
    for (int i = p->free.count - 1; i >= 0 && i >= p->free.count - MAX_CANDIDATES; i--) {
        int64_t have = estimated_size(p->free.items[i]);
        if (best < 0 || (best_size < need ? have > best_size : have >= need && have < best_size)) {
            best = i;
            best_size = have;
        }
    }
    if (best < 0) {
        Slot *slot = ARENA_NEW(p->arena, Slot, 1);
        slot->number = p->program->slots.count;
        LIST_PUSH(p->arena, p->program->slots, slot);
        return slot;
    }
    Slot *slot = p->free.items[best];
    for (int i = best + 1; i < p->free.count; i++)
        p->free.items[i - 1] = p->free.items[i];
    p->free.count--;
    return slot;
}

static void make_room(Planner *p, Slot *slot, Expr size) {
    LIST_EACH (held, slot->sizes) {
        if (expr_proves_le(*held, size))
            *held = size;
        if (expr_proves_le(size, *held))
            return;
    }
    LIST_PUSH(p->arena, slot->sizes, size);
}

static void release(Planner *p, Tensor *tensor, int position) {
    const Tensor *root = tensor_root(tensor);
    if (root->slot && p->last_use[root->id] == position) {
        p->last_use[root->id] = -1;
        LIST_PUSH(p->arena, p->free, root->slot);
    }
}

void program_plan_memory(Program *program) {
    Planner p = {.program = program, .arena = program->graph->arena};
    p.last_use = ARENA_NEW(p.arena, int, program->tensors.count);
    for (int i = 0; i < program->kernels.count; i++) {
        const Kernel *kernel = program->kernels.items[i];
        p.last_use[tensor_root(kernel->store.tensor)->id] = i;
        LIST_EACH (value, kernel->values)
            if (value->kind == VALUE_LOAD)
                p.last_use[tensor_root(value->load.tensor)->id] = i;
    }
    for (int i = 0; i < program->kernels.count; i++) {
        const Kernel *kernel = program->kernels.items[i];
        Tensor *root = tensor_root(kernel->store.tensor);
        if (root->space == SPACE_WORKSPACE && !root->slot) {
            Expr size = tensor_bytes(root, program->graph->pool);
            root->slot = take_slot(&p, size);
            make_room(&p, root->slot, size);
        }
        LIST_EACH (value, kernel->values)
            if (value->kind == VALUE_LOAD)
                release(&p, value->load.tensor, i);
        release(&p, root, i);
    }
}
