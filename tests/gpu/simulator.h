// A simulated GPU: a libcuda and a libnvrtc that Eaves opens in place of NVIDIA's. The "cubin" is
// the kernels' source, compiled for the host. See "The simulated GPU" in docs/development.md.
//
// This is what its libcuda exports beyond runtime/cuda/api.h. Tests may link to it.
#ifndef EAVES_TESTS_GPU_SIMULATOR_H
#define EAVES_TESTS_GPU_SIMULATOR_H

#include <stdlib.h>

#pragma GCC visibility push(default)

// Replaces the settings, which at first are those in $EAVES_SIM. Also restarts the counts of calls,
// and forgets a kernel's failure. The settings are words between spaces:
//
//     devices=1 capability=90 driver=13000 memory=8589934592 multiprocessors=132 l2=52428800
//                    (these are the defaults)
//     fail=N         the Nth call from now fails...
//     in=cuMemAlloc  ...counting only this function's
//     with=700       ...with this CUresult, not 999. From 700 to 719, all later calls fail too
//     backwards=1    blocks and threads always run in one order (0) or the other, not by turns
//     capturing=1    every stream is being captured by someone else
//     leaks=1        the process's exit status is 70 if an object is still alive then
void sim_configure(const char *settings);

// The calls of a function, by its documented name; or "calls" for all of them, "kernels" for the
// grids that have run, "queued" for work that has not, or live "objects" or "bytes".
long sim_count(const char *what);

// What was last done wrong, or "". It has also been printed.
const char *sim_complaint(void);

#pragma GCC visibility pop

#ifdef SIM_LIBNVRTC
// For the C tests: has Eaves open the simulator.
static inline void sim_select(void) {
    setenv("EAVES_LIBCUDA", SIM_LIBCUDA, 1);
    setenv("EAVES_LIBNVRTC", SIM_LIBNVRTC, 1);
}
#endif

#endif
