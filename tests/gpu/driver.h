// What the files of the simulated driver share.
#ifndef EAVES_TESTS_GPU_DRIVER_H
#define EAVES_TESTS_GPU_DRIVER_H

#include "machine.h"
#include "runtime/cuda/api.h"

// Those that runtime/cuda/api.h has no use for. A test holds them to the real headers.
#define SIM_CONSTANTS(X)                          \
    X(CUDA_ERROR_INVALID_VALUE, 1)                \
    X(CUDA_ERROR_INVALID_DEVICE, 101)             \
    X(CUDA_ERROR_INVALID_IMAGE, 200)              \
    X(CUDA_ERROR_INVALID_CONTEXT, 201)            \
    X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209)          \
    X(CUDA_ERROR_INVALID_HANDLE, 400)             \
    X(CUDA_ERROR_NOT_FOUND, 500)                  \
    X(CUDA_ERROR_NOT_READY, 600)                  \
    X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900) \
    X(CUDA_ERROR_UNKNOWN, 999)                    \
    X(CU_STREAM_NON_BLOCKING, 1)                  \
    X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)         \
    X(NVRTC_ERROR_INVALID_OPTION, 5)              \
    X(NVRTC_ERROR_COMPILATION, 6)

#ifndef CUDA_VERSION
#define SIM_ENUMERATOR(name, value) name = (value),
enum { SIM_CONSTANTS(SIM_ENUMERATOR) };

// NOLINTBEGIN(bugprone-macro-parentheses): these are declarators.
#define SIM_CUDA_PROTOTYPE(name, suffix, parameters) CUresult name##suffix parameters;
#define SIM_NVRTC_PROTOTYPE(result, name, parameters) result name parameters;
// NOLINTEND(bugprone-macro-parentheses)
#pragma GCC visibility push(default)
CUDA_FUNCTIONS(SIM_CUDA_PROTOTYPE)
NVRTC_FUNCTIONS(SIM_NVRTC_PROTOTYPE)
#pragma GCC visibility pop
#endif

// ---- calls.c

// After a kernel's failure, only the calls that free something still do their work.
typedef enum Needs { NOTHING, DRIVER, CONTEXT_TO_FREE, CONTEXT } Needs;

// Begins every function of the API. It holds the lock until the function returns.
#define ENTER(needs)                                                                   \
    __attribute__((cleanup(call_end))) CUresult entered = call_begin(__func__, needs); \
    if (entered)                                                                       \
    return entered
CUresult call_begin(const char *name, Needs needs);
void call_end(const CUresult *unused);

// Refuses a call, and says why.
#define REQUIRE(condition, error) \
    if (!(condition))             \
    return complain(error, "%s needs %s", __func__, #condition)
__attribute__((format(printf, 2, 3))) CUresult complain(CUresult error, const char *format, ...);

long setting(const char *name, long otherwise);

typedef enum Kind { DEAD, MODULE, FUNCTION, STREAM, EVENT, GRAPH, NODE, GRAPH_EXEC } Kind;

// Begins everything that has a handle. None is ever freed, so a stale handle is always noticed.
typedef struct Object {
    Kind kind;
    CUcontext context;
    struct Object *older;
} Object;

void *object_new(Kind kind, size_t size); // zeroed
void object_end(void *object);
bool is_alive(const void *object, Kind kind);
bool is_usable(const void *object, Kind kind); // alive, and of the current context

struct CUctx_st {
    int device, retained;
    size_t bytes;
};

typedef struct Driver {
    bool initialized;
    CUresult failure; // of a kernel; every later call reports it
    long objects, bytes, kernels, queued;
} Driver;
extern Driver driver;

// ---- devices.c

CUcontext current_context(void); // NULL if this thread has none

// ---- modules.c

// A launch, with copies of its parameters.
typedef struct Launch {
    CUfunction function;
    unsigned blocks, threads, shared_size;
    unsigned long long parameters[SIM_MAX_PARAMETERS];
} Launch;

int max_shared_bytes(void);
CUresult launch_prepare(Launch *launch, const CUDA_KERNEL_NODE_PARAMS *given);
CUresult launch_run(const Launch *launch);

// ---- streams.c

CUresult queue_launch(CUstream stream, const Launch *launch);
void queue_discard(void);

#endif
