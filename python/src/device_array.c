// The type eaves.DeviceArray.
#include "device.h"
#include "dlpack.h"

static PyTypeObject *array_type; // set once, as the module is

bool device_array_check(PyObject *value) {
    return Py_IS_TYPE(value, array_type);
}

DeviceArray *device_array_view(const eaves_tensor *tensor, int number) {
    DeviceArray *self = (DeviceArray *)PyType_GenericAlloc(array_type, 0);
    if (self) {
        self->tensor = *tensor;
        self->number = number;
    }
    return self;
}

DeviceArray *device_array_new(CudaDevice *device, const eaves_tensor *tensor) {
    DeviceArray *self = device_array_view(tensor, cuda_attributes(device)->number);
    if (!self)
        return NULL;
    Diag diag = {0};
    // The driver may wait, and a thread that feeds the GPU may need the GIL meanwhile.
    PyThreadState *thread = PyEval_SaveThread();
    self->block = cuda_block_take(device, eaves_tensor_bytes(tensor), "a tensor", &diag);
    PyEval_RestoreThread(thread);
    if (!diag_succeeded(&diag)) {
        Py_DECREF(self);
        return NULL;
    }
    self->tensor.data = self->block->address;
    return self;
}

static bool copy_and_wait(const DeviceArray *self, CudaDirection direction, void *other,
                          size_t size) {
    Diag diag = {0};
    PyThreadState *thread = PyEval_SaveThread();
    CudaDevice *device = self->block ? cuda_device_share(self->block->device)
                                     : cuda_device_open(self->number, &diag);
    void *own = self->tensor.data;
    bool outward = direction == CUDA_TO_HOST;
    bool ok = device && cuda_copy_and_wait(device, NULL, direction, outward ? other : own,
                                           outward ? own : other, size, &diag);
    cuda_device_close(device);
    PyEval_RestoreThread(thread);
    return ok || diag_succeeded(&diag);
}

bool device_array_copy(const DeviceArray *self, CudaDirection direction, void *other) {
    return copy_and_wait(self, direction, other, eaves_tensor_bytes(&self->tensor));
}

bool device_array_settle(const DeviceArray *self) {
    return copy_and_wait(self, CUDA_TO_HOST, NULL, 0);
}

static void array_dealloc(PyObject *object) {
    DeviceArray *self = (DeviceArray *)object;
    cuda_block_give(self->block);
    if (self->loan) {
        // The lender may run Python code, and an exception may be on its way.
        PyObject *type, *error, *trace;
        PyErr_Fetch(&type, &error, &trace);
        self->end_loan(self->loan);
        PyErr_Restore(type, error, trace);
    }
    PyTypeObject *type = Py_TYPE(object);
    PyObject_Free(object);
    Py_DECREF(type);
}

PyObject *device_array_numpy(PyObject *object, PyObject *Py_UNUSED(args)) {
    const DeviceArray *self = (DeviceArray *)object;
    eaves_tensor copy = self->tensor;
    PyObject *array = (PyObject *)array_for_output(Py_None, NULL, &copy);
    if (array && !device_array_copy(self, CUDA_TO_HOST, copy.data))
        Py_CLEAR(array);
    return array;
}

// NumPy itself converts the result to the type that it asked for.
static PyObject *array_as_numpy(PyObject *object, PyObject *args, PyObject *keywords) {
    static char *names[] = {"dtype", "copy", NULL};
    PyObject *dtype = Py_None, *copy = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "|OO:__array__", names, &dtype, &copy))
        return NULL;
    if (copy == Py_False)
        return PyErr_Format(PyExc_ValueError, "NumPy cannot have a GPU's tensor without a copy");
    return device_array_numpy(object, NULL);
}

static PyObject *array_write(PyObject *object, PyObject *value) {
    const DeviceArray *self = (DeviceArray *)object;
    eaves_tensor source;
    PyArrayObject *array = array_for_tensor(value, "the argument", "np_arr", &source);
    if (!array)
        return NULL;
    bool fits =
        !self->read_only && eaves_tensor_bytes(&source) == eaves_tensor_bytes(&self->tensor);
    if (!fits)
        raise_argument_error("the tensor on the GPU is read-only, or of another size");
    bool ok = fits && device_array_copy(self, CUDA_TO_DEVICE, source.data);
    Py_DECREF(array);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *array_data_ptr(PyObject *object, PyObject *Py_UNUSED(args)) {
    return PyLong_FromVoidPtr(((DeviceArray *)object)->tensor.data);
}

static PyObject *array_dlpack_device(PyObject *object, PyObject *Py_UNUSED(args)) {
    return Py_BuildValue("ii", DL_CUDA, ((DeviceArray *)object)->number);
}

static PyObject *extent_object(const void *extent) {
    return PyLong_FromLongLong(*(const int64_t *)extent);
}

static PyObject *array_shape(PyObject *object, void *Py_UNUSED(closure)) {
    const eaves_tensor *tensor = &((DeviceArray *)object)->tensor;
    return MAP(tensor->shape, tensor->rank, extent_object);
}

static PyObject *array_dtype(PyObject *object, void *Py_UNUSED(closure)) {
    return (PyObject *)numpy_dtype(((DeviceArray *)object)->tensor.dtype);
}

static PyObject *array_device(PyObject *object, void *Py_UNUSED(closure)) {
    return PyUnicode_FromFormat("cuda:%d", ((DeviceArray *)object)->number);
}

static PyObject *array_repr(PyObject *object) {
    const DeviceArray *self = (DeviceArray *)object;
    PyObject *shape = array_shape(object, NULL);
    PyObject *text =
        shape ? PyUnicode_FromFormat("<eaves.DeviceArray %s %R on cuda:%d>",
                                     eaves_dtype_name(self->tensor.dtype), shape, self->number)
              : NULL;
    Py_XDECREF(shape);
    return text;
}

bool device_array_add_type(PyObject *module) {
    static PyMethodDef methods[] = {
        {"numpy", device_array_numpy, METH_NOARGS,
         "numpy($self, /)\n--\n\nA copy in the host's memory."},
        {"data_ptr", array_data_ptr, METH_NOARGS,
         "data_ptr($self, /)\n--\n\nThe device address, which is good while the array lives."},
        {"__array__", (PyCFunction)(void (*)(void))array_as_numpy, METH_VARARGS | METH_KEYWORDS,
         NULL},
        {"__dlpack__", (PyCFunction)(void (*)(void))dlpack_lend, METH_VARARGS | METH_KEYWORDS,
         NULL},
        {"__dlpack_device__", array_dlpack_device, METH_NOARGS, NULL},
        {"_write", array_write, METH_O, NULL},
        {0},
    };
    static PyGetSetDef properties[] = {
        {.name = "shape", .get = array_shape},
        {.name = "dtype", .get = array_dtype},
        {.name = "device", .get = array_device},
        {0},
    };
    static PyType_Slot slots[] = {
        {Py_tp_doc, "A row-major tensor on a GPU. `torch.from_dlpack` takes it with no copy."},
        {Py_tp_dealloc, (void *)array_dealloc},
        {Py_tp_repr, (void *)array_repr},
        {Py_tp_methods, methods},
        {Py_tp_getset, properties},
        {0},
    };
    static PyType_Spec spec = {
        .name = "eaves.DeviceArray",
        .basicsize = sizeof(DeviceArray),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = slots,
    };
    array_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return array_type && PyModule_AddObjectRef(module, "DeviceArray", (PyObject *)array_type) == 0;
}
