// Kernels are compiled with -fsanitize=thread and parts of -fsanitize=undefined, and the functions
// that the compiler calls for those are here.
//
// Each byte has the stamp of its last writer. Every thread gets a new stamp after every barrier, in
// rising order, so a comparison tells whether a write is ordered before an access. That finds a
// read or a write that races with an earlier write. A write that races with an earlier read is the
// same thing when the threads run in the other order, which they do every other time.
#include "machine.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define HOOK __attribute__((visibility("default")))
#define IN_FLIGHT UINT32_MAX // the stamp of where an asynchronous copy will land

enum { ROW_BYTES = 16, MAX_COPIES = 256 };

typedef struct Copy {
    char *to;
    const char *from; // NULL for zeros
    unsigned group;
} Copy;

typedef struct Copies {
    unsigned count, groups;
    Copy pending[MAX_COPIES];
} Copies;

static Grid grid;
static char *shared;
static uint32_t shared_writers[SIM_SHARED_BYTES];
static uint32_t grid_start, block_start, interval_start = 1, own; // stamps
static Copies copies[MAX_THREADS];

void access_start_grid(const Grid *next) {
    grid = *next;
    shared = grid.code->shared;
    interval_start += MAX_THREADS;
    if (interval_start > UINT32_MAX / 2) {
        madvise(memory.writers, ARENA_BYTES * sizeof *memory.writers, MADV_DONTNEED);
        interval_start = 1;
    }
    grid_start = interval_start;
    memset(shared_writers, 0, grid.shared_size * sizeof *shared_writers);
    for (unsigned i = 0; i < grid.threads; i++)
        copies[i].count = 0;
}

void access_pass_barrier(void) {
    interval_start += grid.threads;
}

void access_start_block(void) {
    access_pass_barrier();
    block_start = interval_start;
    memset(shared, POISON, grid.shared_size);
}

void access_switch_to(unsigned thread) {
    own = interval_start + thread;
}

__attribute__((noinline, noreturn)) static void fail_race(const uint32_t *writers, size_t offset,
                                                          bool writes, const char *space) {
    const char *verb = writes ? "writes" : "reads";
    if (*writers == IN_FLIGHT)
        kernel_fail("%s byte %zu of %s, where a copy may not have landed", verb, offset, space);
    if (*writers < block_start)
        kernel_fail("race: %s byte %zu of %s, which another block writes", verb, offset, space);
    kernel_fail("race: %s byte %zu of %s, which thread %u writes, with no barrier between", verb,
                offset, space, *writers - interval_start);
}

// Other blocks' stamps are the `others` from `grid_start` on.
static inline bool races(uint32_t writer, uint32_t others) {
    return ((writer >= interval_start) & (writer != own)) | (writer - grid_start < others);
}

__attribute__((always_inline)) static inline void check_order(uint32_t *writers, size_t size,
                                                              bool writes, uint32_t others,
                                                              size_t offset, const char *space) {
    uint32_t any = 0;
    for (size_t i = 0; i < size; i++)
        any |= races(writers[i], others);
    if (any) {
        for (; !races(*writers, others); writers++)
            offset++;
        fail_race(writers, offset, writes, space);
    }
    uint32_t stamp = own;
    for (size_t i = 0; writes && i < size; i++)
        writers[i] = stamp;
}

__attribute__((noinline)) static void check_elsewhere(const void *at, size_t size, bool writes) {
    uintptr_t address = (uintptr_t)at;
    if (on_own_stack(at)) {
        group_note_local(at, size);
        return;
    }
    if (!writes && address >= grid.code->constants && address < grid.code->constants_end)
        return;
    const char *verb = writes ? "writes" : "reads";
    intptr_t offset = (intptr_t)(address - (uintptr_t)shared);
    if (offset > -SIM_SHARED_BYTES && offset < 2 * SIM_SHARED_BYTES)
        kernel_fail("%s %zu bytes at %td in shared memory of %u bytes", verb, size, offset,
                    grid.shared_size);
    size_t in_arena = address - (uintptr_t)memory.arena;
    Page page = in_arena < ARENA_BYTES ? memory.pages[in_arena / PAGE_BYTES] : (Page){0};
    if (page.end)
        kernel_fail("%s %zu bytes at %zu in an allocation of %zu bytes", verb, size,
                    in_arena - page.start, page.end - page.start);
    kernel_fail("%s %zu bytes at %p, which is not device memory", verb, size, at);
}

static inline bool in_shared(const void *at, size_t size) {
    size_t offset = (uintptr_t)at - (uintptr_t)shared;
    return offset < grid.shared_size && offset + size <= grid.shared_size;
}

static inline bool in_global(const void *at, size_t size) {
    size_t offset = (uintptr_t)at - (uintptr_t)memory.arena;
    return offset < ARENA_BYTES && offset + size <= memory.pages[offset / PAGE_BYTES].end;
}

__attribute__((always_inline)) static inline void check(const void *at, size_t size, bool writes) {
    if (in_shared(at, size)) {
        size_t offset = (const char *)at - shared;
        check_order(&shared_writers[offset], size, writes, 0, offset, "shared memory");
        if (writes)
            group_note_shared_write(offset, size);
    } else if (in_global(at, size)) {
        size_t offset = (const char *)at - memory.arena;
        check_order(&memory.writers[offset], size, writes, block_start - grid_start,
                    offset - memory.pages[offset / PAGE_BYTES].start, "an allocation");
    } else {
        check_elsewhere(at, size, writes);
    }
}

static void check_row(const void *at, bool wants_shared, bool writes) {
    if ((uintptr_t)at % ROW_BYTES)
        kernel_fail("misaligned: a row of %d bytes at %p", ROW_BYTES, at);
    check(at, ROW_BYTES, writes);
    if (!(wants_shared ? in_shared : in_global)(at, ROW_BYTES))
        kernel_fail("%p is not in %s memory", at, wants_shared ? "shared" : "global");
}

void access_check_shared_row(const void *row) {
    check_row(row, true, false);
}

bool access_block_wrote(size_t shared_offset) {
    return shared_writers[shared_offset] >= block_start;
}

int sim_exchange(int *at, int value) {
    if (!in_global(at, sizeof *at) || (uintptr_t)at % sizeof *at)
        kernel_fail("an atomic exchange at %p, which is misaligned or not device memory", at);
    int old = *at;
    *at = value;
    return old;
}

void sim_copy(void *to, const void *from, unsigned long size) {
    check(from, size, false);
    check(to, size, true);
    memcpy(to, from, size);
}

static void stamp_row(const char *row, uint32_t stamp) {
    for (int i = 0; i < ROW_BYTES; i++)
        shared_writers[row - shared + i] = stamp;
}

void sim_copy_async(void *to, const void *from, int exists) {
    Copies *mine = &copies[sim_thread_index()];
    if (mine->count == MAX_COPIES)
        kernel_fail("more than %d copies are pending", MAX_COPIES);
    if (exists)
        check_row(from, false, false);
    check_row(to, true, true);
    memset(to, POISON, ROW_BYTES);
    stamp_row(to, IN_FLIGHT);
    mine->pending[mine->count++] = (Copy){to, exists ? from : NULL, mine->groups};
}

void sim_copy_commit(void) {
    copies[sim_thread_index()].groups++;
}

void sim_copy_wait(int groups_left) {
    Copies *mine = &copies[sim_thread_index()];
    unsigned landed = 0;
    for (; landed < mine->count; landed++) {
        Copy copy = mine->pending[landed];
        if (mine->groups - copy.group <= (unsigned)groups_left)
            break;
        if (copy.from)
            memcpy(copy.to, copy.from, ROW_BYTES);
        else
            memset(copy.to, 0, ROW_BYTES);
        stamp_row(copy.to, own);
        group_note_shared_write(copy.to - shared, ROW_BYTES);
    }
    mine->count -= landed;
    memmove(mine->pending, mine->pending + landed, mine->count * sizeof(Copy));
}

void access_end_thread(void) {
    if (copies[sim_thread_index()].count) {
        sim_copy_commit();
        sim_copy_wait(0);
    }
}

// NOLINTBEGIN(bugprone-reserved-identifier): the compiler chooses these names

HOOK void __tsan_init(void) {}

#define ACCESS_HOOKS(name, writes)                                 \
    HOOK void __tsan_##name##1(const void *at) {                   \
        check(at, 1, writes);                                      \
    }                                                              \
    HOOK void __tsan_##name##2(const void *at) {                   \
        check(at, 2, writes);                                      \
    }                                                              \
    HOOK void __tsan_##name##4(const void *at) {                   \
        check(at, 4, writes);                                      \
    }                                                              \
    HOOK void __tsan_##name##8(const void *at) {                   \
        check(at, 8, writes);                                      \
    }                                                              \
    HOOK void __tsan_##name##16(const void *at) {                  \
        check(at, 16, writes);                                     \
    }                                                              \
    HOOK void __tsan_##name##_range(const void *at, size_t size) { \
        check(at, size, writes);                                   \
    }
ACCESS_HOOKS(read, false)
ACCESS_HOOKS(write, true)

typedef struct SourcePlace {
    const char *file;
    unsigned line, column;
} SourcePlace;

#define UNDEFINED_HOOK(name, words)                                                  \
    HOOK void __ubsan_handle_##name##_abort(const SourcePlace *place) {              \
        kernel_fail("%s:%u:%u: %s", place->file, place->line, place->column, words); \
    }
UNDEFINED_HOOK(type_mismatch_v1, "misaligned access")
UNDEFINED_HOOK(out_of_bounds, "an index outside its array")
UNDEFINED_HOOK(add_overflow, "signed overflow")
UNDEFINED_HOOK(sub_overflow, "signed overflow")
UNDEFINED_HOOK(mul_overflow, "signed overflow")
UNDEFINED_HOOK(negate_overflow, "signed overflow")
UNDEFINED_HOOK(divrem_overflow, "an integer division by zero, or one that overflows")
UNDEFINED_HOOK(shift_out_of_bounds, "a shift out of range")
UNDEFINED_HOOK(float_cast_overflow, "a float that its integer type cannot hold")

// NOLINTEND(bugprone-reserved-identifier)
