// What surrounds a library call that compiles: its options, its callbacks, and the GIL.
#include "binding.h"

#include "engine/options.h"

// A value may hold a name from the model, which need not be UTF-8.
static bool set_option(eaves_options *options, PyObject *pair) {
    PyObject *encoded = NULL;
    const char *key, *value;
    bool ok = PyArg_Parse(pair, "(sO&)", &key, encode_name, &encoded) &&
              PyArg_Parse(encoded, "y", &value) &&
              library_succeeded(eaves_options_set(options, key, value));
    Py_XDECREF(encoded);
    return ok;
}

static bool set_options(eaves_options *options, PyObject *settings) {
    for (Py_ssize_t i = 0; i < PyList_Size(settings); i++)
        if (!set_option(options, PyList_GetItem(settings, i)))
            return false;
    if (!options->on_gpu)
        return true;
    PyObject *module = PyImport_ImportModule("eaves._cuda");
    PyObject *result = module ? PyObject_CallMethod(module, "offer_packaged_nvrtc", NULL) : NULL;
    Py_XDECREF(result);
    Py_XDECREF(module);
    return result;
}

// Called without the GIL. An exception, such as that of Ctrl-C, stays set and cancels the compile.
static int report_progress(void *listener, const char *phase, int done, int total) {
    PyGILState_STATE gil = PyGILState_Ensure();
    if (!PyErr_Occurred() && PyErr_CheckSignals() == 0 && run_options_allow(compiling_for))
        Py_XDECREF(PyObject_CallMethod(listener, "progress", "sii", phase, done, total));
    int cancel = PyErr_Occurred() != NULL;
    PyGILState_Release(gil);
    return cancel;
}

// Called without the GIL.
static void tell(PyObject *listener, const char *method, const char *text) {
    PyGILState_STATE gil = PyGILState_Ensure();
    if (!PyErr_Occurred())
        Py_XDECREF(PyObject_CallMethod(listener, method, "y", text));
    PyGILState_Release(gil);
}

static void report_warning(void *listener, const char *text) {
    tell(listener, "warning", text);
}

static void report_external(void *listener, const char *location) {
    tell(listener, "external", location);
}

// The strings are borrowed from the source, which outlives the request.
static bool take_relocated(Request *request, PyObject *source) {
    eaves_options *options = request->options;
    PyObject *contents, *external, *tuning;
    if (!PyArg_ParseTuple(source, "OO!O", &contents, &PyList_Type, &external, &tuning) ||
        (tuning != Py_None && !PyArg_Parse(tuning, "y", &options->tuning)))
        return false;
    int count = (int)PyList_Size(external);
    ExternalPath *paths = PyMem_Calloc((size_t)count + 1, sizeof *paths);
    if (!paths)
        return PyErr_NoMemory();
    options->external_paths = (ExternalPaths){.items = paths, .count = count};
    for (int i = 0; i < count; i++)
        if (!PyArg_ParseTuple(PyList_GetItem(external, i), "yy", &paths[i].location,
                              &paths[i].path))
            return false;
    return PyObject_GetBuffer(contents, &request->contents, PyBUF_SIMPLE) == 0;
}

static bool take_source(Request *request, PyObject *source) {
    if (PyUnicode_Check(source))
        return PyUnicode_FSConverter(source, &request->path);
    if (PyTuple_Check(source))
        return take_relocated(request, source);
    return PyObject_GetBuffer(source, &request->contents, PyBUF_SIMPLE) == 0;
}

static void free_options(eaves_options *options) {
    PyMem_Free(options->external_paths.items);
    eaves_options_free(options);
}

bool request_begin(Request *request, PyObject *source, PyObject *settings, PyObject *listener) {
    *request = (Request){.options = eaves_options_new()};
    if (!request->options) {
        PyErr_NoMemory();
        return false;
    }
    eaves_options_set_progress(request->options, report_progress, listener);
    eaves_options_set_warning(request->options, report_warning, listener);
    request->options->progress.watch_run = interrupt_watch;
    request->options->external_found = (Listener){report_external, listener};
    if (!set_options(request->options, settings) || !take_source(request, source)) {
        free_options(request->options);
        return false;
    }
    request->thread = PyEval_SaveThread();
    return true;
}

bool request_end(Request *request, eaves_error *error) {
    PyEval_RestoreThread(request->thread);
    free_options(request->options);
    Py_XDECREF(request->path);
    PyBuffer_Release(&request->contents);
    // Ctrl-C also kills the C compilers. The interrupt is the cause to report, not their failure.
    if (PyErr_Occurred() || PyErr_CheckSignals() < 0) {
        eaves_error_free(error);
        return false;
    }
    return library_succeeded(error);
}
