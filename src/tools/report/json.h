// What the JSON documents share. Jansson's values are not in an arena: whoever builds one frees it.
#ifndef EAVES_TOOLS_REPORT_JSON_H
#define EAVES_TOOLS_REPORT_JSON_H

#include <jansson.h>

#include "base/text.h"

enum { SCHEMA_VERSION = 1 };

// Replaces what is not UTF-8 by U+FFFD. NULL gives null.
json_t *report_string(Arena *arena, const char *text);
json_t *report_strings(Arena *arena, int count, const char *const *texts);
// JSON has no infinity and no NaN: they give null.
json_t *report_number(double number);
// The same, but rounded to an integer wherever one can hold it.
json_t *report_count(double count);
// An array of extents, with a string for each symbolic one; null for a rank of -1.
json_t *report_shape(Arena *arena, int rank, const int64_t *shape, const char *const *dim_names);

// An object's member: NaN, or NULL, if it has none of that type.
double report_number_at(const json_t *object, const char *key);
const char *report_string_at(const json_t *object, const char *key);

// Appends the document in ASCII, on one line if `compact`, and then a newline. A NULL document is
// taken for exhausted memory, which is how json_pack reports that.
MUST_USE bool report_dump(Text *text, const json_t *document, bool compact, Diag *diag);
// Reads a file that a user may have written: a byte-order mark is skipped, and a failure names the
// path, the line and the column. NULL on failure.
MUST_USE json_t *report_read(const char *path, Diag *diag);

#endif
