#include "base/hash.h"

#include <string.h>
#include <xxhash.h>

void hash_add(Hash *hash, const void *bytes, size_t size) {
    XXH128_hash_t part = XXH3_128bits(bytes, size);
    uint64_t both[] = {hash->words[0], hash->words[1], part.low64, part.high64};
    XXH128_hash_t joined = XXH3_128bits(both, sizeof both);
    *hash = (Hash){{joined.low64, joined.high64}};
}

void hash_add_string(Hash *hash, const char *string) {
    hash_add(hash, string, strlen(string));
}

void hash_add_number(Hash *hash, int64_t number) {
    hash_add(hash, &number, sizeof number);
}
