#include "tools/trace/options.h"

#include <ctype.h>
#include <fnmatch.h>

#include "base/text.h"
#include "tools/trace/recording.h"

static bool parse_ranges(const OptionValue *value) {
    NumberRanges *ranges = (NumberRanges *)((char *)value->target + value->option->offset);
    const char *rest = value->text;
    for (NumberRange range; take_range(&rest, &range.first, &range.last);)
        LIST_PUSH(value->arena, *ranges, range);
    return (*value->text && !*rest) || option_refuse(value, "numbers or ranges, as in 0,4-7");
}

// Reads seconds as nanoseconds, exactly: a double cannot hold the times that perf prints. Leaves
// `time` as it is if there are no digits.
static const char *take_seconds(const char *text, uint64_t *time) {
    const char *start = text;
    uint64_t value = 0, unit = 1000000000;
    for (; isdigit((unsigned char)*text) && text - start < 10; text++)
        value = value * 10 + (uint64_t)(*text - '0') * unit;
    if (*text == '.' && isdigit((unsigned char)text[1]))
        for (text++; isdigit((unsigned char)*text); text++)
            value += (uint64_t)(*text - '0') * (unit /= 10);
    *time = text > start ? value : *time;
    return text;
}

static bool parse_time(const OptionValue *value) {
    TraceOptions *options = value->target;
    NumberRange range = {0, NO_TIME - 1};
    const char *rest = take_seconds(value->text, &range.first);
    if (*rest != ',' || *take_seconds(rest + 1, &range.last) || range.last < range.first)
        return option_refuse(value, "START,END in seconds, as in 12.5,13 or 12.5, or ,13");
    LIST_PUSH(value->arena, options->times, range);
    return true;
}

// "min-latency" and "max-latency" are the two ends of one range.
static NumberRange *latency_range(const OptionValue *value) {
    TraceOptions *options = value->target;
    if (!options->latencies.count)
        LIST_PUSH(value->arena, options->latencies, (NumberRange){0, UINT64_MAX});
    return options->latencies.items;
}

static bool parse_min_latency(const OptionValue *value) {
    return option_read_integer(value, &latency_range(value)->first);
}

static bool parse_max_latency(const OptionValue *value) {
    return option_read_integer(value, &latency_range(value)->last);
}

static bool parse_cpu_model(const OptionValue *value) {
    TraceOptions *options = value->target;
    options->cpu_model = cpu_model_named(value->text);
    Text names = {.arena = value->arena};
    for (int i = 0; cpu_model_at(i); i++)
        text_printf(&names, "%s%s", i ? ", " : "one of ", cpu_model_at(i)->name);
    return options->cpu_model || option_refuse(value, text_string(&names));
}

static bool parse_line_size(const OptionValue *value) {
    uint64_t *size = &((TraceOptions *)value->target)->line_size;
    return option_read_integer(value, size) &&
           ((*size & (*size - 1)) == 0 || option_refuse(value, "a power of two"));
}

#define FIELD(name) OPTION_FIELD(TraceOptions, name)

static const Option rows[] = {
    {"raw", OPTION_FLAG, FIELD(raw), .help = "the file is a bare stream of SPE packets"},
    {"export-symbols", OPTION_FLAG, FIELD(with_symbols),
     .help = "give the exported tables a column of symbols"},
    {"time", OPTION_CUSTOM, .parse = parse_time, .syntax = "START,END",
     .help = "only between these seconds of perf's clock; either may be left out"},
    {"pid", OPTION_CUSTOM, FIELD(pids), .parse = parse_ranges, .syntax = "LIST",
     .help = "only these processes, as in 12,20-23"},
    {"tid", OPTION_CUSTOM, FIELD(tids), .parse = parse_ranges, .syntax = "LIST",
     .alias = "--thread", .help = "only these threads"},
    {"cpu", OPTION_CUSTOM, FIELD(cpus), .parse = parse_ranges, .syntax = "LIST",
     .help = "only these CPUs"},
    {"symbol", OPTION_STRINGS, FIELD(symbols), .syntax = "PATTERN",
     .help = "only this function or node; * and ? are wildcards"},
    {"event", OPTION_STRINGS, FIELD(events), .syntax = "PATTERN", .help = "only this event"},
    {"min-latency", OPTION_CUSTOM, .parse = parse_min_latency, .syntax = "CYCLES",
     .most = UINT32_MAX, .help = "only operations that took this or more"},
    {"max-latency", OPTION_CUSTOM, .parse = parse_max_latency, .syntax = "CYCLES",
     .most = UINT32_MAX, .help = "only operations that took this or less"},
    {"top", OPTION_INTEGER, FIELD(top), .syntax = "N", .least = 1, .most = 1e6,
     .help = "rows in each list (default: 10 in text, or 1000)"},
    {"symfs", OPTION_STRING, FIELD(symfs), .syntax = "DIR",
     .help = "where the recorded machine's files are"},
    {"kallsyms", OPTION_STRING, FIELD(kallsyms), .syntax = "FILE",
     .help = "a copy of its /proc/kallsyms"},
    {"map", OPTION_STRING, FIELD(map), .syntax = "FILE",
     .help = "a model's kernels and tensors (default: PERF_DATA.map.json)"},
    {"cpu-model", OPTION_CUSTOM, .parse = parse_cpu_model, .syntax = "NAME",
     .help = "decode data sources as on this CPU, such as neoverse-n1"},
    {"period", OPTION_INTEGER, FIELD(period), .syntax = "N", .least = 1, .most = UINT32_MAX,
     .help = "operations for each sample (default: as recorded)"},
    {"timer-hz", OPTION_INTEGER, FIELD(timer_hz), .syntax = "N", .least = 1000, .most = 1e10,
     .help = "the rate of SPE's timestamps, if not recorded"},
    {"access-size", OPTION_INTEGER, FIELD(access_size), .syntax = "BYTES", .least = 1, .most = 1024,
     .help = "of each load and store (default: guessed from its kind)"},
    {"line-size", OPTION_CUSTOM, .parse = parse_line_size, .syntax = "BYTES", .least = 16,
     .most = 1024, .help = "of a cache line (default: as recorded, or 64)"},
    {0},
};

const OptionTable trace_options = {rows, sizeof(TraceOptions), .unknown = "a trace has no option"};

static bool within(const NumberRanges *ranges, bool known, uint64_t value) {
    LIST_EACH (range, *ranges)
        if (known && value >= range->first && value <= range->last)
            return true;
    return ranges->count == 0;
}

bool trace_options_admit(const TraceOptions *o, const Record *r) {
    return within(&o->times, r->time != NO_TIME, r->time) &&
           within(&o->pids, r->pid >= 0, (uint64_t)r->pid) &&
           within(&o->tids, r->tid >= 0, (uint64_t)r->tid) &&
           within(&o->cpus, r->cpu >= 0, (uint64_t)r->cpu) &&
           within(&o->latencies, has_field(&r->fields, FIELD_LATENCY), r->fields.at[FIELD_LATENCY]);
}

bool matches_any(const char *const *patterns, int count, const char *name) {
    for (int i = 0; name && i < count; i++)
        if (strcmp(patterns[i], name) == 0 || fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}
