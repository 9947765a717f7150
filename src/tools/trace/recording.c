#include "tools/trace/recording.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <time.h>

#include "tools/trace/sample.h"

enum { SMALLEST_ATTR = 64, LARGEST_ATTR = 4096 };
// What an entry's `misc` means depends on its type.
enum { MISC_DATA = 1 << 13, MISC_EXEC = 1 << 13, MISC_OUT = 1 << 13, MISC_BUILD_ID = 1 << 14 };

Recording recording_new(Arena *arena) {
    Recording recording = {.arena = arena,
                           .events_by_id = {.arena = arena},
                           .tasks = tasks_new(arena),
                           .midrs = ARENA_NEW(arena, uint64_t, MAX_CPUS),
                           .nodes = ARENA_NEW(arena, int, MAX_CPUS)};
    memset(recording.nodes, -1, MAX_CPUS * sizeof(int));
    return recording;
}

PerfEvent *recording_event(const Recording *recording, uint64_t id) {
    return table_get(&recording->events_by_id, &id, sizeof id);
}

uint64_t recording_time(const Recording *recording, uint64_t ticks) {
    const TimeConversion *c = &recording->conversion;
    if (!c->known)
        return ticks;
    if (c->wraps)
        ticks = c->cycles + ((ticks - c->cycles) & c->mask);
    return c->zero + (ticks >> c->shift) * c->multiplier +
           ((ticks & (BIT(c->shift) - 1)) * c->multiplier >> c->shift);
}

// An attribute's flags are a C bit field, which a big-endian machine fills from the top.
static bool attr_flag(uint64_t flags, int bit, bool swapped) {
    bool big = swapped != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
    return flags >> (big ? 63 - bit : bit) & 1;
}

// Older attributes are shorter, and what they lack reads as zero.
static PerfEvent *add_event(Recording *recording, Cursor attr) {
    enum { FREQUENCY = 10, SAMPLE_ID_ALL = 18, USE_CLOCKID = 25, SOFTWARE = 1 };
    PerfEvent *event = ARENA_NEW(recording->arena, PerfEvent, 1);
    event->number = recording->events.count;
    event->type = take_u32(&attr);
    take_u32(&attr);
    event->config = take_u64(&attr);
    uint64_t period = take_u64(&attr);
    event->sample_type = take_u64(&attr);
    event->read_format = take_u64(&attr);
    uint64_t flags = take_u64(&attr);
    take_u64(&attr);
    event->config1 = take_u64(&attr);
    event->config2 = take_u64(&attr);
    event->branch_type = take_u64(&attr);
    event->user_registers = __builtin_popcountll(take_u64(&attr));
    take_u32(&attr);
    uint32_t clock = take_u32(&attr);
    event->interrupt_registers = __builtin_popcountll(take_u64(&attr));
    event->period = attr_flag(flags, FREQUENCY, attr.swapped) ? 0 : period;
    event->stamps_all = attr_flag(flags, SAMPLE_ID_ALL, attr.swapped);
    event->monotonic = attr_flag(flags, USE_CLOCKID, attr.swapped) && clock == CLOCK_MONOTONIC;
    event->name = event->type == SOFTWARE && event->config == 0
                      ? "cpu-clock"
                      : arena_format(recording->arena, "type=%" PRIu32 ",config=0x%" PRIx64,
                                     event->type, event->config);
    LIST_PUSH(recording->arena, recording->events, event);
    return event;
}

static void add_ids(Recording *recording, PerfEvent *event, Cursor ids) {
    while (ids.left >= sizeof(uint64_t) && recording->events_by_id.count <= MAX_EVENT_IDS) {
        uint64_t id = take_u64(&ids);
        table_put(&recording->events_by_id, &id, sizeof id, event);
    }
}

static bool read_attrs(Recording *recording, Container *container) {
    const Input *input = container->input;
    Section attrs = container->attrs;
    uint64_t size = container->attr_size, id_bytes = 0;
    if (size < SMALLEST_ATTR + sizeof(Section) || size > LARGEST_ATTR ||
        attrs.offset > input->size || attrs.size > input->size - attrs.offset)
        return diag_fail(input->diag, EAVES_ERROR_ARGUMENT,
                         "%s is damaged or cut off: its events cannot be %" PRIu64
                         " bytes from byte %" PRIu64 ", at %" PRIu64 " bytes each",
                         input->name, attrs.size, attrs.offset, size);
    for (uint64_t i = 0; i < attrs.size / size && i <= MAX_EVENTS; i++) {
        Cursor entry = container_view(container, (Section){attrs.offset + i * size, size});
        PerfEvent *event = add_event(recording, take_bytes(&entry, size - sizeof(Section)));
        Section ids = take_section(&entry);
        ids.size = ids.offset < input->size && ids.size <= input->size - ids.offset ? ids.size : 0;
        id_bytes += ids.size;
        if (id_bytes > input->size)
            return diag_fail(input->diag, EAVES_ERROR_ARGUMENT,
                             "%s is damaged: the ids of event %" PRIu64 " overlap those of others",
                             input->name, i);
        for (uint64_t done = 0; done < ids.size; done += INPUT_WINDOW)
            add_ids(recording, event,
                    container_view(container, (Section){ids.offset + done, ids.size - done}));
    }
    return true;
}

static void read_features(Recording *recording, Container *container) {
    enum { LARGEST_FEATURE = 1 << 26, LAST_USEFUL_FEATURE = 22 };
    uint64_t place = container->data.offset + container->data.size, size = container->input->size;
    for (int feature = 0; feature <= LAST_USEFUL_FEATURE; feature++) {
        if (!(container->features[0] >> feature & 1))
            continue;
        Cursor entry = container_view(container, (Section){place, sizeof(Section)});
        place += sizeof(Section);
        Section section = take_section(&entry);
        if (entry.overran || section.offset > size || section.size > size - section.offset ||
            section.size > LARGEST_FEATURE) {
            recording->features_missing = true;
            continue;
        }
        uint8_t *bytes = arena_alloc_block(recording->arena, section.size);
        for (uint64_t done = 0; done < section.size; done += INPUT_WINDOW) {
            Cursor part =
                container_view(container, (Section){section.offset + done, section.size - done});
            memcpy(bytes + done, part.at, part.left);
        }
        recording_read_feature(recording, (uint64_t)feature,
                               (Cursor){bytes, section.size, container->swapped, false});
        arena_release_block(recording->arena, bytes);
    }
}

static void read_trace_info(Recording *recording, Cursor *body) {
    recording->trace_kind = take_u32(body);
    take_u32(body);
    if (recording->trace_kind != TRACE_KIND_SPE)
        return;
    if (body->left <= 2 * sizeof(uint64_t)) { // version 1, which has no number
        recording->spe_type = take_u64(body);
        return;
    }
    Cursor header = *body;
    take_u64(&header);
    take_items(body, take_u64(&header), sizeof(uint64_t));
    recording->spe_type = take_u64(&header);
    for (uint64_t count = take_u64(&header); count && !body->overran; count--) {
        take_u64(body);
        uint64_t cpu = take_u64(body);
        Cursor facts = take_items(body, take_u64(body), sizeof(uint64_t));
        uint64_t midr = take_u64(&facts);
        if (cpu < MAX_CPUS)
            recording->midrs[cpu] = midr;
        recording->midr = recording->midr ? recording->midr : midr;
    }
}

static void read_conversion(Recording *recording, Cursor *body) {
    TimeConversion *c = &recording->conversion;
    c->shift = take_u64(body);
    c->multiplier = take_u64(body);
    c->zero = take_u64(body);
    c->known = c->shift < 64 && c->multiplier;
    Cursor newer = *body;
    c->cycles = take_u64(&newer);
    c->mask = take_u64(&newer);
    uint8_t capabilities[2];
    take_into(&newer, capabilities, sizeof capabilities);
    c->wraps = capabilities[1];
}

static void read_mapping(Recording *recording, Entry *entry, Stamp stamp) {
    Cursor *body = &entry->body;
    Mapping mapping = {.pid = (int32_t)take_u32(body), .time = stamp.time};
    int32_t tid = (int32_t)take_u32(body);
    mapping.start = take_u64(body);
    if (__builtin_add_overflow(mapping.start, take_u64(body), &mapping.end))
        mapping.end = UINT64_MAX;
    mapping.file_offset = take_u64(body);
    mapping.data = entry->misc & MISC_DATA;
    BuildId id = {0};
    if (entry->type == ENTRY_MMAP2) {
        Cursor file = *body;
        take_u64(&file);
        mapping.inode = entry->misc & MISC_BUILD_ID ? 0 : take_u64(&file);
        uint8_t identity[4 + MAX_BUILD_ID];
        take_into(body, identity, sizeof identity);
        if (entry->misc & MISC_BUILD_ID && identity[0] <= MAX_BUILD_ID)
            memcpy(id.bytes, identity + 4, id.size = identity[0]);
        uint32_t protection = take_u32(body);
        mapping.data |= protection && !(protection & PROT_EXEC);
        mapping.shared = take_u32(body) & MAP_SHARED && protection & PROT_WRITE;
    }
    if (body->overran)
        return;
    tasks_note_thread(&recording->tasks, mapping.pid, tid, stamp.time);
    tasks_note_mapping(&recording->tasks, mapping, *body, id);
}

static void read_task(Recording *recording, Entry *entry, Stamp stamp) {
    Tasks *tasks = &recording->tasks;
    Cursor *body = &entry->body;
    bool forks = entry->type == ENTRY_FORK;
    int32_t pid = (int32_t)take_u32(body);
    int32_t parent = forks ? (int32_t)take_u32(body) : -1;
    int32_t tid = (int32_t)take_u32(body);
    if (body->overran)
        return;
    tasks_note_thread(tasks, pid, tid, stamp.time);
    // perf marks the forks that it makes up, for processes that were there before it, as execs.
    bool execs = entry->misc & MISC_EXEC;
    if (forks ? pid != parent && !execs : execs)
        tasks_note_space(tasks, pid, parent, stamp.time);
    if (!forks)
        tasks_note_name(tasks, tid, stamp.time, *body);
}

static void read_switch(Recording *recording, Entry *entry, Stamp stamp) {
    bool leaves = entry->type != ENTRY_TRACE_START && entry->misc & MISC_OUT;
    if (recording->trace_kind != TRACE_KIND_SPE || (leaves && entry->type == ENTRY_SWITCH))
        return; // other samples name their thread, and that entry does not name the next
    if (leaves || entry->type == ENTRY_TRACE_START) {
        stamp.pid = (int32_t)take_u32(&entry->body);
        stamp.tid = (int32_t)take_u32(&entry->body);
    }
    tasks_note_thread(&recording->tasks, stamp.pid, stamp.tid, stamp.time);
    tasks_note_running(&recording->tasks, stamp.cpu, stamp.tid, stamp.time);
}

static void read_entry(Recording *recording, Entry *entry) {
    enum { AUX_TRUNCATED = 1, AUX_PARTIAL = 4, AUX_COLLISION = 8 };
    Cursor *body = &entry->body;
    Losses *losses = &recording->losses;
    switch (entry->type) {
    case ENTRY_MMAP:
    case ENTRY_MMAP2: read_mapping(recording, entry, stamp_of(recording, *body)); break;
    case ENTRY_COMM:
    case ENTRY_FORK: read_task(recording, entry, stamp_of(recording, *body)); break;
    case ENTRY_TRACE_START:
    case ENTRY_SWITCH:
    case ENTRY_SWITCH_CPU_WIDE: read_switch(recording, entry, stamp_of(recording, *body)); break;
    case ENTRY_SAMPLE: recording->sample_count++; break;
    case ENTRY_LOST:
        take_u64(body);
        losses->records += take_u64(body);
        break;
    case ENTRY_LOST_SAMPLES: losses->samples += take_u64(body); break;
    case ENTRY_AUX: {
        take_section(body);
        uint64_t flags = take_u64(body);
        losses->overruns += (flags & (AUX_TRUNCATED | AUX_PARTIAL)) != 0;
        losses->collisions += (flags & AUX_COLLISION) != 0;
        break;
    }
    case ENTRY_ATTR: {
        Cursor start = *body;
        take_u32(&start);
        uint32_t size = take_u32(&start);
        Cursor attr = take_bytes(body, size ? size : SMALLEST_ATTR);
        if (!attr.overran)
            add_ids(recording, add_event(recording, attr), *body);
        break;
    }
    case ENTRY_FEATURE: {
        uint64_t feature = take_u64(body);
        recording_read_feature(recording, feature, *body);
        break;
    }
    case ENTRY_BUILD_ID: recording_read_build_id(recording, entry->misc, *body); break;
    case ENTRY_AUXTRACE_INFO: read_trace_info(recording, body); break;
    case ENTRY_AUXTRACE: recording->trace_bytes += entry->trailer.size; break;
    case ENTRY_TIME_CONV: read_conversion(recording, body); break;
    default: break;
    }
    losses->malformed += body->overran;
}

static bool within_limits(const Recording *recording, const Input *input) {
    if (recording->events.count > MAX_EVENTS || recording->events_by_id.count > MAX_EVENT_IDS)
        return diag_fail(input->diag, EAVES_ERROR_UNSUPPORTED,
                         "%s has more than %d events or %d event ids", input->name, MAX_EVENTS,
                         MAX_EVENT_IDS);
    return !recording->tasks.overflowed ||
           diag_fail(input->diag, EAVES_ERROR_UNSUPPORTED,
                     "%s has more than %d mappings, or %d threads or context switches", input->name,
                     MAX_MAPPINGS, MAX_MOMENTS);
}

bool recording_read(Recording *recording, Container *container) {
    if (!container->piped && !read_attrs(recording, container))
        return false;
    if (!container->piped && !container->unfinished)
        read_features(recording, container);
    Entry entry;
    while (within_limits(recording, container->input) && container_next(container, &entry))
        read_entry(recording, &entry);
    tasks_seal(&recording->tasks);
    return !diag_failed(container->input->diag);
}
