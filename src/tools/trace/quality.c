// What a recording is of, and how far it can be trusted.
#include <inttypes.h>
#include <unistd.h>

#include "tools/trace/study.h"

bool hardware_filters_samples(const Scanner *scanner) {
    enum { EVENT_RETIRED = 2, MIN_LATENCY = 0xfff, RAW = 4, INTEL_LOAD_LATENCY = 0x1cd };
    const PerfEvent *spe = scanner->spe_event;
    if (spe)
        return spe->config1 & ~(uint64_t)EVENT_RETIRED || spe->config2 & MIN_LATENCY;
    LIST_EACH (event, scanner->recording.events)
        if ((*event)->type >= RAW && ((*event)->config & 0xffff) == INTEL_LOAD_LATENCY)
            return true;
    return false;
}

static void describe_recording(Study *study, json_t *object) {
    Arena *arena = study->arena;
    const Scanner *scanner = study->scanner;
    const Recording *recording = &scanner->recording;
    const ModelMap *map = study->sites->map;
    const CpuModel *model = scanner->progress.model;
    doc_put(object, "path", report_string(arena, scanner->input.name));
    doc_count(object, "bytes", scanner->input.size);
    doc_put(object, "spe", json_boolean(scanner->spe_event));
    doc_put(object, "host", report_string(arena, recording->host));
    doc_put(object, "kernel", report_string(arena, recording->kernel));
    doc_put(object, "perf_version", report_string(arena, recording->perf_version));
    doc_put(object, "arch", report_string(arena, recording->arch));
    doc_put(object, "cpu", report_string(arena, recording->cpu));
    doc_put(object, "cpu_model", report_string(arena, model ? model->name : NULL));
    doc_put(object, "model", report_string(arena, map ? map->model : NULL));
    json_t *events = doc_array(object, "events");
    int sampled = 0;
    LIST_EACH (each, recording->events) {
        const PerfEvent *event = *each;
        uint64_t period = study->options->period ? study->options->period : event->period;
        json_t *row = doc_append(events, json_object());
        doc_put(row, "name", report_string(arena, event->name));
        doc_id(row, "period", period ? (int64_t)period : -1);
        doc_count(row, "samples", study->event_samples[event->number]);
        sampled += study->event_samples[event->number] > 0;
    }
    if (sampled > 1 && study->total.operations[OPERATION_UNKNOWN])
        study_warn(study, "the samples of %d events are counted together; --event picks one",
                   sampled);
}

static void report_losses(Study *study, json_t *problems) {
    const Losses *losses = &study->scanner->recording.losses;
    const ScanProgress *progress = &study->scanner->progress;
    const struct {
        const char *key;
        uint64_t count;
        const char *meaning;
    } rows[] = {
        {"lost_samples", losses->samples, "samples that the kernel lost"},
        {"lost_records", losses->records, "records lost because perf's buffer was full"},
        {"collisions", losses->collisions,
         "trace buffers in which samples collided and were lost (a longer period has fewer)"},
        {"truncated_buffers", losses->overruns, "trace buffers that overflowed or were cut short"},
        {"unknown_packets", progress->damage.unknown_packets, "unknown SPE packets, skipped"},
        {"incomplete_records", progress->damage.incomplete_records,
         "SPE records that were cut off or damaged, and left out"},
        {"malformed_records", losses->malformed + progress->malformed_samples,
         "malformed records, skipped"},
    };
    for (int i = 0; i < COUNT_OF(rows); i++) {
        doc_count(problems, rows[i].key, rows[i].count);
        if (rows[i].count)
            study_warn(study, "%s: %" PRIu64, rows[i].meaning, rows[i].count);
    }
}

static void report_damage(Study *study, json_t *problems) {
    const Scanner *scanner = study->scanner;
    const Container *container = &scanner->container;
    const char *kind = scanner_undecoded_kind(scanner);
    doc_put(problems, "cut_off",
            json_boolean(container->flaw || container->unfinished ||
                         scanner->recording.features_missing));
    doc_count(problems, "unread_bytes", container->flaw ? container->unread_bytes : 0);
    doc_put(problems, "undecoded_trace", report_string(study->arena, kind));
    if (container->flaw)
        study_warn(study,
                   "the recording ends early, at byte %" PRIu64 " of %" PRIu64
                   ": %s. What comes before is used",
                   container->flaw_offset, scanner->input.size, container->flaw);
    if (container->unfinished)
        study_warn(study, "perf did not finish this recording, so it lacks the build ids and "
                          "the description of the machine");
    else if (scanner->recording.features_missing)
        study_warn(study, "the build ids or the description of the machine are cut off");
    if (kind)
        study_warn(study, "the recording has %" PRIu64 " bytes of %s, which is not decoded",
                   scanner->recording.trace_bytes, kind);
}

static void report_guesses(Study *study) {
    const ScanProgress *progress = &study->scanner->progress;
    if (progress->unknown_midr)
        study_warn(study,
                   "the data sources of CPU 0x%" PRIx64 " are not known, and are inferred from "
                   "the events; --cpu-model names a CPU that has the same",
                   progress->unknown_midr);
    if (progress->model_assumed)
        study_warn(study,
                   "data sources are assumed to be numbered as on %s; --cpu-model "
                   "confirms that, or names another CPU",
                   progress->model->assumed ? "the CPU's relatives" : "Arm's Neoverse cores");
}

static void report_reading(Study *study) {
    json_t *problems = doc_object(study->document, "problems");
    report_damage(study, problems);
    report_losses(study, problems);
    report_guesses(study);
}

const char *quality_of_reading(Scanner *scanner, Arena *arena) {
    Study study = {.arena = arena, .scanner = scanner, .document = json_object()};
    study.warnings = doc_array(study.document, "warnings");
    report_reading(&study);
    Text text = {.arena = arena};
    for (size_t i = 0; i < json_array_size(study.warnings); i++)
        text_printf(&text, "%s\n", json_string_value(json_array_get(study.warnings, i)));
    json_decref(study.document);
    return text_string(&text);
}

static void report_selection(Study *study) {
    if (study->scanner->progress.records && !study->total.samples)
        study_warn(study, "no record passes the filters");
    if (study->sites->all.count > MAX_SITES)
        study_warn(study,
                   "only the first %d instructions seen are told apart; the others count "
                   "towards their functions alone",
                   MAX_SITES);
}

static void report_model(Study *study) {
    uint64_t placed = 0, unsure = 0;
    LIST_EACH (each, study->sites->all) {
        const Site *site = *each;
        placed += site->kernels ? site->counts.samples : 0;
        unsure += site->kernels && site->kernels->count > 1 ? site->counts.samples : 0;
    }
    if (!placed && study->total.samples)
        study_warn(study, "no sample is in a kernel of %s, which may be another run's map",
                   study->sites->map->path);
    if (unsure)
        study_warn(study,
                   "samples in code that several nodes share, with no time to tell which: "
                   "%" PRIu64,
                   unsure);
}

static void report_symbols(Study *study) {
    enum { MOST_NAMED = 3 };
    const Recording *recording = &study->scanner->recording;
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    bool foreign = recording->host && strcmp(recording->host, host) != 0 && !study->options->symfs;
    bool *sampled = ARENA_NEW(study->arena, bool, recording->tasks.objects.count);
    LIST_EACH (site, study->sites->all)
        if ((*site)->object && ((*site)->counts.samples || study->options->symbols.count))
            sampled[(*site)->object->number] = true;
    struct {
        const char *before, *after;
        int count;
        Text names;
    } lists[] = {
        {.before = "no symbols were found for",
         .after = "; --symfs names a directory with the recorded machine's files"},
        {.before = "the build id differs from the recorded one, so no symbols are taken from",
         .after = ""},
        {.before = "the recording is another machine's, and has no build id with which to check",
         .after = ""},
        {.before = "no symbols were found for", .after = "; --kallsyms names a list of them"},
    };
    LIST_EACH (each, recording->tasks.objects) {
        const Object *object = *each;
        const Binary *binary = object->binary;
        bool is_file = object->path[0] == '/' && object->path[1] != '/';
        if (!sampled[object->number] || !(is_file || is_kernel_image(object)))
            continue;
        int which = binary->path ? 2 : !is_file ? 3 : binary->mismatch ? 1 : 0;
        if ((binary->path && (!foreign || object->build_id.size || !is_file)) ||
            lists[which].count++ >= MOST_NAMED)
            continue;
        lists[which].names.arena = study->arena;
        text_printf(&lists[which].names, "%s %s", lists[which].count > 1 ? "," : "",
                    which == 1 ? binary->mismatch
                    : is_file  ? object->path
                               : "the kernel");
    }
    for (int i = 0; i < COUNT_OF(lists); i++) {
        if (lists[i].count > MOST_NAMED)
            text_printf(&lists[i].names, " and %d more", lists[i].count - MOST_NAMED);
        if (lists[i].count)
            study_warn(study, "%s%s%s", lists[i].before, text_string(&lists[i].names),
                       lists[i].after);
    }
}

void quality_report(Study *study) {
    describe_recording(study, doc_object(study->document, "recording"));
    report_reading(study);
    report_selection(study);
    report_symbols(study);
    if (study->sites->map)
        report_model(study);
}
