#include "compiler/graph/assumptions.h"

#include <inttypes.h>
#include <stdio.h>

#include "compiler/graph/builder_core.h"

bool assumption_note_broken(Assumption assumption, int64_t left, int64_t right, Diag *diag) {
    if (assumption.kind == ASSUME_NO_BROADCAST && left != 1 && right != 1)
        return false; // they could not broadcast in any code
    if (assumption.kind != ASSUME_RANK)
        return diag_note_broken(diag, (AssumptionKind)assumption.kind, NULL);
    char ranks[4 * MAX_RANK_CHOICES + 24];
    snprintf(ranks, sizeof ranks, "%s%" PRId64, assumption.earlier_ranks, right);
    return diag_note_broken(diag, ASSUME_RANK, ranks);
}

void build_assume_le(Builder *b, Expr x, Expr y, const char *exception) {
    if (expr_proves_le(x, y))
        return;
    Check *check = builder_new_check(b, x, y, false);
    if (!check)
        return;
    check->assumption.kind = ASSUME_USUAL_EXTENTS;
    check->message =
        arena_format(b->graph->arena, "%s, which " NEEDS_ANY_EXTENTS ": %s must be at most %s",
                     exception, expr_string(x), expr_string(y));
}

// The message lists the choices up to this one. The later ones may not even exist for another
// value.
static void check_choice(Builder *b, int number) {
    const RankChoice *choices = b->assumptions->choices.items, *choice = &choices[number];
    Check *check = builder_new_check(b, choice->subject, build_extent(b, choice->value), true);
    if (!check)
        return;
    Text earlier = {.arena = b->graph->arena};
    for (int i = 0; i < number; i++)
        text_printf(&earlier, "%d,", choices[i].value);
    const char *message = arena_format(
        b->graph->arena, COMPILED_FOR_RANKS "%s%d: its last number must equal the run's",
        text_string(&earlier), choice->value);
    *check = (Check){check->right,  check->left, true,
                     check->origin, message,     {ASSUME_RANK, text_string(&earlier)}};
}

int build_choose_for_rank(Builder *b, Expr subject, int usual, int count) {
    if (expr_is_const(subject))
        return (int)subject->value;
    Assumptions *assumptions = b->assumptions;
    int number = 0;
    while (number < assumptions->choices.count &&
           assumptions->choices.items[number].subject != subject)
        number++;
    if (number == MAX_RANK_CHOICES)
        diag_fail(b->diag, EAVES_ERROR_UNSUPPORTED, "more than %d ranks depend on data",
                  MAX_RANK_CHOICES);
    int value = number < assumptions->preset.count ? assumptions->preset.at[number] : usual;
    if (number == assumptions->choices.count && value >= count)
        build_fail(b, "number %d of the option ranks is %d, and must be below %d here", number + 1,
                   value, count);
    if (builder_failed(b))
        return usual;
    if (number == assumptions->choices.count)
        LIST_PUSH(b->graph->arena, assumptions->choices,
                  (RankChoice){subject, value, usual, count});
    check_choice(b, number);
    return assumptions->choices.items[number].value;
}

bool assumptions_next_ranks(Assumptions *assumptions, int first, int end) {
    const RankChoice *choices = assumptions->choices.items;
    end = end < assumptions->choices.count ? end : assumptions->choices.count;
    for (int last = end - 1; last >= first; last--) {
        int next = (choices[last].value + 1) % choices[last].count;
        if (next == choices[last].usual)
            continue;
        for (int i = 0; i < last; i++)
            assumptions->preset.at[i] = choices[i].value;
        assumptions->preset.at[last] = next;
        assumptions->preset.count = last + 1;
        return true;
    }
    return false;
}
