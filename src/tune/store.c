#include "tune/store.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <math.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "driver/error.h"
#include "driver/tuning.h"

static bool exists(const char *path) {
    return access(path, F_OK) == 0;
}

static bool read_file(Store *store, Diag *diag) {
    json_decref(store->document);
    store->document = exists(store->path.text) ? tuning_read(store->path.text, diag) : tuning_new();
    return store->document || fail_for_memory(diag);
}

bool store_open(Store *store, const char *path, Diag *diag) {
    char target;
    bool is_link = readlink(path, &target, 1) > 0;
    if (!(is_link ? path_resolve(&store->path, path, diag)
                  : path_format(&store->path, diag, "%s", path)))
        return false;
    Path copy = store->path;
    const char *directory = dirname(copy.text);
    store->directory = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    store->open = store->directory >= 0;
    if (!store->open || access(directory, W_OK) != 0)
        return diag_fail(diag, EAVES_ERROR_IO, "cannot write %s: %s", path, strerror(errno));
    return read_file(store, diag);
}

const char *store_describe(Arena *arena, const Kernel *kernel) {
    Text text = {.arena = arena};
    text_printf(&text, "%s %s", kernel_kind_name(kernel->kind),
                dtype_info(kernel->store.tensor->node->dtype)->name);
    for (int a = 0; a < kernel->axis_count; a++)
        text_printf(&text, " %s=%s", kernel_axis_name(kernel, a),
                    expr_string(kernel->axes[a].extent));
    return text_string(&text);
}

// All but the schedule is for people. Nothing in it changes unless the schedule does.
static json_t *make_entry(const Analysis *analysis, const Family *family) {
    Arena *arena = analysis->arena;
    const Kernel *kernel = family->ground.kernel;
    const char *slash = strrchr(analysis->model, '/');
    Text conditions = {.arena = arena};
    text_append(&conditions, slash ? slash + 1 : analysis->model);
    if (!analysis->device.gpu)
        text_printf(&conditions, ", threads=%d", analysis->public.threads);
    LIST_EACH (dim, analysis->dims)
        text_printf(&conditions, ", %s=%lld", dim->name, (long long)dim->value);
    return json_pack("{s:o, s:o, s:s, s:f, s:o}", "kernel",
                     report_string(arena, store_describe(arena, kernel)), "node",
                     report_string(arena, kernel->origin), "schedule", family->best.text, "speedup",
                     round(100 / family->best.ratio) / 100, "tuned_on",
                     report_string(arena, text_string(&conditions)));
}

static bool update(Store *store, const Search *search, const Family *family) {
    json_t *entries = tuning_entries(store->document, search->section.name);
    if (!family->best.text) {
        json_object_del(entries, family->signature.text);
        return true;
    }
    return (entries || json_object_set_new(json_object_get(store->document, "targets"),
                                           search->section.name, entries = json_object()) == 0) &&
           json_object_set_new(entries, family->signature.text,
                               make_entry(search->analysis, family)) == 0;
}

// Sorted, so that one changed entry is one change in a diff.
static bool write_file(const Store *store, Diag *diag) {
    char *text =
        json_dumps(store->document, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
    if (!text)
        return fail_for_memory(diag);
    size_t length = strlen(text);
    text[length] = '\n';
    bool ok = file_write(store->path.text, text, length + 1, diag);
    free(text);
    return ok;
}

static bool merge(Store *store, const Search *search, Diag *diag) {
    if (!read_file(store, diag))
        return false;
    bool changed = !exists(store->path.text);
    LIST_EACH (family, search->families) {
        if ((*family)->changed && !update(store, search, *family))
            return fail_for_memory(diag);
        changed |= (*family)->changed;
        (*family)->changed = false;
    }
    return !changed || write_file(store, diag);
}

// Where the file system has no locks, only a save at the very same moment can be lost.
bool store_save(Store *store, const Search *search, Diag *diag) {
    flock(store->directory, LOCK_EX);
    bool ok = merge(store, search, diag);
    flock(store->directory, LOCK_UN);
    return ok;
}

void store_close(Store *store) {
    if (store->open)
        close(store->directory);
    json_decref(store->document);
    *store = (Store){0};
}
