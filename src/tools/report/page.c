#include "tools/report/page.h"

#include <string.h>

#include "base/embedded.h"

static const char head[] =
    "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
    "script-src 'unsafe-inline'; style-src 'unsafe-inline'\">\n"
    "<title>Eaves</title>\n";

static const char tail[] = "</body>\n</html>\n";

// Inside a script element only '<' can mean anything to the HTML parser, and JSON has it only in
// strings.
static void append_inert(Text *text, const char *json) {
    for (const char *angle; (angle = strchr(json, '<')); json = angle + 1) {
        text_append_bytes(text, json, (size_t)(angle - json));
        text_append(text, "\\u003c");
    }
    text_append(text, json);
}

bool report_page(Text *text, const char *script, const json_t *document, Diag *diag) {
    Text json = {.arena = text->arena};
    if (!report_dump(&json, document, true, diag))
        return false;
    text_printf(text, "%s<style>\n%s</style>\n</head>\n<body>\n", head,
                embedded_asset("tools/report/page.css"));
    text_append(text, "<main></main>\n<noscript>This report is drawn by a script.</noscript>\n"
                      "<script type=\"application/json\" id=\"data\">\n");
    append_inert(text, text_string(&json));
    text_printf(text, "</script>\n%s", tail);
    report_page_add(text, "tools/report/page.js");
    report_page_add(text, script);
    return true;
}

void report_page_add(Text *text, const char *script) {
    text->length -= strlen(tail);
    text_printf(text, "<script>\n%s</script>\n%s", embedded_asset(script), tail);
}
