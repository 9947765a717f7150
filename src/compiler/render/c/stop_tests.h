// Where a kernel tests whether its run is to stop.
//
// The runtime tests between tasks, which is enough for most kernels. But one task may be a whole
// sort or scan, or grow with a symbolic extent. So a loop whose bounds allow it to run for long
// has a test too, at a depth where that costs next to nothing.
#ifndef EAVES_COMPILER_RENDER_C_STOP_TESTS_H
#define EAVES_COMPILER_RENDER_C_STOP_TESTS_H

#include "compiler/loops/loops.h"

enum { STRIP_ITERATIONS = 1 << 16 };

typedef enum StopTest {
    STOP_TEST_NONE,
    STOP_TEST_EACH_ITERATION,
    STOP_TEST_EACH_STRIP, // the loop is strip-mined, by STRIP_ITERATIONS
} StopTest;

StopTest stop_test_for(const Stmt *loop);

#endif
