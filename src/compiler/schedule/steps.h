// What can be left out of a compile, to show what it is worth. None of it changes a bit.
#ifndef EAVES_COMPILER_SCHEDULE_STEPS_H
#define EAVES_COMPILER_SCHEDULE_STEPS_H

typedef enum Step {
    STEP_TRANSPOSE = 1, // a contraction's second operand is copied into the order of its use
    STEP_TILING = 2,    // tiles for the caches and the registers
    STEP_VECTORIZE = 4,
    STEP_PARALLEL = 8,
    STEP_FUSE = 16,
    STEP_REST = 32, // constant folding and the choice of layouts, which only -O2 has
    ALL_STEPS = 63,
} Step;

#endif
