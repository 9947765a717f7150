#include "driver/guard.h"

#include "runtime/runtime.h"

typedef struct Guarded {
    Arena *arena;
    Diag *diag;
    bool (*work)(void *state);
    void *state;
} Guarded;

static bool run(void *state) {
    const Guarded *guarded = state;
    return arena_guard(guarded->arena, guarded->diag, guarded->work, guarded->state);
}

bool guard_run(Arena *arena, Diag *diag, bool (*work)(void *state), void *state) {
    return rt_with_default_floats(run, &(Guarded){arena, diag, work, state});
}
