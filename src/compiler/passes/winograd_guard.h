// Winograd's method makes each output of a tile from all the tile's inputs, and counts on those
// outside the output's window to cancel. They do so only to within their own rounding error, and an
// infinity never does. The guard keeps the method to the filters and the pixels where that is
// harmless, and has every other output summed directly.
#ifndef EAVES_COMPILER_PASSES_WINOGRAD_GUARD_H
#define EAVES_COMPILER_PASSES_WINOGRAD_GUARD_H

#include <string.h>

#include "compiler/graph/builder.h"

enum { TAPS = 3 };
// The axes of a convolution's operands.
enum { BATCH, OUTPUT, ROW, COLUMN, TAP_ROW, TAP_COLUMN, CHANNEL };

// The f32 elements of [output, channel, tap, tap].
typedef struct Filters {
    const void *taps;
    int64_t outputs, channels;
} Filters;

// An element of f32 data, which may be unaligned.
static inline float weight_at(const void *data, int64_t i) {
    float weight;
    memcpy(&weight, (const char *)data + i * (int64_t)sizeof weight, sizeof weight);
    return weight;
}

// Whether no filter counts or selects. The results of such a one are meant to be exact.
bool guard_admits(const Filters *filters);

// The constants that the guard of one set of filters reads.
typedef struct Guard {
    Node *taps;  // [tap, tap, channel, output], for the direct sum
    Node *gains; // by channel: how much its inputs count in the size of a pixel
    Node *noise; // by output: the most error for a tile of size 1. NULL if no tap is zero.
} Guard;

Guard guard_prepare(Builder *b, const Filters *filters);

// `estimate` where it can be trusted, and otherwise the direct sum. `image` is padded to whole
// tiles, each of which gives `side` by `side` outputs.
Node *guard_apply(Builder *b, const Guard *guard, Node *image, int side, Node *estimate);

#endif
