#include "compiler/schedule/packing.h"

#include <limits.h>
#include <string.h>

#include "base/integer.h"
#include "compiler/schedule/gpu.h"
#include "compiler/schedule/multiply.h"

// Plans a load as one tile, with `block` terms to a row. That leaves the panel.
static bool plan_source(const Kernel *kernel, int source, int64_t block, Packing *packing) {
    const Axis *axes = kernel->axes;
    if (kernel->values.items[source].kind != VALUE_LOAD || !kernel_is_packable(kernel, source) ||
        !expr_is_const(axes[AXIS_N].extent))
        return false;
    *packing =
        (Packing){.kernel = kernel,
                  .source = &kernel->values.items[source],
                  .b = kernel_varies(kernel, source, AXIS_B) ? axes[AXIS_B].extent->value : 1,
                  .n = axes[AXIS_N].extent->value,
                  .k = (axes[AXIS_K].extent->value + block - 1) / block,
                  .block = block,
                  .word_terms = 1,
                  .sharing = 1};
    packing->tile_n = packing->n;
    packing->tile_k = packing->k;
    // A view may repeat a small constant many times over, and then a copy of it would be large.
    Expr stored =
        shape_count(axes[AXIS_N].extent->pool, &packing->source->load.tensor->node->shape);
    return (double)packing->b * (double)packing->n * (double)packing->k <=
           (double)stored->value * 4 + 4096;
}

// The most terms, from any multiple of that many on, over which `e` is sure not to change. 0 if it
// never does.
static int64_t steady_terms(Expr e, Expr term) {
    if (!expr_uses(e, term))
        return 0;
    if (e == term)
        return 1;
    if (e->kind == EXPR_DIV && e->a == term && expr_is_const(e->b) && e->b->value > 0)
        return e->b->value;
    int64_t terms = e->b ? gcd(steady_terms(e->a, term), steady_terms(e->b, term)) : 0;
    for (int i = 0; i < e->term_count; i++)
        terms = gcd(terms, steady_terms(e->terms[i].factor, term));
    return greater(terms, 1);
}

static void plan_parameters(const Kernel *kernel, int operand, PackedOperand *plan) {
    const Packing *codes = plan->tensors;
    bool needed[MAX_VALUES] = {0};
    kernel_mark_needed(kernel, operand, needed);
    for (int v = 0; v < operand && plan->count < MAX_PACKED_TENSORS; v++) {
        const Value *load = &kernel->values.items[v];
        if (!needed[v] || load->kind != VALUE_LOAD || load == codes->source ||
            !kernel_varies(kernel, v, AXIS_N))
            continue;
        int64_t block = steady_terms(load->load.offset, kernel->axes[AXIS_K].variable);
        Packing *packing = &plan->tensors[plan->count];
        plan->count += plan_source(kernel, v, block ? block : greater(codes->k, 1), packing);
        packing->panel = codes->panel;
    }
}

// Writing a tile to scratch and reading it back takes as long as a few rows of products. A lone
// cast costs a register tile much less than that. So do shifts and masks, unless the multiplication
// takes several instructions, and keeps their units busy.
int packing_decoding_tiles(const Kernel *kernel, const Target *target) {
    enum { IF_CHEAP = 6, IF_COSTLY = 2 };
    int operand = kernel->values.items[kernel_reduction(kernel)].operands[1];
    const Multiply *multiply = multiply_choose(kernel, NULL, target);
    bool cheap = operand_codes(kernel, operand) == kernel_uncast(kernel, operand) &&
                 (!multiply || multiply->cost == 1);
    return cheap ? IF_CHEAP : IF_COSTLY;
}

static Expr staged_when(const Kernel *kernel, const Schedule *schedule, const Target *target) {
    Expr rows = kernel->axes[AXIS_M].extent;
    int64_t few = (int64_t)packing_decoding_tiles(kernel, target) * schedule->reg[AXIS_M];
    if (rows->high <= few || (schedule->tile[AXIS_M] && schedule->tile[AXIS_M] <= few))
        return expr_const(rows->pool, 0);
    // Both ways are compiled only where a run is likely to have few rows.
    return schedule_expects_one_row(kernel) ? expr_add_int(rows, -few) : expr_const(rows->pool, 1);
}

static bool stages_rhs(const Kernel *kernel, const Schedule *schedule) {
    return kernel->kind == KERNEL_CONTRACT && (schedule->stage & STAGE_RHS);
}

bool packing_can_share(const Kernel *kernel, int word_terms) {
    int operand = kernel->values.items[kernel_reduction(kernel)].operands[1];
    if (!kernel_is_packable(kernel, operand))
        return false;
    if (word_terms > 1)
        return word_terms == 2 && word_byte_bias(kernel) >= 0;
    return dtype_info(kernel->values.items[operand_codes(kernel, operand)].dtype)->bits <=
           NIBBLE_BITS;
}

const PackedOperand *packing_plan(const Kernel *kernel, const Schedule *schedule,
                                  const Target *target) {
    if (!stages_rhs(kernel, schedule))
        return NULL;
    int operand = kernel->values.items[kernel_reduction(kernel)].operands[1];
    int source = operand_codes(kernel, operand);
    PackedOperand plan = {.count = 1, .decodes = source != operand};
    Packing *codes = plan.tensors;
    if (!kernel_is_packable(kernel, operand) || !plan_source(kernel, source, 1, codes))
        return NULL;
    codes->panel = schedule->reg[AXIS_N];
    codes->word_terms = word_terms(kernel, schedule, target);
    codes->tile_n = schedule->tile[AXIS_N] ? schedule->tile[AXIS_N] : codes->n;
    codes->tile_k = schedule->tile[AXIS_K] ? schedule->tile[AXIS_K] : codes->k;
    int vectors = schedule->reg[AXIS_N] / (schedule->vector == AXIS_N ? target->lanes : 1);
    if (vectors % 2 == 0 && packing_can_share(kernel, codes->word_terms)) {
        codes->sharing = 2;
        codes->bias = codes->word_terms > 1 ? word_byte_bias(kernel) : 0;
        plan.decodes = true;
    }
    ExprPool *pool = kernel->store.offset->pool;
    plan_parameters(kernel, operand, &plan);
    plan.staged_when = plan.decodes ? staged_when(kernel, schedule, target) : expr_const(pool, 0);
    return arena_copy(pool->arena, &plan, sizeof plan);
}

bool packing_plan_rows(const Kernel *kernel, const Schedule *schedule, Packing *packing) {
    if (!stages_rhs(kernel, schedule))
        return false;
    int source = kernel_uncast(kernel, kernel->values.items[kernel_reduction(kernel)].operands[1]);
    if (!plan_source(kernel, source, 1, packing) || !packing->n || !packing->k)
        return false;
    int64_t unit = WIDE_ACCESS / dtype_size(packing->source->dtype);
    packing->panel = packing->n < unit ? packing->n : (packing->n + unit - 1) / unit * unit;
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

DType packing_dtype(const Packing *packing) {
    return packing->sharing > 1 && packing->word_terms == 1 ? DTYPE_U8 : packing->source->dtype;
}

int64_t packing_bytes(const Packing *packing) {
    return packing->b * packing_batch_size(packing) / packing->sharing *
           dtype_size(packing_dtype(packing));
}

// An offset as a part that depends on k alone, which is tabulated, and the rest.
typedef struct Reader {
    const char *data;
    size_t size, count;
    int64_t *along_k;
    Expr rest;
    bool rest_uses_k;
    int64_t block;
    int word_terms;
} Reader;

static Reader start_reader(const Packing *packing, Arena *arena) {
    const Axis *axes = packing->kernel->axes;
    Expr offset = packing->source->load.offset;
    Expr others[] = {axes[AXIS_B].variable, axes[AXIS_N].variable};
    Reader reader = {.data = packing->source->load.tensor->node->data,
                     .size = (size_t)dtype_size(packing->source->dtype),
                     .count = (size_t)node_static_count(packing->source->load.tensor->node),
                     .block = packing->block,
                     .word_terms = packing->word_terms,
                     .along_k = arena_alloc_block(arena, sizeof(int64_t) * (size_t)packing->k),
                     .rest = expr_terms_using(offset, COUNT_OF(others), others)};
    reader.rest_uses_k = expr_uses(reader.rest, axes[AXIS_K].variable);
    Expr along_k = expr_sub(offset, reader.rest);
    for (int64_t row = 0; row < packing->k; row++) {
        int64_t at[CONTRACT_AXES] = {[AXIS_K] = row * packing->block};
        reader.along_k[row] = expr_evaluate(along_k, NULL, at);
    }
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

// Copies `count` rows of one column, from row `first` on, to every `step`th element. `at` gives the
// column's b and n.
static void copy_column(const Reader *reader, int64_t *at, int64_t first, int64_t count, char *to,
                        size_t step) {
    int64_t rest = expr_evaluate(reader->rest, NULL, at);
    for (int64_t term = 0; term < count; term++) {
        at[AXIS_K] = (first + term) * reader->block;
        if (reader->rest_uses_k)
            rest = expr_evaluate(reader->rest, NULL, at);
        // An offset can be out of range where the kernel never runs, as a check is bound to fail.
        size_t offset = (size_t)rest + (size_t)reader->along_k[first + term];
        if (offset >= reader->count)
            continue;
        const char *from = reader->data + offset * reader->size;
        if (reader->word_terms > 1)
            pack_term(from, term, reader->word_terms, to, step);
        else if (reader->size == sizeof(float))
            memcpy(to + (size_t)term * step * sizeof(float), from, sizeof(float));
        else if (reader->size == sizeof(uint16_t))
            memcpy(to + (size_t)term * step * sizeof(uint16_t), from, sizeof(uint16_t));
        else if (reader->size == 1)
            to[(size_t)term * step] = *from;
        else
            memcpy(to + (size_t)term * step * reader->size, from, reader->size);
    }
}

// Copies a panel whose columns each have their own elements into one where they share them.
static void share_elements(const Packing *p, int64_t rows, const char *from, char *to) {
    int64_t half = p->panel / 2;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < half; column++) {
            int64_t left = row * p->panel + column, right = left + half, at = row * half + column;
            if (p->word_terms == 1) {
                to[at] = (char)(from[left] | from[right] << NIBBLE_BITS);
                continue;
            }
            const uint32_t *words = (const uint32_t *)from, bias = (uint32_t)p->bias * PAIR_ONES;
            ((uint32_t *)to)[at] = (((words[left] & PAIR_BYTES) + bias) & PAIR_BYTES) |
                                   (((words[right] & PAIR_BYTES) + bias) & PAIR_BYTES) << CHAR_BIT;
        }
    }
}

// `at` gives the panel's b, and its first column and row.
static void fill_panel(const Packing *p, const Reader *reader, const int64_t *at, int64_t rows,
                       char *panel) {
    for (int64_t column = 0; column < lesser(p->panel, p->n - at[AXIS_N]); column++) {
        int64_t position[CONTRACT_AXES] = {[AXIS_B] = at[AXIS_B], [AXIS_N] = at[AXIS_N] + column};
        copy_column(reader, position, at[AXIS_K], rows, panel + (size_t)column * reader->size,
                    (size_t)p->panel);
    }
}

void packing_fill(const Packing *p, Arena *arena, void *packed) {
    Reader reader = start_reader(p, arena);
    size_t row_bytes = (size_t)p->panel * reader.size;
    char *unshared = arena_alloc_block(
        arena, p->sharing > 1 ? row_bytes * (size_t)packing_depth(p, lesser(p->tile_k, p->k)) : 0);
    char *panel = packed;
    for (int64_t b = 0; b < p->b; b++) {
        for (int64_t n0 = 0; n0 < p->n; n0 += p->tile_n) {
            for (int64_t k0 = 0; k0 < p->k; k0 += p->tile_k) {
                int64_t rows = lesser(p->tile_k, p->k - k0), depth = packing_depth(p, rows);
                size_t bytes = row_bytes * (size_t)depth;
                for (int64_t n = n0; n < lesser(n0 + p->tile_n, p->n); n += p->panel) {
                    const int64_t at[CONTRACT_AXES] = {[AXIS_B] = b, [AXIS_N] = n, [AXIS_K] = k0};
                    if (p->sharing == 1) {
                        fill_panel(p, &reader, at, rows, panel);
                    } else {
                        fill_panel(p, &reader, at, rows, memset(unshared, 0, bytes));
                        share_elements(p, depth, unshared, panel);
                    }
                    panel += bytes / (size_t)p->sharing;
                }
            }
        }
    }
    arena_release_block(arena, unshared);
    arena_release_block(arena, reader.along_k);
}
