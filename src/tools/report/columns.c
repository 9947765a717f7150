#include "tools/report/columns.h"

#include <assert.h>
#include <string.h>

#include "base/integer.h"
#include "tools/report/display.h"

void columns_add(Columns *columns, const char *cell) {
    LIST_PUSH(columns->arena, columns->cells, printable(columns->arena, cell));
}

void columns_add_all(Columns *columns, ...) {
    va_list cells;
    va_start(cells, columns);
    for (const char *cell; (cell = va_arg(cells, const char *));)
        columns_add(columns, cell);
    va_end(cells);
}

static int character_count(const char *cell) {
    int count = 0;
    for (; *cell; cell++)
        count += (*cell & 0xc0) != 0x80;
    return count;
}

void columns_print(Text *text, const Columns *columns, const char *indent) {
    int count = (int)strlen(columns->align), *widths = ARENA_NEW(columns->arena, int, count);
    assert(count && columns->cells.count % count == 0);
    for (int i = 0; i < columns->cells.count; i++)
        widths[i % count] = greater(widths[i % count], character_count(columns->cells.items[i]));
    for (int row = 0; row < columns->cells.count; row += count) {
        text_append(text, indent);
        int gap = 0; // written only before a cell, so that no line ends in spaces
        for (int column = 0; column < count; column++) {
            const char *cell = columns->cells.items[row + column];
            int padding = widths[column] - character_count(cell);
            bool right = columns->align[column] == 'r';
            gap += right ? padding : 0;
            if (*cell)
                text_printf(text, "%*s%s", gap, "", cell);
            gap = (*cell ? 0 : gap) + (right ? 0 : padding) + 2;
        }
        text_append(text, "\n");
    }
}
