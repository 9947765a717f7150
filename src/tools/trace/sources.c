#include "tools/trace/sources.h"

#include <strings.h>

#include "base/arena.h"

enum { CODE_COUNT = 32 };

typedef struct SourceCode {
    const char *name; // spe-parser's nearest; NULL for a value that has no meaning
    DataSource source;
    bool from_peer, modified;
} SourceCode;

static const SourceCode arm_codes[CODE_COUNT] = {
    [0] = {"L1D", SOURCE_L1, false, false},
    [8] = {"L2D", SOURCE_L2, false, false},
    [9] = {"PEER-CPU", SOURCE_PEER, true, false},
    [10] = {"LOCAL-CLUSTER", SOURCE_PEER, true, false},
    [11] = {"LL-CACHE", SOURCE_LAST_LEVEL, false, false},
    [12] = {"PEER-CLUSTER", SOURCE_PEER, true, false},
    [13] = {"REMOTE", SOURCE_REMOTE, true, false},
    [14] = {"DRAM", SOURCE_DRAM, false, false},
};

static const SourceCode ampere_codes[CODE_COUNT] = {
    [0] = {"PEER-CPU", SOURCE_PEER, true, false},
    [3] = {"LL-CACHE", SOURCE_LAST_LEVEL, false, false},
    [5] = {"REMOTE", SOURCE_REMOTE, true, false},
    [7] = {"DRAM", SOURCE_DRAM, false, false},
    [8] = {"L1D", SOURCE_L1, false, false},
    [9] = {"L2D", SOURCE_L2, false, false},
};

static const SourceCode hisilicon_codes[CODE_COUNT] = {
    [0] = {"PEER-CPU", SOURCE_PEER, true, false},
    [1] = {"PEER-CPU", SOURCE_PEER, true, true},
    [2] = {"LL-CACHE", SOURCE_LAST_LEVEL, false, false},
    [3] = {"LL-CACHE", SOURCE_LAST_LEVEL, false, true},
    [4] = {"PEER-CLUSTER", SOURCE_PEER, true, false},
    [5] = {"PEER-CLUSTER", SOURCE_PEER, true, true},
    [6] = {"REMOTE", SOURCE_REMOTE, true, false},
    [7] = {"REMOTE", SOURCE_REMOTE, true, true},
    [8] = {"DRAM", SOURCE_DRAM, false, false},
    [9] = {"REMOTE", SOURCE_REMOTE, false, false},
    [13] = {"DEVICE", SOURCE_DEVICE, false, false},
    [16] = {"L2D", SOURCE_L2, false, false},
    [17] = {"L2D", SOURCE_L2, false, true},
    [18] = {"L1D", SOURCE_L1, false, false},
};

static const CpuModel models[] = {
    {"neoverse-n1", 0x41, 0xd0c, arm_codes, false},
    {"neoverse-n2", 0x41, 0xd49, arm_codes, false},
    {"neoverse-n3", 0x41, 0xd8e, arm_codes, true},
    {"neoverse-v1", 0x41, 0xd40, arm_codes, false},
    {"neoverse-v2", 0x41, 0xd4f, arm_codes, false},
    {"neoverse-v3", 0x41, 0xd84, arm_codes, true},
    {"cortex-a720", 0x41, 0xd81, arm_codes, false},
    {"cortex-a725", 0x41, 0xd87, arm_codes, false},
    {"cortex-x1c", 0x41, 0xd4c, arm_codes, false},
    {"cortex-x3", 0x41, 0xd4e, arm_codes, false},
    {"cortex-x925", 0x41, 0xd85, arm_codes, false},
    {"cobalt-100", 0x6d, 0xd49, arm_codes, true},
    {"ampere-1", 0xc0, 0xac3, ampere_codes, true},
    {"ampere-1a", 0xc0, 0xac4, ampere_codes, false},
    {"hisilicon-hip12", 0x48, 0xd06, hisilicon_codes, false},
};

const CpuModel *cpu_model_at(int index) {
    return index < COUNT_OF(models) ? &models[index] : NULL;
}

const CpuModel *cpu_model_of(uint64_t midr) {
    for (int i = 0; i < COUNT_OF(models); i++)
        if (models[i].implementer == (midr >> 24 & 0xff) && models[i].part == (midr >> 4 & 0xfff))
            return &models[i];
    return NULL;
}

const CpuModel *cpu_model_named(const char *name) {
    for (int i = 0; i < COUNT_OF(models); i++)
        if (strcasecmp(models[i].name, name) == 0)
            return &models[i];
    return NULL;
}

const char *source_name(DataSource source) {
    static const char *const names[SOURCE_COUNT] = {
        "l1", "fill_buffer", "l2", "peer", "last_level", "dram", "remote", "device", "unknown"};
    return names[source];
}

static DataSource source_from_events(uint64_t events) {
    static const struct {
        uint64_t set, clear;
        DataSource source;
    } rules[] = {
        {EVENT_REMOTE, 0, SOURCE_REMOTE},
        {EVENT_SNOOPED, 0, SOURCE_PEER},
        {EVENT_LLC_MISS, 0, SOURCE_DRAM},
        {EVENT_LLC_ACCESS, 0, SOURCE_LAST_LEVEL},
        {EVENT_L2_ACCESS, EVENT_L2_MISS, SOURCE_L2},
        {EVENT_L1_ACCESS, EVENT_L1_MISS, SOURCE_L1},
    };
    for (int i = 0; i < COUNT_OF(rules); i++)
        if (events & rules[i].set && !(events & rules[i].clear))
            return rules[i].source;
    return SOURCE_UNKNOWN;
}

void source_from_spe(Record *record, const CpuModel *model) {
    Fields *fields = &record->fields;
    uint64_t value = fields->at[FIELD_SOURCE];
    bool loads = record->operation == OPERATION_LOAD;
    record->source = SOURCE_UNKNOWN;
    record->source_name = NULL;
    record->source_told = record->from_peer = false;
    if (!model && loads) {
        record->source = source_from_events(fields->at[FIELD_EVENTS]);
        record->from_peer = fields->at[FIELD_EVENTS] & EVENT_SNOOPED;
    }
    if (!model || !has_field(fields, FIELD_SOURCE) || value >= CODE_COUNT)
        return;
    const SourceCode *code = &model->codes[value];
    record->source_name = code->name;
    if (!code->name || !loads) // a store has the packet too, but it means nothing
        return;
    record->source = code->source;
    record->source_told = true;
    record->from_peer = code->from_peer;
    fields->at[FIELD_EVENTS] |= code->modified ? EVENT_MODIFIED : 0;
}

// The bits of perf_mem_data_src. Its level is given as flags, as a number, or as both.
#define MEM_LOAD BIT(1)
#define MEM_STORE BIT(2)
#define MEM_HIT BIT(6)
#define MEM_MISS BIT(7)
#define MEM_L1 BIT(8)
#define MEM_REMOTE_CACHE (BIT(15) | BIT(16))
#define MEM_SNOOP_MODIFIED BIT(23)
#define MEM_TLB_HIT BIT(27)
#define MEM_TLB_MISS BIT(28)
#define MEM_REMOTE BIT(37)
#define MEM_SNOOP_PEER BIT(39)

static DataSource level_of(uint64_t bits) {
    static const struct {
        uint64_t flags;
        unsigned numbers; // a bit for each
        DataSource source;
    } levels[] = {
        {BIT(13) | BIT(14) | MEM_REMOTE_CACHE | MEM_REMOTE, 0, SOURCE_REMOTE},
        {BIT(12), 1 << 9 | 1 << 13 | 1 << 14, SOURCE_DRAM},
        {BIT(17) | BIT(18), 1 << 8 | 1 << 10, SOURCE_DEVICE},
        {BIT(11), 1 << 3 | 1 << 4 | 1 << 6 | 1 << 11, SOURCE_LAST_LEVEL},
        {BIT(10), 1 << 2 | 1 << 5, SOURCE_L2},
        {BIT(9), 1 << 12, SOURCE_FILL_BUFFER},
        {MEM_L1, 1 << 1, SOURCE_L1},
    };
    for (int i = 0; i < COUNT_OF(levels); i++)
        if (bits & levels[i].flags || levels[i].numbers >> (bits >> 33 & 15) & 1)
            return levels[i].source;
    return SOURCE_UNKNOWN;
}

void source_from_sample(Record *record, uint64_t bits) {
    enum { PAST_L1 = EVENT_L1_ACCESS | EVENT_L1_MISS, AT_LLC = PAST_L1 | EVENT_LLC_ACCESS };
    static const struct {
        const char *name;
        uint64_t on_hit, on_miss; // events
    } meanings[SOURCE_COUNT] = {
        [SOURCE_L1] = {"L1D", EVENT_L1_ACCESS, PAST_L1},
        [SOURCE_FILL_BUFFER] = {"FILL-BUFFER", PAST_L1, PAST_L1},
        [SOURCE_L2] = {"L2D", PAST_L1, PAST_L1},
        [SOURCE_PEER] = {"PEER-CPU", 0, 0},
        [SOURCE_LAST_LEVEL] = {"LL-CACHE", AT_LLC, AT_LLC | EVENT_LLC_MISS},
        [SOURCE_DRAM] = {"DRAM", AT_LLC | EVENT_LLC_MISS, AT_LLC | EVENT_LLC_MISS},
        [SOURCE_REMOTE] = {"REMOTE", AT_LLC | EVENT_LLC_MISS | EVENT_REMOTE, AT_LLC},
        [SOURCE_DEVICE] = {"DEVICE", 0, 0},
    };
    if (!(bits & (MEM_LOAD | MEM_STORE)))
        return;
    record->operation = bits & MEM_LOAD ? OPERATION_LOAD : OPERATION_STORE;
    DataSource level = level_of(bits);
    bool missed = bits & MEM_MISS && !(bits & MEM_HIT); // so the level is where it was not
    set_field(&record->fields, FIELD_EVENTS,
              (missed ? meanings[level].on_miss : meanings[level].on_hit) |
                  (bits & (MEM_TLB_HIT | MEM_TLB_MISS) ? EVENT_TLB_ACCESS : 0) |
                  (bits & MEM_TLB_MISS ? EVENT_TLB_MISS : 0) |
                  (bits & MEM_SNOOP_MODIFIED ? EVENT_MODIFIED : 0));
    if (record->operation != OPERATION_LOAD)
        return;
    record->from_peer = bits & (MEM_SNOOP_MODIFIED | MEM_SNOOP_PEER);
    record->source = record->from_peer && level != SOURCE_REMOTE ? SOURCE_PEER
                     : missed                                    ? SOURCE_UNKNOWN
                                                                 : level;
    record->source_name = meanings[record->source].name;
    record->source_told = record->source != SOURCE_UNKNOWN;
}
