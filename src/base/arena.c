#include "base/arena.h"

#include <assert.h>
#include <fenv.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// AddressSanitizer sees only whole chunks, unless it is told of the gaps within them.
#ifdef EAVES_SANITIZE
#include <sanitizer/asan_interface.h>
enum { GAP = 16, CHUNK_SIZE = 1 << 15 };
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#define ASAN_UNPOISON_MEMORY_REGION(start, size)
enum { GAP = 0, CHUNK_SIZE = 1 << 18 };
#endif

enum { ALIGNMENT = _Alignof(max_align_t) };

typedef struct ArenaBlock {
    struct ArenaBlock *previous, *next;
    max_align_t data[];
} ArenaBlock;

typedef struct ArenaMapping {
    struct ArenaMapping *next;
    void *bytes;
    size_t size;
} ArenaMapping;

static _Noreturn void exhausted(Arena *arena) {
    assert(arena->escape && "out of memory outside arena_guard");
    longjmp(*arena->escape, 1);
}

bool arena_guard(Arena *arena, Diag *diag, bool (*work)(void *state), void *state) {
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    jmp_buf escape;
    jmp_buf *outer = arena->escape;
    arena->escape = &escape;
    bool ok;
    if (setjmp(escape))
        ok = diag_fail(diag, EAVES_ERROR_MEMORY, "out of memory");
    else
        ok = work(state);
    arena->escape = outer;
    fesetenv(&callers);
    return ok;
}

void arena_free(Arena *arena) {
    for (ArenaMapping *mapping = arena->mappings, *next; mapping; mapping = next) {
        next = mapping->next;
        munmap(mapping->bytes, mapping->size);
        free(mapping);
    }
    for (ArenaBlock *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *arena = (Arena){0};
}

void *arena_alloc_block(Arena *arena, size_t size) {
    ArenaBlock *block = size < PTRDIFF_MAX / 2 ? calloc(1, sizeof(ArenaBlock) + size) : NULL;
    if (!block)
        exhausted(arena);
    block->next = arena->blocks;
    if (block->next)
        block->next->previous = block;
    arena->blocks = block;
    return block->data;
}

void arena_release_block(Arena *arena, void *data) {
    ArenaBlock *block = (ArenaBlock *)((char *)data - offsetof(ArenaBlock, data));
    if (block->previous)
        block->previous->next = block->next;
    else
        arena->blocks = block->next;
    if (block->next)
        block->next->previous = block->previous;
    free(block);
}

const void *arena_map(Arena *arena, int descriptor, size_t size) {
    ArenaMapping *mapping = malloc(sizeof *mapping);
    void *bytes = mapping ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : MAP_FAILED;
    if (bytes == MAP_FAILED) {
        free(mapping);
        return NULL;
    }
    *mapping = (ArenaMapping){arena->mappings, bytes, size};
    arena->mappings = mapping;
    return bytes;
}

void arena_drop_pages(const Arena *arena) {
    for (const ArenaMapping *mapping = arena->mappings; mapping; mapping = mapping->next)
        madvise(mapping->bytes, mapping->size, MADV_DONTNEED);
}

void *arena_alloc(Arena *arena, size_t size) {
    if (size > CHUNK_SIZE / 4)
        return arena_alloc_block(arena, size);
    size_t taken = (size + GAP + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (!arena->next || taken > (size_t)(arena->end - arena->next)) {
        arena->next = arena_alloc_block(arena, CHUNK_SIZE);
        arena->end = arena->next + CHUNK_SIZE;
        ASAN_POISON_MEMORY_REGION(arena->next, CHUNK_SIZE);
    }
    ASAN_UNPOISON_MEMORY_REGION(arena->next, size);
    arena->next += taken;
    return arena->next - taken;
}

void *arena_copy(Arena *arena, const void *source, size_t size) {
    void *copy = arena_alloc(arena, size);
    return size ? memcpy(copy, source, size) : copy;
}

char *arena_format(Arena *arena, const char *format, ...) {
    va_list values;
    va_start(values, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, values) + 1;
    va_end(values);
    char *text = arena_alloc(arena, size);
    va_start(values, format);
    vsnprintf(text, size, format, values);
    va_end(values);
    return text;
}

void *arena_grow(Arena *arena, void *items, int count, int *capacity, size_t item_size) {
    if (count < *capacity)
        return items;
    if (*capacity > INT_MAX / 2)
        exhausted(arena);
    *capacity = *capacity ? *capacity * 2 : 4;
    void *grown = arena_alloc(arena, (size_t)*capacity * item_size);
    return count ? memcpy(grown, items, (size_t)count * item_size) : grown;
}
