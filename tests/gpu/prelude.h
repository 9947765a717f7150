// The part of CUDA C++ that Eaves generates, for g++. It is included before a kernel's source.
// Whatever is missing here fails to compile, as it would under NVRTC, which has no C library.
extern "C" {
#include "kernel_abi.h"
}

#define __global__ __attribute__((noinline))
#define __device__
#define __constant__
#define __shared__
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
#define __align__(bytes) __attribute__((aligned(bytes)))

struct SimIndex {
    unsigned x;
};
#define threadIdx (SimIndex{sim_thread_index()})
#define blockIdx (SimIndex{sim_block_index()})
#define __syncthreads() sim_barrier(__LINE__)

#define SIM_INLINE static __forceinline__
#define SIM_EXPORT extern "C" __attribute__((visibility("default")))

namespace eaves {
__align__(16) char shared[SIM_SHARED_BYTES];
}
SIM_EXPORT char *const sim_shared = eaves::shared;

SIM_INLINE int atomicExch(int *at, int value) {
    return sim_exchange(at, value);
}

struct __align__(16) uint4 {
    unsigned x, y, z, w;
};

SIM_INLINE uint4 __ldcg(const uint4 *at) {
    return *at;
}

// A thousand cycles in each of the C library's microseconds.
extern "C" long clock();
SIM_INLINE long long clock64() {
    return 1000 * clock();
}

// Small copies become plain loads and stores, which are checked like any others.
SIM_INLINE void memcpy(void *to, const void *from, unsigned long size) {
    if (__builtin_constant_p(size) && (size == 1 || size == 2 || size == 4 || size == 8))
        __builtin_memcpy(to, from, size);
    else
        sim_copy(to, from, size);
}

#define SIM_BITS(name, To, From)          \
    SIM_INLINE To name(From x) {          \
        return __builtin_bit_cast(To, x); \
    }
SIM_BITS(__int_as_float, float, int)
SIM_BITS(__uint_as_float, float, unsigned)
SIM_BITS(__float_as_int, int, float)
SIM_BITS(__float_as_uint, unsigned, float)
SIM_BITS(__longlong_as_double, double, long long)
SIM_BITS(__double_as_longlong, long long, double)

// A GPU's f32 arithmetic has one NaN, 0x7fffffff, which code that rounds by adding to the bits
// turns into -0.
SIM_INLINE float sim_result(float x) {
    return __builtin_expect(x != x, 0) ? __builtin_nanf("0x3fffff") : x;
}
SIM_INLINE double sim_result(double x) {
    return x;
}

#define SIM_ARITHMETIC(name, Type, result, ...) \
    SIM_INLINE Type name(__VA_ARGS__) {         \
        return sim_result(result);              \
    }
#define SIM_ROUNDED(T, letter, suffix)                                     \
    SIM_ARITHMETIC(__##letter##add_rn, T, x + y, T x, T y)                 \
    SIM_ARITHMETIC(__##letter##sub_rn, T, x - y, T x, T y)                 \
    SIM_ARITHMETIC(__##letter##mul_rn, T, (x * y), T x, T y)               \
    SIM_ARITHMETIC(__##letter##div_rn, T, x / y, T x, T y)                 \
    SIM_ARITHMETIC(__##letter##sqrt_rn, T, __builtin_sqrt##suffix(x), T x) \
    SIM_ARITHMETIC(__fma##suffix##_rn, T, __builtin_fma##suffix(x, y, z), T x, T y, T z)
SIM_ROUNDED(float, f, f)
SIM_ROUNDED(double, d, )

#define SIM_EXACT(name, parameters, ...)                                                \
    SIM_ARITHMETIC(name##f, float, __builtin_##name##f(__VA_ARGS__), parameters(float)) \
    SIM_ARITHMETIC(name, double, __builtin_##name(__VA_ARGS__), parameters(double))
#define SIM_INEXACT(name, parameters, ...) \
    SIM_ARITHMETIC(name, double, sim_inexact(__builtin_##name(__VA_ARGS__)), parameters(double))
#define SIM_X(T) T x
#define SIM_XY(T) T x, T y
SIM_EXACT(fabs, SIM_X, x)
SIM_EXACT(floor, SIM_X, x)
SIM_EXACT(ceil, SIM_X, x)
SIM_EXACT(trunc, SIM_X, x)
SIM_EXACT(rint, SIM_X, x)
SIM_EXACT(nearbyint, SIM_X, x)
SIM_EXACT(fmod, SIM_XY, x, y)
SIM_INEXACT(exp, SIM_X, x)
SIM_INEXACT(log, SIM_X, x)
SIM_INEXACT(tanh, SIM_X, x)
SIM_INEXACT(erf, SIM_X, x)
SIM_INEXACT(sin, SIM_X, x)
SIM_INEXACT(cos, SIM_X, x)
SIM_INEXACT(pow, SIM_XY, x, y)

// In place of the helpers that are inline PTX on a GPU.

SIM_INLINE void copy_async(void *to_shared, const void *from_global, bool exists) {
    sim_copy_async(to_shared, from_global, exists);
}

SIM_INLINE void copy_commit() {
    sim_copy_commit();
}

template <int groups_left> SIM_INLINE void copy_wait() {
    sim_copy_wait(groups_left);
}

// These two are out of line and unchecked, so that a kernel's own arrays stay out of memory.
#define SIM_OPAQUE static __noinline__ __attribute__((no_sanitize("thread", "undefined")))
typedef unsigned SimWords __attribute__((vector_size(16)));
typedef float SimSums __attribute__((vector_size(16)));

SIM_OPAQUE SimWords sim_load(SimWarpOp op, const void *row, int line) {
    SimLane lane = {row};
    sim_warp(op, &lane, line);
    return SimWords{lane.a[0], lane.a[1], lane.a[2], lane.a[3]};
}

SIM_OPAQUE SimSums sim_multiply(SimWarpOp op, SimSums sum, SimWords a, unsigned b0, unsigned b1,
                                int line) {
    SimLane lane = {nullptr, {a[0], a[1], a[2], a[3]}, {b0, b1}, {sum[0], sum[1], sum[2], sum[3]}};
    sim_warp(op, &lane, line);
    return SimSums{lane.sum[0], lane.sum[1], lane.sum[2], lane.sum[3]};
}

#define SIM_LOADER(name, op)                                                               \
    SIM_INLINE void name(unsigned(&to)[4], const void *row, int line = __builtin_LINE()) { \
        SimWords got = sim_load(op, row, line);                                            \
        to[0] = got[0], to[1] = got[1], to[2] = got[2], to[3] = got[3];                    \
    }
SIM_LOADER(load_matrices, SIM_LOAD)
SIM_LOADER(load_matrices_transposed, SIM_LOAD_TRANSPOSED)

#define SIM_MULTIPLIER(name, op)                                                          \
    SIM_INLINE void name(float(&sum)[4], const unsigned(&a)[4], unsigned b0, unsigned b1, \
                         int line = __builtin_LINE()) {                                   \
        SimSums got = sim_multiply(op, SimSums{sum[0], sum[1], sum[2], sum[3]},           \
                                   SimWords{a[0], a[1], a[2], a[3]}, b0, b1, line);       \
        sum[0] = got[0], sum[1] = got[1], sum[2] = got[2], sum[3] = got[3];               \
    }
SIM_MULTIPLIER(multiply_f16, SIM_F16)
SIM_MULTIPLIER(multiply_bf16, SIM_BF16)
SIM_MULTIPLIER(multiply_tf32, SIM_TF32)

// nvrtc.c defines these two after the source, and the second for one architecture alone. Shared
// memory follows the kilobyte that CUDA keeps, and is no better aligned than the source asks.
extern const unsigned sim_shared_start;
extern const int sim_needs_sm_90a;
#define SIM_SHARED_START (1024 + __alignof__(eaves::shared) % 1024)

SIM_INLINE unsigned shared_address(const void *at) {
    return sim_shared_start + ((const char *)at - eaves::shared);
}

#define SIM_GROUP_STEP(name, op)                        \
    SIM_INLINE void name(int line = __builtin_LINE()) { \
        sim_group(op, 0, line + sim_needs_sm_90a);      \
    }
SIM_GROUP_STEP(group_fence_shared, SIM_GROUP_FENCE_SHARED)
SIM_GROUP_STEP(group_begin, SIM_GROUP_BEGIN)
SIM_GROUP_STEP(group_commit, SIM_GROUP_COMMIT)

template <int batches_left> SIM_INLINE void group_wait(int line = __builtin_LINE()) {
    sim_group(SIM_GROUP_WAIT, batches_left, line + sim_needs_sm_90a);
}

SIM_INLINE void group_hold(float *) {}

#define SIM_GROUP_MULTIPLIER(name, type, columns)                                               \
    template <int transpose_a, int transpose_b>                                                 \
    SIM_OPAQUE void group_multiply_##name##_##columns(                                          \
        float *sums, unsigned long long a, unsigned long long b, int line = __builtin_LINE()) { \
        SimProduct product = {                                                                  \
            type, columns, {transpose_a, transpose_b}, {a, b}, sim_shared_start};               \
        sim_group_multiply(&product, sums, line + sim_needs_sm_90a);                            \
    }
#define SIM_GROUP_MULTIPLIERS(columns)          \
    SIM_GROUP_MULTIPLIER(f16, SIM_F16, columns) \
    SIM_GROUP_MULTIPLIER(bf16, SIM_BF16, columns)
SIM_GROUP_MULTIPLIERS(64)
SIM_GROUP_MULTIPLIERS(128)
SIM_GROUP_MULTIPLIERS(256)

SIM_ARITHMETIC(widen_f16, float, sim_widen_f16(bits), unsigned short bits)

SIM_INLINE unsigned short narrow_f16(float value) {
    return sim_narrow_f16(value);
}

// min.NaN and max.NaN: either NaN gives the canonical one, and +0 is above -0.
SIM_ARITHMETIC(min_nan, float,
               a != a || b != b                            ? a + b
               : a < b || (a == b && __builtin_signbit(a)) ? a
                                                           : b,
               float a, float b)
SIM_ARITHMETIC(max_nan, float,
               a != a || b != b                            ? a + b
               : a > b || (a == b && __builtin_signbit(b)) ? a
                                                           : b,
               float a, float b)

SIM_INLINE float round_tf32(float value) {
    return sim_round_tf32(value);
}

// nvrtc.c puts a SIM_ENTRY for each kernel after the source.

template <int... at> struct SimPositions {};
template <auto kernel> struct SimKernel;
template <class... Parameters, void (*kernel)(Parameters...)> struct SimKernel<kernel> {
    static constexpr int count = sizeof...(Parameters);
    static constexpr unsigned char sizes[] = {sizeof(Parameters)..., 0};
    static_assert(count <= SIM_MAX_PARAMETERS, "a kernel has at most 4 KB of parameters");

    template <int... at>
    SIM_OPAQUE void spread(const unsigned long long *parameters, SimPositions<at...>) {
        kernel(*(const Parameters *)&parameters[at]...);
    }
    static void call(const unsigned long long *parameters) {
        spread(parameters, SimPositions<__integer_pack(count)...>());
    }
};

#define SIM_ENTRY(name, max_block_size)                                                  \
    SIM_EXPORT const SimEntry sim_entry_##name = {SimKernel<name>::call, max_block_size, \
                                                  SimKernel<name>::count, SimKernel<name>::sizes};
