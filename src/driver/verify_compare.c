// How far one tensor is from another.
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "driver/error.h"
#include "driver/verify.h"

const char *eaves_agreement_name(eaves_agreement agreement) {
    switch (agreement) {
    case EAVES_BIT_EXACT: return "bit-exact";
    case EAVES_UNDER_1E_5: return "under-1e-5";
    case EAVES_UNDER_1E_3: return "under-1e-3";
    case EAVES_FAILED: return "failed";
    case EAVES_TENSOR_CORES: return "tensor-cores";
    }
    return NULL;
}

static bool is_well_formed(const eaves_tensor *tensor) {
    if (!eaves_dtype_name(tensor->dtype) || tensor->rank < 0 || tensor->rank > EAVES_MAX_RANK)
        return false;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] < 0)
            return false;
    return true;
}

typedef struct TypeName {
    char text[8 + 22 * EAVES_MAX_RANK];
} TypeName;

static TypeName type_name(const eaves_tensor *tensor) {
    TypeName name;
    char *at = name.text, *end = at + sizeof name.text;
    at += snprintf(at, (size_t)(end - at), "%s[", eaves_dtype_name(tensor->dtype));
    for (int axis = 0; axis < tensor->rank; axis++)
        at += snprintf(at, (size_t)(end - at), "%s%" PRId64, axis ? ", " : "", tensor->shape[axis]);
    snprintf(at, (size_t)(end - at), "]");
    return name;
}

bool verify_check_alike(const eaves_tensor *actual, const eaves_tensor *expected, Diag *diag) {
    eaves_tensor settled = *actual;
    for (int axis = 0; axis < EAVES_MAX_RANK && axis < actual->rank; axis++)
        if (actual->shape[axis] == -1)
            settled.shape[axis] = axis < expected->rank ? expected->shape[axis] : 0;
    if (!is_well_formed(&settled) || !is_well_formed(expected))
        return diag_fail(diag, EAVES_ERROR_ARGUMENT, "a tensor's type or shape is not valid");
    TypeName found = type_name(&settled), wanted = type_name(expected);
    return strcmp(found.text, wanted.text) == 0 ||
           diag_fail(diag, EAVES_ERROR_ARGUMENT, "%s is expected, but the result is %s",
                     wanted.text, found.text);
}

// The two are not the same.
static double element_error(double actual, double expected) {
    if (!isfinite(actual) || !isfinite(expected))
        return INFINITY;
    return fabs(actual - expected) / fmax(1, fabs(expected));
}

static eaves_agreement classify(DType dtype, double error) {
    if (!dtype_is_float(dtype) || error >= 1e-3)
        return EAVES_FAILED;
    return error < 1e-5 ? EAVES_UNDER_1E_5 : EAVES_UNDER_1E_3;
}

// At least one element differs, even if one of the tensors has none.
static eaves_difference unlike_extents(int64_t count, int axis, int64_t actual, int64_t expected) {
    return (eaves_difference){.agreement = EAVES_FAILED,
                              .count = count,
                              .differing = count ? count : 1,
                              .error = INFINITY,
                              .actual = (double)actual,
                              .expected = (double)expected,
                              .rank = -1,
                              .index = {axis}};
}

eaves_difference verify_compare(const eaves_tensor *actual, const eaves_tensor *expected) {
    DType dtype = DTYPE_F32;
    dtype_from_code((int)actual->dtype, &dtype);
    eaves_difference result = {.count = (int64_t)eaves_tensor_bytes(actual) / dtype_size(dtype)};
    for (int axis = 0; axis < actual->rank; axis++)
        if (actual->shape[axis] != expected->shape[axis])
            return unlike_extents(result.count, axis, actual->shape[axis], expected->shape[axis]);
    int64_t worst = 0;
    for (int64_t i = 0; i < result.count; i++) {
        Scalar left = scalar_load(dtype, actual->data, i);
        Scalar right = scalar_load(dtype, expected->data, i);
        if (left.u == right.u)
            continue;
        double found = scalar_to_double(dtype, left), wanted = scalar_to_double(dtype, right);
        if (isnan(found) && isnan(wanted))
            continue;
        double error = element_error(found, wanted);
        if (result.differing++ == 0 || error > result.error) {
            result.error = error;
            result.actual = found;
            result.expected = wanted;
            worst = i;
        }
    }
    if (!result.differing)
        return result;
    result.agreement = classify(dtype, result.error);
    result.rank = actual->rank;
    for (int axis = actual->rank - 1; axis >= 0; axis--) {
        result.index[axis] = worst % actual->shape[axis];
        worst /= actual->shape[axis];
    }
    return result;
}

// Tensor cores round each f32 operand to 11 bits. What that costs a sum depends on the size of its
// terms, and not on the size of the result, which may be nearly zero.
static bool is_within_rounding(const eaves_tensor *actual, const eaves_tensor *expected,
                               int64_t count) {
    DType dtype = DTYPE_F32;
    dtype_from_code((int)actual->dtype, &dtype);
    if (!dtype_is_float(dtype))
        return false;
    double peak = 0, worst = 0;
    for (int64_t i = 0; i < count; i++) {
        double found = scalar_to_double(dtype, scalar_load(dtype, actual->data, i));
        double wanted = scalar_to_double(dtype, scalar_load(dtype, expected->data, i));
        if (isfinite(wanted)) {
            peak = fmax(peak, fabs(wanted));
            worst = fmax(worst, fabs(found - wanted));
        }
    }
    return worst <= peak * (dtype == DTYPE_BF16 ? 0.04 : 0.01);
}

eaves_difference verify_compare_under(const eaves_options *options, const eaves_tensor *actual,
                                      const eaves_tensor *expected) {
    eaves_difference result = verify_compare(actual, expected);
    if (options->on_gpu && options->math == MATH_FAST && result.agreement == EAVES_FAILED &&
        isfinite(result.error) && is_within_rounding(actual, expected, result.count))
        result.agreement = EAVES_TENSOR_CORES;
    return result;
}

eaves_agreement verify_worse(eaves_agreement left, eaves_agreement right) {
    if (left == EAVES_FAILED || right == EAVES_FAILED)
        return EAVES_FAILED;
    return left > right ? left : right;
}

eaves_error *eaves_compare(const eaves_tensor *actual, const eaves_tensor *expected,
                           eaves_difference *difference) {
    Diag diag = {0};
    if (!is_well_formed(actual))
        diag_fail(&diag, EAVES_ERROR_ARGUMENT, "a tensor's type or shape is not valid");
    else if (verify_check_alike(actual, expected, &diag))
        *difference = verify_compare(actual, expected);
    return error_from_diag(&diag);
}
