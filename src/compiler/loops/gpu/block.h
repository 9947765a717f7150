// What the generators for a GPU's blocks share.
//
// Every thread must reach every barrier, so none can leave where its place lies past the end of an
// axis. It reads something harmless instead, and only its stores are tested.
#ifndef EAVES_COMPILER_LOOPS_GPU_BLOCK_H
#define EAVES_COMPILER_LOOPS_GPU_BLOCK_H

#include "compiler/loops/lower.h"
#include "compiler/schedule/gpu.h"

// Moves a point to `width` elements from `position` on, which is a multiple of that: to a vector if
// `width` is GPU_LANES, and otherwise to the first of them. Loads there are safe unless the axis is
// empty. Gives the elements from `position` to the axis's end, or NULL if there are enough.
Expr block_move(Lowering *l, Point *point, int axis, Expr position, int width);
// `value` where `remaining` says that it exists, and `filler` elsewhere.
const Reg *block_pad(Lowering *l, const Reg *value, Expr remaining, bool vector, const Reg *filler);
// The lesser of two results of block_move.
Expr block_both(Expr remaining, Expr other);
// Opens a scope for the threads for which something remains.
void block_if_any(Lowering *l, Expr remaining);

// Stores a contraction's result, given its sums for `width` columns of one row of the block's tile.
void block_finish(Lowering *l, Expr row, Expr column, int width, const Reg *sums);

// Where a line of a shared tile starts.
Expr block_line(const SharedTile *tile, Expr line);

// An element's place in a tile of panels, before the swizzle.
Expr block_in_panel(const SharedTile *tile, Expr line, Expr element);

// A piece of an operand's tile, which one thread moves to shared memory.
typedef struct Piece {
    Point point;
    Expr in_tile; // positive unless there are more threads than pieces; NULL if it always is
    Expr terms;   // those from the piece's first to the end of the sum, or NULL if there are enough
    Expr others;  // likewise along m or n
    Expr at;      // its place in the shared tile
} Piece;

// Piece number `number`, of `width` elements, of the tile whose first term is `first_term`.
Piece block_piece(Lowering *l, const SharedTile *tile, Expr number, int width, Expr first_term);
// Computes a piece of GPU_LANES elements, and stores it from `start` on. A term that does not exist
// is `filler`.
void block_put(Lowering *l, const SharedTile *tile, Piece *piece, const Memory *shared, Expr start,
               const Reg *filler);

#endif
