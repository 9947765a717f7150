#include "tools/measure/compare.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/error.h"
#include "engine/options.h"
#include "engine/session/execution.h"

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

bool compare_types(const eaves_tensor *actual, const eaves_tensor *expected, Diag *diag) {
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

// Of two elements that differ: absolute for small values, and relative for large ones.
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

// For tensors whose extents differ along `axis`. That counts as a difference even if one is empty.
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

static bool is_tolerated(const Tolerance *tolerance, double actual, double expected) {
    if (!isfinite(actual) || !isfinite(expected))
        return isnan(actual) && isnan(expected);
    return tolerance &&
           fabs(actual - expected) <= tolerance->absolute + tolerance->relative * fabs(expected);
}

eaves_difference compare_within(const eaves_tensor *actual, const eaves_tensor *expected,
                                const Tolerance *tolerance, int64_t *first) {
    DType dtype = tensor_dtype(actual);
    eaves_difference result = {.count = tensor_element_count(actual)};
    for (int axis = 0; axis < actual->rank; axis++)
        if (actual->shape[axis] != expected->shape[axis])
            return unlike_extents(result.count, axis, actual->shape[axis], expected->shape[axis]);
    if (!result.count || memcmp(actual->data, expected->data, eaves_tensor_bytes(actual)) == 0)
        return result;
    int64_t worst = 0;
    for (int64_t i = 0; i < result.count; i++) {
        Scalar left = scalar_load(dtype, actual->data, i);
        Scalar right = scalar_load(dtype, expected->data, i);
        if (left.u == right.u)
            continue;
        double found = scalar_to_double(dtype, left), wanted = scalar_to_double(dtype, right);
        if (dtype_is_float(dtype) && is_tolerated(tolerance, found, wanted))
            continue;
        if (!result.differing)
            *first = i;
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

eaves_difference compare_tensors(const eaves_tensor *actual, const eaves_tensor *expected) {
    int64_t first;
    return compare_within(actual, expected, NULL, &first);
}

// Tensor cores round each f32 operand to 11 bits. What that costs a sum depends on the size of its
// terms, and not on the size of the result, which may be nearly zero.
static bool is_within_rounding(const eaves_tensor *actual, const eaves_tensor *expected,
                               int64_t count) {
    DType dtype = tensor_dtype(actual);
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

eaves_difference compare_under_options(const eaves_options *options, const eaves_tensor *actual,
                                       const eaves_tensor *expected) {
    eaves_difference result = compare_tensors(actual, expected);
    if (options->on_gpu && options->math == MATH_FAST && result.agreement == EAVES_FAILED &&
        isfinite(result.error) && is_within_rounding(actual, expected, result.count))
        result.agreement = EAVES_TENSOR_CORES;
    return result;
}

eaves_agreement agreement_worse(eaves_agreement left, eaves_agreement right) {
    if (left == EAVES_FAILED || right == EAVES_FAILED)
        return EAVES_FAILED;
    return left > right ? left : right;
}

eaves_error *eaves_compare(const eaves_tensor *actual, const eaves_tensor *expected,
                           eaves_difference *difference) {
    Diag diag = {0};
    if (!is_well_formed(actual))
        diag_fail(&diag, EAVES_ERROR_ARGUMENT, "a tensor's type or shape is not valid");
    else if (compare_types(actual, expected, &diag))
        *difference = compare_tensors(actual, expected);
    return error_from_diag(&diag);
}
