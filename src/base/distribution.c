#include "base/distribution.h"

#include <assert.h>
#include <stdlib.h>

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double quantile(const double *sorted, int64_t count, double share) {
    double position = share * (double)(count - 1);
    int64_t below = (int64_t)position;
    if (below + 1 == count)
        return sorted[below];
    return sorted[below] + (position - (double)below) * (sorted[below + 1] - sorted[below]);
}

Distribution distribution_of(double *samples, int64_t count) {
    assert(count > 0);
    qsort(samples, (size_t)count, sizeof *samples, ascending);
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += samples[i];
    return (Distribution){.count = count,
                          .min = samples[0],
                          .p10 = quantile(samples, count, 0.1),
                          .p50 = quantile(samples, count, 0.5),
                          .p90 = quantile(samples, count, 0.9),
                          .max = samples[count - 1],
                          .mean = sum / (double)count};
}
