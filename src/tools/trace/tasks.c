#include "tools/trace/tasks.h"

#include <limits.h>
#include <stdlib.h>

#include "tools/trace/order.h"

enum { NO_PARENT = -1, MAX_ANCESTORS = 64, LONGEST_NAME = 64 };

static const char kernel_path[] = "[kernel.kallsyms]";

Tasks tasks_new(Arena *arena) {
    return (Tasks){.arena = arena,
                   .objects_by_key = {.arena = arena},
                   .build_ids = {.arena = arena},
                   .seen = {.arena = arena}};
}

// Like arena_grow, but gives the old items' memory back: these lists can have millions.
static void *grow(Arena *arena, void *items, int count, int *capacity, size_t item_size) {
    if (count < *capacity)
        return items;
    *capacity = count ? count * 2 : 64;
    void *grown = arena_alloc_block(arena, (size_t)*capacity * item_size);
    if (count) {
        memcpy(grown, items, (size_t)count * item_size);
        arena_release_block(arena, items);
    }
    return grown;
}

static void note(Tasks *tasks, Moments *list, int32_t key, int32_t value, uint64_t time) {
    tasks->overflowed |= list->count == MAX_MOMENTS;
    if (tasks->overflowed)
        return;
    list->items = grow(tasks->arena, list->items, list->count, &list->capacity, sizeof(Moment));
    list->items[list->count++] = (Moment){time, key, value};
}

// Whether the pair is new.
static bool first_sight(Tasks *tasks, int32_t pid, int32_t tid) {
    int32_t key[] = {pid, tid};
    if (table_get(&tasks->seen, key, sizeof key))
        return false;
    table_put(&tasks->seen, key, sizeof key, tasks->arena);
    return true;
}

void tasks_note_thread(Tasks *tasks, int32_t pid, int32_t tid, uint64_t time) {
    if (pid >= 0 && tid >= 0 && first_sight(tasks, pid, tid))
        note(tasks, &tasks->processes, tid, pid, time);
}

void tasks_note_name(Tasks *tasks, int32_t tid, uint64_t time, Cursor name) {
    name.left = name.left < LONGEST_NAME ? name.left : LONGEST_NAME;
    note(tasks, &tasks->names, tid, tasks->name_list.count, time);
    LIST_PUSH(tasks->arena, tasks->name_list, copy_text_at(name, tasks->arena));
}

void tasks_note_space(Tasks *tasks, int32_t pid, int32_t parent, uint64_t time) {
    note(tasks, &tasks->spaces, pid, parent, time);
}

void tasks_note_running(Tasks *tasks, int32_t cpu, int32_t tid, uint64_t time) {
    note(tasks, &tasks->running, cpu, tid, time);
}

static Object *find_object(Tasks *tasks, Cursor path, BuildId build_id) {
    char key[sizeof build_id + PATH_MAX];
    path.left = path.left < PATH_MAX ? path.left : PATH_MAX;
    size_t length = text_length_at(path);
    memcpy(key, &build_id, sizeof build_id);
    memcpy(key + sizeof build_id, path.at, length);
    Object *object = table_get(&tasks->objects_by_key, key, sizeof build_id + length);
    if (!object) {
        object = ARENA_NEW(tasks->arena, Object, 1);
        *object = (Object){copy_text_at(path, tasks->arena), build_id, tasks->objects.count, NULL};
        LIST_PUSH(tasks->arena, tasks->objects, object);
        table_put(&tasks->objects_by_key, key, sizeof build_id + length, object);
    }
    return object;
}

void tasks_note_mapping(Tasks *tasks, Mapping mapping, Cursor path, BuildId build_id) {
    tasks->overflowed |= tasks->mappings.count == MAX_MAPPINGS;
    if (tasks->overflowed)
        return;
    if (first_sight(tasks, mapping.pid, -1))
        tasks_note_space(tasks, mapping.pid, NO_PARENT, 0);
    mapping.object = find_object(tasks, path, build_id);
    mapping.order = tasks->mappings.count;
    tasks->shares_memory |= mapping.shared;
    tasks->mappings.items = grow(tasks->arena, tasks->mappings.items, tasks->mappings.count,
                                 &tasks->mappings.capacity, sizeof mapping);
    tasks->mappings.items[tasks->mappings.count++] = mapping;
}

void tasks_note_build_id(Tasks *tasks, Cursor path, BuildId build_id) {
    table_put(&tasks->build_ids, path.at, text_length_at(path),
              arena_copy(tasks->arena, &build_id, sizeof build_id));
}

bool is_kernel_image(const Object *object) {
    return strncmp(object->path, kernel_path, strlen(kernel_path)) == 0;
}

static int by_key_and_time(const void *left, const void *right) {
    const Moment *a = left, *b = right;
    return ORDER(a->key, b->key, ORDER(a->time, b->time, ORDER(a->value, b->value, 0)));
}

static int by_place_and_time(const void *left, const void *right) {
    const Mapping *a = left, *b = right;
    int by_time = ORDER(a->time, b->time, ORDER(a->order, b->order, 0));
    return ORDER(a->space, b->space, ORDER(a->start, b->start, ORDER(a->end, b->end, by_time)));
}

// The key's last moment that is not after `time`; or else its first; or else -1.
static int find(const Moments *list, int32_t key, uint64_t time) {
    int low = 0, high = list->count;
    while (low < high) {
        int middle = (low + high) / 2;
        const Moment *moment = &list->items[middle];
        if (moment->key < key || (moment->key == key && moment->time <= time))
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 && list->items[low - 1].key == key         ? low - 1
           : low < list->count && list->items[low].key == key ? low
                                                              : -1;
}

static void index_mappings(Tasks *tasks) {
    LIST_EACH (mapping, tasks->mappings)
        mapping->space = 2 * find(&tasks->spaces, mapping->pid, mapping->time) + mapping->data;
    SORT(tasks->mappings, by_place_and_time);
    for (int i = 0; i < tasks->mappings.count; i++) {
        Mapping *m = &tasks->mappings.items[i];
        const Mapping *last = i && m[-1].space == m->space ? m - 1 : NULL;
        m->reach = last && last->reach > m->end ? last->reach : m->end;
        m->first_alike =
            last && last->start == m->start && last->end == m->end ? last->first_alike : i;
    }
}

void tasks_seal(Tasks *tasks) {
    SORT(tasks->running, by_key_and_time);
    SORT(tasks->processes, by_key_and_time);
    SORT(tasks->names, by_key_and_time);
    SORT(tasks->spaces, by_key_and_time);
    index_mappings(tasks);
    LIST_EACH (object, tasks->objects) {
        const BuildId *listed = table_get_string(
            &tasks->build_ids, is_kernel_image(*object) ? kernel_path : (*object)->path);
        if (listed && !(*object)->build_id.size)
            (*object)->build_id = *listed;
    }
    tasks->only_tid = tasks->processes.count == 1 ? tasks->processes.items[0].key : -1;
    tasks->only_pid = tasks->processes.count ? tasks->processes.items[0].value : -1;
    LIST_EACH (thread, tasks->processes)
        tasks->only_pid = thread->value == tasks->only_pid ? tasks->only_pid : -1;
}

int32_t tasks_running(const Tasks *tasks, int32_t cpu, uint64_t time) {
    int i = find(&tasks->running, cpu, time);
    return i >= 0 && tasks->running.items[i].time <= time ? tasks->running.items[i].value : -1;
}

int32_t tasks_process(const Tasks *tasks, int32_t tid, uint64_t time) {
    int i = find(&tasks->processes, tid, time);
    return i >= 0 ? tasks->processes.items[i].value : -1;
}

const char *tasks_name(const Tasks *tasks, int32_t tid) {
    int i = find(&tasks->names, tid, NO_TIME);
    if (i < 0) // a thread that was never named has its process's name
        i = find(&tasks->names, tasks_process(tasks, tid, NO_TIME), NO_TIME);
    return i >= 0 ? tasks->name_list.items[tasks->names.items[i].value] : NULL;
}

// Something changed at `change`, so an answer for `time` holds only on that side of it.
static void narrow(Placement *placement, uint64_t time, uint64_t change) {
    if (change <= time && change > placement->since)
        placement->since = change;
    if (change > time && change - 1 < placement->until)
        placement->until = change - 1;
}

// Among mappings `first` to `last`, of one range, the first that is later than `time`.
static int first_after(const Mapping *all, int first, int last, uint64_t time) {
    for (int high = last + 1; first < high;) {
        int middle = (first + high) / 2;
        if (all[middle].time <= time)
            first = middle + 1;
        else
            high = middle;
    }
    return first;
}

// Finds the latest mapping over the address that is not after `time`.
static void place_in(const Tasks *tasks, int space, uint64_t address, uint64_t time,
                     Placement *placement) {
    const Mapping *all = tasks->mappings.items;
    int low = 0, high = tasks->mappings.count;
    while (low < high) {
        int middle = (low + high) / 2;
        if (all[middle].space < space ||
            (all[middle].space == space && all[middle].start <= address))
            low = middle + 1;
        else
            high = middle;
    }
    for (int i = low - 1; i >= 0 && all[i].space == space && all[i].reach > address;
         i = all[i].first_alike - 1) {
        if (all[i].end <= address)
            continue;
        int next = first_after(all, all[i].first_alike, i, time);
        if (next <= i)
            narrow(placement, time, all[next].time);
        if (next == all[i].first_alike)
            continue;
        const Mapping *m = &all[next - 1], *best = placement->mapping;
        narrow(placement, time, m->time);
        if (!best || ORDER(m->time, best->time, ORDER(m->order, best->order, 0)) > 0)
            placement->mapping = m;
    }
}

Placement tasks_place(const Tasks *tasks, int32_t pid, uint64_t address, uint64_t time, bool data) {
    Placement placement = {NULL, 0, NO_TIME};
    pid = address >> 63 ? KERNEL_PID : pid;
    int space = find(&tasks->spaces, pid, time);
    if (space < 0)
        return placement;
    const Moment *birth = &tasks->spaces.items[space];
    narrow(&placement, time, birth->time);
    if (space + 1 < tasks->spaces.count && birth[1].key == pid)
        narrow(&placement, time, birth[1].time);
    place_in(tasks, 2 * space + data, address, time, &placement);
    // A forked process has what its parent had at that moment.
    for (int i = 0; i < MAX_ANCESTORS && !placement.mapping && birth->value != NO_PARENT; i++) {
        space = find(&tasks->spaces, birth->value, birth->time);
        if (space < 0)
            break;
        Placement inherited = {0};
        place_in(tasks, 2 * space + data, address, birth->time, &inherited);
        placement.mapping = inherited.mapping;
        birth = &tasks->spaces.items[space];
    }
    return placement;
}
