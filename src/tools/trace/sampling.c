#include "tools/trace/sampling.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

#include "engine/session/model.h"
#include "tools/trace/input.h"
#include "tools/trace/logbook.h"
#include "tools/trace/model_map.h"

static bool run_model(Sampling *sampling, Logbook *logbook, Diag *diag) {
    RtContext *context = context_runtime(sampling->execution->context);
    context->observer = logbook_observe;
    context->observer_state = logbook;
    double spent = 0;
    bool ok;
    do {
        int percent = (int)fmin(100 * spent / sampling->seconds, 99);
        ok = progress_report(sampling->progress, "sampling", percent, 100, diag) &&
             execution_run(sampling->execution, diag);
        spent += sampling->execution->seconds;
    } while (ok && spent < sampling->seconds && !logbook_is_nearly_full(logbook));
    context->observer = NULL;
    return ok;
}

bool sampling_run(Sampling *sampling, Arena *arena, Diag *diag) {
    Path directory;
    if (!directory_make_unique(&directory, temporary_directory(), "eaves-", diag))
        return false;
    sampling->directory = directory;
    if (!sampling->path)
        sampling->path = arena_format(arena, "%s/perf.data", directory.text);
    sampling->partial = arena_format(arena, "%s.%d.tmp", sampling->path, getpid());
    const RtModule *module = context_runtime(sampling->execution->context)->model->module;
    Logbook *logbook = logbook_new(sampling->executable, module, &sampling->mode, arena);
    return recorder_start(&sampling->recorder, &sampling->mode, sampling->partial,
                          arena_format(arena, "%s/log", directory.text), arena, diag) &&
           run_model(sampling, logbook, diag) && recorder_finish(&sampling->recorder, diag) &&
           logbook_write(logbook, sampling->model,
                         arena_format(arena, "%s" MODEL_MAP_ENDING, sampling->path), diag) &&
           (rename(sampling->partial, sampling->path) == 0 ||
            diag_fail(diag, EAVES_ERROR_IO, "cannot write %s: %s", sampling->path,
                      strerror(errno)));
}

void sampling_close(Sampling *sampling) {
    recorder_close(&sampling->recorder);
    if (sampling->partial)
        unlink(sampling->partial);
    if (sampling->directory.text[0])
        file_remove_tree(sampling->directory.text);
}
