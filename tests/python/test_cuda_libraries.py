"""Tensors and streams of other CUDA libraries. These need a real GPU."""

import numpy as np
import pytest

import eaves
from cuda_support import CHAIN, check, rows

BUSY_CYCLES = 10_000_000  # long enough that a run which did not wait would come first


@pytest.fixture
def session(gpu):
    if gpu:
        pytest.skip("other CUDA libraries cannot use the simulated GPU")
    return eaves.InferenceSession(CHAIN, device="cuda")


@pytest.fixture
def torch(session):
    return pytest.importorskip("torch")


def test_pytorch_lends_and_borrows_with_no_copy(session, torch):
    outputs = session.run(None, {"x": torch.from_numpy(rows(5)).cuda()})
    borrowed = [torch.from_dlpack(output) for output in outputs]
    assert [x.data_ptr() for x in borrowed] == [x.data_ptr() for x in outputs]
    del outputs
    session.run(None, {"x": torch.from_numpy(rows(5, 1)).cuda()})
    check([x.cpu().numpy() for x in borrowed], CHAIN, {"x": rows(5)})


def test_pytorchs_streams_are_followed_and_awaited(session, torch):
    for stream in torch.cuda.default_stream(), torch.cuda.Stream():
        with torch.cuda.stream(stream):
            results = []
            for seed in range(8):
                x = torch.from_numpy(rows(1000, seed)).cuda()
                torch.cuda._sleep(BUSY_CYCLES)
                outputs = [torch.from_dlpack(y) for y in session.run(None, {"x": -x})]
                torch.cuda._sleep(BUSY_CYCLES)
                results.append([output.clone() for output in outputs])
                del outputs
            for seed, outputs in enumerate(results):
                check([y.cpu() for y in outputs], CHAIN, {"x": -rows(1000, seed)})


def test_pinned_memory_is_the_hosts(session, torch):
    pinned = torch.from_numpy(rows(5)).pin_memory()
    check(session.run(None, {"x": pinned.numpy()}), CHAIN, {"x": rows(5)})


def test_cupy_lends_and_borrows(session):
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        outputs = session.run(None, {"x": cupy.asarray(rows(5))})
        check([cupy.from_dlpack(x).get() for x in outputs], CHAIN, {"x": rows(5)})


def test_managed_memory_can_be_bound(session):
    cupy = pytest.importorskip("cupy")
    x = cupy.ndarray((5, 4), np.float32, cupy.cuda.malloc_managed(80))
    x.set(rows(5))
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, [5, 4], x.data.ptr)
    for name in "yz":
        binding.bind_output(name)
    session.run_with_iobinding(binding)
    check(binding.copy_outputs_to_cpu(), CHAIN, {"x": rows(5)})
