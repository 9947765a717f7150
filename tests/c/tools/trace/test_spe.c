#include "support/random.h"
#include "support/scratch.h"
#include "tools/trace/spe.h"

enum { MOST_RECORDS = 256 };

typedef struct Decoded {
    Fields records[MOST_RECORDS];
    int count;
    SpeDamage damage;
} Decoded;

// In pieces of up to `longest` bytes, each in memory of its own size.
static void decode(const uint8_t *bytes, size_t size, int longest, Random *random, Decoded *out) {
    SpeDecoder decoder = {0};
    memset(out, 0, sizeof *out);
    for (size_t at = 0, length; at < size; at += length) {
        length = random ? (size_t)random_between(random, 1, longest) : size;
        length = length < size - at ? length : size - at;
        uint8_t *copy = malloc(length);
        Cursor piece = {.at = memcpy(copy, bytes + at, length), .left = length};
        while (out->count < MOST_RECORDS &&
               spe_decode(&decoder, &piece, &out->records[out->count], &out->damage))
            out->count++;
        free(copy);
    }
    spe_break(&decoder, &out->damage);
}

static void a_stream_may_be_cut_anywhere(void **state) {
    (void)state;
    static const uint8_t likely[] = {0,    0,    0,    1,    0x20, 0x21, 0x42, 0x43, 0x49,
                                     0x52, 0x64, 0x71, 0x98, 0x9e, 0xb0, 0xb0, 0xb2, 0xff};
    // Every other stream is of sound packets, which take the short way unless they are cut.
    static const uint8_t headers[] = {0x43, 0x53, 0x52, 0x62, 0x48, 0x49, 0x4a, 0x64, 0x65, 0x71,
                                      0x71, 0x98, 0x99, 0x9a, 0xb0, 0xb0, 0xb1, 0xb2, 0xb3, 0xb4};
    static Decoded whole, pieces;
    Random random = {7};
    int records = 0;
    for (int round = 0; round < 500; round++) {
        uint8_t bytes[400];
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = likely[random_between(&random, 0, sizeof likely - 1)];
        for (size_t i = 0; round % 2 && i < sizeof bytes; i += 1 + (1U << (bytes[i] >> 4 & 3)))
            bytes[i] = headers[random_between(&random, 0, sizeof headers - 1)];
        decode(bytes, sizeof bytes, 0, NULL, &whole);
        decode(bytes, sizeof bytes, 1 + round % 20, &random, &pieces);
        assert_int_equal(pieces.count, whole.count);
        assert_memory_equal(&pieces.damage, &whole.damage, sizeof whole.damage);
        for (int i = 0; i < whole.count; i++) {
            assert_int_equal(pieces.records[i].present, whole.records[i].present);
            assert_memory_equal(pieces.records[i].at, whole.records[i].at,
                                sizeof whole.records[i].at);
        }
        records += whole.count;
    }
    assert_true(records > 500);
}

#define PC(low) 0xb0, low, 0, 0, 0, 0, 0, 0, 0x80

static void extended_headers_and_alignment(void **state) {
    (void)state;
    // clang-format off
    static const uint8_t bytes[] = {
        0x20, PC(4),                  // index 0, the long way
        0x21, 0x98, 1, 2,             // counter 8
        0x23, 0, 0x20, 0x98, 44, 1,   // already at a multiple of 16; then the total
        0x22, 0, 0xff, 0xff, 0x49, 1, // to a multiple of 8
        1};
    // clang-format on
    static Decoded out;
    decode(bytes, sizeof bytes, 0, NULL, &out);
    assert_int_equal(out.count, 1);
    assert_int_equal(spe_address(out.records[0].at[FIELD_PC]), 4);
    assert_int_equal(out.records[0].at[FIELD_LATENCY], 300);
    assert_int_equal(spe_operation(&out.records[0]).operation, OPERATION_STORE);
    assert_int_equal(out.damage.unknown_packets, 1);
    assert_int_equal(out.damage.incomplete_records, 0);
}

static void damage_costs_only_the_record_that_it_is_in(void **state) {
    (void)state;
    // clang-format off
    static const uint8_t bytes[] = {
        PC(1), 0x48, 0, 1,
        0xff,                          // between records
        PC(2), 0x48, 0, 1,
        PC(3), 0xff, 0x48, 0, 0xff, 1, // within one
        PC(4), 0x48, 0,                // with no end
        PC(5), 0x48, 0, 1,
        PC(6), 0x48};
    // clang-format on
    static Decoded out;
    decode(bytes, sizeof bytes, 0, NULL, &out);
    assert_int_equal(out.count, 3);
    assert_int_equal(spe_address(out.records[1].at[FIELD_PC]), 2);
    assert_int_equal(spe_address(out.records[2].at[FIELD_PC]), 5);
    assert_int_equal(out.damage.unknown_packets, 3);
    assert_int_equal(out.damage.incomplete_records, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_may_be_cut_anywhere),
        cmocka_unit_test(extended_headers_and_alignment),
        cmocka_unit_test(damage_costs_only_the_record_that_it_is_in),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
