#include "tools/trace/sample.h"

#include "tools/trace/sources.h"

enum {
    SAMPLE_IP = 1 << 0,
    SAMPLE_TID = 1 << 1,
    SAMPLE_TIME = 1 << 2,
    SAMPLE_ADDRESS = 1 << 3,
    SAMPLE_READ = 1 << 4,
    SAMPLE_CALL_CHAIN = 1 << 5,
    SAMPLE_ID = 1 << 6,
    SAMPLE_CPU = 1 << 7,
    SAMPLE_PERIOD = 1 << 8,
    SAMPLE_STREAM_ID = 1 << 9,
    SAMPLE_RAW = 1 << 10,
    SAMPLE_BRANCHES = 1 << 11,
    SAMPLE_USER_REGISTERS = 1 << 12,
    SAMPLE_USER_STACK = 1 << 13,
    SAMPLE_WEIGHT = 1 << 14,
    SAMPLE_DATA_SOURCE = 1 << 15,
    SAMPLE_IDENTIFIER = 1 << 16,
    SAMPLE_TRANSACTION = 1 << 17,
    SAMPLE_INTERRUPT_REGISTERS = 1 << 18,
    SAMPLE_PHYSICAL = 1 << 19,
    SAMPLE_WEIGHT_STRUCT = 1 << 24,
};

static uint64_t count_of(uint64_t type, uint64_t parts) {
    return (uint64_t)__builtin_popcountll(type & parts);
}

static void skip_words(Cursor *body, uint64_t count) {
    take_items(body, count, sizeof(uint64_t));
}

static uint64_t word_at(Cursor body, uint64_t index) {
    skip_words(&body, index);
    return take_u64(&body);
}

// perf sees to it that the id has the same place for all of a recording's events.
static const PerfEvent *event_of_sample(const Recording *recording, Cursor body) {
    if (recording->events.count < 2)
        return recording->events.count ? recording->events.items[0] : NULL;
    const PerfEvent *first = recording->events.items[0];
    uint64_t type = first->sample_type;
    if (!(type & (SAMPLE_IDENTIFIER | SAMPLE_ID)))
        return first;
    uint64_t before = count_of(type, SAMPLE_IP | SAMPLE_TID | SAMPLE_TIME | SAMPLE_ADDRESS);
    uint64_t id = word_at(body, type & SAMPLE_IDENTIFIER ? 0 : before);
    return id ? recording_event(recording, id) : first;
}

Stamp stamp_of(const Recording *recording, Cursor body) {
    Stamp stamp = {-1, -1, -1, 0};
    const PerfEvent *event = recording->events.count ? recording->events.items[0] : NULL;
    if (!event || !event->stamps_all)
        return stamp;
    uint64_t words = body.left / sizeof(uint64_t);
    const PerfEvent *named = event->sample_type & SAMPLE_IDENTIFIER
                                 ? recording_event(recording, word_at(body, words - 1))
                                 : NULL;
    uint64_t type = (named ? named : event)->sample_type;
    uint64_t size =
        sizeof(uint64_t) * count_of(type, SAMPLE_TID | SAMPLE_TIME | SAMPLE_ID | SAMPLE_STREAM_ID |
                                              SAMPLE_CPU | SAMPLE_IDENTIFIER);
    if (size > body.left)
        return stamp;
    take_bytes(&body, body.left - size);
    if (type & SAMPLE_TID) {
        stamp.pid = (int32_t)take_u32(&body);
        stamp.tid = (int32_t)take_u32(&body);
    }
    stamp.time = type & SAMPLE_TIME ? take_u64(&body) : 0;
    stamp.time = stamp.time == NO_TIME ? 0 : stamp.time;
    skip_words(&body, count_of(type, SAMPLE_ID | SAMPLE_STREAM_ID));
    stamp.cpu = type & SAMPLE_CPU ? (int32_t)take_u32(&body) : -1;
    return stamp;
}

static void skip_counters(Cursor *body, uint64_t format) {
    enum { TIMES = 1 | 2, ID = 4, GROUP = 8, LOST = 16 };
    uint64_t count = format & GROUP ? take_u64(body) : 1;
    skip_words(body, count_of(format, TIMES));
    take_items(body, count, sizeof(uint64_t) * (1 + count_of(format, ID | LOST)));
}

static void skip_registers(Cursor *body, int count) {
    if (take_u64(body)) // their ABI, or 0 if there are none
        skip_words(body, (uint64_t)count);
}

// The parts of varying size, between the period and the weight.
static void skip_middle(Cursor *body, const PerfEvent *event) {
    enum { BRANCH_INDEX = 1 << 17, BRANCH_COUNTERS = 1 << 19 };
    uint64_t type = event->sample_type;
    if (type & SAMPLE_READ)
        skip_counters(body, event->read_format);
    if (type & SAMPLE_CALL_CHAIN)
        skip_words(body, take_u64(body));
    if (type & SAMPLE_RAW)
        take_bytes(body, take_u32(body));
    if (type & SAMPLE_BRANCHES) {
        uint64_t count = take_u64(body);
        skip_words(body, count_of(event->branch_type, BRANCH_INDEX));
        take_items(body, count,
                   sizeof(uint64_t) * (3 + count_of(event->branch_type, BRANCH_COUNTERS)));
    }
    if (type & SAMPLE_USER_REGISTERS)
        skip_registers(body, event->user_registers);
    if (type & SAMPLE_USER_STACK)
        skip_words(body, take_bytes(body, take_u64(body)).left != 0);
}

// For the parts where 0 stands for "not known".
static void set_unless_zero(Record *record, Field field, uint64_t value) {
    if (value)
        set_field(&record->fields, field, value);
}

bool sample_read(const Recording *recording, const Entry *entry, Record *record) {
    enum { MODE_MASK = 7, MODE_KERNEL = 1, MODE_GUEST_KERNEL = 4 };
    Cursor body = entry->body;
    const PerfEvent *event = event_of_sample(recording, body);
    if (!event)
        return false;
    uint64_t type = event->sample_type;
    int mode = entry->misc & MODE_MASK;
    *record = (Record){.event = event->number,
                       .pid = -1,
                       .tid = -1,
                       .level = mode == MODE_KERNEL || mode == MODE_GUEST_KERNEL,
                       .source = SOURCE_UNKNOWN};
    skip_words(&body, count_of(type, SAMPLE_IDENTIFIER));
    if (type & SAMPLE_IP)
        set_field(&record->fields, FIELD_PC, record->pc = take_u64(&body));
    if (type & SAMPLE_TID) {
        record->pid = (int32_t)take_u32(&body);
        record->tid = (int32_t)take_u32(&body);
        set_field(&record->fields, FIELD_CONTEXT, (uint32_t)record->tid);
    }
    record->time = NO_TIME;
    if (type & SAMPLE_TIME)
        set_field(&record->fields, FIELD_TIMESTAMP, record->time = take_u64(&body));
    if (type & SAMPLE_ADDRESS)
        set_unless_zero(record, FIELD_ADDRESS, record->address = take_u64(&body));
    skip_words(&body, count_of(type, SAMPLE_ID | SAMPLE_STREAM_ID));
    Cursor cpu = take_items(&body, count_of(type, SAMPLE_CPU), sizeof(uint64_t));
    record->cpu = cpu.left ? (int32_t)take_u32(&cpu) : -1;
    record->period = type & SAMPLE_PERIOD ? take_u64(&body) : event->period;
    skip_middle(&body, event);
    if (type & (SAMPLE_WEIGHT | SAMPLE_WEIGHT_STRUCT))
        set_unless_zero(record, FIELD_LATENCY, take_u64(&body) & UINT32_MAX);
    if (type & SAMPLE_DATA_SOURCE)
        source_from_sample(record, take_u64(&body));
    skip_words(&body, count_of(type, SAMPLE_TRANSACTION));
    if (type & SAMPLE_INTERRUPT_REGISTERS)
        skip_registers(&body, event->interrupt_registers);
    if (type & SAMPLE_PHYSICAL)
        set_unless_zero(record, FIELD_PHYSICAL, take_u64(&body));
    return !body.overran;
}
