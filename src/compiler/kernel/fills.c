// Padding an image takes a kernel for each of its four borders. They have next to no work, and on a
// GPU their launches would cost more than the layer between them.
#include "compiler/kernel/passes.h"

#include <string.h>

// A GPU writes this much in about the time of a launch.
enum { BYTES_IN_A_LAUNCH = 4 << 20 };

// The kernels that write into one tensor.
typedef struct Writers {
    const Kernel *fill; // the first that stores a constant
    int fills;          // those that store the same one
    int basic_block;
    bool started,
        mixed; // the second, if they are in several basic blocks or one reads what is there
    bool filled;
} Writers;

static bool fills_like(const Kernel *kernel, const Kernel *fill) {
    const Value *value = kernel->values.items;
    return kernel->kind == KERNEL_MAP && !kernel->written && kernel->values.count == 1 &&
           value->kind == VALUE_CONSTANT &&
           scalar_bits(value->dtype, value->constant) ==
               scalar_bits(value->dtype, fill->values.items->constant);
}

static void note(Writers *w, const Kernel *kernel) {
    w->mixed |=
        (w->started && w->basic_block != kernel->basic_block) || kernel->kind == KERNEL_SCATTER;
    w->started = true;
    w->basic_block = kernel->basic_block;
    if (!w->fill && fills_like(kernel, kernel))
        w->fill = kernel;
    w->fills += w->fill && fills_like(kernel, w->fill);
}

static bool pays(const Writers *w, const Tensor *root, ExprPool *pool) {
    return w->fills > 1 && !w->mixed && root->space == SPACE_WORKSPACE &&
           expr_estimate(tensor_bytes(root, pool)) / (w->fills - 1) <= BYTES_IN_A_LAUNCH;
}

static Kernel *fill_whole(const Kernel *fill, Tensor *root, ExprPool *pool) {
    Kernel *kernel = arena_copy(pool->arena, fill, sizeof *fill);
    Expr count = shape_count(pool, &root->node->shape);
    memset(kernel->axes, 0, sizeof kernel->axes);
    kernel->axis_count = 1;
    kernel->axes[0] = (Axis){.variable = expr_index(0, count), .extent = count};
    kernel->store = (Access){root, NULL, kernel->axes[0].variable};
    return kernel;
}

void program_merge_fills(Program *program) {
    ExprPool *pool = program->graph->pool;
    Writers *writers = ARENA_NEW(pool->arena, Writers, program->tensors.count);
    LIST_EACH (kernel, program->kernels)
        note(&writers[tensor_root((*kernel)->store.tensor)->id], *kernel);
    Kernel **kernels = program->kernels.items;
    int count = program->kernels.count;
    memset(&program->kernels, 0, sizeof program->kernels);
    for (int i = 0; i < count; i++) {
        Tensor *root = tensor_root(kernels[i]->store.tensor);
        Writers *w = &writers[root->id];
        if (!w->filled && pays(w, root, pool)) {
            LIST_PUSH(pool->arena, program->kernels, fill_whole(w->fill, root, pool));
            w->filled = true;
        }
        if (!w->filled || !fills_like(kernels[i], w->fill))
            LIST_PUSH(pool->arena, program->kernels, kernels[i]);
    }
}
