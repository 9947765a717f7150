// NumPy arrays as tensors.
#include "binding.h"

static int type_number(eaves_dtype dtype) {
    switch (dtype) {
    case EAVES_F32: return NPY_FLOAT32;
    case EAVES_F64: return NPY_FLOAT64;
    case EAVES_BOOL: return NPY_BOOL;
    case EAVES_I8: return NPY_INT8;
    case EAVES_I16: return NPY_INT16;
    case EAVES_I32: return NPY_INT32;
    case EAVES_I64: return NPY_INT64;
    case EAVES_U8: return NPY_UINT8;
    case EAVES_U16: return NPY_UINT16;
    case EAVES_U32: return NPY_UINT32;
    case EAVES_U64: return NPY_UINT64;
    }
    return NPY_NOTYPE;
}

PyArray_Descr *numpy_dtype(eaves_dtype dtype) {
    return PyArray_DescrFromType(type_number(dtype));
}

// Byte order aside. NumPy numbers `long` and `long long` apart, though both are int64.
static bool has_type(PyArrayObject *array, eaves_dtype dtype) {
    int given = PyArray_TYPE(array), wanted = type_number(dtype);
    return given == wanted || (PyTypeNum_ISINTEGER(given) && PyArray_EquivTypenums(given, wanted));
}

static void *raise_wrong_type(const char *role, const eaves_port *port, PyArrayObject *array) {
    PyArray_Descr *wanted = numpy_dtype(port->dtype);
    raise_argument_error("%s '%s' has type %S, but the model needs %S", role, port->name,
                         PyArray_DESCR(array), wanted);
    Py_DECREF(wanted);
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
    int wanted = type_number(dtype);
    return PyArray_SIZE(array) == 0 || (PyArray_ISFLOAT(array) && PyTypeNum_ISFLOAT(wanted)) ||
           (PyArray_ISINTEGER(array) && !PyTypeNum_ISBOOL(wanted));
}

static PyArrayObject *as_array(PyObject *value, const eaves_port *port) {
    if (PyArray_Check(value))
        return (PyArrayObject *)Py_NewRef(value);
    PyArrayObject *array = (PyArrayObject *)PyArray_FROM_O(value);
    if (array && takes_input_type(value, array, port->dtype)) {
        Py_DECREF(array);
        array = (PyArrayObject *)PyArray_FromAny(value, numpy_dtype(port->dtype), 0, 0, 0, NULL);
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
        return (PyArrayObject *)Py_NewRef(array);
    return (PyArrayObject *)PyArray_FromArray(array, numpy_dtype(port->dtype), NPY_ARRAY_IN_ARRAY);
}

PyArrayObject *array_for_input(PyObject *value, const eaves_port *port, eaves_tensor *tensor) {
    PyArrayObject *given = as_array(value, port);
    PyArrayObject *array = given ? readable(given, port) : NULL;
    Py_XDECREF(given);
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
    for (eaves_dtype dtype = EAVES_F32; dtype <= EAVES_U64; dtype++)
        if (has_type(array, dtype))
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

PyArrayObject *array_for_output(PyObject *buffer, const eaves_port *port, eaves_tensor *tensor) {
    npy_intp shape[EAVES_MAX_RANK];
    for (int axis = 0; axis < tensor->rank; axis++)
        shape[axis] = tensor->shape[axis];
    PyArrayObject *array =
        buffer == Py_None
            ? (PyArrayObject *)PyArray_SimpleNew(tensor->rank, shape, type_number(tensor->dtype))
            : writable(buffer, port, tensor->rank, shape);
    if (array)
        tensor->data = PyArray_DATA(array);
    return array;
}
