#include "driver/variant.h"

#include <inttypes.h>
#include <string.h>

#include "driver/error.h"

eaves_dtype variant_dtype_named(const char *name) {
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (strcmp(dtype_info(dtype)->name, name) == 0)
            return (eaves_dtype)dtype_info(dtype)->code;
    return 0;
}

typedef struct Choice {
    eaves_options *options;
    const eaves_named_tensor *inputs;
    int count;
    bool changed;
    const eaves_inspection *found; // for fit_shapes
    eaves_error *error;            // from it
} Choice;

static const eaves_tensor *find_input(const eaves_named_tensor *inputs, int count,
                                      const char *name) {
    for (int i = 0; i < count; i++)
        if (strcmp(inputs[i].name, name) == 0)
            return &inputs[i].tensor;
    return NULL;
}

// Notes a change if the input is given, since the caller then makes one.
static const eaves_tensor *take_input(Choice *choice, const char *name) {
    const eaves_tensor *input = find_input(choice->inputs, choice->count, name);
    choice->changed |= input != NULL;
    return input;
}

// The value of the option "shape" that fits input number `number` to a tensor, less the input's
// name. NULL if it fits already, or cannot. `names` remembers, for each name and extent so far, the
// name that stands for them.
static const char *fitted_shape(Table *names, int number, int rank, const char *const *dim_names,
                                const eaves_tensor *tensor) {
    Arena *arena = names->arena;
    Text text = {.arena = arena};
    bool as_scalar = rank == 0 && tensor->rank > 0 && tensor->rank <= EAVES_MAX_RANK,
         fits = !as_scalar;
    for (int axis = 0; axis < tensor->rank && (as_scalar || rank == tensor->rank); axis++) {
        const char *item = as_scalar ? "1" : "?";
        if (as_scalar && tensor->shape[axis] != 1)
            return NULL;
        if (!as_scalar && dim_names[axis]) {
            const char *any = arena_format(arena, "* %s", dim_names[axis]);
            const char *exact =
                arena_format(arena, "%" PRId64 " %s", tensor->shape[axis], dim_names[axis]);
            if (table_get_string(names, exact))
                item = table_get_string(names, exact);
            else if (table_get_string(names, any))
                item = arena_format(arena, "input%d_axis%d", number, axis);
            table_put_string(names, any, names);
            table_put_string(names, exact, (void *)item);
            fits &= *item == '?';
        }
        text_printf(&text, "%s%s", axis ? "," : "", item);
    }
    return fits ? NULL : text_string(&text);
}

bool variant_is_needed(Arena *arena, const eaves_model *model, const eaves_named_tensor *inputs,
                       int count) {
    Table names = {.arena = arena};
    const eaves_port *port;
    for (int i = 0; (port = eaves_model_input(model, i)); i++) {
        const eaves_tensor *input = find_input(inputs, count, port->name);
        if (input && fitted_shape(&names, i, port->rank, port->dim_names, input))
            return true;
    }
    return false;
}

// What the user has said of a dimension or of an input's shape stands.
static bool is_settled(const eaves_options *options, const eaves_port_description *port) {
    LIST_EACH (shape, options->shapes)
        if (strcmp(shape->name, port->name) == 0)
            return true;
    return port->rank > EAVES_MAX_RANK;
}

static const char *unless_bound(const eaves_options *options, const char *name) {
    LIST_EACH (dim, options->dims)
        if (name && strcmp(dim->name, name) == 0)
            return NULL;
    return name;
}

static bool fit_shapes(void *state) {
    Choice *choice = state;
    const eaves_inspection *found = choice->found;
    Table names = {.arena = &choice->options->arena};
    for (int i = 0; !choice->error && i < found->input_count; i++) {
        const eaves_port_description *port = &found->inputs[i];
        const eaves_tensor *input = find_input(choice->inputs, choice->count, port->name);
        if (!input || is_settled(choice->options, port))
            continue;
        const char *dim_names[EAVES_MAX_RANK] = {0};
        for (int axis = 0; axis < port->rank; axis++)
            dim_names[axis] = unless_bound(choice->options, port->dim_names[axis]);
        const char *shape = fitted_shape(&names, i, port->rank, dim_names, input);
        choice->changed |= shape != NULL;
        if (shape)
            choice->error = eaves_options_set(
                choice->options, "shape", arena_format(names.arena, "%s=%s", port->name, shape));
    }
    return true;
}

static eaves_error *feed_initializers(Choice *choice, const eaves_inspection *found) {
    eaves_error *error = NULL;
    for (int i = 0; !error && i < found->overridable_count; i++)
        if (take_input(choice, found->overridable[i].name))
            error = eaves_options_set(choice->options, "feed", found->overridable[i].name);
    return error;
}

static eaves_error *meet_needs(Choice *choice, const eaves_inspection *found) {
    eaves_error *error = NULL;
    for (int i = 0; !error && i < found->need_count; i++) {
        const eaves_tensor *input = take_input(choice, found->needs[i].input);
        if (input)
            error = eaves_options_meet(choice->options, &found->needs[i], input);
    }
    return error;
}

// Each change may uncover another need, so the model is read again until there is none.
bool variant_choose(const Compilation *source, eaves_options *options,
                    const eaves_named_tensor *inputs, int count, Diag *diag) {
    Choice choice = {options, inputs, count, .changed = count > 0};
    eaves_error *error = NULL;
    bool fitted = false;
    for (bool first = true; !error && choice.changed; first = false) {
        choice.changed = false;
        eaves_inspection *found = NULL;
        error = source->path
                    ? eaves_survey(source->path, options, &found)
                    : eaves_survey_bytes(source->input.bytes, source->input.size, options, &found);
        if (!error && first)
            error = feed_initializers(&choice, found);
        // Only an ONNX model can be compiled for other shapes.
        if (!error && !choice.changed && !fitted && found->opset) {
            fitted = true;
            choice.found = found;
            error = arena_guard(&options->arena, diag, fit_shapes, &choice) ? choice.error
                                                                            : error_from_diag(diag);
        }
        if (!error && !choice.changed)
            error = meet_needs(&choice, found);
        eaves_inspection_free(found);
    }
    return error_to_diag(error, diag);
}
