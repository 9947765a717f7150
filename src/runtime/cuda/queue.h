// Queues straight runs of launches, as CUDA graphs where those pay.
//
// A graph costs more to make than its launches do to queue, so a run gets one only once its grids
// and dimensions have repeated. A loop in which they change at each turn never does. Addresses are
// no part of the key: the few launches whose tensors have moved are changed in place.
#ifndef EAVES_RUNTIME_CUDA_QUEUE_H
#define EAVES_RUNTIME_CUDA_QUEUE_H

#include "runtime/cuda/model.h"

// Starts as {model, module}. Its functions but the last are called between cuda_enter and
// cuda_leave.
typedef struct CudaQueue {
    const CudaModel *model;
    const RtModule *module;
    // For each launch, from `arguments + starts[launch]`: its number of blocks, then its
    // parameters. The caller fills them in.
    uint64_t *arguments;
    size_t *starts;
    void **parameters;         // room for one launch's
    struct CudaGraphs *graphs; // by the first launch of a run
} CudaQueue;

MUST_USE bool cuda_queue_init(CudaQueue *queue, Diag *diag);
// With no graph. The launch has blocks.
MUST_USE bool cuda_queue_one(CudaQueue *queue, CUstream stream, int launch, Diag *diag);
// Leaves out the launches of no blocks.
MUST_USE bool cuda_queue_run(CudaQueue *queue, CUstream stream, int first, int count, Diag *diag);
// Safe whatever cuda_queue_init returned.
void cuda_queue_destroy(CudaQueue *queue);

#endif
