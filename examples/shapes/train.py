"""Makes shapes.onnx, a small CNN that names the outline in a 16x16 picture, and pictures.npy.

The training pictures are drawn here. It needs PyTorch and onnx, and takes about a minute.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

FOLDER = Path(__file__).parent
SIZE = 16
SHAPES = ("circle", "square", "triangle", "cross")


def ring(corners: int) -> NDArray[np.complex128]:
    """The sides of a regular polygon that stands on one of them, as pairs of complex points."""
    points = 1j * np.exp(2j * np.pi * (np.arange(corners + 1) + 0.5) / corners)
    return np.stack([points[:-1], points[1:]], axis=1)


STROKES = (ring(20), 1.2 * ring(4), 1.15 * ring(3) + 0.25j, np.array([[-1, 1], [-1j, 1j]]))


def draw(label: int, random: np.random.Generator) -> NDArray[np.float32]:
    """One shape, of a random size, aspect, tilt, place and pen width, with specks."""
    strokes = STROKES[label].real * random.uniform(0.8, 1.2) + 1j * STROKES[label].imag
    radius = random.uniform(4, 7)
    tilt = random.uniform(0, np.pi) if SHAPES[label] == "cross" else random.normal(0, 0.15)
    x, y = (SIZE - 1) / 2 + random.uniform(-1, 1, 2) * (7.5 - radius)
    start, end = (strokes * radius * np.exp(1j * tilt) + complex(x, y)).T[:, :, None, None]

    pixels = np.arange(SIZE) + 1j * np.arange(SIZE)[:, None]
    along = np.clip(((pixels - start) / (end - start)).real, 0, 1)
    distance = np.abs(start + along * (end - start) - pixels).min(axis=0)
    ink = (distance < random.uniform(0.45, 0.9)) ^ (random.random((SIZE, SIZE)) < 0.015)
    return np.asarray(ink[None], np.float32)


def examples(count: int, random: np.random.Generator) -> tuple[Any, Any]:
    labels = random.integers(len(SHAPES), size=count)
    return torch.tensor(np.stack([draw(label, random) for label in labels])), torch.tensor(labels)


def block(inputs: int, outputs: int) -> list[Any]:
    return [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()]


def train(random: np.random.Generator, steps: int = 800) -> Any:
    network = nn.Sequential(
        *block(1, 12),
        nn.MaxPool2d(2),
        *block(12, 16),
        nn.MaxPool2d(2),
        *block(16, 32),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, len(SHAPES)),
    )
    optimiser = torch.optim.AdamW(network.parameters())
    rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, total_steps=steps)
    for _ in range(steps):
        pictures, labels = examples(64, random)
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(pictures), labels).backward()
        optimiser.step()
        rates.step()
    return network.append(nn.Softmax(dim=1)).eval()


def read_picture(path: Path) -> list[list[bool]]:
    return [[mark == "#" for mark in line] for line in path.read_text().split()]


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    network = train(random)

    pictures, labels = examples(2000, random)
    print(f"right on {(network(pictures).argmax(1) == labels).float().mean():.1%} of new pictures")
    torch.onnx.export(
        network,
        (pictures[:1],),
        str(FOLDER / "shapes.onnx"),
        input_names=["pictures"],
        output_names=["probabilities"],
        dynamic_axes={"pictures": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    samples = [[read_picture(FOLDER / f"{shape}.txt")] for shape in SHAPES]
    np.save(FOLDER / "pictures.npy", np.array(samples, np.float32))


if __name__ == "__main__":
    main()
