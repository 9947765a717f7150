#include "base/diag.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool diag_vfail(Diag *diag, eaves_status status, const char *format, va_list values) {
    if (diag_failed(diag))
        return false;
    diag->status = status;
    if (vasprintf(&diag->message, format, values) < 0)
        diag->message = NULL;
    return false;
}

bool diag_fail(Diag *diag, eaves_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    diag_vfail(diag, status, format, values);
    va_end(values);
    return false;
}

bool diag_note_broken(Diag *diag, AssumptionKind kind, const char *ranks) {
    char *copy = ranks ? strdup(ranks) : NULL;
    free(diag->broken.ranks);
    diag->broken = (BrokenAssumption){ranks && !copy ? ASSUME_NOTHING : kind, copy};
    return false;
}

bool diag_context(Diag *diag, const char *format, ...) {
    char *context;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&context, format, values);
    va_end(values);
    if (length < 0)
        return false;
    char *joined;
    if (asprintf(&joined, "%s: %s", context, diag_message(diag)) >= 0) {
        free(diag->message);
        diag->message = joined;
    }
    free(context);
    return false;
}

const char *diag_message(const Diag *diag) {
    if (diag->message)
        return diag->message;
    return diag_failed(diag) ? "out of memory" : "";
}

void diag_clear(Diag *diag) {
    free(diag->message);
    free(diag->broken.ranks);
    *diag = (Diag){0};
}
