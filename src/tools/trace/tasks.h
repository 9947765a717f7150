// The history of a recording's threads and address spaces: who ran where, and what was mapped, at
// any moment. It is told in any order, then sealed, and only then asked.
#ifndef EAVES_TOOLS_TRACE_TASKS_H
#define EAVES_TOOLS_TRACE_TASKS_H

#include "base/table.h"
#include "tools/trace/cursor.h"
#include "tools/trace/record.h"

enum { KERNEL_PID = -1, MAX_BUILD_ID = 20, MAX_MAPPINGS = 1 << 22, MAX_MOMENTS = 1 << 25 };

typedef struct BuildId {
    uint8_t size; // 0 if there is none
    uint8_t bytes[MAX_BUILD_ID];
} BuildId;

// Something that was mapped: a file, or a name such as "[heap]".
typedef struct Object {
    const char *path;
    BuildId build_id;
    int number;
    struct Binary *binary; // its symbols, once they have been sought
} Object;

typedef struct Mapping {
    uint64_t start, end, file_offset, time;
    uint64_t inode; // 0 if it was not recorded
    Object *object;
    int32_t pid;
    bool data, shared;

    // These are the history's own.
    int order, space;
    int first_alike; // the first mapping of the same range
    uint64_t reach;  // the furthest end among this and the earlier ones of the space
} Mapping;

// From `time` on, `key` has `value`.
typedef struct Moment {
    uint64_t time;
    int32_t key, value;
} Moment;

typedef LIST(Moment) Moments;

// Starts as tasks_new gives it.
typedef struct Tasks {
    Arena *arena;
    Moments running;   // a CPU's thread
    Moments processes; // a thread's process
    Moments names;     // a thread's, as an index
    Moments spaces;    // a process's address space begins: as a copy of this process's, or of none
    LIST(const char *) name_list;
    LIST(Mapping) mappings;
    LIST(Object *) objects;
    Table objects_by_key, build_ids, seen;
    int32_t only_pid, only_tid; // -1 if there are several
    bool shares_memory;         // some mapping is MAP_SHARED
    bool overflowed;            // past MAX_MAPPINGS or MAX_MOMENTS
} Tasks;

Tasks tasks_new(Arena *arena);

void tasks_note_thread(Tasks *tasks, int32_t pid, int32_t tid, uint64_t time);
void tasks_note_name(Tasks *tasks, int32_t tid, uint64_t time, Cursor name);
// `parent` is -1 after an exec.
void tasks_note_space(Tasks *tasks, int32_t pid, int32_t parent, uint64_t time);
void tasks_note_running(Tasks *tasks, int32_t cpu, int32_t tid, uint64_t time);
void tasks_note_mapping(Tasks *tasks, Mapping mapping, Cursor path, BuildId build_id);
// For the mappings of that path that have no build id of their own.
void tasks_note_build_id(Tasks *tasks, Cursor path, BuildId build_id);
void tasks_seal(Tasks *tasks);

// These give -1 or NULL where the history does not tell.
int32_t tasks_running(const Tasks *tasks, int32_t cpu, uint64_t time);
int32_t tasks_process(const Tasks *tasks, int32_t tid, uint64_t time);
const char *tasks_name(const Tasks *tasks, int32_t tid);

// An answer, and the times from `since` to `until` inclusive for which it holds.
typedef struct Placement {
    const Mapping *mapping;
    uint64_t since, until;
} Placement;

// Looks among the mappings of code, or of data.
Placement tasks_place(const Tasks *tasks, int32_t pid, uint64_t address, uint64_t time, bool data);

bool is_kernel_image(const Object *object);

#endif
