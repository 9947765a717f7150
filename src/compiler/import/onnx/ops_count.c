// Operators that turn tokens into vectors of counts.
#include <inttypes.h>
#include <stdlib.h>

#include "compiler/import/onnx/formula.h"

static Node *one_hot(Builder *b, Call *c) {
    Node *indices = build_cast(b, c->in[0], DTYPE_I64);
    Node *values = formula_shaped(c, c->in[2], &(Shape){1, {build_extent(b, 2)}},
                                  "it needs one value for off and one for on");
    Node *depth = build_cast(b, input_scalar(c, 1), DTYPE_I64);
    int rank = c->in[0]->shape.rank + 1, axis = call_axis(c, attr_int(c, "axis", -1), rank);
    Node *classes = formula_positions(b, &(Shape){1, {build_read_extent(b, depth)}}, 0);
    if (c->opset >= 11)
        indices = where(b, less(b, indices, like(b, indices, 0)), add(b, indices, depth), indices);
    Node *on =
        equal(b, build_unsqueeze(b, indices, 1U << axis), formula_along(b, classes, rank, axis));
    return where(b, on, formula_component(b, values, 0, build_extent(b, 1)),
                 formula_component(b, values, 0, build_extent(b, 0)));
}

enum { MAX_GRAM = 64, MAX_SKIP = 1 << 16 };

typedef struct Gram {
    const int64_t *tokens;
    int length;
    int64_t column;
} Gram;

static int compare_grams(const void *first, const void *second) {
    const Gram *x = first, *y = second;
    for (int i = 0; i < x->length; i++)
        if (x->tokens[i] != y->tokens[i])
            return x->tokens[i] < y->tokens[i] ? -1 : 1;
    return (x->column > y->column) - (x->column < y->column);
}

// The known n-grams of one length, in dictionary order.
typedef struct Dictionary {
    int length, count;
    Node *parts[MAX_GRAM + 1]; // a vector for each token, and then one of columns
} Dictionary;

static Dictionary dictionary_new(Builder *b, const int64_t *pool, const int64_t *columns,
                                 int length, int count) {
    Gram *grams = ARENA_NEW(b->graph->arena, Gram, count);
    for (int g = 0; g < count; g++)
        grams[g] = (Gram){pool + (ptrdiff_t)g * length, length, columns[g]};
    qsort(grams, (size_t)count, sizeof(Gram), compare_grams);
    Dictionary dictionary = {.length = length, .count = count};
    for (int i = 0; i <= length; i++) {
        int64_t *part = ARENA_NEW(b->graph->arena, int64_t, count);
        for (int g = 0; g < count; g++)
            part[g] = i < length ? grams[g].tokens[i] : grams[g].column;
        dictionary.parts[i] =
            build_constant(b, DTYPE_I64, &(Shape){1, {build_extent(b, count)}}, part);
    }
    return dictionary;
}

// The last entry that is not after each n-gram, or else the first entry, by binary search.
static Node *dictionary_search(Builder *b, Call *c, const Dictionary *dictionary,
                               Node *const *tokens) {
    Node *entry = formula_full(b, &tokens[0]->shape, DTYPE_I64, 0);
    for (int left = dictionary->count; left > 1; left -= left / 2) {
        int half = left / 2;
        Node *probe = plus(b, entry, half), *reached = build_scalar(b, DTYPE_BOOL, 1);
        for (int i = dictionary->length - 1; i >= 0; i--) {
            Node *known = formula_take(c, dictionary->parts[i], probe, 0);
            reached = where(b, equal(b, known, tokens[i]), reached, less(b, known, tokens[i]));
        }
        entry = where(b, reached, probe, entry);
    }
    return entry;
}

// Adds the n-grams of `text`, [row, token], to `counts`. They are laid out as [row, skip, start].
static Node *count_grams(Builder *b, Call *c, const Dictionary *dictionary, Node *text,
                         int64_t skips, Node *counts) {
    Shape shape = {3, {text->shape.at[0], build_extent(b, skips + 1), text->shape.at[1]}};
    Index at = shape_axes(&shape);
    Expr last = expr_add_int(shape.at[2], -1), position = at.at[2];
    Node *tokens[MAX_GRAM] = {b->poison};
    for (int i = 0; i < dictionary->length; i++) {
        position = expr_add(at.at[2], expr_mul_int(expr_add_int(at.at[1], 1), i));
        tokens[i] = build_view(b, text, &shape, &(Index){2, {at.at[0], expr_min(position, last)}});
    }
    Node *entry = dictionary_search(b, c, dictionary, tokens);
    Node *found = at_most(b, build_iota(b, &shape, position), formula_extent(b, last, DTYPE_I64));
    for (int i = 0; i < dictionary->length; i++)
        found =
            both(b, found, equal(b, formula_take(c, dictionary->parts[i], entry, 0), tokens[i]));
    Node *picks[] = {NULL, formula_take(c, dictionary->parts[dictionary->length], entry, 0)};
    return build_scatter(b, counts, build_cast(b, found, DTYPE_I64), &(Index){2, {at.at[0]}}, picks,
                         &(Op){OP_ADD});
}

static Expr column_count(Call *c, Ints columns) {
    int64_t last = -1;
    for (int i = 0; i < columns.count; i++) {
        if (columns.at[i] < 0 || columns.at[i] >= INT_MAX)
            call_fail(c, "ngram_indexes has the value %" PRId64 ", which is out of range",
                      columns.at[i]);
        last = columns.at[i] > last ? columns.at[i] : last;
    }
    return build_extent(c->b, last + 1);
}

static Node *term_frequencies(Builder *b, Call *c, Node *text) {
    Ints pool = attr_ints(c, "pool_int64s"), starts = attr_ints(c, "ngram_counts");
    Ints columns = attr_ints(c, "ngram_indexes");
    int shortest = formula_positive(c, "min_gram_length", 0),
        longest = formula_positive(c, "max_gram_length", 0);
    int64_t skips = attr_required_int(c, "max_skip_count");
    if (!pool.at)
        call_refuse(c, "a pool of strings is not supported");
    if (longest > MAX_GRAM || skips < 0 || skips > MAX_SKIP)
        call_refuse(c, "n-grams have at most %d tokens, and skip from 0 to %d", MAX_GRAM, MAX_SKIP);
    Node *counts =
        formula_full(b, &(Shape){2, {text->shape.at[0], column_count(c, columns)}}, DTYPE_I64, 0);
    for (int length = 1, seen = 0; length <= starts.count && length <= longest; length++) {
        int64_t start = starts.at[length - 1],
                end = length < starts.count ? starts.at[length] : pool.count;
        if (start < 0 || end < start || end > pool.count || (end - start) % length ||
            (end - start) / length > columns.count - seen)
            call_fail(c, "ngram_counts does not fit the pool and ngram_indexes");
        int count = (int)(end - start) / length;
        if (count && length >= shortest) {
            Dictionary dictionary =
                dictionary_new(b, pool.at + start, columns.at + seen, length, count);
            counts = count_grams(b, c, &dictionary, text, length > 1 ? skips : 0, counts);
        }
        seen += count;
    }
    return build_cast(b, counts, DTYPE_F32);
}

// NULL if the node has none.
static Node *column_weights(Builder *b, Call *c) {
    Ints columns = attr_ints(c, "ngram_indexes");
    Floats given = attr_floats(c, "weights");
    if (!given.count)
        return NULL;
    if (given.count != columns.count)
        call_fail(c, "it has %d weights for %d n-grams", given.count, columns.count);
    Shape shape = {1, {column_count(c, columns)}};
    float *weights = ARENA_NEW(b->graph->arena, float, shape.at[0]->value);
    for (int i = 0; i < given.count; i++)
        weights[columns.at[i]] = given.at[i];
    return build_constant(b, DTYPE_F32, &shape, weights);
}

static Node *tf_idf_vectorizer(Builder *b, Call *c) {
    enum { TF, IDF, TF_IDF };
    int mode = attr_choice(c, "mode", (const char *[]){"TF", "IDF", "TFIDF", NULL});
    Node *x = formula_indices(c, 0, 1, 2);
    AxisSet added = x->shape.rank == 1;
    Node *y = term_frequencies(b, c, build_unsqueeze(b, x, added));
    if (mode == IDF)
        y = minimum(b, y, like(b, y, 1));
    Node *weights = column_weights(b, c);
    if (mode != TF && weights)
        y = mul(b, y, weights);
    return build_squeeze(b, y, added);
}

const Operator onnx_counts[] = {
    {"OneHot", one_hot, 9, 3, 3, 0},
    {"TfIdfVectorizer", tf_idf_vectorizer, 9, 1, 1, 0},
    {0},
};
