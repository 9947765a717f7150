// The kernels that measure a GPU, for NVRTC. gpu_measure.c says how much one step of each does.
//
// All take the same parameters. Their operands come from `seed`, and their results are stored if
// they equal it, which they never do: so the compiler can neither fold the work nor drop it.
#define HELPER static __device__ __forceinline__

#ifdef __CUDACC__
#define MULTIPLY(type, shape)                                                                   \
    HELPER void multiply_##type(float (&sum)[4], const unsigned (&a)[4], unsigned b0,           \
                                unsigned b1) {                                                  \
        asm volatile("mma.sync.aligned." shape ".row.col.f32." #type "." #type ".f32 "          \
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"          \
                     : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])                   \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));           \
    }
MULTIPLY(f16, "m16n8k16")
MULTIPLY(bf16, "m16n8k16")
MULTIPLY(tf32, "m16n8k8")
#endif

namespace eaves {
extern __shared__ __align__(16) char shared[];

enum { THREADS = 256, CHAINS = 8, LINKS = 64, PIECES = 4 };

#define PARAMETERS uint4 *memory, int chunks, int blocks, int steps, unsigned seed

HELPER float fused(float a, float b, float c) { return __fmaf_rn(a, b, c); }
HELPER double fused(double a, double b, double c) { return __fma_rn(a, b, c); }

template <class T> HELPER void multiply_add(PARAMETERS) {
    T sums[CHAINS], scale = (T)1 / (T)(seed + 1), term = (T)threadIdx.x, total = 0;
#pragma unroll
    for (int i = 0; i < CHAINS; i++)
        sums[i] = (T)(seed + i);
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
#pragma unroll
        for (int i = 0; i < LINKS * CHAINS; i++)
            sums[i % CHAINS] = fused(sums[i % CHAINS], scale, term);
    }
#pragma unroll
    for (int i = 0; i < CHAINS; i++)
        total += sums[i];
    if (total == -(T)seed)
        memory->x = 0;
}

extern "C" __global__ void __launch_bounds__(256) fma_f32(PARAMETERS) {
    multiply_add<float>(memory, chunks, blocks, steps, seed);
}

extern "C" __global__ void __launch_bounds__(256) fma_f64(PARAMETERS) {
    multiply_add<double>(memory, chunks, blocks, steps, seed);
}

enum Type { F16, BF16, TF32 };

// The operands are zeros, which draw the least power, and so let the clock stay at its highest.
template <Type type> HELPER void multiply_matrices(PARAMETERS) {
    const unsigned a[4] = {seed >> 1, seed >> 2, seed >> 3, seed >> 4};
    float sums[CHAINS][4], total = 0;
#pragma unroll
    for (int i = 0; i < 4 * CHAINS; i++)
        sums[i / 4][i % 4] = (float)(seed + i);
#pragma unroll 4
    for (int step = 0; step < steps; step++) {
#pragma unroll
        for (int i = 0; i < CHAINS; i++) {
            if (type == F16)
                multiply_f16(sums[i], a, seed >> 5, seed >> 6);
            else if (type == BF16)
                multiply_bf16(sums[i], a, seed >> 5, seed >> 6);
            else
                multiply_tf32(sums[i], a, seed >> 5, seed >> 6);
        }
    }
#pragma unroll
    for (int i = 0; i < 4 * CHAINS; i++)
        total += sums[i / 4][i % 4];
    if (total == -(float)seed)
        memory->x = 0;
}

extern "C" __global__ void __launch_bounds__(256) mma_f16(PARAMETERS) {
    multiply_matrices<F16>(memory, chunks, blocks, steps, seed);
}

extern "C" __global__ void __launch_bounds__(256) mma_bf16(PARAMETERS) {
    multiply_matrices<BF16>(memory, chunks, blocks, steps, seed);
}

extern "C" __global__ void __launch_bounds__(256) mma_tf32(PARAMETERS) {
    multiply_matrices<TF32>(memory, chunks, blocks, steps, seed);
}

// For Hopper, the helpers that generated kernels have for wgmma come before this file.
#ifdef WARPGROUPS
enum { ROWS = 64, COLUMNS = 256, LINE_BYTES = 128, ATOM_BYTES = 1024 };

// While one of the block's two warpgroups waits, the other's products keep the tensor cores busy.
template <Type type> HELPER void multiply_in_groups(PARAMETERS) {
    char *tiles = shared + (0 - shared_address(shared)) % ATOM_BYTES;
    for (int i = threadIdx.x; i < (ROWS + COLUMNS) * LINE_BYTES / 16; i += THREADS)
        ((uint4 *)tiles)[i] = uint4{0, 0, 0, 0};
    group_fence_shared();
    __syncthreads();
    float sums[COLUMNS / 2], total = 0;
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; i++)
        sums[i] = (float)seed;
    group_hold(sums);
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        group_begin();
#pragma unroll
        for (int i = 0; i < 2; i++) {
            unsigned long long a = describe(tiles + 32 * i, 0);
            unsigned long long b = describe(tiles + ROWS * LINE_BYTES + 32 * i, 0);
            if (type == F16)
                group_multiply_f16_256<0, 0>(sums, a, b);
            else
                group_multiply_bf16_256<0, 0>(sums, a, b);
        }
        group_commit();
        group_wait<0>();
    }
    group_hold(sums);
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; i++)
        total += sums[i];
    if (total == -(float)seed)
        memory->x = 0;
}
#else
template <Type type> HELPER void multiply_in_groups(PARAMETERS) {}
#endif

extern "C" __global__ void __launch_bounds__(256) wgmma_f16(PARAMETERS) {
    multiply_in_groups<F16>(memory, chunks, blocks, steps, seed);
}

extern "C" __global__ void __launch_bounds__(256) wgmma_bf16(PARAMETERS) {
    multiply_in_groups<BF16>(memory, chunks, blocks, steps, seed);
}

HELPER unsigned bits_of(uint4 piece) { return piece.x | piece.y | piece.z | piece.w; }

// A chunk is what a block takes in one step. The blocks go round and round the chunks.
HELPER uint4 *place(uint4 *memory, unsigned chunk, int piece) {
    return memory + ((long long)chunk * PIECES + piece) * THREADS + threadIdx.x;
}

// The loads go past L1.
extern "C" __global__ void __launch_bounds__(256) read_global(PARAMETERS) {
    unsigned seen = 0, chunk = blockIdx.x % chunks, stride = blocks % chunks;
    for (int step = 0; step < steps; step++) {
#pragma unroll
        for (int i = 0; i < PIECES; i++)
            seen |= bits_of(__ldcg(place(memory, chunk, i)));
        chunk = chunk + stride < chunks ? chunk + stride : chunk + stride - chunks;
    }
    if (seen == seed)
        memory->x = 0;
}

// `chunks` is a multiple of `blocks`, so no two blocks write to one place.
extern "C" __global__ void __launch_bounds__(256) write_global(PARAMETERS) {
    for (int step = 0, chunk = blockIdx.x; step < steps; step++) {
#pragma unroll
        for (int i = 0; i < PIECES; i++)
            *place(memory, chunk, i) = uint4{~seed, ~seed, ~seed, ~seed};
        chunk = chunk + blocks < chunks ? chunk + blocks : chunk + blocks - chunks;
    }
}

// Likewise. Reads and writes take different ways to L2, so together they may reach more.
extern "C" __global__ void __launch_bounds__(256) update_global(PARAMETERS) {
    for (int step = 0, chunk = blockIdx.x; step < steps; step++) {
        uint4 pieces[PIECES];
#pragma unroll
        for (int i = 0; i < PIECES; i++)
            pieces[i] = __ldcg(place(memory, chunk, i));
#pragma unroll
        for (int i = 0; i < PIECES; i++)
            *place(memory, chunk, i) = uint4{pieces[i].y, pieces[i].z, pieces[i].w, pieces[i].x};
        chunk = chunk + blocks < chunks ? chunk + blocks : chunk + blocks - chunks;
    }
}

// Shared memory holds one chunk.
extern "C" __global__ void __launch_bounds__(256) read_shared(PARAMETERS) {
    uint4 *tile = (uint4 *)shared;
    unsigned seen = 0;
    for (int i = 0; i < PIECES; i++)
        *place(tile, 0, i) = uint4{~seed, ~seed, ~seed, ~seed};
    __syncthreads();
#pragma unroll 4
    for (int step = 0; step < steps; step++) {
        unsigned own = (threadIdx.x + 32 * seed * step) % THREADS;
#pragma unroll
        for (int i = 0; i < PIECES; i++)
            seen |= bits_of(tile[i * THREADS + own]);
    }
    if (seen == seed)
        memory->x = 0;
}

extern "C" __global__ void __launch_bounds__(256) nothing(PARAMETERS) {}

} // namespace eaves
