// What the two generators for tensor cores share. matrices.c stages the operands and stores
// the results; warps.c and warpgroups.c multiply in between.
#ifndef EAVES_COMPILER_LOOPS_GPU_MATRICES_H
#define EAVES_COMPILER_LOOPS_GPU_MATRICES_H

#include "compiler/loops/gpu/block.h"

enum {
    HALF_SIDE = MATRIX_SIDE / 2,
    QUAD = 4, // threads that hold one row of a matrix
};

typedef struct Side {
    SharedTile tile;
    const Memory *shared;
    bool copies; // in the background
    Expr first;  // row or column of the register tile, within the block's
} Side;

typedef struct Matrices {
    Lowering *l;
    Emitter *e;
    DType dtype;
    Side sides[2];
    Expr member; // of the warp
    Expr steps;  // tiles along k
} Matrices;

// A warp's sums: `bands` of MATRIX_SIDE rows, each made of vectors for HALF_SIDE columns.
typedef struct WarpSums {
    const Reg **vectors;
    int bands, band_stride;
    Expr first_row;
} WarpSums;

// Where a step's tile starts in the ring.
Expr matrices_start(const Matrices *m, const Side *side, Expr step);
// Sends a step's tiles on their way, as one group of copies. A step past the last reads nothing.
void matrices_stage(const Matrices *m, Expr step);

WarpSums multiply_in_warps(const Matrices *m);
WarpSums multiply_in_warpgroups(const Matrices *m);

#endif
