"""Tensors on a GPU in Python: DLPack, OrtValue, io_binding and providers."""

import ctypes
import os
import re
import subprocess
import sys
import weakref
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import eaves
from cuda_support import CHAIN, NONZERO, TOOLKIT, Driver, check, need_toolkit, on_gpu, rows
from helpers import assert_same_bits, message_of

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
HOST, DEVICE = 1, 2

capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Relabelled:
    """Lends a tensor as if it were on another kind of device, so that NumPy's DLPack, which is for
    the host, can be the other side. NumPy never reads the elements."""

    def __init__(self, tensor, kind, versioned=True, number=0):
        self.tensor, self.kind, self.versioned, self.number = tensor, kind, versioned, number
        self.streams = []

    def __dlpack_device__(self):
        return self.kind, self.number

    def __dlpack__(self, stream=None, **later):
        if later and not self.versioned:
            raise TypeError("unexpected keyword")
        self.streams.append(stream)
        capsule = self.tensor.__dlpack__(max_version=later.get("max_version"))
        name = capsule_name(capsule)
        assert name == (b"dltensor_versioned" if self.versioned else b"dltensor")
        place = capsule_pointer(capsule, name) + (40 if self.versioned else 8)
        (ctypes.c_int32 * 2).from_address(place)[:] = self.kind, self.number
        return capsule


def view_of(value):
    """A NumPy array at an OrtValue's device address."""
    return np.from_dlpack(Relabelled(value, HOST))


@pytest.fixture
def session(gpu):
    return eaves.InferenceSession(CHAIN, device="cuda")


@pytest.mark.parametrize("versioned", [True, False])
def test_a_tensor_is_borrowed_for_the_run_alone(session, versioned):
    value = on_gpu(rows(5))
    view = view_of(value)[1:]
    lender, held = Relabelled(view, DEVICE, versioned), weakref.ref(view)
    outputs = session.run(None, {"x": lender})
    assert lender.streams == [1]
    del lender, view
    assert held() is None
    assert repr(outputs[0]) == "<eaves.DeviceArray f32 (4, 4) on cuda:0>"
    assert (outputs[1].shape, outputs[1].dtype, outputs[1].device) == ((4,), np.float32, "cuda:0")
    check(outputs, CHAIN, {"x": rows(5)[1:]})


@pytest.mark.parametrize("versioned", [True, False])
def test_an_output_lives_as_long_as_its_borrower(session, versioned):
    feed = {"x": on_gpu(rows(3))}
    y = session.run(["y"], feed)[0]
    address, view = y.data_ptr(), np.from_dlpack(Relabelled(y, HOST, versioned))
    assert y.__dlpack_device__() == (DEVICE, 0)
    assert (view.ctypes.data, view.shape, view.strides) == (address, (3, 4), (16, 4))
    y.__dlpack__()  # which nobody takes
    del y
    assert address not in [output.data_ptr() for output in session.run(None, feed)]
    del view
    assert address in [output.data_ptr() for output in session.run(None, feed)]


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f8"])
def test_types_agree_with_numpy_s(gpu, dtype):
    array = np.arange(6).reshape(2, 1, 3).astype(dtype)
    view = view_of(on_gpu(array))
    assert view.dtype == array.dtype
    assert_same_bits(eaves.OrtValue.from_dlpack(Relabelled(view, DEVICE)).numpy(), array)


@pytest.mark.models  # for PyTorch
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_types_agree_with_pytorch_s(gpu, name):
    torch = pytest.importorskip("torch")
    value = on_gpu(np.ones(3, getattr(ml_dtypes, name)))
    assert torch.from_dlpack(Relabelled(value, HOST)).dtype == getattr(torch, name)


def test_tensors_that_are_not_aligned_for_the_kernels_are_copied(session):
    flat = np.arange(21, dtype=np.float32)
    x, y = on_gpu(flat), on_gpu(flat)
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, [5, 4], x.data_ptr() + 4)
    binding.bind_output("y", "cuda", 0, np.float32, [5, 4], y.data_ptr() + 4)
    binding.bind_output("z")
    session.run_with_iobinding(binding)
    outputs = y.numpy()[1:].reshape(5, 4), binding.get_outputs()[1].numpy()
    check(outputs, CHAIN, {"x": flat[1:].reshape(5, 4)})
    assert y.numpy()[0] == 0


def test_outputs_reuse_memory_and_wait_only_for_strange_streams(simulator):
    session, feed = eaves.InferenceSession(CHAIN, device="cuda"), {"x": on_gpu(rows(3))}
    session.run(None, feed)
    simulator.configure()
    for stream in None, 1, None:
        session.run(None, feed)[0].__dlpack__(stream=stream)
    assert simulator.count("cuMemAlloc") == simulator.count("cuCtxSynchronize") == 0


def test_memory_is_not_reused_under_a_borrower_s_stream(session):
    kept, later = on_gpu(np.zeros((3, 4), np.float32)), {"x": on_gpu(rows(3, 1))}
    with Driver() as driver:
        stream = driver.stream()
        y, z = session.run(None, {"x": on_gpu(rows(3))})
        y.__dlpack__(stream=stream.value)
        driver.queue_copy(kept.data_ptr(), y.data_ptr(), 48, stream)
        del y
        session.run(None, later)
    check([kept, z], CHAIN, {"x": rows(3)})


def test_a_run_follows_the_default_stream(session):
    x, source = on_gpu(rows(3)), on_gpu(rows(3, 1))
    with Driver() as driver:
        driver.queue_copy(x.data_ptr(), source.data_ptr(), 48, None)
        check(session.run(None, {"x": x}), CHAIN, {"x": rows(3, 1)})


def test_copies_are_made_when_asked_for(gpu):
    value = on_gpu(rows(2))
    assert_same_bits(np.from_dlpack(value, device="cpu"), rows(2))
    copy = eaves.OrtValue.from_dlpack(value.__dlpack__(copy=True))
    value.update_inplace(rows(2, 1))
    assert_same_bits(copy.numpy(), rows(2))
    assert_same_bits(np.asarray(value), rows(2, 1))
    with pytest.raises(BufferError):
        value.__dlpack__(dl_device=(HOST, 0), copy=False)
    with pytest.raises(BufferError):
        on_gpu(np.ones(2, ml_dtypes.int4)).__dlpack__()


def test_a_program_for_onnx_runtime_binds_on_the_device(gpu):
    assert eaves.get_available_providers() == [CUDA, CPU] and eaves.get_device() == "GPU"
    session = eaves.InferenceSession(CHAIN, providers=[(CUDA, {"device_id": "0"}), CPU])
    x = eaves.OrtValue.ortvalue_from_numpy(rows(3), "cuda", 0)
    y = eaves.OrtValue.ortvalue_from_shape_and_type([3, 4], np.float32, "cuda", 0)
    assert (y.device_name(), y.shape(), y.data_type()) == ("cuda", [3, 4], "tensor(float)")
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    binding.bind_output("z", "cuda")
    for seed in range(3):
        x.update_inplace(rows(3, seed))
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        assert [value.device_name() for value in binding.get_outputs()] == ["cuda", "cuda"]
        assert binding.get_outputs()[0].data_ptr() == y.data_ptr()
        check(binding.copy_outputs_to_cpu(), CHAIN, {"x": rows(3, seed)})
    check(eaves.backend.prepare(CHAIN, "CUDA").run(rows(2)), CHAIN, {"x": rows(2)})


def test_misuse_is_named(session):
    value = on_gpu(rows(4))
    view, fixed = view_of(value), view_of(value)
    fixed.flags.writeable = False

    def feed(x, target=session):
        return lambda: target.run(None, {"x": x})

    def receive(buffer):
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding.bind_ortvalue_output("y", buffer)
        return lambda: session.run_with_iobinding(binding)

    for call, words in [
        (feed(Relabelled(view.T, DEVICE)), "input 'x' is on the GPU, and so must be contiguous"),
        (feed(Relabelled(view.view("c8"), DEVICE)), "has a type that Eaves cannot take"),
        (feed(Relabelled(view, DEVICE, number=1)), "on cuda:1, but the session runs on cuda:0"),
        (feed(on_gpu(np.zeros((2, 4)))), "has type f64, but the model needs f32"),
        (feed(on_gpu(rows(4).ravel())), "rank 1"),
        (feed(value, eaves.InferenceSession(CHAIN)), "but the session runs on the CPU"),
        (receive(on_gpu(rows(3))), "(3, 4) on cuda:0>, but these inputs give"),
        (receive(eaves.OrtValue.from_dlpack(Relabelled(fixed, DEVICE))), "read-only"),
        (lambda: session.io_binding().bind_output("y", "cuda", 1), "not 'cuda' 1"),
        (lambda: eaves.InferenceSession(CHAIN, None, [CUDA], [{"device_id": -1}]), "device_id"),
    ]:
        assert words in message_of("argument", call)


def test_a_second_gpu_has_its_own_tensors(simulator):
    simulator.configure("devices=2")
    session = eaves.InferenceSession(NONZERO, None, [CUDA], [{"device_id": 1}])
    x = np.float32([0, 3])
    outputs = session.run(None, {"x": eaves.OrtValue.ortvalue_from_numpy(x, "cuda", 1)})
    assert outputs[0].device == "cuda:1"
    check(outputs, NONZERO, {"x": x})
    binding, elsewhere = session.io_binding(), on_gpu(x)
    binding.bind_input("x", "cuda", 1, np.float32, [2], elsewhere.data_ptr())
    binding.bind_output("where")
    refusal = message_of("argument", lambda: session.run_with_iobinding(binding))
    assert refusal == "input 'x': the data is on cuda:0, not on cuda:1"
    eaves._cuda.open_gpu.cache_clear()


def test_the_cpu_stands_in_only_if_it_is_listed_and_never_silently(monkeypatch):
    monkeypatch.setenv("EAVES_LIBCUDA", "absent.so")
    assert eaves.get_available_providers() == [CPU] and eaves.get_device() == "CPU"
    with pytest.warns(UserWarning, match="runs on the CPU, because .* no NVIDIA driver"):
        assert eaves.InferenceSession(CHAIN, providers=[CUDA, CPU]).get_providers() == [CPU]
    assert eaves.InferenceSession(CHAIN, providers=[CPU, CUDA]).get_providers() == [CPU]
    refusal = message_of("device", lambda: eaves.InferenceSession(CHAIN, providers=[CUDA]))
    assert "no NVIDIA driver" in refusal


def test_nvrtc_is_found_where_pip_puts_it(simulator, tmp_path):
    need_toolkit("lib64/libnvrtc.so.13")
    packaged = tmp_path / "nvidia/cu13/lib"
    packaged.parent.mkdir(parents=True)
    packaged.symlink_to(TOOLKIT / "lib64")
    program = f"""if True:
        import sys, eaves
        sys.path[:] = [{str(tmp_path)!r}]
        try:
            eaves.InferenceSession({CHAIN!r}, device="cuda")
        except eaves.Error as error:  # the simulator cannot load a real cubin
            print(error)
    """
    hidden = "EAVES_LIBNVRTC", "LD_LIBRARY_PATH"
    variables = {name: value for name, value in os.environ.items() if name not in hidden}
    loader = re.search(r"/\S*/ld-linux\S*", Path("/proc/self/maps").read_text())[0]
    command = [loader, "--inhibit-cache", "--argv0", sys.executable, sys.executable, "-c", program]
    process = subprocess.run(
        command, env={**variables, "LD_DEBUG": "libs"}, capture_output=True, text=True, check=True
    )
    assert process.stdout.startswith("cuModuleLoadData failed")
    for library in "libnvrtc.so", "libnvrtc-builtins.so":
        assert f"calling init: {packaged / library}" in process.stderr
