// From a run that failed because the compile assumed too much, to the option that lifts the
// assumption. See graph/assumptions.h.
//
// All that a run leaves is its message, whichever engine or device it was on, so that is what is
// read here.
#ifndef EAVES_DRIVER_REMEDY_H
#define EAVES_DRIVER_REMEDY_H

#include "driver/options.h"

typedef enum Surprise {
    SURPRISE_NONE,   // the run is simply invalid
    SURPRISE_NAMES,  // axes of one name differ
    SURPRISE_ONE,    // an extent of 1 has to broadcast
    SURPRISE_EXTENT, // an operator has met some other unusual extent
    SURPRISE_RANK,   // the data gives another rank
} Surprise;

typedef struct Remedy {
    Surprise surprise;
    const char *key; // of the option
    char value[4 * MAX_RANK_CHOICES + 24];
} Remedy;

Remedy remedy_for(const char *message);

// Calls `attempt`, which loads a model with `options` and runs it, until it succeeds or no remedy
// is left. Each remedy is added to the options.
MUST_USE bool remedy_repeat(eaves_options *options, Diag *diag, bool (*attempt)(void *state),
                            void *state);

#endif
