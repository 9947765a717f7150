// Running the compiler on a caller's thread, whose state must not reach the result.
#ifndef EAVES_DRIVER_GUARD_H
#define EAVES_DRIVER_GUARD_H

#include "base/arena.h"

// arena_guard, in the default floating-point state: importing, folding and printing all round.
MUST_USE bool guard_run(Arena *arena, Diag *diag, bool (*work)(void *state), void *state);

#endif
