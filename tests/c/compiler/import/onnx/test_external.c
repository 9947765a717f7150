// The search for external files, which reads a model's bytes before protobuf has checked them.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "compiler/import/onnx/external.h"

// Each line is a tag and what follows it.
static const char model[] = "\x08\x0a"          // ir_version
                            "\x3a\x27"          // graph
                            "\x2a\x25"          // initializer
                            "\x25\x00\x00\x80?" // float_data
                            "\x6a\x0f"          // external_data
                            "\x0a\x08location"  // key
                            "\x12\x03w.0"       // value
                            "\x6a\x0b"          // external_data
                            "\x0a\x06offset"    // key
                            "\x12\x01\x38"      // value
                            "\x70\x01";         // data_location
enum { MODEL_SIZE = sizeof model - 1 };

// In memory of exactly its size, so that a sanitizer sees any read beyond it.
static int count_files(const char *bytes, size_t size) {
    Arena arena = {0};
    ExternalFiles files = {0};
    char *exact = malloc(size);
    assert_non_null(exact);
    memcpy(exact, bytes, size);
    external_map(&files, &arena, NULL, exact, size);
    free(exact);
    LIST_EACH (file, files.files)
        assert_int_equal((*file)->status, EAVES_ERROR_UNSUPPORTED);
    arena_free(&arena);
    return files.files.count;
}

static void finds_the_file_only_in_a_whole_model(void **state) {
    (void)state;
    for (size_t size = 1; size <= MODEL_SIZE; size++)
        assert_int_equal(count_files(model, size), size == MODEL_SIZE);
}

static void stays_within_a_damaged_model(void **state) {
    (void)state;
    for (int position = 0; position < MODEL_SIZE; position++) {
        for (int byte = 0; byte < 256; byte++) {
            char damaged[MODEL_SIZE];
            memcpy(damaged, model, MODEL_SIZE);
            damaged[position] = (char)byte;
            assert_in_range(count_files(damaged, MODEL_SIZE), 0, 1);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_the_file_only_in_a_whole_model),
        cmocka_unit_test(stays_within_a_damaged_model),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
