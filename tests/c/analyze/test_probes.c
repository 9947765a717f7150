// Every probe runs at every width that this machine has, and keeps to its bytes.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "analyze/probes.h"
#include "schedule/target.h"

static bool exists(Probe probe, int lanes) {
    const Target *native = target_find("native");
    if (probe == PROBE_DOT_I16 || probe == PROBE_DOT_I8)
        return native->byte_dots && lanes == native->lanes;
    return probe != PROBE_FMA_I8 || lanes > 4;
}

static void test_probes_keep_to_their_bytes(void **state) {
    (void)state;
    for (int lanes = 4; lanes <= target_find("native")->lanes; lanes *= 2) {
        for (int probe = 0; probe < PROBE_READ; probe++)
            if (exists((Probe)probe, lanes))
                probe_compute((Probe)probe, lanes, 3);
        char bytes[3 * PROBE_BLOCK] = {0}, *middle = bytes + PROBE_BLOCK;
        middle[0] = 7;
        for (int probe = PROBE_READ; probe < PROBE_COUNT; probe++)
            probe_memory((Probe)probe, lanes, middle, PROBE_BLOCK, 2);
        assert_int_equal(middle[PROBE_BLOCK - 4 * lanes], 7);
        assert_null(memchr(bytes, 7, PROBE_BLOCK));
        assert_null(memchr(middle + PROBE_BLOCK, 7, PROBE_BLOCK));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_probes_keep_to_their_bytes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
