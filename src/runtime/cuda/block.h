// Device memory for tensors that come and go, such as the outputs of each call from Python.
//
// cuMemAlloc and cuMemFree can take longer than a whole run, so a block that is given back waits
// for the next taker. Any thread may take or give. A block keeps its device open.
#ifndef EAVES_RUNTIME_CUDA_BLOCK_H
#define EAVES_RUNTIME_CUDA_BLOCK_H

#include "runtime/cuda/device.h"

typedef struct CudaBlock {
    CudaDevice *device;
    void *address;
    size_t size;
    // The holder sets this if it lets work use the block in any stream but the default one, and may
    // give the block back before that work is done. The next taker then waits for the whole GPU.
    bool in_other_streams;
    struct CudaBlock *next;
} CudaBlock;

// For use in the default stream, or one that keeps order with it. NULL on failure.
MUST_USE CudaBlock *cuda_block_take(CudaDevice *device, size_t size, const char *purpose,
                                    Diag *diag);
void cuda_block_give(CudaBlock *block);

#endif
