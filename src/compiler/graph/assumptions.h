// What a compile may take for granted, where code that allowed for every case would be slow or
// would need a rank that is not static.
//
// Each assumption becomes a check that carries an `Assumption`. So a run either gives the right
// result, or fails with a diagnostic from which its caller knows what to compile instead.
#ifndef EAVES_COMPILER_GRAPH_ASSUMPTIONS_H
#define EAVES_COMPILER_GRAPH_ASSUMPTIONS_H

#include "compiler/expr/expr.h"

// For the messages of those checks. A user whose code cannot be compiled again reads the option
// there.
#define NEEDS_ANY_EXTENTS "needs the option extents=any"
#define COMPILED_FOR_RANKS "a rank depends on data, and this code is for the option ranks="

enum { MAX_RANK_CHOICES = 64 };

// What a check stands for. Generated code has an array of these, in the order of its checks.
typedef struct Assumption {
    int kind;                  // an AssumptionKind
    const char *earlier_ranks; // for ASSUME_RANK: the choices before this one, as in "1,0,"
} Assumption;

// Records in `diag` what was broken by a check that has failed with these two sides. Returns false.
bool assumption_note_broken(Assumption assumption, int64_t left, int64_t right, Diag *diag);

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
