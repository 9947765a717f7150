// The moves on a GPU. A schedule there has one of two forms (compiler/schedule/gpu.h). Most moves
// suit one of them and leave the other as it is, and a few start afresh in the other.
#include <math.h>

#include "compiler/schedule/choose.h"
#include "compiler/schedule/gpu.h"
#include "tools/analyze/gpu.h"
#include "tools/tune/move_table.h"

// Axes that are found by their role, in a kernel that is no contraction.
enum { ALONG = -1, ACROSS = -2 };

static bool shares_operands(const Ground *ground, const Schedule *s) {
    return ground->kernel->kind == KERNEL_CONTRACT && gpu_task_is_block(s);
}

// Fails if the result would be no whole number, or if it would grow though it covers `extent`.
static bool scale(int *size, double factor, double extent) {
    double scaled = *size * factor;
    if (scaled < 1 || scaled != floor(scaled) || (factor > 1 && *size >= extent))
        return false;
    *size = (int)scaled;
    return true;
}

static void fit_vector(Schedule *s) {
    s->vector = s->reg[AXIS_N] % GPU_LANES == 0 ? AXIS_N : NO_AXIS;
}

// A block's contraction.

// More threads, or fewer, with the same work each.
static void scale_block(const Ground *ground, const Move *move, Schedule *s) {
    int axis = move->axis;
    if (!shares_operands(ground, s) || !scale(&s->tile[axis], move->amount, ground->extents[axis]))
        return;
    if (s->reg[axis] > s->tile[axis])
        s->reg[axis] = s->tile[axis];
    fit_vector(s);
}

// The same block, shared among more threads or fewer.
static void scale_registers(const Ground *ground, const Move *move, Schedule *s) {
    if (shares_operands(ground, s) && scale(&s->reg[move->axis], move->amount, s->tile[move->axis]))
        fit_vector(s);
}

// The same threads, with more work each or less.
static void scale_both(const Ground *ground, const Move *move, Schedule *s) {
    int axis = move->axis, before = s->tile[axis];
    if (ground->kernel->kind != KERNEL_CONTRACT ||
        !scale(&s->tile[axis], move->amount, ground->extents[axis]))
        return;
    if (!scale(&s->reg[axis], move->amount, INFINITY))
        s->tile[axis] = before;
    else if (axis == AXIS_N)
        fit_vector(s);
}

static void reshape_block(const Ground *ground, const Move *move, Schedule *s) {
    scale_block(ground, &(Move){.axis = AXIS_M, .amount = move->amount}, s);
    scale_block(ground, &(Move){.axis = AXIS_N, .amount = 1 / move->amount}, s);
}

// Cuts the axis into `amount` more blocks than now, with the least padding.
static void recut(const Ground *ground, const Move *move, Schedule *s) {
    if (!shares_operands(ground, s))
        return;
    double extent = fmax(ground->extents[move->axis], 1), step = s->reg[move->axis];
    double blocks = ceil(extent / s->tile[move->axis]) + move->amount;
    if (blocks >= 1)
        s->tile[move->axis] = (int)(ceil(extent / blocks / step) * step);
}

static void scale_depth(const Ground *ground, const Move *move, Schedule *s) {
    if (shares_operands(ground, s) &&
        scale(&s->tile[AXIS_K], move->amount, ground->extents[AXIS_K]))
        s->unroll = gpu_unroll(s);
}

static void scale_split(const Ground *ground, const Move *move, Schedule *s) {
    const Kernel *kernel = ground->kernel;
    if (!gpu_task_is_block(s) || s->matrix || kernel->kind == KERNEL_MAP)
        return;
    int last = kernel->axis_count - 1, split = gpu_split(s);
    double each = kernel->kind == KERNEL_CONTRACT ? contraction_chain_length(kernel) : s->reg[last];
    if (each > 0 && scale(&split, move->amount, ground->extents[last] / each))
        s->split = split > 1 ? split : 0;
}

// Trades results for threads that share a sum, which makes more blocks of the same size.
static void trade_for_split(const Ground *ground, const Move *move, Schedule *s) {
    int before = s->split;
    scale_split(ground, move, s);
    if (s->split != before)
        scale_block(ground, &(Move){.axis = move->axis, .amount = 1 / move->amount}, s);
}

static void add_stages(const Ground *ground, const Move *move, Schedule *s) {
    (void)ground;
    if (s->matrix)
        s->matrix += (int)move->amount;
}

// Moves the bound between the two sizes of tile just past this run, if that is not far.
static void flip_shrink(const Ground *ground, const Move *move, Schedule *s) {
    double blocks = s->shrink ? gpu_tile_count(s, ground->extents) : 0;
    if (blocks > 1 && blocks < s->shrink * move->amount)
        s->shrink = (int)blocks + !gpu_shrinks(s, ground->extents);
}

// Where a task is a thread.

static void scale_threads(const Ground *ground, const Move *move, Schedule *s) {
    (void)ground;
    scale(&s->block, move->amount, MAX_BLOCK_SIZE);
}

// Vectors for each thread along an axis, where half of one stands for single elements.
static void scale_vectors(const Ground *ground, const Move *move, Schedule *s) {
    const Kernel *kernel = ground->kernel;
    int axis = kernel->kind == KERNEL_CONTRACT ? AXIS_N : kernel->axis_count - 1;
    if (gpu_task_is_block(s) && kernel->kind != KERNEL_ROWS)
        return;
    int size = s->reg[axis] == (move->amount > 1 ? 1 : GPU_LANES)
                   ? (move->amount > 1 ? GPU_LANES : 1)
                   : (int)(s->reg[axis] * move->amount);
    if (size < 1 || size > ground->extents[axis])
        return;
    s->reg[axis] = size;
    s->tile[axis] = kernel->axes[axis].reduced ? 0 : size;
    s->vector = size > 1 || gpu_task_is_block(s) ? axis : NO_AXIS;
}

static void set_unroll(const Ground *ground, const Move *move, Schedule *s) {
    if (!gpu_task_is_block(s))
        move_set_unroll(ground, move, s);
    else if (!s->matrix && move->amount > 1 && fmod(s->tile[AXIS_K], move->amount) == 0)
        s->unroll = (int)move->amount;
}

static void toggle_packing(const Ground *ground, const Move *move, Schedule *s) {
    (void)ground, (void)move;
    if (!gpu_task_is_block(s))
        s->stage ^= STAGE_RHS;
}

// A block's rows, and its transpositions.

static int find_axis(const Kernel *kernel, const Schedule *s, int role) {
    int last = kernel->axis_count - 1;
    if (kernel->kind == KERNEL_ROWS)
        return role == ALONG ? NO_AXIS : s->vector == last || s->vector < 0 ? last - 1 : s->vector;
    return role == ALONG ? s->vector : schedule_transposed_axis(kernel, s->vector);
}

static void scale_side(const Ground *ground, const Move *move, Schedule *s) {
    int axis = gpu_task_is_block(s) ? find_axis(ground->kernel, s, move->axis) : NO_AXIS;
    if (axis != NO_AXIS)
        scale(&s->tile[axis], move->amount, ground->extents[axis]);
}

static void scale_share(const Ground *ground, const Move *move, Schedule *s) {
    if (!gpu_task_is_block(s) || ground->kernel->kind != KERNEL_MAP)
        return;
    int axis = find_axis(ground->kernel, s, ACROSS);
    scale(&s->reg[axis], move->amount, s->tile[axis]);
}

// Either form.

// The compiler's own choice, perhaps without some of its steps: no tensor cores, say, or no block.
static void start_afresh(const Ground *ground, const Move *move, Schedule *s) {
    *s = gpu_choose(ground->kernel, ground->target, (unsigned)move->amount);
}

// The choice for a GPU that has only mma.sync.
static void leave_warpgroups(const Ground *ground, const Move *move, Schedule *s) {
    (void)move;
    if (s->group)
        *s = gpu_choose(ground->kernel, target_cuda(), 0);
}

static const Move contraction_moves[] = {
    {scale_block, AXIS_M, 2, 2},
    {scale_block, AXIS_M, 0.5, 2},
    {scale_block, AXIS_N, 2, 2},
    {scale_block, AXIS_N, 0.5, 2},
    {scale_registers, AXIS_M, 2, 2},
    {scale_registers, AXIS_M, 0.5, 2},
    {scale_registers, AXIS_N, 2, 2},
    {scale_registers, AXIS_N, 0.5, 2},
    {scale_both, AXIS_M, 2, 3},
    {scale_both, AXIS_M, 0.5, 3},
    {scale_both, AXIS_N, 2, 3},
    {scale_both, AXIS_N, 0.5, 3},
    {reshape_block, 0, 2, 1.5},
    {reshape_block, 0, 0.5, 1.5},
    {recut, AXIS_M, 0, 1},
    {recut, AXIS_M, 1, 0.5},
    {recut, AXIS_M, -1, 0.5},
    {recut, AXIS_N, 0, 1},
    {scale_depth, 0, 2, 3},
    {scale_depth, 0, 0.5, 3},
    {scale_split, 0, 2, 2},
    {scale_split, 0, 0.5, 2},
    {trade_for_split, AXIS_M, 2, 1},
    {trade_for_split, AXIS_M, 0.5, 1},
    {trade_for_split, AXIS_N, 2, 1},
    {trade_for_split, AXIS_N, 0.5, 1},
    {add_stages, 0, 1, 2},
    {add_stages, 0, -1, 2},
    {flip_shrink, 0, 8, 2},
    {move_reverse_threads, 0, 0, 1},
    {scale_threads, 0, 2, 2},
    {scale_threads, 0, 0.5, 2},
    {scale_vectors, 0, 2, 2},
    {scale_vectors, 0, 0.5, 2},
    {set_unroll, 0, 1, 1},
    {set_unroll, 0, 4, 1},
    {set_unroll, 0, 8, 1},
    {set_unroll, 0, 16, 1},
    {set_unroll, 0, 32, 0.5},
    {set_unroll, 0, 0, 1},
    {toggle_packing, 0, 0, 0.5},
    {leave_warpgroups, 0, 0, 1},
    {start_afresh, 0, STEP_VECTORIZE, 1},
    {start_afresh, 0, STEP_PARALLEL, 1},
    {start_afresh, 0, STEP_TILING, 0.5},
    {start_afresh, 0, 0, 0.5},
};

static const Move other_moves[] = {
    {scale_threads, 0, 2, 2},
    {scale_threads, 0, 0.5, 2},
    {scale_threads, 0, 4, 1},
    {scale_threads, 0, 0.25, 1},
    {scale_vectors, 0, 2, 2},
    {scale_vectors, 0, 0.5, 2},
    {scale_split, 0, 2, 3},
    {scale_split, 0, 0.5, 3},
    {scale_split, 0, 4, 1},
    {scale_side, ACROSS, 2, 2},
    {scale_side, ACROSS, 0.5, 2},
    {scale_side, ALONG, 2, 1},
    {scale_side, ALONG, 0.5, 1},
    {scale_share, 0, 2, 1},
    {scale_share, 0, 0.5, 1},
    {move_reverse_threads, 0, 0, 0.5},
    {start_afresh, 0, STEP_PARALLEL | STEP_TRANSPOSE, 0.5},
    {start_afresh, 0, 0, 0.5},
};

_Static_assert(COUNT_OF(contraction_moves) <= MAX_MOVES && COUNT_OF(other_moves) <= MAX_MOVES,
               "raise MAX_MOVES");

const MoveTable gpu_contraction_moves = {contraction_moves, COUNT_OF(contraction_moves)};
const MoveTable gpu_other_moves = {other_moves, COUNT_OF(other_moves)};
