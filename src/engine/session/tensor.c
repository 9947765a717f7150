// The parts of eaves.h that only state facts.
#include "base/dtype.h"
#include "eaves.h"

const char *eaves_version(void) {
    return EAVES_VERSION;
}

const char *eaves_dtype_name(eaves_dtype dtype) {
    DType known;
    return dtype_from_code((int)dtype, &known) ? dtype_info(known)->name : NULL;
}

size_t eaves_dtype_size(eaves_dtype dtype) {
    DType known;
    return dtype_from_code((int)dtype, &known) ? (size_t)dtype_size(known) : 0;
}

size_t eaves_tensor_bytes(const eaves_tensor *tensor) {
    size_t bytes = eaves_dtype_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank && axis < EAVES_MAX_RANK; axis++) {
        if (__builtin_mul_overflow(bytes, tensor->shape[axis], &bytes))
            bytes = SIZE_MAX;
    }
    return bytes;
}
