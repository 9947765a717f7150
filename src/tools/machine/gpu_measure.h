// A GPU of this machine: what its driver says about it, and what it measures.
#ifndef EAVES_TOOLS_MACHINE_GPU_MEASURE_H
#define EAVES_TOOLS_MACHINE_GPU_MEASURE_H

#include "tools/machine/device.h"

// Fills in all but the rates and the cost of a launch.
MUST_USE bool gpu_describe(Arena *arena, int number, Device *device, Diag *diag);
// Adds those to a description. Takes about a second, and needs NVRTC.
MUST_USE bool gpu_measure(Arena *arena, const Progress *progress, Device *device, Diag *diag);

#endif
