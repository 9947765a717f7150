// `eaves cache`: shows the cache of compiled models, or clears it.
#include "cli/report.h"
#include "engine/artifact/cache_directory.h"
#include "tools/report/display.h"

typedef struct Request {
    bool clear;
} Request;

static const Option rows[] = {
    {"clear", OPTION_FLAG, OPTION_FIELD(Request, clear),
     .help = "remove everything but the compiles under way"},
    {0},
};
static const OptionTable cache_options = {rows, .target_size = sizeof(Request)};

static const struct {
    const char *name, *title;
} kinds[] = {
    [CACHE_MODEL] = {"model", "models"},
    [CACHE_DEVICE] = {"device", "measured devices"},
    [CACHE_DRAFT] = {"draft", "unfinished compiles"},
};

typedef struct Survey {
    Path root;
    int64_t limit;
    bool cleared;
    CacheItems items, removed;
} Survey;

static int64_t total_bytes(const CacheItems *items) {
    int64_t bytes = 0;
    LIST_EACH (item, *items)
        bytes += item->bytes;
    return bytes;
}

static bool report_as_text(const Invocation *invocation, const Survey *survey) {
    Arena *arena = invocation->arena;
    Text text = {.arena = arena};
    text_printf(&text, "directory: %s\n", printable(arena, survey->root.text));
    if (survey->cleared)
        text_printf(&text, "removed: %d, which took %s\n", survey->removed.count,
                    show_bytes(arena, (double)total_bytes(&survey->removed)));
    text_printf(&text, "size: %s of %s\n", show_bytes(arena, (double)total_bytes(&survey->items)),
                show_bytes(arena, (double)survey->limit));
    for (int kind = 0; kind < COUNT_OF(kinds); kind++) {
        int count = 0;
        LIST_EACH (item, survey->items)
            count += (int)item->kind == kind;
        if (count || kind == CACHE_MODEL)
            text_printf(&text, "%s: %d\n", kinds[kind].title, count);
    }
    return report_text(invocation, &text);
}

static json_t *items_json(Arena *arena, const CacheItems *items) {
    json_t *array = json_array();
    // clang-format off
    LIST_EACH (item, *items)
        json_array_append_new(array, json_pack("{so ss sI sI}",
            "name", report_string(arena, item->name),
            "kind", kinds[item->kind].name,
            "bytes", (json_int_t)item->bytes,
            "last_used", (json_int_t)item->used.tv_sec));
    // clang-format on
    return array;
}

static bool report_as_json(const Invocation *invocation, const Survey *survey) {
    Arena *arena = invocation->arena;
    // clang-format off
    return report_json(invocation, json_pack("{si so sI sI so so}",
        "schema_version", SCHEMA_VERSION,
        "directory", report_string(arena, survey->root.text),
        "bytes", (json_int_t)total_bytes(&survey->items),
        "limit_bytes", (json_int_t)survey->limit,
        "entries", items_json(arena, &survey->items),
        "removed", items_json(arena, &survey->removed)));
    // clang-format on
}

static bool execute(Invocation *invocation) {
    Arena *arena = invocation->arena;
    Diag *diag = invocation->diag;
    const Request *request = arguments_target(invocation, &cache_options);
    Survey survey = {.cleared = request->clear};
    if (!cache_find_limit(&survey.limit, diag) || !cache_find_root(&survey.root, diag) ||
        (survey.cleared && !cache_clear(arena, survey.root.text, &survey.removed, diag)) ||
        !cache_list(arena, survey.root.text, &survey.items, diag))
        return false;
    return (invocation->format == FORMAT_TEXT ? report_as_text : report_as_json)(invocation,
                                                                                 &survey);
}

const Command command_cache = {
    .name = "cache",
    .usage = "[--clear]",
    .summary = "show or clear the cache of compiled models",
    .details =
        "Shows where the cache is, and what it holds. EAVES_CACHE_DIR chooses the place, and\n"
        "EAVES_CACHE_SIZE the bound, such as 500M or 20G. Clearing it is safe while it is in "
        "use.\n",
    .run = execute,
    .tables = {&cache_options, &report_options},
};
