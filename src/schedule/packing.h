// The order in which a contraction's second operand is staged: exactly the order of its use, so
// that the next panel always follows the present one.
//
//     [b] [n tile] [k tile] [panel] [k] [n within the panel]
//
// A panel is as wide as the register tile, and the last is filled up with zeros. A constant is
// packed whole at compile time; anything else is staged one n tile and k tile at a time.
//
// For a GPU there is one tile and one panel, so a constant is packed into plain rows.
#ifndef EAVES_SCHEDULE_PACKING_H
#define EAVES_SCHEDULE_PACKING_H

#include "schedule/schedule.h"

typedef struct Packing {
    const Kernel *kernel;
    const Value *source;
    int64_t b, n, k; // b is 1 if the constant does not change along it
    int64_t tile_n, tile_k, panel;
    int word_terms; // in each element, as schedule/words.h describes
} Packing;

// False if the schedule packs nothing at compile time.
bool packing_plan(const Kernel *kernel, const Schedule *schedule, const Target *target,
                  Packing *packing);
// Likewise for a GPU, where the constant may also be cast after it is read.
bool packing_plan_rows(const Kernel *kernel, const Schedule *schedule, Packing *packing);
// An element's offset in those rows, in the kernel's axes.
Expr packing_row_offset(const Packing *packing);

// The elements that hold `terms` terms of one column.
int64_t packing_depth(const Packing *packing, int64_t terms);
// The elements for one b.
int64_t packing_batch_size(const Packing *packing);
int64_t packing_bytes(const Packing *packing);

// Writes packing_bytes() bytes into `packed`, which starts zeroed.
void packing_fill(const Packing *packing, Arena *arena, void *packed);

#endif
