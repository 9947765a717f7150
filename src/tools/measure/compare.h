// Comparing a result with the tensor that was expected. All NaNs count as equal.
#ifndef EAVES_TOOLS_MEASURE_COMPARE_H
#define EAVES_TOOLS_MEASURE_COMPARE_H

#include "base/diag.h"
#include "eaves.h"

// Fails, saying how `expected` is wrong, unless the two have one type and shape. An extent of
// `actual` that is known only after a run matches any.
MUST_USE bool compare_types(const eaves_tensor *actual, const eaves_tensor *expected, Diag *diag);

// A finite float passes if |actual - expected| <= absolute + relative * |expected|. Integers and
// infinities must still be equal.
typedef struct Tolerance {
    double absolute, relative;
} Tolerance;

// In the three functions below, the tensors have one type and rank.

// Counts the elements whose bits differ, and finds the worst.
eaves_difference compare_tensors(const eaves_tensor *actual, const eaves_tensor *expected);
// The same, but ignores the elements that pass `tolerance`, which may be NULL. If some other
// element differs, sets `*first` to the flat index of the first one.
eaves_difference compare_within(const eaves_tensor *actual, const eaves_tensor *expected,
                                const Tolerance *tolerance, int64_t *first);
// Like compare_tensors, for a model that was compiled with `options`. Where those allow tensor
// cores, a failure that their rounding explains becomes EAVES_TENSOR_CORES.
eaves_difference compare_under_options(const eaves_options *options, const eaves_tensor *actual,
                                       const eaves_tensor *expected);

eaves_agreement agreement_worse(eaves_agreement left, eaves_agreement right);

#endif
