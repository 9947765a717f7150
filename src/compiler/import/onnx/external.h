// External data: the files beside a model that hold its tensors. They are mapped, never copied.
#ifndef EAVES_COMPILER_IMPORT_ONNX_EXTERNAL_H
#define EAVES_COMPILER_IMPORT_ONNX_EXTERNAL_H

#include "base/file.h"
#include "base/table.h"

typedef struct ExternalFile {
    const char *location; // as the model writes it
    FileMap map;          // zeroed if the file cannot be used
    eaves_status status;  // in that case, why not
    const char *reason;
} ExternalFile;

// A file that the caller has found for a location. It is trusted, wherever it is.
typedef struct ExternalPath {
    const char *location, *path;
} ExternalPath;
typedef LIST(ExternalPath) ExternalPaths;

// Starts zeroed, but for `given`.
typedef struct ExternalFiles {
    ExternalPaths given;
    LIST(ExternalFile *) files; // in the order that the model first names them
    Table by_location;
} ExternalFiles;

// Maps, for the life of the arena, every file that a serialised model names. It steps over the
// bytes without unpacking them, since the cache key needs the files before any import does. A file
// that cannot be used matters only once a tensor is read from it. `model_path` may be NULL.
//
// A location may not be absolute, or climb out of the model's folder. With its symbolic links
// followed, it must lie beneath that folder, beneath the one that the model's own link leads to, or
// among the blobs of the Hugging Face cache that holds the model.
void external_map(ExternalFiles *files, Arena *arena, const char *model_path, const void *bytes,
                  size_t size);

#endif
