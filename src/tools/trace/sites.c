#include "tools/trace/sites.h"

#include "tools/trace/order.h"

enum { RECENT_BITS = 17 };

// What a pc of a process was last found to be.
typedef struct Sighting {
    uint64_t pc;
    int32_t pid;
    bool filled, in_model;
    Placement placement;
    uint64_t address;
    Symbol *function;
    const Choice *sharers; // the kernels that this is the function of
    Site *site;
} Sighting;

void sites_open(Sites *sites, const Scanner *scanner, ModelMap *map, Arena *arena) {
    const TraceOptions *options = scanner->options;
    *sites = (Sites){arena,
                     scanner,
                     {.arena = arena, .options = options},
                     map,
                     .by_key.arena = arena,
                     .recent = ARENA_NEW(arena, Sighting, 1 << RECENT_BITS),
                     .admitted_events = ARENA_NEW(arena, bool, scanner->recording.events.count)};
    LIST_EACH (event, scanner->recording.events)
        sites->admitted_events[(*event)->number] =
            !options->events.count ||
            matches_any(options->events.items, options->events.count, (*event)->name);
}

void sites_close(Sites *sites) {
    symbols_close(&sites->symbols);
}

static const Object *object_of(const Sighting *sighting) {
    return sighting->placement.mapping ? sighting->placement.mapping->object : NULL;
}

// Neighbouring instructions get neighbouring places, so a program's never displace each other.
static Sighting *place_of(const Sites *sites, const Record *record) {
    uint64_t far = record->pc >> (RECENT_BITS + 2) << 2 | (record->pc & 3);
    uint64_t mixed = (far ^ (uint64_t)record->pid << 40) * 0x9e3779b97f4a7c15;
    return &sites->recent[((record->pc >> 2) + (mixed >> (64 - RECENT_BITS))) % BIT(RECENT_BITS)];
}

void sites_expect(const Sites *sites, const Record *records, int count) {
    for (int i = 0; i < count; i++) {
        const Sighting *s = place_of(sites, &records[i]);
        __builtin_prefetch(&s->pc);
        __builtin_prefetch(&s->site);
    }
    for (int i = 0; i < count; i++) {
        const Site *site = place_of(sites, &records[i])->site;
        if (!site)
            continue;
        __builtin_prefetch(&site->kernels);
        __builtin_prefetch(&site->counts.samples);
        __builtin_prefetch(&site->counts.l1_misses);
        __builtin_prefetch(&site->counts.cycles);
    }
}

static Sighting *sight(Sites *sites, const Record *record) {
    uint64_t time = scanner_knows_time(sites->scanner) ? record->time : NO_TIME;
    Sighting *s = place_of(sites, record);
    if (s->filled && s->pc == record->pc && s->pid == record->pid && time >= s->placement.since &&
        time <= s->placement.until)
        return s;
    *s = (Sighting){record->pc, record->pid, true, .address = record->pc};
    s->placement =
        tasks_place(&sites->scanner->recording.tasks, record->pid, record->pc, time, false);
    const Mapping *mapping = s->placement.mapping;
    if (!mapping)
        return s;
    s->address = symbols_translate(&sites->symbols, mapping, record->pc);
    s->function = symbol_at(&mapping->object->binary->functions, s->address);
    const ModelMap *map = sites->map;
    s->in_model = map && map->pid == record->pid && map->kernels.count &&
                  map->kernels.items[0].code - mapping->start < mapping->end - mapping->start;
    if (s->in_model && s->function)
        s->sharers = model_map_kernels_at(map, record->pc - (s->address - s->function->start));
    return s;
}

static bool is_admitted(Sites *sites, const Site *site) {
    const char *const *patterns = sites->scanner->options->symbols.items;
    int count = sites->scanner->options->symbols.count;
    bool admitted = !count;
    if (count && site->function)
        admitted = matches_any(patterns, count, site->function->name) ||
                   matches_any(patterns, count, symbol_name(&sites->symbols, site->function));
    for (int i = 0; site->kernels && i < site->kernels->count; i++) {
        const MapKernel *kernel = &sites->map->kernels.items[site->kernels->items[i]];
        admitted |= matches_any(patterns, count, kernel->node);
        LIST_EACH (origin, kernel->origins)
            admitted |= matches_any(patterns, count, *origin);
    }
    return admitted;
}

static Site *find_site(Sites *sites, const Sighting *s, const Choice *kernels) {
    const Object *object = object_of(s);
    struct {
        uint64_t address;
        int object, kernels;
    } key = {s->address, object ? object->number + 2 : 1, kernels ? kernels->serial : -1};
    Site *site = table_get(&sites->by_key, &key, sizeof key);
    bool merged = !site && sites->all.count >= MAX_SITES;
    if (merged) {
        key.address = s->function ? s->function->start : UINT64_MAX;
        key.object = -key.object;
        site = table_get(&sites->by_key, &key, sizeof key);
    }
    if (!site) {
        site = ARENA_NEW(sites->arena, Site, 1);
        const Choice *node = kernels && kernels->count == 1
                                 ? sites->map->kernels.items[kernels->items[0]].leader
                                 : kernels;
        *site = (Site){object, s->function, kernels, node, key.address, s->pc, .merged = merged};
        site->admitted = is_admitted(sites, site);
        table_put(&sites->by_key, &key, sizeof key, site);
        LIST_PUSH(sites->arena, sites->all, site);
    }
    return site;
}

// NULL unless the record's time is on the map's clock, and agrees with its function.
static const MapLaunch *find_launch(const Sites *sites, const Sighting *s, const Record *record) {
    const ModelMap *map = sites->map;
    const PerfEvent *event = sites->scanner->recording.events.items[record->event];
    if (!has_field(&record->fields, FIELD_TIMESTAMP) || record->from_spe != map->in_ticks ||
        (!record->from_spe && !event->monotonic))
        return NULL;
    const MapLaunch *launch = model_map_launch_at(map, record->fields.at[FIELD_TIMESTAMP]);
    if (launch && s->sharers &&
        map->kernels.items[launch->kernel].code != map->kernels.items[s->sharers->items[0]].code)
        return NULL;
    return launch;
}

bool sites_select(Sites *sites, const Record *record, Whereabouts *where) {
    const TraceOptions *options = sites->scanner->options;
    if (!sites->admitted_events[record->event] || !trace_options_admit(options, record))
        return false;
    if (!where && !options->symbols.count)
        return true;
    Sighting *s = sight(sites, record);
    const MapLaunch *launch = s->in_model ? find_launch(sites, s, record) : NULL;
    const Choice *kernels = launch ? sites->map->kernels.items[launch->kernel].alone : s->sharers;
    if (!s->site || s->site->kernels != kernels)
        s->site = find_site(sites, s, kernels);
    if (where) {
        bool has_data = kernels && is_access(record) && has_field(&record->fields, FIELD_ADDRESS);
        where->site = s->site;
        where->tensors =
            has_data ? model_map_tensors_at(sites->map, launch, kernels, record->address) : NULL;
    }
    return s->site->admitted;
}

static int by_place(const void *left, const void *right) {
    const Site *a = *(const Site *const *)left, *b = *(const Site *const *)right;
    return ORDER(a->object ? a->object->number : -1, b->object ? b->object->number : -1,
                 ORDER(a->address, b->address, 0));
}

void sites_find_lines(Sites *sites) {
    SORT(sites->all, by_place);
    LIST_EACH (each, sites->all) {
        Site *site = *each;
        if (site->object && site->admitted && !site->merged)
            site->line = symbols_line(&sites->symbols, site->object->binary, site->address);
    }
    symbols_close_file(&sites->symbols);
}
