// How long a kernel takes on a calibrated machine.
//
// On a CPU, a block of statements takes as long as the busiest part of the core: the vector units,
// the load or store ports, the front end, or a chain of dependent sums. To that comes the part of
// the time for its data that the arithmetic does not hide. How fast data first arrives depends on
// how much else has been touched since its last use, which may have been in the run before.
#ifndef EAVES_TOOLS_ANALYZE_ESTIMATE_H
#define EAVES_TOOLS_ANALYZE_ESTIMATE_H

#include "tools/analyze/analysis.h"

// Sets the estimate in each launch's cost, whose other parts are set.
void estimate_launches(Analysis *analysis);
// The same for a measured GPU: the slowest of its units, on the multiprocessor that gets the most
// blocks, and the launch.
void estimate_gpu_launches(Analysis *analysis);

#endif
