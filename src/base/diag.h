// A failure as a value. A function that can fail takes a Diag and returns false or NULL.
#ifndef EAVES_BASE_DIAG_H
#define EAVES_BASE_DIAG_H

#include <stdarg.h>
#include <stdbool.h>

#include "eaves.h"

#define MUST_USE __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_at, values_at) __attribute__((format(printf, format_at, values_at)))

// Starts zeroed. The first failure sticks; diag_clear releases it.
typedef struct Diag {
    eaves_status status;
    char *message;
} Diag;

// Records a failure unless there is one already. Returns false, for `return diag_fail(...)`.
bool diag_fail(Diag *diag, eaves_status status, const char *format, ...) PRINTF_LIKE(3, 4);
bool diag_vfail(Diag *diag, eaves_status status, const char *format, va_list values)
    PRINTF_LIKE(3, 0);

// Puts "<context>: " before the recorded message. Returns false.
bool diag_context(Diag *diag, const char *format, ...) PRINTF_LIKE(2, 3);

static inline bool diag_failed(const Diag *diag) {
    return diag->status != EAVES_OK;
}

// Never NULL.
const char *diag_message(const Diag *diag);
void diag_clear(Diag *diag);

#endif
