// perf's "features": what a recording says about the machine that it was made on.
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

#include "tools/trace/recording.h"

enum {
    FEATURE_BUILD_IDS = 2,
    FEATURE_HOST = 3,
    FEATURE_KERNEL = 4,
    FEATURE_PERF_VERSION = 5,
    FEATURE_ARCH = 6,
    FEATURE_CPU = 8,
    FEATURE_CPUID = 9,
    FEATURE_EVENTS = 12,
    FEATURE_NUMA = 14,
    FEATURE_CACHES = 20,
    FEATURE_MEMORY_NODES = 22,
};

static const char *take_string(Recording *recording, Cursor *body) {
    return copy_text_at(take_bytes(body, take_u32(body)), recording->arena);
}

static bool take_number(const char **text, uint64_t *number) {
    char *end;
    errno = 0;
    *number = strtoull(*text, &end, 10);
    bool ok = isdigit((unsigned char)**text) && !errno;
    *text = end;
    return ok;
}

bool take_range(const char **list, uint64_t *first, uint64_t *last) {
    const char *at = *list;
    if (!take_number(&at, first))
        return false;
    *last = *first;
    if (*at == '-' && (at++, !take_number(&at, last) || *last < *first))
        return false;
    *list = at + (at[0] == ',' && at[1]);
    return true;
}

void recording_read_build_id(Recording *recording, uint16_t misc, Cursor body) {
    enum { MISC_HAS_SIZE = 1 << 15 };
    uint8_t stored[MAX_BUILD_ID + 4];
    take_u32(&body);
    take_into(&body, stored, sizeof stored);
    BuildId id = {.size = MAX_BUILD_ID};
    if (misc & MISC_HAS_SIZE && stored[MAX_BUILD_ID] < MAX_BUILD_ID)
        id.size = stored[MAX_BUILD_ID];
    memcpy(id.bytes, stored, id.size);
    if (!body.overran)
        tasks_note_build_id(&recording->tasks, body, id);
}

static void read_build_ids(Recording *recording, Cursor *body) {
    while (body->left) {
        take_u32(body);
        uint16_t misc = take_u16(body);
        recording_read_build_id(recording, misc, take_bytes(body, take_u16(body) - UINT64_C(8)));
    }
}

static void read_event_names(Recording *recording, Cursor *body) {
    uint32_t count = take_u32(body), attr_size = take_u32(body);
    for (uint32_t i = 0; i < count && i < (uint32_t)recording->events.count; i++) {
        take_bytes(body, attr_size);
        uint32_t id_count = take_u32(body);
        const char *name = take_string(recording, body);
        Cursor ids = take_items(body, id_count, sizeof(uint64_t));
        if (body->overran)
            return;
        PerfEvent *event = recording_event(recording, take_u64(&ids));
        (event ? event : recording->events.items[i])->name = name;
    }
}

static void read_cpu_nodes(Recording *recording, Cursor *body) {
    int unplaced = MAX_CPUS; // each CPU is on one node, so more than this is damage
    for (uint32_t count = take_u32(body); count && !body->overran; count--) {
        int node = (int)(take_u32(body) & 0xffff);
        take_items(body, 2, sizeof(uint64_t));
        const char *list = take_string(recording, body);
        for (uint64_t cpu, last; take_range(&list, &cpu, &last);)
            for (; cpu <= last && cpu < MAX_CPUS && unplaced; cpu++, unplaced--)
                recording->nodes[cpu] = node;
    }
}

static void read_memory_nodes(Recording *recording, Cursor *body) {
    enum { MAX_NODES = 1024 };
    take_u64(body);
    recording->memory_block_size = take_u64(body);
    recording->memory_nodes.count = 0;
    for (uint64_t count = take_u64(body); count && count <= MAX_NODES && !body->overran; count--) {
        int node = (int)(take_u64(body) & 0xffff);
        take_u64(body);
        uint64_t bits = take_u64(body);
        Cursor blocks = take_items(body, bits / 64 + (bits % 64 != 0), sizeof(uint64_t));
        blocks.at = arena_copy(recording->arena, blocks.at, blocks.left);
        LIST_PUSH(recording->arena, recording->memory_nodes, (MemoryNode){node, blocks});
    }
}

static void read_line_size(Recording *recording, Cursor *body) {
    take_items(body, 3, sizeof(uint32_t)); // a version, a count, and the first cache's level
    uint32_t size = take_u32(body);
    if (size >= 16 && size <= 1024 && (size & (size - 1)) == 0)
        recording->line_size = (int)size;
}

void recording_read_feature(Recording *recording, uint64_t feature, Cursor body) {
    switch (feature) {
    case FEATURE_BUILD_IDS: read_build_ids(recording, &body); break;
    case FEATURE_HOST: recording->host = take_string(recording, &body); break;
    case FEATURE_KERNEL: recording->kernel = take_string(recording, &body); break;
    case FEATURE_PERF_VERSION: recording->perf_version = take_string(recording, &body); break;
    case FEATURE_ARCH: recording->arch = take_string(recording, &body); break;
    case FEATURE_CPU: recording->cpu = take_string(recording, &body); break;
    case FEATURE_CPUID: {
        const char *id = take_string(recording, &body);
        if (strncmp(id, "0x", 2) == 0)
            recording->midr = strtoull(id, NULL, 16);
        break;
    }
    case FEATURE_EVENTS: read_event_names(recording, &body); break;
    case FEATURE_NUMA: read_cpu_nodes(recording, &body); break;
    case FEATURE_CACHES: read_line_size(recording, &body); break;
    case FEATURE_MEMORY_NODES: read_memory_nodes(recording, &body); break;
    default: break;
    }
}

int recording_cpu_node(const Recording *recording, int32_t cpu) {
    return cpu >= 0 && cpu < MAX_CPUS ? recording->nodes[cpu] : -1;
}

int recording_memory_node(const Recording *recording, uint64_t physical) {
    if (!recording->memory_block_size)
        return -1;
    uint64_t block = physical / recording->memory_block_size;
    LIST_EACH (node, recording->memory_nodes) {
        Cursor blocks = node->blocks;
        take_items(&blocks, block / 64, sizeof(uint64_t));
        if (take_u64(&blocks) >> block % 64 & 1)
            return node->node;
    }
    return -1;
}
