// The memory of one compilation, and growable lists in it. Not thread-safe.
//
// Allocation never returns NULL. When memory runs out, control leaves for the innermost
// arena_guard, so code under a guard holds no resource that the arena does not own.
#ifndef EAVES_BASE_ARENA_H
#define EAVES_BASE_ARENA_H

#include <setjmp.h>
#include <stddef.h>

#include "base/diag.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

// Starts zeroed.
typedef struct Arena {
    struct ArenaBlock *blocks;
    struct ArenaMapping *mappings;
    char *next, *end;
    jmp_buf *escape;
} Arena;

// Runs `work`, and turns exhausted memory into a diagnostic. So that the caller's thread cannot
// change a result, `work` runs in the default floating-point state, which rounds to nearest, keeps
// subnormals and traps on nothing. The caller's state is restored afterwards.
MUST_USE bool arena_guard(Arena *arena, Diag *diag, bool (*work)(void *state), void *state);
void arena_free(Arena *arena);

// Zeroed, and aligned for any type.
void *arena_alloc(Arena *arena, size_t size);
void *arena_copy(Arena *arena, const void *source, size_t size);
char *arena_format(Arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);
#define ARENA_NEW(arena, Type, count) ((Type *)arena_alloc(arena, sizeof(Type) * (size_t)(count)))

// Zeroed memory for tensor contents, which may be released before the arena is.
void *arena_alloc_block(Arena *arena, size_t size);
void arena_release_block(Arena *arena, void *block);

// Maps a file for reading, for as long as the arena lives. NULL, with errno set, on failure. Unlike
// the functions above it never leaves for the guard, as its caller holds a descriptor.
const void *arena_map(Arena *arena, int descriptor, size_t size);
// Takes the mapped files' pages out of this process's memory. They come back when next read.
void arena_drop_pages(const Arena *arena);

// Starts zeroed. A push may move the items.
#define LIST(Type)    \
    struct {          \
        Type *items;  \
        int count;    \
        int capacity; \
    }
#define LIST_PUSH(arena, list, ...)                                                 \
    ((list).items = arena_grow(arena, (list).items, (list).count, &(list).capacity, \
                               sizeof(__typeof__((list).items[0]))),                \
     (list).items[(list).count] = (__VA_ARGS__), (void)(list).count++)
// Declares `item`, a pointer to each element in turn.
#define LIST_EACH(item, list)                                \
    for (__typeof__((list).items[0]) *(item) = (list).items; \
         (item) && (item) < (list).items + (list).count; (item)++)

// Makes room for one more item. For LIST_PUSH.
void *arena_grow(Arena *arena, void *items, int count, int *capacity, size_t item_size);

#endif
