// A 128-bit hash of a sequence of things, for cache keys and checksums.
#ifndef EAVES_BASE_HASH_H
#define EAVES_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

// Starts zeroed.
typedef struct Hash {
    uint64_t words[2];
} Hash;

// Where one thing ends and the next begins is part of the hash.
void hash_add(Hash *hash, const void *bytes, size_t size);
void hash_add_string(Hash *hash, const char *string);
void hash_add_number(Hash *hash, int64_t number);

#endif
