"""Measures the machine's peak rate of f32 fused multiply-add."""

import ctypes
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path(__file__).with_name("peak.c")
STEPS = 25_000_000  # about 50 ms


def peak_flops(threads: int, rounds: int) -> float:
    """Operations per second in the best round, since interference can only lower the rate."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "peak.so"
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, SOURCE, "-o", library], check=True)
        probe = ctypes.CDLL(str(library)).multiply_and_add
    probe.argtypes, probe.restype = [ctypes.c_int64], ctypes.c_int64

    best = 0.0
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(rounds):
            start = time.perf_counter()
            operations = sum(pool.map(probe, [STEPS] * threads))
            best = max(best, operations / (time.perf_counter() - start))
    return best
