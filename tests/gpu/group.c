// Hopper's wgmma, after the PTX ISA's section on asynchronous warpgroup-level instructions.
//
// A product is computed when it is issued. Until a wait covers it, its sums may not be touched, nor
// its operands overwritten, so no kernel that passes can tell. Like the GPU, this lets each warp go
// its own pace: it multiplies 16 rows, and at a barrier the four warps must have done the same.
#include "machine.h"

#include <string.h>

enum { GROUP = 4 * WARP, GROUPS = MAX_THREADS / GROUP, ROWS = 16, TERMS = 16, MAX_COLUMNS = 256 };
enum { CHUNK_BYTES = 16, CHUNK = 8, LINE_BYTES = 128, MAX_SUMS = 8, STACK_WORDS = 4096 };

typedef struct Sums {
    const float *start, *end;
    unsigned batch; // the last one that adds to them
} Sums;

// A batch is the ISA's wgmma-group. They are numbered from 1.
typedef struct Member {
    uint64_t history; // a hash of all the instructions so far
    unsigned committed, completed;
    unsigned fences, fences_at_barrier; // proxy fences
    bool has_begun;
    Sums sums[MAX_SUMS];
    uint8_t touched[STACK_WORDS / 8]; // a bit for each word of the stack, since wgmma.fence
} Member;

typedef struct Write {
    unsigned thread : 10, fences : 22;
} Write;

static struct {
    bool used;
    unsigned arrivals;
    unsigned completed_at_barrier[GROUPS];
    Member members[MAX_THREADS];
    unsigned last_batch[SIM_SHARED_BYTES / CHUNK_BYTES][GROUPS]; // that reads a chunk
} block;
static Grid grid;
static Write writes[SIM_SHARED_BYTES];

void group_start_block(const Grid *next) {
    grid = *next;
    if (block.used)
        memset(&block, 0, sizeof block);
}

int group_pass_barrier(void) {
    for (unsigned i = 0; block.used && i < grid.threads; i++) {
        Member *member = &block.members[i];
        if (member->history != block.members[i / GROUP * GROUP].history)
            return (int)i;
        member->fences_at_barrier = member->fences;
        block.completed_at_barrier[i / GROUP] = member->completed;
    }
    return -1;
}

static Member *own(void) {
    return &block.members[sim_thread_index()];
}

void group_end_thread(void) {
    for (int i = 0; block.used && i < MAX_SUMS; i++)
        if (own()->sums[i].batch > own()->completed)
            kernel_fail("ends without waiting for a wgmma");
}

void group_note_shared_write(size_t offset, size_t size) {
    Write write = {sim_thread_index(), block.used ? own()->fences : 0};
    for (size_t i = 0; i < size; i++)
        writes[offset + i] = write;
    for (size_t at = offset / CHUNK_BYTES; block.used && at * CHUNK_BYTES < offset + size; at++)
        for (int group = 0; group < GROUPS; group++)
            if (block.last_batch[at][group] > block.completed_at_barrier[group])
                kernel_fail("race: writes byte %zu of shared memory, which a wgmma of warpgroup %d "
                            "reads, with no wait and barrier between",
                            offset, group);
}

static size_t stack_word(const void *at) {
    return (uintptr_t)at / sizeof(float) % STACK_WORDS;
}

static bool overlaps(const Sums *sums, const void *at, size_t size) {
    return (const char *)at < (const char *)sums->end &&
           (const char *)at + size > (const char *)sums->start;
}

void group_note_local(const void *at, size_t size) {
    if (!block.used)
        return;
    Member *mine = own();
    for (int i = 0; i < MAX_SUMS; i++)
        if (mine->sums[i].batch > mine->completed && overlaps(&mine->sums[i], at, size))
            kernel_fail("touches the sums of a wgmma that no wait has covered");
    for (size_t i = 0; i < size; i += sizeof(float)) {
        size_t word = stack_word((const char *)at + i);
        mine->touched[word / 8] |= 1 << word % 8;
    }
}

// Products may follow each other into the same sums, if they have the same shape.
static void take_sums(const float *start, int count) {
    Member *mine = own();
    if (!on_own_stack(start))
        kernel_fail("the sums of a wgmma are not registers");
    for (int i = 0; i < count; i++)
        if (!mine->has_begun ||
            mine->touched[stack_word(start + i) / 8] >> stack_word(start + i) % 8 & 1)
            kernel_fail("no wgmma.fence stands between a wgmma and the last use of its sums");
    Sums *place = NULL;
    for (Sums *sums = mine->sums; sums < mine->sums + MAX_SUMS; sums++) {
        bool busy = sums->batch > mine->completed;
        if (sums->start == start && sums->end == start + count)
            place = sums;
        else if (busy && overlaps(sums, start, count * sizeof *start))
            kernel_fail("two wgmmas share only some of their sums");
        else if (!busy && !place)
            place = sums;
    }
    if (!place)
        kernel_fail("more than %d wgmmas with sums of their own are pending", MAX_SUMS);
    *place = (Sums){start, start + count, mine->committed + 1};
}

static const char *read_chunk(size_t offset) {
    const char *chunk = grid.code->shared + offset;
    access_check_shared_row(chunk);
    for (size_t i = offset; i < offset + CHUNK_BYTES; i++)
        if (writes[i].fences >= block.members[writes[i].thread].fences_at_barrier &&
            access_block_wrote(i))
            kernel_fail("a wgmma reads byte %zu of shared memory, which thread %d wrote with no "
                        "proxy fence and barrier after",
                        i, writes[i].thread);
    block.last_batch[offset / CHUNK_BYTES][sim_thread_index() / GROUP] = own()->committed + 1;
    return chunk;
}

static unsigned bytes_at(uint64_t descriptor, int bit) {
    return (descriptor >> bit & 0x3fff) << 4;
}

// The address of an element. `side` counts along M or N. Eight lines of 128 bytes make an atom, in
// which the address's bits 7 to 9 flip its bits 4 to 6.
static unsigned locate(uint64_t descriptor, bool transposed, int side, int term) {
    unsigned start = bytes_at(descriptor, 0);
    unsigned leading = bytes_at(descriptor, 16), stride = bytes_at(descriptor, 32);
    int line = transposed ? term : side;
    unsigned along = transposed ? side % 64 * 2 + side / 64 * leading : (unsigned)term * 2;
    unsigned address = start + line / 8 * stride + line % 8 * LINE_BYTES + along;
    return address ^ (address >> 7 & 7) << 4;
}

// Only what CUTLASS also does is let through, since the ISA says little of the rest: whole atoms,
// and a start that has moved along a line only to reach later terms.
static void check_descriptor(uint64_t descriptor, bool transposed, int sides) {
    if ((descriptor & ~0x3fff3fff3fffULL) != 1ULL << 62)
        kernel_fail("descriptor %#lx is not a 128-byte swizzle with no base offset", descriptor);
    unsigned in_atom = bytes_at(descriptor, 0) % 1024;
    if (in_atom >= LINE_BYTES || in_atom % (transposed ? LINE_BYTES : 2 * TERMS) ||
        bytes_at(descriptor, 32) % 1024 ||
        (transposed && sides > 64 && bytes_at(descriptor, 16) % 1024))
        kernel_fail("descriptor %#lx has an atom that is not on a multiple of 1024", descriptor);
}

static void read_matrix(const SimProduct *product, int which, int first, int count,
                        double to[TERMS][MAX_COLUMNS]) {
    uint64_t descriptor = product->descriptors[which];
    bool transposed = product->transposed[which];
    check_descriptor(descriptor, transposed, count);
    for (int side = 0; side < count; side += transposed ? CHUNK : 1)
        for (int term = 0; term < TERMS; term += transposed ? 1 : CHUNK) {
            ptrdiff_t address = locate(descriptor, transposed, first + side, term);
            unsigned words[CHUNK / 2];
            memcpy(words, read_chunk(address - product->shared_start), sizeof words);
            for (int i = 0; i < CHUNK; i++)
                to[term + (transposed ? 0 : i)][side + (transposed ? i : 0)] =
                    fragment_element(product->type, words, i);
        }
}

// Every lane of the warp arrives here before any goes past its next instruction.
static bool meet(SimGroupOp op, uint64_t operands, int line) {
    if (sim_thread_index() / GROUP == grid.threads / GROUP)
        kernel_fail("line %d needs a whole warpgroup", line);
    block.used = true;
    own()->history = (own()->history * 31 + operands) * 0x9e3779b97f4a7c15 + line * 8ULL + op;
    sim_warp(SIM_MEET, NULL, line);
    return block.arrivals++ % WARP == 0;
}

void sim_group_multiply(const SimProduct *product, float *sums, int line) {
    static double a[TERMS][MAX_COLUMNS], b[TERMS][MAX_COLUMNS], result[ROWS][MAX_COLUMNS];
    int thread = (int)sim_thread_index(), lane = thread % WARP, columns = product->columns;
    uint64_t form = columns * 32 + product->type * 4 + product->transposed[0] * 2;
    form = (form + product->transposed[1]) * 0x100000001b3 + product->descriptors[0];
    if (meet(SIM_GROUP_MULTIPLY, form * 0x100000001b3 + product->descriptors[1], line)) {
        read_matrix(product, 0, thread % GROUP / WARP * ROWS, ROWS, a);
        read_matrix(product, 1, 0, columns, b);
        for (int row = 0; row < ROWS; row++) {
            memset(result[row], 0, columns * sizeof **result);
            for (int term = 0; term < TERMS; term++)
                for (int column = 0; column < columns; column++)
                    result[row][column] += a[term][row] * b[term][column];
        }
    }
    take_sums(sums, columns / 2);
    for (int i = 0; i < columns / 2; i++)
        sums[i] = truncate_sum(sums[i] +
                               result[lane / 4 + i / 2 % 2 * 8][i / 4 * 8 + lane % 4 * 2 + i % 2]);
}

void sim_group(SimGroupOp op, int batches_left, int line) {
    Member *mine = own();
    if (op == SIM_GROUP_FENCE_SHARED) {
        block.used = true;
        mine->fences++;
        return;
    }
    meet(op, batches_left, line);
    if (op == SIM_GROUP_BEGIN) {
        mine->has_begun = true;
        memset(mine->touched, 0, sizeof mine->touched);
    } else if (op == SIM_GROUP_COMMIT) {
        mine->committed++;
    } else if (mine->committed - mine->completed > (unsigned)batches_left) {
        mine->completed = mine->committed - batches_left;
    }
}
