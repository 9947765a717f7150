// Quantities, columns and JSON as they are written.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "tools/report/columns.h"
#include "tools/report/display.h"
#include "tools/report/page.h"

static void test_quantities_keep_three_digits(void **state) {
    (void)state;
    Arena a = {0};
    assert_string_equal(show_number(&a, 1.0 / 12), "0.0833");
    assert_string_equal(show_number(&a, 99.96), "100");
    assert_string_equal(show_exact(&a, -905969664), "-905,969,664");
    assert_string_equal(show_bytes(&a, 999600), "1.00 MB");
    assert_string_equal(show_seconds(&a, 41.23e-6), "41.2 us");
    assert_string_equal(show_percent(&a, 0.00049), "0.049%");
    assert_string_equal(show_count(&a, NAN), "-");
    arena_free(&a);
}

static void test_columns_line_up_by_characters(void **state) {
    (void)state;
    Arena arena = {0};
    Text text = {.arena = &arena};
    Columns table = {.arena = &arena, .align = "lrl"};
    columns_add_all(&table, "name", "n", "", "\xc3\xa9", "100", "a\nb", NULL);
    columns_print(&text, &table, " ");
    assert_string_equal(text_string(&text), " name    n\n \xc3\xa9     100  a\\x0ab\n");
    arena_free(&arena);
}

static void test_numbers_are_short_unless_that_loses_bits(void **state) {
    (void)state;
    Arena arena = {0};
    Diag diag = {0};
    Text text = {.arena = &arena};
    json_t *list = json_pack("[f o o]", 0.1, report_number(INFINITY), report_count(7.2));
    assert_true(report_dump(&text, list, true, &diag));
    json_array_set_new(list, 0, json_real(0.1 + 0.2));
    assert_true(report_dump(&text, list, true, &diag));
    assert_string_equal(text_string(&text), "[0.1,null,7]\n[0.30000000000000004,null,7]\n");
    json_decref(list);
    arena_free(&arena);
}

static void test_a_pages_data_has_no_markup(void **state) {
    (void)state;
    Arena arena = {0};
    Diag diag = {0};
    Text text = {.arena = &arena};
    json_t *name = json_pack("[o]", report_string(&arena, "</script><!--\xff"));
    assert_true(report_page(&text, "tools/analyze/page.js", name, &diag));
    assert_non_null(strstr(text_string(&text), "[\"\\u003c/script>\\u003c!--\\uFFFD\"]"));
    json_decref(name);
    arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_quantities_keep_three_digits),
        cmocka_unit_test(test_columns_line_up_by_characters),
        cmocka_unit_test(test_numbers_are_short_unless_that_loses_bits),
        cmocka_unit_test(test_a_pages_data_has_no_markup),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
