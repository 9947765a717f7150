#include "tools/report/json.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_file.h"
#include "engine/error.h"
#include "tools/report/display.h"

json_t *report_string(Arena *arena, const char *text) {
    if (!text)
        return json_null();
    json_t *string = json_string(text);
    if (string)
        return string;
    Text valid = {.arena = arena};
    while (*text) {
        int length = utf8_length(text);
        if (length)
            text_append_bytes(&valid, text, (size_t)length);
        else
            text_append(&valid, "\xef\xbf\xbd");
        text += length ? length : 1;
    }
    return json_string(text_string(&valid));
}

json_t *report_strings(Arena *arena, int count, const char *const *texts) {
    json_t *strings = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(strings, report_string(arena, texts[i]));
    return strings;
}

json_t *report_number(double number) {
    return isfinite(number) ? json_real(number) : json_null();
}

json_t *report_count(double count) {
    return fabs(count) < 0x1p62 ? json_integer(llround(count)) : report_number(count);
}

json_t *report_shape(Arena *arena, int rank, const int64_t *shape, const char *const *dim_names) {
    json_t *extents = rank < 0 ? json_null() : json_array();
    for (int axis = 0; axis < rank; axis++)
        json_array_append_new(extents, dim_names && dim_names[axis]
                                           ? report_string(arena, dim_names[axis])
                                           : json_integer(shape[axis]));
    return extents;
}

double report_number_at(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

const char *report_string_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static int append_bytes(const char *bytes, size_t size, void *text) {
    text_append_bytes(text, bytes, size);
    return 0;
}

// Whether 15 digits give back every number. With 17, which always do, 0.1 is 0.10000000000000001.
static bool has_short_numbers(const json_t *value) {
    char digits[32];
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)value, key, member) {
        if (!has_short_numbers(member))
            return false;
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!has_short_numbers(json_array_get(value, i)))
            return false;
    if (!json_is_real(value))
        return true;
    snprintf(digits, sizeof digits, "%.15g", json_real_value(value));
    return strtod(digits, NULL) == json_real_value(value);
}

bool report_dump(Text *text, const json_t *document, bool compact, Diag *diag) {
    size_t layout = compact ? JSON_COMPACT : JSON_INDENT(2);
    layout |= JSON_REAL_PRECISION(has_short_numbers(document) ? 15 : 17);
    if (json_dump_callback(document, append_bytes, text, layout | JSON_ENSURE_ASCII) != 0)
        return fail_for_memory(diag);
    text_append(text, "\n");
    return true;
}

json_t *report_read(const char *path, Diag *diag) {
    return json_file_read(path, diag);
}
