// A hash table from byte strings to pointers, in an arena.
#ifndef EAVES_BASE_TABLE_H
#define EAVES_BASE_TABLE_H

#include "base/arena.h"

// Starts as {arena}.
typedef struct Table {
    Arena *arena;
    struct TableEntry *entries;
    size_t count, capacity;
} Table;

// NULL if the key is absent.
void *table_get(const Table *table, const void *key, size_t size);
// Copies the key, and replaces any earlier value.
void table_put(Table *table, const void *key, size_t size, void *value);

void *table_get_string(const Table *table, const char *key);
void table_put_string(Table *table, const char *key, void *value);

#endif
