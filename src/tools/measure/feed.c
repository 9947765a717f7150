#include "tools/measure/feed.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/text.h"
#include "compiler/import/onnx/onnx.h"
#include "engine/error.h"
#include "engine/session/execution.h"
#include "engine/session/variant_run.h"
#include "runtime/npy.h"
#include "tools/measure/inputs.h"

// A feed, matched with a model's inputs or with its outputs.
typedef struct Gathering {
    Feed *feed;
    Arena *arena;
    Diag *diag;
    const char *role; // "input" or "output"
    LIST(eaves_port) ports;
    const char **paths; // for each port; NULL where none is given
    eaves_tensor *tensors;
} Gathering;

Feed feed_new(Arena *arena, Diag *diag, const char *const *assignments, int count) {
    return (Feed){arena, diag, assignments, count, {.arena = arena}, {.arena = arena}, NULL};
}

static bool ends_with(const char *path, const char *ending) {
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, ending) == 0;
}

static const char *port_type(Arena *arena, const eaves_port *port) {
    Text text = {.arena = arena};
    text_printf(&text, "%s[%s", eaves_dtype_name(port->dtype), port->rank < 0 ? "..." : "");
    for (int axis = 0; axis < port->rank; axis++) {
        text_append(&text, axis ? ", " : "");
        if (port->dim_names[axis])
            text_append(&text, port->dim_names[axis]);
        else
            text_printf(&text, "%" PRId64, port->shape[axis]);
    }
    text_append(&text, "]");
    return text_string(&text);
}

// An input that the model is compiled for needs no file.
static bool is_missing(const Gathering *gathering, int slot) {
    return !gathering->paths[slot] && !gathering->ports.items[slot].value;
}

static const char *list_ports(const Gathering *gathering, bool only_missing) {
    Text text = {.arena = gathering->arena};
    for (int i = 0; i < gathering->ports.count; i++) {
        if (!only_missing || is_missing(gathering, i))
            text_printf(&text, "%s'%s' %s", text.length ? ", " : "", gathering->ports.items[i].name,
                        port_type(gathering->arena, &gathering->ports.items[i]));
    }
    return text_string(&text);
}

// Both a name and a path may hold "=", so the longest name that fits wins. NULL if none does.
static const eaves_port *find_port(const Gathering *gathering, const char *assignment) {
    const eaves_port *found = NULL;
    size_t longest = 0;
    LIST_EACH (port, gathering->ports) {
        size_t length = strlen(port->name);
        if (length >= longest && strncmp(assignment, port->name, length) == 0 &&
            assignment[length] == '=') {
            found = port;
            longest = length;
        }
    }
    return found;
}

static bool assign(Gathering *gathering, const char *assignment) {
    const eaves_port *port = find_port(gathering, assignment);
    if (!port)
        return diag_fail(gathering->diag, EAVES_ERROR_ARGUMENT,
                         "the model has no %s '%.*s'; it %s %s", gathering->role,
                         (int)strcspn(assignment, "="), assignment,
                         *gathering->role == 'o' ? "gives" : "takes",
                         gathering->ports.count ? list_ports(gathering, false) : "none");
    const char **path = &gathering->paths[port - gathering->ports.items];
    if (*path)
        return diag_fail(gathering->diag, EAVES_ERROR_ARGUMENT, "%s '%s' is given twice",
                         gathering->role, port->name);
    *path = assignment + strlen(port->name) + 1;
    return true;
}

static void learn_extents(Gathering *gathering, int slot) {
    const eaves_port *port = &gathering->ports.items[slot];
    eaves_tensor *tensor = &gathering->tensors[slot];
    for (int axis = 0; axis < port->rank && port->rank == tensor->rank; axis++) {
        if (port->dim_names[axis])
            table_put_string(&gathering->feed->extents, port->dim_names[axis],
                             &tensor->shape[axis]);
    }
}

// The port's type and shape, with 1 for each extent that is not settled. Counts those, and gives
// the last one's axis.
static int shape_from_port(const Gathering *gathering, int slot, int *open_axis) {
    const eaves_port *port = &gathering->ports.items[slot];
    eaves_tensor *tensor = &gathering->tensors[slot];
    *tensor = (eaves_tensor){.dtype = port->dtype, .rank = port->rank};
    int open = 0;
    for (int axis = 0; axis < port->rank; axis++) {
        const char *name = port->dim_names[axis];
        const int64_t *known =
            name ? table_get_string(&gathering->feed->extents, name) : &port->shape[axis];
        tensor->shape[axis] = known ? *known : 1;
        if (!known) {
            open++;
            *open_axis = axis;
        }
    }
    return open;
}

static void copy_data(Gathering *gathering, eaves_tensor *tensor, const void *data) {
    tensor_allocate(gathering->arena, tensor);
    memcpy(tensor->data, data, eaves_tensor_bytes(tensor));
}

static bool read_npy(Gathering *gathering, int slot) {
    NpyArray array;
    NpyError error;
    if (!npy_read(gathering->paths[slot], &array, &error))
        return diag_fail(gathering->diag, EAVES_ERROR_ARGUMENT, "%s: %s", gathering->paths[slot],
                         error.message);
    eaves_tensor *tensor = &gathering->tensors[slot];
    int dtype = npy_type_as(&array, (int)gathering->ports.items[slot].dtype);
    *tensor = (eaves_tensor){.dtype = (eaves_dtype)dtype, .rank = array.rank};
    memcpy(tensor->shape, array.shape, sizeof *array.shape * (size_t)array.rank);
    copy_data(gathering, tensor, array.data);
    free(array.data);
    return true;
}

static bool decode_proto(Gathering *gathering, int slot, const FileMap *file) {
    return onnx_read_tensor(gathering->arena, file->bytes, file->size, &gathering->tensors[slot],
                            gathering->diag);
}

static bool decode_raw(Gathering *gathering, int slot, const FileMap *file) {
    eaves_tensor *tensor = &gathering->tensors[slot];
    const char *type = port_type(gathering->arena, &gathering->ports.items[slot]);
    if (gathering->ports.items[slot].rank < 0)
        return diag_fail(gathering->diag, EAVES_ERROR_ARGUMENT,
                         "a raw file has no shape, and the model gives none; use --shape");
    int axis = 0, open = shape_from_port(gathering, slot, &axis);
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
static bool read_file(Gathering *gathering, int slot) {
    const char *path = gathering->paths[slot];
    bool raw = ends_with(path, ".bin");
    if (!raw && !ends_with(path, ".pb"))
        return read_npy(gathering, slot);
    if (!raw && !onnx_check_file_size(path, gathering->diag))
        return diag_context(gathering->diag, "%s", path);
    FileMap file;
    if (!file_map(path, &file, gathering->diag))
        return false;
    bool ok = (raw ? decode_raw : decode_proto)(gathering, slot, &file);
    file_unmap(&file);
    return ok || diag_context(gathering->diag, "%s", path);
}

static void draw_input(Gathering *gathering, int slot) {
    eaves_tensor *tensor = &gathering->tensors[slot];
    int axis;
    shape_from_port(gathering, slot, &axis);
    tensor_allocate(gathering->arena, tensor);
    input_draw(tensor, &gathering->ports.items[slot], slot);
}

// Files that state their shapes go first, and settle dimensions for the rest.
static bool read_files(Gathering *gathering, bool raw) {
    for (int i = 0; i < gathering->ports.count; i++) {
        if (!gathering->paths[i] || ends_with(gathering->paths[i], ".bin") != raw)
            continue;
        const char *name = gathering->ports.items[i].name;
        const eaves_tensor *known = table_get_string(&gathering->feed->files, name);
        if (known)
            gathering->tensors[i] = *known;
        else if (!read_file(gathering, i))
            return diag_context(gathering->diag, "%s '%s'", gathering->role, name);
        table_put_string(&gathering->feed->files, name, &gathering->tensors[i]);
        learn_extents(gathering, i);
    }
    return true;
}

static Gathering gathering_new(Feed *feed, const eaves_model *model, bool outputs) {
    Gathering gathering = {feed, feed->arena, feed->diag, .role = outputs ? "output" : "input"};
    const eaves_port *port;
    for (int i = 0; (port = (outputs ? eaves_model_output : eaves_model_input)(model, i)); i++)
        LIST_PUSH(feed->arena, gathering.ports, *port);
    return gathering;
}

static bool assign_all(Gathering *gathering) {
    gathering->paths = ARENA_NEW(gathering->arena, const char *, gathering->ports.count);
    gathering->tensors = ARENA_NEW(gathering->arena, eaves_tensor, gathering->ports.count);
    for (int i = 0; i < gathering->feed->count; i++) {
        if (!assign(gathering, gathering->feed->assignments[i]))
            return false;
    }
    return true;
}

static eaves_named_tensor *read_named(Gathering gathering) {
    if (!assign_all(&gathering) || !read_files(&gathering, false) || !read_files(&gathering, true))
        return NULL;
    eaves_named_tensor *named =
        ARENA_NEW(gathering.arena, eaves_named_tensor, gathering.feed->count);
    for (int i = 0, found = 0; i < gathering.ports.count; i++) {
        if (gathering.paths[i])
            named[found++] = (eaves_named_tensor){
                arena_format(gathering.arena, "%s", gathering.ports.items[i].name),
                gathering.tensors[i]};
    }
    return named;
}

eaves_named_tensor *feed_given_inputs(Feed *feed, const eaves_model *model) {
    return read_named(gathering_new(feed, model, false));
}

eaves_named_tensor *feed_given_outputs(Feed *feed, const eaves_model *model, const Feed *inputs) {
    feed->extents = inputs->extents;
    return read_named(gathering_new(feed, model, true));
}

eaves_tensor *feed_inputs(Feed *feed, const eaves_model *model, bool draws) {
    Gathering gathering = gathering_new(feed, model, false);
    if (!assign_all(&gathering))
        return NULL;
    const char *missing = list_ports(&gathering, true);
    if (*missing && !draws) {
        diag_fail(feed->diag, EAVES_ERROR_ARGUMENT,
                  "missing input: %s. Give each with --input NAME=FILE, or use --random-inputs",
                  missing);
        return NULL;
    }
    if (!read_files(&gathering, false) || !read_files(&gathering, true))
        return NULL;
    for (int i = 0; i < gathering.ports.count; i++) {
        if (!gathering.paths[i])
            draw_input(&gathering, i);
    }
    return gathering.tensors;
}

// Variants.

// The usual model's complaint is the clearest one, should the variant fail too.
static void note_mismatch(Feed *feed, eaves_model *model, const eaves_tensor *inputs) {
    eaves_tensor *outputs = ARENA_NEW(feed->arena, eaves_tensor, eaves_model_output_count(model));
    eaves_context *context;
    eaves_error *error = eaves_context_new(model, &context);
    error = error ? error : eaves_context_bind(context, inputs, outputs);
    eaves_context_free(context);
    feed->mismatch = error ? arena_format(feed->arena, "%s", eaves_error_message(error)) : NULL;
    eaves_error_free(error);
}

// Also true if a file cannot be read, which is left in the diagnostic.
static bool takes_files(Feed *feed, eaves_model *model) {
    Gathering gathering = gathering_new(feed, model, false);
    for (int i = 0; i < feed->count; i++)
        if (!find_port(&gathering, feed->assignments[i]))
            return false;
    const eaves_named_tensor *inputs = read_named(gathering);
    if (!inputs || !variant_is_needed(feed->arena, model, inputs, feed->count))
        return true;
    if (feed->count == gathering.ports.count)
        note_mismatch(feed, model, feed_inputs(feed, model, false));
    return false;
}

// Leaves out a port that Eaves cannot take. The load then says why.
static void add_described(Gathering *gathering, const eaves_port_description *described) {
    eaves_port port = {.name = described->name,
                       .dtype = variant_dtype_named(described->type),
                       .rank = described->rank};
    if (!port.dtype || port.rank > EAVES_MAX_RANK)
        return;
    for (int axis = 0; axis < port.rank; axis++) {
        port.shape[axis] = described->shape[axis];
        port.dim_names[axis] = described->dim_names[axis];
    }
    LIST_PUSH(gathering->arena, gathering->ports, port);
}

typedef struct Reading {
    Feed *feed;
    eaves_inspection *survey;
    eaves_named_tensor *inputs;
} Reading;

static bool read_for_survey(void *state) {
    Reading *reading = state;
    Feed *feed = reading->feed;
    const eaves_inspection *survey = reading->survey;
    Gathering gathering = {feed, feed->arena, feed->diag, .role = "input"};
    for (int i = 0; i < survey->input_count; i++)
        add_described(&gathering, &survey->inputs[i]);
    for (int i = 0; i < survey->overridable_count; i++)
        add_described(&gathering, &survey->overridable[i]);
    reading->inputs = read_named(gathering);
    return reading->inputs;
}

// The usual model is loaded first, since reading the file would spoil a start from the cache.
bool feed_load(Feed *feed, const char *path, eaves_options *options, eaves_model **model) {
    eaves_error *refusal = eaves_model_load(path, options, model);
    if (refusal ? !feed->count || eaves_error_status(refusal) != EAVES_ERROR_ARGUMENT
                : takes_files(feed, *model))
        return error_to_diag(refusal, feed->diag) && !diag_failed(feed->diag);
    eaves_error_free(refusal);
    eaves_model_free(*model);
    *model = NULL;

    Reading reading = {.feed = feed};
    bool ok = error_to_diag(eaves_survey(path, options, &reading.survey), feed->diag) &&
              arena_guard(feed->arena, feed->diag, read_for_survey, &reading);
    eaves_inspection_free(reading.survey);
    return ok &&
           variant_choose(&(Compilation){.path = path}, options, reading.inputs, feed->count,
                          feed->diag) &&
           error_to_diag(eaves_model_load(path, options, model), feed->diag);
}
