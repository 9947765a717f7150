// Writing a bundle: the result, every file that the experiment read, and what the compiler made.
//
// It is put together in a draft inside its folder, and then moved up with the manifest last.
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/error.h"
#include "tools/bench/experiment.h"

#define BUNDLE_RESULT "results.json"

// The files of an earlier bundle, and the folders on the way to them.
typedef struct Listing {
    Table known;
    Strings paths; // each folder comes after all that is in it
} Listing;

static void list_earlier(Experiment *e, const char *folder, Listing *listing) {
    listing->known.arena = e->arena;
    json_t *manifest = bundle_read_manifest(e, folder), *files = json_object_get(manifest, "files");
    diag_clear(e->diag); // without one, whatever the folder holds is someone else's
    if (manifest)
        table_put_string(&listing->known, BUNDLE_MANIFEST, listing);
    for (size_t i = 0; i < json_array_size(files); i++) {
        char *path = arena_format(
            e->arena, "%s", json_string_value(json_object_get(json_array_get(files, i), "stored")));
        for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
            *end = '\0';
            table_put_string(&listing->known, path, listing);
        }
    }
    json_decref(manifest);
}

// `within` is "" or ends with a slash. What is not the earlier bundle's is an error if `strict`.
static bool walk(Experiment *e, const char *within, bool strict, Listing *listing) {
    const char *root = e->request->bundle, *folder = arena_format(e->arena, "%s/%s", root, within);
    Strings names = {0};
    DIR *directory = opendir(folder);
    if (!directory)
        return (errno == ENOENT && !*within) ||
               diag_fail(e->diag, EAVES_ERROR_IO, "cannot use %s for a bundle: %s", root,
                         strerror(errno));
    for (const struct dirent *entry; (entry = readdir(directory));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            LIST_PUSH(e->arena, names, arena_format(e->arena, "%s%s", within, entry->d_name));
    closedir(directory);
    LIST_EACH (name, names) {
        const char *path = arena_format(e->arena, "%s/%s", root, *name);
        struct stat about;
        if (!table_get_string(&listing->known, *name)) {
            if (strict)
                return diag_fail(e->diag, EAVES_ERROR_IO,
                                 "%s holds other files, such as '%s'; a bundle needs a folder that "
                                 "is new, is empty, or holds only an earlier bundle",
                                 root, *name);
            continue;
        }
        if (lstat(path, &about) == 0 && S_ISDIR(about.st_mode) &&
            !walk(e, arena_format(e->arena, "%s/", *name), strict, listing))
            return false;
        LIST_PUSH(e->arena, listing->paths, path);
    }
    return true;
}

bool bundle_check_folder(Experiment *e) {
    Listing listing = {0};
    if (!e->request->bundle)
        return true;
    list_earlier(e, e->request->bundle, &listing);
    return walk(e, "", true, &listing);
}

typedef struct Bundle {
    Experiment *e;
    Path draft;
    json_t *files;
    Strings stored;
    char *emitted;
} Bundle;

// Gives its entry in the manifest. NULL on failure.
static json_t *store(Bundle *b, const char *role, const char *stored, const void *bytes,
                     size_t size) {
    Experiment *e = b->e;
    SourceFile written = {.path = arena_format(e->arena, "%s/%s", b->draft.text, stored)};
    if (!directory_make(path_beside(e->arena, written.path, "."), 0777, e->diag) ||
        !file_write(written.path, bytes, size, e->diag) || !source_identify(e, &written))
        return NULL;
    json_t *entry = json_pack("{ss ss sI ss}", "role", role, "stored", stored, "bytes",
                              (json_int_t)size, "hash", written.hash);
    if (json_array_append_new(b->files, entry) != 0) {
        diag_fail(e->diag, EAVES_ERROR_UNSUPPORTED,
                  "a bundle cannot hold %s: its name is not UTF-8", stored);
        return NULL;
    }
    LIST_PUSH(e->arena, b->stored, stored);
    return entry;
}

// Each has a folder of its own, but for external data, which keeps its place beside its model.
static const char *place_of(const Experiment *e, const SourceFile *source) {
    int number = 0;
    while (e->sources.items[number] != (source->model ? source->model : source))
        number++;
    const char *slash = strrchr(source->name, '/');
    const char *name = source->model ? source->location : slash ? slash + 1 : source->name;
    while (strncmp(name, "./", 2) == 0)
        name += 2;
    return arena_format(e->arena, "sources/%d/%s", number, name);
}

static bool store_source(Bundle *b, const SourceFile *source) {
    Experiment *e = b->e;
    const char *stored = place_of(e, source);
    FileMap map;
    if (!file_map(source->path, &map, e->diag))
        return false;
    json_t *entry = store(b, source->role, stored, map.bytes, map.size);
    file_unmap(&map);
    if (!entry)
        return false;
    json_object_set_new(entry, "path", report_string(e->arena, source->name));
    return strcmp(json_string_value(json_object_get(entry, "hash")), source->hash) == 0 ||
           diag_fail(e->diag, EAVES_ERROR_IO, "%s changed while the benchmark ran", source->path);
}

static bool store_artifact(Bundle *b, const Variant *variant, const Routine *routine,
                           const char *stored, const char *text) {
    json_t *entry = text ? store(b, "artifact", stored, text, strlen(text)) : NULL;
    json_object_set_new(entry, "variant", report_string(b->e->arena, variant->name));
    json_object_set_new(entry, "function", report_string(b->e->arena, routine->function));
    return entry;
}

static bool store_routine(Bundle *b, const Variant *variant, const Routine *routine, int number) {
    static const struct {
        const char *stage, *file;
        int policy;
        bool cpu, gpu;
    } listings[] = {
        {"c", "model.c", BUNDLE_DEBUG, true, false},
        {"cuda", "model.cu", BUNDLE_DEBUG, false, true},
        {"kernels", "kernels.txt", BUNDLE_DEBUG, true, true},
        {"asm", "model.s", BUNDLE_FULL, true, false},
        {"mlir", "graph.mlir", BUNDLE_FULL, true, true},
    };
    Experiment *e = b->e;
    const char *folder = arena_format(e->arena, "artifacts/%d", number);
    for (int i = 0; i < COUNT_OF(listings); i++) {
        if (listings[i].policy > e->request->bundle_policy ||
            !(routine->options->on_gpu ? listings[i].gpu : listings[i].cpu))
            continue;
        free(b->emitted);
        if (!error_to_diag(
                eaves_emit(routine->source->path, routine->options, listings[i].stage, &b->emitted),
                e->diag) ||
            !store_artifact(b, variant, routine,
                            arena_format(e->arena, "%s/%s", folder, listings[i].file), b->emitted))
            return false;
    }
    LIST_EACH (analysis, routine->analyses)
        if (!store_artifact(b, variant, routine,
                            arena_format(e->arena, "%s/analysis-%d.json", folder, analysis->item),
                            analysis->json))
            return false;
    return true;
}

static bool store_artifacts(Bundle *b) {
    int number = 0;
    LIST_EACH (variant, b->e->variants)
        LIST_EACH (routine, (*variant)->routines)
            if ((*routine)->compiled && !store_routine(b, *variant, *routine, number++))
                return false;
    return true;
}

static json_t *settings_json(Arena *arena, const OptionText *settings, int count) {
    json_t *pairs = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(
            pairs, json_pack("[so]", settings[i].key, report_string(arena, settings[i].value)));
    return pairs;
}

static bool write_manifest(Bundle *b) {
    Experiment *e = b->e;
    const eaves_bench_request *request = e->request;
    json_t *options = settings_json(e->arena, e->options->history.items, e->options->history.count);
    // What the environment chose goes first, so that it does not depend on the next one.
    json_t *threads = json_object_get(json_object_get(e->document, "device"), "threads");
    json_array_insert_new(
        options, 0,
        json_pack("[ss]", "threads",
                  arena_format(e->arena, "%d", (int)json_integer_value(threads))));
    // clang-format off
    json_t *manifest = json_pack("{si si ss ss sO sO sO sO so so sO}",
        "schema_version", SCHEMA_VERSION,
        "bundle_version", BUNDLE_VERSION,
        "run_id", e->run_id,
        "policy", bundle_policy_names[request->bundle_policy],
        "command_line", json_object_get(e->document, "command_line"),
        "model", json_object_get(e->document, "model"),
        "device", json_object_get(e->document, "device"),
        "compiler", json_object_get(e->document, "compiler"),
        "options", options,
        "settings", settings_json(e->arena, request->history.items, request->history.count),
        "files", b->files);
    // clang-format on
    Text text = {.arena = e->arena};
    bool ok = report_dump(&text, manifest, false, e->diag);
    json_decref(manifest);
    LIST_PUSH(e->arena, b->stored, BUNDLE_MANIFEST);
    return ok && file_write(arena_format(e->arena, "%s/" BUNDLE_MANIFEST, b->draft.text),
                            text.chars, text.length, e->diag);
}

static bool replace_earlier(Bundle *b) {
    Experiment *e = b->e;
    Listing earlier = {0};
    list_earlier(e, e->request->bundle, &earlier);
    if (!walk(e, "", false, &earlier))
        return false;
    LIST_EACH (path, earlier.paths)
        remove(*path);
    LIST_EACH (stored, b->stored) {
        const char *from = arena_format(e->arena, "%s/%s", b->draft.text, *stored);
        const char *to = arena_format(e->arena, "%s/%s", e->request->bundle, *stored);
        if (!directory_make(path_beside(e->arena, to, "."), 0777, e->diag))
            return false;
        // Two of a model's locations may name one file.
        if (rename(from, to) != 0 && errno != ENOENT)
            return diag_fail(e->diag, EAVES_ERROR_IO, "cannot write %s: %s", to, strerror(errno));
    }
    return true;
}

static bool fill(void *state) {
    Bundle *b = state;
    Experiment *e = b->e;
    LIST_EACH (source, e->sources)
        if (!store_source(b, *source))
            return false;
    if (e->request->bundle_policy != BUNDLE_MINIMAL && !store_artifacts(b))
        return false;
    record_summary(e, b->stored.count + 2); // with the result and the manifest
    Text result = {.arena = e->arena};
    return report_dump(&result, e->document, false, e->diag) &&
           store(b, "result", BUNDLE_RESULT, result.chars, result.length) && write_manifest(b) &&
           replace_earlier(b);
}

bool bundle_write(Experiment *e) {
    Bundle b = {.e = e};
    if (!directory_make(e->request->bundle, 0777, e->diag) ||
        !directory_make_unique(&b.draft, e->request->bundle, ".draft-", e->diag))
        return false;
    b.files = json_array();
    bool ok = arena_guard(e->arena, e->diag, fill, &b);
    free(b.emitted);
    json_decref(b.files);
    file_remove_tree(b.draft.text);
    return ok || diag_context(e->diag, "the bundle %s", e->request->bundle);
}
