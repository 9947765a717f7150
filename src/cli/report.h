// A command's result, as text or as JSON, on stdout or in a file.
#ifndef EAVES_CLI_REPORT_H
#define EAVES_CLI_REPORT_H

#include <jansson.h>

#include "cli/cli.h"

enum { SCHEMA_VERSION = 1 };

// As "f32[batch, 3]", and safe to show. `dim_names` may be NULL, and `rank` -1.
const char *report_type(Arena *arena, const char *type, int rank, const int64_t *shape,
                        const char *const *dim_names);

// Replaces what is not UTF-8 by U+FFFD.
json_t *report_string(Arena *arena, const char *text);
// An array of extents, with a string for each symbolic one; null for a rank of -1.
json_t *report_shape(Arena *arena, int rank, const int64_t *shape, const char *const *dim_names);

MUST_USE bool report_to_stdout(const Text *text, Diag *diag);
// These two write where --output says.
MUST_USE bool report_text(const Invocation *invocation, const Text *text);
// Takes over the document. It is NULL if memory ran out.
MUST_USE bool report_json(const Invocation *invocation, json_t *document);

#endif
