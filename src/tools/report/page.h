// A report as one HTML page that needs no other file and no network.
//
// The page holds a JSON document, the helpers in tools/report/page.js, and one script that draws
// the document with them. The users' text is in the document alone, so none of it is ever markup.
#ifndef EAVES_TOOLS_REPORT_PAGE_H
#define EAVES_TOOLS_REPORT_PAGE_H

#include "tools/report/json.h"

// `script` names an embedded asset, such as "tools/analyze/page.js". The document may be NULL, as
// for report_dump.
MUST_USE bool report_page(Text *text, const char *script, const json_t *document, Diag *diag);
// Adds a script to the page that `text` ends with. It runs after the others.
void report_page_add(Text *text, const char *script);

#endif
