#include "compiler/schedule/schedule.h"

#include <string.h>

bool schedule_equal(const Schedule *a, const Schedule *b) {
    return memcmp(a->tile, b->tile, sizeof a->tile) == 0 &&
           memcmp(&a->order, &b->order, sizeof a->order) == 0 &&
           memcmp(a->reg, b->reg, sizeof a->reg) == 0 &&
           memcmp(&a->threads, &b->threads, sizeof a->threads) == 0 && a->stage == b->stage &&
           a->vector == b->vector && a->unroll == b->unroll && a->stream_kib == b->stream_kib &&
           a->block == b->block && a->split == b->split && a->matrix == b->matrix &&
           a->group == b->group && a->shrink == b->shrink;
}
