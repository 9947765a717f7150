// The map that a recorded run of a model leaves: where its kernels and tensors were, and when each
// kernel ran. docs/trace-models.md gives the format, and logbook.c writes it.
//
// An address alone is not enough. Kernels with the same text share a function, and tensors that are
// never alive together share memory. A sample's time tells which launch it is from; where it
// cannot, the answer is every kernel or tensor that fits.
#ifndef EAVES_TOOLS_TRACE_MODEL_MAP_H
#define EAVES_TOOLS_TRACE_MODEL_MAP_H

#include "base/table.h"
#include "tools/trace/record.h"

enum { MODEL_MAP_VERSION = 1 };
#define MODEL_MAP_ENDING ".map.json"

// Some kernels or some tensors, by number, ascending. Equal sets have one address.
typedef struct Choice {
    int serial;
    int count;
    int items[];
} Choice;

typedef struct MapTensor {
    const char *name, *kind;
} MapTensor;

typedef struct MapBuffer {
    int tensor;
    uint64_t address, size;
} MapBuffer;

// A kernel, with one placing of its buffers.
typedef struct MapLaunch {
    int kernel;
    LIST(MapBuffer) buffers;
} MapLaunch;

typedef struct MapKernel {
    const char *name, *node;
    LIST(const char *) origins;
    uint64_t code;
    const Choice *alone;
    const Choice *leader; // the first kernel of the same node, alone
    LIST(int) launches;
} MapKernel;

// From `time` until the next mark, `launch` was running, or none if that is -1.
typedef struct MapMark {
    uint64_t time;
    int launch;
} MapMark;

typedef struct ModelMap {
    Arena *arena;
    const char *path, *model;
    int32_t pid;
    bool in_ticks; // its times are those of SPE's timer, and not CLOCK_MONOTONIC's
    LIST(MapTensor) tensors;
    LIST(MapKernel) kernels;
    LIST(MapLaunch) launches;
    LIST(MapMark) marks;
    Table choices, kernels_by_code;
    LIST(int) found; // scratch
} ModelMap;

// NULL on failure.
MUST_USE ModelMap *model_map_read(const char *path, Arena *arena, Diag *diag);

// The kernels whose function starts at `code`, or NULL.
const Choice *model_map_kernels_at(const ModelMap *map, uint64_t code);
// The launch that was running at a time on the map's clock, or NULL.
const MapLaunch *model_map_launch_at(const ModelMap *map, uint64_t time);
// The tensors at an address: those of `launch`, or if that is NULL, of any launch of `kernels`.
// NULL if there are none.
const Choice *model_map_tensors_at(ModelMap *map, const MapLaunch *launch, const Choice *kernels,
                                   uint64_t address);

#endif
