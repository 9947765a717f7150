// Distributions, turns and verdicts, against known values and against simulated noise.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/arena.h"
#include "support/random.h"
#include "tools/measure/statistics.h"

static void quantiles_are_interpolated(void **state) {
    (void)state;
    Distribution d = distribution_of((double[]){40, 10, 30, 20}, 4);
    assert_true(d.count == 4 && d.min == 10 && d.max == 40 && d.p50 == 25 && d.mean == 25);
    assert_true(fabs(d.p10 - 13) < 1e-12 && fabs(d.p90 - 37) < 1e-12);
    d = distribution_of((double[]){7}, 1);
    assert_true(d.min == 7 && d.p50 == 7 && d.p90 == 7);
}

static void turns_are_balanced(void **state) {
    (void)state;
    enum { MOST = 6 };
    for (int count = 2; count <= MOST; count++) {
        int places[MOST][MOST] = {{0}}, before[MOST][MOST] = {{0}};
        for (int round = 0; round < 2 * count; round++) {
            for (int turn = 0; turn < count; turn++) {
                int who = balanced_turn(count, round, turn);
                places[who][turn]++;
                for (int later = turn + 1; later < count; later++)
                    before[who][balanced_turn(count, round, later)]++;
            }
        }
        for (int a = 0; a < count; a++) {
            for (int b = 0; b < count; b++) {
                assert_int_equal(places[a][b], 2);
                assert_int_equal(before[a][b], a == b ? 0 : count);
            }
        }
    }
}

// The sign test's critical values at 1%, two-sided, are 3 of 20, 15 of 50 and 36 of 100.
static void the_interval_of_many_is_by_rank(void **state) {
    (void)state;
    static const int table[][2] = {{20, 3}, {50, 15}, {100, 36}};
    for (int row = 0; row < COUNT_OF(table); row++) {
        double ratios[100];
        int count = table[row][0];
        for (int i = 0; i < count; i++)
            ratios[i] = count - i;
        Ratio ratio = ratio_of(ratios, count);
        assert_true(ratio.low == table[row][1] + 1 && ratio.high == count - table[row][1]);
    }
}

static void few_pairs_decide_only_what_is_plain(void **state) {
    (void)state;
    assert_int_equal(ratio_of((double[]){9}, 1).verdict, VERDICT_UNCLEAR);
    assert_int_equal(ratio_of((double[]){1.1, 1.3}, 2).verdict, VERDICT_UNCLEAR);
    assert_int_equal(ratio_of((double[]){9, 10, 11, 10}, 4).verdict, VERDICT_SLOWER);
    assert_int_equal(ratio_of((double[]){0.5, 0.51, 0.49, 0.5}, 4).verdict, VERDICT_FASTER);
    assert_int_equal(ratio_of((double[]){1.01, 1.011, 1.009, 1.01}, 4).verdict, VERDICT_SAME);
    // The logarithms are -1, 0 and 1, so their mean has a standard error of 1 / sqrt(3).
    Ratio ratio = ratio_of((double[]){1 / M_E, 1, M_E}, 3);
    assert_true(fabs(log(ratio.high) - 9.925 / sqrt(3)) < 1e-9);
}

// Up to 10% slow, and one time in ten interrupted for as long again or far more.
static double noisy_time(Random *random) {
    double time = 1 + (double)random_between(random, 0, 1000) / 1e4;
    return random_between(random, 0, 9) ? time : time * (double)random_between(random, 2, 20);
}

static int count_verdicts(int pairs, double truth, Verdict verdict) {
    Random random = {1};
    int found = 0;
    for (int trial = 0; trial < 1000; trial++) {
        double ratios[200];
        for (int i = 0; i < pairs; i++) {
            double baseline = noisy_time(&random);
            ratios[i] = truth * noisy_time(&random) / baseline;
        }
        found += ratio_of(ratios, pairs).verdict == verdict;
    }
    return found;
}

static void noise_seldom_gives_a_false_verdict(void **state) {
    (void)state;
    static const int pairs[] = {2, 4, 12, 16, 40, 200};
    for (int i = 0; i < COUNT_OF(pairs); i++)
        assert_in_range(count_verdicts(pairs[i], 1, VERDICT_SLOWER) +
                            count_verdicts(pairs[i], 1, VERDICT_FASTER),
                        0, 25);
    assert_in_range(count_verdicts(200, 1, VERDICT_SAME), 900, 1000);
    assert_in_range(count_verdicts(200, 1.05, VERDICT_SLOWER), 990, 1000);
    assert_int_equal(count_verdicts(200, 1.05, VERDICT_SAME), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantiles_are_interpolated),
        cmocka_unit_test(turns_are_balanced),
        cmocka_unit_test(the_interval_of_many_is_by_rank),
        cmocka_unit_test(few_pairs_decide_only_what_is_plain),
        cmocka_unit_test(noise_seldom_gives_a_false_verdict),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
