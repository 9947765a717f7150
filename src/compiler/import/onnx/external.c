#include "compiler/import/onnx/external.h"

#include <ctype.h>
#include <string.h>

#include "compiler/import/onnx/scan.h"

static bool climbs(const char *location) {
    int depth = 0;
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        bool dots = length <= 2 && strspn(part, ".") == length;
        depth += !dots ? 1 : length == 2 ? -1 : 0;
        if (depth < 0)
            return true;
        part += length;
    }
    return false;
}

// The length of the part up to and including the last slash.
static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

static bool is_beneath(const Path *path, const Path *folder, size_t length) {
    length -= folder->text[length - 1] == '/';
    return strncmp(path->text, folder->text, length) == 0 && path->text[length] == '/';
}

// Whether `path` is beneath the folder "blobs" in the first `length` characters of `parent`.
static bool is_blob_of(const Path *path, const Path *parent, size_t length) {
    return strncmp(path->text, parent->text, length) == 0 &&
           strncmp(path->text + length, "/blobs/", strlen("/blobs/")) == 0;
}

// The length of what comes before the last slash within the first `length` characters.
static size_t parent_length(const Path *path, size_t length) {
    const char *slash = memrchr(path->text, '/', length);
    return slash ? (size_t)(slash - path->text) : 0;
}

// A Hugging Face cache has links in CACHE/REPOSITORY/snapshots/REVISION/..., where REPOSITORY is
// such as models--owner--name. They lead into CACHE/REPOSITORY/blobs, and for large files on into
// CACHE/blobs/XX, which repositories share.
static bool is_blob_for_snapshot(const Path *path, const Path *folder) {
    for (const char *at = folder->text; (at = strstr(at, "/snapshots/")); at++) {
        size_t repository = (size_t)(at - folder->text), cache = parent_length(folder, repository);
        if (memmem(folder->text + cache, repository - cache, "--", 2) &&
            (is_blob_of(path, folder, repository) || is_blob_of(path, folder, cache)))
            return true;
    }
    return false;
}

// Whether the model is .../blobs/XX/NAME, and `path` is in the same blobs. That holds even for
// links that were copied out of their snapshot.
static bool is_blob_beside(const Path *path, const Path *model) {
    size_t prefix = parent_length(model, strlen(model->text)), blobs = parent_length(model, prefix);
    size_t cache = parent_length(model, blobs);
    const unsigned char *digits = (const unsigned char *)model->text + blobs + 1;
    return prefix - blobs == strlen("/XX") && isxdigit(digits[0]) && isxdigit(digits[1]) &&
           is_blob_of(model, model, cache) && is_blob_of(path, model, cache);
}

static bool locate(Path *real, const char *model_path, const char *location, Diag *diag) {
    if (!model_path)
        return diag_fail(diag, EAVES_ERROR_UNSUPPORTED,
                         "the external data is in the file '%s', which cannot be found from a "
                         "model given as bytes; load the model by its path",
                         location);
    if (*location == '/' || climbs(location))
        return diag_fail(diag, EAVES_ERROR_MODEL, "the path of the external data, '%s', %s",
                         location,
                         *location == '/' ? "is absolute" : "climbs out of the model's folder");
    int length = folder_length(model_path);
    Path given, folder, model;
    if (!path_format(&given, diag, "%.*s.", length, model_path) ||
        !path_resolve(&folder, given.text, diag) || !path_resolve(&model, model_path, diag) ||
        !path_format(&given, diag, "%.*s%s", length, model_path, location) ||
        !path_resolve(real, given.text, diag))
        return diag_context(diag, "external data");
    return is_beneath(real, &folder, strlen(folder.text)) ||
           is_beneath(real, &model, (size_t)folder_length(model.text)) ||
           is_blob_for_snapshot(real, &folder) || is_blob_beside(real, &model) ||
           diag_fail(diag, EAVES_ERROR_MODEL,
                     "the path of the external data, '%s', leads to %s, outside the model's folder",
                     location, real->text);
}

typedef struct Search {
    ExternalFiles *files;
    Arena *arena;
    const char *model_path;
} Search;

static bool find(Path *path, const Search *search, const char *location, Diag *diag) {
    LIST_EACH (given, search->files->given)
        if (strcmp(given->location, location) == 0)
            return path_format(path, diag, "%s", given->path);
    return locate(path, search->model_path, location, diag);
}

static void add_file(void *state, const char *name, size_t length) {
    const Search *search = state;
    ExternalFiles *files = search->files;
    if (!length || table_get(&files->by_location, name, length))
        return;
    const char *location = arena_format(search->arena, "%.*s", (int)length, name);
    ExternalFile *file = ARENA_NEW(search->arena, ExternalFile, 1);
    file->location = location;
    table_put_string(&files->by_location, location, file);
    LIST_PUSH(search->arena, files->files, file);

    Diag diag = {0};
    Path path;
    if (find(&path, search, location, &diag) &&
        file_map_in(search->arena, path.text, &file->map, &diag))
        return;
    file->status = diag.status;
    file->reason = arena_format(search->arena, "%s", diag_message(&diag));
    diag_clear(&diag);
}

void external_map(ExternalFiles *files, Arena *arena, const char *model_path, const void *bytes,
                  size_t size) {
    files->by_location.arena = arena;
    LocationListener listener = {add_file, &(Search){files, arena, model_path}};
    Diag refusal = {0}; // the import reports it
    if (!scan_message(&onnx__model__descriptor, bytes, size, &listener, &refusal))
        diag_clear(&refusal);
}
