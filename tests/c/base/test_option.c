#include <string.h>

#include "base/option.h"
#include "support/scratch.h"
#include "tools/bench/request.h"
#include "tools/trace/options.h"

typedef struct Meal {
    Arena arena;
    OptionTexts history;
    bool hot;
    int course;
    int64_t guests;
    double litres;
    const char *cook;
    StringList recipes;
} Meal;

#define FIELD(name) OPTION_FIELD(Meal, name)

static const Option rows[] = {
    {"hot", OPTION_FLAG, FIELD(hot), .unrecorded = true},
    {"course", OPTION_CHOICE, FIELD(course), OPTION_CHOICES("soup", "fish", "cake"),
     .by_default = "fish"},
    {"guests", OPTION_INTEGER, FIELD(guests), .least = 1, .most = 1e10, .by_default = "4"},
    {"litres", OPTION_REAL, FIELD(litres), .least = OPTION_ABOVE_ZERO, .most = 9,
     .by_default = "1.5"},
    {"cook", OPTION_STRING, FIELD(cook)},
    {"recipe", OPTION_FILES, FIELD(recipes)},
    {0},
};
static const OptionTable table = {rows, sizeof(Meal), .unknown = "a meal has no",
                                  .history = offsetof(Meal, history)};

static void set(Meal *meal, const char *name, const char *text) {
    assert_null(options_set_from_api(&table, meal, &meal->arena, name, text));
}

static void values_replace_defaults_and_are_recorded(void **state) {
    (void)state;
    Meal meal = {0};
    option_set_defaults(&table, &meal);
    assert_true(!meal.hot && meal.course == 1 && meal.guests == 4 && meal.litres == 1.5);
    char cook[] = "Ann";
    set(&meal, "hot", "1");
    set(&meal, "course", "cake");
    set(&meal, "guests", "10000000000");
    set(&meal, "litres", "1e-9");
    set(&meal, "cook", cook);
    set(&meal, "recipe", "a=b");
    set(&meal, "recipe", "c=d");
    *cook = 0;
    assert_true(meal.hot && meal.course == 2 && meal.guests == 10000000000 && meal.litres == 1e-9);
    assert_string_equal(meal.cook, "Ann");
    assert_int_equal(meal.recipes.count, 2);
    assert_int_equal(meal.history.count, 6);
    assert_string_equal(meal.history.items[0].value, "cake");
    set(&meal, "hot", "false");
    assert_false(meal.hot);
    arena_free(&meal.arena);
}

static void a_bad_value_is_explained_and_changes_nothing(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"wine", "red", "a meal has no 'wine'"},
        {"hot", "yes", "hot must be true or false (1 or 0), not 'yes'"},
        {"course", "Soup", "course must be soup, fish or cake, not 'Soup'"},
        {"guests", "0", "guests must be a whole number from 1 to 10000000000, not '0'"},
        {"guests", "+2", "whole number"},
        {"guests", "1e3", "whole number"},
        {"guests", "18446744073709551617", "whole number"},
        {"litres", "0", "litres must be a number above 0 and at most 9, not '0'"},
        {"litres", "9.1", "at most 9"},
        {"litres", "nan", "at most 9"},
        {"litres", "", "at most 9"},
        {"cook", "", "cook must not be empty"},
        {"recipe", "a=", "recipe must be NAME=FILE, not 'a='"},
    };
    Meal meal = {0};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        eaves_error *error =
            options_set_from_api(&table, &meal, &meal.arena, cases[i][0], cases[i][1]);
        assert_int_equal(eaves_error_status(error), EAVES_ERROR_ARGUMENT);
        assert_non_null(strstr(eaves_error_message(error), cases[i][2]));
        eaves_error_free(error);
    }
    assert_true(!meal.hot && !meal.course && !meal.guests && meal.litres == 0 && !meal.cook);
    assert_int_equal(meal.recipes.count + meal.history.count, 0);
    arena_free(&meal.arena);
}

static void the_library_rows_have_help_and_a_field_of_their_kind(void **state) {
    (void)state;
    const OptionTable *tables[] = {&compile_options, &bench_options, &trace_options};
    for (int i = 0; i < COUNT_OF(tables); i++) {
        for (const Option *row = tables[i]->rows; row->name; row++) {
            assert_non_null(row->help);
            assert_int_equal(row->kind != OPTION_FLAG, row->syntax || row->choices);
            assert_true(row->parse || (row->kind != OPTION_CUSTOM && row->size));
            assert_true(row->kind != OPTION_REAL || row->size == sizeof(double));
        }
    }
}

static void every_target_is_a_choice_of_isa(void **state) {
    (void)state;
    const Option *isa = compile_options.rows;
    while (strcmp(isa->name, "isa") != 0)
        isa++;
    for (int i = 0; target_at(i); i++)
        assert_true(option_find_choice(isa->choices, target_at(i)->name) >= 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_replace_defaults_and_are_recorded),
        cmocka_unit_test(a_bad_value_is_explained_and_changes_nothing),
        cmocka_unit_test(the_library_rows_have_help_and_a_field_of_their_kind),
        cmocka_unit_test(every_target_is_a_choice_of_isa),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
