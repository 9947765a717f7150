"""The simulated wgmma multiplies, and refuses each way of using it that a GPU may get wrong."""

import numpy as np
import pytest

from test_simulator import Device

# Both operands are one atom of 8 lines, which a stride of 0 repeats. x[256:] gets 8 x 8 sums.
STEPS = {
    "copy": "if (t < 64) copy_async(s + 4 * (t ^ t / 8), x + 4 * t, true); copy_commit();",
    "land": "copy_wait<0>();",
    "fence": "group_fence_shared();",
    "barrier": "__syncthreads();",
    "begin": "group_begin();",
    "multiply": "group_multiply_f16_64<0, 0>(c, atom + 2, atom + 4);",
    "transposed": "group_multiply_f16_64<1, 1>(c, atom, atom);",
    "commit": "group_commit();",
    "wait": "group_wait<0>();",
    "wait_but_one": "group_wait<1>();",
    "store": "if (t < 32) x[256 + 2 * t] = c[0], x[257 + 2 * t] = c[1];",
    "overwrite": "if (t == 127) s[8] = 0;",
    "clear": "c[31] = x[0];",
    "shift": "atom += 8;",
    "unswizzle": "atom ^= 1ULL << 62;",
    "stray": "atom += t / 96 * 2;",
    "skip": "if (t < 64)",
}
FILL = "copy land fence barrier"
SOUND = {
    "twice": f"{FILL} begin multiply commit multiply commit wait store barrier overwrite",
    "transposed": f"{FILL} begin transposed commit commit wait_but_one store",
}
FAULTY = {
    "copy land barrier begin multiply commit wait": "no proxy fence",
    "copy fence land barrier begin multiply commit wait": "no proxy fence",
    "copy land barrier fence begin multiply commit wait": "no proxy fence",
    "copy fence barrier begin multiply commit wait": "may not have landed",
    f"{FILL} multiply commit wait": "no wgmma.fence",
    f"{FILL} begin clear multiply commit wait": "no wgmma.fence",
    f"{FILL} begin multiply commit wait_but_one store wait": "no wait has covered",
    f"{FILL} begin multiply wait store commit wait": "no wait has covered",
    f"{FILL} begin multiply commit": "ends without waiting",
    f"{FILL} begin multiply commit barrier wait overwrite": "which a wgmma of warpgroup 0 reads",
    f"{FILL} begin multiply commit wait_but_one barrier overwrite wait": "warpgroup 0 reads",
    f"{FILL} shift begin multiply commit wait": "multiple of 1024",
    f"{FILL} unswizzle begin multiply commit wait": "not a 128-byte swizzle",
    f"{FILL} stray begin multiply commit wait": "not its warpgroup's",
    f"{FILL} begin skip multiply commit wait": "not its warpgroup's",
}


def name_of(steps):
    return steps.replace(" ", "_")


def source(kernels, alignment=1024):
    return f"namespace eaves {{ extern __shared__ __align__({alignment}) char shared[]; }}\n" + (
        "".join(
            f"""namespace eaves {{ extern "C" __global__ void
            {name_of(steps)}(float *x, float *y) {{
            float *s = (float *)shared, c[32] = {{}}; unsigned t = threadIdx.x;
            unsigned long long atom = shared_address(s) >> 4 | 1ULL << 62;
            {" ".join(STEPS[step] for step in steps.split())} }} }}\n"""
            for steps in kernels
        )
    )


@pytest.fixture
def device(simulator):
    opened = Device(simulator, source([*SOUND.values(), *FAULTY]))
    yield opened
    opened.close()


@pytest.mark.parametrize("kind", SOUND)
def test_a_product(device, kind):
    lines = np.random.default_rng(0).integers(-9, 10, (16, 64))
    if kind == "twice":
        expected = 2 * lines[:8, 16:32] @ lines[:8, 32:48].T
    else:
        expected = 2 * lines[:8, :8].T @ lines[:8, :8]
    for _ in range(2):
        x = lines.astype(np.float16).view(np.float32).ravel()
        assert device.run(name_of(SOUND[kind]), x, threads=128) == 0
        np.testing.assert_array_equal(x[256:320].reshape(8, 8), expected)


@pytest.mark.parametrize("steps", FAULTY)
def test_a_faulty_kernel_fails_in_either_order(device, simulator, steps):
    for backwards in [0, 1]:
        simulator.configure(f"backwards={backwards}")
        assert device.run(name_of(steps), np.zeros(512, np.float32), threads=128) == 700
        assert FAULTY[steps] in simulator.complaint


def test_it_needs_a_whole_warpgroup(device, simulator):
    assert device.run(name_of(SOUND["twice"]), np.zeros(512, np.float32), threads=160) == 700
    assert "whole warpgroup" in simulator.complaint


def test_shared_memory_is_no_better_aligned_than_it_is_declared(simulator):
    device = Device(simulator, source([SOUND["twice"]], alignment=16))
    status = device.run(name_of(SOUND["twice"]), np.zeros(512, np.float32), threads=128)
    complaint = simulator.complaint
    device.close()
    assert status == 700 and "multiple of 1024" in complaint


def test_it_does_not_compile_for_another_architecture(simulator):
    with pytest.raises(AssertionError, match="needs_sm_90a"):
        Device(simulator, source([SOUND["twice"]]), b"sm_90")
