// What the CPU's moves and the GPU's have in common.
#ifndef EAVES_TOOLS_TUNE_MOVE_TABLE_H
#define EAVES_TOOLS_TUNE_MOVE_TABLE_H

#include "tools/tune/moves.h"

typedef struct Move {
    void (*apply)(const Ground *ground, const struct Move *move, Schedule *s);
    int axis;
    double amount;
    double weight;
} Move;

typedef struct MoveTable {
    const Move *moves;
    int count;
} MoveTable;

extern const MoveTable gpu_contraction_moves, gpu_other_moves;

// An amount of 0 stands for a whole run of the summed axis.
void move_set_unroll(const Ground *ground, const Move *move, Schedule *s);
// Swaps the last two axes that number the tasks.
void move_reverse_threads(const Ground *ground, const Move *move, Schedule *s);

#endif
