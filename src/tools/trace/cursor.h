// Reads numbers and strings from untrusted bytes. Past the end it gives zeros, and remembers.
#ifndef EAVES_TOOLS_TRACE_CURSOR_H
#define EAVES_TOOLS_TRACE_CURSOR_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/arena.h"

typedef struct Cursor {
    const uint8_t *at;
    size_t left;
    bool swapped; // the byte order is not this machine's
    bool overran;
} Cursor;

// Splits off the next `count` items. If there are fewer, the part is empty and both have overrun.
static inline Cursor take_items(Cursor *cursor, uint64_t count, size_t item_size) {
    size_t size;
    if (__builtin_mul_overflow(count, item_size, &size) || size > cursor->left) {
        cursor->left = 0;
        cursor->overran = true;
        return *cursor;
    }
    Cursor part = {cursor->at, size, cursor->swapped, false};
    cursor->at += size;
    cursor->left -= size;
    return part;
}

static inline Cursor take_bytes(Cursor *cursor, uint64_t size) {
    return take_items(cursor, size, 1);
}

static inline void take_into(Cursor *cursor, void *bytes, size_t size) {
    Cursor part = take_bytes(cursor, size);
    if (part.left == size)
        memcpy(bytes, part.at, size);
    else
        memset(bytes, 0, size);
}

static inline uint16_t take_u16(Cursor *cursor) {
    uint16_t value;
    take_into(cursor, &value, sizeof value);
    return cursor->swapped ? __builtin_bswap16(value) : value;
}

static inline uint32_t take_u32(Cursor *cursor) {
    uint32_t value;
    take_into(cursor, &value, sizeof value);
    return cursor->swapped ? __builtin_bswap32(value) : value;
}

static inline uint64_t take_u64(Cursor *cursor) {
    uint64_t value;
    take_into(cursor, &value, sizeof value);
    return cursor->swapped ? __builtin_bswap64(value) : value;
}

// The length of the text here, which ends at a zero or with the bytes.
static inline size_t text_length_at(Cursor cursor) {
    return cursor.left ? strnlen((const char *)cursor.at, cursor.left) : 0;
}

static inline const char *copy_text_at(Cursor cursor, Arena *arena) {
    size_t length = text_length_at(cursor);
    char *text = arena_alloc(arena, length + 1);
    return length ? memcpy(text, cursor.at, length) : text;
}

#endif
