// The files that an experiment reads, and the variants and routines that are made of them.
#include <dlfcn.h>
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "compiler/import/onnx/external.h"
#include "compiler/import/text/text.h"
#include "engine/error.h"
#include "tools/bench/experiment.h"

bool source_identify(Experiment *e, SourceFile *source) {
    FileMap map;
    if (!file_map(source->path, &map, e->diag))
        return false;
    XXH128_hash_t hash = XXH3_128bits(map.bytes, map.size);
    source->size = (int64_t)map.size;
    file_unmap(&map);
    source->hash = arena_format(e->arena, "xxh128:%016" PRIx64 "%016" PRIx64, (uint64_t)hash.high64,
                                (uint64_t)hash.low64);
    return true;
}

static SourceFile *open_source(Experiment *e, const char *role, const char *name) {
    LIST_EACH (known, e->sources)
        if (strcmp((*known)->name, name) == 0)
            return *known;
    SourceFile *source = ARENA_NEW(e->arena, SourceFile, 1);
    const SourceFile *bundled = table_get_string(&e->bundled, name);
    *source = (SourceFile){role, name, .path = bundled ? bundled->path : name};
    if (e->request->replay && !bundled) {
        diag_fail(e->diag, EAVES_ERROR_ARGUMENT, "the bundle does not hold %s", name);
        return NULL;
    }
    if (!source_identify(e, source))
        return NULL;
    if (bundled && strcmp(bundled->hash, source->hash) != 0) {
        diag_fail(e->diag, EAVES_ERROR_IO, "%s has changed since the bundle was written",
                  source->path);
        return NULL;
    }
    LIST_PUSH(e->arena, e->sources, source);
    return source;
}

const SourceFile *source_open(Experiment *e, const char *role, const char *name) {
    return open_source(e, role, name);
}

const char *path_beside(Arena *arena, const char *file, const char *path) {
    const char *slash = strrchr(file, '/');
    int length = slash && *path != '/' ? (int)(slash - file) + 1 : 0;
    return arena_format(arena, "%.*s%s", length, file, path);
}

typedef struct Reading {
    Experiment *e;
    const SourceFile *source;
    FileMap map;
    Workloads *workloads;
} Reading;

static bool read_model(void *state) {
    Reading *reading = state;
    Experiment *e = reading->e;
    const SourceFile *model = reading->source;
    if (text_is_program(reading->map.bytes, reading->map.size)) {
        TextRequest request = {.file_name = model->path,
                               .bytes = reading->map.bytes,
                               .size = reading->map.size,
                               .entry = e->options->entry,
                               .workloads = reading->workloads};
        return !reading->workloads || text_read(e->arena, &request, &(OnnxModel){0}, e->diag);
    }
    ExternalFiles external = {0};
    external_map(&external, e->arena, model->path, reading->map.bytes, reading->map.size);
    LIST_EACH (file, external.files) {
        if (!(*file)->map.bytes)
            continue; // the importer says why, if it matters
        const char *location = (*file)->location;
        SourceFile *data = open_source(e, "data", path_beside(e->arena, model->name, location));
        if (!data)
            return false;
        data->model = model;
        data->location = arena_format(e->arena, "%s", location);
    }
    return true;
}

const SourceFile *source_open_model(Experiment *e, const char *name, Workloads *workloads) {
    Reading reading = {e, open_source(e, "model", name), .workloads = workloads};
    bool ok = reading.source && file_map(reading.source->path, &reading.map, e->diag) &&
              arena_guard(e->arena, e->diag, read_model, &reading);
    file_unmap(&reading.map);
    return ok ? reading.source : NULL;
}

static const char *name_variant(Arena *arena, const Contender *contender) {
    Text name = {.arena = arena};
    if (contender->model)
        text_printf(&name, "+model=%s", contender->model);
    if (contender->library)
        text_printf(&name, "+library=%s:%s", contender->library, contender->symbol);
    LIST_EACH (option, contender->options)
        text_printf(&name, "+%s=%s", option->key, option->value);
    return name.length ? text_string(&name) + 1 : "default";
}

// Loading a library runs its code, which a dry run must not.
static bool open_library(Experiment *e, Variant *variant) {
    const Contender *contender = variant->contender;
    variant->library = source_open(e, "library", contender->library);
    if (!variant->library || e->request->dry_run)
        return variant->library;
    const char *path = variant->library->path;
    // It may have started threads, so its code stays mapped.
    variant->handle = dlopen(strchr(path, '/') ? path : arena_format(e->arena, "./%s", path),
                             RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    void *symbol = variant->handle ? dlsym(variant->handle, contender->symbol) : NULL;
    memcpy(&variant->function, &symbol, sizeof symbol);
    return symbol || diag_fail(e->diag, EAVES_ERROR_ARGUMENT, "cannot load the function '%s': %s",
                               contender->symbol, dlerror());
}

Variant *variant_of(Experiment *e, const Contender *contender) {
    static const Contender plain = {0};
    contender = contender ? contender : &plain;
    const char *name = name_variant(e->arena, contender);
    LIST_EACH (known, e->variants)
        if (strcmp((*known)->name, name) == 0)
            return *known;
    Variant *variant = ARENA_NEW(e->arena, Variant, 1);
    *variant = (Variant){contender, name, .model = e->sources.items[0]};
    LIST_PUSH(e->arena, e->variants, variant);
    if (contender->model)
        variant->model = source_open_model(e, contender->model, NULL);
    if (variant->model && (!contender->library || open_library(e, variant)))
        return variant;
    diag_context(e->diag, "the candidate '%s'", contender->label);
    return NULL;
}

static bool set_all(Experiment *e, eaves_options *options, const OptionText *texts, int count) {
    for (int i = 0; i < count; i++)
        if (!error_to_diag(eaves_options_set(options, texts[i].key, texts[i].value), e->diag))
            return false;
    return true;
}

Routine *routine_new(Experiment *e, Variant *variant, const SourceFile *source,
                     const char *function) {
    Routine *routine = ARENA_NEW(e->arena, Routine, 1);
    LIST_PUSH(e->arena, variant->routines, routine);
    *routine = (Routine){source, function, .options = eaves_options_new()};
    const eaves_options *common = e->options;
    const Contender *own = variant->contender;
    if (!routine->options) {
        fail_for_memory(e->diag);
        return NULL;
    }
    routine->options->progress = common->progress;
    routine->options->warning = common->warning;
    bool ok = set_all(e, routine->options, common->history.items, common->history.count) &&
              set_all(e, routine->options, own->options.items, own->options.count) &&
              set_all(e, routine->options, &(OptionText){"entry", function}, function != NULL);
    if (ok && routine->options->tuning) {
        const SourceFile *tuning = source_open(e, "tuning", routine->options->tuning);
        routine->options->tuning = tuning ? tuning->path : NULL;
        ok = tuning;
    }
    return ok ? routine : NULL;
}

Routine *routine_of(Experiment *e, Variant *variant, const SourceFile *source,
                    const char *function) {
    LIST_EACH (known, variant->routines)
        if ((*known)->source == source &&
            (function && (*known)->function ? strcmp((*known)->function, function) == 0
                                            : function == (*known)->function))
            return *known;
    Routine *routine = routine_new(e, variant, source, function);
    if (!routine)
        return NULL;
    eaves_options options = *routine->options; // shares the lists, and is never freed
    options.interpret = true;
    bool ok =
        error_to_diag(eaves_model_load(source->path, &options, &routine->interpreted), e->diag);
    return ok ? routine : NULL;
}

void variant_close(Variant *variant) {
    LIST_EACH (routine, variant->routines) {
        eaves_model_free((*routine)->interpreted);
        eaves_model_free((*routine)->compiled);
        eaves_model_free((*routine)->unoptimized);
        eaves_options_free((*routine)->options);
    }
    if (variant->handle)
        dlclose(variant->handle);
}
