"""Checks Eaves's results on a GPU, then measures it beside PyTorch.

Both sides have their tensors on the device, and a call is timed until the host sees it complete.
A speed ratio above 1 means that Eaves is faster.
"""

import argparse
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import eaves
from bench import cores, gpu_decoder, gpu_estimates, gpu_indexing, gpu_models
from bench.gpu_models import Function, Inputs
from bench.inputs import TOLERANCE, WrongResult, check_results
from bench.report import HEADING, Row, medians, print_rows
from bench.timing import Comparison, interleave, median, time_block
from eaves._request import Math

Call = Callable[[], object]


@dataclass(frozen=True)
class Product:
    dtype: Any
    mode: Math
    tolerance: float
    bar: float = 0.85


PRODUCTS = {
    "f32": Product(torch.float32, "repro", TOLERANCE),
    "f16": Product(torch.float16, "fast", 2e-3),
    "bf16": Product(torch.bfloat16, "fast", 2e-2),
    "tf32": Product(torch.float32, "fast", 2e-3, -math.inf),
}
INT8_BAR, BANDWIDTH_BAR, NETWORK_BAR, DECODING_BAR = 0.7, 0.9, 1.0, 0.5


def allow_tf32(allowed: bool) -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed


@dataclass(frozen=True)
class Bench:
    """`device` is PyTorch's. The tests make it "cpu", and give Eaves the simulated GPU."""

    rounds: int
    device: str = "cuda"

    def completed(self, call: Call) -> Call:
        def run() -> None:
            call()
            if self.device == "cuda":
                torch.cuda.synchronize()

        return run

    def replayed(self, call: Call) -> Call:
        """The same work as a CUDA graph. The call has been made before, as capture requires."""
        if self.device != "cuda":
            return call
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            call()
        return graph.replay  # type: ignore[no-any-return]

    def prepare(
        self, module: Any, inputs: Inputs, mode: Math = "repro", tolerance: float = TOLERANCE
    ) -> tuple[Call, Call]:
        """Eaves's call and PyTorch's, which have been seen to agree."""
        with tempfile.TemporaryDirectory() as folder:
            path = gpu_models.save(module, inputs, Path(folder))
            session = eaves.InferenceSession(path, device="cuda", math=mode)
        inputs = {name: x.to(self.device) for name, x in inputs.items()}
        theirs = partial(module.to(self.device), *inputs.values())
        return self.bind(session, inputs, [theirs()], tolerance), theirs

    def bind(
        self, session: eaves.InferenceSession, inputs: Inputs, expected: list[Any], tolerance: float
    ) -> Call:
        """A call on tensors that stay on the device, which has been seen to give `expected`."""
        binding = session.io_binding()
        for name, x in inputs.items():
            binding.bind_ortvalue_input(name, eaves.OrtValue.from_dlpack(x))
        outputs = [torch.zeros_like(x, memory_format=torch.contiguous_format) for x in expected]
        for port, output in zip(session.get_outputs(), outputs, strict=True):
            binding.bind_ortvalue_output(port.name, eaves.OrtValue.from_dlpack(output))
        ours = partial(session.run_with_iobinding, binding)
        for _ in range(3):  # the last runs as those that are timed do, from a graph
            for output in outputs:
                self.completed(output.zero_)()
            ours()
        for output, wanted in zip(outputs, expected, strict=True):
            error = (output.double() - wanted.double()).abs().max() / wanted.double().abs().max()
            if not error <= tolerance:  # as NaN is not
                raise WrongResult(f"an output has a relative error of {error:.1e}")
        return ours

    def moved(self, arrays: Mapping[str, Any]) -> Inputs:
        return {name: torch.from_numpy(x).to(self.device) for name, x in arrays.items()}

    def copy(self, elements: int) -> Call:
        source = torch.randn(elements, device=self.device)
        return partial(torch.empty_like(source).copy_, source)

    def compare(self, ours: Call, *peers: Call) -> list[Comparison]:
        sides = [partial(time_block, call) for call in (ours, *map(self.completed, peers))]
        first, *others = interleave(sides, self.rounds)
        return [Comparison(first, seconds) for seconds in others]

    def matmul(self, size: int = 4096) -> Iterator[Row]:
        for name, product in PRODUCTS.items():
            allow_tf32(name == "tf32")
            inputs = {x: torch.randn(size, size, dtype=product.dtype).to(self.device) for x in "ab"}
            calls = self.prepare(Function(torch.matmul), inputs, product.mode, product.tolerance)
            (result,) = self.compare(*calls)
            rate = 2e-12 * size**3 / median(result.ours)
            detail = f"{rate:.3g} TFLOP/s; {medians(result, 'cuBLAS')}"
            work = f"matmul {size} {name} {product.mode}"
            yield Row(work, None, result.speed_ratios, "x", detail, product.bar)

    def integer_matmul(self, size: int = 4096) -> Iterator[Row]:
        """The second operand is weights, which each side lays out as it likes."""
        a, b = np.random.default_rng(0).integers(-128, 128, (2, size, size), np.int8)
        model = gpu_indexing.one_node("MatMulInteger", {"a": a}, {"b": b}, "a b")
        inputs, columns = self.moved({"a": a}), torch.from_numpy(b.T.copy()).to(self.device)
        theirs = partial(torch._int_mm, inputs["a"], columns.T)
        session = eaves.InferenceSession(model, device="cuda")
        (result,) = self.compare(self.bind(session, inputs, [theirs()], 0), theirs)
        detail = f"{2e-12 * size**3 / median(result.ours):.4g} TOP/s; {medians(result, 'cuBLAS')}"
        yield Row(f"matmul {size} int8 repro", None, result.speed_ratios, "x", detail, INT8_BAR)

    def bandwidth(self, rows: int = 65536, columns: int = 4096) -> Iterator[Row]:
        x, y = (torch.randn(rows, columns, device=self.device) for _ in range(2))
        copy = self.copy(x.numel())
        for name, module, inputs in [
            ("add", Function(torch.add), {"x": x, "y": y}),
            ("softmax", torch.nn.Softmax(-1), {"x": x}),
            ("layer norm", torch.nn.LayerNorm(columns, device=self.device), {"x": x}),
        ]:
            pytorch, copied = self.compare(*self.prepare(module, inputs), copy)
            moved = len(inputs) + 1  # tensors, of which a copy moves two
            shares = [100 * ratio * moved / 2 for ratio in copied.speed_ratios]
            rate = 1e-9 * moved * x.nbytes / median(copied.ours)
            detail = f"of a copy's bandwidth; {rate:.4g} GB/s; {medians(pytorch, 'PyTorch')}"
            yield Row(name, None, shares, "%", detail, 100 * BANDWIDTH_BAR)

    def network(self, name: str, module: Any, inputs: Inputs) -> Iterator[Row]:
        allow_tf32(False)
        batch = len(next(iter(inputs.values())))
        ours, theirs = self.prepare(module, inputs)
        results = self.compare(ours, theirs, self.replayed(theirs))
        peers = ("eager", -math.inf), ("CUDA graph", NETWORK_BAR)
        for result, (peer, bar) in zip(results, peers, strict=True):
            work, detail = f"{name} batch {batch}, {peer}", medians(result, "PyTorch")
            yield Row(work, None, result.speed_ratios, "x", detail, bar)

    def batches(self, name: str) -> Iterator[Row]:
        for batch in 1, 32:
            yield from self.network(name, *gpu_models.network(name, batch))

    def decoding(
        self, config: gpu_decoder.Config | None = None, copied: int = 1 << 28
    ) -> Iterator[Row]:
        with tempfile.TemporaryDirectory() as folder:
            decoder = gpu_decoder.save(Path(folder), config)
            on_cpu = eaves.InferenceSession(decoder.path).run(None, decoder.feed)
            session = eaves.InferenceSession(decoder.path, device="cuda")
        expected = [torch.from_numpy(x).to(self.device) for x in on_cpu]
        ours = self.bind(session, self.moved(decoder.feed), expected, 0)
        (result,) = self.compare(ours, self.copy(copied))
        shares = [100 * ratio * decoder.bytes_read / (8 * copied) for ratio in result.speed_ratios]
        detail = f"of a copy's bandwidth; {1e3 * median(result.ours):.3g} ms a token"
        yield Row("4-bit decoder, 1B", None, shares, "%", detail, 100 * DECODING_BAR)

    def indexing(self, size: int = gpu_indexing.SIZE) -> Iterator[Row]:
        for name, make in gpu_indexing.WORKS.items():
            work = make(size)
            session = eaves.InferenceSession(work.model, device="cuda")
            expected = torch.from_numpy(work.expected).to(self.device)
            ours = self.bind(session, self.moved(work.feed), [expected], 0)
            theirs = partial(work.in_pytorch, *self.moved(work.operands).values())
            check_results([theirs().cpu().numpy()], [work.expected], 0)
            (result,) = self.compare(ours, theirs)
            yield Row(name, None, result.speed_ratios, "x", medians(result, "PyTorch"))

    def estimates(self) -> Iterator[Row | str]:
        for name in "resnet50", "minilm":
            with tempfile.TemporaryDirectory() as folder:
                path = gpu_models.save(*gpu_models.network(name, 32), Path(folder))
                yield from gpu_estimates.measure(name, path)

    def many_cores(self) -> Iterator[Row | str]:
        with tempfile.TemporaryDirectory() as folder:
            paths = {
                name: gpu_models.save(*gpu_models.network(name, 1), Path(folder)).rename(
                    Path(folder, name)
                )
                for name in cores.MODELS
            }
            yield from cores.measure(paths, self.rounds, "cuda")


WORK: dict[str, Callable[[Bench], Iterator[Row | str]]] = {
    "matmul": Bench.matmul,
    "int8": Bench.integer_matmul,
    "bandwidth": Bench.bandwidth,
    "resnet50": partial(Bench.batches, name="resnet50"),
    "minilm": partial(Bench.batches, name="minilm"),
    "indexing": Bench.indexing,
    "estimates": Bench.estimates,
    "cores": Bench.many_cores,
    "decoder": Bench.decoding,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("work", nargs="*", default=WORK, help=f"by default {', '.join(WORK)}")
    parser.add_argument("--rounds", type=int, default=6, help="turns for each side; default: 6")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not set(arguments.work) <= set(WORK):
        parser.error(f"it takes a round or more of any of: {', '.join(WORK)}")
    if not torch.cuda.is_available():
        parser.exit(1, f"PyTorch {torch.__version__} finds no GPU, and this benchmark needs one\n")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    print(f"Eaves {eaves.__version__} on {torch.cuda.get_device_name()}")
    print(f"PyTorch {torch.__version__}, CUDA {torch.version.cuda}\n\n{HEADING}", flush=True)
    return print_rows(arguments.work, lambda work: WORK[work](Bench(arguments.rounds)))


if __name__ == "__main__":
    raise SystemExit(main())
