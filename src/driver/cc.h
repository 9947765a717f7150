// The user's C compiler: finding it, telling it from others, and running it without a shell.
#ifndef EAVES_DRIVER_CC_H
#define EAVES_DRIVER_CC_H

#include <sys/types.h>

#include "base/arena.h"
#include "base/file.h"
#include "driver/hash.h"

typedef struct CCompiler {
    Path program;
    char words[PATH_MAX]; // the command, as terminated strings one after another
    int word_count;
    Hash identity; // of the command, and of the path, size and time of each program in it
} CCompiler;

// Takes the command from CC, or else uses cc. Runs nothing.
MUST_USE bool cc_find(CCompiler *cc, Diag *diag);

// One run of the compiler. Starts zeroed but for `inputs` and `output`.
typedef struct CcJob {
    LIST(const char *) inputs;
    const char *output; // an object file if it ends in ".o", and otherwise a shared library
    const char *log;
    pid_t process; // 0 unless it is running
} CcJob;

MUST_USE bool cc_start(const CCompiler *cc, CcJob *job, Arena *arena, Diag *diag);
// Does not wait. Clears `process` if the job has ended, and fails if it ended badly.
MUST_USE bool cc_poll(const CCompiler *cc, CcJob *job, Diag *diag);
// Stops the job if it is running.
void cc_stop(CcJob *job);

#endif
