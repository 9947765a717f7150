// The user's C compiler: finding it, telling it from others, and running it without a shell.
#ifndef EAVES_DRIVER_CC_H
#define EAVES_DRIVER_CC_H

#include <spawn.h>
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
// The same if CC is clang, and otherwise uses clang.
MUST_USE bool cc_find_clang(CCompiler *cc, Diag *diag);

// One run of the compiler. Starts zeroed but for `output`, and `inputs` or `standard_input`.
typedef struct CcJob {
    LIST(const char *) inputs;
    const char *standard_input; // the path of a C file
    // A Target's, or NULL. The source asks for them too, but gcc starts sooner if told here.
    const char *features;
    const char *output; // its ending says what to make: ".o", ".so", ".s" or ".ll"
    const char *log;
    pid_t process; // 0 unless it is running
    bool tethered;
    int tether; // a descriptor whose closing ends the job's processes
} CcJob;

// Starts any program as the job's process, and adds to `files`. It and its children are a group of
// their own, which ends with this process, even if that is killed. Returns an error number, or 0.
MUST_USE int cc_spawn(CcJob *job, const char *program, char *const *words, char *const *variables,
                      posix_spawn_file_actions_t *files);

MUST_USE bool cc_start(const CCompiler *cc, CcJob *job, Arena *arena, Diag *diag);
// Does not wait. Clears `process` if the job has ended, and fails if it ended badly.
MUST_USE bool cc_poll(const CCompiler *cc, CcJob *job, Diag *diag);
// Sleeps for as long as suits between two polls.
void cc_pause(void);
// Stops the job if it is running, and frees what it holds.
void cc_stop(CcJob *job);

#endif
