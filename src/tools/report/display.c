#include "tools/report/display.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

int utf8_length(const char *text) {
    static const unsigned least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *at = (const unsigned char *)text;
    if (*at < 0x80)
        return 1;
    if (*at < 0xc0 || *at >= 0xf8)
        return 0;
    int length = *at < 0xe0 ? 2 : *at < 0xf0 ? 3 : 4;
    unsigned code = *at & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }
    bool surrogate = code >= 0xd800 && code < 0xe000;
    return code >= least[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

const char *spell_character(const char *text, char spelling[8]) {
    const unsigned char *at = (const unsigned char *)text;
    int length = utf8_length(text);
    if (!length || *at < ' ' || *at == 0x7f || (*at == 0xc2 && at[1] < 0xa0)) {
        snprintf(spelling, 8, "\\x%02x", *at);
        return text + 1;
    }
    snprintf(spelling, 8, "%.*s", length, text);
    return text + length;
}

const char *printable(Arena *arena, const char *text) {
    Text result = {.arena = arena};
    for (char spelling[8]; *text; text_append(&result, spelling))
        text = spell_character(text, spelling);
    return text_string(&result);
}

const char *show_exact(Arena *arena, double count) {
    if (!isfinite(count))
        return "-";
    const char *digits = arena_format(arena, "%.0f", fabs(count));
    Text text = {.arena = arena};
    text_append(&text, count <= -1 ? "-" : "");
    for (size_t left = strlen(digits); left; left--)
        text_printf(&text, "%c%s", *digits++, left > 1 && left % 3 == 1 ? "," : "");
    return text_string(&text);
}

const char *show_number(Arena *arena, double number) {
    if (!isfinite(number) || fabs(number) >= 99.95 || number == rint(number))
        return show_exact(arena, number);
    return arena_format(arena, "%#.3g", number);
}

// `units` rise by thousands, and `number` is in the first.
static const char *show_scaled(Arena *arena, double number, const char *const *units, int count) {
    if (!isfinite(number))
        return "-";
    int unit = 0;
    for (; unit < count - 1 && fabs(number) >= 999.5; unit++)
        number /= 1000;
    return arena_format(arena, "%s%s", show_number(arena, number), units[unit]);
}

const char *show_count(Arena *arena, double count) {
    static const char *const units[] = {"", " k", " M", " G", " T", " P"};
    return show_scaled(arena, count, units, COUNT_OF(units));
}

const char *show_bytes(Arena *arena, double bytes) {
    static const char *const units[] = {" B", " kB", " MB", " GB", " TB", " PB"};
    return show_scaled(arena, bytes, units, COUNT_OF(units));
}

const char *show_seconds(Arena *arena, double seconds) {
    static const char *const units[] = {" ns", " us", " ms", " s"};
    return seconds == 0 ? "0" : show_scaled(arena, seconds * 1e9, units, COUNT_OF(units));
}

const char *show_percent(Arena *arena, double share) {
    if (!isfinite(share))
        return "-";
    double percent = 100 * share, size = fabs(percent);
    int decimals = size >= 9.95 || size == 0 ? 0 : size >= 0.995 ? 1 : size >= 0.0995 ? 2 : 3;
    return arena_format(arena, "%.*f%%", decimals, percent);
}
