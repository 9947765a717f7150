#include "engine/settings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

const char *settings_given(const eaves_options *options, const char *key) {
    const char *value = NULL;
    LIST_EACH (given, options->history)
        value = strcmp(given->key, key) == 0 ? given->value : value;
    return value;
}

static const char *given_or(const eaves_options *options, const char *key, const char *otherwise) {
    const char *value = settings_given(options, key);
    return value ? value : otherwise;
}

Settings settings_of(Arena *arena, const eaves_options *options) {
    Settings settings = {0};
#define ADD(...) LIST_PUSH(arena, settings, arena_format(arena, __VA_ARGS__))
    ADD("math=%s", given_or(options, "math", "repro"));
    ADD("optimize=%s", options->skipped ? given_or(options, "optimize", "none") : "O2");
    if (options->entry)
        ADD("entry=%s", options->entry);
    if (options->seeded)
        ADD("seed=%" PRIu64, options->seed);
    LIST_EACH (dim, options->dims)
        ADD("dim=%s=%" PRId64, dim->name, dim->value);
    LIST_EACH (value, options->values)
        ADD("value=%s=%s", value->name, value->text);
    LIST_EACH (shape, options->shapes)
        ADD("shape=%s=%s", shape->name, shape->text);
    LIST_EACH (feed, options->feeds)
        ADD("feed=%s", feed->name);
    if (options->any_extents)
        ADD("extents=any");
    if (options->ranks.given)
        ADD("ranks=%s", settings_given(options, "ranks"));
    LIST_EACH (schedule, options->schedules)
        ADD("schedule=%s=%s", schedule->kernel, schedule->text);
#undef ADD
    return settings;
}

// What follows "key=", or NULL if the setting has another key.
static const char *value_of(const char *setting, const char *key) {
    size_t length = strlen(key);
    return strncmp(setting, key, length) == 0 && setting[length] == '=' ? setting + length + 1
                                                                        : NULL;
}

bool settings_dim(const Settings *settings, const char *name, int64_t *value) {
    LIST_EACH (setting, *settings) {
        const char *binding = value_of(*setting, "dim");
        const char *number = binding ? value_of(binding, name) : NULL;
        if (number && !strchr(number, '=')) {
            *value = strtoll(number, NULL, 10);
            return true;
        }
    }
    return false;
}

bool settings_seed(const Settings *settings, uint64_t *seed) {
    LIST_EACH (setting, *settings) {
        const char *number = value_of(*setting, "seed");
        if (number) {
            *seed = strtoull(number, NULL, 10);
            return true;
        }
    }
    return false;
}

static bool has(const Settings *settings, const char *wanted) {
    LIST_EACH (setting, *settings)
        if (strcmp(*setting, wanted) == 0)
            return true;
    return false;
}

static bool refuse(Arena *arena, const Settings *settings, const char *wanted, Diag *diag) {
    Text list = {.arena = arena};
    LIST_EACH (setting, *settings)
        text_printf(&list, "%s%s", list.length ? ", " : "", *setting);
    return diag_fail(diag, EAVES_ERROR_ARGUMENT,
                     "the option %s cannot apply, because the model is already compiled, with %s. "
                     "Compile it again from its .onnx or .mlir file",
                     wanted, text_string(&list));
}

bool settings_accept(Arena *arena, Settings *settings, const eaves_options *options, Diag *diag) {
    if (options->interpret)
        return refuse(arena, settings, "engine=interpreter", diag);
    if (options->tuning)
        return refuse(arena, settings, "tuning", diag);
    Settings asked = settings_of(arena, options);
    LIST_EACH (wanted, asked) {
        const char *key = arena_format(arena, "%.*s", (int)strcspn(*wanted, "="), *wanted);
        if (has(settings, *wanted) || !settings_given(options, key) || strcmp(key, "seed") == 0)
            continue;
        const char *binding = value_of(*wanted, "dim");
        if (!binding)
            return refuse(arena, settings, *wanted, diag);
        int64_t bound;
        int length = (int)(strrchr(binding, '=') - binding);
        if (settings_dim(settings, arena_format(arena, "%.*s", length, binding), &bound))
            return refuse(arena, settings, *wanted, diag);
        LIST_PUSH(arena, *settings, *wanted);
    }
    return true;
}
