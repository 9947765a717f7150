#include "base/json_file.h"

#include <string.h>

#include "base/file.h"

json_t *json_file_read(const char *path, Diag *diag) {
    FileMap file = {0};
    if (!file_map(path, &file, diag))
        return NULL;
    const char *bytes = file.bytes;
    size_t skipped = file.size >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    bool wide = file.size >= 2 && (!memcmp(bytes, "\xff\xfe", 2) || !memcmp(bytes, "\xfe\xff", 2));
    json_error_t error;
    json_t *document =
        json_loadb(bytes + skipped, file.size - skipped, JSON_REJECT_DUPLICATES, &error);
    file_unmap(&file);
    if (wide)
        diag_fail(diag, EAVES_ERROR_ARGUMENT, "%s: the file is UTF-16; save it as UTF-8", path);
    else if (!document)
        diag_fail(diag, EAVES_ERROR_ARGUMENT, "%s:%d:%d: not valid JSON: %s", path, error.line,
                  error.column, error.text);
    return document;
}
