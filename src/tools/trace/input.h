// A window that slides over a file of any size.
//
// A recording is read more than once, since samples come before the mappings and the context
// switches that explain them. So a pipe is first copied to a nameless temporary file.
#ifndef EAVES_TOOLS_TRACE_INPUT_H
#define EAVES_TOOLS_TRACE_INPUT_H

#include "tools/trace/cursor.h"

enum { INPUT_WINDOW = 1 << 17 }; // holds any entry of perf's, and stays in the CPU's cache

typedef struct Input {
    Diag *diag;
    const char *name; // for messages
    int descriptor;
    uint64_t size;
    uint8_t *window; // NULL until it is open
    uint64_t window_start;
    size_t window_size;
} Input;

// Whether a file that starts so is worth reading on.
typedef bool StartTest(Cursor start);

// "-" is the standard input. A pipe is read no further if its start fails the test, which may be
// NULL. Whatever the result, the input may then be closed.
MUST_USE bool input_open(Input *input, const char *path, StartTest *is_wanted, Arena *arena,
                         Diag *diag);
void input_close(Input *input);

// The bytes from `offset`, valid until the next call. `size` is at most INPUT_WINDOW. There are
// fewer at the end of the file, and none if reading fails, which the diagnostic then says.
Cursor input_view(Input *input, uint64_t offset, size_t size);

// TMPDIR, or else /tmp.
const char *temporary_directory(void);

#endif
