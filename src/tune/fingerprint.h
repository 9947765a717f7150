// What is kept of tensors' elements, to compare two builds. The model's outputs alone would not do
// for a gate: a Relu or an ArgMax can hide a wrong element from them.
#ifndef EAVES_TUNE_FINGERPRINT_H
#define EAVES_TUNE_FINGERPRINT_H

#include "loops/loops.h"

enum { SKETCH_SIZE = 32 };

// Starts zeroed.
typedef struct Fingerprint {
    uint64_t hash; // of the bits. All NaNs count as equal
    // Each finite element is added to one of these sums, or taken from it, as its position decides.
    // Two such sketches are about as far apart as their tensors.
    double sketch[SKETCH_SIZE];
    double squares;
    int64_t count, finite;
} Fingerprint;

// Which of a launch's buffers it stores to; -1 if none.
int fingerprint_buffer(const Function *function);
// From the start of that buffer to the end of the stored tensor.
size_t fingerprint_bytes(const Function *function, const int64_t *dims);
// Adds the elements that a launch has just stored in `buffer`.
void fingerprint_add_launch(Fingerprint *print, const Function *function, const void *buffer,
                            const int64_t *dims);
void fingerprint_add_tensor(Fingerprint *print, const eaves_tensor *tensor);
// Whether the two differ by no more than the rounding of tensor cores explains.
bool fingerprint_is_near(const Fingerprint *found, const Fingerprint *expected);

#endif
