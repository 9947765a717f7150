// A command's result, as text or as JSON, on stdout or in a file.
#ifndef EAVES_CLI_REPORT_H
#define EAVES_CLI_REPORT_H

#include "cli/cli.h"
#include "tools/report/page.h"

// As "f32[batch, 3]", and safe to show. `dim_names` may be NULL, and `rank` -1.
const char *report_type(Arena *arena, const char *type, int rank, const int64_t *shape,
                        const char *const *dim_names);

MUST_USE bool report_to_stdout(const Text *text, Diag *diag);
// These write where --output says.
MUST_USE bool report_text(const Invocation *invocation, const Text *text);
// Takes over the document. It is NULL if memory ran out.
MUST_USE bool report_json(const Invocation *invocation, json_t *document);
// The same as a page, drawn by the embedded asset `script`.
MUST_USE bool report_html(const Invocation *invocation, const char *script, json_t *document);

#endif
