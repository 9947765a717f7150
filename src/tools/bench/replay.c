// Reading a bundle, to run its experiment again.
#include <string.h>

#include "engine/error.h"
#include "tools/bench/experiment.h"

static bool stays_inside(const char *path) {
    for (const char *part = path; *path != '/' && *path; part += strcspn(part, "/") + 1) {
        size_t length = strcspn(part, "/");
        if (length == 2 && strncmp(part, "..", 2) == 0)
            return false;
        if (!part[length])
            return true;
    }
    return false;
}

static bool are_pairs(json_t *list) {
    const char *key, *value;
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_unpack(json_array_get(list, i), "[ss!]", &key, &value) != 0)
            return false;
    return json_is_array(list);
}

static bool check_manifest(const json_t *manifest, Diag *diag) {
    const json_t *version = json_object_get(manifest, "bundle_version");
    const json_t *files = json_object_get(manifest, "files");
    if (json_is_integer(version) && json_integer_value(version) != BUNDLE_VERSION)
        return diag_fail(diag, EAVES_ERROR_UNSUPPORTED,
                         "this is version %lld of the bundle format, and only version %d is known",
                         (long long)json_integer_value(version), BUNDLE_VERSION);
    if (!json_is_integer(version) || !json_is_array(files) ||
        !report_string_at(manifest, "model") || !are_pairs(json_object_get(manifest, "options")) ||
        !are_pairs(json_object_get(manifest, "settings")))
        return diag_fail(diag, EAVES_ERROR_ARGUMENT, "this is not the manifest of a bundle");
    for (size_t i = 0; i < json_array_size(files); i++) {
        const char *stored = report_string_at(json_array_get(files, i), "stored");
        if (!stored || !stays_inside(stored) || !report_string_at(json_array_get(files, i), "hash"))
            return diag_fail(diag, EAVES_ERROR_ARGUMENT,
                             "file %zu needs a hash, and a place inside the bundle", i);
    }
    return true;
}

json_t *bundle_read_manifest(Experiment *e, const char *folder) {
    const char *path = arena_format(e->arena, "%s/" BUNDLE_MANIFEST, folder);
    json_t *manifest = report_read(path, e->diag);
    if (!manifest || check_manifest(manifest, e->diag))
        return manifest;
    json_decref(manifest);
    diag_context(e->diag, "%s", path);
    return NULL;
}

// Sets an option, or else a setting of the request.
static bool set(Experiment *e, bool is_option, const char *key, const char *value) {
    return error_to_diag(is_option ? eaves_options_set(e->replayed_options, key, value)
                                   : eaves_bench_request_set(e->replayed_request, key, value),
                         e->diag);
}

// The bundle's, and over them those of this run.
static bool set_all(Experiment *e, bool are_options, const json_t *stored, const OptionText *own,
                    int own_count) {
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(stored); i++) {
        const json_t *pair = json_array_get(stored, i);
        ok = set(e, are_options, json_string_value(json_array_get(pair, 0)),
                 json_string_value(json_array_get(pair, 1)));
    }
    for (int i = 0; ok && i < own_count; i++)
        ok = set(e, are_options, own[i].key, own[i].value);
    return ok;
}

static void list_files(Experiment *e, const json_t *files) {
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        if (!report_string_at(file, "path"))
            continue;
        SourceFile source = {.path = arena_format(e->arena, "%s/%s", e->request->replay,
                                                  report_string_at(file, "stored")),
                             .hash = arena_format(e->arena, "%s", report_string_at(file, "hash"))};
        table_put_string(&e->bundled, report_string_at(file, "path"),
                         arena_copy(e->arena, &source, sizeof source));
    }
}

bool bundle_load(Experiment *e) {
    const eaves_options *options = e->options;
    const eaves_bench_request *request = e->request;
    eaves_options *new_options = e->replayed_options = eaves_options_new();
    eaves_bench_request *new_request = e->replayed_request = eaves_bench_request_new();
    if (!new_options || !new_request)
        return fail_for_memory(e->diag);
    json_t *manifest = bundle_read_manifest(e, request->replay);
    if (!manifest)
        return diag_context(e->diag, "cannot replay %s", request->replay);
    e->model_name = arena_format(e->arena, "%s", report_string_at(manifest, "model"));
    list_files(e, json_object_get(manifest, "files"));
    bool ok = set_all(e, true, json_object_get(manifest, "options"), options->history.items,
                      options->history.count) &&
              set_all(e, false, json_object_get(manifest, "settings"), request->history.items,
                      request->history.count);
    json_decref(manifest);

    // What belongs to one run is this one's, whatever the manifest says.
    new_options->progress = options->progress;
    new_options->warning = options->warning;
    new_request->dry_run = request->dry_run;
    new_request->bundle = request->bundle;
    new_request->bundle_policy = request->bundle_policy;
    new_request->replay = request->replay;
    new_request->arguments = request->arguments;
    new_request->events = request->events;
    new_request->restart = request->restart;
    new_request->restart_state = request->restart_state;
    e->options = new_options;
    e->request = new_request;
    return ok || diag_context(e->diag, "cannot replay %s", request->replay);
}
