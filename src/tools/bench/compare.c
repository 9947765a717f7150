// Comparisons: the candidates take short turns, so that each time has a baseline's beside it and a
// machine that drifts moves both.
#include <math.h>
#include <string.h>

#include "base/integer.h"
#include "tools/bench/timer.h"
#include "tools/measure/compare.h"

// Where the repetitions are not given: as many as fit in BUDGET times the time that is asked for.
enum { MOST_REPETITIONS = 200, LEAST_REPETITIONS = 12, BUDGET = 8 };
enum { ABABA_TURNS = 5, LONG_BATCH_NS = 10000000 };

typedef LIST(double) Ratios;

typedef struct Contest {
    Experiment *e;
    const Group *group;
    Timer *timers;  // for each candidate
    Ratios *ratios; // likewise, but for the baseline
    int turn_count; // in one repetition
    int64_t repetitions;
    bool unsettled;
} Contest;

static bool competes(const Candidate *candidate) {
    return !candidate->failed && !candidate->item->skipped;
}

static int whose_turn(const Contest *c, int64_t repetition, int turn) {
    if (c->e->request->interleave == INTERLEAVE_BALANCED)
        return balanced_turn(c->group->count, repetition, turn);
    return turn % c->group->count;
}

// `median` is NaN if the candidate has failed, now or before.
static bool take_turn(Contest *c, int who, double *median) {
    Timer *timer = &c->timers[who];
    Candidate *candidate = &c->group->candidates[who];
    *median = NAN;
    if (!competes(candidate))
        return true;
    c->unsettled = c->unsettled || !wait_for_other_threads();
    // The first batch wakes the threads and brings the code back, which only a short one notices.
    bool is_long =
        timer->batch_count && timer->least * (double)c->e->request->batch_size > LONG_BATCH_NS;
    // The turns share out what the request asks of each candidate.
    const eaves_bench_request *request = c->e->request;
    int64_t turns = c->repetitions * (request->interleave == INTERLEAVE_ABABA ? 2 : 1);
    int64_t batches = (request->min_samples + turns - 1) / turns;
    double seconds = request->min_time_ms / 1e3 / (double)turns, score;
    if ((is_long || timer_batch(timer, &score)) && timer_run(timer, batches, seconds, &score)) {
        *median = score;
        return !candidate->trial->mismatch.expectation || gate_recheck(c->e, candidate);
    }
    return gate_blame(c->e, candidate, "measurement");
}

// Sets the median of each turn.
static bool run_repetition(Contest *c, int64_t repetition, double *medians) {
    for (int turn = 0; turn < c->turn_count; turn++)
        if (!take_turn(c, whose_turn(c, repetition, turn), &medians[turn]))
            return false;
    return progress_report(&c->e->options->progress, "comparing", (int)repetition,
                           (int)c->repetitions, c->e->diag);
}

// The baseline's time beside a turn: in ABABA, the mean of those before and after it.
static double baseline_beside(const Contest *c, int64_t repetition, int turn,
                              const double *medians) {
    if (c->e->request->interleave == INTERLEAVE_ABABA)
        return sqrt(medians[turn - 1] * medians[turn + 1]);
    int own = 0;
    while (whose_turn(c, repetition, own) != 0)
        own++;
    return medians[own];
}

static void record_repetition(Contest *c, int64_t repetition, const double *medians) {
    for (int turn = 0; turn < c->turn_count; turn++) {
        int who = whose_turn(c, repetition, turn);
        if (isnan(medians[turn]))
            continue;
        json_t *event = json_pack("{sI si sf}", "repetition", (json_int_t)repetition, "turn", turn,
                                  "p50_ns", medians[turn]);
        double ratio = who ? medians[turn] / baseline_beside(c, repetition, turn, medians) : NAN;
        if (!isnan(ratio))
            json_object_set_new(event, "ratio", json_real(ratio));
        record_event(c->e, "repetition", &c->group->candidates[who], event);
        json_decref(event);
        if (!isnan(ratio))
            LIST_PUSH(c->e->scratch, c->ratios[who], ratio);
    }
}

// By the cost of one that is not scored. The count never depends on the ratios, which would make
// their interval too narrow.
static bool choose_repetitions(Contest *c, double *medians) {
    const eaves_bench_request *request = c->e->request;
    c->repetitions = request->repetitions ? request->repetitions : MOST_REPETITIONS;
    if (request->repetitions)
        return true;
    Tallies before = tallies_read("");
    if (!run_repetition(c, 0, medians))
        return false;
    Tallies after = tallies_read("");
    // Waiting for a CPU is no part of the cost: a busy machine needs more pairs, and not fewer.
    double cost = fmax(after.wall - before.wall - (after.waited - before.waited), 1e-9);
    double budget = BUDGET * request->min_time_ms / 1e3 * c->group->count;
    int64_t count = (int64_t)fmin(budget / cost, MOST_REPETITIONS);
    int64_t cycle = request->interleave == INTERLEAVE_BALANCED ? 2 * c->group->count : 1;
    c->repetitions = (greater(count, LEAST_REPETITIONS) + cycle - 1) / cycle * cycle;
    for (int i = 0; i < c->group->count; i++)
        timer_reset(&c->timers[i]);
    return true;
}

static bool run_contest(Contest *c) {
    Experiment *e = c->e;
    Candidate *candidates = c->group->candidates;
    for (int i = 0; i < c->group->count; i++)
        if (competes(&candidates[i]) && !timer_open(&c->timers[i], &candidates[i]) &&
            !gate_blame(e, &candidates[i], "measurement"))
            return false;
    timers_fill_rings(c->timers, c->group->count);
    for (int i = 0; i < c->group->count; i++)
        if (competes(&candidates[i]) && !timer_warm_up(&c->timers[i]) &&
            !gate_blame(e, &candidates[i], "measurement"))
            return false;
    double medians[MAX_CANDIDATES] = {0};
    if (!choose_repetitions(c, medians))
        return false;
    Tallies before = tallies_read("");
    for (int64_t repetition = 0; repetition < c->repetitions; repetition++) {
        if (!run_repetition(c, repetition, medians))
            return false;
        record_repetition(c, repetition, medians);
    }
    Tallies after = tallies_read("");
    Conditions conditions = conditions_between(&before, &after);
    for (int i = 0; i < c->group->count; i++)
        if (competes(&candidates[i]) && !timer_record(&c->timers[i], &conditions, c->unsettled))
            return false;
    return true;
}

// Verdicts.

// The position of the first expectation from `at` on; the number of actions if there is none.
static int next_expectation(const Case *written, int at) {
    while (at < written->actions.count && written->actions.items[at].kind != ACTION_BITWISE &&
           written->actions.items[at].kind != ACTION_CLOSE)
        at++;
    return at;
}

typedef struct Likeness {
    bool same_bits;
    const char *broken; // a tensor that differs, though its case asks for exact bits
} Likeness;

static bool have_same_bits(const eaves_tensor *left, const eaves_tensor *right) {
    Diag unlike = {0};
    bool same = compare_types(left, right, &unlike) && !compare_tensors(left, right).differing;
    diag_clear(&unlike);
    return same;
}

// Compares the results that the two cases check, first with first, second with second and so on.
static Likeness compare_results(const Trial *baseline, const Trial *rival) {
    const Case *first = baseline->written, *second = rival->written;
    int a = next_expectation(first, 0), b = next_expectation(second, 0);
    Likeness likeness = {.same_bits = a < first->actions.count};
    while (a < first->actions.count && b < second->actions.count) {
        const Action *left = &first->actions.items[a], *right = &second->actions.items[b];
        int tensor = right->operands.items[0];
        if (!have_same_bits(&rival->tensors[tensor], &baseline->tensors[left->operands.items[0]])) {
            likeness.same_bits = false;
            if (!rival->item->subject->implicit &&
                (left->kind == ACTION_BITWISE || right->kind == ACTION_BITWISE))
                likeness.broken = second->tensors.items[tensor].name;
        }
        a = next_expectation(first, a + 1);
        b = next_expectation(second, b + 1);
    }
    likeness.same_bits &= a == first->actions.count && b == second->actions.count;
    return likeness;
}

// Gives why the candidate fails --min-speed, or NULL.
static const char *judge(Contest *c, int who, json_t *comparison) {
    Arena *arena = c->e->arena;
    const Candidate *baseline = c->group->candidates;
    Ratio ratio = ratio_of(c->ratios[who].items, c->ratios[who].count);
    Likeness likeness = compare_results(baseline->trial, baseline[who].trial);
    // clang-format off
    json_object_update_new(comparison, json_pack("{sf so sf ss sb}",
        "ratio_p50", ratio.p50,
        "ratio_interval", isfinite(ratio.high) ? json_pack("[ff]", ratio.low, ratio.high)
                                               : json_null(),
        "speed", 1 / ratio.p50,
        "verdict", verdict_name(ratio.verdict),
        "same_bits", likeness.same_bits));
    // clang-format on
    double own = c->timers[who].device_p50, beside = c->timers->device_p50;
    if (own > 0 && beside > 0)
        json_object_set_new(comparison, "device_ratio_p50", json_real(own / beside));
    double least = c->e->request->min_speed;
    if (least > 0 && likeness.broken)
        return arena_format(arena,
                            "%%%s has other bits than with '%s', and the case asks for the same",
                            likeness.broken, baseline->label);
    if (1 / ratio.p50 < least)
        return arena_format(arena, "it has %.3g of the speed of '%s', below --min-speed=%g",
                            1 / ratio.p50, baseline->label, least);
    return NULL;
}

// clang-format off
static json_t *side_json(Experiment *e, const Candidate *candidate) {
    return json_pack("{ss so si sO*}",
                     "candidate_id", candidate->id,
                     "label", report_string(e->arena, candidate->label),
                     "work_item_index", candidate->item->index,
                     "measurement", json_object_get(candidate->record, "measurement"));
}

static void record_comparison(Contest *c, int who) {
    Experiment *e = c->e;
    const Candidate *baseline = c->group->candidates, *candidate = baseline + who;
    json_t *comparison = json_pack("{sO sO so so ss sI si sf sf sn sn ss}",
        "benchmark", json_object_get(candidate->record, "benchmark"),
        "parameters", json_object_get(candidate->record, "parameters"),
        "baseline", side_json(e, baseline),
        "candidate", side_json(e, candidate),
        "interleave", interleave_names[e->request->interleave],
        "repetitions", (json_int_t)c->repetitions,
        "pair_count", c->ratios[who].count,
        "confidence", RATIO_CONFIDENCE,
        "margin", RATIO_MARGIN,
        "ratio_p50",
        "ratio_interval",
        "verdict", verdict_name(VERDICT_UNCLEAR));
    // clang-format on
    record_append(e, "comparisons", comparison);
    bool failed = baseline->failed || candidate->failed;
    bool skipped = baseline->item->skipped || candidate->item->skipped;
    const char *refusal = failed || skipped ? NULL : judge(c, who, comparison);
    if (refusal)
        record_failure(e, candidate, "comparison", refusal);
    json_object_set_new(comparison, "state",
                        json_string(failed || refusal ? "failed"
                                    : skipped         ? "skipped"
                                                      : "ok"));
    record_event(e, "comparison", candidate, comparison);
}

bool compare_group(Experiment *e, const Group *group) {
    Contest c = {e, group, ARENA_NEW(e->scratch, Timer, group->count),
                 ARENA_NEW(e->scratch, Ratios, group->count),
                 .turn_count =
                     e->request->interleave == INTERLEAVE_ABABA ? ABABA_TURNS : group->count};
    if (!run_contest(&c))
        return false;
    for (int who = 1; who < group->count; who++)
        record_comparison(&c, who);
    return true;
}
