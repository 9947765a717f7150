// What a kernel, compiled for the host over prelude.h, and the simulated driver agree on.
#ifndef EAVES_TESTS_GPU_KERNEL_ABI_H
#define EAVES_TESTS_GPU_KERNEL_ABI_H

enum { SIM_SHARED_BYTES = 227 << 10, SIM_MAX_PARAMETERS = 4096 / 8 };

// A module exports one for each kernel, as `sim_entry_NAME`. It also exports `sim_shared`, the
// address of its shared memory, and `sim_architecture`, such as "90a".
typedef struct SimEntry {
    void (*call)(const unsigned long long *parameters);
    int max_block_size;
    int parameter_count;
    const unsigned char *parameter_sizes;
} SimEntry;

typedef enum SimWarpOp {
    SIM_LOAD,
    SIM_LOAD_TRANSPOSED,
    SIM_F16,
    SIM_BF16,
    SIM_TF32,
    SIM_MEET
} SimWarpOp;

// One thread's operands of an instruction that a whole warp executes.
typedef struct SimLane {
    const void *row;
    unsigned a[4], b[2]; // a load leaves its result in `a`
    float sum[4];
} SimLane;

typedef enum SimGroupOp {
    SIM_GROUP_FENCE_SHARED,
    SIM_GROUP_BEGIN,
    SIM_GROUP_MULTIPLY,
    SIM_GROUP_COMMIT,
    SIM_GROUP_WAIT
} SimGroupOp;

// A wgmma of 64 rows and 16 terms.
typedef struct SimProduct {
    SimWarpOp type;
    int columns;
    int transposed[2];
    unsigned long long descriptors[2];
    unsigned shared_start; // the address that descriptors give to the first byte of shared memory
} SimProduct;

#pragma GCC visibility push(default)
__attribute__((const)) unsigned sim_thread_index(void);
__attribute__((const)) unsigned sim_block_index(void);
void sim_barrier(int line);
void sim_warp(SimWarpOp op, SimLane *lane, int line);
void sim_group(SimGroupOp op, int batches_left, int line);
void sim_group_multiply(const SimProduct *product, float *sums, int line);
int sim_exchange(int *at, int value);
void sim_copy(void *to, const void *from, unsigned long size);
void sim_copy_async(void *to, const void *from, int exists);
void sim_copy_commit(void);
void sim_copy_wait(int groups_left);
__attribute__((const)) float sim_widen_f16(unsigned short bits);
__attribute__((const)) unsigned short sim_narrow_f16(float value);
__attribute__((const)) float sim_round_tf32(float value);
__attribute__((const)) double sim_inexact(double value);
#pragma GCC visibility pop

#endif
