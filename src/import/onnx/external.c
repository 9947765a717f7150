#include "import/onnx/external.h"

#include <string.h>

#include "import/onnx/scan.h"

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
           diag_fail(diag, EAVES_ERROR_MODEL,
                     "the path of the external data, '%s', leads to %s, outside the model's folder",
                     location, real->text);
}

typedef struct Search {
    ExternalFiles *files;
    Arena *arena;
    const char *model_path;
} Search;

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
    if (locate(&path, search->model_path, location, &diag) &&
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
