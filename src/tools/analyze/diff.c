// What has changed between two reports. It works on their JSON, since that is all that is left of
// the older one.
#include <math.h>
#include <string.h>

#include "tools/analyze/report.h"
#include "tools/report/display.h"

typedef const char *Show(Arena *arena, double number);

// A measurement differs from run to run, and an estimate moves when the machine is measured again.
static const struct Property {
    const char *name;
    Show *show;       // NULL for what is not a number
    double tolerance; // a share of the larger value
} properties[] = {
    {"dimensions", NULL, 0},
    {"math", NULL, 0},
    {"isa", NULL, 0},
    {"threads", show_exact, 0},
    {"expected_tflops", show_number, 0},
    {"expected_bandwidth_GBps", show_number, 0},
    {"origins", NULL, 0},
    {"axes", NULL, 0},
    {"schedule", NULL, 0},
    {"launches", show_exact, 0},
    {"tasks", show_exact, 0},
    {"flops", show_exact, 0},
    {"total_flops", show_exact, 0},
    {"executed_flops", show_exact, 0},
    {"total_executed_flops", show_exact, 0},
    {"compulsory_bytes", show_exact, 0},
    {"global_bytes", show_exact, 0},
    {"total_global_bytes", show_exact, 0},
    {"bound", NULL, 0},
    {"roof_time", show_seconds, 0.01},
    {"estimated_time", show_seconds, 0.02},
    {"measured_time", show_seconds, 0.1},
    {"wall_time", show_seconds, 0.05},
    {"memory", NULL, 0},
    {"advice", NULL, 0},
};

// A new reference. Of advice only the kinds count, since the evidence quotes other properties.
static json_t *property_of(json_t *object, const char *name) {
    json_t *value = json_object_get(object, name);
    if (!json_is_array(value) || strcmp(name, "advice") != 0)
        return json_incref(value);
    json_t *kinds = json_array();
    for (size_t i = 0; i < json_array_size(value); i++)
        json_array_append(kinds, json_object_get(json_array_get(value, i), "kind"));
    return kinds;
}

static bool differs(const struct Property *property, json_t *old, json_t *new) {
    if (!json_is_number(old) || !json_is_number(new))
        return !json_equal(old, new);
    double a = json_number_value(old), b = json_number_value(new);
    return fabs(a - b) > property->tolerance * fmax(fabs(a), fabs(b));
}

// A property that either report lacks is no change.
static json_t *changes_between(json_t *older, json_t *newer) {
    json_t *changes = json_object();
    for (const struct Property *p = properties; p < properties + COUNT_OF(properties); p++) {
        json_t *old = property_of(older, p->name), *new = property_of(newer, p->name);
        if (old && new &&differs(p, old, new))
            json_object_set_new(changes, p->name, json_pack("{sO sO}", "old", old, "new", new));
        json_decref(old);
        json_decref(new);
    }
    return changes;
}

// The older kernels that have one key, and are not yet matched.
typedef struct Candidates {
    LIST(int) positions;
    int next;
} Candidates;

typedef struct Matcher {
    Arena *arena;
    json_t *older, *newer; // the lists of kernels
    int *partner;          // of each newer kernel, or -1
    bool *taken;           // of each older one
} Matcher;

static int append_key(const char *bytes, size_t size, void *text) {
    text_append_bytes(text, bytes, size);
    return 0;
}

static Text key_of(const Matcher *m, json_t *kernel, const char *field) {
    Text key = {.arena = m->arena};
    json_dump_callback(json_object_get(kernel, field), append_key, &key, JSON_ENCODE_ANY);
    return key;
}

// Pairs, in order, the kernels that are left and agree in a field.
static void match_by(Matcher *m, const char *field) {
    Table by_key = {.arena = m->arena};
    for (size_t i = 0; i < json_array_size(m->older); i++) {
        Text key = key_of(m, json_array_get(m->older, i), field);
        if (m->taken[i] || !key.length)
            continue;
        Candidates *same = table_get(&by_key, key.chars, key.length);
        if (!same)
            table_put(&by_key, key.chars, key.length, same = ARENA_NEW(m->arena, Candidates, 1));
        LIST_PUSH(m->arena, same->positions, (int)i);
    }
    for (size_t i = 0; i < json_array_size(m->newer); i++) {
        Text key = key_of(m, json_array_get(m->newer, i), field);
        Candidates *same = m->partner[i] < 0 ? table_get(&by_key, key.chars, key.length) : NULL;
        if (same && same->next < same->positions.count) {
            m->partner[i] = same->positions.items[same->next++];
            m->taken[m->partner[i]] = true;
        }
    }
}

static json_t *label_of(json_t *kernel) {
    return json_pack("{sO sO}", "name", json_object_get(kernel, "name"), "origins",
                     json_object_get(kernel, "origins"));
}

// A kernel's name holds its position, which shifts. So kernels are matched by their nodes.
static json_t *compare(Arena *arena, const char *path, json_t *older, json_t *newer) {
    Matcher m = {arena, json_object_get(older, "kernels"), json_object_get(newer, "kernels"), NULL,
                 NULL};
    m.partner = ARENA_NEW(arena, int, json_array_size(m.newer));
    m.taken = ARENA_NEW(arena, bool, json_array_size(m.older));
    memset(m.partner, -1, sizeof(int) * json_array_size(m.newer));
    match_by(&m, "origins");
    match_by(&m, "origin");
    match_by(&m, "name");
    json_t *added = json_array(), *removed = json_array(), *changed = json_array();
    int same = 0;
    for (size_t i = 0; i < json_array_size(m.newer); i++) {
        json_t *kernel = json_array_get(m.newer, i), *entry = label_of(kernel);
        json_t *changes =
            m.partner[i] < 0
                ? NULL
                : changes_between(json_array_get(m.older, (size_t)m.partner[i]), kernel);
        same += changes && !json_object_size(changes);
        if (!changes || json_object_size(changes))
            json_array_append(changes ? changed : added, entry);
        json_object_set_new(entry, "changes", changes);
        json_decref(entry);
    }
    for (size_t i = 0; i < json_array_size(m.older); i++)
        if (!m.taken[i])
            json_array_append_new(removed, label_of(json_array_get(m.older, i)));
    return json_pack("{so so so so so si}", "against", report_string(arena, path), "changes",
                     changes_between(older, newer), "added", added, "removed", removed, "changed",
                     changed, "unchanged", same);
}

static bool check_report(const char *path, json_t *report, Diag *diag) {
    json_t *kernels = json_object_get(report, "kernels");
    if (!json_is_array(kernels))
        return diag_fail(diag, EAVES_ERROR_ARGUMENT,
                         "%s: the field 'kernels' is missing; --diff takes the JSON of `eaves "
                         "analyze` or `eaves profile`",
                         path);
    if (json_integer_value(json_object_get(report, "schema_version")) != SCHEMA_VERSION)
        return diag_fail(diag, EAVES_ERROR_ARGUMENT, "%s: the field 'schema_version' must be %d",
                         path, SCHEMA_VERSION);
    for (size_t i = 0; i < json_array_size(kernels); i++) {
        json_t *kernel = json_array_get(kernels, i);
        if (!json_is_string(json_object_get(kernel, "name")) ||
            !json_is_array(json_object_get(kernel, "origins")))
            return diag_fail(diag, EAVES_ERROR_ARGUMENT,
                             "%s: kernels[%zu] needs the fields 'name' and 'origins'", path, i);
    }
    return true;
}

json_t *diff_with_file(Arena *arena, const char *older, json_t *report, Diag *diag) {
    json_t *old = report_read(older, diag);
    json_t *diff =
        old && check_report(older, old, diag) ? compare(arena, older, old, report) : NULL;
    json_decref(old);
    return diff;
}

// Printing.

static const char *show_value(Arena *arena, const struct Property *property, json_t *value) {
    if (property->show && json_is_number(value))
        return property->show(arena, json_number_value(value));
    if (json_is_string(value))
        return printable(arena, json_string_value(value));
    Text text = {.arena = arena};
    json_dump_callback(value, append_key, &text, JSON_ENCODE_ANY);
    return printable(arena, text_string(&text));
}

static void print_changes(Text *text, json_t *changes) {
    for (const struct Property *p = properties; p < properties + COUNT_OF(properties); p++) {
        json_t *change = json_object_get(changes, p->name);
        json_t *old = json_object_get(change, "old"), *new = json_object_get(change, "new");
        if (!change)
            continue;
        const char *before = show_value(text->arena, p, old);
        text_printf(text, "  %-24s %s%s-> %s", p->name, before,
                    strlen(before) > 30 ? "\n                        " : " ",
                    show_value(text->arena, p, new));
        if (json_number_value(old) > 0 && json_is_number(new))
            text_printf(text, " (%+.1f%%)",
                        100 * (json_number_value(new) / json_number_value(old) - 1));
        text_append(text, "\n");
    }
}

void diff_print(Text *text, json_t *diff) {
    static const char *const groups[] = {"removed", "added", "changed"};
    json_t *totals = json_object_get(diff, "changes");
    size_t differences = json_object_size(totals);
    text_printf(text, "Against %s, kernels:",
                printable(text->arena, json_string_value(json_object_get(diff, "against"))));
    for (int g = 0; g < COUNT_OF(groups); g++) {
        size_t count = json_array_size(json_object_get(diff, groups[g]));
        text_printf(text, " %zu %s,", count, groups[g]);
        differences += count;
    }
    text_printf(text, " %.0f the same\n%s", json_number_value(json_object_get(diff, "unchanged")),
                !differences               ? "No changes.\n"
                : json_object_size(totals) ? "\ntotal\n"
                                           : "");
    print_changes(text, totals);
    for (int g = 0; g < COUNT_OF(groups); g++) {
        json_t *kernels = json_object_get(diff, groups[g]);
        for (size_t i = 0; i < json_array_size(kernels); i++) {
            json_t *kernel = json_array_get(kernels, i);
            text_printf(text, "\n%s %s, from %s\n", groups[g],
                        show_value(text->arena, properties, json_object_get(kernel, "name")),
                        show_value(text->arena, properties, json_object_get(kernel, "origins")));
            print_changes(text, json_object_get(kernel, "changes"));
        }
    }
}
