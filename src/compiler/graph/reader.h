// For the interpreter: a node's value in one run, and reading its elements through any views.
//
// It only evaluates expressions and builds none, so it does not lean on the simplifier.
#ifndef EAVES_COMPILER_GRAPH_READER_H
#define EAVES_COMPILER_GRAPH_READER_H

#include "compiler/graph/graph.h"

typedef struct Value {
    const Node *node;
    int64_t extents[MAX_RANK];
    int64_t count;
    const void *data;  // row-major. NULL for a view, and until the value is computed.
    int operand_count; // 0 for a value that is known beforehand
    struct Value **operands;
    int users;     // that have yet to read it
    int all_users; // what `users` starts from, each time that the value is computed
    bool kept;     // to the end of the run, however often it is read
    void *block;   // the memory to release once there are none
} Value;

// The product of the extents of axes [first, end).
int64_t value_count(const Value *value, int first, int end);
// Moves to the next position in row-major order, within axes [first, end).
void value_advance(const Value *value, int first, int end, int64_t *position);
Scalar value_at(const Value *value, const int64_t *symbols, const int64_t *position);

// Reads a value in row-major order. A view is read a row at a time, where a row is its last few
// axes, and an element's offset is the row's plus an entry of a table.
typedef struct Reader {
    const Value *value;
    const int64_t *symbols;
    int64_t position[MAX_RANK]; // of the current row
    int row_axis;               // the first axis of a row
    int64_t row_length, column;
    uint64_t row_offset;
    uint64_t *offsets; // by column. NULL unless the value is one view of stored data.
} Reader;

Reader reader_open(Arena *arena, const Value *value, const int64_t *symbols);
void reader_close(Arena *arena, Reader *reader);
// Moves to element number `element`, in row-major order.
void reader_seek(Reader *reader, int64_t element);
// Reads the next `count` elements.
void reader_take(Reader *reader, int64_t count, Scalar *elements);

#endif
