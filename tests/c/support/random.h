// Seeded random numbers, the same on every machine.
#ifndef EAVES_TESTS_RANDOM_H
#define EAVES_TESTS_RANDOM_H

#include <stdint.h>

typedef struct Random {
    uint64_t state;
} Random;

static inline uint32_t random_bits(Random *random) {
    random->state = random->state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)(random->state >> 32);
}

// In [low, high].
static inline int random_between(Random *random, int low, int high) {
    return low + (int)((uint64_t)random_bits(random) * (uint64_t)(high - low + 1) >> 32);
}

// In [-1, 1).
static inline float random_float(Random *random) {
    return (float)(random_bits(random) >> 8) * 0x1p-23F - 1;
}

#endif
