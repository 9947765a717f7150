// What every call goes through: the lock, the settings, the counts and the failures.
#include "driver.h"
#include "simulator.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNTER(name, suffix, parameters) {#name, #name #suffix, 0},
static struct Counter {
    const char *name, *symbol;
    long calls;
} counters[] = {CUDA_FUNCTIONS(COUNTER){0}};

Driver driver;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char settings[256], complaint[1024];
static long calls;
static Object *newest;

void sim_configure(const char *text) {
    pthread_mutex_lock(&lock);
    snprintf(settings, sizeof settings, " %s ", text);
    for (struct Counter *counter = counters; counter->name; counter++)
        counter->calls = 0;
    calls = driver.kernels = 0;
    driver.failure = CUDA_SUCCESS;
    complaint[0] = 0;
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void start(void) {
    const char *text = getenv("EAVES_SIM");
    sim_configure(text ? text : "");
}

__attribute__((destructor)) static void end(void) {
    if (setting("leaks", 0) && driver.objects) {
        complain(0, "%ld objects were never freed, with %ld bytes", driver.objects, driver.bytes);
        _exit(70);
    }
}

long setting(const char *name, long otherwise) {
    char word[32];
    int length = snprintf(word, sizeof word, " %s=", name);
    const char *found = strstr(settings, word);
    return found ? strtol(found + length, NULL, 10) : otherwise;
}

long sim_count(const char *what) {
    const struct Counter totals[] = {
        {"calls", NULL, calls},          {"kernels", NULL, driver.kernels},
        {"queued", NULL, driver.queued}, {"objects", NULL, driver.objects},
        {"bytes", NULL, driver.bytes},   {0},
    };
    const struct Counter *counter = strncmp(what, "cu", 2) == 0 ? counters : totals;
    for (; counter->name; counter++)
        if (strcmp(counter->name, what) == 0)
            return counter->calls;
    fprintf(stderr, "simulated GPU: nothing is counted as %s\n", what);
    abort();
}

const char *sim_complaint(void) {
    return complaint;
}

CUresult complain(CUresult error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(complaint, sizeof complaint, format, arguments);
    va_end(arguments);
    fprintf(stderr, "simulated GPU: %s\n", complaint);
    return error;
}

static bool is_told_to_fail(const struct Counter *counter) {
    char word[64];
    snprintf(word, sizeof word, " in=%s ", counter->name);
    if (strstr(settings, " in="))
        return strstr(settings, word) && counter->calls == setting("fail", 0);
    return calls == setting("fail", 0);
}

CUresult call_begin(const char *name, Needs needs) {
    pthread_mutex_lock(&lock);
    struct Counter *counter = counters;
    while (strcmp(counter->symbol, name) != 0)
        counter++;
    counter->calls++;
    calls++;
    if (is_told_to_fail(counter)) {
        CUresult error = setting("with", CUDA_ERROR_UNKNOWN);
        if (error >= CUDA_ERROR_ILLEGAL_ADDRESS && error <= CUDA_ERROR_LAUNCH_FAILED) {
            driver.failure = error;
            queue_discard();
        }
        return error;
    }
    if (needs != NOTHING && !driver.initialized)
        return CUDA_ERROR_NOT_INITIALIZED;
    if (needs >= CONTEXT_TO_FREE && !current_context())
        return complain(CUDA_ERROR_INVALID_CONTEXT, "%s needs a current context", name);
    return needs == CONTEXT ? driver.failure : CUDA_SUCCESS;
}

void call_end(const CUresult *unused) {
    (void)unused;
    pthread_mutex_unlock(&lock);
}

// Functions and nodes are parts of other objects, and nobody frees them.
static bool needs_freeing(Kind kind) {
    return kind != FUNCTION && kind != NODE;
}

void *object_new(Kind kind, size_t size) {
    Object *object = calloc(1, size);
    *object = (Object){kind, current_context(), newest};
    driver.objects += needs_freeing(kind);
    return newest = object;
}

void object_end(void *handle) {
    Object *object = handle;
    driver.objects -= needs_freeing(object->kind);
    object->kind = DEAD;
}

bool is_alive(const void *object, Kind kind) {
    return object && ((const Object *)object)->kind == kind;
}

bool is_usable(const void *object, Kind kind) {
    return is_alive(object, kind) && ((const Object *)object)->context == current_context();
}

#define NAMED(name, value) {#name, value},

CUresult cuGetErrorName(CUresult error, const char **name) {
    static const struct {
        const char *name;
        CUresult value;
    } constants[] = {CUDA_CONSTANTS(NAMED) SIM_CONSTANTS(NAMED)};
    *name = NULL;
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (constants[i].value == error && strncmp(constants[i].name, "CUDA_", 5) == 0)
            *name = constants[i].name;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **words) {
    CUresult result = cuGetErrorName(error, words);
    if (result == CUDA_SUCCESS)
        *words = error == driver.failure && complaint[0] ? complaint : "a simulated failure";
    return result;
}
