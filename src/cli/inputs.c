// A model's inputs, and its expected outputs: .npy, .pb and .bin files, and seeded random tensors.
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "cli/report.h"
#include "driver/verify.h"
#include "import/onnx/onnx.h"
#include "runtime/npy.h"

typedef struct Gathering {
    Arena *arena;
    Diag *diag;
    const eaves_model *model;
    bool outputs; // the ports are the model's outputs, though they are called inputs here
    int count;
    const char **paths; // NULL where none is given
    eaves_tensor *tensors;
    Table extents; // by dimension name, as far as the tensors so far settle them
} Gathering;

static const eaves_port *port_at(const Gathering *gathering, int input) {
    return (gathering->outputs ? eaves_model_output : eaves_model_input)(gathering->model, input);
}

static const char *role(const Gathering *gathering) {
    return gathering->outputs ? "output" : "input";
}

static const char *port_type(Arena *arena, const eaves_port *port) {
    return report_type(arena, eaves_dtype_name(port->dtype), port->rank, port->shape,
                       port->dim_names);
}

static const char *list_inputs(const Gathering *gathering, bool only_missing) {
    Text text = {.arena = gathering->arena};
    for (int i = 0; i < gathering->count; i++) {
        if (!only_missing || !gathering->paths[i])
            text_printf(&text, "%s'%s' %s", text.length ? ", " : "", port_at(gathering, i)->name,
                        port_type(gathering->arena, port_at(gathering, i)));
    }
    return text_string(&text);
}

// Both a name and a path may hold "=", so the longest name that fits wins.
static bool assign(Gathering *gathering, const char *assignment) {
    int input = -1;
    size_t longest = 0;
    for (int i = 0; i < gathering->count; i++) {
        const char *name = port_at(gathering, i)->name;
        size_t length = strlen(name);
        if (length >= longest && strncmp(assignment, name, length) == 0 &&
            assignment[length] == '=') {
            input = i;
            longest = length;
        }
    }
    if (input < 0)
        return diag_fail(gathering->diag, EAVES_ERROR_ARGUMENT,
                         "the model has no %s '%.*s'; it %s %s", role(gathering),
                         (int)strcspn(assignment, "="), assignment,
                         gathering->outputs ? "gives" : "takes",
                         gathering->count ? list_inputs(gathering, false) : "none");
    if (gathering->paths[input])
        return diag_fail(gathering->diag, EAVES_ERROR_ARGUMENT, "%s '%s' is given twice",
                         role(gathering), port_at(gathering, input)->name);
    gathering->paths[input] = assignment + longest + 1;
    return true;
}

static void learn_extents(Gathering *gathering, int input) {
    const eaves_port *port = port_at(gathering, input);
    eaves_tensor *tensor = &gathering->tensors[input];
    for (int axis = 0; axis < port->rank && port->rank == tensor->rank; axis++) {
        if (port->dim_names[axis])
            table_put_string(&gathering->extents, port->dim_names[axis], &tensor->shape[axis]);
    }
}

// The port's type and shape, with 1 for each extent that is not settled. Counts those, and gives
// the last one's axis.
static int shape_from_port(const Gathering *gathering, int input, int *open_axis) {
    const eaves_port *port = port_at(gathering, input);
    eaves_tensor *tensor = &gathering->tensors[input];
    *tensor = (eaves_tensor){.dtype = port->dtype, .rank = port->rank};
    int open = 0;
    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = port->dim_names[axis];
        const int64_t *known =
            name ? table_get_string(&gathering->extents, name) : &port->shape[axis];
        tensor->shape[axis] = known ? *known : 1;
        if (!known) {
            open++;
            *open_axis = axis;
        }
    }
    return open;
}

static void copy_data(Gathering *gathering, eaves_tensor *tensor, const void *data) {
    size_t size = eaves_tensor_bytes(tensor);
    tensor->data = memcpy(tensor_memory(gathering->arena, size), data, size);
}

static bool read_npy(Gathering *gathering, int input) {
    NpyArray array;
    NpyError error;
    if (!npy_read(gathering->paths[input], &array, &error))
        return diag_fail(gathering->diag, EAVES_ERROR_ARGUMENT, "%s: %s", gathering->paths[input],
                         error.message);
    eaves_tensor *tensor = &gathering->tensors[input];
    *tensor = (eaves_tensor){.dtype = (eaves_dtype)array.dtype, .rank = array.rank};
    memcpy(tensor->shape, array.shape, sizeof *array.shape * (size_t)array.rank);
    copy_data(gathering, tensor, array.data);
    free(array.data);
    return true;
}

static bool decode_proto(Gathering *gathering, int input, const FileMap *file) {
    return onnx_read_tensor(gathering->arena, file->bytes, file->size, &gathering->tensors[input],
                            gathering->diag);
}

static bool decode_raw(Gathering *gathering, int input, const FileMap *file) {
    eaves_tensor *tensor = &gathering->tensors[input];
    const char *type = port_type(gathering->arena, port_at(gathering, input));
    int axis = 0, open = shape_from_port(gathering, input, &axis);
    if (open > 1)
        return diag_fail(gathering->diag, EAVES_ERROR_ARGUMENT,
                         "a raw file's size settles only one dimension of %s; bind the others "
                         "with --dim NAME=N",
                         type);
    size_t unit = eaves_tensor_bytes(tensor);
    if (open && unit)
        tensor->shape[axis] = (int64_t)(file->size / unit);
    if (eaves_tensor_bytes(tensor) != file->size)
        return diag_fail(gathering->diag, EAVES_ERROR_ARGUMENT,
                         "the file has %zu bytes, but %s needs %s%zu", file->size, type,
                         open ? "a multiple of " : "", unit);
    copy_data(gathering, tensor, file->bytes);
    return true;
}

// A file with any other ending, such as a pipe, is taken for .npy, which can be recognised.
static bool read_input(Gathering *gathering, int input) {
    const char *path = gathering->paths[input];
    bool raw = has_ending(path, ".bin");
    if (!raw && !has_ending(path, ".pb"))
        return read_npy(gathering, input);
    FileMap file;
    if (!file_map(path, &file, gathering->diag))
        return false;
    bool ok = (raw ? decode_raw : decode_proto)(gathering, input, &file);
    file_unmap(&file);
    return ok || diag_context(gathering->diag, "%s", path);
}

static void draw_input(Gathering *gathering, int input) {
    eaves_tensor *tensor = &gathering->tensors[input];
    int axis;
    shape_from_port(gathering, input, &axis);
    tensor->data = tensor_memory(gathering->arena, eaves_tensor_bytes(tensor));
    verify_draw(tensor, input);
}

// Files that state their shapes go first, and settle dimensions for the rest.
static bool read_files(Gathering *gathering, bool raw) {
    for (int i = 0; i < gathering->count; i++) {
        if (!gathering->paths[i] || has_ending(gathering->paths[i], ".bin") != raw)
            continue;
        if (!read_input(gathering, i))
            return diag_context(gathering->diag, "%s '%s'", role(gathering),
                                port_at(gathering, i)->name);
        learn_extents(gathering, i);
    }
    return true;
}

static Gathering gathering_new(Invocation *invocation, const eaves_model *model, bool outputs) {
    Arena *arena = invocation->arena;
    int count = outputs ? eaves_model_output_count(model) : eaves_model_input_count(model);
    return (Gathering){.arena = arena,
                       .diag = invocation->diag,
                       .model = model,
                       .outputs = outputs,
                       .count = count,
                       .paths = ARENA_NEW(arena, const char *, count),
                       .tensors = ARENA_NEW(arena, eaves_tensor, count),
                       .extents = {.arena = arena}};
}

static bool assign_all(Gathering *gathering, const char **assignments, int count) {
    for (int i = 0; i < count; i++) {
        if (!assign(gathering, assignments[i]))
            return false;
    }
    return true;
}

// The tensors of the files, with their ports' names. NULL on failure.
static eaves_named_tensor *read_named(Gathering *gathering, const char **assignments, int count) {
    if (!assign_all(gathering, assignments, count) || !read_files(gathering, false) ||
        !read_files(gathering, true))
        return NULL;
    eaves_named_tensor *named = ARENA_NEW(gathering->arena, eaves_named_tensor, count), *at = named;
    for (int i = 0; i < gathering->count; i++) {
        if (gathering->paths[i])
            *at++ = (eaves_named_tensor){
                arena_format(gathering->arena, "%s", port_at(gathering, i)->name),
                gathering->tensors[i]};
    }
    return named;
}

bool inputs_for_verify(Invocation *invocation, const eaves_model *model,
                       eaves_verify_request *request) {
    Gathering inputs = gathering_new(invocation, model, false);
    request->input_count = invocation->inputs.count;
    request->inputs = read_named(&inputs, invocation->inputs.items, request->input_count);
    if (!request->inputs)
        return false;
    Gathering outputs = gathering_new(invocation, model, true);
    outputs.extents = inputs.extents;
    request->expected_count = invocation->expected.count;
    request->expected = read_named(&outputs, invocation->expected.items, request->expected_count);
    return request->expected;
}

eaves_tensor *inputs_gather(Invocation *invocation, const eaves_model *model) {
    Gathering gathering = gathering_new(invocation, model, false);
    int count = gathering.count;
    if (!assign_all(&gathering, invocation->inputs.items, invocation->inputs.count))
        return NULL;
    if (invocation->inputs.count < count && !invocation->random_inputs) {
        diag_fail(gathering.diag, EAVES_ERROR_ARGUMENT,
                  "missing input: %s. Give each with --input NAME=FILE, or use --random-inputs",
                  list_inputs(&gathering, true));
        return NULL;
    }
    if (!read_files(&gathering, false) || !read_files(&gathering, true))
        return NULL;
    for (int i = 0; i < count; i++) {
        if (!gathering.paths[i])
            draw_input(&gathering, i);
    }
    return gathering.tensors;
}
