// Every scalar operation, on every type that it takes, as scalars, vectors and portable arrays.
#include "support/bits.h"

static void operations_on(Fixture *f, DType dtype, const Shape *shape) {
    Builder *b = f->b;
    Node *x = hard_input(f, dtype, shape), *y = hard_input(f, dtype, shape);
    Node *z = hard_input(f, dtype, shape), *choice = hard_input(f, DTYPE_BOOL, shape);
    for (Op op = 0; op < OP_COUNT; op++) {
        const OpInfo *info = op_info(op);
        if (!op_takes(op, dtype) || info->gives == GIVES_CHOSEN)
            continue;
        b->origin = info->name;
        if (info->arity == 1)
            add_output(f, build_unary(b, op, x));
        else if (info->arity == 2)
            add_output(f, build_binary(b, op, x, y));
        else
            add_output(f, build_ternary(b, op, op == OP_SELECT ? choice : z, x, y));
        // These have shorter forms with a constant.
        static const double constants[] = {0, -0.0, 6};
        for (int i = 0; i < COUNT_OF(constants); i++)
            if (dtype_is_float(dtype) ? op == OP_MIN || op == OP_MAX
                                      : i == 2 && (op == OP_SHL || op == OP_SHR))
                add_output(f, build_binary_scalar(b, op, x, constants[i]));
    }
    b->origin = dtype_info(dtype)->name;
    // Any other cast of a narrow type is a chain of these.
    for (DType to = 0; to < DTYPE_COUNT; to++)
        if (to == dtype_wide(dtype) || dtype == dtype_wide(to) ||
            (!dtype_is_narrow(dtype) && !dtype_is_narrow(to)))
            add_output(f, build_cast(b, x, to));
}

static void all_operations(Fixture *f) {
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++)
        operations_on(f, dtype, SHAPE(f, dtype == DTYPE_F32 ? 4099 : 2048));
}

static void try_target(const char *name, Schedules schedules) {
    const Target *target = target_find(name);
    if (!target_runs_here(target))
        skip(); // this CPU lacks the instructions
    expect_same_bits(&(Trial){.build = all_operations,
                              .seed = first_seed(),
                              .math = MATH_REPRO,
                              .target = target,
                              .schedules = schedules,
                              .threads = 1,
                              .runs = 1});
}

static void as_scalars(void **state) {
    (void)state;
    try_target("native", SCHEDULES_NAIVE);
}

static void as_vectors(void **state) {
    try_target(*state, SCHEDULES_DEFAULT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(as_scalars),
        {"as_portable_arrays", as_vectors, .initial_state = "generic"},
        {"as_avx2", as_vectors, .initial_state = "avx2"},
        {"as_avx512", as_vectors, .initial_state = "avx512"},
        {"as_neon", as_vectors, .initial_state = "neon"},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
