// Watches a model's launches while it is sampled, and writes the map that model_map.h reads.
#ifndef EAVES_TOOLS_TRACE_LOGBOOK_H
#define EAVES_TOOLS_TRACE_LOGBOOK_H

#include "compiler/loops/executable.h"
#include "runtime/runtime.h"
#include "tools/trace/recorder.h"

typedef struct Logbook Logbook;

// `executable` is what the module was generated from. All the memory that watching needs is taken
// here.
Logbook *logbook_new(const Executable *executable, const RtModule *module, const SamplingMode *mode,
                     Arena *arena);
// Its state is the logbook.
RtObserver logbook_observe;
// Whether another run as long as the last would not fit. Ask once after each run.
bool logbook_is_nearly_full(Logbook *logbook);

MUST_USE bool logbook_write(const Logbook *logbook, const char *model, const char *path,
                            Diag *diag);

#endif
