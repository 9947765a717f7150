// NumPy arrays as tensors.
#include "binding.h"

// By ONNX's number: NumPy's own number for a type, or else its name in ml_dtypes.
static const struct {
    int number;
    const char *name;
} types[] = {
    [EAVES_F32] = {.number = NPY_FLOAT32},
    [EAVES_F64] = {.number = NPY_FLOAT64},
    [EAVES_BOOL] = {.number = NPY_BOOL},
    [EAVES_I8] = {.number = NPY_INT8},
    [EAVES_I16] = {.number = NPY_INT16},
    [EAVES_I32] = {.number = NPY_INT32},
    [EAVES_I64] = {.number = NPY_INT64},
    [EAVES_U8] = {.number = NPY_UINT8},
    [EAVES_U16] = {.number = NPY_UINT16},
    [EAVES_U32] = {.number = NPY_UINT32},
    [EAVES_U64] = {.number = NPY_UINT64},
    [EAVES_F16] = {.number = NPY_FLOAT16},
    [EAVES_BF16] = {.name = "bfloat16"},
    [EAVES_F8E4M3FN] = {.name = "float8_e4m3fn"},
    [EAVES_F8E4M3FNUZ] = {.name = "float8_e4m3fnuz"},
    [EAVES_F8E5M2] = {.name = "float8_e5m2"},
    [EAVES_F8E5M2FNUZ] = {.name = "float8_e5m2fnuz"},
    [EAVES_F8E8M0] = {.name = "float8_e8m0fnu"},
    [EAVES_F6E2M3] = {.name = "float6_e2m3fn"},
    [EAVES_F6E3M2] = {.name = "float6_e3m2fn"},
    [EAVES_F4E2M1] = {.name = "float4_e2m1fn"},
    [EAVES_I4] = {.name = "int4"},
    [EAVES_U4] = {.name = "uint4"},
    [EAVES_I2] = {.name = "int2"},
    [EAVES_U2] = {.name = "uint2"},
};

// ml_dtypes is imported only for a model that needs it.
PyArray_Descr *numpy_dtype(eaves_dtype dtype) {
    if (!types[dtype].name)
        return PyArray_DescrFromType(types[dtype].number);
    PyObject *module = PyImport_ImportModule("ml_dtypes");
    PyObject *scalar = module ? PyObject_GetAttrString(module, types[dtype].name) : NULL;
    PyArray_Descr *descr = NULL;
    if (scalar && !PyArray_DescrConverter(scalar, &descr))
        descr = NULL;
    Py_XDECREF(scalar);
    Py_XDECREF(module);
    return descr;
}

// Byte order aside. NumPy numbers `long` and `long long` apart, though both are int64.
static bool has_type(PyArrayObject *array, eaves_dtype dtype) {
    int given = PyArray_TYPE(array), wanted = types[dtype].number;
    if (!types[dtype].name)
        return given == wanted ||
               (PyTypeNum_ISINTEGER(given) && PyArray_EquivTypenums(given, wanted));
    if (!PyTypeNum_ISUSERDEF(given) || (size_t)PyArray_ITEMSIZE(array) != eaves_dtype_size(dtype))
        return false;
    PyObject *name = PyObject_GetAttrString((PyObject *)PyArray_DESCR(array)->typeobj, "__name__");
    if (!name)
        PyErr_Clear();
    bool same = name && PyUnicode_CompareWithASCIIString(name, types[dtype].name) == 0;
    Py_XDECREF(name);
    return same;
}

static void *raise_wrong_type(const char *role, const eaves_port *port, PyArrayObject *array) {
    PyArray_Descr *wanted = numpy_dtype(port->dtype);
    if (wanted)
        raise_argument_error("%s '%s' has type %S, but the model needs %S", role, port->name,
                             PyArray_DESCR(array), wanted);
    Py_XDECREF((PyObject *)wanted);
    return NULL;
}

// Restates an exception from NumPy's conversion so that it names the input.
static void *raise_unconvertible(const eaves_port *port) {
    if (!PyErr_ExceptionMatches(PyExc_ValueError) && !PyErr_ExceptionMatches(PyExc_TypeError) &&
        !PyErr_ExceptionMatches(PyExc_OverflowError))
        return NULL;
    PyObject *type, *cause, *traceback;
    PyErr_Fetch(&type, &cause, &traceback);
    PyErr_NormalizeException(&type, &cause, &traceback);
    raise_argument_error("input '%s' is not an array of the model's type: %S", port->name, cause);
    Py_XDECREF(type);
    Py_XDECREF(cause);
    Py_XDECREF(traceback);
    return NULL;
}

// Python's own numbers have no width, so they take the input's type, if it is of their kind.
static bool takes_input_type(PyObject *value, PyArrayObject *array, eaves_dtype dtype) {
    if (!PyList_Check(value) && !PyTuple_Check(value) && !PyLong_Check(value) &&
        !PyFloat_CheckExact(value))
        return false;
    bool is_float = dtype == EAVES_BF16 || *eaves_dtype_name(dtype) == 'f';
    return PyArray_SIZE(array) == 0 || (PyArray_ISFLOAT(array) && is_float) ||
           (PyArray_ISINTEGER(array) && dtype != EAVES_BOOL);
}

static PyArrayObject *as_array(PyObject *value, const eaves_port *port) {
    if (PyArray_Check(value))
        return (PyArrayObject *)Py_NewRef(value);
    PyArrayObject *array = (PyArrayObject *)PyArray_FROM_O(value);
    if (array && takes_input_type(value, array, port->dtype)) {
        Py_DECREF(array);
        PyArray_Descr *descr = numpy_dtype(port->dtype);
        array = descr ? (PyArrayObject *)PyArray_FromAny(value, descr, 0, 0, 0, NULL) : NULL;
    }
    return array ? array : raise_unconvertible(port);
}

static PyArrayObject *readable(PyArrayObject *array, const eaves_port *port) {
    if (!has_type(array, port->dtype))
        return raise_wrong_type("input", port, array);
    if (PyArray_NDIM(array) > EAVES_MAX_RANK)
        return raise_argument_error("input '%s' has rank %d, but the model needs rank %d",
                                    port->name, PyArray_NDIM(array), port->rank);
    if (PyArray_ISCARRAY_RO(array)) // contiguous, aligned and in native byte order
        return (PyArrayObject *)Py_NewRef((PyObject *)array);
    PyArray_Descr *descr = numpy_dtype(port->dtype);
    return descr ? (PyArrayObject *)PyArray_FromArray(array, descr, NPY_ARRAY_IN_ARRAY) : NULL;
}

PyArrayObject *array_for_input(PyObject *value, const eaves_port *port, eaves_tensor *tensor) {
    PyArrayObject *given = as_array(value, port);
    PyArrayObject *array = given ? readable(given, port) : NULL;
    Py_XDECREF((PyObject *)given);
    if (!array)
        return NULL;
    tensor->dtype = port->dtype;
    tensor->rank = PyArray_NDIM(array);
    for (int axis = 0; axis < tensor->rank; axis++)
        tensor->shape[axis] = PyArray_DIM(array, axis);
    tensor->data = PyArray_DATA(array);
    return array;
}

PyArrayObject *array_for_tensor(PyObject *value, const char *role, const char *name,
                                eaves_tensor *tensor) {
    if (!PyArray_Check(value))
        return raise_argument_error("%s '%s' is not an array", role, name);
    PyArrayObject *array = (PyArrayObject *)value;
    if (PyArray_NDIM(array) > EAVES_MAX_RANK)
        return raise_argument_error("%s '%s' has rank %d, above the limit of %d", role, name,
                                    PyArray_NDIM(array), EAVES_MAX_RANK);
    for (eaves_dtype dtype = EAVES_F32; dtype < sizeof types / sizeof *types; dtype++)
        if (eaves_dtype_name(dtype) && has_type(array, dtype))
            return array_for_input(value, &(eaves_port){.name = name, .dtype = dtype}, tensor);
    return raise_argument_error("%s '%s' has type %S, which Eaves lacks", role, name,
                                PyArray_DESCR(array));
}

PyObject *array_from_tensor(const eaves_tensor *tensor) {
    eaves_tensor copy = *tensor;
    PyArrayObject *array = array_for_output(Py_None, NULL, &copy);
    if (array)
        memcpy(copy.data, tensor->data, eaves_tensor_bytes(tensor));
    return (PyObject *)array;
}

static PyArrayObject *writable(PyObject *buffer, const eaves_port *port, int rank,
                               const npy_intp *shape) {
    PyArrayObject *array = (PyArrayObject *)buffer;
    if (!PyArray_Check(buffer) || !PyArray_ISCARRAY(array))
        return raise_argument_error("the buffer for output '%s' must be a writable, C-contiguous, "
                                    "aligned array in native byte order",
                                    port->name);
    if (!has_type(array, port->dtype))
        return raise_wrong_type("the buffer for output", port, array);
    if (PyArray_NDIM(array) == rank && PyArray_CompareLists(PyArray_DIMS(array), shape, rank))
        return (PyArrayObject *)Py_NewRef(buffer);
    PyObject *given = PyArray_IntTupleFromIntp(PyArray_NDIM(array), PyArray_DIMS(array));
    PyObject *wanted = given ? PyArray_IntTupleFromIntp(rank, shape) : NULL;
    if (wanted)
        raise_argument_error("the buffer for output '%s' has shape %S, but these inputs give %S",
                             port->name, given, wanted);
    Py_XDECREF(given);
    Py_XDECREF(wanted);
    return NULL;
}

// `port` may be NULL.
static PyArrayObject *new_array(const eaves_port *port, eaves_dtype dtype, int rank,
                                const npy_intp *shape) {
    PyArray_Descr *descr = numpy_dtype(dtype);
    PyObject *array = descr ? PyArray_SimpleNewFromDescr(rank, shape, descr) : NULL;
    // The ValueError is for a size that passes the address space.
    if (array || !port || !descr ||
        !(PyErr_ExceptionMatches(PyExc_MemoryError) || PyErr_ExceptionMatches(PyExc_ValueError)))
        return (PyArrayObject *)array;
    PyErr_Clear();
    PyObject *extents = PyArray_IntTupleFromIntp(rank, shape);
    if (extents)
        raise_error(EAVES_ERROR_MEMORY,
                    PyUnicode_FromFormat("out of memory for output '%s', of type %s and shape %S",
                                         port->name, eaves_dtype_name(dtype), extents));
    Py_XDECREF(extents);
    return NULL;
}

PyArrayObject *array_for_output(PyObject *buffer, const eaves_port *port, eaves_tensor *tensor) {
    npy_intp shape[EAVES_MAX_RANK];
    for (int axis = 0; axis < tensor->rank; axis++)
        shape[axis] = tensor->shape[axis];
    PyArrayObject *array = buffer == Py_None ? new_array(port, tensor->dtype, tensor->rank, shape)
                                             : writable(buffer, port, tensor->rank, shape);
    if (array)
        tensor->data = PyArray_DATA(array);
    return array;
}
