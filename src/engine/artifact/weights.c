#include "engine/artifact/weights.h"

#include <assert.h>
#include <string.h>

#include "runtime/runtime.h"

enum { DROP_EVERY = 32 << 20 }; // bytes

typedef struct Writing {
    const WeightsJob *job;
    int64_t written;
} Writing;

static bool write_piece(void *state, const void *bytes, size_t size) {
    Writing *writing = state;
    const WeightsJob *job = writing->job;
    if (!size)
        return true;
    if (!file_append(job->file, bytes, size, job->diag))
        return false;
    // Otherwise a model's external data would all stay in memory once it had been read.
    if ((writing->written + (int64_t)size) / DROP_EVERY > writing->written / DROP_EVERY)
        arena_drop_pages(job->arena);
    writing->written += (int64_t)size;
    return job->tick(job->state, (int)(100 * writing->written / job->compiled->weights_size));
}

static bool write_pieces(void *state) {
    Writing *writing = state;
    return pipeline_write_weights(writing->job->compiled, write_piece, writing);
}

bool weights_write(const WeightsJob *job) {
    union {
        char page[RT_WEIGHTS_OFFSET];
        RtWeightsHeader header;
    } start = {{0}};
    memcpy(start.header.magic, RT_WEIGHTS_MAGIC, sizeof start.header.magic);
    start.header.version = RT_WEIGHTS_VERSION;
    memcpy(start.header.id, job->id.words, sizeof start.header.id);
    start.header.size = (uint64_t)job->compiled->weights_size;

    Writing writing = {job, 0};
    if (!file_append(job->file, &start, sizeof start, job->diag) ||
        !arena_guard(job->arena, job->diag, write_pieces, &writing))
        return false;
    assert(writing.written == job->compiled->weights_size);
    return true;
}
