// What a compile may take for granted, where code that allowed for every case would be slow or
// would need a rank that is not static.
//
// Each assumption becomes a check, whose message names the option that lifts it. So a run either
// gives the right result, or fails and tells its caller what to compile instead.
#ifndef EAVES_GRAPH_ASSUMPTIONS_H
#define EAVES_GRAPH_ASSUMPTIONS_H

#include "expr/expr.h"

// In the messages of those checks, for eaves_options_mend to find.
#define NEEDS_ANY_EXTENTS "needs the option extents=any"
#define COMPILED_FOR_RANKS "a rank depends on data, and this code is for the option ranks="

enum { MAX_RANK_CHOICES = 64 };

// A number that sets a rank, and that only the run gives.
typedef struct RankChoice {
    Expr subject;
    int value;        // which the code is compiled for, in [0, count)
    int usual, count; // as given to build_choose_for_rank
} RankChoice;

typedef struct RankValues {
    bool given; // even with no values. The ranks that follow from dimensions are then choices too
    int count;
    int at[MAX_RANK_CHOICES];
} RankValues;

typedef struct Assumptions {
    // Assume nothing about extents: any may be 1 where it broadcasts, 0 in a reshape, and so on.
    bool any_extents;
    bool needs_any_extents; // a broadcast has failed that may be valid then
    // A dimension is taken not to be 1, which only the run will test. The checks that follow from
    // this may be made before the run, and so fail first.
    bool awaits_run;
    RankValues preset;        // the values of the first choices
    LIST(RankChoice) choices; // in the order in which they were met
} Assumptions;

// Changes the preset to the next combination of the choices numbered [first, end), the last one
// turning fastest. False if there is none left.
bool assumptions_next_ranks(Assumptions *assumptions, int first, int end);

#endif
