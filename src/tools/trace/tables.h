// Records as CSV, with the columns and the spellings of Arm's spe-parser.
#ifndef EAVES_TOOLS_TRACE_TABLES_H
#define EAVES_TOOLS_TRACE_TABLES_H

#include "base/text.h"
#include "tools/trace/sites.h"

// Starts as {scanner, sites}.
typedef struct Tables {
    Scanner *scanner;
    Sites *sites;
    Text texts[EAVES_TRACE_TABLES];
    size_t heading_sizes[EAVES_TRACE_TABLES];
    eaves_trace_batch batch;
} Tables;

// Fills `batch`, but for its warnings, from wherever the scanner is.
void tables_read(Tables *tables);

#endif
