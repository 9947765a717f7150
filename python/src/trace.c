// eaves_trace, in a capsule. eaves/trace.py keeps each one to a single thread.
#include "binding.h"

static const char capsule_name[] = "eaves.trace";

static void free_capsule(PyObject *capsule) {
    eaves_trace_free(PyCapsule_GetPointer(capsule, capsule_name));
}

static int as_trace(PyObject *capsule, void *trace) {
    return (*(void **)trace = PyCapsule_GetPointer(capsule, capsule_name)) != NULL;
}

static bool configure(eaves_trace *trace, PyObject *settings) {
    for (Py_ssize_t i = 0; i < PyList_Size(settings); i++) {
        const char *key, *value;
        if (!PyArg_Parse(PyList_GetItem(settings, i), "(sy)", &key, &value))
            return false;
        eaves_error *error = eaves_trace_set(trace, key, value);
        if (error)
            return raise_library_error(error);
    }
    return true;
}

static PyObject *open_trace(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    PyObject *settings;
    if (!PyArg_ParseTuple(args, "yO!", &path, &PyList_Type, &settings))
        return NULL;
    eaves_trace *trace = eaves_trace_new();
    PyObject *capsule = trace ? PyCapsule_New(trace, capsule_name, free_capsule) : PyErr_NoMemory();
    if (!capsule)
        eaves_trace_free(trace);
    if (!capsule || !configure(trace, settings)) {
        Py_XDECREF(capsule);
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    eaves_error *error = eaves_trace_open(trace, path);
    PyEval_RestoreThread(thread);
    if (!error)
        return capsule;
    Py_DECREF(capsule);
    return raise_library_error(error);
}

static PyObject *report_trace(PyObject *Py_UNUSED(module), PyObject *args) {
    eaves_trace *trace;
    const char *format;
    if (!PyArg_ParseTuple(args, "O&s", as_trace, &trace, &format))
        return NULL;
    char *text;
    PyThreadState *thread = PyEval_SaveThread();
    eaves_error *error = eaves_trace_report(trace, format, &text);
    PyEval_RestoreThread(thread);
    PyObject *result = error ? raise_library_error(error) : decode_name(text);
    free(text);
    return result;
}

static PyObject *next_batch(PyObject *Py_UNUSED(module), PyObject *capsule) {
    eaves_trace *trace;
    if (!as_trace(capsule, &trace))
        return NULL;
    const eaves_trace_batch *batch;
    PyThreadState *thread = PyEval_SaveThread();
    eaves_error *error = eaves_trace_next_batch(trace, &batch);
    PyEval_RestoreThread(thread);
    if (error)
        return raise_library_error(error);
    PyObject *tables = PyDict_New();
    for (const eaves_trace_table *t = batch->tables;
         tables && t < batch->tables + EAVES_TRACE_TABLES; t++) {
        PyObject *csv = PyBytes_FromStringAndSize(t->csv, (Py_ssize_t)t->size);
        if (!csv || PyDict_SetItemString(tables, t->name, csv) < 0)
            Py_CLEAR(tables);
        Py_XDECREF(csv);
    }
    return Py_BuildValue("NNN", tables, PyBool_FromLong(batch->last), decode_name(batch->warnings));
}

PyMethodDef trace_functions[] = {
    {"trace_open", open_trace, METH_VARARGS, NULL},
    {"trace_report", report_trace, METH_VARARGS, NULL},
    {"trace_next_batch", next_batch, METH_O, NULL},
    {0},
};
