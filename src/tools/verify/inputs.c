// The tensors of a verification: those that are given, and seeded random inputs for the rest.
#include <string.h>

#include "base/table.h"
#include "engine/error.h"
#include "tools/measure/inputs.h"
#include "tools/verify/verify.h"

typedef const eaves_port *PortAt(const eaves_model *model, int index);

typedef struct Settling {
    Verifier *v;
    const eaves_tensor **given; // for each input; NULL where it is drawn
    eaves_tensor *outputs;      // their types and shapes
    Table extents;              // by dimension name
    LIST(int64_t *) open;       // the extents that no given tensor settles
} Settling;

static bool refuse_name(Verifier *v, const char *role, PortAt *port_at, const char *name) {
    Text names = {.arena = v->arena};
    for (int i = 0; port_at(v->interpreter, i); i++)
        text_printf(&names, "%s'%s'", i ? ", " : "", port_at(v->interpreter, i)->name);
    return diag_fail(v->diag, EAVES_ERROR_ARGUMENT, "the model has no %s '%s'; it has %s", role,
                     name, names.length ? text_string(&names) : "none");
}

static void learn_extents(Settling *s, const eaves_port *port, const eaves_tensor *tensor) {
    for (int axis = 0; axis < port->rank && port->rank == tensor->rank; axis++)
        if (port->dim_names[axis])
            table_put_string(&s->extents, port->dim_names[axis], (void *)&tensor->shape[axis]);
}

// Puts each tensor in the slot of the port that it names.
static bool assign(Settling *s, const char *role, PortAt *port_at,
                   const eaves_named_tensor *tensors, int count, const eaves_tensor **slots) {
    Verifier *v = s->v;
    for (int i = 0; i < count; i++) {
        const eaves_port *port;
        int at = 0;
        while ((port = port_at(v->interpreter, at)) && strcmp(port->name, tensors[i].name) != 0)
            at++;
        if (!port)
            return refuse_name(v, role, port_at, tensors[i].name);
        if (slots[at])
            return diag_fail(v->diag, EAVES_ERROR_ARGUMENT, "%s '%s' is given twice", role,
                             port->name);
        slots[at] = &tensors[i].tensor;
        learn_extents(s, port, slots[at]);
    }
    return true;
}

static int64_t extent_of(Settling *s, const char *name) {
    int64_t *extent = table_get_string(&s->extents, name);
    if (!extent) {
        extent = ARENA_NEW(s->v->arena, int64_t, 1);
        table_put_string(&s->extents, name, extent);
        LIST_PUSH(s->v->arena, s->open, extent);
    }
    return *extent;
}

static void shape_inputs(Settling *s) {
    for (int i = 0; i < s->v->input_count; i++) {
        const eaves_port *port = eaves_model_input(s->v->interpreter, i);
        eaves_tensor *tensor = &s->v->inputs[i];
        *tensor = s->given[i] ? *s->given[i] : (eaves_tensor){port->dtype, port->rank, {0}, NULL};
        for (int axis = 0; !s->given[i] && axis < port->rank; axis++)
            tensor->shape[axis] =
                port->dim_names[axis] ? extent_of(s, port->dim_names[axis]) : port->shape[axis];
    }
}

static bool bind(Settling *s, Diag *diag) {
    shape_inputs(s);
    return error_to_diag(eaves_context_bind(s->v->context, s->v->inputs, s->outputs), diag);
}

static bool is_accepted(Settling *s) {
    Diag ignored = {0};
    bool accepted = bind(s, &ignored);
    diag_clear(&ignored);
    return accepted;
}

static void set_open_extents(Settling *s, int64_t value) {
    LIST_EACH (extent, s->open)
        **extent = value;
}

// An extent of 1 hides a wrong stride, an even one a wrong remainder, and two equal ones a swap.
// So this finds one extent that the model accepts for every open dimension, and then moves each to
// a small odd one of its own, where the model allows.
static void choose_extents(Settling *s) {
    static const int64_t common[] = {3, 5, 7, 2, 4, 8, 1, 16, 32, 64, 128, 224, 256};
    static const int64_t odd[] = {3, 5, 7};
    bool found = false;
    for (int i = 0; i < COUNT_OF(common) && !found; i++) {
        set_open_extents(s, common[i]);
        found = is_accepted(s);
    }
    if (!found)
        set_open_extents(s, common[0]);
    for (int d = 0; found && d < s->open.count; d++) {
        int64_t *extent = s->open.items[d], before = *extent;
        for (int i = 0; i < COUNT_OF(odd); i++) {
            *extent = odd[(d + i) % COUNT_OF(odd)];
            if (is_accepted(s))
                break;
            *extent = before;
        }
    }
}

static bool runs(Verifier *v) {
    bool ok = execution_open(&v->execution, v->arena, v->interpreter, v->inputs, v->diag) &&
              execution_run(&v->execution, v->diag);
    execution_close(&v->execution);
    return ok;
}

bool verify_settle_tensors(Verifier *v) {
    const eaves_verify_request *request = v->request;
    Settling s = {.v = v,
                  .given = ARENA_NEW(v->arena, const eaves_tensor *, v->input_count),
                  .outputs = ARENA_NEW(v->arena, eaves_tensor, v->output_count),
                  .extents = {.arena = v->arena}};
    v->inputs = ARENA_NEW(v->arena, eaves_tensor, v->input_count);
    v->expected = ARENA_NEW(v->arena, const eaves_tensor *, v->output_count);
    // The inputs come second, so that theirs is the last word on an extent.
    if (!assign(&s, "output", eaves_model_output, request->expected, request->expected_count,
                v->expected) ||
        !assign(&s, "input", eaves_model_input, request->inputs, request->input_count, s.given) ||
        !error_to_diag(eaves_context_new(v->interpreter, &v->context), v->diag))
        return false;
    shape_inputs(&s);
    choose_extents(&s);
    if (!bind(&s, v->diag))
        return s.open.count &&
               diag_context(v->diag, "no small random inputs suit the model; give the inputs, or "
                                     "bind their dimensions");
    for (int i = 0; i < v->input_count; i++) {
        if (s.given[i])
            continue;
        v->inputs[i].data = arena_alloc_block(v->arena, eaves_tensor_bytes(&v->inputs[i]));
        input_draw(&v->inputs[i], eaves_model_input(v->interpreter, i), i);
    }
    for (int i = 0; i < v->output_count; i++) {
        if (!v->expected[i])
            continue;
        // Only a run shows whether the data asks for a variant with another rank.
        if (v->expected[i]->rank != s.outputs[i].rank && !runs(v))
            return false;
        if (!compare_types(&s.outputs[i], v->expected[i], v->diag))
            return diag_context(v->diag, "output '%s'",
                                eaves_model_output(v->interpreter, i)->name);
    }
    return true;
}
