// Compiled models on disk, which any number of processes may share.
//
// An entry is a directory that holds a build's files and their checksums. It is made under a
// temporary name and renamed, and never changes afterwards, so no lock is needed.
#ifndef EAVES_DRIVER_CACHE_H
#define EAVES_DRIVER_CACHE_H

#include "driver/cc.h"

// One model's place in the cache.
typedef struct CacheSlot {
    Path root, entry;
    Path draft; // where a new entry is built; empty if none is
    Hash key;
    bool transient; // the draft is to be loaded, but not kept
} CacheSlot;

// `id` is a Compilation's. Touches no file.
MUST_USE bool cache_locate(CacheSlot *slot, Hash id, const CCompiler *cc, Diag *diag);

// NULL if the entry is absent or damaged, or does not load. A damaged one is removed.
eaves_model *cache_load(const CacheSlot *slot, const eaves_options *options);

// Makes `draft`, an empty directory.
MUST_USE bool cache_start_draft(CacheSlot *slot, Diag *diag);
// Loads the build in `draft`, and if that works, makes it the entry. NULL on failure.
MUST_USE eaves_model *cache_publish(CacheSlot *slot, const eaves_options *options, Diag *diag);
// Removes `draft`, unless it has been published.
void cache_drop_draft(CacheSlot *slot);

#endif
