// The simulated GPU itself, beneath its driver: memory, and threads that run kernels in it.
// There is one in a process. The driver's lock guards all of it.
#ifndef EAVES_TESTS_GPU_MACHINE_H
#define EAVES_TESTS_GPU_MACHINE_H

#include "kernel_abi.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { WARP = 32, MAX_THREADS = 1024, POISON = 0xff };

// ---- memory.c

// A device address is a host address with this bit set, so the host cannot use it.
#define DEVICE_BIT ((uint64_t)1 << 54)

typedef struct Allocation {
    uint64_t address;
    size_t size;
    int device;
} Allocation;

uint64_t memory_allocate(size_t size, int device); // poisoned; 0 if there is no room
void memory_free(Allocation allocation);
Allocation memory_find(uint64_t address); // the one that holds `address`; else its size is 0

static inline void *memory_at(uint64_t address) {
    return (void *)(uintptr_t)(address & ~DEVICE_BIT); // NOLINT(performance-no-int-to-ptr)
}

// ---- threads.c

typedef struct Code {
    const char *name;
    const SimEntry *entry;
    char *shared;
    uintptr_t constants, constants_end;
} Code;

typedef struct Grid {
    const Code *code;
    unsigned blocks, threads, shared_size;
    const unsigned long long *parameters;
} Grid;

// Returns false, with a message, if the kernel did what it may not.
bool grid_run(const Grid *grid, bool backwards, char *message, size_t message_size);

// From inside a kernel: ends the grid.
__attribute__((noreturn, format(printf, 1, 2))) void kernel_fail(const char *format, ...);
bool on_own_stack(const void *address);

// ---- access.c: every load and store of a kernel is checked

void access_start_grid(const Grid *grid);
void access_start_block(void);
void access_pass_barrier(void);
void access_switch_to(unsigned thread);
void access_end_thread(void);
void access_check_shared_row(const void *row); // 16 bytes, as ldmatrix reads them
bool access_block_wrote(size_t shared_offset);

// memory.c's, for access.c to read quickly.
#define ARENA_BYTES ((size_t)16 << 30)
enum { PAGE_BYTES = 64 << 10 };
typedef struct Page {
    size_t start, end; // of the allocation, as offsets in the arena; 0 if the page is free
    int device;
} Page;
typedef struct Memory {
    char *arena;
    uint32_t *writers; // for each byte of the arena
    Page pages[ARENA_BYTES / PAGE_BYTES];
} Memory;
extern Memory memory;

// ---- warp.c

void warp_execute(SimWarpOp op, SimLane *const lanes[WARP]);
float fragment_element(SimWarpOp type, const unsigned *registers, int i);
float truncate_sum(double sum);

// ---- group.c

void group_start_block(const Grid *grid);
int group_pass_barrier(void); // -1, or a thread that has not done what its warpgroup has
void group_end_thread(void);
void group_note_shared_write(size_t offset, size_t size);
void group_note_local(const void *at, size_t size);

#endif
