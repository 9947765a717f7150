#include "base/table.h"

#include <stdint.h>
#include <string.h>
#include <xxhash.h>

typedef struct TableEntry {
    const void *key;
    size_t size;
    uint64_t hash;
    void *value;
} TableEntry;

// The entry that holds the key, or the empty one where it belongs.
static TableEntry *probe(const Table *table, const void *key, size_t size, uint64_t hash) {
    for (size_t i = hash;; i++) {
        TableEntry *entry = &table->entries[i & (table->capacity - 1)];
        if (!entry->key ||
            (entry->hash == hash && entry->size == size && memcmp(entry->key, key, size) == 0))
            return entry;
    }
}

static void grow(Table *table) {
    Table old = *table;
    table->capacity = old.capacity ? old.capacity * 2 : 16;
    table->entries = ARENA_NEW(table->arena, TableEntry, table->capacity);
    for (size_t i = 0; i < old.capacity; i++) {
        const TableEntry *entry = &old.entries[i];
        if (entry->key)
            *probe(table, entry->key, entry->size, entry->hash) = *entry;
    }
}

void *table_get(const Table *table, const void *key, size_t size) {
    return table->count ? probe(table, key, size, XXH3_64bits(key, size))->value : NULL;
}

void table_put(Table *table, const void *key, size_t size, void *value) {
    if (table->count * 2 >= table->capacity)
        grow(table);
    uint64_t hash = XXH3_64bits(key, size);
    TableEntry *entry = probe(table, key, size, hash);
    if (!entry->key) {
        *entry = (TableEntry){arena_copy(table->arena, key, size), size, hash, NULL};
        table->count++;
    }
    entry->value = value;
}

void *table_get_string(const Table *table, const char *key) {
    return table_get(table, key, strlen(key));
}

void table_put_string(Table *table, const char *key, void *value) {
    table_put(table, key, strlen(key), value);
}
