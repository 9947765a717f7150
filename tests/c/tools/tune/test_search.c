// The search's decisions, on made-up times and a made-up machine. Nothing is compiled or run.
#include "tools/tune/search.h"

#include <math.h>

#include "engine/tuning.h"
#include "support/scratch.h"

// Kernels 0 and 1 are equal layers.
static const char program[] =
    "func.func @main(%x: tensor<96x384xf32>, %w: tensor<384x384xf32>, %v: tensor<384x64xf32>,\n"
    "                %s: tensor<8xf32>) -> (tensor<96x64xf32>, tensor<8xf32>) {\n"
    "  %a = dlc.matmul %x, %w : (tensor<96x384xf32>, tensor<384x384xf32>) -> tensor<96x384xf32>\n"
    "  %b = dlc.matmul %a, %w : (tensor<96x384xf32>, tensor<384x384xf32>) -> tensor<96x384xf32>\n"
    "  %c = dlc.matmul %b, %v : (tensor<96x384xf32>, tensor<384x64xf32>) -> tensor<96x64xf32>\n"
    "  %t = dlc.relu %s : tensor<8xf32>\n"
    "  return %c, %t : tensor<96x64xf32>, tensor<8xf32>\n"
    "}\n";

enum { REPEATED, THIRD, SMALL, FAMILIES };

typedef struct World {
    eaves_options options;
    Analysis *analysis;
    Experience experience;
    Search search;
    Family **families;
} World;

static int setup(void **state) {
    World *w = *state = calloc(1, sizeof *w);
    if (!w)
        return 1;
    w->options = (eaves_options){.math = MATH_REPRO, .target = target_find("avx2"), .threads = 4};
    Device device = {.name = "made up",
                     .threads = 4,
                     .all = {.gflops[DTYPE_F32] = 400, .GBps[LEVEL_DRAM] = 1e4},
                     .one = {.gflops[DTYPE_F32] = 100, .GBps[LEVEL_DRAM] = 1e4},
                     .calibration = {.fma_ns = 0.16, .fma_latency_ns = 1.28}};
    Diag diag = {0};
    Compilation compilation = {&w->options, &diag, .input = {program, strlen(program)}};
    w->analysis = analysis_without_running(compilation, &device);
    return !w->analysis;
}

static int teardown(void **state) {
    World *w = *state;
    eaves_analysis_free(&w->analysis->public);
    free(w);
    return 0;
}

// The two equal kernels take so many times their roof, and the other kernels so many times theirs.
static void begin(World *w, double repeated, double others, const json_t *document) {
    for (int k = 0; k < w->analysis->public.kernel_count; k++) {
        KernelReport *report = &w->analysis->kernels[k];
        report->measured.time = report->cost.roof_time * (k < 2 ? repeated : others);
    }
    w->search = search_new(w->analysis, &w->options, document, &w->experience);
    w->families = w->search.families.items;
    assert_int_equal(w->search.families.count, FAMILIES);
}

static void judge(const Round *round, Gate gate, Ratio ratio) {
    LIST_EACH (candidate, *round) {
        candidate->gate = gate;
        candidate->ratio = ratio;
    }
}

static void play(World *w, Gate gate, Ratio ratio) {
    Round round = search_plan(&w->search, 1);
    assert_int_equal(round.count, 1);
    judge(&round, gate, ratio);
    search_record(&w->search, &round);
}

static const Ratio faster = {0.8, 0.79, 0.81, VERDICT_FASTER},
                   slower = {1.2, 1.1, 1.3, VERDICT_SLOWER}, same = {1, 0.99, 1.01, VERDICT_SAME},
                   unclear = {0.8, 0.5, 1.3, VERDICT_UNCLEAR};

static void equal_layers_share_a_family_and_try_different_schedules(void **state) {
    World *w = *state;
    begin(w, 2, 1, NULL);
    assert_int_equal(w->families[REPEATED]->members.count, 2);
    Round round = search_plan(&w->search, 10);
    assert_int_equal(round.count, 2);
    assert_string_not_equal(round.items[0].choice.text, round.items[1].choice.text);
    for (int i = 0; i < round.count; i++) {
        assert_int_equal(round.items[i].kernels.count, 1);
        assert_int_equal(round.items[i].kernels.items[0], i);
    }
}

static void the_roofline_decides_who_is_tried(void **state) {
    World *w = *state;
    begin(w, 1.02, 3, NULL);
    assert_int_equal(w->families[REPEATED]->standing, STANDING_NEAR_ROOF);
    assert_int_equal(w->families[SMALL]->standing, STANDING_NEGLIGIBLE);
    Round round = search_plan(&w->search, 10);
    assert_int_equal(round.count, 1);
    assert_ptr_equal(round.items[0].family, w->families[THIRD]);

    begin(w, 3, 3, NULL);
    assert_ptr_equal(search_plan(&w->search, 1).items[0].family, w->families[REPEATED]);
    // A roof that the kernel beats says nothing.
    begin(w, 0.5, 1, NULL);
    assert_int_equal(w->families[REPEATED]->standing, STANDING_OPEN);
}

static void schedules_that_cannot_win_are_not_tried(void **state) {
    World *w = *state;
    begin(w, 1.15, 1, NULL);
    Family *family = w->families[REPEATED];
    static const struct {
        const char *text;
        double roofs;
    } cases[] = {
        {"register(m=6, n=16) tile(m=6) threads(m)", 1},
        {"register(m=6, n=16) tile(m=48) threads(m)", 2}, // two of four threads
        {"register(m=2, n=8) tile(m=6) threads(m)", 4},   // two of eight sums in flight
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Schedule s = family->standard.schedule;
        assert_null(tuning_try(w->analysis->arena, family->ground.kernel, family->ground.target,
                               cases[i].text, &s));
        assert_float_equal(search_least_time(&w->search, family, &s) / family->roof, cases[i].roofs,
                           1e-6);
    }
    for (Round round; (round = search_plan(&w->search, 2)).count;) {
        LIST_EACH (candidate, round)
            assert_true(search_least_time(&w->search, family, &candidate->choice.schedule) <
                        family->time);
        judge(&round, GATE_PASSED, same);
        search_record(&w->search, &round);
    }
    assert_true(family->pruned > 0 && family->tries > 0);
    assert_int_equal(family->standing, STANDING_EXHAUSTED);
}

// The least is several moves from the default.
static double made_up_cost(const Schedule *s) {
    return 1 + 0.2 * fabs(log2(s->unroll)) + 0.2 * fabs(s->reg[AXIS_N] / 8.0 - 4) +
           0.2 * !(s->stage & STAGE_LHS);
}

static void the_search_climbs_to_the_best_schedule(void **state) {
    World *w = *state;
    for (unsigned short seed = 0; seed < 5; seed++) {
        w->experience = (Experience){.random = {seed, seed, seed}};
        begin(w, 10, 1, NULL);
        const Family *family = w->families[REPEATED];
        Table tried = {.arena = w->analysis->arena};
        for (Round round; (round = search_plan(&w->search, 2)).count;) {
            LIST_EACH (c, round) {
                assert_null(table_get_string(&tried, c->choice.text));
                table_put_string(&tried, c->choice.text, c);
                double r =
                    made_up_cost(&c->choice.schedule) / made_up_cost(&family->standard.schedule);
                c->gate = GATE_PASSED;
                c->ratio = ratio_of((double[]){r, r, r}, 3);
            }
            search_record(&w->search, &round);
        }
        assert_float_equal(made_up_cost(&family->best.schedule), 1, 1e-9);
    }
}

static void a_win_needs_equal_bits_and_a_clear_verdict(void **state) {
    World *w = *state;
    begin(w, 10, 1, NULL);
    play(w, GATE_FAILED, faster);
    play(w, GATE_UNKNOWN, faster);
    play(w, GATE_PASSED, unclear);
    assert_null(w->families[REPEATED]->best.text);
    assert_false(w->families[REPEATED]->changed);
    play(w, GATE_PASSED, faster);
    assert_non_null(w->families[REPEATED]->best.text);
    assert_true(w->families[REPEATED]->changed);
}

static void a_winner_must_win_again_and_so_must_the_whole_model(void **state) {
    World *w = *state;
    const struct {
        Ratio kernel, whole;
        bool kept;
    } cases[] = {{faster, faster, true}, {faster, unclear, true}, {unclear, faster, false},
                 {faster, same, false},  {faster, slower, false}, {same, faster, false}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        begin(w, 10, 1, NULL);
        play(w, GATE_PASSED, faster);
        Round finalists = search_finalists(&w->search);
        assert_int_equal(finalists.items[0].kernels.count, 2);
        judge(&finalists, GATE_PASSED, cases[i].kernel);
        search_settle(&finalists, cases[i].whole);
        assert_int_equal(w->families[REPEATED]->best.text != NULL, cases[i].kept);
    }
}

static void begin_with_entry(World *w, const char *text) {
    begin(w, 10, 1, NULL);
    json_t *document = json_pack("{s:{s:{s:{s:s}}}}", "targets", "avx2",
                                 w->families[REPEATED]->signature.text, "schedule", text);
    begin(w, 10, 1, document);
    json_decref(document);
}

static void an_entry_stays_until_it_is_shown_to_be_useless(void **state) {
    World *w = *state;
    begin_with_entry(w, "unroll(k=7)");
    play(w, GATE_PASSED, unclear);
    assert_int_equal(w->families[REPEATED]->best.schedule.unroll, 7);
    assert_false(w->families[REPEATED]->changed);
    // A better one that fails to be confirmed gives way to it again.
    play(w, GATE_PASSED, (Ratio){0.5, 0.49, 0.51, VERDICT_FASTER});
    assert_ptr_not_equal(w->families[REPEATED]->best.text, w->families[REPEATED]->inherited.text);
    Round finalists = search_finalists(&w->search);
    judge(&finalists, GATE_PASSED, same);
    search_settle(&finalists, same);
    assert_mentions(w->families[REPEATED]->best.text, "unroll(k=7)");

    begin_with_entry(w, "unroll(k=7)");
    play(w, GATE_PASSED, slower);
    assert_true(w->families[REPEATED]->changed && !w->families[REPEATED]->best.text);
    begin_with_entry(w, "vector(k)");
    assert_true(w->families[REPEATED]->changed && !w->families[REPEATED]->best.text);
}

#define WORLD_TEST(test) cmocka_unit_test_setup_teardown(test, setup, teardown)

int main(void) {
    const struct CMUnitTest tests[] = {
        WORLD_TEST(equal_layers_share_a_family_and_try_different_schedules),
        WORLD_TEST(the_roofline_decides_who_is_tried),
        WORLD_TEST(schedules_that_cannot_win_are_not_tried),
        WORLD_TEST(the_search_climbs_to_the_best_schedule),
        WORLD_TEST(a_win_needs_equal_bits_and_a_clear_verdict),
        WORLD_TEST(a_winner_must_win_again_and_so_must_the_whole_model),
        WORLD_TEST(an_entry_stays_until_it_is_shown_to_be_useless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
