// The statistics of comparisons, for everything in the project that makes them: the order in which
// rivals take turns, and the verdict on their paired times (docs/bench.md).
#ifndef EAVES_TOOLS_MEASURE_STATISTICS_H
#define EAVES_TOOLS_MEASURE_STATISTICS_H

#include "base/distribution.h"

// Of a ratio's interval.
#define RATIO_CONFIDENCE 0.99
// Ratios within this factor of 1 are not worth telling apart: where code and data happen to lie in
// memory moves a time by about as much, and does not average out within one process.
#define RATIO_MARGIN 1.02

// Who takes turn `turn` of round `round`. Over 2 * `count` rounds each goes in every place equally
// often, and before each other as often as after.
int balanced_turn(int count, int64_t round, int turn);

typedef enum Verdict { VERDICT_UNCLEAR, VERDICT_SAME, VERDICT_FASTER, VERDICT_SLOWER } Verdict;

const char *verdict_name(Verdict verdict);

typedef struct Ratio {
    double p50;
    double low, high; // 0 and infinity for a single pair
    Verdict verdict;
} Ratio;

// Each of the `count` ratios, at least one, is a candidate's time over that of the baseline beside
// it, and is positive. Sorts them.
Ratio ratio_of(double *ratios, int64_t count);

#endif
