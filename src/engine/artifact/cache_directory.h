// The cache as a whole: where it is, whether it can be trusted, and what keeps it small.
//
// Only files with the cache's own names are counted or removed. Any process may remove an entry at
// any time: one that has loaded it keeps its mappings, and one that was about to builds it again.
#ifndef EAVES_ENGINE_ARTIFACT_CACHE_DIRECTORY_H
#define EAVES_ENGINE_ARTIFACT_CACHE_DIRECTORY_H

#include <sys/stat.h>

#include "base/file.h"

// Fails if there is no place for the cache, or if another user could put code in it. It need not
// exist.
MUST_USE bool cache_find_root(Path *root, Diag *diag);
// Whether nobody but this user, or root, can change a directory.
bool cache_trusts(const struct stat *about);
// The most bytes that the entries may take, from EAVES_CACHE_SIZE.
MUST_USE bool cache_find_limit(int64_t *limit, Diag *diag);

// A directory in which an entry is built. Its lock tells that its process lives. Starts zeroed.
typedef struct Draft {
    Path path; // empty if there is none
    bool locked;
    int lock;
} Draft;

// Makes the root if need be, and removes the drafts that were abandoned in it.
MUST_USE bool draft_start(Draft *draft, const char *root, Diag *diag);
// Removes the directory, unless `path` has been emptied. Safe in any state.
void draft_drop(Draft *draft);

typedef enum CacheKind { CACHE_MODEL, CACHE_DEVICE, CACHE_DRAFT } CacheKind;

typedef struct CacheItem {
    const char *path, *name;
    CacheKind kind;
    int64_t bytes;
    struct timespec used;
} CacheItem;

typedef LIST(CacheItem) CacheItems;

// The most recently used first. A root that does not exist has none.
MUST_USE bool cache_list(Arena *arena, const char *root, CacheItems *items, Diag *diag);
// Of a file, or of the files in an entry or a draft.
int64_t cache_bytes(const char *path);
// Removes the least recently used models until the rest fit, as far as it can.
void cache_trim(const char *root, int64_t limit);
// Removes everything but the drafts in use, and lists what it removed.
MUST_USE bool cache_clear(Arena *arena, const char *root, CacheItems *removed, Diag *diag);

#endif
