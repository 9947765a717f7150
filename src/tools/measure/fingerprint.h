// A small summary of tensors, by which two builds of a model are compared kernel by kernel without
// keeping every intermediate result. The model's outputs alone would not do: a Relu or an ArgMax
// can hide a wrong element from them.
#ifndef EAVES_TOOLS_MEASURE_FINGERPRINT_H
#define EAVES_TOOLS_MEASURE_FINGERPRINT_H

#include "compiler/loops/loops.h"
#include "tools/measure/observer.h"

enum { SKETCH_SIZE = 32 };

// Starts zeroed.
typedef struct Fingerprint {
    uint64_t hash; // of the bits. All NaNs count as equal
    // A count sketch: each finite element is added to one of these sums, or subtracted from it, as
    // a hash of its position decides. Two sketches are about as far apart as their tensors.
    double sketch[SKETCH_SIZE];
    double squares;
    int64_t count, finite;
} Fingerprint;

// For an observer's `after`: adds the elements that a launch of `function` has just stored.
MUST_USE bool fingerprint_add_launch(Fingerprint *print, const Function *function,
                                     const ObservedLaunch *launch, Diag *diag);
void fingerprint_add_tensor(Fingerprint *print, const eaves_tensor *tensor);
// Whether the two differ by no more than the rounding of tensor cores explains.
bool fingerprint_is_near(const Fingerprint *found, const Fingerprint *expected);

#endif
