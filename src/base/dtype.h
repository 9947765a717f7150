// Element types, and one element held in a register.
#ifndef EAVES_BASE_DTYPE_H
#define EAVES_BASE_DTYPE_H

#include <stdbool.h>
#include <stdint.h>

typedef enum DTypeClass { CLASS_BOOL, CLASS_SIGNED, CLASS_UNSIGNED, CLASS_FLOAT } DTypeClass;

// enum, name, class, bytes, C type, ONNX's number (which is also the eaves_dtype)
#define DTYPES(ROW)                                          \
    ROW(DTYPE_BOOL, "bool", CLASS_BOOL, 1, "uint8_t", 9)     \
    ROW(DTYPE_I8, "i8", CLASS_SIGNED, 1, "int8_t", 3)        \
    ROW(DTYPE_I16, "i16", CLASS_SIGNED, 2, "int16_t", 5)     \
    ROW(DTYPE_I32, "i32", CLASS_SIGNED, 4, "int32_t", 6)     \
    ROW(DTYPE_I64, "i64", CLASS_SIGNED, 8, "int64_t", 7)     \
    ROW(DTYPE_U8, "u8", CLASS_UNSIGNED, 1, "uint8_t", 2)     \
    ROW(DTYPE_U16, "u16", CLASS_UNSIGNED, 2, "uint16_t", 4)  \
    ROW(DTYPE_U32, "u32", CLASS_UNSIGNED, 4, "uint32_t", 12) \
    ROW(DTYPE_U64, "u64", CLASS_UNSIGNED, 8, "uint64_t", 13) \
    ROW(DTYPE_F32, "f32", CLASS_FLOAT, 4, "float", 1)        \
    ROW(DTYPE_F64, "f64", CLASS_FLOAT, 8, "double", 11)

#define DTYPE_ENUM(id, ...) id,
typedef enum DType { DTYPES(DTYPE_ENUM) DTYPE_COUNT } DType;
#undef DTYPE_ENUM

typedef struct DTypeInfo {
    const char *name;
    DTypeClass class;
    int size;
    const char *c_type;
    int code;
} DTypeInfo;

const DTypeInfo *dtype_info(DType dtype);
// False if no type has that ONNX number.
bool dtype_from_code(int code, DType *dtype);

static inline int dtype_size(DType dtype) {
    return dtype_info(dtype)->size;
}

static inline bool dtype_is_float(DType dtype) {
    return dtype_info(dtype)->class == CLASS_FLOAT;
}

// Integers are sign- or zero-extended into `i`, and a bool is 0 or 1. Unused bytes are zero, so two
// scalars of one type have the same bits exactly when their `u` are equal.
typedef union Scalar {
    uint64_t u;
    int64_t i;
    float f32;
    double f64;
} Scalar;

// Element `index` of a packed array, which need not be aligned.
Scalar scalar_load(DType dtype, const void *data, int64_t index);
void scalar_store(DType dtype, void *data, int64_t index, Scalar value);

// `value` rounded to a float type, or truncated and saturated to an integer type (NaN gives 0).
Scalar scalar_from_double(DType dtype, double value);
double scalar_to_double(DType dtype, Scalar value);

#endif
