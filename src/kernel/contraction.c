// A contraction's description: its axes' roles, the order of its sum, and its operands. Layout,
// schedules and loops all read it from here.
#include "kernel/kernel.h"

#include <assert.h>

int kernel_reduction(const Kernel *kernel) {
    assert(kernel->kind == KERNEL_CONTRACT);
    int value = 0;
    while (kernel->values.items[value].kind != VALUE_REDUCE)
        value++;
    return value;
}

void contraction_assign_roles(Kernel *kernel) {
    const Value *reduce = &kernel->values.items[kernel_reduction(kernel)];
    for (int a = 0; a < kernel->axis_count; a++) {
        Axis *axis = &kernel->axes[a];
        if (axis->reduced)
            axis->role = AXIS_K;
        else if (reduce->operand_count == 1 || !kernel_varies(kernel, reduce->operands[1], a))
            axis->role = AXIS_M;
        else
            axis->role = kernel_varies(kernel, reduce->operands[0], a) ? AXIS_B : AXIS_N;
    }
}

int contraction_chain_length(const Kernel *kernel) {
    int cut = kernel->values.items[kernel_reduction(kernel)].reduction.cut;
    return kernel->axes[AXIS_K].extent->high > cut ? cut : 0;
}

bool kernel_is_packable(const Kernel *kernel, int value) {
    const Value *load = &kernel->values.items[value];
    if (load->kind != VALUE_LOAD || load->load.tensor->space != SPACE_CONSTANT ||
        load->load.offset->has_symbol)
        return false;
    for (int a = 0; a < kernel->axis_count; a++) {
        const Axis *axis = &kernel->axes[a];
        if (!expr_is_const(axis->extent) &&
            (axis->reduced || expr_uses(load->load.offset, axis->variable)))
            return false;
    }
    return true;
}
