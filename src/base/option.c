#include "base/option.h"

#include <assert.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

bool option_refuse(const OptionValue *value, const char *wanted) {
    Text list = {.arena = value->arena};
    const char *const *choices = value->option->choices;
    for (int i = 0; !wanted && choices[i]; i++)
        text_printf(&list, "%s%s", !i ? "" : choices[i + 1] ? ", " : " or ", choices[i]);
    return diag_fail(value->diag, EAVES_ERROR_ARGUMENT, "%s must be %s, not '%s'", value->name,
                     wanted ? wanted : text_string(&list), value->text);
}

bool option_is_count(const char *text, int64_t most, int64_t *count) {
    char *end;
    *count = strtoll(text, &end, 10);
    return *text >= '0' && *text <= '9' && !*end && *count <= most;
}

int option_find_choice(const char *const *choices, const char *text) {
    for (int i = 0; choices[i]; i++)
        if (strcmp(choices[i], text) == 0)
            return i;
    return -1;
}

StringList option_split(Arena *arena, const char *text) {
    StringList parts = {0};
    for (char *rest = arena_format(arena, "%s", text); rest;)
        LIST_PUSH(arena, parts, strsep(&rest, ","));
    return parts;
}

bool option_read_integer(const OptionValue *value, uint64_t *number) {
    const Option *option = value->option;
    int64_t count;
    if (!option_is_count(value->text, (int64_t)option->most, &count) ||
        count < (int64_t)option->least)
        return option_refuse(value, arena_format(value->arena, "a whole number from %.0f to %.0f",
                                                 option->least, option->most));
    *number = (uint64_t)count;
    return true;
}

// The decimal point is '.' whatever locale the calling program has set.
static bool store_real(const OptionValue *value, double *field) {
    const Option *option = value->option;
    const char *text = value->text;
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    char *end;
    double number = strtod_l(text, &end, plain);
    freelocale(plain);
    if (*text && !*end && !text[strspn(text, "0123456789.eE+-")] && number >= option->least &&
        number <= option->most) {
        *field = number;
        return true;
    }
    const char *start = option->least == OPTION_ABOVE_ZERO
                            ? "above 0 and at most"
                            : arena_format(value->arena, "from %g to", option->least);
    return option_refuse(value,
                         arena_format(value->arena, "a number %s %.0f", start, option->most));
}

static bool store_integer(void *field, size_t size, uint64_t number) {
    switch (size) {
    case sizeof(bool): *(bool *)field = number; break;
    case sizeof(uint32_t): *(uint32_t *)field = (uint32_t)number; break;
    default: assert(size == sizeof number), *(uint64_t *)field = number;
    }
    return true;
}

static bool store_by_kind(const OptionValue *value) {
    static const char *const flag_words[] = {"false", "true", "0", "1", NULL};
    const Option *option = value->option;
    const char *text = value->text, *equals = strchr(text, '=');
    void *field = (char *)value->target + option->offset;
    uint64_t number = 0;
    int index;
    switch (option->kind) {
    case OPTION_FLAG:
        index = option_find_choice(flag_words, text);
        return index >= 0 ? store_integer(field, option->size, index % 2)
                          : option_refuse(value, "true or false (1 or 0)");
    case OPTION_INTEGER:
        return option_read_integer(value, &number) && store_integer(field, option->size, number);
    case OPTION_REAL: return store_real(value, field);
    case OPTION_CHOICE:
        index = option_find_choice(option->choices, text);
        return index >= 0 ? store_integer(field, option->size, index) : option_refuse(value, NULL);
    case OPTION_FILES:
        if (!equals || equals == text || !equals[1])
            return option_refuse(value, "NAME=FILE");
        break;
    case OPTION_STRING:
    case OPTION_STRINGS: break;
    case OPTION_CUSTOM: assert(!"a custom option has a parse function");
    }
    if (!*text)
        return diag_fail(value->diag, EAVES_ERROR_ARGUMENT, "%s must not be empty", value->name);
    if (option->kind == OPTION_STRING)
        *(const char **)field = text;
    else
        LIST_PUSH(value->arena, *(StringList *)field, text);
    return true;
}

void option_set_defaults(const OptionTable *table, void *target) {
    for (const Option *option = table->rows; option->name; option++) {
        if (!option->by_default || option->parse)
            continue;
        Diag diag = {0};
        bool valid = store_by_kind(
            &(OptionValue){option, option->name, option->by_default, target, NULL, &diag});
        assert(valid);
    }
}

bool option_store(const OptionTable *table, OptionValue value) {
    const Option *option = value.option;
    value.text = arena_format(value.arena, "%s", value.text);
    if ((option->check && !option->check(value.text, value.diag)) ||
        !(option->parse ? option->parse : store_by_kind)(&value))
        return false;
    if (table->history && !option->unrecorded) {
        OptionTexts *history = (OptionTexts *)((char *)value.target + table->history);
        LIST_PUSH(value.arena, *history, (OptionText){option->name, value.text});
    }
    return true;
}

bool option_set(const OptionTable *table, void *target, const char *name, const char *text,
                Arena *arena, Diag *diag) {
    for (const Option *option = table->rows; option->name; option++)
        if (strcmp(name, option->name) == 0)
            return option_store(table, (OptionValue){option, name, text, target, arena, diag});
    return diag_fail(diag, EAVES_ERROR_ARGUMENT, "%s '%s'", table->unknown, name);
}
