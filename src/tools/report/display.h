// Names and quantities as a person reads them. Results are in the arena.
#ifndef EAVES_TOOLS_REPORT_DISPLAY_H
#define EAVES_TOOLS_REPORT_DISPLAY_H

#include "base/text.h"

// The length of the UTF-8 character at `text`, or 0 if there is no valid one.
int utf8_length(const char *text);

// Spells the first character or byte of `text` as `printable` does, and returns the rest.
const char *spell_character(const char *text, char spelling[8]);
// Spells control characters and invalid UTF-8 as \xNN, so that a terminal cannot act on them.
const char *printable(Arena *arena, const char *text);

// Each keeps three digits, and gives "-" for a number that is not finite.
const char *show_number(Arena *arena, double number);   // 0.0833, 1.67, 102, 1,024
const char *show_count(Arena *arena, double count);     // 906 M
const char *show_bytes(Arena *arena, double bytes);     // 6.29 MB
const char *show_seconds(Arena *arena, double seconds); // 41.2 us
const char *show_percent(Arena *arena, double share);   // 0.84 gives 84%, and 0.0049 gives 0.49%
// Every digit: 905,969,664.
const char *show_exact(Arena *arena, double count);

#endif
