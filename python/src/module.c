// The module object, and eaves.Error.
#define BINDING_IMPORTS_NUMPY
#include "device.h"

static const char *status_name(eaves_status status) {
    switch (status) {
    case EAVES_ERROR_ARGUMENT: return "argument";
    case EAVES_ERROR_MODEL: return "model";
    case EAVES_ERROR_UNSUPPORTED: return "unsupported";
    case EAVES_ERROR_IO: return "io";
    case EAVES_ERROR_COMPILER: return "compiler";
    case EAVES_ERROR_MEMORY: return "memory";
    case EAVES_ERROR_CANCELLED: return "cancelled";
    case EAVES_ERROR_DEVICE: return "device";
    case EAVES_ERROR_INTERNAL:
    case EAVES_OK: break;
    }
    return "internal";
}

void raise_error(eaves_status status, PyObject *message) {
    PyObject *module = message ? PyImport_ImportModule("eaves._error") : NULL;
    PyObject *error =
        module ? PyObject_CallMethod(module, "Error", "Os", message, status_name(status)) : NULL;
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    Py_XDECREF(module);
    Py_XDECREF(message);
}

void *raise_library_error(eaves_error *error) {
    // A message quotes paths and node names, and neither need be UTF-8.
    const char *text = eaves_error_message(error);
    raise_error(eaves_error_status(error),
                PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace"));
    eaves_error_free(error);
    return NULL;
}

void *raise_argument_error(const char *format, ...) {
    va_list args;
    va_start(args, format);
    raise_error(EAVES_ERROR_ARGUMENT, PyUnicode_FromFormatV(format, args));
    va_end(args);
    return NULL;
}

PyObject *decode_name(const char *name) {
    return PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "surrogateescape");
}

PyObject *map_items(const void *items, size_t size, int count,
                    PyObject *convert(const void *item)) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = convert((const char *)items + size * (size_t)i);
        PyTuple_SetItem(tuple, i, item);
        if (!item)
            Py_CLEAR(tuple);
    }
    return tuple;
}

int encode_name(PyObject *name, void *bytes) {
    *(PyObject **)bytes = PyUnicode_AsEncodedString(name, "utf-8", "surrogateescape");
    return *(PyObject **)bytes != NULL;
}

PyMODINIT_FUNC PyInit__core(void);

PyMODINIT_FUNC PyInit__core(void) {
    static PyMethodDef functions[] = {
        {"verify", binding_verify, METH_VARARGS, NULL},
        {"compare", binding_compare, METH_VARARGS, NULL},
        {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "eaves._core", .m_size = -1,
                                     .m_methods = functions};
    if (_import_array() < 0 || !stopping_init())
        return NULL;
    PyObject *module = PyModule_Create(&definition);
    PyObject *model = module ? model_type_new() : NULL;
    if (!model || PyModule_AddObjectRef(module, "Model", model) < 0 ||
        !device_array_add_type(module) || PyModule_AddFunctions(module, gpu_functions) < 0 ||
        PyModule_AddFunctions(module, variant_functions) < 0 ||
        PyModule_AddFunctions(module, saving_functions) < 0 ||
        PyModule_AddFunctions(module, analyze_functions) < 0 ||
        PyModule_AddFunctions(module, bench_functions) < 0 ||
        PyModule_AddFunctions(module, trace_functions) < 0 ||
        PyModule_AddFunctions(module, stopping_functions) < 0 ||
        PyModule_AddStringConstant(module, "version", eaves_version()) < 0)
        Py_CLEAR(module);
    Py_XDECREF(model);
    return module;
}
