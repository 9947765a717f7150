#include "engine/error.h"

#include <stdlib.h>

#define SAME_STATUS(name) \
    _Static_assert((int)RT_ERROR_##name == (int)EAVES_ERROR_##name, "a status is cast")
SAME_STATUS(ARGUMENT);
SAME_STATUS(UNSUPPORTED);
SAME_STATUS(IO);
SAME_STATUS(COMPILER);
SAME_STATUS(MEMORY);

struct eaves_error {
    Diag diag;
};

// Stands in for an error that there is no memory to make.
static const eaves_error no_memory = {{.status = EAVES_ERROR_MEMORY}};

eaves_error *error_from_diag(Diag *diag) {
    if (!diag_failed(diag))
        return NULL;
    eaves_error *error = malloc(sizeof *error);
    if (!error) {
        diag_clear(diag);
        return (eaves_error *)&no_memory;
    }
    error->diag = *diag;
    *diag = (Diag){0};
    return error;
}

eaves_error *error_from_runtime(const RtError *error) {
    Diag diag = {0};
    fail_as_runtime(&diag, error);
    return error_from_diag(&diag);
}

bool error_to_diag(eaves_error *error, Diag *diag) {
    if (!error)
        return true;
    if (!diag_failed(diag))
        diag_note_broken(diag, error->diag.broken.kind, error->diag.broken.ranks);
    diag_fail(diag, eaves_error_status(error), "%s", eaves_error_message(error));
    eaves_error_free(error);
    return false;
}

bool fail_as_runtime(Diag *diag, const RtError *error) {
    return diag_fail(diag, (eaves_status)error->status, "%s", error->message);
}

bool fail_for_memory(Diag *diag) {
    return diag_fail(diag, EAVES_ERROR_MEMORY, "out of memory");
}

eaves_status eaves_error_status(const eaves_error *error) {
    return error ? error->diag.status : EAVES_OK;
}

const char *eaves_error_message(const eaves_error *error) {
    return error ? diag_message(&error->diag) : "";
}

void eaves_error_free(eaves_error *error) {
    if (!error || error == &no_memory)
        return;
    diag_clear(&error->diag);
    free(error);
}
