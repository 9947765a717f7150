#include "tools/measure/inputs.h"

#include <string.h>

#include "engine/session/execution.h"

// Knuth's linear congruential generator, of which only the high bits are used.
void input_draw(const eaves_tensor *tensor, const eaves_port *port, int position) {
    if (port->value) {
        memcpy(tensor->data, port->value, eaves_tensor_bytes(tensor));
        return;
    }
    DType dtype = tensor_dtype(tensor);
    uint64_t state = (uint64_t)position + 1;
    for (int64_t i = 0, count = tensor_element_count(tensor); i < count; i++) {
        state = state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
        double value =
            dtype_is_float(dtype) ? (double)(state >> 40) * 0x1p-23 - 1 : (double)(state >> 63);
        scalar_store(dtype, tensor->data, i, scalar_from_double(dtype, value));
    }
}

// SplitMix64, by Steele, Lea and Flood.
static uint64_t next_random(uint64_t *state) {
    uint64_t bits = *state += UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94D049BB133111EB);
    return bits ^ bits >> 31;
}

static Scalar generate_integer(const Action *action, DType dtype, int64_t position,
                               uint64_t *state) {
    uint64_t first = (uint64_t)action->numbers[0].integer;
    uint64_t second = (uint64_t)action->numbers[1].integer, span = second - first + 1,
             value = first;
    if (action->kind == ACTION_IOTA)
        value += second * (uint64_t)position;
    else if (action->kind == ACTION_UNIFORM)
        value += span ? next_random(state) % span : next_random(state);
    return scalar_from_bits(dtype, dtype == DTYPE_BOOL ? value & 1 : value);
}

static Scalar generate_float(const Action *action, DType dtype, int64_t position, uint64_t *state) {
    double value = action->numbers[0].real, second = action->numbers[1].real;
    if (action->kind == ACTION_IOTA)
        value += second * (double)position;
    else if (action->kind == ACTION_UNIFORM)
        value += (second - value) * ((double)(next_random(state) >> 11) * 0x1p-53);
    return scalar_from_double(dtype, value);
}

void input_generate(const Action *action, int64_t seed, const eaves_tensor *tensor) {
    DType dtype = tensor_dtype(tensor);
    bool is_float = dtype_is_float(dtype);
    uint64_t state = (uint64_t)seed;
    for (int64_t i = 0, count = tensor_element_count(tensor); i < count; i++)
        scalar_store(dtype, tensor->data, i,
                     is_float ? generate_float(action, dtype, i, &state)
                              : generate_integer(action, dtype, i, &state));
}
