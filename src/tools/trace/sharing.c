// Finds the cache lines that threads may have fought over, and then all that touched them.
#include "tools/trace/sharing.h"

#include <sys/mman.h>

#include "tools/trace/order.h"

enum { LEAST_SET_BITS = 8, MOST_SET_BITS = 17, WAYS = 4 };

// A recording may touch more lines than memory could list. So the first pass keeps them as a cache
// does, and a new line takes the place of the least suspect in its set.
typedef struct Suspect {
    LineKey key;
    uint32_t accesses, peer_loads;
    int32_t actor;
    bool several_actors, written;
} Suspect;

void sharing_begin(Study *study) {
    Sharing *sharing = study->sharing = ARENA_NEW(study->arena, Sharing, 1);
    sharing->lines_by_key.arena = sharing->touches_by_key.arena = study->arena;
    // Several sets for each access that the recording can hold, so that none fills by chance.
    uint64_t wanted = study->scanner->input.size / 4 + 4 * study->scanner->recording.sample_count;
    sharing->set_bits = LEAST_SET_BITS;
    while (sharing->set_bits < MOST_SET_BITS && BIT(sharing->set_bits) < wanted)
        sharing->set_bits++;
}

static LineKey key_of(const Study *study, const Record *record) {
    const Tasks *tasks = &study->scanner->recording.tasks;
    uint64_t start = record->address & ~(uint64_t)(study->line_size - 1);
    const Mapping *m = NULL;
    if (tasks->shares_memory) {
        uint64_t time = scanner_knows_time(study->scanner) ? record->time : NO_TIME;
        m = tasks_place(tasks, record->pid, start, time, true).mapping;
    }
    if (m && m->shared)
        return (LineKey){BIT(63) | m->inode << 22 | (uint64_t)m->object->number,
                         start - m->start + m->file_offset};
    return (LineKey){(uint32_t)(start >> 63 ? KERNEL_PID : record->pid), start};
}

static bool shows_modified(const Record *record) {
    return record->from_peer && record->fields.at[FIELD_EVENTS] & EVENT_MODIFIED;
}

static uint64_t weight_of(const Suspect *suspect) {
    return (uint64_t)suspect->peer_loads << 32 | suspect->accesses;
}

static uint64_t mix(LineKey key) {
    return ((key.start >> 4) + key.space * 0xbf58476d1ce4e5b9) * 0x9e3779b97f4a7c15;
}

static Suspect *set_of(const Sharing *sharing, LineKey key) {
    return &sharing->suspects[(mix(key) >> (64 - sharing->set_bits)) * WAYS];
}

static bool raises_suspicion(const Record *record) {
    return is_access(record) && has_field(&record->fields, FIELD_ADDRESS) &&
           (record->from_peer || !record->source_told);
}

void sharing_expect(const Study *study, const Record *record) {
    if (!study->sharing->suspects || !raises_suspicion(record))
        return;
    const Suspect *set = set_of(study->sharing, key_of(study, record));
    for (int way = 0; way < WAYS; way++)
        __builtin_prefetch(&set[way].written);
}

static Suspect *find_suspect(Sharing *sharing, LineKey key, bool from_peer) {
    Suspect *set = set_of(sharing, key), *least = set;
    for (Suspect *s = set; s < set + WAYS; s++) {
        if (s->key.start == key.start && s->key.space == key.space)
            return s;
        least = weight_of(s) < weight_of(least) ? s : least;
    }
    if (least->peer_loads && !from_peer)
        return NULL;
    sharing->crowded |= least->peer_loads && least->several_actors;
    *least = (Suspect){.key = key};
    return least;
}

// The sets are visited at random, and with small pages each visit would miss the TLB.
static void make_room(Study *study) {
    enum { PAGE = 1 << 16 }; // a multiple of any system's
    size_t size = sizeof(Suspect) * WAYS << study->sharing->set_bits;
    char *block = arena_alloc_block(study->arena, size);
    madvise(block + -(uintptr_t)block % PAGE, size > PAGE ? size - PAGE : 0, MADV_HUGEPAGE);
    study->sharing->suspects = (Suspect *)block;
}

void sharing_add(Study *study, const Record *record) {
    Sharing *sharing = study->sharing;
    bool stores = record->operation == OPERATION_STORE;
    sharing->saw_store |= stores;
    if (!raises_suspicion(record))
        return;
    if (!sharing->suspects)
        make_room(study);
    Suspect *suspect = find_suspect(sharing, key_of(study, record), record->from_peer);
    if (!suspect)
        return;
    int32_t actor = (int32_t)actor_of(record->tid, record->cpu);
    suspect->several_actors |= suspect->accesses && suspect->actor != actor;
    suspect->actor = actor;
    suspect->accesses += suspect->accesses < UINT32_MAX;
    suspect->peer_loads += record->from_peer && suspect->peer_loads < UINT32_MAX;
    suspect->written |= stores || shows_modified(record);
}

static int by_suspicion(const void *left, const void *right) {
    const Suspect *a = left, *b = right;
    int by_place = ORDER(a->key.start, b->key.start, ORDER(a->key.space, b->key.space, 0));
    int by_weight = ORDER(weight_of(b), weight_of(a), by_place);
    return ORDER(b->several_actors, a->several_actors, ORDER(b->written, a->written, by_weight));
}

// Most accesses are to no suspect line, and a hint tells that sooner than the table.
static bool *hint_for(Sharing *sharing, LineKey key) {
    return &sharing->hints[mix(key) >> (64 - HINT_BITS)];
}

static void pick_lines(Study *study) {
    Sharing *sharing = study->sharing;
    Suspect *suspects = sharing->suspects;
    int count = 0;
    for (int i = 0; i < WAYS << sharing->set_bits; i++)
        if (suspects[i].peer_loads || (suspects[i].several_actors && suspects[i].written))
            suspects[count++] = suspects[i];
    sort_items(suspects, count, sizeof *suspects, by_suspicion);
    sharing->crowded |= count > MAX_SUSPECTS && suspects[MAX_SUSPECTS].several_actors;
    for (int i = 0; i < count && i < MAX_SUSPECTS; i++) {
        Line *line = ARENA_NEW(study->arena, Line, 1);
        *line = (Line){.key = suspects[i].key, .number = i};
        LIST_PUSH(study->arena, sharing->lines, line);
        *hint_for(sharing, line->key) = true;
        table_put(&sharing->lines_by_key, &line->key, sizeof line->key, line);
    }
    arena_release_block(study->arena, suspects);
    sharing->suspects = NULL;
}

void add_accesses(Accesses *sum, const Accesses *more) {
    sum->loads += more->loads;
    sum->stores += more->stores;
    sum->peer_loads += more->peer_loads;
    sum->remote_peer_loads += more->remote_peer_loads;
    sum->timed_loads += more->timed_loads;
    sum->load_cycles += more->load_cycles;
}

// NULL if there is no room for another.
static Touch *find_touch(Study *study, Line *line, const Record *record, Whereabouts where) {
    Sharing *sharing = study->sharing;
    int offset = (int)(record->address & (uint64_t)(study->line_size - 1));
    struct {
        Whereabouts where;
        int32_t line, offset, tid, cpu;
    } key = {where, line->number, offset, record->tid, record->cpu};
    Touch *touch = table_get(&sharing->touches_by_key, &key, sizeof key);
    if (touch || sharing->touches_by_key.count >= MAX_TOUCHES)
        return touch;
    touch = ARENA_NEW(study->arena, Touch, 1);
    *touch = (Touch){offset, record->pid, record->tid,     record->cpu,
                     where,  record->pc,  record->address, .first_time = NO_TIME};
    table_put(&sharing->touches_by_key, &key, sizeof key, touch);
    LIST_PUSH(study->arena, line->touches, touch);
    return touch;
}

static void add_touch(Study *study, Line *line, const Record *record, Whereabouts where) {
    const Fields *fields = &record->fields;
    bool loads = record->operation == OPERATION_LOAD;
    Accesses one = {.loads = loads,
                    .stores = !loads,
                    .peer_loads = record->from_peer,
                    .remote_peer_loads = record->from_peer && record->source == SOURCE_REMOTE,
                    .timed_loads = loads && has_field(fields, FIELD_LATENCY),
                    .load_cycles = loads ? fields->at[FIELD_LATENCY] : 0};
    add_accesses(&line->accesses, &one);
    line->modified |= shows_modified(record);
    line->has_sources |= record->source_told;
    if (has_field(fields, FIELD_PHYSICAL))
        line->physical = spe_address(fields->at[FIELD_PHYSICAL]) & -(uint64_t)study->line_size;
    Touch *touch = find_touch(study, line, record, where);
    study->sharing->crowded |= !touch;
    if (!touch)
        return;
    add_accesses(&touch->accesses, &one);
    touch->first_time = record->time < touch->first_time ? record->time : touch->first_time;
    touch->last_time = record->time > touch->last_time ? record->time : touch->last_time;
}

void sharing_inspect(Study *study) {
    Sharing *sharing = study->sharing;
    if (sharing->suspects)
        pick_lines(study);
    if (!sharing->lines.count)
        return;
    scanner_rewind(study->scanner);
    Record record;
    while (scanner_next(study->scanner, &record)) {
        if (!is_access(&record) || !has_field(&record.fields, FIELD_ADDRESS))
            continue;
        LineKey key = key_of(study, &record);
        Line *line =
            *hint_for(sharing, key) ? table_get(&sharing->lines_by_key, &key, sizeof key) : NULL;
        Whereabouts where;
        if (line && sites_select(study->sites, &record, &where))
            add_touch(study, line, &record, where);
    }
}
