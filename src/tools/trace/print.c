// The report for a terminal, made from its JSON document.
#include <math.h>

#include "tools/report/columns.h"
#include "tools/report/display.h"
#include "tools/trace/trace.h"

#define EACH_ROW(row, rows) \
    for (size_t row##_at = 0; ((row) = json_array_get(rows, row##_at)); row##_at++)

typedef struct Printer {
    Text *text;
    Arena *arena;
    const json_t *document;
    bool has_operations, has_latencies;
} Printer;

static const char *exact(const Printer *p, const json_t *object, const char *key) {
    return show_exact(p->arena, report_number_at(object, key));
}

static const char *rounded(const Printer *p, const json_t *object, const char *key) {
    return show_number(p->arena, report_number_at(object, key));
}

// The first few of an array's strings or integers.
static const char *listed(const Printer *p, const json_t *items, const char *between) {
    enum { MOST = 8, MOST_NAMES = 3 };
    Text text = {.arena = p->arena};
    size_t count = json_array_size(items);
    size_t most = json_is_string(json_array_get(items, 0)) ? MOST_NAMES : MOST;
    for (size_t i = 0; i < count && i < most; i++) {
        const json_t *item = json_array_get(items, i);
        text_append(&text, i ? between : "");
        if (json_is_string(item))
            text_append(&text, json_string_value(item));
        else
            text_printf(&text, "%lld", json_integer_value(item));
    }
    if (count > most)
        text_printf(&text, "%s%zu more", between, count - most);
    return count ? text_string(&text) : "-";
}

// The row's node or tensor, or those that it may be; or NULL.
static const char *one_or_several(const Printer *p, const json_t *row, const char *one,
                                  const char *several) {
    const json_t *choices = json_object_get(row, several);
    return choices ? listed(p, choices, " or ") : report_string_at(row, one);
}

static const char *code_of(const Printer *p, const json_t *row) {
    const char *node = one_or_several(p, row, "node", "possible_nodes");
    const char *function = report_string_at(row, "function"),
               *object = report_string_at(row, "object");
    if (node)
        return function ? arena_format(p->arena, "%s (%s)", node, function) : node;
    function = function ? function : "[unknown]";
    return object ? arena_format(p->arena, "%s (%s)", function, basename(object)) : function;
}

static const char *line_of(const Printer *p, const json_t *row) {
    const char *file = report_string_at(row, "file");
    return file ? arena_format(p->arena, "%s:%.0f ", basename(file), report_number_at(row, "line"))
                : "";
}

static const char *name_line(const Printer *p, const json_t *row) {
    return arena_format(p->arena, "%s%s", line_of(p, row), code_of(p, row));
}

static const char *name_instruction(const Printer *p, const json_t *row) {
    return arena_format(p->arena, "%s %s", report_string_at(row, "pc"), name_line(p, row));
}

static const char *name_thread(const Printer *p, const json_t *row) {
    const char *name = report_string_at(row, "thread");
    return isnan(report_number_at(row, "tid"))
               ? "[unknown]"
               : arena_format(p->arena, "%.0f %s", report_number_at(row, "tid"), name ? name : "");
}

static const char *name_data(const Printer *p, const json_t *row) {
    const char *tensor = one_or_several(p, row, "tensor", "possible_tensors");
    const char *kind = report_string_at(row, "tensor_kind"),
               *variable = report_string_at(row, "variable");
    return kind       ? arena_format(p->arena, "%s (%s)", tensor, kind)
           : tensor   ? tensor
           : variable ? variable
                      : "-";
}

static void print_table(const Printer *p, const char *title, const Columns *columns) {
    text_printf(p->text, "\n%s\n", title);
    columns_print(p->text, columns, "  ");
}

static void print_ranking(const Printer *p, const char *key, const char *noun,
                          const char *(*name)(const Printer *, const json_t *)) {
    static const char *const counts[][2] = {
        {"loads", "loads"},         {"stores", "stores"},         {"branches", "branches"},
        {"others", "other"},        {"l1_misses", "L1 miss"},     {"llc_misses", "LLC miss"},
        {"tlb_misses", "TLB miss"}, {"mispredictions", "mispred"}};
    const json_t *rows = json_object_get(p->document, key), *row;
    if (!json_array_size(rows))
        return;
    int shown = p->has_operations ? COUNT_OF(counts) : 0;
    Columns columns = {
        .arena = p->arena,
        .align = arena_format(p->arena, "%.*sl", 2 + shown + p->has_latencies, "rrrrrrrrrrr")};
    columns_add_all(&columns, "share", "samples", NULL);
    for (int i = 0; i < shown; i++)
        columns_add(&columns, counts[i][1]);
    if (p->has_latencies)
        columns_add(&columns, "cycles");
    columns_add(&columns, noun);
    EACH_ROW(row, rows) {
        columns_add_all(&columns, show_percent(p->arena, report_number_at(row, "share")),
                        exact(p, row, "samples"), NULL);
        for (int i = 0; i < shown; i++)
            columns_add(&columns, exact(p, row, counts[i][0]));
        if (p->has_latencies)
            columns_add(&columns, rounded(p, row, "mean_latency"));
        columns_add(&columns, name(p, row));
    }
    print_table(p, arena_format(p->arena, "Hotspots by %s", noun), &columns);
}

static void print_latency(const Printer *p) {
    const json_t *rows = json_object_get(p->document, "data_sources"), *row;
    Columns columns = {.arena = p->arena, .align = "lrrrrrrrrrr"};
    columns_add_all(&columns, "source", "loads", "share", "p50", "p90", "p99", "max", "mean",
                    "issue", "translation", "execution", NULL);
    EACH_ROW(row, rows) {
        const json_t *total = json_object_get(row, "latency");
        columns_add_all(&columns, report_string_at(row, "source"), exact(p, row, "samples"),
                        show_percent(p->arena, report_number_at(row, "share")),
                        exact(p, total, "p50"), exact(p, total, "p90"), exact(p, total, "p99"),
                        exact(p, total, "max"), rounded(p, total, "mean"),
                        rounded(p, json_object_get(row, "issue"), "mean"),
                        rounded(p, json_object_get(row, "translation"), "mean"),
                        rounded(p, json_object_get(row, "execution"), "mean"), NULL);
    }
    if (json_array_size(rows))
        print_table(p, "Memory latency of loads, in cycles", &columns);
}

static const char *rate(const Printer *p, const json_t *object, const char *key) {
    double gigabytes = report_number_at(object, key);
    return isnan(gigabytes) ? "-"
                            : arena_format(p->arena, "%s/s", show_bytes(p->arena, 1e9 * gigabytes));
}

static void print_bandwidth(const Printer *p) {
    const json_t *bandwidth = json_object_get(p->document, "bandwidth"), *row;
    if (report_string_at(bandwidth, "unavailable")) {
        text_printf(p->text, "\nBandwidth cannot be estimated: %s.\n",
                    report_string_at(bandwidth, "unavailable"));
        return;
    }
    Columns columns = {.arena = p->arena, .align = "lrr"};
    columns_add_all(&columns, "source", "read", "as whole lines", NULL);
    EACH_ROW(row, json_object_get(bandwidth, "sources")) {
        columns_add_all(&columns, report_string_at(row, "source"), rate(p, row, "read_GBps"),
                        rate(p, row, "line_GBps"), NULL);
    }
    print_table(p,
                arena_format(p->arena, "Bandwidth, an estimate: %s read, %s written",
                             rate(p, bandwidth, "read_GBps"), rate(p, bandwidth, "write_GBps")),
                &columns);
    enum { WIDTH = 96 };
    for (const char *rest = report_string_at(bandwidth, "assumption"); *rest;
         rest += *rest == ' ') {
        const char *end = strlen(rest) > WIDTH ? memrchr(rest, ' ', WIDTH) : strchr(rest, '\0');
        text_printf(p->text, "  %.*s\n", (int)(end - rest), rest);
        rest = end;
    }
}

static void print_shared_line(const Printer *p, const json_t *line) {
    text_printf(p->text,
                "\n  %s: %s sharing; %s loads, %s from a peer's cache (%s remote); %s stores",
                report_string_at(line, "address"),
                *report_string_at(line, "kind") == 't' ? "true" : "false", exact(p, line, "loads"),
                exact(p, line, "peer_loads"), exact(p, line, "remote_peer_loads"),
                exact(p, line, "stores"));
    if (!isnan(report_number_at(line, "memory_node")))
        text_printf(p->text, "; memory on NUMA node %s", exact(p, line, "memory_node"));
    text_append(p->text, "\n");
    Columns columns = {.arena = p->arena, .align = "rlllrrrrll"};
    columns_add_all(&columns, "offset", "thread", "CPUs", "NUMA", "loads", "peer", "stores",
                    "cycles", "data", "instruction", NULL);
    const json_t *row;
    EACH_ROW(row, json_object_get(line, "accesses")) {
        columns_add_all(&columns, exact(p, row, "offset"), name_thread(p, row),
                        listed(p, json_object_get(row, "cpus"), ","),
                        listed(p, json_object_get(row, "numa_nodes"), ","), exact(p, row, "loads"),
                        exact(p, row, "peer_loads"), exact(p, row, "stores"),
                        rounded(p, row, "mean_latency"), name_data(p, row),
                        name_instruction(p, row), NULL);
    }
    columns_print(p->text, &columns, "    ");
    if (report_number_at(line, "unlisted_accesses") > 0)
        text_printf(p->text, "    and %s more\n", exact(p, line, "unlisted_accesses"));
}

static void print_sharing(const Printer *p) {
    const json_t *sharing = json_object_get(p->document, "sharing"), *line;
    text_printf(p->text, "\nContended cache lines: %s", exact(p, sharing, "contended_lines"));
    if (report_number_at(sharing, "read_only_lines") > 0)
        text_printf(p->text, "; shared but only read: %s", exact(p, sharing, "read_only_lines"));
    if (report_number_at(sharing, "one_sided_lines") > 0)
        text_printf(p->text, "; with only one thread sampled: %s",
                    exact(p, sharing, "one_sided_lines"));
    text_append(p->text, "\n");
    EACH_ROW(line, json_object_get(p->document, "shared_lines")) {
        print_shared_line(p, line);
    }
}

static void print_heading(const Printer *p) {
    const json_t *recording = json_object_get(p->document, "recording"), *event;
    text_printf(p->text, "%s: %s records", printable(p->arena, report_string_at(recording, "path")),
                exact(p, p->document, "records"));
    if (report_number_at(p->document, "selected_records") !=
        report_number_at(p->document, "records"))
        text_printf(p->text, ", %s selected", exact(p, p->document, "selected_records"));
    if (report_number_at(p->document, "duration") > 0)
        text_printf(p->text, ", over %s from %.6f",
                    show_seconds(p->arena, report_number_at(p->document, "duration")),
                    report_number_at(p->document, "start_time"));
    const char *cpu =
        report_string_at(recording, report_string_at(recording, "cpu_model") ? "cpu_model" : "cpu");
    text_printf(p->text, "%s%s\n", cpu ? ", on " : "", cpu ? printable(p->arena, cpu) : "");
    EACH_ROW(event, json_object_get(recording, "events")) {
        if (report_number_at(event, "samples") == 0)
            continue;
        text_printf(p->text, "  %s: %s samples",
                    printable(p->arena, report_string_at(event, "name")),
                    exact(p, event, "samples"));
        if (report_number_at(event, "period") > 0)
            text_printf(p->text, ", period %s", exact(p, event, "period"));
        text_append(p->text, "\n");
    }
}

void trace_print(Text *text, const json_t *document) {
    const json_t *total = json_object_get(document, "total");
    double accesses = report_number_at(total, "loads") + report_number_at(total, "stores");
    const Printer *p = &(Printer){
        text, text->arena, document,
        accesses + report_number_at(total, "branches") + report_number_at(total, "others") > 0,
        !isnan(report_number_at(total, "mean_latency"))};
    print_heading(p);
    if (report_number_at(total, "samples") == 0)
        return;
    print_ranking(p, "nodes", "node", code_of);
    print_ranking(p, "tensors", "tensor", name_data);
    print_ranking(p, "hotspots", "function", code_of);
    print_ranking(p, "lines", "line", name_line);
    print_ranking(p, "instructions", "instruction", name_instruction);
    if (json_array_size(json_object_get(document, "threads")) > 1)
        print_ranking(p, "threads", "thread", name_thread);
    if (accesses == 0) {
        text_append(text, "\nNo sample is of a load or a store, so there is no latency, bandwidth "
                          "or sharing to show.\nThose need Arm SPE, or `perf mem record`.\n");
        return;
    }
    print_latency(p);
    print_bandwidth(p);
    print_sharing(p);
}
