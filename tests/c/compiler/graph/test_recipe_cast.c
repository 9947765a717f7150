// The recipes for narrow casts against the casts' definition, which is written quite differently.
#include <math.h>

#include "compiler/graph/recipe.h"
#include "support/graph_fixture.h"

static Scalar expect_agreement(const Recipe *recipe, DType from, DType to, Scalar x) {
    Scalar wanted = op_evaluate(OP_CAST, from, to, &x), got = recipe_evaluate(recipe, &x);
    if (got.u != wanted.u &&
        !(isnan(scalar_to_double(to, got)) && isnan(scalar_to_double(to, wanted))))
        fail_msg("%s %#x to %s gives %#x, not %#x", dtype_info(from)->name, (unsigned)x.u,
                 dtype_info(to)->name, (unsigned)got.u, (unsigned)wanted.u);
    return wanted;
}

static void every_value_widens_and_comes_back(void **state) {
    (void)state;
    for (DType dtype = DTYPE_F16; dtype < DTYPE_COUNT; dtype++) {
        DType wide = dtype_wide(dtype);
        Recipe widening, narrowing;
        recipe_build_cast(dtype, wide, &widening);
        recipe_build_cast(wide, dtype, &narrowing);
        for (uint64_t bits = 0; bits >> dtype_info(dtype)->bits == 0; bits++) {
            Scalar x = scalar_from_bits(dtype, bits);
            Scalar y = expect_agreement(&widening, dtype, wide, x);
            Scalar back = expect_agreement(&narrowing, wide, dtype, y);
            assert_true(back.u == x.u || isnan(scalar_to_double(dtype, x)));
        }
    }
}

// Every rounding boundary of these types has at least 12 low bits that are zero.
static void narrowing_agrees_around_boundaries(void **state) {
    (void)state;
    for (DType dtype = DTYPE_F16; dtype_format(dtype); dtype++) {
        Recipe recipe;
        recipe_build_cast(DTYPE_F32, dtype, &recipe);
        // An odd multiple, to sample the 16-bit types' boundaries evenly.
        uint64_t step = dtype_size(dtype) == 2 ? 61 << 12 : 1 << 19;
        for (uint64_t bits = 0; bits <= UINT32_MAX; bits += step)
            for (uint64_t near = bits - 1; near != bits + 2; near++)
                expect_agreement(&recipe, DTYPE_F32, dtype, (Scalar){near & UINT32_MAX});
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_value_widens_and_comes_back),
        cmocka_unit_test(narrowing_agrees_around_boundaries),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
