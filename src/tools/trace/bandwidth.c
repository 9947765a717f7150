// An estimate of the bytes that were loaded and stored. Each sample stands for a period's worth of
// accesses like it, and no record says how large an access was.
#include <inttypes.h>
#include <math.h>

#include "tools/trace/study.h"

enum { SCALAR_BYTES = 8, BINS = 64 };

typedef struct Traffic {
    double read, written;
} Traffic;

typedef struct Bandwidth {
    uint64_t samples, without_period;
    Traffic total;
    double source_bytes[SOURCE_COUNT], source_loads[SOURCE_COUNT];
    // Bin `time >> shift` is at that number modulo BINS. Bins double until the times fit.
    Traffic bins[BINS];
    uint64_t first_time, last_time;
    int shift;
} Bandwidth;

void bandwidth_begin(Study *study) {
    study->bandwidth = ARENA_NEW(study->arena, Bandwidth, 1);
    study->bandwidth->first_time = NO_TIME;
}

static void add_traffic(Traffic *sum, Traffic traffic) {
    sum->read += traffic.read;
    sum->written += traffic.written;
}

static void double_bins(Bandwidth *b) {
    Traffic merged[BINS] = {0};
    uint64_t first = b->first_time >> b->shift;
    for (uint64_t i = 0; i <= (b->last_time >> b->shift) - first; i++)
        add_traffic(&merged[(first + i) / 2 % BINS], b->bins[(first + i) % BINS]);
    memcpy(b->bins, merged, sizeof merged);
    b->shift++;
}

static Traffic *bin_at(Bandwidth *b, uint64_t time) {
    uint64_t first = time < b->first_time ? time : b->first_time;
    uint64_t last = time > b->last_time ? time : b->last_time;
    while ((last >> b->shift) - (first >> b->shift) >= BINS)
        double_bins(b);
    b->first_time = first;
    b->last_time = last;
    return &b->bins[(time >> b->shift) % BINS];
}

void bandwidth_add(Study *study, const Record *record) {
    Bandwidth *b = study->bandwidth;
    uint64_t size = study->options->access_size ? study->options->access_size
                    : record->vector_bytes      ? (uint64_t)record->vector_bytes
                                                : SCALAR_BYTES;
    double bytes = (double)record->period * (double)size;
    bool loads = record->operation == OPERATION_LOAD;
    Traffic traffic = {loads ? bytes : 0, loads ? 0 : bytes};
    b->samples++;
    b->without_period += !record->period;
    add_traffic(&b->total, traffic);
    b->source_bytes[record->source] += traffic.read;
    b->source_loads[record->source] += loads ? (double)record->period : 0;
    if (record->time != NO_TIME)
        add_traffic(bin_at(b, record->time), traffic);
}

static json_t *rate(double bytes, double seconds) {
    return report_number(bytes / seconds / 1e9);
}

static void put_timeline(Study *study, json_t *rows) {
    const Bandwidth *b = study->bandwidth;
    uint64_t first = b->first_time >> b->shift;
    double width = 1e-9 * (double)BIT(b->shift);
    for (uint64_t i = 0; i <= (b->last_time >> b->shift) - first; i++) {
        Traffic bin = b->bins[(first + i) % BINS];
        json_t *row = doc_append(rows, json_object());
        doc_put(row, "start_time", json_real((double)(first + i) * width));
        doc_put(row, "duration", json_real(width));
        doc_put(row, "read_GBps", rate(bin.read, width));
        doc_put(row, "write_GBps", rate(bin.written, width));
    }
}

static const char *state_assumption(Study *study) {
    uint64_t size = study->options->access_size;
    const char *sizes =
        size ? arena_format(study->arena, "each access is taken to be %" PRIu64 " bytes", size)
        : study->scanner->spe_event
            ? "an access is taken to be 8 bytes, 16 for a SIMD or floating-point register, and "
              "the vector length for SVE"
            : "each access is taken to be 8 bytes";
    return arena_format(study->arena,
                        "Each sample stands for one period of operations like it. No record gives "
                        "the size of an access, so %s. Prefetches are not sampled.%s",
                        sizes,
                        hardware_filters_samples(study->scanner)
                            ? " The hardware kept only slow or eventful operations, so the rest "
                              "are not counted."
                            : "");
}

// Why there is no rate, or NULL.
static const char *find_obstacle(const Study *study) {
    const Bandwidth *b = study->bandwidth;
    return !b->samples         ? "no sample is of a load or a store"
           : b->without_period ? "the sampling period is not known: give --period"
           : study->first_time >= study->last_time ? "the samples span no time"
           : !scanner_knows_time(study->scanner) ? "the timer's rate is not known: give --timer-hz"
                                                 : NULL;
}

void bandwidth_report(Study *study) {
    const Bandwidth *b = study->bandwidth;
    const char *obstacle = find_obstacle(study);
    double seconds = obstacle ? NAN : 1e-9 * (double)(study->last_time - study->first_time);
    bool scaled = b->samples && !b->without_period;
    json_t *object = doc_object(study->document, "bandwidth");
    doc_put(object, "estimate", json_true());
    doc_put(object, "assumption", json_string(state_assumption(study)));
    doc_put(object, "unavailable", report_string(study->arena, obstacle));
    doc_count(object, "samples", b->samples);
    doc_put(object, "read_bytes", report_count(scaled ? b->total.read : NAN));
    doc_put(object, "write_bytes", report_count(scaled ? b->total.written : NAN));
    doc_put(object, "read_GBps", rate(b->total.read, seconds));
    doc_put(object, "write_GBps", rate(b->total.written, seconds));
    json_t *rows = doc_array(object, "sources");
    for (int i = 0; scaled && i < SOURCE_COUNT; i++) {
        if (b->source_loads[i] == 0)
            continue;
        bool moves_lines = i >= SOURCE_L2 && i <= SOURCE_REMOTE;
        json_t *row = doc_append(rows, json_object());
        doc_put(row, "source", json_string(source_name((DataSource)i)));
        doc_put(row, "read_bytes", report_count(b->source_bytes[i]));
        doc_put(row, "read_GBps", rate(b->source_bytes[i], seconds));
        doc_put(row, "line_GBps",
                rate(moves_lines ? b->source_loads[i] * study->line_size : NAN, seconds));
    }
    rows = doc_array(object, "timeline");
    if (!obstacle && b->first_time != NO_TIME)
        put_timeline(study, rows);
}
