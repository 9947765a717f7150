#include "tools/tune/tuning_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <math.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "engine/error.h"
#include "engine/tuning.h"

static bool exists(const char *path) {
    return access(path, F_OK) == 0;
}

static bool read_file(TuningFile *file, Diag *diag) {
    json_decref(file->document);
    file->document = exists(file->path.text) ? tuning_read(file->path.text, diag) : tuning_new();
    return file->document || fail_for_memory(diag);
}

bool tuning_file_open(TuningFile *file, const char *path, Diag *diag) {
    char target;
    bool is_link = readlink(path, &target, 1) > 0;
    if (!(is_link ? path_resolve(&file->path, path, diag)
                  : path_format(&file->path, diag, "%s", path)))
        return false;
    Path copy = file->path;
    const char *directory = dirname(copy.text);
    file->directory = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    file->open = file->directory >= 0;
    if (!file->open || access(directory, W_OK) != 0)
        return diag_fail(diag, EAVES_ERROR_IO, "cannot write %s: %s", path, strerror(errno));
    return read_file(file, diag);
}

const char *kernel_summary(Arena *arena, const Kernel *kernel) {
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
                     report_string(arena, kernel_summary(arena, kernel)), "node",
                     report_string(arena, kernel->origin), "schedule", family->best.text, "speedup",
                     round(100 / family->best.ratio) / 100, "tuned_on",
                     report_string(arena, text_string(&conditions)));
}

static bool update(TuningFile *file, const Search *search, const Family *family) {
    json_t *entries = tuning_entries(file->document, search->section.name);
    if (!family->best.text) {
        json_object_del(entries, family->signature.text);
        return true;
    }
    return (entries || json_object_set_new(json_object_get(file->document, "targets"),
                                           search->section.name, entries = json_object()) == 0) &&
           json_object_set_new(entries, family->signature.text,
                               make_entry(search->analysis, family)) == 0;
}

// Sorted, so that one changed entry is one change in a diff.
static bool write_file(const TuningFile *file, Diag *diag) {
    char *text =
        json_dumps(file->document, JSON_INDENT(2) | JSON_SORT_KEYS | JSON_REAL_PRECISION(15));
    if (!text)
        return fail_for_memory(diag);
    size_t length = strlen(text);
    text[length] = '\n';
    bool ok = file_write(file->path.text, text, length + 1, diag);
    free(text);
    return ok;
}

static bool merge(TuningFile *file, const Search *search, Diag *diag) {
    if (!read_file(file, diag))
        return false;
    bool changed = !exists(file->path.text);
    LIST_EACH (family, search->families) {
        if ((*family)->changed && !update(file, search, *family))
            return fail_for_memory(diag);
        changed |= (*family)->changed;
        (*family)->changed = false;
    }
    return !changed || write_file(file, diag);
}

// Where the file system has no locks, only a save at the very same moment can be lost.
bool tuning_file_save(TuningFile *file, const Search *search, Diag *diag) {
    flock(file->directory, LOCK_EX);
    bool ok = merge(file, search, diag);
    flock(file->directory, LOCK_UN);
    return ok;
}

void tuning_file_close(TuningFile *file) {
    if (file->open)
        close(file->directory);
    json_decref(file->document);
    *file = (TuningFile){0};
}
