#include "runtime/cuda/block.h"

#include <stdlib.h>
#include <unistd.h>

#include "runtime/cuda/call.h"

enum { SMALLEST_BLOCK = 512, MOST_SPARE_BLOCKS = 1024, SPARE_SHARE_OF_MEMORY = 8 };

// Eight sizes to an octave, so that a tensor which grows a little at each call finds a block.
static size_t size_class(size_t size) {
    size_t step = SMALLEST_BLOCK;
    while (step * 16 <= size && step * 16 > step)
        step *= 2;
    return size > SIZE_MAX / 2 ? size : (size + !size + step - 1) / step * step;
}

bool cuda_drop_spare_blocks(CudaDevice *device) {
    pthread_mutex_lock(&device->lock);
    CudaBlock *blocks = device->spare;
    device->spare = NULL;
    device->spare_count = 0;
    device->spare_bytes = 0;
    pthread_mutex_unlock(&device->lock);
    if (!blocks)
        return false;
    (void)CUDA_ENTER_AND_CALL(device, NULL, cuCtxSynchronize, );
    for (CudaBlock *next; blocks; blocks = next) {
        next = blocks->next;
        cuda_free(device, blocks->address);
        free(blocks);
    }
    return true;
}

static CudaBlock *take_spare(CudaDevice *device, size_t size) {
    pthread_mutex_lock(&device->lock);
    CudaBlock **link = &device->spare;
    while (*link && (*link)->size != size)
        link = &(*link)->next;
    CudaBlock *block = *link;
    if (block) {
        *link = block->next;
        device->spare_count--;
        device->spare_bytes -= size;
    }
    pthread_mutex_unlock(&device->lock);
    return block;
}

CudaBlock *cuda_block_take(CudaDevice *device, size_t size, const char *purpose, Diag *diag) {
    size = size_class(size);
    // After a fork the lock may be held for ever, and cuda_allocate says what is wrong.
    CudaBlock *block = device->process == getpid() ? take_spare(device, size) : NULL;
    if (block) {
        cuda_device_share(device);
        if (block->in_other_streams && !cuda_wait_for_all(device, diag)) {
            cuda_block_give(block);
            return NULL;
        }
        block->in_other_streams = false;
        return block;
    }
    void *address = cuda_allocate(device, size, purpose, diag);
    block = address ? malloc(sizeof *block) : NULL;
    if (!block) {
        cuda_free(device, address);
        diag_fail(diag, EAVES_ERROR_MEMORY, "out of memory");
        return NULL;
    }
    *block = (CudaBlock){.device = cuda_device_share(device), .address = address, .size = size};
    return block;
}

void cuda_block_give(CudaBlock *block) {
    if (!block)
        return;
    CudaDevice *device = block->device;
    if (device->process == getpid()) {
        pthread_mutex_lock(&device->lock);
        block->next = device->spare;
        device->spare = block;
        device->spare_bytes += block->size;
        bool too_much =
            ++device->spare_count > MOST_SPARE_BLOCKS ||
            device->spare_bytes > device->attributes.memory_bytes / SPARE_SHARE_OF_MEMORY;
        pthread_mutex_unlock(&device->lock);
        if (too_much)
            cuda_drop_spare_blocks(device);
    } else {
        free(block);
    }
    cuda_device_close(device);
}
