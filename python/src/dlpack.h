// The layouts of DLPack 1, by which array libraries lend each other memory.
#ifndef EAVES_PYTHON_DLPACK_H
#define EAVES_PYTHON_DLPACK_H

#include <stdint.h>

enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_MANAGED = 13 };
enum { DL_READ_ONLY = 1, DL_IS_COPY = 2 };

typedef struct DlTensor {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; // in elements; NULL for row-major
    uint64_t byte_offset;
} DlTensor;

// In a capsule named "dltensor".
typedef struct DlPlain {
    DlTensor tensor;
    void *owner;
    void (*release)(struct DlPlain *self);
} DlPlain;

// In a capsule named "dltensor_versioned".
typedef struct DlVersioned {
    uint32_t major, minor;
    void *owner;
    void (*release)(struct DlVersioned *self);
    uint64_t flags;
    DlTensor tensor;
} DlVersioned;

#endif
