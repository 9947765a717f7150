// An i32 sum of narrow operands takes several terms with one multiplication. Both operands are
// staged as words: of two 16-bit terms for OP_PAIR_FMA, or of four 8-bit ones for OP_QUAD_FMA.
//
// Integer sums are exact in any order, so a word's terms need not be neighbours. They lie WORD_GAP
// apart, and plain vector loads make a vector of words. A block is WORD_GAP words and all their
// terms. The second operand fills up the last block with zeros.
#ifndef EAVES_SCHEDULE_WORDS_H
#define EAVES_SCHEDULE_WORDS_H

#include "schedule/schedule.h"

enum { WORD_GAP = 16, WORD_BITS = 32 };

// How many terms of a contraction can share a word, given its operands' ranges: 1, 2 or 4.
// `byte_dots` is the target's.
int word_terms_possible(const Kernel *kernel, bool byte_dots);
// How many do. More than 1 takes both operands staged, and k tiles of whole blocks.
int word_terms(const Kernel *kernel, const Schedule *schedule, const Target *target);

#endif
