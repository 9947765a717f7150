// The framing of perf.data: its header, and a walk over its entries, which perf calls records.
// Compression and byte order end here.
#ifndef EAVES_TOOLS_TRACE_CONTAINER_H
#define EAVES_TOOLS_TRACE_CONTAINER_H

#include <zstd.h>

#include "tools/trace/input.h"

typedef enum EntryType {
    ENTRY_MMAP = 1,
    ENTRY_LOST = 2,
    ENTRY_COMM = 3,
    ENTRY_FORK = 7,
    ENTRY_SAMPLE = 9,
    ENTRY_MMAP2 = 10,
    ENTRY_AUX = 11,
    ENTRY_TRACE_START = 12,
    ENTRY_LOST_SAMPLES = 13,
    ENTRY_SWITCH = 14,
    ENTRY_SWITCH_CPU_WIDE = 15,
    ENTRY_ATTR = 64,
    ENTRY_TRACING_DATA = 66,
    ENTRY_BUILD_ID = 67,
    ENTRY_AUXTRACE_INFO = 70,
    ENTRY_AUXTRACE = 71,
    ENTRY_TIME_CONV = 79,
    ENTRY_FEATURE = 80,
    ENTRY_COMPRESSED = 81,
    ENTRY_COMPRESSED2 = 83,
} EntryType;

typedef struct Section {
    uint64_t offset, size;
} Section;

typedef struct Entry {
    uint32_t type;
    uint16_t misc;
    Cursor body;     // valid until the input is next read
    Section trailer; // bytes of the file that belong to the entry but are not in its size
} Entry;

// Starts zeroed.
typedef struct Container {
    Input *input;
    Arena *arena;
    bool swapped;
    bool piped;      // attributes and features are entries, and have no sections
    bool unfinished; // perf did not live to write the size of the data, or the features
    uint64_t attr_size;
    Section attrs, data;
    uint64_t features[4];

    uint64_t position;
    // Entries may straddle compressed chunks, so one stream runs through them all.
    ZSTD_DCtx *zstd;
    Section packed;
    uint8_t *unpacked;
    size_t unpacked_start, unpacked_end;
    bool draining; // the decompressor may hold more, with no more input

    // What was wrong with the walk so far. `flaw` is NULL if nothing was.
    const char *flaw;
    uint64_t flaw_offset, unread_bytes;
} Container;

StartTest container_may_start;
MUST_USE bool container_open(Container *container, Input *input, Arena *arena);
void container_close(Container *container);

void container_rewind(Container *container);
// False at the end, or at damage beyond which no entry can be found.
bool container_next(Container *container, Entry *entry);

// Like input_view, in the file's byte order, and cut to INPUT_WINDOW.
Cursor container_view(Container *container, Section section);
Section take_section(Cursor *cursor);

#endif
