// A libFuzzer target for the text format, through to generated C.
//
// The mutator works on words and lines. Every type is written out at each use, so it often changes
// all the occurrences of a word at once.
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "compile.h"
#include "compiler/import/text/text.h"
#include "fuzz.h"

static bool import(Arena *arena, const void *bytes, size_t size, OnnxModel *model, Diag *diag) {
    Workloads workloads = {0};
    TextRequest request = {"fuzz.mlir", bytes, size, .workloads = &workloads};
    (void)text_is_program(bytes, size);
    if (!text_read(arena, &request, model, diag))
        return false;
    if (workloads.cases.count)
        text_print_program(&(Text){.arena = arena}, &workloads);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    exercise_compiler(import, bytes, size);
    return 0;
}

typedef enum Kind { NUMBER, VALUE, OPERATION, ELEMENT, INDEX, WORD, LINE, KIND_COUNT } Kind;

typedef struct Span {
    const char *at;
    size_t length;
} Span;

typedef struct Words {
    const char *text;
    LIST(Span) of[KIND_COUNT];
} Words;

// The kind and the length of the word at `at`, which is 0 if none starts there.
static Kind classify(const char *at, size_t *length) {
    static const char digits[] = "0123456789";
    const char *end = at + (*at == '%');
    *length = *at == '?' ? 1 : strspn(at, digits);
    if (*length || *at == 'x')
        return NUMBER;
    while (isalnum((unsigned char)*end) || *end == '_' || *end == '.')
        end++;
    *length = (size_t)(end - at);
    if (*at == '%' || memchr(at, '.', *length))
        return *at == '%' ? VALUE : OPERATION;
    if (*end == '>')
        return ELEMENT;
    return *at == 'i' && *length == 2 && strspn(at + 1, digits) ? INDEX : WORD;
}

static Words split(Arena *arena, const uint8_t *bytes, size_t size) {
    Words words = {arena_format(arena, "%.*s", (int)size, (const char *)bytes)};
    size_t length;
    for (const char *at = words.text; *at; at += length ?: 1) {
        Kind kind = classify(at, &length);
        if (length)
            LIST_PUSH(arena, words.of[kind], (Span){at, length});
    }
    for (const char *at = words.text; *at; at += length) {
        length = strcspn(at, "\n");
        length += at[length] == '\n';
        LIST_PUSH(arena, words.of[LINE], (Span){at, length});
    }
    return words;
}

static Span any_word(Random *random, const Words *words, Kind kind) {
    return words->of[kind].items[pick(random, (size_t)words->of[kind].count)];
}

// A word to stand for `old`: one made up, or one of the same kind from `donor`.
static const char *substitute(Arena *arena, Random *random, Kind kind, Span old,
                              const Words *donor) {
    static const char *const formulas[] = {"(%s + %s)",  "(%s - %s)",   "(%s * %s)",  "(%s / %s)",
                                           "(%s %% %s)", "min(%s, %s)", "max(%s, %s)"};
    const char *own = arena_format(arena, "%.*s", (int)old.length, old.at);
    const char *number =
        arena_format(arena, "%" PRId64, awkward_integer(random, strtoll(own, NULL, 10)));
    Kind lent = kind == INDEX && one_in(random, 2) ? WORD : kind;
    Span span = donor->of[lent].count ? any_word(random, donor, lent) : old;
    const char *other = arena_format(arena, "%.*s", (int)span.length, span.at);
    if (kind == NUMBER)
        return one_in(random, 8) ? "?" : number;
    if (kind == INDEX && !one_in(random, 4))
        return arena_format(arena, PICK_FROM(random, formulas), own,
                            one_in(random, 2) ? other : number);
    if (kind == LINE && !one_in(random, 3))
        return one_in(random, 2) ? "" : arena_format(arena, "%s%s", other, own);
    return other;
}

// 0 if nothing comes of it.
static size_t rewrite(Arena *arena, Random *random, const Words *words, const Words *donor,
                      uint8_t *bytes, size_t capacity) {
    static const Kind kinds[] = {NUMBER,    NUMBER,  NUMBER, NUMBER, VALUE, OPERATION,
                                 OPERATION, ELEMENT, INDEX,  INDEX,  WORD,  LINE};
    Kind kind = PICK_FROM(random, kinds);
    if (!words->of[kind].count)
        return 0;
    Span old = any_word(random, words, kind);
    const char *new = substitute(arena, random, kind, old, donor), *done = words->text;
    bool everywhere = kind == ELEMENT || ((kind == NUMBER || kind == WORD) && one_in(random, 2));
    Text text = {.arena = arena};
    LIST_EACH (word, words->of[kind]) {
        bool same = word->length == old.length && memcmp(word->at, old.at, old.length) == 0;
        if (everywhere ? !same : word->at != old.at)
            continue;
        text_append_bytes(&text, done, (size_t)(word->at - done));
        text_append(&text, new);
        done = word->at + word->length;
    }
    text_append(&text, done);
    if (text.length > capacity)
        return 0;
    memcpy(bytes, text.chars, text.length);
    return text.length;
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *bytes, size_t capacity,
                                 unsigned seed) {
    Arena arena = {0};
    Words words = split(&arena, first, first_size), donor = split(&arena, second, second_size);
    size_t size = rewrite(&arena, &(Random){seed}, &words, &donor, bytes, capacity);
    arena_free(&arena);
    return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
    size_t rewritten =
        seed % 4 ? LLVMFuzzerCustomCrossOver(bytes, size, bytes, size, bytes, capacity, seed) : 0;
    return rewritten ?: LLVMFuzzerMutate(bytes, size, capacity);
}
