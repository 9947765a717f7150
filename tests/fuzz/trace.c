// A libFuzzer target for the readers of perf.data and SPE.
#include "fuzz.h"
#include "trace_harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    exercise_trace(bytes, size);
    return 0;
}
