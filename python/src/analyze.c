// eaves_analyze. Its result crosses as JSON, which _analysis.py reads.
#include "binding.h"

// Takes over the text, which is NULL if the call failed.
static PyObject *from_report(char *text, bool succeeded) {
    PyObject *report = succeeded ? PyBytes_FromString(text) : NULL;
    free(text);
    return report;
}

static eaves_error *analyze_on(const Request *request, const eaves_device *device, char **text) {
    eaves_analysis *analysis;
    eaves_error *error =
        request->path
            ? eaves_analyze(PyBytes_AsString(request->path), request->options, device, &analysis)
            : eaves_analyze_bytes(request->contents.buf, (size_t)request->contents.len,
                                  request->options, device, &analysis);
    if (!error)
        error = eaves_analysis_report(analysis, "jsonl", NULL, text);
    eaves_analysis_free(analysis);
    return error;
}

static PyObject *analyze(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source, *settings, *listener;
    const char *name;
    Request request;
    if (!PyArg_ParseTuple(args, "OO!Oy", &source, &PyList_Type, &settings, &listener, &name) ||
        !request_begin(&request, source, settings, listener))
        return NULL;
    eaves_device *device;
    char *text = NULL;
    eaves_error *error = eaves_device_open(name, request.options, &device);
    if (!error)
        error = analyze_on(&request, device, &text);
    eaves_device_free(device);
    return from_report(text, request_end(&request, error));
}

PyMethodDef analyze_functions[] = {
    {"analyze", analyze, METH_VARARGS, NULL},
    {0},
};
