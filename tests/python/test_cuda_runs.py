"""The CUDA runtime: steps, graphs, stored code and errors. The kernels have tests of their own."""

import gc
import json
import os
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import eaves
from cuda_support import CHAIN, LOOKUP, NONZERO, check, interpreted, model_of, on_gpu, rows
from helpers import make_model, message_of, node

# Its carried tensor grows at each turn, and so does the output that it scans.
GROWING = model_of("""(int64 turns, float[n, 4] x) => (float[?, 4] all, float[?, 4] tops) {
    all, tops = Loop(turns, , x) <body = b (int64 i, bool c, float[?, 4] so_far) =>
            (bool more, float[?, 4] longer, float[4] top) {
        more = Identity(c)
        twice = Add(so_far, so_far)
        sum = ReduceMax<axes = [0]>(twice)
        longer = Concat<axis = 0>(so_far, sum)
        top = ReduceMin<axes = [0], keepdims = 0>(longer)
    }>
}""")

# Its shapes stay, and its data says when it ends.
HALVING = model_of("""(bool go, float[n, 4] x) => (float[n, 4] y) <float half = {0.5}> {
    y = Loop(, go, x) <body = b (int64 i, bool c, float[n, 4] v) => (bool more, float[n, 4] w) {
        w = Mul(v, half)
        top = ReduceMax<keepdims = 0>(w)
        more = Greater(top, half)
    }>
}""")

OUTER = model_of("(float[a, 1] x, float[1, b] y) => (float[a, b] z) { z = Add(x, y) }")


def session_of(model, **options):
    return eaves.InferenceSession(model, **{"device": "cuda", **options})


def run_and_check(session, model, **feed):
    feed = {name: np.asarray(value) for name, value in feed.items()}
    check(session.run(None, feed), model, feed)


# Steps.


def test_dimensions_change_from_run_to_run(gpu):
    session = session_of(CHAIN)
    assert session.get_providers() == ["CUDAExecutionProvider"]
    for seed, count in enumerate([3, 3, 3, 700, 1, 0, 700, 3, 0, 0]):
        run_and_check(session, CHAIN, x=rows(count, seed))


def test_stores_grow_and_keep_their_contents(gpu):
    session = session_of(GROWING)
    for turns, count in [(3, 2), (0, 2), (40, 1), (3, 2), (3, 2)]:
        run_and_check(session, GROWING, turns=turns, x=rows(count, turns))


def test_data_ends_a_loop(gpu):
    session = session_of(HALVING)
    for go, scale in [(True, 1000), (False, 1000), (True, 1), (True, 1e6)]:
        run_and_check(session, HALVING, go=go, x=rows(5) * np.float32(scale))


def test_data_dependent_outputs_go_where_the_inputs_came_from(gpu):
    session = session_of(NONZERO)
    for x in map(np.float32, ([0, 1, 0, 2], [0, 0], [1] * 300, [])):
        run_and_check(session, NONZERO, x=x)
        outputs = session.run(None, {"x": on_gpu(x)})
        assert isinstance(outputs[0], eaves.DeviceArray)
        check(outputs, NONZERO, {"x": x})


def test_a_bad_index_is_reported_as_on_the_cpu_and_then_forgotten(gpu):
    session = session_of(LOOKUP)
    for i, j in [([0, 7], [0, 1]), ([0, 1], [-3, 1]), ([9, 1], [0, 5])] * 2:
        feed = {"table": rows(3), "i": np.int64(i), "j": np.int64(j)}
        expected = message_of("argument", lambda: interpreted(LOOKUP, feed))  # noqa: B023
        assert message_of("argument", lambda: session.run(None, feed)) == expected  # noqa: B023
        run_and_check(session, LOOKUP, table=rows(3), i=[2, -3], j=[1, 0])


def test_an_input_that_sets_an_axis_may_be_on_the_gpu(gpu):
    inputs = {"x": ("f4", [3, 4]), "axes": ("i8", [1])}
    model = make_model([node("ReduceSum", "x axes", "y", keepdims=0)], inputs, ["y"])
    session = session_of(model)
    assert session.get_providers() == ["CUDAExecutionProvider"]
    for axis in 0, 1, 0:
        feed = {"x": rows(3), "axes": np.int64([axis])}
        check(session.run(None, {name: on_gpu(x) for name, x in feed.items()}), model, feed)


def test_threads_share_a_session(gpu):
    session = session_of(CHAIN)
    feeds = [{"x": rows(1 + seed % 3, seed)} for seed in range(40)]

    def run(feed):
        return session.run(None, {"x": on_gpu(feed["x"])} if len(feed["x"]) > 1 else feed)

    with ThreadPoolExecutor(4) as pool:
        for feed, outputs in zip(feeds, pool.map(run, feeds), strict=True):
            check(outputs, CHAIN, feed)


# Graphs.


def counts(simulator, *names):
    found = [simulator.count(name) for name in names]
    simulator.configure()
    return found


def test_a_run_that_repeats_is_one_graph_even_if_its_tensors_move(simulator):
    session = session_of(CHAIN)
    feeds = [rows(5, seed) for seed in range(12)]
    inputs = [on_gpu(x) for x in feeds]
    kept = [session.run(None, {"x": x}) for x in inputs[:2]]
    assert counts(simulator, "cuGraphInstantiateWithFlags") == [1]
    kept += [session.run(None, {"x": x}) for x in inputs[2:]]
    made = "cuGraphInstantiateWithFlags", "cuLaunchKernel", "cuMemcpyHtoDAsync", "cuGraphLaunch"
    assert counts(simulator, *made) == [0, 0, 0, 10]
    for x, outputs in zip(feeds, kept, strict=True):
        check(outputs, CHAIN, {"x": x})


def test_a_steady_run_allocates_and_changes_nothing(simulator):
    session, feed = session_of(CHAIN), {"x": rows(5)}
    for _ in range(2):
        session.run(None, feed)
    simulator.configure()
    session.run(None, feed)
    calls = "cuMemAlloc", "cuGraphExecKernelNodeSetParams", "cuGraphLaunch", "cuStreamSynchronize"
    assert counts(simulator, *calls) == [0, 0, 1, 1]


def test_graphs_are_bounded_and_not_made_for_shapes_that_pass(simulator):
    session = session_of(CHAIN)
    session.run(None, {"x": rows(100)})
    before = simulator.count("objects")
    for count in range(1, 100):
        for _ in range(2):
            run_and_check(session, CHAIN, x=rows(count))
    assert simulator.count("objects") - before <= 2 * 16
    assert 16 <= simulator.count("cuGraphInstantiateWithFlags") <= 20


def test_only_a_loop_whose_shapes_stay_gets_graphs(simulator):
    session = session_of(GROWING)
    session.run(None, {"turns": np.array(40), "x": rows(1)})
    graphs, plain = counts(simulator, "cuGraphInstantiateWithFlags", "cuLaunchKernel")
    assert graphs <= 1 and plain >= 80
    session_of(HALVING).run(None, {"go": np.array(True), "x": rows(5) * np.float32(1e9)})
    made, launched = counts(simulator, "cuGraphInstantiateWithFlags", "cuGraphLaunch")
    assert 1 <= made <= 3 and launched >= 25


# Stored code.


def test_saved_and_pickled_models_need_no_compiler(gpu, tmp_path, monkeypatch):
    session = session_of(CHAIN)
    session.save(tmp_path / "m.eaves")
    monkeypatch.setenv("EAVES_LIBNVRTC", "absent.so")
    monkeypatch.setenv("CC", "absent")
    for copy in pickle.loads(pickle.dumps(session)), eaves.InferenceSession(tmp_path / "m.eaves"):
        assert copy.get_providers() == ["CUDAExecutionProvider"]
        run_and_check(copy, CHAIN, x=rows(3))
    refusal = message_of("argument", lambda: session_of(tmp_path / "m.eaves", device="cpu"))
    assert "compiled for a GPU" in refusal


def test_a_gpu_s_instruction_set_may_be_named_for_a_file(gpu, tmp_path):
    (tmp_path / "m.onnx").write_bytes(CHAIN)
    eaves.compile(tmp_path / "m.onnx", tmp_path / "m.eaves", isa="sm_80")
    run_and_check(session_of(tmp_path / "m.eaves"), CHAIN, x=rows(3))


def test_code_stays_with_the_devices_that_it_is_for(simulator, tmp_path, cache_dir):
    simulator.configure("capability=86")
    session_of(CHAIN).save(tmp_path / "86.eaves")
    simulator.configure("capability=89")
    run_and_check(session_of(tmp_path / "86.eaves"), CHAIN, x=rows(3))
    for capability in 80, 90:
        simulator.configure(f"capability={capability}")
        assert "for sm_86" in message_of("unsupported", lambda: session_of(tmp_path / "86.eaves"))
    for _ in range(2):
        session_of(CHAIN)
    assert len(list(cache_dir.glob("*/code.so"))) == 2
    eaves.InferenceSession(CHAIN).save(tmp_path / "cpu.eaves")
    assert "for a CPU" in message_of("argument", lambda: session_of(tmp_path / "cpu.eaves"))


# Errors.


@pytest.mark.parametrize(
    ("settings", "variables", "device", "status", "words"),
    [
        ("", {"EAVES_LIBCUDA": "absent.so"}, "cuda", "device", "no NVIDIA driver"),
        ("", {"EAVES_LIBCUDA": "libm.so.6"}, "cuda", "device", "lacks cuDriverGetVersion"),
        ("driver=11080", {}, "cuda", "device", "too old: it is for CUDA 11.8"),
        ("devices=0", {"CUDA_VISIBLE_DEVICES": ""}, "cuda", "device", "none. CUDA_VISIBLE_DEVICES"),
        ("devices=2", {}, "cuda:2", "device", "no cuda:2: the driver finds 2 GPUs"),
        ("capability=75", {}, "cuda", "unsupported", "compute capability 7.5"),
        ("", {"EAVES_LIBNVRTC": "absent.so"}, "cuda", "compiler", "cannot open NVRTC"),
        ("fail=1 in=cuMemAlloc with=2", {}, "cuda", "memory", "needed for the weights"),
    ],
)
def test_what_is_lacking_is_named(
    simulator, monkeypatch, cache_dir, settings, variables, device, status, words
):
    simulator.configure(settings)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert words in message_of(status, lambda: session_of(CHAIN, device=device))


def test_a_full_gpu_does_not_cost_a_cached_model_a_compile(simulator):
    session_of(CHAIN)
    simulator.configure("fail=1 in=cuMemAlloc with=2")
    assert "for the weights" in message_of("memory", lambda: session_of(CHAIN))


def test_a_run_that_is_too_large_fails_and_the_next_works(gpu):
    session = session_of(OUTER)
    x, y = np.zeros((1 << 20, 1), np.float32), np.zeros((1, 1 << 20), np.float32)
    refusal = message_of("memory", lambda: session.run(None, {"x": on_gpu(x), "y": y}))
    assert "out of memory: 4398046.5 MB are needed" in refusal
    run_and_check(session, OUTER, x=x[:3] + 1, y=y[:, :2])


def test_a_grid_that_is_too_large_is_not_cut_short(simulator):
    binding = (session := session_of(OUTER)).io_binding()
    extent = 1 << 22
    binding.bind_cpu_input("x", np.zeros((extent, 1), np.float32))
    binding.bind_cpu_input("y", np.zeros((1, extent), np.float32))
    pretended = on_gpu(rows(1)), (extent, extent)
    binding.bind_output("z", "cuda", 0, np.float32, pretended[1], pretended[0].data_ptr())
    refusal = message_of("argument", lambda: session.run_with_iobinding(binding))
    assert "a grid holds at most 2147483647" in refusal and simulator.count("kernels") == 0


def test_a_failed_launch_and_a_failed_kernel_are_told_apart(simulator):
    session = session_of(CHAIN)
    simulator.configure("fail=2 in=cuLaunchKernel with=1")
    refusal = message_of("device", lambda: session.run(None, {"x": rows(2)}))
    assert refusal.startswith("launching ") and "cuLaunchKernel failed on cuda:0" in refusal
    assert simulator.count("queued") == 0
    run_and_check(session, CHAIN, x=rows(2))
    simulator.configure("fail=1 in=cuStreamSynchronize with=700")
    for _ in range(2):
        assert "cannot be used again" in message_of(
            "device", lambda: session.run(None, {"x": rows(2)})
        )
    simulator.configure()


def test_a_child_of_a_fork_is_refused_and_the_parent_goes_on(gpu):
    session = session_of(CHAIN)
    outputs = session.run(None, {"x": on_gpu(rows(2))})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking with threads
        child = os.fork()
    if not child:
        try:
            refusal = message_of("device", lambda: session.run(None, {"x": rows(2)}))
            session = outputs = None
            os._exit("after a fork" not in refusal)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    check(outputs, CHAIN, {"x": rows(2)})
    run_and_check(session, CHAIN, x=rows(2))


def test_everything_is_given_back(simulator):
    gc.collect()
    before = simulator.count("objects"), simulator.count("bytes")
    session = session_of(GROWING)
    for _ in range(3):
        session.run(None, {"turns": np.array(5), "x": rows(2)})
    binding = session.io_binding()
    binding.bind_cpu_input("turns", np.array(2))
    binding.bind_cpu_input("x", rows(1))
    binding.bind_output("tops", "cuda")
    session.run_with_iobinding(binding)
    (tops,) = binding.get_outputs()
    del session, binding
    assert tops.numpy().shape == (2, 4)
    del tops
    eaves._cuda.open_gpu.cache_clear()
    assert simulator.count("objects") <= before[0] and simulator.count("bytes") <= before[1]


# The command.


def test_the_command_runs_and_verifies(gpu, cli, tmp_path):
    (tmp_path / "m.onnx").write_bytes(CHAIN)
    np.save(tmp_path / "x.npy", rows(6))
    common = "m.onnx", "--device=cuda", "--input=x=x.npy"
    cli("run", *common, "--output-dir=out", cwd=tmp_path)
    check([np.load(tmp_path / f"out/output_{i}.npy") for i in (0, 1)], CHAIN, {"x": rows(6)})
    report = cli("verify", *common, "--levels=naive,O2", "--format=json", cwd=tmp_path)
    assert json.loads(report.stdout)["agreement"] == "bit-exact"


def test_only_fast_math_on_a_gpu_gets_the_tolerance_of_tensor_cores(gpu):
    x = np.float32([[1000, 0, 0, 0], [0, 0, 0, 0]])
    y = interpreted(CHAIN, {"x": x})[0]

    def agreement(error, **options):
        expected = {"y": y + np.float32(error)}
        return eaves.verify(CHAIN, {"x": x}, expect=expected, levels=["O2"], **options).agreement

    assert agreement(9, device="cuda", math="fast") == "tensor-cores"
    assert agreement(11, device="cuda", math="fast") == "failed"
    assert agreement(9, device="cuda") == agreement(9, math="fast") == "failed"


def test_with_no_gpu_inspect_works_and_the_rest_say_why_not(cli, tmp_path):
    (tmp_path / "m.onnx").write_bytes(GROWING)
    keywords = {"cwd": tmp_path, "env": {"EAVES_LIBCUDA": "absent.so"}}
    cli("inspect", "m.onnx", "--device=cuda", **keywords)
    for arguments, words in [
        ("run m.onnx --random-inputs", "no NVIDIA driver"),
        ("compile m.onnx -o m.eaves", "no NVIDIA driver"),
        ("compile m.onnx -o m.eaves --isa=avx2", "sm_80 or sm_90a, and not avx2"),
        ("compile m.onnx -o m.eaves --isa=sm_80,sm_90a", "has one instruction set"),
        ("compile m.onnx -o source", "C source is for CPUs only"),
    ]:
        assert words in cli(*arguments.split(), "--device=cuda", status=1, **keywords).stderr
    assert os.listdir(tmp_path) == ["m.onnx"]
