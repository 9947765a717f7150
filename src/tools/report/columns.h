// A table for the terminal, whose columns are as wide as their cells.
#ifndef EAVES_TOOLS_REPORT_COLUMNS_H
#define EAVES_TOOLS_REPORT_COLUMNS_H

#include "base/text.h"

// Starts as {arena, align}. The cells are added row by row, the headings first.
typedef struct Columns {
    Arena *arena;
    const char *align; // a letter for each column: 'l' or 'r'
    LIST(const char *) cells;
} Columns;

// A cell may hold a user's text: it is made printable here.
void columns_add(Columns *columns, const char *cell);
// Adds the cells up to a NULL.
void columns_add_all(Columns *columns, ...) __attribute__((sentinel));
// Each line starts with `indent`.
void columns_print(Text *text, const Columns *columns, const char *indent);

#endif
