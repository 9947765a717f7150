// Where the samples fall: by function, line and instruction, by thread, and by node and tensor.
#include "tools/trace/order.h"
#include "tools/trace/study.h"

enum { MAX_THREADS = 1 << 16 }; // later ones count as unknown

// The samples of a thread, or of some tensors.
typedef struct Tally {
    int32_t pid, tid;
    const Choice *tensors;
    Counts counts;
} Tally;

typedef struct Tallies {
    Table by_key;
    LIST(Tally *) all;
} Tallies;

typedef struct Hotspots {
    Tallies threads, tensors;
    Tally *last_thread;
} Hotspots;

void hotspots_begin(Study *study) {
    Hotspots *hotspots = study->hotspots = ARENA_NEW(study->arena, Hotspots, 1);
    hotspots->threads.by_key.arena = hotspots->tensors.by_key.arena = study->arena;
    LIST_EACH (site, study->sites->all)
        (*site)->counts = (Counts){0};
}

static inline void count_record(Counts *counts, const Record *record) {
    uint64_t events = record->fields.at[FIELD_EVENTS];
    counts->samples++;
    counts->operations[record->operation]++;
    counts->l1_misses += (events & EVENT_L1_MISS) != 0;
    counts->llc_misses += (events & EVENT_LLC_MISS) != 0;
    counts->tlb_misses += (events & EVENT_TLB_MISS) != 0;
    counts->mispredictions += (events & EVENT_MISPREDICTED) != 0;
    counts->timed += has_field(&record->fields, FIELD_LATENCY);
    counts->cycles += record->fields.at[FIELD_LATENCY];
}

static void add_counts(Counts *sum, const Counts *counts) {
    sum->samples += counts->samples;
    for (int i = 0; i < OPERATION_COUNT; i++)
        sum->operations[i] += counts->operations[i];
    sum->l1_misses += counts->l1_misses;
    sum->llc_misses += counts->llc_misses;
    sum->tlb_misses += counts->tlb_misses;
    sum->mispredictions += counts->mispredictions;
    sum->timed += counts->timed;
    sum->cycles += counts->cycles;
}

static Tally *find_tally(Tallies *tallies, int32_t pid, int32_t tid, const Choice *tensors) {
    Arena *arena = tallies->by_key.arena;
    int32_t key[] = {pid, tensors ? tensors->serial : tid};
    Tally *tally = table_get(&tallies->by_key, key, sizeof key);
    if (!tally && !tensors && tallies->all.count >= MAX_THREADS && (pid >= 0 || tid >= 0))
        return find_tally(tallies, -1, -1, NULL);
    if (!tally) {
        tally = arena_copy(arena, &(Tally){pid, tid, tensors, {0}}, sizeof *tally);
        table_put(&tallies->by_key, key, sizeof key, tally);
        LIST_PUSH(arena, tallies->all, tally);
    }
    return tally;
}

void hotspots_add(Study *study, const Record *record, Whereabouts where) {
    Hotspots *hotspots = study->hotspots;
    Tally *thread = hotspots->last_thread;
    if (!thread || thread->tid != record->tid || thread->pid != record->pid)
        thread = find_tally(&hotspots->threads, record->pid < 0 ? -1 : record->pid,
                            record->tid < 0 ? -1 : record->tid, NULL);
    hotspots->last_thread = thread;
    count_record(&thread->counts, record);
    count_record(&study->total, record);
    count_record(&where.site->counts, record);
    if (where.tensors)
        count_record(&find_tally(&hotspots->tensors, -1, -1, where.tensors)->counts, record);
}

// Sites that make one row of a list.
typedef struct Group {
    const Site **sites;
    int count;
    uint64_t samples;
} Group;

typedef int Comparison(const void *left, const void *right);

static int by_kernels(const void *left, const void *right) {
    const Site *a = *(const Site *const *)left, *b = *(const Site *const *)right;
    return ORDER(a->kernels ? a->kernels->serial : -1, b->kernels ? b->kernels->serial : -1, 0);
}

static int by_node(const void *left, const void *right) {
    const Site *a = *(const Site *const *)left, *b = *(const Site *const *)right;
    return ORDER(a->node->serial, b->node->serial, 0);
}

static int by_function(const void *left, const void *right) {
    const Site *a = *(const Site *const *)left, *b = *(const Site *const *)right;
    return ORDER(a->object ? a->object->number : -1, b->object ? b->object->number : -1,
                 ORDER(a->function ? a->function->start : UINT64_MAX,
                       b->function ? b->function->start : UINT64_MAX, by_kernels(left, right)));
}

static int by_line(const void *left, const void *right) {
    const Site *a = *(const Site *const *)left, *b = *(const Site *const *)right;
    int order = by_function(left, right);
    return order ? order
                 : ORDER(a->line.number, b->line.number, strcmp(a->line.file, b->line.file));
}

static int by_instruction(const void *left, const void *right) {
    const Site *a = *(const Site *const *)left, *b = *(const Site *const *)right;
    int order = by_function(left, right);
    return order ? order : ORDER(a->address, b->address, 0);
}

static int by_samples(const void *left, const void *right) {
    const Group *a = left, *b = right;
    return ORDER(b->samples, a->samples, ORDER(a->sites, b->sites, 0));
}

static bool belongs(const Site *site, Comparison *compare) {
    return site->counts.samples && (compare != by_line || site->line.file) &&
           (compare != by_instruction || !site->merged) && (compare != by_node || site->kernels);
}

static void add_once(Study *study, Table *seen, json_t *list, const char *name) {
    if (!table_get_string(seen, name))
        doc_append(list, report_string(study->arena, name));
    table_put_string(seen, name, list);
}

// Lists the node's kernels that have samples, and all that was fused into them.
static void describe_node(Study *study, json_t *row, Group group) {
    doc_kernels(study, row, group.sites[0]->node);
    json_object_del(row, "kernel");
    json_t *kernels = doc_array(row, "kernels"), *origins = doc_array(row, "origins");
    Table seen_kernels = {.arena = study->arena}, seen_origins = {.arena = study->arena};
    sort_items(group.sites, group.count, sizeof *group.sites, by_kernels);
    for (int i = 0; i < group.count && group.sites[i]->kernels->count == 1; i++) {
        const MapKernel *kernel =
            &study->sites->map->kernels.items[group.sites[i]->kernels->items[0]];
        add_once(study, &seen_kernels, kernels, kernel->name);
        LIST_EACH (origin, kernel->origins)
            add_once(study, &seen_origins, origins, *origin);
    }
}

static void describe_group(Study *study, json_t *row, Group group, Comparison *compare) {
    const Site *site = group.sites[0];
    if (compare == by_node) {
        describe_node(study, row, group);
    } else {
        doc_site(study, row, site,
                 compare == by_function ? BY_FUNCTION
                 : compare == by_line   ? BY_LINE
                                        : BY_INSTRUCTION);
    }
    Counts sum = {0};
    for (int i = 0; i < group.count; i++)
        add_counts(&sum, &group.sites[i]->counts);
    doc_counts(study, row, &sum);
}

// Lists the largest groups of the sites that `compare` finds equal.
static void report_sites(Study *study, const char *key, Comparison *compare) {
    size_t most = (size_t)study->sites->all.count;
    const Site **sites = arena_alloc_block(study->arena, most * sizeof *sites);
    Group *groups = arena_alloc_block(study->arena, most * sizeof *groups);
    int site_count = 0, group_count = 0;
    LIST_EACH (site, study->sites->all)
        if (belongs(*site, compare))
            sites[site_count++] = *site;
    sort_items(sites, site_count, sizeof *sites, compare);
    for (int i = 0; i < site_count; i++) {
        if (i == 0 || compare(&sites[i - 1], &sites[i]))
            groups[group_count++].sites = &sites[i];
        groups[group_count - 1].count++;
        groups[group_count - 1].samples += sites[i]->counts.samples;
    }
    sort_items(groups, group_count, sizeof *groups, by_samples);
    json_t *rows = doc_array(study->document, key);
    for (int i = 0; i < group_count && i < study->top; i++)
        describe_group(study, doc_append(rows, json_object()), groups[i], compare);
    arena_release_block(study->arena, sites);
    arena_release_block(study->arena, groups);
}

static int by_tally(const void *left, const void *right) {
    const Tally *a = *(const Tally *const *)left, *b = *(const Tally *const *)right;
    return ORDER(b->counts.samples, a->counts.samples,
                 a->tensors ? ORDER(a->tensors->serial, b->tensors->serial, 0)
                            : ORDER(a->tid, b->tid, ORDER(a->pid, b->pid, 0)));
}

static void report_tallies(Study *study, const char *key, Tallies *tallies) {
    SORT(tallies->all, by_tally);
    json_t *rows = doc_array(study->document, key);
    for (int i = 0; i < tallies->all.count && i < study->top; i++) {
        const Tally *tally = tallies->all.items[i];
        json_t *row = doc_append(rows, json_object());
        if (tally->tensors)
            doc_tensors(study, row, tally->tensors);
        else
            doc_thread(study, row, tally->pid, tally->tid);
        doc_counts(study, row, &tally->counts);
    }
}

void hotspots_report(Study *study) {
    report_sites(study, "hotspots", by_function);
    report_sites(study, "lines", by_line);
    report_sites(study, "instructions", by_instruction);
    report_tallies(study, "threads", &study->hotspots->threads);
    report_sites(study, "nodes", by_node);
    report_tallies(study, "tensors", &study->hotspots->tensors);
}
