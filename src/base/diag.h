// A failure as a value. A function that can fail takes a Diag and returns false or NULL.
#ifndef EAVES_BASE_DIAG_H
#define EAVES_BASE_DIAG_H

#include <stdarg.h>
#include <stdbool.h>

#include "eaves.h"

#define MUST_USE __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_at, values_at) __attribute__((format(printf, format_at, values_at)))

// What code may take for granted, and test in each run. See compiler/graph/assumptions.h. Compiled
// code holds these numbers.
typedef enum AssumptionKind {
    ASSUME_NOTHING = 0,       // a run that fails the test is simply invalid
    ASSUME_EQUAL_NAMES = 1,   // axes of one name are equal
    ASSUME_NO_BROADCAST = 2,  // of two extents that must be equal or 1, neither is a lone 1
    ASSUME_USUAL_EXTENTS = 3, // anything else that the option "extents" lifts
    ASSUME_RANK = 4,          // a rank that depends on data is as the option "ranks" chose it
} AssumptionKind;

// The assumption that a run has broken, so that its caller can compile code that does without it.
typedef struct BrokenAssumption {
    AssumptionKind kind;
    char *ranks; // for ASSUME_RANK, the value of that option which suits the run. The Diag owns it
} BrokenAssumption;

// Starts zeroed. The first failure sticks; diag_clear releases it.
typedef struct Diag {
    eaves_status status;
    char *message;
    BrokenAssumption broken;
} Diag;

// Records a failure unless there is one already. Returns false, for `return diag_fail(...)`.
bool diag_fail(Diag *diag, eaves_status status, const char *format, ...) PRINTF_LIKE(3, 4);
bool diag_vfail(Diag *diag, eaves_status status, const char *format, va_list values)
    PRINTF_LIKE(3, 0);

// Records what the failure has broken. Copies `ranks`, which may be NULL. Returns false.
bool diag_note_broken(Diag *diag, AssumptionKind kind, const char *ranks);

// Puts "<context>: " before the recorded message. Returns false.
bool diag_context(Diag *diag, const char *format, ...) PRINTF_LIKE(2, 3);

static inline bool diag_failed(const Diag *diag) {
    return diag->status != EAVES_OK;
}

// Never NULL.
const char *diag_message(const Diag *diag);
void diag_clear(Diag *diag);

#endif
