// What the arithmetic passes ask about a run of constant weights, before they rewrite a sum of
// them.
#ifndef EAVES_PASSES_WEIGHTS_H
#define EAVES_PASSES_WEIGHTS_H

#include <string.h>

#include "base/dtype.h"

// An element of f32 data, which may be unaligned.
static inline float weight_at(const void *data, int64_t i) {
    float weight;
    memcpy(&weight, (const char *)data + i * (int64_t)sizeof weight, sizeof weight);
    return weight;
}

typedef struct WeightRange {
    double least, most;
    double smallest; // magnitude that is not zero; infinity if there is none
    bool finite;
} WeightRange;

// Of `count` elements of f32 or f64 data, from `first` on.
WeightRange weights_range(DType dtype, const void *data, int64_t first, int64_t count);

// Whether finite weights are integers, or small multiples of one power of two. Their products with
// small integers then add up with no rounding.
bool weights_sum_exactly(DType dtype, const void *data, int64_t first, int64_t count,
                         const WeightRange *range);

#endif
