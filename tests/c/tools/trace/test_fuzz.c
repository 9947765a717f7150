// Recordings with every kind of entry, cut short and corrupted at random; and the public functions.
#include <zstd.h>

#include "../../../fuzz/trace_harness.h"
#include "support/random.h"
#include "support/scratch.h"

typedef struct Bytes {
    uint8_t at[8192];
    size_t size;
} Bytes;

static void add_bytes(Bytes *b, const void *bytes, size_t size) {
    assert_true(b->size + size <= sizeof b->at);
    memcpy(b->at + b->size, bytes, size);
    b->size += size;
}

#define WORDS(...) (const uint64_t[]){__VA_ARGS__}, sizeof((const uint64_t[]){__VA_ARGS__})
#define PAIR(low, high) ((uint64_t)(high) << 32 | (uint32_t)(low))
#define STAMP(tid, time, cpu) PAIR(7, tid), time, cpu, 1
#define TEXT_A UINT64_C(0x612f) // "/a"

static void add_entry(Bytes *b, uint32_t type, uint16_t misc, const void *body, size_t size) {
    add_bytes(b, WORDS(type | (uint64_t)misc << 32 | (size + 8) << 48));
    add_bytes(b, body, size);
}

static void add_packet(Bytes *b, uint8_t header, uint64_t value) {
    add_bytes(b, &header, 1);
    add_bytes(b, &value, 1U << (header >> 4 & 3));
}

enum { SPE_RECORDS = 12, SAMPLES = 4 };

static Bytes packets(uint64_t cpu) {
    Bytes b = {0};
    for (uint64_t i = 0; i < SPE_RECORDS / 2; i++) {
        add_packet(&b, 0xb0, 0x400100 + 4 * i);
        add_packet(&b, i < 4 ? 0x49 : 0x48 + 2 * (i % 2), i % 2);
        add_packet(&b, 0x52, 0x3e);
        add_packet(&b, 0x98, 100 * i);
        add_packet(&b, 0x99, 3);
        add_packet(&b, 0xb2, 0x500040 + 8 * cpu);
        add_packet(&b, 0xb3, 0x1040);
        add_packet(&b, 0x43, 9);
        add_packet(&b, 0x71, 1000 + 50 * i);
    }
    return b;
}

static Bytes kernel_entries(void) {
    Bytes b = {0};
    add_entry(&b, 3, 1 << 13, WORDS(PAIR(7, 7), TEXT_A, STAMP(7, 1, 0)));
    add_entry(&b, 7, 0, WORDS(PAIR(9, 7), PAIR(9, 7), 5, STAMP(7, 5, 0)));
    add_entry(&b, 1, 0, WORDS(PAIR(7, 7), 0x400000, 0x1000, 0, TEXT_A, STAMP(7, 2, 0)));
    add_entry(&b, 10, 1 << 13,
              WORDS(PAIR(7, 7), 0x500000, 0x1000, 0, 0, 5, 0, PAIR(3, 1), TEXT_A, STAMP(7, 2, 0)));
    add_entry(&b, 14, 0, WORDS(STAMP(7, 10, 0)));
    add_entry(&b, 15, 1 << 13, WORDS(PAIR(7, 8), STAMP(0, 10, 1)));
    add_entry(&b, 11, 0, WORDS(0, 64, 9, STAMP(7, 20, 0)));
    add_entry(&b, 2, 0, WORDS(1, 3, STAMP(7, 20, 0)));
    for (uint64_t i = 0; i < SAMPLES; i++) // with a call chain, a weight and a data source
        add_entry(&b, 9, 2,
                  WORDS(2, 0x400200, PAIR(9, 9), 2000 + i, 0x500050, 1, 1, 0x400200, 80, 0x800842));
    return b;
}

static void add_attr(Bytes *b, uint32_t type, uint64_t sample_type) {
    add_bytes(b, WORDS(PAIR(type, 64), 1, 1024, sample_type, 0, 1 << 18, 0, 0));
}

static void add_data(Bytes *b, bool compressed) {
    add_entry(b, 79, 0, WORDS(1, 3, 0, 0, 0xffffff, 0x101));
    add_entry(b, 70, 0, WORDS(4, 2, 4, 8, 1, 0x1010101010101010, 0, 3, 0x413fd0c1, 8, 1024));
    add_entry(b, 80, 0, WORDS(14, PAIR(1, 0), 0, 0, PAIR(4, 0x312d30)));
    add_entry(b, 80, 0, WORDS(22, 1, 0x1000, 1, 0, 64, 64, 3));
    add_entry(b, 80, 0, WORDS(12, PAIR(1, 0), PAIR(1, 8), TEXT_A, 1));
    add_entry(b, 67, 0, WORDS(1, 2, 3, TEXT_A << 32));
    Bytes entries = kernel_entries(), packed;
    packed.size = ZSTD_compress(packed.at, sizeof packed.at, entries.at, entries.size, 1);
    if (compressed) {
        add_entry(b, 81, 0, packed.at, packed.size / 2);
        add_entry(b, 81, 0, packed.at + packed.size / 2, packed.size - packed.size / 2);
    } else {
        add_bytes(b, entries.at, entries.size);
    }
    for (uint64_t cpu = 0; cpu < 2; cpu++) {
        Bytes trace = packets(cpu);
        add_entry(b, 71, 0, WORDS(trace.size, 0, 0, PAIR(cpu, -1), cpu));
        add_bytes(b, trace.at, trace.size);
    }
}

static Bytes recording(bool piped, bool compressed) {
    static const uint64_t types[] = {8, 4}, parts[] = {0x10087, 0x1c0af};
    Bytes b = {0}, data = {0};
    add_data(&data, compressed);
    add_bytes(&b, "PERFILE2", 8);
    if (piped)
        add_bytes(&b, WORDS(16));
    else
        add_bytes(&b, WORDS(104, 80, 120, 160, 280, data.size, 0, 0, 1 << 3, 0, 0, 0, 1, 2));
    for (uint64_t i = 0; i < 2; i++) {
        Bytes attr = {0};
        add_attr(&attr, (uint32_t)types[i], parts[i]);
        if (piped) {
            add_bytes(&attr, WORDS(i + 1));
            add_entry(&b, 64, 0, attr.at, attr.size);
        } else {
            add_bytes(&attr, WORDS(104 + 8 * i, 8));
            add_bytes(&b, attr.at, attr.size);
        }
    }
    add_bytes(&b, data.at, data.size);
    if (!piped)
        add_bytes(&b, WORDS(b.size + 16, 8, PAIR(4, TEXT_A)));
    return b;
}

static void assert_refused(eaves_error *error, const char *part) {
    assert_non_null(error);
    assert_mentions(eaves_error_message(error), part);
    eaves_error_free(error);
}

static void the_seeds_are_read_whole(void **state) {
    (void)state;
    for (int form = 0; form < 4; form++) {
        Bytes b = recording(form & 1, form & 2);
        put_bytes("perf.data", b.at, b.size);
        eaves_trace *trace = eaves_trace_new();
        char *report;
        assert_null(eaves_trace_open(trace, "perf.data"));
        for (int again = 0; again < 2; again++) {
            assert_null(eaves_trace_report(trace, "json", &report));
            assert_mentions(report, "\"selected_records\": 16,");
            assert_mentions(report, "\"malformed_records\": 0");
            assert_mentions(report, "\"cut_off\": false");
            assert_mentions(report, "\"kind\": \"false_sharing\"");
            free(report);
        }
        const eaves_trace_batch *batch;
        assert_null(eaves_trace_next_batch(trace, &batch));
        assert_true(batch->last);
        assert_int_equal(batch->tables[0].rows, 8 + SAMPLES);
        assert_mentions(batch->warnings, "buffer was full: 3\n");
        assert_null(eaves_trace_export_csv(trace, "t"));
        assert_int_equal(access("t-br.csv", R_OK), 0);
        eaves_trace_free(trace);
    }
}

static void calls_out_of_order_are_refused(void **state) {
    (void)state;
    Bytes b = recording(true, false);
    put_bytes("perf.data", b.at, b.size);
    eaves_trace *trace = eaves_trace_new();
    char *report;
    assert_refused(eaves_trace_report(trace, "json", &report), "not open yet");
    assert_null(eaves_trace_open(trace, "perf.data"));
    assert_refused(eaves_trace_set(trace, "top", "3"), "already open");
    assert_refused(eaves_trace_report(trace, "xml", &report), "not 'xml'");
    assert_null(report);
    assert_refused(eaves_trace_export_csv(trace, "t"), "already failed");
    eaves_trace_free(trace);
    eaves_trace_free(NULL);
}

static void corrupt(Bytes *b, Random *random) {
    static const uint64_t extremes[] = {0, 1, 8, 64, 0xffff, INT32_MAX, INT64_MAX, UINT64_MAX};
    size_t at = (size_t)random_between(random, 0, (int)b->size - 8);
    switch (random_between(random, 0, 3)) {
    case 0: b->at[at] = (uint8_t)random_bits(random); break;
    case 1: b->at[at] ^= 1 << random_between(random, 0, 7); break;
    case 2: memcpy(b->at + at / 4 * 4, &extremes[random_between(random, 0, 7)], 4); break;
    default: memcpy(b->at + at / 8 * 8, &extremes[random_between(random, 0, 7)], 8); break;
    }
}

static void damage_never_crashes(void **state) {
    (void)state;
    enum { ROUNDS = 200 };
    Random random = {1};
    int opened = 0;
    for (int round = 0; round < ROUNDS; round++) {
        Bytes b = round % 5 == 4 ? packets(0) : recording(round % 5 & 1, round % 5 & 2);
        for (int changes = random_between(&random, 1, 12); changes; changes--)
            corrupt(&b, &random);
        if (round % 3 == 0)
            b.size = (size_t)random_between(&random, 0, (int)b.size);
        opened += exercise_trace(b.at, b.size);
    }
    assert_in_range(opened, ROUNDS / 2, ROUNDS - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(the_seeds_are_read_whole),
        SCRATCH_TEST(calls_out_of_order_are_refused),
        cmocka_unit_test(damage_never_crashes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
