// Judges each suspect line: whether threads contend for it, and whether for the same bytes.
#include "tools/trace/order.h"
#include "tools/trace/sharing.h"

enum { LISTED_ACCESSES = 64 }; // of one line

// What one thread did to a line, or to some of its bytes.
typedef struct Party {
    int64_t actor;
    int offset;
    const Touch *touch; // one of them
    Accesses accesses;
    uint64_t first_time, last_time;
} Party;

typedef LIST(Party) Parties;

typedef struct Verdict {
    const Line *line;
    Parties threads, users; // the latter are by offset too
    uint64_t weight, true_weight;
} Verdict;

static uint64_t samples_of(const Accesses *accesses) {
    return accesses->loads + accesses->stores;
}

static int by_actor(const void *left, const void *right) {
    const Touch *a = *(const Touch *const *)left, *b = *(const Touch *const *)right;
    return ORDER(actor_of(a->tid, a->cpu), actor_of(b->tid, b->cpu), 0);
}

static int by_offset(const void *left, const void *right) {
    const Touch *a = *(const Touch *const *)left, *b = *(const Touch *const *)right;
    return ORDER(a->offset, b->offset, by_actor(left, right));
}

static int serial_of(const Choice *choice) {
    return choice ? choice->serial : -1;
}

// Equal where touches differ only in their CPU.
static int by_instruction(const void *left, const void *right) {
    const Touch *a = *(const Touch *const *)left, *b = *(const Touch *const *)right;
    int order = by_offset(left, right);
    int by_model = ORDER(serial_of(a->where.site->kernels), serial_of(b->where.site->kernels),
                         ORDER(serial_of(a->where.tensors), serial_of(b->where.tensors), 0));
    return order ? order : ORDER(a->pc, b->pc, by_model);
}

// Sorts the line's touches, and sums the runs of equal ones.
static Parties gather(Arena *arena, const Line *line, int (*compare)(const void *, const void *)) {
    Parties parties = {0};
    SORT(line->touches, compare);
    LIST_EACH (each, line->touches) {
        const Touch *t = *each;
        if (each == line->touches.items || compare(each - 1, each))
            LIST_PUSH(arena, parties,
                      (Party){actor_of(t->tid, t->cpu), t->offset, t, .first_time = NO_TIME});
        Party *party = &parties.items[parties.count - 1];
        add_accesses(&party->accesses, &t->accesses);
        party->first_time = t->first_time < party->first_time ? t->first_time : party->first_time;
        party->last_time = t->last_time > party->last_time ? t->last_time : party->last_time;
    }
    return parties;
}

// Whether a thread wrote to the line in the same stretch of time as another used it. One sample
// each shows nothing: the line may just have changed hands.
static bool has_concurrent_writer(const Parties *threads) {
    LIST_EACH (writer, *threads) {
        if (!writer->accesses.stores || samples_of(&writer->accesses) < 2)
            continue;
        LIST_EACH (other, *threads)
            if (other != writer && samples_of(&other->accesses) >= 2 &&
                other->first_time <= writer->last_time && writer->first_time <= other->last_time)
                return true;
    }
    return false;
}

// Whether another thread uses the same bytes, and one of the two writes them. If no store to the
// line was sampled, any access may be to what is written.
static bool shares_bytes(const Study *study, const Verdict *verdict, const Party *party) {
    int size = study->options->access_size ? (int)study->options->access_size : 1;
    LIST_EACH (other, verdict->users)
        if (other->actor != party->actor && abs(other->offset - party->offset) < size &&
            (other->accesses.stores || party->accesses.stores || !verdict->line->accesses.stores))
            return true;
    return false;
}

// Contention shows in the loads that another core served, where there are any.
static void weigh(const Study *study, Verdict *verdict) {
    LIST_EACH (user, verdict->users) {
        uint64_t weight = verdict->line->accesses.peer_loads ? user->accesses.peer_loads
                                                             : samples_of(&user->accesses);
        verdict->weight += weight;
        verdict->true_weight += weight && shares_bytes(study, verdict, user) ? weight : 0;
    }
}

static void describe_accesses(json_t *row, const Accesses *accesses) {
    doc_count(row, "loads", accesses->loads);
    doc_count(row, "stores", accesses->stores);
    doc_count(row, "peer_loads", accesses->peer_loads);
    doc_count(row, "remote_peer_loads", accesses->remote_peer_loads);
    doc_put(row, "mean_latency",
            report_number((double)accesses->load_cycles / (double)accesses->timed_loads));
}

// Keeps the array ascending, with no number twice and none that is not known.
static void add_to_set(json_t *set, int64_t number) {
    size_t at = json_array_size(set);
    while (at && json_integer_value(json_array_get(set, at - 1)) > number)
        at--;
    if (number >= 0 && (!at || json_integer_value(json_array_get(set, at - 1)) != number))
        json_array_insert_new(set, at, json_integer(number));
}

// The CPUs and nodes of the line's touches that are like `like`, or of all.
static void describe_places(Study *study, json_t *row, const Line *line, const Touch *like) {
    json_t *cpus = doc_array(row, "cpus"), *nodes = doc_array(row, "numa_nodes");
    LIST_EACH (touch, line->touches) {
        if (like && by_instruction(touch, &like))
            continue;
        add_to_set(cpus, (*touch)->cpu);
        add_to_set(nodes, recording_cpu_node(&study->scanner->recording, (*touch)->cpu));
    }
}

// A global that lies in the same file as the instruction.
static const char *variable_of(Study *study, const Touch *touch) {
    const Site *site = touch->where.site;
    if (!site->object || site->merged)
        return NULL;
    uint64_t address = touch->address - (touch->pc - site->address);
    return symbol_name(&study->sites->symbols,
                       symbol_at(&site->object->binary->variables, address));
}

static int by_contention(const Accesses *a, const Accesses *b, int tie) {
    return ORDER(b->peer_loads, a->peer_loads, ORDER(samples_of(b), samples_of(a), tie));
}

static int by_party_contention(const void *left, const void *right) {
    const Party *a = left, *b = right;
    return by_contention(&a->accesses, &b->accesses, by_instruction(&a->touch, &b->touch));
}

static int by_party_place(const void *left, const void *right) {
    return by_instruction(&((const Party *)left)->touch, &((const Party *)right)->touch);
}

static void describe_touches(Study *study, json_t *row, const Line *line, int most) {
    Parties parties = gather(study->arena, line, by_instruction);
    SORT(parties, by_party_contention);
    doc_count(row, "unlisted_accesses",
              parties.count > most ? (uint64_t)(parties.count - most) : 0);
    parties.count = parties.count < most ? parties.count : most;
    SORT(parties, by_party_place);
    json_t *list = doc_array(row, "accesses");
    LIST_EACH (party, parties) {
        const Touch *touch = party->touch;
        json_t *item = doc_append(list, json_object());
        doc_count(item, "offset", (uint64_t)touch->offset);
        doc_put(item, "variable", report_string(study->arena, variable_of(study, touch)));
        doc_tensors(study, item, touch->where.tensors);
        doc_thread(study, item, touch->pid, touch->tid);
        doc_site(study, item, touch->where.site, BY_INSTRUCTION);
        doc_address(item, "pc", touch->pc);
        describe_accesses(item, &party->accesses);
        describe_places(study, item, line, touch);
    }
}

static void describe_line(Study *study, json_t *row, const Verdict *verdict, int most) {
    const Line *line = verdict->line;
    const Touch *some = verdict->threads.items[0].touch;
    doc_address(row, "address", some->address - (uint64_t)some->offset);
    doc_put(
        row, "kind",
        json_string(2 * verdict->true_weight > verdict->weight ? "true_sharing" : "false_sharing"));
    doc_put(row, "true_share",
            report_number((double)verdict->true_weight / (double)verdict->weight));
    doc_put(row, "evidence",
            json_string(line->accesses.peer_loads ? "peer_loads" : "concurrent_writes"));
    describe_accesses(row, &line->accesses);
    json_t *offsets = doc_array(row, "offsets"), *threads = doc_array(row, "threads");
    LIST_EACH (user, verdict->users)
        add_to_set(offsets, user->offset);
    LIST_EACH (thread, verdict->threads)
        add_to_set(threads, thread->touch->tid);
    describe_places(study, row, line, NULL);
    doc_put(row, "physical_address", json_null());
    if (line->physical)
        doc_address(row, "physical_address", line->physical);
    doc_id(row, "memory_node",
           line->physical ? recording_memory_node(&study->scanner->recording, line->physical) : -1);
    describe_touches(study, row, line, most);
}

static int by_line_contention(const void *left, const void *right) {
    const Line *a = ((const Verdict *)left)->line, *b = ((const Verdict *)right)->line;
    return by_contention(&a->accesses, &b->accesses, ORDER(a->number, b->number, 0));
}

// Whether the lack of a store in the records shows nothing about the program.
static bool is_blind_to_stores(const Study *study) {
    const uint64_t branches = BIT(32), loads = BIT(33), stores = BIT(34);
    const PerfEvent *spe = study->scanner->spe_event;
    return !study->sharing->saw_store &&
           (!spe || (spe->config & (branches | loads) && !(spe->config & stores)) ||
            hardware_filters_samples(study->scanner) || study->options->latencies.count);
}

void sharing_report(Study *study) {
    enum { DETAILED_LINES = 100, FEW_ACCESSES = 8 };
    const Sharing *sharing = study->sharing;
    bool blind = is_blind_to_stores(study), guessed = false;
    LIST(Verdict) verdicts = {0};
    uint64_t read_only = 0, one_sided = 0;
    LIST_EACH (each, sharing->lines) {
        const Line *line = *each;
        Verdict verdict = {line, .threads = gather(study->arena, line, by_actor)};
        bool written = line->accesses.stores || line->modified;
        if (!line->accesses.peer_loads) {
            if (line->has_sources || !has_concurrent_writer(&verdict.threads))
                continue;
        } else if (verdict.threads.count < 2) {
            one_sided++;
            continue;
        } else if (!written && !blind) {
            read_only++;
            continue;
        }
        guessed |= !written;
        LIST_PUSH(study->arena, verdicts, verdict);
    }
    SORT(verdicts, by_line_contention);

    json_t *rows = doc_array(study->document, "shared_lines");
    for (int i = 0; i < verdicts.count && i < study->top; i++) {
        Verdict *verdict = &verdicts.items[i];
        verdict->users = gather(study->arena, verdict->line, by_offset);
        weigh(study, verdict);
        describe_line(study, doc_append(rows, json_object()), verdict,
                      i < DETAILED_LINES ? LISTED_ACCESSES : FEW_ACCESSES);
    }
    json_t *summary = doc_object(study->document, "sharing");
    doc_count(summary, "line_size", (uint64_t)study->line_size);
    doc_count(summary, "contended_lines", (uint64_t)verdicts.count);
    doc_count(summary, "read_only_lines", read_only);
    doc_count(summary, "one_sided_lines", one_sided);
    doc_put(summary, "complete", json_boolean(!sharing->crowded));
    if (guessed)
        study_warn(study, "no stores were sampled, so a line that is listed as shared may "
                          "only be read; record stores too");
    if (sharing->crowded)
        study_warn(study,
                   "more lines pass between cores than can be followed (%d, with %d kinds of "
                   "access in all); the busiest are listed, and a filter would show others",
                   MAX_SUSPECTS, MAX_TOUCHES);
}
