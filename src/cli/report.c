#include "cli/report.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "cli/terminal.h"

const char *report_type(Arena *arena, const char *type, int rank, const int64_t *shape,
                        const char *const *dim_names) {
    Text text = {.arena = arena};
    text_printf(&text, "%s[%s", type, rank < 0 ? "..." : "");
    for (int axis = 0; axis < rank; axis++) {
        text_append(&text, axis ? ", " : "");
        if (dim_names && dim_names[axis])
            text_append(&text, dim_names[axis]);
        else
            text_printf(&text, "%" PRId64, shape[axis]);
    }
    text_append(&text, "]");
    return printable(arena, text_string(&text));
}

json_t *report_string(Arena *arena, const char *text) {
    Text valid = {.arena = arena};
    while (*text) {
        int length = utf8_length(text);
        if (length)
            text_append_bytes(&valid, text, (size_t)length);
        else
            text_append(&valid, "\xef\xbf\xbd");
        text += length ? length : 1;
    }
    return json_string(text_string(&valid));
}

json_t *report_shape(Arena *arena, int rank, const int64_t *shape, const char *const *dim_names) {
    json_t *extents = rank < 0 ? json_null() : json_array();
    for (int axis = 0; axis < rank; axis++)
        json_array_append_new(extents, dim_names && dim_names[axis]
                                           ? report_string(arena, dim_names[axis])
                                           : json_integer(shape[axis]));
    return extents;
}

bool report_to_stdout(const Text *text, Diag *diag) {
    return (fputs(text_string(text), stdout) >= 0 && fflush(stdout) == 0) ||
           diag_fail(diag, EAVES_ERROR_IO, "cannot write to stdout: %s", strerror(errno));
}

bool report_text(const Invocation *invocation, const Text *text) {
    if (!invocation->output)
        return report_to_stdout(text, invocation->diag);
    return file_write(invocation->output, text_string(text), text->length, invocation->diag);
}

static int append_json(const char *bytes, size_t size, void *text) {
    text_append_bytes(text, bytes, size);
    return 0;
}

bool report_json(const Invocation *invocation, json_t *document) {
    Text text = {.arena = invocation->arena};
    size_t layout = invocation->format == FORMAT_JSONL ? JSON_COMPACT : JSON_INDENT(2);
    int failed = json_dump_callback(document, append_json, &text, layout | JSON_ENSURE_ASCII);
    json_decref(document);
    if (failed)
        return diag_fail(invocation->diag, EAVES_ERROR_MEMORY, "out of memory");
    text_append(&text, "\n");
    return report_text(invocation, &text);
}
