#include "engine/archive_magic.h"

#include <string.h>
#include <strings.h>

bool archive_has_magic(FileMap file) {
    return file.size >= strlen(ARCHIVE_MAGIC) &&
           memcmp(file.bytes, ARCHIVE_MAGIC, strlen(ARCHIVE_MAGIC)) == 0;
}

bool archive_is(const char *path, FileMap file) {
    const char *ending = path ? strrchr(path, '.') : NULL;
    return archive_has_magic(file) || (ending && strcasecmp(ending, ".eaves") == 0);
}

bool archive_refuse(const char *path, Diag *diag) {
    diag_fail(diag, EAVES_ERROR_UNSUPPORTED,
              "a .eaves file has machine code but no graph, so it can only be run or inspected. "
              "Give the .onnx or .mlir file that it was compiled from");
    return path && diag_context(diag, "%s", path);
}
