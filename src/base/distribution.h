// Quantiles of measurements.
#ifndef EAVES_BASE_DISTRIBUTION_H
#define EAVES_BASE_DISTRIBUTION_H

#include <stdint.h>

typedef struct Distribution {
    int64_t count;
    double min, p10, p50, p90, max, mean;
} Distribution;

// Sorts the samples, of which there is at least one. A quantile is interpolated linearly.
Distribution distribution_of(double *samples, int64_t count);

#endif
