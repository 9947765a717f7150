// Showing a recording, which `eaves trace` and `eaves profile` both do.
#ifndef EAVES_CLI_TRACE_H
#define EAVES_CLI_TRACE_H

#include "cli/report.h"
#include "tools/trace/trace.h"

// Prints the document's warnings to stderr.
void trace_warn(const json_t *document);

#endif
