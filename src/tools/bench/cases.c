// Cases made ready to run: their fixtures, the case of a model that has none, and the shapes of a
// sample's tensors.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/error.h"
#include "engine/session/execution.h"
#include "runtime/npy.h"
#include "tools/bench/experiment.h"
#include "tools/measure/compare.h"
#include "tools/measure/feed.h"

static bool read_fixture(Experiment *e, const Action *action, DType wanted, eaves_tensor *tensor) {
    const SourceFile *source =
        source_open(e, "fixture", path_beside(e->arena, e->model_name, action->target));
    NpyArray array;
    NpyError error;
    if (source && !npy_read(source->path, &array, &error))
        diag_fail(e->diag, EAVES_ERROR_ARGUMENT, "%s: %s", source->path, error.message);
    if (!source || diag_failed(e->diag))
        return diag_context(e->diag, "%s: error: the fixture '%s'", action->place, action->target);
    *tensor = (eaves_tensor){.dtype = (eaves_dtype)npy_type_as(&array, dtype_info(wanted)->code),
                             .rank = array.rank};
    memcpy(tensor->shape, array.shape, sizeof *array.shape * (size_t)array.rank);
    tensor_allocate(e->arena, tensor);
    memcpy(tensor->data, array.data, eaves_tensor_bytes(tensor));
    free(array.data);
    return true;
}

const Subject *subject_of_case(Experiment *e, const Case *written) {
    Subject *subject = table_get_string(&e->subjects, written->name);
    if (subject)
        return subject;
    subject = ARENA_NEW(e->arena, Subject, 1);
    *subject =
        (Subject){written, .given = ARENA_NEW(e->arena, eaves_tensor, written->tensors.count)};
    LIST_EACH (action, written->actions) {
        int tensor = action->first_result;
        if (action->kind == ACTION_READ &&
            !read_fixture(e, action, written->tensors.items[tensor].type.dtype,
                          &subject->given[tensor]))
            return NULL;
    }
    table_put_string(&e->subjects, written->name, subject);
    return subject;
}

// The case of a model that has none.

// Both a name and a path may hold "=", so the path is the longest that names a file.
static const char *path_of_assignment(const Experiment *e, const char *assignment) {
    for (const char *at = strchr(assignment, '='); at; at = strchr(at + 1, '='))
        if (e->request->replay ? table_get_string(&e->bundled, at + 1) != NULL
                               : access(at + 1, F_OK) == 0)
            return at + 1;
    return strchr(assignment, '=') + 1;
}

static bool open_feed(Experiment *e, const Strings *assignments, Feed *feed) {
    const char **located = ARENA_NEW(e->arena, const char *, assignments->count);
    for (int i = 0; i < assignments->count; i++) {
        const char *assignment = assignments->items[i], *name = path_of_assignment(e, assignment);
        int length = (int)(name - 1 - assignment);
        const SourceFile *source = source_open(e, "fixture", name);
        if (!source)
            return diag_context(e->diag, "the fixture for '%.*s'", length, assignment);
        located[i] = arena_format(e->arena, "%.*s=%s", length, assignment, source->path);
    }
    *feed = feed_new(e->arena, e->diag, located, assignments->count);
    return true;
}

typedef struct Writer {
    Experiment *e;
    Case *made;
    LIST(eaves_tensor) given;
} Writer;

static Action *add_action(Writer *w, ActionKind kind, const char *place) {
    LIST_PUSH(w->e->arena, w->made->actions,
              (Action){.kind = kind, .place = place, .first_result = w->made->tensors.count});
    return &w->made->actions.items[w->made->actions.count - 1];
}

// Its type is left open: the model's ports say what it must be.
static int add_result(Writer *w, Action *action, const char *name, eaves_tensor given) {
    LIST_PUSH(w->e->arena, w->made->tensors, (CaseTensor){.name = name});
    LIST_PUSH(w->e->arena, w->given, given);
    action->result_count++;
    return w->given.count - 1;
}

static void add_inputs(Writer *w, const eaves_model *model, const Feed *feed) {
    for (int i = 0; i < eaves_model_input_count(model); i++) {
        const eaves_port *port = eaves_model_input(model, i);
        const eaves_tensor *file = table_get_string(&feed->files, port->name);
        eaves_tensor drawn = {.dtype = port->dtype, .rank = port->rank};
        for (int axis = 0; axis < port->rank; axis++) {
            const char *name = port->dim_names[axis];
            const int64_t *extent =
                name ? table_get_string(&feed->extents, name) : port->shape + axis;
            drawn.shape[axis] = extent ? *extent : 1;
        }
        add_result(w, add_action(w, ACTION_READ, NULL), port->name, file ? *file : drawn);
    }
}

// Gives its first result.
static int add_call(Writer *w, const eaves_model *model, ActionKind kind) {
    Action *call = add_action(w, kind, NULL);
    for (int i = 0; i < eaves_model_input_count(model); i++)
        LIST_PUSH(w->e->arena, call->operands, i);
    for (int i = 0; i < eaves_model_output_count(model); i++)
        add_result(w, call, eaves_model_output(model, i)->name, (eaves_tensor){0});
    return call->first_result;
}

static void add_expectations(Writer *w, const eaves_model *model, const Feed *files, bool exact) {
    int count = eaves_model_output_count(model), actual = add_call(w, model, ACTION_CALL);
    int computed = files->count < count ? add_call(w, model, ACTION_ORACLE) : 0;
    for (int i = 0; i < count; i++) {
        const char *name = eaves_model_output(model, i)->name;
        const eaves_tensor *file = table_get_string(&files->files, name);
        int expected =
            file ? add_result(w, add_action(w, ACTION_READ, NULL), name, *file) : computed + i;
        Action *expectation = add_action(w, exact && !file ? ACTION_BITWISE : ACTION_CLOSE, NULL);
        expectation->numbers[0].real = w->e->request->atol;
        expectation->numbers[1].real = w->e->request->rtol;
        LIST_PUSH(w->e->arena, expectation->operands, actual + i);
        LIST_PUSH(w->e->arena, expectation->operands, expected);
    }
}

const Subject *subject_of_model(Experiment *e, Variant *variant) {
    if (variant->own_case)
        return variant->own_case;
    Feed inputs, outputs;
    Routine *routine = routine_new(e, variant, variant->model, NULL);
    if (!routine || !open_feed(e, &e->request->inputs, &inputs) ||
        !open_feed(e, &e->request->expected, &outputs))
        return NULL;
    bool interpret = routine->options->interpret;
    routine->options->interpret = true;
    bool loaded = feed_load(&inputs, variant->model->path, routine->options, &routine->interpreted);
    routine->options->interpret = interpret;
    const eaves_model *model = routine->interpreted;
    if (!loaded || !feed_given_inputs(&inputs, model) ||
        !feed_given_outputs(&outputs, model, &inputs))
        return NULL;

    Writer w = {e, .made = ARENA_NEW(e->arena, Case, 1)};
    w.made->name = "main";
    add_inputs(&w, model, &inputs);
    add_expectations(&w, model, &outputs, !variant->library && routine->options->math != MATH_FAST);
    Subject subject = {w.made, w.given.items, true};
    variant->own_case = arena_copy(e->arena, &subject, sizeof subject);
    return variant->own_case;
}

const eaves_options *item_options(const WorkItem *item) {
    int first = 0;
    while (item->subject->written->actions.items[first].kind != ACTION_CALL)
        first++;
    return item->routines[first]->options;
}

bool item_is_on_gpu(const WorkItem *item) {
    const eaves_options *options = item_options(item);
    return options->on_gpu && !options->interpret && !item->variant->contender->library;
}

// Shapes.

eaves_tensor item_declared_shape(const WorkItem *item, int tensor) {
    const CaseType *type = &item->subject->written->tensors.items[tensor].type;
    eaves_tensor shape = {.dtype = (eaves_dtype)dtype_info(type->dtype)->code, .rank = type->rank};
    for (int axis = 0; axis < type->rank; axis++) {
        const CaseInteger *extent = &type->dims[axis];
        shape.shape[axis] =
            extent->parameter == LITERAL ? extent->literal : item->values[extent->parameter];
    }
    return shape;
}

// An extent that either does not know agrees with any.
static bool check_agreement(eaves_tensor actual, eaves_tensor expected, Diag *diag) {
    for (int axis = 0; axis < EAVES_MAX_RANK; axis++) {
        int64_t *found = &actual.shape[axis], *wanted = &expected.shape[axis];
        if (*found < 0)
            *found = *wanted < 0 ? 1 : *wanted;
        if (*wanted < 0)
            *wanted = *found;
    }
    return compare_types(&actual, &expected, diag);
}

static Routine *find_routine(Experiment *e, WorkItem *item, const Action *call) {
    Variant *variant = item->variant;
    if (item->subject->implicit)
        return variant->routines.items[0];
    // What is right is for the case's own file to say.
    const SourceFile *base = e->sources.items[0];
    const SourceFile *source = call->kind == ACTION_ORACLE ? base : variant->model;
    const char *ending = strrchr(source->name, '.');
    bool has_functions = source == base || (ending && strcasecmp(ending, ".mlir") == 0);
    return routine_of(e, variant, source, has_functions ? call->target : NULL);
}

static bool infer_call(Experiment *e, const WorkItem *item, const Action *call, eaves_model *model,
                       eaves_tensor *tensors) {
    int count = call->operands.count;
    if (count != eaves_model_input_count(model) ||
        call->result_count != eaves_model_output_count(model))
        return diag_fail(e->diag, EAVES_ERROR_ARGUMENT,
                         "the call has %d operands and %d results, but the model has %d and %d",
                         count, call->result_count, eaves_model_input_count(model),
                         eaves_model_output_count(model));
    eaves_tensor *inputs = ARENA_NEW(e->scratch, eaves_tensor, count);
    bool known = true;
    for (int i = 0; i < count; i++) {
        inputs[i] = tensors[call->operands.items[i]];
        known &= tensor_has_shape(&inputs[i]);
    }
    for (int i = 0; !known && i < call->result_count; i++)
        tensors[call->first_result + i] = item_declared_shape(item, call->first_result + i);
    eaves_context *context = NULL;
    bool ok =
        !known ||
        (error_to_diag(eaves_context_new(model, &context), e->diag) &&
         error_to_diag(eaves_context_bind(context, inputs, tensors + call->first_result), e->diag));
    eaves_context_free(context);
    return ok;
}

static bool infer_action(Experiment *e, WorkItem *item, int number, eaves_tensor *tensors) {
    const Subject *subject = item->subject;
    const Action *action = &subject->written->actions.items[number];
    int first = action->first_result;
    switch (action->kind) {
    case ACTION_FILL:
    case ACTION_IOTA:
    case ACTION_UNIFORM: tensors[first] = item_declared_shape(item, first); return true;
    case ACTION_READ: tensors[first] = subject->given[first]; break;
    case ACTION_CALL:
    case ACTION_ORACLE:
        item->routines[number] = find_routine(e, item, action);
        if (!item->routines[number] ||
            !infer_call(e, item, action, item->routines[number]->interpreted, tensors))
            return false;
        break;
    case ACTION_BITWISE:
    case ACTION_CLOSE:
        return check_agreement(tensors[action->operands.items[0]],
                               tensors[action->operands.items[1]], e->diag) ||
               diag_context(e->diag, "'%s'",
                            subject->written->tensors.items[action->operands.items[0]].name);
    case ACTION_KIND_COUNT: break;
    }
    for (int i = first; !subject->implicit && i < first + action->result_count; i++)
        if (!check_agreement(tensors[i], item_declared_shape(item, i), e->diag))
            return diag_context(e->diag, "%%%s", subject->written->tensors.items[i].name);
    return true;
}

eaves_tensor *item_infer_shapes(Experiment *e, WorkItem *item) {
    const Case *written = item->subject->written;
    eaves_tensor *tensors = ARENA_NEW(e->scratch, eaves_tensor, written->tensors.count);
    item->routines = ARENA_NEW(e->arena, Routine *, written->actions.count);
    for (int i = 0; i < written->actions.count; i++) {
        if (infer_action(e, item, i, tensors))
            continue;
        Text sample = {.arena = e->arena};
        for (int p = 0; p < written->parameters.count; p++)
            text_printf(&sample, "%s%s = %lld", p ? ", " : " with ",
                        written->parameters.items[p].name, (long long)item->values[p]);
        if (written->actions.items[i].place)
            diag_context(e->diag, "%s: error: @%s%s", written->actions.items[i].place,
                         written->name, text_string(&sample));
        return NULL;
    }
    return tensors;
}
