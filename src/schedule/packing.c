#include "schedule/packing.h"

#include <string.h>

#include "base/integer.h"
#include "schedule/gpu.h"
#include "schedule/words.h"

// All but the panel and the tiles.
static bool plan_source(const Kernel *kernel, int source, Packing *packing) {
    const Axis *axes = kernel->axes;
    if (!kernel_is_packable(kernel, source) || !expr_is_const(axes[AXIS_N].extent))
        return false;
    *packing =
        (Packing){.kernel = kernel,
                  .source = &kernel->values.items[source],
                  .b = kernel_varies(kernel, source, AXIS_B) ? axes[AXIS_B].extent->value : 1,
                  .n = axes[AXIS_N].extent->value,
                  .k = axes[AXIS_K].extent->value};
    // A view may repeat a small constant many times over, and then a copy of it would be large.
    Expr stored =
        shape_count(axes[AXIS_N].extent->pool, &packing->source->load.tensor->node->shape);
    return (double)packing->b * (double)packing->n * (double)packing->k <=
           (double)stored->value * 4 + 4096;
}

static bool stages_rhs(const Kernel *kernel, const Schedule *schedule) {
    return kernel->kind == KERNEL_CONTRACT && (schedule->stage & STAGE_RHS);
}

bool packing_plan(const Kernel *kernel, const Schedule *schedule, const Target *target,
                  Packing *packing) {
    if (!stages_rhs(kernel, schedule) ||
        !plan_source(kernel, kernel->values.items[kernel_reduction(kernel)].operands[1], packing))
        return false;
    packing->panel = schedule->reg[AXIS_N];
    packing->word_terms = word_terms(kernel, schedule, target);
    packing->tile_n = schedule->tile[AXIS_N] ? schedule->tile[AXIS_N] : packing->n;
    packing->tile_k = schedule->tile[AXIS_K] ? schedule->tile[AXIS_K] : packing->k;
    return true;
}

bool packing_plan_rows(const Kernel *kernel, const Schedule *schedule, Packing *packing) {
    if (!stages_rhs(kernel, schedule))
        return false;
    int source = kernel_uncast(kernel, kernel->values.items[kernel_reduction(kernel)].operands[1]);
    if (kernel_varies(kernel, source, AXIS_M) || !plan_source(kernel, source, packing) ||
        !packing->n || !packing->k)
        return false;
    int64_t unit = WIDE_ACCESS / dtype_size(packing->source->dtype);
    packing->panel = packing->n < unit ? packing->n : (packing->n + unit - 1) / unit * unit;
    packing->word_terms = 1;
    packing->tile_n = packing->n;
    packing->tile_k = packing->k;
    return true;
}

Expr packing_row_offset(const Packing *packing) {
    const Axis *axes = packing->kernel->axes;
    Expr row = expr_add(expr_mul_int(axes[AXIS_B].variable, packing->b > 1 ? packing->k : 0),
                        axes[AXIS_K].variable);
    return expr_add(expr_mul_int(row, packing->panel), axes[AXIS_N].variable);
}

int64_t packing_depth(const Packing *packing, int64_t terms) {
    int block = packing->word_terms * WORD_GAP;
    return packing->word_terms == 1 ? terms : (terms + block - 1) / block * WORD_GAP;
}

int64_t packing_batch_size(const Packing *packing) {
    return (packing->n + packing->panel - 1) / packing->panel * packing->panel *
           packing_depth(packing, packing->k);
}

int64_t packing_bytes(const Packing *packing) {
    return packing->b * packing_batch_size(packing) * dtype_size(packing->source->dtype);
}

// An offset as a part that depends on k alone, which is tabulated, and the rest.
typedef struct Reader {
    const char *data;
    size_t size, count;
    int64_t *along_k;
    Expr rest;
    bool rest_uses_k;
    int word_terms;
} Reader;

static Reader start_reader(const Packing *packing, Arena *arena) {
    const Axis *axes = packing->kernel->axes;
    Expr offset = packing->source->load.offset;
    Expr others[] = {axes[AXIS_B].variable, axes[AXIS_N].variable};
    Reader reader = {.data = packing->source->load.tensor->node->data,
                     .size = (size_t)dtype_size(packing->source->dtype),
                     .count = (size_t)node_static_count(packing->source->load.tensor->node),
                     .word_terms = packing->word_terms,
                     .along_k = arena_alloc_block(arena, sizeof(int64_t) * (size_t)packing->k),
                     .rest = expr_terms_using(offset, COUNT_OF(others), others)};
    reader.rest_uses_k = expr_uses(reader.rest, axes[AXIS_K].variable);
    Expr along_k = expr_sub(offset, reader.rest);
    for (int64_t at[CONTRACT_AXES] = {0}; at[AXIS_K] < packing->k; at[AXIS_K]++)
        reader.along_k[at[AXIS_K]] = expr_evaluate(along_k, NULL, at);
    return reader;
}

// Puts term number `term` in its part of a word, where words are `step` apart.
static void pack_term(const char *from, int64_t term, int word_terms, char *words, size_t step) {
    int64_t row = term / WORD_GAP, bits = WORD_BITS / word_terms;
    size_t number = (size_t)(row / word_terms * WORD_GAP + term % WORD_GAP);
    uint32_t *word = (uint32_t *)words + number * step, value;
    memcpy(&value, from, sizeof value);
    *word |= (value & ((1U << bits) - 1)) << (row % word_terms * bits);
}

// Copies `count` terms of one output, from the position `at`, to every `step`th element.
static void copy_column(const Reader *reader, int64_t *at, int64_t count, char *to, size_t step) {
    int64_t first = at[AXIS_K], rest = expr_evaluate(reader->rest, NULL, at);
    for (int64_t term = 0; term < count; term++) {
        at[AXIS_K] = first + term;
        if (reader->rest_uses_k)
            rest = expr_evaluate(reader->rest, NULL, at);
        // An offset can be out of range where the kernel never runs, as a check is bound to fail.
        size_t offset = (size_t)rest + (size_t)reader->along_k[at[AXIS_K]];
        if (offset >= reader->count)
            continue;
        const char *from = reader->data + offset * reader->size;
        if (reader->word_terms > 1)
            pack_term(from, term, reader->word_terms, to, step);
        else if (reader->size == sizeof(float))
            memcpy(to + (size_t)term * step * sizeof(float), from, sizeof(float));
        else
            memcpy(to + (size_t)term * step * reader->size, from, reader->size);
    }
}

void packing_fill(const Packing *p, Arena *arena, void *packed) {
    Reader reader = start_reader(p, arena);
    char *panel = packed;
    for (int64_t b = 0; b < p->b; b++) {
        for (int64_t n0 = 0; n0 < p->n; n0 += p->tile_n) {
            for (int64_t k0 = 0; k0 < p->k; k0 += p->tile_k) {
                int64_t depth = lesser(p->tile_k, p->k - k0), end = lesser(n0 + p->tile_n, p->n);
                for (int64_t n = n0; n < end; n++) {
                    int64_t at[CONTRACT_AXES] = {[AXIS_B] = b, [AXIS_N] = n, [AXIS_K] = k0};
                    size_t column = (size_t)(n % p->panel);
                    copy_column(&reader, at, depth, panel + column * reader.size, (size_t)p->panel);
                    if ((n + 1) % p->panel == 0 || n + 1 == end)
                        panel += (size_t)(packing_depth(p, depth) * p->panel) * reader.size;
                }
            }
        }
    }
    arena_release_block(arena, reader.along_k);
}
