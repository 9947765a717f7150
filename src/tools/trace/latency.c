// How long loads take, by where they found their data.
#include "tools/trace/study.h"

// Each count of cycles below 4096 has its own bucket. Above, a doubling has 128.
enum {
    EXACT_BITS = 12,
    FINE_BITS = 7,
    BUCKETS = (1 << EXACT_BITS) + ((32 - EXACT_BITS) << FINE_BITS)
};

typedef struct Distribution {
    uint64_t count, sum;
    uint32_t least, most;
    uint64_t buckets[BUCKETS];
} Distribution;

typedef enum Part { PART_TOTAL, PART_ISSUE, PART_TRANSLATION, PART_EXECUTION, PART_COUNT } Part;

typedef struct Latencies {
    uint64_t loads, tlb_misses;
    Distribution parts[PART_COUNT];
} Latencies;

static int bucket_of(uint32_t cycles) {
    if (cycles < 1 << EXACT_BITS)
        return (int)cycles;
    int top = 31 - __builtin_clz(cycles);
    return (1 << EXACT_BITS) + ((top - EXACT_BITS) << FINE_BITS) +
           (int)(cycles >> (top - FINE_BITS) & (BIT(FINE_BITS) - 1));
}

// The least count of cycles in the bucket. BUCKETS gives one more than the greatest of all.
static uint64_t floor_of(int bucket) {
    int above = bucket - (1 << EXACT_BITS);
    if (above < 0)
        return (uint64_t)bucket;
    return (BIT(FINE_BITS) + (above & (BIT(FINE_BITS) - 1)))
           << (EXACT_BITS - FINE_BITS + (above >> FINE_BITS));
}

static inline void add_cycles(Distribution *d, uint32_t cycles) {
    d->least = d->count && d->least < cycles ? d->least : cycles;
    d->most = d->most > cycles ? d->most : cycles;
    d->count++;
    d->sum += cycles;
    d->buckets[bucket_of(cycles)]++;
}

void latency_begin(Study *study) {
    study->latencies = ARENA_NEW(study->arena, Latencies, SOURCE_COUNT);
}

void latency_add(Study *study, const Record *record) {
    if (record->operation != OPERATION_LOAD)
        return;
    const Fields *fields = &record->fields;
    Latencies *source = &study->latencies[record->source];
    source->loads++;
    source->tlb_misses += (fields->at[FIELD_EVENTS] & EVENT_TLB_MISS) != 0;
    for (int part = PART_TOTAL; part <= PART_TRANSLATION; part++)
        if (has_field(fields, FIELD_LATENCY + part))
            add_cycles(&source->parts[part], (uint32_t)fields->at[FIELD_LATENCY + part]);
    if (has_field(fields, FIELD_LATENCY) && has_field(fields, FIELD_ISSUE)) {
        uint64_t total = fields->at[FIELD_LATENCY];
        uint64_t before = fields->at[FIELD_ISSUE] + fields->at[FIELD_TRANSLATION];
        add_cycles(&source->parts[PART_EXECUTION], total > before ? (uint32_t)(total - before) : 0);
    }
}

// By nearest rank.
static uint64_t percentile(const Distribution *d, uint64_t percent) {
    uint64_t rank = (d->count * percent + 99) / 100, seen = 0;
    int bucket = 0;
    while ((seen += d->buckets[bucket]) < rank)
        bucket++;
    return floor_of(bucket) > d->least ? floor_of(bucket) : d->least;
}

// Two bars to a doubling: from 0, 1, 2, 3, 4, 6, 8, 12, ...
static void put_histogram(json_t *bars, const Distribution *d) {
    int bucket = 0;
    for (uint64_t from = 0, to; from <= d->most; from = to) {
        to = from + (from < 4 ? 1 : BIT(62 - __builtin_clzll(from)));
        uint64_t count = 0;
        for (; floor_of(bucket) < to; bucket++)
            count += d->buckets[bucket];
        if (count)
            doc_append(bars, json_pack("{sI sI sI}", "min", (json_int_t)from, "max",
                                       (json_int_t)to - 1, "samples", (json_int_t)count));
    }
}

static void put_distribution(json_t *row, const char *key, const Distribution *d) {
    if (!d->count) {
        doc_put(row, key, json_null());
        return;
    }
    json_t *object = doc_object(row, key);
    doc_count(object, "samples", d->count);
    doc_put(object, "mean", json_real((double)d->sum / (double)d->count));
    doc_count(object, "min", d->least);
    doc_count(object, "p50", percentile(d, 50));
    doc_count(object, "p90", percentile(d, 90));
    doc_count(object, "p99", percentile(d, 99));
    doc_count(object, "max", d->most);
    put_histogram(doc_array(object, "histogram"), d);
}

void latency_report(Study *study) {
    static const char *const keys[PART_COUNT] = {"latency", "issue", "translation", "execution"};
    json_t *rows = doc_array(study->document, "data_sources");
    for (int i = 0; i < SOURCE_COUNT; i++) {
        const Latencies *source = &study->latencies[i];
        if (!source->loads)
            continue;
        json_t *row = doc_append(rows, json_object());
        doc_put(row, "source", json_string(source_name((DataSource)i)));
        doc_count(row, "samples", source->loads);
        doc_put(row, "share",
                json_real((double)source->loads / (double)study->total.operations[OPERATION_LOAD]));
        doc_count(row, "tlb_misses", source->tlb_misses);
        for (int part = 0; part < PART_COUNT; part++)
            put_distribution(row, keys[part], &source->parts[part]);
    }
}
