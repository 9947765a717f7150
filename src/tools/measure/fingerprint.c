#include "tools/measure/fingerprint.h"

#include <math.h>
#include <stdlib.h>

#include "engine/error.h"
#include "engine/session/execution.h"

#define MIXER UINT64_C(0x9e3779b97f4a7c15)
// Of a tensor's norm. tf32 costs a layer about 0.0003, and one step of bf16 is up to 0.008.
#define TOLERANCE 0.01

typedef struct Walk {
    DType dtype;
    const void *data;
    int rank;
    int64_t extents[MAX_RANK], strides[MAX_RANK];
} Walk;

static uint64_t mix(uint64_t bits) {
    bits *= MIXER;
    return bits ^ bits >> 32;
}

// Each step maps the hashes one to one, so a single wrong element always shows.
static void add_element(Fingerprint *print, const Walk *walk, int64_t offset) {
    Scalar element = scalar_load(walk->dtype, walk->data, offset);
    double value = scalar_to_double(walk->dtype, element);
    print->hash =
        mix((print->hash + 1) ^ (isnan(value) ? UINT64_MAX : scalar_bits(walk->dtype, element)));
    uint64_t place = mix(mix((uint64_t)print->count++));
    if (!isfinite(value))
        return;
    print->sketch[place / 2 % SKETCH_SIZE] += place % 2 ? value : -value;
    print->squares += value * value;
    print->finite++;
}

static void walk_from(Fingerprint *print, const Walk *walk, int axis, int64_t offset) {
    if (axis == walk->rank)
        add_element(print, walk, offset);
    for (int64_t i = 0; axis < walk->rank && i < walk->extents[axis]; i++)
        walk_from(print, walk, axis + 1, offset + i * walk->strides[axis]);
}

// Keeps the axes in the order of their strides, so that the walk follows memory.
static void add_axis(Walk *walk, int64_t extent, int64_t stride) {
    int at = walk->rank++;
    for (; at > 0 && walk->strides[at - 1] < stride; at--) {
        walk->extents[at] = walk->extents[at - 1];
        walk->strides[at] = walk->strides[at - 1];
    }
    walk->extents[at] = extent;
    walk->strides[at] = stride;
}

static Walk walk_of(const Function *function, const int64_t *dims) {
    Tensor *tensor = function->kernel->store.tensor;
    Walk walk = {.dtype = tensor->node->dtype};
    const Shape *shape = &tensor->node->shape;
    for (int d = 0; d < shape->rank; d++)
        add_axis(&walk, expr_evaluate(shape->at[d], dims, NULL),
                 expr_evaluate(tensor_root(tensor)->strides.at[d], dims, NULL));
    return walk;
}

// Which of a launch's buffers it stores to; -1 if none.
static int stored_buffer(const Function *function) {
    int found = -1, buffer = 0;
    LIST_EACH (memory, function->memories) {
        found = (*memory)->tensor == function->kernel->store.tensor ? buffer : found;
        buffer += (*memory)->space == MEMORY_GLOBAL;
    }
    return found;
}

// From the first element to the end of the last.
static size_t bytes_spanned(const Walk *walk) {
    int64_t last = 0;
    for (int axis = 0; axis < walk->rank; axis++) {
        if (walk->extents[axis] <= 0)
            return 0;
        last += (walk->extents[axis] - 1) * walk->strides[axis];
    }
    return (size_t)(last + 1) * (size_t)dtype_size(walk->dtype);
}

bool fingerprint_add_launch(Fingerprint *print, const Function *function,
                            const ObservedLaunch *launch, Diag *diag) {
    int buffer = stored_buffer(function);
    if (buffer < 0 || !launch->tasks)
        return true;
    Walk walk = walk_of(function, launch->context->dims);
    size_t size = bytes_spanned(&walk);
    void *copy = launch->gpu ? malloc(size + 1) : NULL;
    bool ok = !launch->gpu || (copy ? observer_copy_gpu_buffer(launch, buffer, copy, size, diag)
                                    : fail_for_memory(diag));
    walk.data = launch->gpu ? copy : launch->job->call.buffers[buffer];
    if (ok)
        walk_from(print, &walk, 0, 0);
    free(copy);
    return ok;
}

void fingerprint_add_tensor(Fingerprint *print, const eaves_tensor *tensor) {
    Walk walk = {.dtype = tensor_dtype(tensor), .data = tensor->data};
    add_axis(&walk, tensor_element_count(tensor), 1);
    walk_from(print, &walk, 0, 0);
}

bool fingerprint_is_near(const Fingerprint *found, const Fingerprint *expected) {
    double squares = 0;
    for (int i = 0; i < SKETCH_SIZE; i++)
        squares += pow(found->sketch[i] - expected->sketch[i], 2);
    return found->count == expected->count && found->finite == expected->finite &&
           sqrt(squares) <= TOLERANCE * sqrt(expected->squares);
}
