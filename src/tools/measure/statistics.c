#include "tools/measure/statistics.h"

#include <math.h>

#include "base/arena.h"

// Student's t at RATIO_CONFIDENCE, by degrees of freedom from 1.
static const double student[] = {63.657, 9.925, 5.841, 4.604, 4.032, 3.707, 3.499,
                                 3.355,  3.250, 3.169, 3.106, 3.055, 3.012, 2.977};

int balanced_turn(int count, int64_t round, int turn) {
    // For two, rotating is already reversing.
    bool reversed = count > 2 && round / count % 2;
    return (int)((round + (reversed ? count - 1 - turn : turn)) % count);
}

const char *verdict_name(Verdict verdict) {
    static const char *const names[] = {[VERDICT_UNCLEAR] = "unclear",
                                        [VERDICT_SAME] = "same",
                                        [VERDICT_FASTER] = "faster",
                                        [VERDICT_SLOWER] = "slower"};
    return names[verdict];
}

// How many samples may be left out at each end, so that the rest still span the true median. The
// number of samples below that median is binomial, whatever their distribution.
static int64_t outside_median_interval(int64_t count) {
    double log_term = -(double)count * M_LN2, tail = exp(log_term);
    for (int64_t outside = 0;; outside++) {
        log_term += log((double)(count - outside) / (double)(outside + 1));
        tail += exp(log_term);
        if (2 * tail > 1 - RATIO_CONFIDENCE)
            return outside;
    }
}

// Ranks say too little about a few samples, so their logarithms are taken to be normal.
static void student_interval(const double *ratios, int64_t count, Ratio *ratio) {
    double mean = 0, squares = 0;
    for (int64_t i = 0; i < count; i++)
        mean += log(ratios[i]) / (double)count;
    for (int64_t i = 0; i < count; i++)
        squares += (log(ratios[i]) - mean) * (log(ratios[i]) - mean);
    double reach = student[count - 2] * sqrt(squares / (double)(count - 1) / (double)count);
    ratio->low = fmin(exp(mean - reach), ratio->p50);
    ratio->high = fmax(exp(mean + reach), ratio->p50);
}

Ratio ratio_of(double *ratios, int64_t count) {
    Ratio ratio = {.p50 = distribution_of(ratios, count).p50, .high = INFINITY};
    if (count - 1 > COUNT_OF(student)) {
        int64_t outside = outside_median_interval(count);
        ratio.low = ratios[outside];
        ratio.high = ratios[count - 1 - outside];
    } else if (count > 1) {
        student_interval(ratios, count, &ratio);
    }
    if (ratio.low > 1 && ratio.p50 > RATIO_MARGIN)
        ratio.verdict = VERDICT_SLOWER;
    else if (ratio.high < 1 && ratio.p50 < 1 / RATIO_MARGIN)
        ratio.verdict = VERDICT_FASTER;
    else if (ratio.low >= 1 / RATIO_MARGIN && ratio.high <= RATIO_MARGIN)
        ratio.verdict = VERDICT_SAME;
    return ratio;
}
