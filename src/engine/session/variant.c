#include "engine/session/variant.h"

#include <inttypes.h>
#include <string.h>

#include "engine/error.h"

eaves_dtype variant_dtype_named(const char *name) {
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (strcmp(dtype_info(dtype)->name, name) == 0)
            return (eaves_dtype)dtype_info(dtype)->code;
    return 0;
}

int named_tensors_find(NamedTensors tensors, const char *name) {
    for (int i = 0; i < tensors.count; i++)
        if (strcmp(tensors.items[i].name, name) == 0)
            return i;
    return -1;
}

static const char *copy(Arena *arena, const char *string) {
    return string ? arena_format(arena, "%s", string) : NULL;
}

void variant_add_port(Arena *arena, VariantPorts *ports, VariantPort port) {
    port.name = copy(arena, port.name);
    for (int axis = 0; axis < EAVES_MAX_RANK; axis++)
        port.axes[axis] = copy(arena, port.axes[axis]);
    LIST_PUSH(arena, *ports, port);
}

void variant_add_need(Arena *arena, Needs *needs, eaves_need need) {
    need.input = copy(arena, need.input);
    need.dim = copy(arena, need.dim);
    LIST_PUSH(arena, *needs, need);
}

// Surveys.

typedef struct Surveyor {
    const eaves_options *options;
    eaves_inspection *found;
    VariantSurvey *survey;
} Surveyor;

static bool has_given_shape(const eaves_options *options, const char *input) {
    LIST_EACH (shape, options->shapes)
        if (strcmp(shape->name, input) == 0)
            return true;
    return false;
}

static bool is_bound(const eaves_options *options, const char *name) {
    LIST_EACH (dim, options->dims)
        if (strcmp(dim->name, name) == 0)
            return true;
    return false;
}

// What the user has said of a dimension or of an input's shape stands.
static void add_declared(const Surveyor *s, const eaves_port_description *declared,
                         bool overridable) {
    bool is_open = declared->rank <= EAVES_MAX_RANK && !has_given_shape(s->options, declared->name);
    VariantPort port = {declared->name, overridable, .rank = is_open ? declared->rank : -1};
    for (int axis = 0; axis < port.rank; axis++) {
        const char *name = declared->dim_names[axis] ? declared->dim_names[axis] : "";
        port.axes[axis] = declared->shape[axis] < 0 && !is_bound(s->options, name) ? name : NULL;
    }
    variant_add_port(s->survey->arena, &s->survey->ports, port);
}

static bool copy_findings(void *state) {
    const Surveyor *s = state;
    const eaves_inspection *found = s->found;
    for (int i = 0; found->opset && i < found->input_count; i++)
        add_declared(s, &found->declared_inputs[i], false);
    for (int i = 0; i < found->overridable_count; i++)
        add_declared(s, &found->declared_overridable[i], true);
    for (int i = 0; i < found->need_count; i++)
        variant_add_need(s->survey->arena, &s->survey->needs, found->needs[i]);
    return true;
}

bool variant_survey(const Compilation *source, StringList extra, VariantSurvey *survey,
                    Diag *diag) {
    eaves_options *options = options_copy(source->options, extra, diag);
    Surveyor s = {options, NULL, survey};
    bool ok =
        options &&
        error_to_diag(source->path ? eaves_survey(source->path, options, &s.found)
                                   : eaves_survey_bytes(source->input.bytes, source->input.size,
                                                        options, &s.found),
                      diag) &&
        arena_guard(survey->arena, diag, copy_findings, &s);
    eaves_inspection_free(s.found);
    eaves_options_free(options);
    return ok;
}

// From inputs to options.

StringList variant_feeds(Arena *arena, VariantPorts ports, NamedTensors inputs) {
    StringList options = {0};
    LIST_EACH (port, ports)
        if (port->overridable && named_tensors_find(inputs, port->name) >= 0)
            LIST_PUSH(arena, options, arena_format(arena, "feed=%s", port->name));
    return options;
}

// An axis with a name, and its extent in the inputs.
typedef struct NamedAxis {
    const char *name;
    int64_t extent;
    const char *item; // what stands for it in the option "shape"
} NamedAxis;

typedef struct Fitter {
    Arena *arena;
    bool fix_ones;
    LIST(NamedAxis) seen;
} Fitter;

// The first extent that is seen under a name keeps that name. Each other one gets a new name.
static const char *shape_item(Fitter *f, int input, int axis, const char *name, int64_t extent) {
    static const char *const no_names[] = {"", "?", "-1", "None", NULL}; // as exporters write them
    if (name && f->fix_ones && extent == 1)
        return "1";
    if (!name || option_find_choice(no_names, name) >= 0)
        return "?";
    const char *item = "?";
    LIST_EACH (earlier, f->seen) {
        if (strcmp(earlier->name, name) != 0)
            continue;
        if (earlier->extent == extent)
            return earlier->item;
        item = arena_format(f->arena, "input%d_axis%d", input, axis);
    }
    LIST_PUSH(f->arena, f->seen, (NamedAxis){name, extent, item});
    return item;
}

// NULL if the port takes the tensor as it is, or if no shape would make it.
static const char *shape_option(Fitter *f, int input, const VariantPort *port,
                                const eaves_tensor *tensor) {
    bool is_scalar = port->rank == 0, changes = false;
    if (tensor->rank > EAVES_MAX_RANK || (!is_scalar && tensor->rank != port->rank))
        return NULL;
    Text text = {.arena = f->arena};
    text_printf(&text, "shape=%s=", port->name);
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (is_scalar && tensor->shape[axis] != 1)
            return NULL;
        const char *item =
            is_scalar ? "1" : shape_item(f, input, axis, port->axes[axis], tensor->shape[axis]);
        text_printf(&text, "%s%s", axis ? "," : "", item);
        changes |= *item != '?';
    }
    return changes ? text_string(&text) : NULL;
}

StringList variant_shapes(Arena *arena, VariantPorts ports, NamedTensors inputs, bool fix_ones) {
    Fitter fitter = {arena, .fix_ones = fix_ones};
    StringList options = {0};
    for (int i = 0; i < ports.count; i++) {
        int given = named_tensors_find(inputs, ports.items[i].name);
        const char *option =
            given < 0 ? NULL
                      : shape_option(&fitter, i, &ports.items[i], &inputs.items[given].tensor);
        if (option)
            LIST_PUSH(arena, options, option);
    }
    return options;
}

bool variant_is_needed(Arena *arena, const eaves_model *model, const eaves_named_tensor *inputs,
                       int count) {
    VariantPorts ports = {0};
    const eaves_port *loaded;
    for (int i = 0; (loaded = eaves_model_input(model, i)); i++) {
        VariantPort port = {loaded->name, .rank = loaded->rank};
        memcpy(port.axes, loaded->dim_names, sizeof port.axes);
        LIST_PUSH(arena, ports, port);
    }
    return variant_shapes(arena, ports, (NamedTensors){inputs, count}, false).count > 0;
}
