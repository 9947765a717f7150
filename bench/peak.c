// The peak rate of f32 fused multiply-add: independent chains that never leave the registers.
// Build it as a library with -O2 -march=native -ffp-contract=fast.
#include <stdint.h>

// Enough chains to cover the latency of every FMA unit, and few enough for the registers.
#if defined(__AVX512F__)
enum { LANES = 16, CHAINS = 24 };
#elif defined(__AVX__)
enum { LANES = 8, CHAINS = 12 };
#elif defined(__aarch64__)
enum { LANES = 4, CHAINS = 24 };
#else
enum { LANES = 4, CHAINS = 12 };
#endif

typedef float Vector __attribute__((vector_size(4 * LANES)));

int64_t multiply_and_add(int64_t steps);

// Returns the floating-point operations done.
int64_t multiply_and_add(int64_t steps) {
    volatile Vector opaque = (Vector){0} + 0.5F;
    Vector half = opaque, chains[CHAINS];
#pragma GCC unroll 24
    for (int i = 0; i < CHAINS; i++)
        chains[i] = opaque;
    for (int64_t step = 0; step < steps; step++) {
#pragma GCC unroll 24
        for (int i = 0; i < CHAINS; i++)
            chains[i] = chains[i] * half + half;
    }
#pragma GCC unroll 24
    for (int i = 0; i < CHAINS; i++)
        opaque = chains[i];
    return steps * CHAINS * LANES * 2;
}
