#include <stdarg.h>
#include <stdio.h>

#include "runtime/runtime.h"

bool rt_fail(RtError *error, RtStatus status, const char *format, ...) {
    if (!error)
        return false;
    error->status = (int)status;
    va_list values;
    va_start(values, format);
    vsnprintf(error->message, sizeof error->message, format, values);
    va_end(values);
    return false;
}
