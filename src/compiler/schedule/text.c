// Schedules as text.
#include "compiler/schedule/choose.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

static const char *const words[WORD_COUNT] = {"tile",   "order",   "stage",  "register", "vector",
                                              "unroll", "threads", "stream", "block",    "split",
                                              "matrix", "group",   "shrink"};
static const char *const stagings[] = {"lhs", "rhs", "row", "loads"}; // by bit
// What a word's one size counts, where that is no axis.
static const char *const units[WORD_COUNT] = {[STREAM] = "kib",
                                              [BLOCK] = "threads",
                                              [MATRIX] = "stages",
                                              [GROUP] = "warps",
                                              [SHRINK] = "blocks"};

typedef struct Parser {
    const char *start, *at;
    Diag *diag;
} Parser;

// What stands between a word's parentheses.
typedef struct Arguments {
    AxisList names;
    int sizes[MAX_AXES];
} Arguments;

static bool expected(const Parser *p, const char *what) {
    return diag_fail(p->diag, EAVES_ERROR_ARGUMENT, "column %d: expected %s",
                     (int)(p->at - p->start) + 1, what);
}

static bool take(Parser *p, char c) {
    while (isspace((unsigned char)*p->at))
        p->at++;
    bool found = *p->at == c;
    p->at += found && c;
    return found;
}

// The position among `names` of the next word, or -1.
static int take_name(Parser *p, int count, const char *const *names) {
    take(p, ' ');
    size_t length = 0;
    while (isalnum((unsigned char)p->at[length]))
        length++;
    for (int i = 0; i < count; i++) {
        if (strlen(names[i]) == length && memcmp(names[i], p->at, length) == 0) {
            p->at += length;
            return i;
        }
    }
    return -1;
}

// arguments = "(" [ name [ "=" size ] { "," name [ "=" size ] } ] ")"
static bool parse_arguments(Parser *p, const Kernel *kernel, Word word, Arguments *arguments) {
    const char *axes[MAX_AXES];
    for (int a = 0; a < kernel->axis_count; a++)
        axes[a] = kernel_axis_name(kernel, a);
    if (!take(p, '('))
        return expected(p, "'('");
    while (!take(p, ')')) {
        if (arguments->names.count && !take(p, ','))
            return expected(p, "',' or ')'");
        int name = word == STAGE ? take_name(p, COUNT_OF(stagings), stagings)
                   : units[word] ? take_name(p, 1, &units[word])
                                 : take_name(p, kernel->axis_count, axes);
        if (name < 0)
            return expected(p, word == STAGE ? "lhs, rhs, row or loads"
                               : units[word] ? units[word]
                                             : "an axis of this kernel");
        if (axis_list_has(&arguments->names, name))
            return expected(p, "each name only once");
        arguments->names.axes[arguments->names.count++] = name;
        if (word != TILE && word != REGISTER && word != UNROLL && word != SPLIT && !units[word])
            continue;
        char *end = NULL;
        long size = take(p, '=') ? strtol(p->at, &end, 10) : 0;
        if (size < 1 || size > MAX_TILE)
            return expected(p, "'=' and a size from 1 to 16777216");
        p->at = end;
        arguments->sizes[name] = (int)size;
    }
    return true;
}

static bool apply(Parser *p, const Kernel *kernel, Word word, const Arguments *given, Schedule *s) {
    const AxisList *names = &given->names;
    switch (word) {
    case TILE: memcpy(s->tile, given->sizes, sizeof s->tile); break;
    case ORDER:
        for (int i = 0, next = 0; i < s->order.count; i++)
            if (axis_list_has(names, s->order.axes[i]))
                s->order.axes[i] = names->axes[next++];
        break;
    case STAGE:
        s->stage = 0;
        for (int i = 0; i < names->count; i++)
            s->stage |= 1U << names->axes[i];
        break;
    case REGISTER:
        for (int a = 0; a < kernel->axis_count; a++)
            s->reg[a] = given->sizes[a] ? given->sizes[a] : 1;
        break;
    case VECTOR:
        if (names->count > 1)
            return expected(p, "one vector axis at most");
        s->vector = names->count ? names->axes[0] : NO_AXIS;
        break;
    case UNROLL:
    case SPLIT: {
        if (names->count > 1 || (names->count && !kernel->axes[names->axes[0]].reduced))
            return expected(p, word == SPLIT ? "split to name the summed axis"
                                             : "unroll to name the summed axis");
        int size = names->count ? given->sizes[names->axes[0]] : 1;
        if (word == SPLIT)
            s->split = size > 1 ? size : 0;
        else
            s->unroll = size;
        break;
    }
    case THREADS: s->threads = *names; break;
    case STREAM: s->stream_kib = given->sizes[0]; break;
    case BLOCK: s->block = given->sizes[0]; break;
    case MATRIX: s->matrix = given->sizes[0]; break;
    case GROUP: s->group = given->sizes[0]; break;
    case SHRINK: s->shrink = given->sizes[0]; break;
    case WORD_COUNT: break;
    }
    return true;
}

// schedule = { word arguments }
bool schedule_parse(const Kernel *kernel, const Target *target, const char *text,
                    Schedule *schedule, Diag *diag) {
    Parser p = {text, text, diag};
    const Schedule before = *schedule;
    bool given[WORD_COUNT] = {0};
    while (!take(&p, '\0')) {
        int word = take_name(&p, WORD_COUNT, words);
        if (word < 0)
            return expected(
                &p, target->gpu
                        ? "tile, order, stage, register, vector, unroll, threads, block, split, "
                          "matrix, group or shrink"
                        : "tile, order, stage, register, vector, unroll, threads or stream");
        Arguments arguments = {0};
        if (!parse_arguments(&p, kernel, word, &arguments) ||
            !apply(&p, kernel, word, &arguments, schedule))
            return false;
        given[word] = true;
    }
    if (target->gpu)
        gpu_complete(kernel, given, &before, schedule);
    else
        complete_schedule(kernel, target, given, schedule);
    return true;
}

static void print_sizes(Text *text, const Kernel *kernel, Word word, const int *sizes, int unset) {
    text_printf(text, "%s%s(", word == TILE ? "" : " ", words[word]);
    for (int a = 0, printed = 0; a < kernel->axis_count; a++)
        if (sizes[a] > unset)
            text_printf(text, "%s%s=%d", printed++ ? ", " : "", kernel_axis_name(kernel, a),
                        sizes[a]);
    text_append(text, ")");
}

static void print_names(Text *text, const Kernel *kernel, Word word, const AxisList *list) {
    text_printf(text, " %s(", words[word]);
    for (int i = 0; i < list->count; i++)
        text_printf(text, "%s%s", i ? ", " : "",
                    word == STAGE ? stagings[list->axes[i]]
                                  : kernel_axis_name(kernel, list->axes[i]));
    text_append(text, ")");
}

void schedule_print(Text *text, const Kernel *kernel, const Schedule *s) {
    AxisList staged = {0}, vector = {s->vector != NO_AXIS, {s->vector}};
    for (int bit = 0; bit < COUNT_OF(stagings); bit++)
        if (s->stage >> bit & 1)
            staged.axes[staged.count++] = bit;
    int unroll[MAX_AXES] = {0};
    unroll[kernel->axis_count - 1] = s->unroll;

    print_sizes(text, kernel, TILE, s->tile, 0);
    print_names(text, kernel, ORDER, &s->order);
    print_names(text, kernel, STAGE, &staged);
    print_sizes(text, kernel, REGISTER, s->reg, 1);
    print_names(text, kernel, VECTOR, &vector);
    print_sizes(text, kernel, UNROLL, unroll, 1);
    print_names(text, kernel, THREADS, &s->threads);
    const int counts[WORD_COUNT] = {
        [STREAM] = s->stream_kib, [BLOCK] = s->block, [SPLIT] = s->split,
        [MATRIX] = s->matrix,     [GROUP] = s->group, [SHRINK] = s->shrink};
    for (Word word = STREAM; word < WORD_COUNT; word++)
        if (counts[word])
            text_printf(text, " %s(%s=%d)", words[word],
                        units[word] ? units[word]
                                    : kernel_axis_name(kernel, kernel->axis_count - 1),
                        counts[word]);
    if (!s->stream_kib && !s->block && !s->split &&
        (kernel->kind == KERNEL_MAP || kernel->kind == KERNEL_ROWS))
        text_printf(text, " %s()", words[STREAM]);
}
