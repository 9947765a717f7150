// Every probe runs at every width that this machine has, and keeps to its bytes.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "compiler/target/target.h"
#include "tools/machine/probes.h"

static void test_probes_keep_to_their_bytes(void **state) {
    (void)state;
    const Target *native = target_find("native");
    for (int lanes = 4; lanes <= native->lanes; lanes *= 2) {
        for (int probe = 0; probe < PROBE_READ; probe++)
            if (probe != PROBE_FMA_I8 || lanes > 4)
                probe_compute((Probe)probe, lanes,
                              target_has_byte_dots(native) && lanes == native->lanes, 3);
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
