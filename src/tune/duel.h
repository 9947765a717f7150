// Trying a round of candidates where they would run: in the whole model, on its threads, with its
// weights as cold as a run leaves them.
//
// The duel is one build of the model. Only the candidates' kernels are compiled, and the others
// borrow the code of the baseline, which has the compiler's own schedules. The two take turns to
// run, and each launch is compared with the same launch in the other.
#ifndef EAVES_TUNE_DUEL_H
#define EAVES_TUNE_DUEL_H

#include "measure/fingerprint.h"
#include "measure/runner.h"
#include "tune/search.h"

// One of the two models that are compared.
typedef struct Side {
    eaves_model *model;
    Runner runner;
    // What its first run stored: for each kernel, and then for the outputs.
    Fingerprint *fingerprints;
} Side;

// For tests: what a launch is to be taken to cost, in place of the clock's word.
typedef double Pretence(const Kernel *kernel, const Schedule *schedule);

// Starts zeroed but for the members down to `baseline.model`, which it does not own. It is used
// under a guard on the analysis's arena, and closed outside that guard, before the arena is freed.
typedef struct Duel {
    const Analysis *analysis; // of the baseline
    const eaves_options *options;
    const eaves_tensor *inputs;
    Pretence *pretence;
    Diag *diag;
    Side baseline;

    CudaStopwatch *stopwatch; // on a GPU
    Side tried;
    Compilation compilation;
    const Round *round;
    const Candidate **by_kernel;
    double preparing; // the seconds that the last build took before the C compiler started
    // The whole model's times, once timed.
    double baseline_time;
    Ratio whole;
} Duel;

// Runs the baseline once, for its bits.
MUST_USE bool duel_open(Duel *duel);
// Reports its progress to `progress`, and not to the options' callback.
MUST_USE bool duel_build(Duel *duel, const Round *round, Progress progress);
// Sets the gates. After the first kernel that stores other bits, nothing is known of the rest.
// Sets `*sound` if all have passed. Tensor cores may change the bits, within a tolerance.
MUST_USE bool duel_check(Duel *duel, bool *sound);
// Sets the ratios, from `least_pairs` pairs of turns, and as many more as fit in `seconds`.
MUST_USE bool duel_time(Duel *duel, int least_pairs, double seconds, Progress progress);
// About how long a pair of turns takes.
double duel_pair_seconds(const Duel *duel);
void duel_close(Duel *duel);

// Whether the candidate, or the schedule that it would replace, uses tensor cores.
bool duel_may_round(const Candidate *candidate);

#endif
