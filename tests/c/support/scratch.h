// A cmocka fixture: each test runs inside an empty directory of its own.
#ifndef EAVES_TESTS_SUPPORT_SCRATCH_H
#define EAVES_TESTS_SUPPORT_SCRATCH_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/file.h"

static inline int enter_scratch(void **state) {
    char name[] = "/tmp/eaves-test-XXXXXX";
    *state = mkdtemp(name) ? strdup(name) : NULL;
    return !*state || chdir(name);
}

static inline int leave_scratch(void **state) {
    file_remove_tree(*state);
    free(*state);
    return chdir("/");
}

#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

static inline void put_bytes(const char *path, const void *bytes, size_t size) {
    Diag diag = {0};
    assert_true(file_write(path, bytes, size, &diag));
}

static inline void put_text(const char *path, const char *text) {
    put_bytes(path, text, strlen(text));
}

static inline void assert_mentions(const char *message, const char *part) {
    if (!strstr(message, part))
        fail_msg("\"%s\" lacks \"%s\"", message, part);
}

#endif
