// The instructions that kernels write in PTX, after the PTX ISA's sections on ldmatrix, cvt, and
// the matrix fragments of mma.m16n8k16 and mma.m16n8k8.
#include "machine.h"

#include <math.h>
#include <string.h>

static float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t to_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

float sim_widen_f16(unsigned short bits) {
    uint32_t sign = (uint32_t)(bits >> 15) << 31, rest = (uint32_t)(bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00)
        return from_bits(sign | 0x7f800000 | rest);
    return from_bits(sign | rest) * 0x1p112f;
}

unsigned short sim_narrow_f16(float value) {
    if (isnan(value))
        return 0x7fff;
    unsigned sign = signbit(value) ? 0x8000 : 0;
    float size = fabsf(value);
    if (size >= 65520)
        return sign | 0x7c00;
    int exponent = size < 0x1p-14f ? -14 : ilogbf(size);
    return sign | (((exponent + 14) << 10) + (unsigned)rintf(ldexpf(size, 10 - exponent)));
}

// To nearest, with ties away from zero.
float sim_round_tf32(float value) {
    return from_bits(isnan(value) ? 0x7fffe000 : (to_bits(value) + 0x1000) & ~0x1fffU);
}

// CUDA's exp and the like are not the C library's, and no test may count on their last bit.
double sim_inexact(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits ^= bits >> 1 & 1;
    memcpy(&value, &bits, sizeof bits);
    return value;
}

// Lanes 8m to 8m + 7 give the rows of matrix m. Four lanes in turn get a row, or a column.
static void load(SimLane *const lanes[WARP], bool transposed) {
    uint16_t matrices[4][8][8];
    for (int lane = 0; lane < WARP; lane++)
        memcpy(matrices[lane / 8][lane % 8], lanes[lane]->row, sizeof matrices[0][0]);
    for (int lane = 0; lane < WARP; lane++)
        for (int m = 0; m < 4; m++) {
            int group = lane / 4, first = lane % 4 * 2;
            uint32_t low = transposed ? matrices[m][first][group] : matrices[m][group][first];
            uint32_t high =
                transposed ? matrices[m][first + 1][group] : matrices[m][group][first + 1];
            lanes[lane]->a[m] = low | high << 16;
        }
}

float fragment_element(SimWarpOp type, const unsigned *registers, int i) {
    if (type == SIM_TF32)
        return from_bits(registers[i] & ~0x1fffU);
    uint32_t half = registers[i / 2] >> i % 2 * 16 & 0xffff;
    return type == SIM_F16 ? sim_widen_f16(half) : from_bits(half << 16);
}

// The ISA leaves the rounding open. Tensor cores have been measured to truncate.
float truncate_sum(double sum) {
    float near = (float)sum;
    if (isnan(near))
        return from_bits(0x7fffffff);
    return from_bits(to_bits(near) - (fabsf(near) > fabs(sum) && fabs(sum) < 0x1p128));
}

static void multiply(SimWarpOp op, SimLane *const lanes[WARP]) {
    double a[16][16] = {0}, b[16][8] = {0};
    for (int lane = 0; lane < WARP; lane++) {
        int group = lane / 4, member = lane % 4;
        const SimLane *own = lanes[lane];
        if (op == SIM_TF32) {
            for (int i = 0; i < 4; i++)
                a[group + i % 2 * 8][member + i / 2 * 4] = fragment_element(op, own->a, i);
            for (int i = 0; i < 2; i++)
                b[member + i * 4][group] = fragment_element(op, own->b, i);
        } else {
            for (int i = 0; i < 8; i++)
                a[group + i / 2 % 2 * 8][member * 2 + i % 2 + i / 4 * 8] =
                    fragment_element(op, own->a, i);
            for (int i = 0; i < 4; i++)
                b[member * 2 + i % 2 + i / 2 * 8][group] = fragment_element(op, own->b, i);
        }
    }
    double product[16][8] = {0};
    for (int row = 0; row < 16; row++)
        for (int k = 0; k < 16; k++)
            for (int column = 0; column < 8; column++)
                product[row][column] += a[row][k] * b[k][column];
    for (int lane = 0; lane < WARP; lane++)
        for (int i = 0; i < 4; i++) {
            float *sum = &lanes[lane]->sum[i];
            *sum = truncate_sum(*sum + product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2]);
        }
}

void warp_execute(SimWarpOp op, SimLane *const lanes[WARP]) {
    if (op == SIM_LOAD || op == SIM_LOAD_TRANSPOSED)
        load(lanes, op == SIM_LOAD_TRANSPOSED);
    else if (op != SIM_MEET)
        multiply(op, lanes);
}
