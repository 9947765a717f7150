// Where a record comes from: its instruction and function, and in a model its node and tensor.
#ifndef EAVES_TOOLS_TRACE_SITES_H
#define EAVES_TOOLS_TRACE_SITES_H

#include "tools/trace/model_map.h"
#include "tools/trace/scanner.h"
#include "tools/trace/symbols.h"

// Past this many, a new instruction is counted under its function alone.
enum { MAX_SITES = 200000 };

typedef struct Counts {
    uint64_t samples;
    uint64_t operations[OPERATION_COUNT];
    uint64_t l1_misses, llc_misses, tlb_misses, mispredictions;
    uint64_t timed, cycles; // the samples that have a latency, and its sum
} Counts;

// One instruction of one file, in whichever process.
typedef struct Site {
    const Object *object;  // NULL if nothing was mapped there
    Symbol *function;      // or NULL
    const Choice *kernels; // of the model, on whose behalf it ran; or NULL
    const Choice *node;    // the same for all the kernels of one node
    uint64_t address;      // as symbols_translate gives it
    uint64_t pc;           // where it was first seen
    bool merged;           // it stands for all the function's instructions past MAX_SITES
    bool admitted;         // by the filter on symbols
    SourceLine line;       // once sites_find_lines has run
    Counts counts;
} Site;

typedef struct Whereabouts {
    Site *site;
    const Choice *tensors; // or NULL
} Whereabouts;

// Starts zeroed.
typedef struct Sites {
    Arena *arena;
    const Scanner *scanner;
    Symbols symbols;
    ModelMap *map; // or NULL
    Table by_key;
    LIST(Site *) all;
    struct Sighting *recent;
    bool *admitted_events;
} Sites;

void sites_open(Sites *sites, const Scanner *scanner, ModelMap *map, Arena *arena);
void sites_close(Sites *sites);

// Starts to fetch the memory that these records will need. With many instructions, waiting for it a
// record at a time would take longer than all the rest.
void sites_expect(const Sites *sites, const Record *records, int count);
// Whether the record passes every filter. If it does, and `where` is not NULL, sets that.
bool sites_select(Sites *sites, const Record *record, Whereabouts *where);
// Also puts the sites in the order of their files and addresses.
void sites_find_lines(Sites *sites);

#endif
