// A fusion group is a contraction and the kernels that it takes its rows from, run as one launch.
// A task computes a tile of rows in each kernel in turn, and passes them on through its scratch:
//
//     s[b, m, n] = sum(q[b, m, k] * key[b, n, k])         for each b, and each tile of m:
//     p[r, n] = softmax(s[r, n])                     =>       s = ...; p = ...   in scratch
//     out[b, m, n] = sum(p[b, m, k] * v[b, k, n])             out = ...
//
// The last kernel stands for the group in the program, and the others are its `producers`. Each
// keeps its own axes and values. The group's rows are the last kernel's b and m, counted together.
#ifndef EAVES_COMPILER_KERNEL_GROUP_H
#define EAVES_COMPILER_KERNEL_GROUP_H

#include "compiler/kernel/kernel.h"

// The rows in a group's task, at most and by default. A task stages the contractions' second
// operands anew, and needs about this many rows to pay for that.
enum { GROUP_ROWS = 256 };

// A member's axes up to this one count the group's rows.
int group_row_axis(const Kernel *member);
// The elements in each row that a producer passes on.
Expr group_row_length(const Kernel *producer);
// The place within its row of a member's access to what `producer` passes on. NULL unless that is
// proved to be in the row which the member is at.
Expr group_place_in_row(const Kernel *member, const Access *access, const Kernel *producer);

// Whether the group is a product, a softmax of its rows, and a sum in chains that those weigh; and
// each score only rises or only falls with its product, but for a mask that depends on the column.
// Every member then has the same columns: n, the row, and k. compiler/loops/masks.c leaves out
// masked ones.
bool group_has_mask(const Kernel *group);

#endif
