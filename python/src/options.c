// What surrounds a library call that compiles: its options, its callbacks, and the GIL.
#include "binding.h"

static bool set_options(eaves_options *options, PyObject *settings) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(settings); i++) {
        const char *key, *value;
        if (!PyArg_Parse(PyList_GET_ITEM(settings, i), "(ss)", &key, &value))
            return false;
        eaves_error *error = eaves_options_set(options, key, value);
        if (error) {
            raise_library_error(error);
            return false;
        }
    }
    return true;
}

// Called without the GIL. An exception, such as that of Ctrl-C, stays set and cancels the compile.
static int report_progress(void *listener, const char *phase, int done, int total) {
    PyGILState_STATE gil = PyGILState_Ensure();
    if (!PyErr_Occurred() && PyErr_CheckSignals() == 0)
        Py_XDECREF(PyObject_CallMethod(listener, "progress", "sii", phase, done, total));
    int cancel = PyErr_Occurred() != NULL;
    PyGILState_Release(gil);
    return cancel;
}

// Called without the GIL.
static void report_warning(void *listener, const char *text) {
    PyGILState_STATE gil = PyGILState_Ensure();
    if (!PyErr_Occurred())
        Py_XDECREF(PyObject_CallMethod(listener, "warning", "y", text));
    PyGILState_Release(gil);
}

bool request_begin(Request *request, PyObject *source, PyObject *settings, PyObject *listener) {
    *request = (Request){.options = eaves_options_new()};
    if (!request->options) {
        PyErr_NoMemory();
        return false;
    }
    eaves_options_set_progress(request->options, report_progress, listener);
    eaves_options_set_warning(request->options, report_warning, listener);
    if (!set_options(request->options, settings) ||
        (PyUnicode_Check(source)
             ? !PyUnicode_FSConverter(source, &request->path)
             : PyObject_GetBuffer(source, &request->contents, PyBUF_SIMPLE) < 0)) {
        eaves_options_free(request->options);
        return false;
    }
    request->thread = PyEval_SaveThread();
    return true;
}

bool request_end(Request *request, eaves_error *error) {
    PyEval_RestoreThread(request->thread);
    eaves_options_free(request->options);
    Py_XDECREF(request->path);
    PyBuffer_Release(&request->contents);
    // Ctrl-C also kills the C compilers. The interrupt is the cause to report, not their failure.
    if (PyErr_Occurred() || PyErr_CheckSignals() < 0) {
        eaves_error_free(error);
        return false;
    }
    if (!error)
        return true;
    raise_library_error(error);
    return false;
}
