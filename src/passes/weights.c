#include "passes/weights.h"

#include <math.h>

// The bits of a small multiple. Trained weights have more, even in bf16, since their exponents
// vary.
enum { FEW_BITS = 12 };

static double element(DType dtype, const void *data, int64_t i) {
    return dtype == DTYPE_F32 ? weight_at(data, i)
                              : scalar_to_double(dtype, scalar_load(dtype, data, i));
}

WeightRange weights_range(DType dtype, const void *data, int64_t first, int64_t count) {
    WeightRange range = {INFINITY, -INFINITY, INFINITY, true};
    for (int64_t i = first; i < first + count; i++) {
        double weight = element(dtype, data, i), size = weight == 0 ? INFINITY : fabs(weight);
        range.least = weight < range.least ? weight : range.least;
        range.most = weight > range.most ? weight : range.most;
        range.smallest = size < range.smallest ? size : range.smallest;
        range.finite &= isfinite(weight) != 0;
    }
    return range;
}

bool weights_sum_exactly(DType dtype, const void *data, int64_t first, int64_t count,
                         const WeightRange *range) {
    int exponent;
    frexp(fmax(-range->least, range->most), &exponent);
    int shift = exponent < FEW_BITS ? FEW_BITS - exponent : 0;
    for (int64_t i = first; i < first + count; i++) {
        double multiple = ldexp(element(dtype, data, i), shift);
        if (multiple != floor(multiple))
            return false;
    }
    return true;
}
