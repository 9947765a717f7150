// eaves_verify and eaves_compare. Results are dicts, keyed as the classes in _results.py are.
#include "binding.h"

static PyObject *from_integer(const void *item) {
    return PyLong_FromLongLong(*(const int64_t *)item);
}

static PyObject *from_name(const void *item) {
    return decode_name(*(const char *const *)item);
}

static PyObject *from_input(const void *item) {
    const eaves_named_tensor *input = item;
    return Py_BuildValue("NN", decode_name(input->name), array_from_tensor(&input->tensor));
}

// clang-format off
static PyObject *from_difference(const eaves_difference *difference) {
    return Py_BuildValue("{ss sL sL sd sd sd sN sN}",
                         "agreement", eaves_agreement_name(difference->agreement),
                         "count", (long long)difference->count,
                         "differing", (long long)difference->differing,
                         "error", difference->error,
                         "actual", difference->actual,
                         "expected", difference->expected,
                         "index", MAP(difference->index, abs(difference->rank), from_integer),
                         "shapes_differ", PyBool_FromLong(difference->rank < 0));
}

static PyObject *from_output(const void *item) {
    const eaves_output_result *output = item;
    return Py_BuildValue("{sN sN sN}",
                         "name", decode_name(output->name),
                         "given", PyBool_FromLong(output->given),
                         "difference", from_difference(&output->difference));
}

static PyObject *from_mismatch(const eaves_mismatch *mismatch) {
    if (!mismatch)
        return Py_NewRef(Py_None);
    return Py_BuildValue("{sN sN sN sN sN sN}",
                         "output", decode_name(mismatch->output),
                         "matches_interpreter", PyBool_FromLong(mismatch->matches_interpreter),
                         "located", PyBool_FromLong(mismatch->located),
                         "node", decode_name(mismatch->node),
                         "difference", from_difference(&mismatch->difference),
                         "fused", MAP(mismatch->fused, mismatch->fused_count, from_name));
}

static PyObject *from_level(const eaves_level_result *level, int output_count) {
    return Py_BuildValue("{ss ss sd sN sN}",
                         "name", level->name,
                         "agreement", eaves_agreement_name(level->agreement),
                         "seconds", level->seconds,
                         "outputs", MAP(level->outputs, output_count, from_output),
                         "mismatch", from_mismatch(level->mismatch));
}

static PyObject *from_verification(const eaves_verification *result) {
    PyObject *levels = PyTuple_New(result->level_count);
    for (int i = 0; levels && i < result->level_count; i++) {
        PyObject *level = from_level(&result->levels[i], result->output_count);
        PyTuple_SetItem(levels, i, level);
        if (!level)
            Py_CLEAR(levels);
    }
    if (!levels)
        return NULL;
    return Py_BuildValue("{ss sN sN}",
                         "agreement", eaves_agreement_name(result->agreement),
                         "inputs", MAP(result->inputs, result->input_count, from_input),
                         "levels", levels);
}
// clang-format on

// Describes a list of (name, array) pairs. `owners` gains the arrays that own the data.
static bool describe(PyObject *pairs, const char *role, eaves_named_tensor *named,
                     PyObject *owners) {
    for (Py_ssize_t i = 0; i < PyList_Size(pairs); i++) {
        PyObject *value;
        if (!PyArg_Parse(PyList_GetItem(pairs, i), "(yO)", &named[i].name, &value))
            return false;
        PyArrayObject *array = array_for_tensor(value, role, named[i].name, &named[i].tensor);
        bool kept = array && PyList_Append(owners, (PyObject *)array) == 0;
        Py_XDECREF((PyObject *)array);
        if (!kept)
            return false;
    }
    return true;
}

static PyObject *verify(PyObject *source, PyObject *settings, PyObject *listener,
                        const eaves_verify_request *wanted) {
    Request request;
    if (!request_begin(&request, source, settings, listener))
        return NULL;
    eaves_verification *result = NULL;
    eaves_error *error =
        request.path
            ? eaves_verify(PyBytes_AsString(request.path), request.options, wanted, &result)
            : eaves_verify_bytes(request.contents.buf, (size_t)request.contents.len,
                                 request.options, wanted, &result);
    PyObject *fields = request_end(&request, error) ? from_verification(result) : NULL;
    eaves_verification_free(result);
    return fields;
}

PyObject *binding_verify(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *source, *settings, *listener, *inputs, *expected, *fields = NULL;
    eaves_verify_request wanted = {0};
    if (!PyArg_ParseTuple(args, "OO!OzO!O!", &source, &PyList_Type, &settings, &listener,
                          &wanted.levels, &PyList_Type, &inputs, &PyList_Type, &expected))
        return NULL;
    wanted.input_count = (int)PyList_Size(inputs);
    wanted.expected_count = (int)PyList_Size(expected);
    eaves_named_tensor *named =
        PyMem_Calloc((size_t)wanted.input_count + (size_t)wanted.expected_count, sizeof *named);
    PyObject *owners = named ? PyList_New(0) : PyErr_NoMemory();
    if (named && owners && describe(inputs, "input", named, owners) &&
        describe(expected, "output", named + wanted.input_count, owners)) {
        wanted.inputs = named;
        wanted.expected = named + wanted.input_count;
        fields = verify(source, settings, listener, &wanted);
    }
    Py_XDECREF(owners);
    PyMem_Free(named);
    return fields;
}

PyObject *binding_compare(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *first, *second, *fields = NULL;
    if (!PyArg_ParseTuple(args, "OO", &first, &second))
        return NULL;
    eaves_tensor actual, expected;
    PyArrayObject *left = array_for_tensor(first, "tensor", "actual", &actual);
    PyArrayObject *right = left ? array_for_tensor(second, "tensor", "expected", &expected) : NULL;
    if (right) {
        eaves_difference difference;
        eaves_error *error = eaves_compare(&actual, &expected, &difference);
        fields = error ? raise_library_error(error) : from_difference(&difference);
    }
    Py_XDECREF((PyObject *)left);
    Py_XDECREF((PyObject *)right);
    return fields;
}
