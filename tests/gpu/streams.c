// Streams, events and copies. Work is done only when the host waits, and then only the work that
// it waits for. So a missing wait or a missing dependency gives poison or stale values.
#include "driver.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

struct CUstream_st {
    Object object;
    bool blocking;
    long awaited; // the number of the last wait that needs its work
};

typedef enum Action { LAUNCH, COPY, FILL, RECORD, WAIT } Action;

typedef struct Work {
    Action action;
    CUstream stream;
    long serial, follows; // `follows` is the serial of an event's record
    Launch *launch;
    CUevent event;
    uint64_t to, from;
    size_t size;
    uint32_t pattern; // of a fill, which repeats its four bytes
    bool needed;
} Work;

struct CUevent_st {
    Object object;
    bool timed;
    long recorded, reached; // serials
    double milliseconds;
};

static struct CUstream_st default_stream;
static Work *queue;
static long capacity, serials, waits;

// NULL if it is no stream. The default one goes by 0 and 1; 2 is a thread's own.
static CUstream resolve(CUstream stream) {
    if ((uintptr_t)stream <= 2)
        return &default_stream;
    return is_usable(stream, STREAM) ? stream : NULL;
}

static CUresult submit(CUstream stream, Work work) {
    work.stream = resolve(stream);
    REQUIRE(work.stream, CUDA_ERROR_INVALID_HANDLE);
    work.serial = ++serials;
    if (driver.queued == capacity)
        queue = reallocarray(queue, capacity = 2 * capacity + 16, sizeof work);
    queue[driver.queued++] = work;
    return CUDA_SUCCESS;
}

CUresult queue_launch(CUstream stream, const Launch *launch) {
    CUresult error = submit(stream, (Work){.action = LAUNCH});
    if (!error)
        queue[driver.queued - 1].launch = memcpy(malloc(sizeof *launch), launch, sizeof *launch);
    return error;
}

static bool is_device(uint64_t address, size_t size) {
    Allocation allocation = memory_find(address);
    return size == 0 || (allocation.size && size <= allocation.address + allocation.size - address);
}

static bool is_host(const void *address) {
    return !((uintptr_t)address & DEVICE_BIT);
}

static bool was_freed(uint64_t address, size_t size) {
    return (address & DEVICE_BIT) && !is_device(address, size);
}

static CUresult perform(const Work *work) {
    if (was_freed(work->to, work->size) || was_freed(work->from, work->size))
        return complain(CUDA_ERROR_ILLEGAL_ADDRESS, "memory was freed while a copy was queued");
    struct timespec now;
    switch (work->action) {
    case LAUNCH: return launch_run(work->launch);
    case COPY: memcpy(memory_at(work->to), memory_at(work->from), work->size); break;
    case FILL:
        for (size_t i = 0; i < work->size; i++)
            ((unsigned char *)memory_at(work->to))[i] = (unsigned char)(work->pattern >> i % 4 * 8);
        break;
    case RECORD:
        clock_gettime(CLOCK_MONOTONIC, &now);
        work->event->milliseconds = 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
        work->event->reached = work->serial;
        break;
    case WAIT: break;
    }
    return CUDA_SUCCESS;
}

static void need(long serial) {
    for (long i = 0; i < driver.queued; i++)
        queue[i].needed |= queue[i].serial == serial;
}

// Does the work that is marked as needed, that of `stream`, and all that must come before.
static CUresult finish(CUstream stream) {
    REQUIRE(!setting("capturing", 0), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    waits++;
    if (stream)
        stream->awaited = waits;
    bool all_blocking = false;
    for (long i = driver.queued - 1; i >= 0; i--) {
        Work *work = &queue[i];
        work->needed |= work->stream->awaited == waits || (all_blocking && work->stream->blocking);
        if (!work->needed)
            continue;
        work->stream->awaited = waits;
        all_blocking |= work->stream == &default_stream;
        if (work->stream->blocking)
            default_stream.awaited = waits;
        if (work->action == WAIT)
            need(work->follows);
    }
    for (long i = 0; i < driver.queued && !driver.failure; i++)
        if (queue[i].needed)
            driver.failure = perform(&queue[i]);
    if (driver.failure) {
        queue_discard();
        return driver.failure;
    }
    long kept = 0;
    for (long i = 0; i < driver.queued; i++) {
        if (queue[i].needed)
            free(queue[i].launch);
        else
            queue[kept++] = queue[i];
    }
    driver.queued = kept;
    return CUDA_SUCCESS;
}

void queue_discard(void) {
    while (driver.queued)
        free(queue[--driver.queued].launch);
}

CUresult cuCtxSynchronize(void) {
    ENTER(CONTEXT);
    for (long i = 0; i < driver.queued; i++)
        queue[i].needed = true;
    return finish(NULL);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER(CONTEXT);
    REQUIRE(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
    *stream = object_new(STREAM, sizeof **stream);
    (*stream)->blocking = flags != CU_STREAM_NON_BLOCKING;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    ENTER(CONTEXT_TO_FREE);
    REQUIRE(stream && resolve(stream) == stream, CUDA_ERROR_INVALID_HANDLE);
    object_end(stream);
    return driver.failure;
}

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER(CONTEXT);
    REQUIRE(resolve(stream), CUDA_ERROR_INVALID_HANDLE);
    return finish(resolve(stream));
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    ENTER(CONTEXT);
    REQUIRE(is_alive(event, EVENT) && flags == 0, CUDA_ERROR_INVALID_HANDLE);
    return submit(stream, (Work){.action = WAIT, .follows = event->recorded});
}

CUresult cuStreamIsCapturing(CUstream stream, unsigned *status) {
    ENTER(CONTEXT);
    REQUIRE(resolve(stream), CUDA_ERROR_INVALID_HANDLE);
    *status = setting("capturing", 0) ? CU_STREAM_CAPTURE_STATUS_ACTIVE : 0;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER(CONTEXT);
    REQUIRE(flags == CU_EVENT_DEFAULT || flags == CU_EVENT_DISABLE_TIMING,
            CUDA_ERROR_INVALID_VALUE);
    *event = object_new(EVENT, sizeof **event);
    (*event)->timed = flags != CU_EVENT_DISABLE_TIMING;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent event) {
    ENTER(CONTEXT_TO_FREE);
    REQUIRE(is_usable(event, EVENT), CUDA_ERROR_INVALID_HANDLE);
    object_end(event);
    return driver.failure;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ENTER(CONTEXT);
    REQUIRE(is_usable(event, EVENT), CUDA_ERROR_INVALID_HANDLE);
    CUresult error = submit(stream, (Work){.action = RECORD, .event = event});
    if (!error)
        event->recorded = serials;
    return error;
}

CUresult cuEventSynchronize(CUevent event) {
    ENTER(CONTEXT);
    REQUIRE(is_alive(event, EVENT), CUDA_ERROR_INVALID_HANDLE);
    need(event->recorded);
    return finish(NULL);
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ENTER(CONTEXT);
    REQUIRE(is_usable(start, EVENT) && is_usable(end, EVENT), CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(start->timed && start->recorded && end->timed && end->recorded,
            CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(start->reached == start->recorded && end->reached == end->recorded,
            CUDA_ERROR_NOT_READY);
    *milliseconds = (float)(end->milliseconds - start->milliseconds);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
    ENTER(CONTEXT);
    REQUIRE(is_device(to, size) && is_host(from), CUDA_ERROR_INVALID_VALUE);
    return submit(stream, (Work){.action = COPY, .to = to, .from = (uintptr_t)from, .size = size});
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream) {
    ENTER(CONTEXT);
    REQUIRE(is_host(to) && is_device(from, size), CUDA_ERROR_INVALID_VALUE);
    return submit(stream, (Work){.action = COPY, .to = (uintptr_t)to, .from = from, .size = size});
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    ENTER(CONTEXT);
    REQUIRE(is_device(to, size) && is_device(from, size), CUDA_ERROR_INVALID_VALUE);
    REQUIRE(to + size <= from || from + size <= to, CUDA_ERROR_INVALID_VALUE);
    return submit(stream, (Work){.action = COPY, .to = to, .from = from, .size = size});
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream) {
    ENTER(CONTEXT);
    REQUIRE(is_device(to, size), CUDA_ERROR_INVALID_VALUE);
    return submit(stream,
                  (Work){.action = FILL, .to = to, .size = size, .pattern = byte * 0x01010101U});
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned word, size_t count, CUstream stream) {
    ENTER(CONTEXT);
    REQUIRE(to % 4 == 0 && is_device(to, 4 * count), CUDA_ERROR_INVALID_VALUE);
    return submit(stream, (Work){.action = FILL, .to = to, .size = 4 * count, .pattern = word});
}
