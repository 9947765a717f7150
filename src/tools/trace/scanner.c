#include "tools/trace/scanner.h"

#include <inttypes.h>

#include "base/integer.h"
#include "tools/trace/sample.h"

typedef struct SpeStream {
    SpeDecoder decoder;
    uint64_t end; // where its last turn ended, in the kernel's buffer
    int32_t cpu, tid;
    uint64_t midr;
    const CpuModel *model;
} SpeStream;

static const PerfEvent *find_spe_event(Recording *recording) {
    LIST_EACH (event, recording->events)
        if ((*event)->type == recording->spe_type)
            return *event;
    PerfEvent *event = ARENA_NEW(recording->arena, PerfEvent, 1);
    *event = (PerfEvent){.name = "arm_spe", .number = recording->events.count};
    LIST_PUSH(recording->arena, recording->events, event);
    return event;
}

static bool open_raw(Scanner *scanner) {
    Cursor start = input_view(&scanner->input, 0, 8);
    if (start.left == 8 && memcmp(start.at, "PERFILE2", 8) == 0)
        return diag_fail(scanner->input.diag, EAVES_ERROR_ARGUMENT,
                         "%s is a perf.data file, and not a bare stream: leave out --raw",
                         scanner->input.name);
    scanner->recording.trace_kind = TRACE_KIND_SPE;
    tasks_seal(&scanner->recording.tasks);
    return true;
}

bool scanner_open(Scanner *scanner, const char *path, const TraceOptions *options, Arena *arena,
                  Diag *diag) {
    Recording *recording = &scanner->recording;
    scanner->options = options;
    *recording = recording_new(arena);
    if (!input_open(&scanner->input, path, options->raw ? NULL : container_may_start, arena, diag))
        return false;
    if (options->raw ? !open_raw(scanner)
                     : !container_open(&scanner->container, &scanner->input, arena) ||
                           !recording_read(recording, &scanner->container))
        return false;
    if (recording->trace_kind == TRACE_KIND_SPE) {
        scanner->spe_event = find_spe_event(recording);
        scanner->streams = ARENA_NEW(arena, SpeStream, MAX_CPUS);
    }
    if (options->timer_hz && !recording->conversion.known) {
        enum { SHIFT = 21 }; // at the slowest rate, the low ticks times the multiplier still fit
        recording->conversion = (TimeConversion){
            .known = true,
            .shift = SHIFT,
            .multiplier =
                ((UINT64_C(1000000000) << SHIFT) + options->timer_hz / 2) / options->timer_hz};
    }
    scanner_rewind(scanner);
    return true;
}

void scanner_close(Scanner *scanner) {
    container_close(&scanner->container);
    input_close(&scanner->input);
}

bool scanner_knows_time(const Scanner *scanner) {
    return !scanner->spe_event || scanner->recording.conversion.known;
}

const char *scanner_undecoded_kind(const Scanner *scanner) {
    static const char *const names[] = {
        [1] = "Intel PT",    [2] = "Intel BTS",     [3] = "Arm CoreSight",
        [5] = "s390 CPU-MF", [6] = "HiSilicon PTT", [7] = "PowerPC VPA DTL"};
    const Recording *recording = &scanner->recording;
    uint32_t kind = recording->trace_kind;
    if (kind == TRACE_KIND_SPE || (!kind && !recording->trace_bytes))
        return NULL;
    return kind && kind < COUNT_OF(names)
               ? names[kind]
               : arena_format(recording->arena, "AUX trace of kind %" PRIu32, kind);
}

static void start_turn(Scanner *scanner, SpeStream *stream, int32_t cpu, int32_t tid,
                       Section bytes) {
    const Recording *recording = &scanner->recording;
    uint64_t own = cpu >= 0 && cpu < MAX_CPUS ? recording->midrs[cpu] : 0;
    stream->cpu = cpu;
    stream->tid = tid;
    stream->midr = own ? own : recording->midr;
    stream->model = scanner->options->cpu_model ? scanner->options->cpu_model
                    : stream->midr              ? cpu_model_of(stream->midr)
                                                : cpu_model_at(0);
    scanner->stream = stream;
    scanner->stream_count = (int)greater(scanner->stream_count, stream - scanner->streams + 1);
    scanner->unread = bytes;
}

void scanner_rewind(Scanner *scanner) {
    scanner->progress = (ScanProgress){0};
    scanner->unread.size = scanner->packets.left = 0;
    if (scanner->stream_count)
        memset(scanner->streams, 0, (size_t)scanner->stream_count * sizeof(SpeStream));
    if (scanner->options->raw)
        start_turn(scanner, scanner->streams, 0, -1, (Section){0, scanner->input.size});
    else
        container_rewind(&scanner->container);
}

static void read_turn(Scanner *scanner, Entry *entry) {
    Cursor *body = &entry->body;
    take_u64(body);
    uint64_t offset = take_u64(body);
    take_u64(body);
    SpeStream *stream = &scanner->streams[take_u32(body) % MAX_CPUS];
    int32_t tid = (int32_t)take_u32(body), cpu = (int32_t)take_u32(body);
    if (offset != stream->end || cpu != stream->cpu || tid != stream->tid)
        spe_break(&stream->decoder, &scanner->progress.damage);
    stream->end = offset + entry->trailer.size;
    start_turn(scanner, stream, cpu, tid, entry->trailer);
}

static void find_thread(const Scanner *scanner, Record *record) {
    const Tasks *tasks = &scanner->recording.tasks;
    const SpeStream *stream = scanner->stream;
    uint64_t time = scanner_knows_time(scanner) ? record->time : NO_TIME;
    if (has_field(&record->fields, FIELD_CONTEXT))
        record->tid = (int32_t)record->fields.at[FIELD_CONTEXT];
    else if (stream->cpu < 0) // a CPU's stream also names a thread, but only its first
        record->tid = stream->tid;
    else
        record->tid = time == NO_TIME ? -1 : tasks_running(tasks, stream->cpu, time);
    record->tid = record->tid >= 0 ? record->tid : tasks->only_tid;
    record->pid = tasks->only_pid >= 0
                      ? tasks->only_pid
                      : tasks_process(tasks, record->tid >= 0 ? record->tid : stream->tid, time);
}

// The fields are there already. The rest is set member by member: clearing the record first would
// cost as much as all of this.
static void complete_spe(Scanner *scanner, Record *record) {
    const SpeStream *stream = scanner->stream;
    const TraceOptions *options = scanner->options;
    const Fields *fields = &record->fields;
    record->from_spe = true;
    record->event = scanner->spe_event->number;
    record->cpu = stream->cpu;
    record->time = has_field(fields, FIELD_TIMESTAMP)
                       ? recording_time(&scanner->recording, fields->at[FIELD_TIMESTAMP])
                       : NO_TIME;
    record->period = options->period ? options->period : scanner->spe_event->period;
    spe_interpret(record);
    source_from_spe(record, stream->model);
    find_thread(scanner, record);
    if (record->operation != OPERATION_LOAD)
        return;
    if (!stream->model) {
        scanner->progress.unknown_midr = stream->midr;
    } else if (has_field(fields, FIELD_SOURCE)) {
        scanner->progress.model = stream->model;
        scanner->progress.model_assumed |=
            !options->cpu_model && (!stream->midr || stream->model->assumed);
    }
}

static bool next_in_turn(Scanner *scanner, Record *record) {
    for (;;) {
        if (scanner->packets.left && spe_decode(&scanner->stream->decoder, &scanner->packets,
                                                &record->fields, &scanner->progress.damage)) {
            complete_spe(scanner, record);
            return true;
        }
        Section *unread = &scanner->unread;
        if (!unread->size)
            return false;
        size_t size = unread->size < INPUT_WINDOW ? unread->size : INPUT_WINDOW;
        scanner->packets = input_view(&scanner->input, unread->offset, size);
        *unread = (Section){unread->offset + size, unread->size - size};
    }
}

static bool end_streams(Scanner *scanner) {
    for (int i = 0; i < scanner->stream_count; i++)
        spe_break(&scanner->streams[i].decoder, &scanner->progress.damage);
    return false;
}

bool scanner_next(Scanner *scanner, Record *record) {
    while (!next_in_turn(scanner, record)) {
        Entry entry;
        if (scanner->options->raw || !container_next(&scanner->container, &entry))
            return end_streams(scanner);
        if (entry.type == ENTRY_AUXTRACE && scanner->spe_event)
            read_turn(scanner, &entry);
        if (entry.type != ENTRY_SAMPLE)
            continue;
        if (sample_read(&scanner->recording, &entry, record)) {
            record->period = scanner->options->period ? scanner->options->period : record->period;
            break;
        }
        scanner->progress.malformed_samples++;
    }
    scanner->progress.records++;
    return true;
}
