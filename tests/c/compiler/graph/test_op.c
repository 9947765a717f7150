#include <math.h>

#include "support/graph_fixture.h"

typedef struct IntegerCase {
    Op op;
    DType dtype;
    int64_t a, b, result;
} IntegerCase;

static void integers_wrap_and_never_trap(void **state) {
    (void)state;
    static const IntegerCase cases[] = {
        {OP_ADD, DTYPE_I8, 127, 1, -128},
        {OP_SUB, DTYPE_U8, 0, 1, 255},
        {OP_MUL, DTYPE_I32, 65536, 65536, 0},
        {OP_ADD, DTYPE_I64, INT64_MAX, 1, INT64_MIN},
        {OP_DIV, DTYPE_I32, -7, 2, -3},
        {OP_REM, DTYPE_I32, -7, 2, -1},
        {OP_DIV, DTYPE_I16, 5, 0, 0},
        {OP_REM, DTYPE_U32, 5, 0, 0},
        {OP_DIV, DTYPE_I64, INT64_MIN, -1, INT64_MIN},
        {OP_DIV, DTYPE_I32, INT32_MIN, -1, INT32_MIN},
        {OP_REM, DTYPE_I64, INT64_MIN, -1, 0},
        {OP_DIV, DTYPE_U64, -1, 2, INT64_MAX},
        {OP_NEG, DTYPE_U16, 1, 0, 65535},
        {OP_ABS, DTYPE_I8, -128, 0, -128},
        {OP_ABS, DTYPE_U64, -1, 0, -1},
        {OP_MIN, DTYPE_I64, -1, 1, -1},
        {OP_MIN, DTYPE_U64, -1, 1, 1},
        {OP_MAX, DTYPE_I8, -1, 1, 1},
        {OP_LT, DTYPE_U64, 1, -1, 1},
        {OP_LE, DTYPE_I16, 3, 3, 1},
        {OP_SHL, DTYPE_I8, 1, 7, -128},
        {OP_SHL, DTYPE_U32, 1, 32, 0},
        {OP_SHL, DTYPE_I32, 1, -1, 0},
        {OP_SHR, DTYPE_I32, -5, 1, -3},
        {OP_SHR, DTYPE_I64, -5, 64, -1},
        {OP_SHR, DTYPE_U64, -1, 63, 1},
        {OP_SHR, DTYPE_U8, 255, 8, 0},
        {OP_NOT, DTYPE_BOOL, 1, 0, 0},
        {OP_NOT, DTYPE_BOOL, 0, 0, 1},
        {OP_NOT, DTYPE_U8, 1, 0, 254},
        {OP_XOR, DTYPE_I8, -1, 5, -6},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        const IntegerCase *c = &cases[i];
        DType to = op_info(c->op)->gives == GIVES_BOOL ? DTYPE_BOOL : c->dtype;
        Scalar got = op_evaluate(c->op, c->dtype, to, (Scalar[]){{.i = c->a}, {.i = c->b}});
        if (got.i != c->result)
            fail_msg("case %d gives %lld", i, (long long)got.i);
    }
}

typedef struct FloatCase {
    Op op;
    double a, b, result;
} FloatCase;

static void floats_keep_nan_and_the_sign_of_zero(void **state) {
    (void)state;
    static const FloatCase cases[] = {
        {OP_MIN, 0.0, -0.0, -0.0}, {OP_MIN, -0.0, 0.0, -0.0},  {OP_MAX, -0.0, 0.0, 0.0},
        {OP_MAX, 0.0, -0.0, 0.0},  {OP_MIN, 1, NAN, NAN},      {OP_MAX, NAN, 1, NAN},
        {OP_MAX, -2, 1, 1},        {OP_AT_LEAST, NAN, 1, NAN}, {OP_AT_LEAST, -0.0, 0.0, -0.0},
        {OP_AT_MOST, 3, 2, 2},     {OP_AT_MOST, 3, NAN, 3},    {OP_ROUND, 2.5, 0, 2},
        {OP_ROUND, -0.5, 0, -0.0}, {OP_CEIL, -0.5, 0, -0.0},   {OP_FLOOR, -0.5, 0, -1},
        {OP_REM, -7, 2, -1},       {OP_NEG, 0.0, 0, -0.0},     {OP_SQRT, -1, 0, NAN},
        {OP_EQ, NAN, NAN, 0},      {OP_LE, 0.0, -0.0, 1},      {OP_POW, 2, 10, 1024},
    };
    for (DType dtype = DTYPE_F32; dtype <= DTYPE_F64; dtype++) {
        for (int i = 0; i < COUNT_OF(cases); i++) {
            const FloatCase *c = &cases[i];
            DType to = op_info(c->op)->gives == GIVES_BOOL ? DTYPE_BOOL : dtype;
            Scalar operands[] = {scalar_from_double(dtype, c->a), scalar_from_double(dtype, c->b)};
            Scalar got = op_evaluate(c->op, dtype, to, operands);
            if (isnan(c->result) ? !isnan(scalar_to_double(to, got))
                                 : got.u != scalar_from_double(to, c->result).u)
                fail_msg("case %d gives %g", i, scalar_to_double(to, got));
        }
    }
}

static void f32_arithmetic_is_the_machines(void **state) {
    (void)state;
    static const Op ops[] = {OP_ADD, OP_SUB, OP_MUL, OP_DIV, OP_SQRT, OP_FMA};
    Random random = {1};
    for (int i = 0; i < 100000; i++) {
        Scalar x[] = {{random_bits(&random)}, {random_bits(&random)}, {random_bits(&random)}};
        float a = x[0].f32, b = x[1].f32;
        float expected[] = {a + b, a - b, a * b, a / b, sqrtf(a), fmaf(a, b, x[2].f32)};
        for (int k = 0; k < COUNT_OF(ops); k++) {
            Scalar got = op_evaluate(ops[k], DTYPE_F32, DTYPE_F32, x);
            assert_true(isnan(expected[k]) ? isnan(got.f32)
                                           : got.u == scalar_load(DTYPE_F32, expected, k).u);
        }
    }
}

static Scalar cast(DType from, DType to, Scalar x) {
    return op_evaluate(OP_CAST, from, to, &x);
}

static void casts_saturate_floats_and_wrap_integers(void **state) {
    (void)state;
    assert_int_equal(cast(DTYPE_F64, DTYPE_I32, (Scalar){.f64 = -2.9}).i, -2);
    assert_int_equal(cast(DTYPE_F64, DTYPE_I8, (Scalar){.f64 = -1e9}).i, -128);
    assert_int_equal(cast(DTYPE_F64, DTYPE_I64, (Scalar){.f64 = 1e30}).i, INT64_MAX);
    assert_int_equal(cast(DTYPE_F64, DTYPE_U8, (Scalar){.f64 = -3}).i, 0);
    assert_int_equal(cast(DTYPE_F64, DTYPE_I32, (Scalar){.f64 = NAN}).i, 0);
    assert_int_equal(cast(DTYPE_F64, DTYPE_BOOL, (Scalar){.f64 = NAN}).i, 1);
    assert_int_equal(cast(DTYPE_I32, DTYPE_BOOL, (Scalar){.i = 256}).i, 1);
    assert_int_equal(cast(DTYPE_I32, DTYPE_I8, (Scalar){.i = 200}).i, -56);
    assert_int_equal(cast(DTYPE_I8, DTYPE_U16, (Scalar){.i = -1}).i, 65535);
    assert_true(cast(DTYPE_U64, DTYPE_F32, (Scalar){UINT64_MAX}).f32 == 0x1p64F);
    // Just above a tie, by less than f64 can hold.
    Scalar wide = {(UINT64_C(1) << 60) + (UINT64_C(1) << 36) + 1};
    assert_true(cast(DTYPE_I64, DTYPE_F32, wide).f32 == 0x1.000002p60F);

    Scalar minus_zero = scalar_from_double(DTYPE_F32, -0.0);
    Scalar bits = op_evaluate(OP_BITCAST, DTYPE_F32, DTYPE_I32, &minus_zero);
    assert_int_equal(bits.i, INT32_MIN);
    assert_int_equal(op_evaluate(OP_BITCAST, DTYPE_I32, DTYPE_F32, &bits).u, minus_zero.u);
}

static void products_of_parts(void **state) {
    (void)state;
    // The halves are (-2, 3) and (5, -32768).
    Scalar pairs[] = {{.i = -2 * 65536 + 3}, {.i = 5 * 65536 + 0x8000}, {.i = 7}};
    assert_int_equal(op_evaluate(OP_PAIR_FMA, DTYPE_I32, DTYPE_I32, pairs).i, -10 - 3 * 32768 + 7);
    // The quarters are (255, 1, 2, 128) and (-128, 127, -1, 3).
    Scalar quads[] = {{.i = (int32_t)0xff010280}, {.i = (int32_t)0x807fff03}, {.i = 7}};
    assert_int_equal(op_evaluate(OP_QUAD_FMA, DTYPE_I32, DTYPE_I32, quads).i,
                     -255 * 128 + 127 - 2 + 128 * 3 + 7);
}

static void identities_change_nothing(void **state) {
    (void)state;
    for (Op op = 0; op < OP_COUNT; op++) {
        for (DType dtype = 0; op_reduces(op) && dtype < DTYPE_COUNT; dtype++) {
            static const double samples[] = {-INFINITY, -3, 0, 1, INFINITY};
            for (int i = 0; op_takes(op, dtype) && i < COUNT_OF(samples); i++) {
                Scalar operands[] = {op_identity(op, dtype), scalar_from_double(dtype, samples[i])};
                assert_int_equal(op_evaluate(op, dtype, dtype, operands).u, operands[1].u);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_wrap_and_never_trap),
        cmocka_unit_test(floats_keep_nan_and_the_sign_of_zero),
        cmocka_unit_test(f32_arithmetic_is_the_machines),
        cmocka_unit_test(casts_saturate_floats_and_wrap_integers),
        cmocka_unit_test(products_of_parts),
        cmocka_unit_test(identities_change_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
