// Blocks run one after another. A block's threads are fibers, and each runs until it ends, reaches
// a barrier, or needs the rest of its warp.
#include "machine.h"

#include <stdarg.h>
#include <stdio.h>
#include <ucontext.h>

// A GPU gives a thread 512 KB. The odd part keeps the stacks' tops in different cache sets.
enum { STACK_BYTES = (512 << 10) + 17 * 64 };

typedef enum Stop { ENDED, AT_BARRIER, IN_WARP, FAILED } Stop;

typedef struct Wait {
    Stop stop;
    int line;
    SimWarpOp op;
} Wait;

typedef struct Fiber {
    void *place[5]; // for __builtin_setjmp, which is far quicker than swapcontext
    bool started;
    Wait wait;
    SimLane *lane;
} Fiber;

static _Alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
static Fiber fibers[MAX_THREADS];
static void *scheduler[5];
static const Grid *grid;
static unsigned block, thread;
static char failure[512];

unsigned sim_thread_index(void) {
    return thread;
}

unsigned sim_block_index(void) {
    return block;
}

bool on_own_stack(const void *address) {
    return (uintptr_t)address - (uintptr_t)stacks[thread] < STACK_BYTES;
}

__attribute__((noinline, noreturn)) static void jump(void **place) {
    __builtin_longjmp(place, 1);
}

__attribute__((noinline)) static void yield(Wait wait) {
    fibers[thread].wait = wait;
    if (!__builtin_setjmp(fibers[thread].place))
        jump(scheduler);
}

static void serve(void) {
    for (;;) {
        grid->code->entry->call(grid->parameters);
        access_end_thread();
        group_end_thread();
        yield((Wait){.stop = ENDED});
    }
}

// Were it to return, clang would reach it by a tail call, and so drop the frame that `resume`
// saved.
__attribute__((noinline, noreturn)) static void start(void) {
    static ucontext_t context;
    fibers[thread].started = true;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[thread], .ss_size = STACK_BYTES};
    makecontext(&context, serve, 0);
    setcontext(&context);
    __builtin_trap();
}

__attribute__((noinline)) static void resume(void) {
    access_switch_to(thread);
    if (__builtin_setjmp(scheduler))
        return;
    if (fibers[thread].started)
        jump(fibers[thread].place);
    start();
}

void kernel_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure, sizeof failure, format, arguments);
    va_end(arguments);
    fibers[thread].wait.stop = FAILED;
    jump(scheduler);
}

void sim_barrier(int line) {
    yield((Wait){.stop = AT_BARRIER, .line = line});
}

void sim_warp(SimWarpOp op, SimLane *lane, int line) {
    if (op == SIM_LOAD || op == SIM_LOAD_TRANSPOSED)
        access_check_shared_row(lane->row);
    if (thread / WARP == grid->threads / WARP)
        kernel_fail("line %d needs a whole warp", line);
    fibers[thread].lane = lane;
    yield((Wait){IN_WARP, line, op});
}

// Whether the current thread stopped where thread `other` did.
static bool keeps_step(unsigned other) {
    Wait mine = fibers[thread].wait, theirs = fibers[other].wait;
    if (mine.stop == theirs.stop && mine.line == theirs.line && mine.op == theirs.op)
        return true;
    if (mine.stop == ENDED)
        snprintf(failure, sizeof failure, "ends while thread %u waits at line %d", other,
                 theirs.line);
    else if (mine.stop != FAILED)
        snprintf(failure, sizeof failure, "waits at line %d, which thread %u does not reach",
                 mine.line, other);
    return false;
}

static unsigned nth(unsigned i, unsigned count, bool backwards) {
    return backwards ? count - 1 - i : i;
}

// Runs a warp as far as the next barrier.
static bool run_warp(unsigned first, bool backwards) {
    unsigned count = grid->threads - first < WARP ? grid->threads - first : WARP;
    for (;;) {
        for (unsigned i = 0; i < count; i++) {
            thread = first + nth(i, count, backwards);
            resume();
            if (fibers[thread].wait.stop == FAILED || !keeps_step(first + nth(0, count, backwards)))
                return false;
        }
        if (fibers[first].wait.stop != IN_WARP)
            return true;
        SimLane *lanes[WARP];
        for (unsigned i = 0; i < WARP; i++)
            lanes[i] = fibers[first + i].lane;
        warp_execute(fibers[first].wait.op, lanes);
    }
}

static bool run_block(bool backwards) {
    unsigned warps = (grid->threads + WARP - 1) / WARP;
    access_start_block();
    group_start_block(grid);
    do {
        for (unsigned i = 0; i < warps; i++)
            if (!run_warp(nth(i, warps, backwards) * WARP, backwards) ||
                !keeps_step(nth(0, grid->threads, backwards)))
                return false;
        access_pass_barrier();
        int stray = group_pass_barrier();
        if (stray >= 0) {
            thread = stray;
            snprintf(failure, sizeof failure, "its wgmma instructions are not its warpgroup's");
            return false;
        }
    } while (fibers[0].wait.stop != ENDED);
    return true;
}

bool grid_run(const Grid *next, bool backwards, char *message, size_t message_size) {
    grid = next;
    access_start_grid(grid);
    for (unsigned i = 0; i < grid->blocks; i++) {
        block = nth(i, grid->blocks, backwards);
        if (!run_block(backwards != block % 2)) {
            snprintf(message, message_size, "%s, block %u, thread %u: %s", grid->code->name, block,
                     thread, failure);
            for (unsigned j = 0; j < grid->threads; j++)
                fibers[j].started = false;
            return false;
        }
    }
    return true;
}
