// What libFuzzer calls and offers, and what the targets' mutators share.
#ifndef EAVES_TESTS_FUZZ_FUZZ_H
#define EAVES_TESTS_FUZZ_FUZZ_H

#include <stddef.h>

#include "base/arena.h"
#include "support/random.h"

// libFuzzer looks for the mutators by name, and does not find hidden symbols.
#pragma GCC visibility push(default)
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *bytes, size_t capacity,
                                 unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);
#pragma GCC visibility pop

// In [0, count), where count > 0.
static inline size_t pick(Random *random, size_t count) {
    return random_bits(random) % count;
}

static inline bool one_in(Random *random, size_t count) {
    return pick(random, count) == 0;
}

#define PICK_FROM(random, array) ((array)[pick(random, COUNT_OF(array))])

// A small number, one near `old`, or one at the edge of a type or a limit.
static inline int64_t awkward_integer(Random *random, int64_t old) {
    static const int powers[] = {4, 6, 8, 16, 24, 30, 31, 31, 32, 32, 40, 61, 62, 63, 63};
    uint64_t step = (uint64_t)random_between(random, -1, 1);
    if (one_in(random, 2))
        return random_between(random, -2, 9);
    if (one_in(random, 3))
        return (int64_t)((uint64_t)old * (1 + pick(random, 2)) + step);
    uint64_t edge = (UINT64_C(1) << PICK_FROM(random, powers)) + step;
    return (int64_t)(one_in(random, 4) ? 0 - edge : edge);
}

#endif
