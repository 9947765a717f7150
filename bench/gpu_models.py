"""What the GPU benchmark runs, as PyTorch modules with seeded weights. Nothing is downloaded."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import nn

from bench.export import calibrate, export, randomise

Inputs = dict[str, Any]


class Function(nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs)


class EncoderLayer(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.head_width = width // heads
        self.projections = nn.ModuleList(nn.Linear(width, width) for _ in range(3))
        self.output = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width, eps=1e-12) for _ in range(2))

    def forward(self, x: Any, bias: Any) -> Any:
        shape = *x.shape[:2], -1, self.head_width
        heads = (project(x).view(shape).transpose(1, 2) for project in self.projections)
        attended = nn.functional.scaled_dot_product_attention(*heads, attn_mask=bias)
        x = self.norms[0](x + self.output(attended.transpose(1, 2).flatten(2)))
        return self.norms[1](x + self.feed_forward(x))


class MiniLM(nn.Module):  # type: ignore[misc]
    """BERT at the size of all-MiniLM-L6-v2.

    The one in `transformers` spends longer in Python, and some of its releases read the mask on the
    host, which a CUDA graph cannot capture.
    """

    def __init__(self, layers: int, width: int = 384, heads: int = 12) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(30522, width), nn.Embedding(512, width)
        self.segments = nn.Embedding(2, width)
        self.norm = nn.LayerNorm(width, eps=1e-12)
        self.layers = nn.ModuleList(EncoderLayer(width, heads) for _ in range(layers))

    def forward(self, tokens: Any, mask: Any, segments: Any) -> Any:
        x = self.words(tokens) + self.segments(segments) + self.places.weight[: tokens.shape[1]]
        x, bias = self.norm(x), (1 - mask[:, None, None].float()) * -1e30
        for layer in self.layers:
            x = layer(x, bias)
        return x


def minilm(batch: int, layers: int = 6, length: int = 128) -> tuple[Any, Inputs]:
    torch.manual_seed(0)
    module = MiniLM(layers)
    randomise(module)
    tokens = torch.randint(30522, (batch, length))
    return module.eval(), {
        "input_ids": tokens,
        "attention_mask": torch.ones_like(tokens),
        "token_type_ids": torch.zeros_like(tokens),
    }


def convolutional(name: str, batch: int, size: int = 224) -> tuple[Any, Inputs]:
    torch.manual_seed(0)
    module = torchvision.models.get_model(name)
    randomise(module)
    calibrate(module, size)
    return module.eval(), {"input": torch.randn(batch, 3, size, size)}


def network(name: str, batch: int) -> tuple[Any, Inputs]:
    return minilm(batch) if name == "minilm" else convolutional(name, batch)


def save(module: Any, inputs: Inputs, folder: Path) -> Path:
    """Exports the module for these inputs' shapes."""
    path = folder / "model.onnx"
    export(module, inputs, path, output_names=["output"])
    return path
