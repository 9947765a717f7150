// Reading a JSON file that a user may have edited.
#ifndef EAVES_BASE_JSON_FILE_H
#define EAVES_BASE_JSON_FILE_H

#include <jansson.h>

#include "base/diag.h"

// A byte-order mark is skipped, and a failure names the path, the line and the column. The caller
// frees the document. NULL on failure.
MUST_USE json_t *json_file_read(const char *path, Diag *diag);

#endif
