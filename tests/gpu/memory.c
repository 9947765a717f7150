#include "machine.h"

#include <string.h>
#include <sys/mman.h>

enum { PAGE_COUNT = ARENA_BYTES / PAGE_BYTES };

Memory memory;

static void *reserve(size_t size) {
    void *at = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                    -1, 0);
    return at == MAP_FAILED ? NULL : at;
}

static size_t pages_for(size_t size) {
    return (size + PAGE_BYTES - 1) / PAGE_BYTES;
}

// Finds pages with a free one on each side. The search goes on from where the last one ended, so
// that a freed address stays invalid for as long as it can.
static size_t find_room(size_t count) {
    static size_t next;
    for (size_t tried = 0, run = 0; tried < 2 * PAGE_COUNT; tried++) {
        size_t page = next;
        next = (next + 1) % PAGE_COUNT;
        run = page == 0 || memory.pages[page].end ? 0 : run + 1;
        if (run == count + 2)
            return page - count;
    }
    return 0;
}

uint64_t memory_allocate(size_t size, int device) {
    if (!memory.arena) {
        memory.writers = reserve(ARENA_BYTES * sizeof *memory.writers);
        memory.arena = memory.writers ? reserve(ARENA_BYTES) : NULL;
    }
    size_t first = memory.arena && size < ARENA_BYTES ? find_room(pages_for(size)) : 0;
    if (!first)
        return 0;
    size_t start = first * PAGE_BYTES;
    for (size_t i = 0; i < pages_for(size); i++)
        memory.pages[first + i] = (Page){start, start + size, device};
    memset(memory.arena + start, POISON, size);
    return (uintptr_t)(memory.arena + start) | DEVICE_BIT;
}

void memory_free(Allocation allocation) {
    size_t start = (char *)memory_at(allocation.address) - memory.arena;
    size_t count = pages_for(allocation.size);
    memset(&memory.pages[start / PAGE_BYTES], 0, count * sizeof(Page));
    madvise(memory.arena + start, count * PAGE_BYTES, MADV_DONTNEED);
    madvise(memory.writers + start, count * PAGE_BYTES * sizeof *memory.writers, MADV_DONTNEED);
}

Allocation memory_find(uint64_t address) {
    size_t offset = (address ^ DEVICE_BIT) - (uintptr_t)memory.arena;
    if (offset >= ARENA_BYTES)
        return (Allocation){0};
    Page page = memory.pages[offset / PAGE_BYTES];
    if (offset >= page.end)
        return (Allocation){0};
    return (Allocation){address - (offset - page.start), page.end - page.start, page.device};
}
