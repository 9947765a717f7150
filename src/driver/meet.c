// eaves_options_meet: from an input to the text of the option that describes it.
#include <inttypes.h>
#include <locale.h>
#include <stdio.h>

#include "driver/error.h"
#include "driver/options.h"

typedef struct Meeting {
    eaves_options *options;
    const eaves_need *need;
    const eaves_tensor *input;
    Diag diag;
} Meeting;

static void append_element(Text *text, DType dtype, Scalar element) {
    if (!dtype_is_float(dtype)) {
        if (dtype_info(dtype)->class == CLASS_SIGNED)
            text_printf(text, "%" PRId64, element.i);
        else
            text_printf(text, "%" PRIu64, element.u);
        return;
    }
    char digits[32];
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL), before = uselocale(plain);
    snprintf(digits, sizeof digits, "%.17g", scalar_to_double(dtype, element));
    uselocale(before);
    freelocale(plain);
    text_append(text, digits);
}

static bool append_elements(Text *text, Meeting *meeting) {
    const eaves_tensor *input = meeting->input;
    DType dtype;
    if (!dtype_from_code((int)input->dtype, &dtype))
        return diag_fail(&meeting->diag, EAVES_ERROR_ARGUMENT, "input '%s' has an unknown type",
                         meeting->need->input);
    size_t count = eaves_tensor_bytes(input) / (size_t)dtype_size(dtype);
    if (count > MAX_VALUE_ELEMENTS)
        return diag_fail(&meeting->diag, EAVES_ERROR_UNSUPPORTED,
                         "the model must be compiled for the value of input '%s', whose %zu "
                         "elements are above the limit of %d",
                         meeting->need->input, count, MAX_VALUE_ELEMENTS);
    for (size_t i = 0; i < count; i++) {
        text_append(text, i ? "," : "");
        append_element(text, dtype, scalar_load(dtype, input->data, (int64_t)i));
    }
    return true;
}

static bool meet(void *state) {
    Meeting *meeting = state;
    const eaves_need *need = meeting->need;
    const eaves_tensor *input = meeting->input;
    if (input->rank <= (need->kind == EAVES_NEED_DIM ? need->axis : -1) ||
        input->rank > EAVES_MAX_RANK)
        return diag_fail(&meeting->diag, EAVES_ERROR_ARGUMENT, "input '%s' cannot have rank %d",
                         need->input, input->rank);
    Text text = {.arena = &meeting->options->arena};
    text_printf(&text, "%s=", need->kind == EAVES_NEED_DIM ? need->dim : need->input);
    const char *key = "";
    switch (need->kind) {
    case EAVES_NEED_VALUE:
        key = "value";
        if (!append_elements(&text, meeting))
            return false;
        break;
    case EAVES_NEED_SHAPE:
        key = "shape";
        for (int d = 0; d < input->rank; d++)
            text_printf(&text, "%s%" PRId64, d ? "," : "", input->shape[d]);
        break;
    case EAVES_NEED_DIM:
        key = "dim";
        text_printf(&text, "%" PRId64, input->shape[need->axis]);
        break;
    }
    return error_to_diag(eaves_options_set(meeting->options, key, text_string(&text)),
                         &meeting->diag);
}

eaves_error *eaves_options_meet(eaves_options *options, const eaves_need *need,
                                const eaves_tensor *input) {
    Meeting meeting = {options, need, input, {0}};
    if (!options)
        fail_for_memory(&meeting.diag);
    else if (arena_guard(&options->arena, &meeting.diag, meet, &meeting))
        return NULL;
    return error_from_diag(&meeting.diag);
}
