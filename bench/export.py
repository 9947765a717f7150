"""How each model's ONNX file is made. A recipe writes the file at the path that it is given."""

import shutil
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import torchvision

OPSET = 17


def export(module: Any, inputs: dict[str, Any], path: Path, **options: Any) -> None:
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the tracer remarks on every branch that it fixes
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            opset_version=OPSET,
            dynamo=False,
            **options,
        )


def randomise(module: Any) -> None:
    """Gives every layer a visible effect on the output.

    Fresh layers have zero biases, unit scales, and in some networks residual branches scaled to
    nothing. All of those would hide a compiler's mistakes.
    """
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            if name.endswith("bias"):
                parameter.normal_(0, 0.1)
            elif parameter.squeeze().dim() <= 1:
                parameter.uniform_(0.5, 1.0)
            else:
                gain = 2 if parameter.dim() == 4 else 1  # the Relu after a convolution drops half
                parameter.normal_(0, (gain / parameter[0].numel()) ** 0.5)


def calibrate(module: Any, size: int) -> None:
    """Measures the batch-norm statistics, so that activations stay near unit scale at any depth."""
    module.eval()
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train()
            layer.momentum = 1.0
    with torch.no_grad():
        module(torch.randn(8, 3, size, size))


def resnet50(path: Path) -> None:
    import timm

    module = timm.create_model("resnet50.a1_in1k", pretrained=True)
    export(module, {"input": torch.zeros(1, 3, 224, 224)}, path, output_names=["logits"])


def minilm(path: Path) -> None:
    shutil.copyfile(
        huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path
    )


def convolutional(
    build: Callable[[], Any], path: Path, size: int = 64, batched: bool = True, fold: bool = True
) -> None:
    """A CNN with seeded weights. Without `fold`, the file keeps its BatchNormalization nodes."""
    torch.manual_seed(0)
    module = build()
    randomise(module)
    calibrate(module, size)
    export(
        module,
        {"input": torch.zeros(1, 3, size, size)},
        path,
        output_names=["logits"],
        dynamic_axes={"input": {0: "batch"}} if batched else None,
        do_constant_folding=fold,
    )


class Encoder(torch.nn.Module):  # type: ignore[misc]
    """Takes a Hugging Face model's inputs by position, and returns its last hidden state."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, *inputs: Any) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True))).last_hidden_state


def transformer(kind: str, path: Path, attention: str = "eager", **settings: int) -> None:
    """A two-layer encoder with seeded weights, of text, or of images where `kind` is "vit"."""
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, hidden_size=96, num_attention_heads=4, num_hidden_layers=2, **settings
    )
    model = transformers.AutoModel.from_config(config, attn_implementation=attention)
    randomise(model)
    if kind == "vit":
        inputs = {"pixel_values": torch.zeros(2, 3, config.image_size, config.image_size)}
        axes = {0: "batch"}
    else:
        # The mask has a zero in it, or the trace would take a shortcut that ignores masks.
        mask = torch.tensor([[1] * 7, [1] * 6 + [0]])
        inputs = {"input_ids": torch.full((2, 7), 5), "attention_mask": mask}
        if kind in ("bert", "albert"):
            inputs["token_type_ids"] = torch.zeros_like(mask)
        axes = {0: "batch", 1: "sequence"}
    export(
        Encoder(model, list(inputs)),
        inputs,
        path,
        output_names=["last_hidden_state"],
        dynamic_axes=dict.fromkeys(inputs, axes),
    )


def small_resnext() -> Any:
    resnet = torchvision.models.resnet
    return resnet.ResNet(resnet.Bottleneck, [1, 1, 1, 1], groups=32, width_per_group=4)


def small_convnext() -> Any:
    block = torchvision.models.convnext.CNBlockConfig
    return torchvision.models.ConvNeXt([block(48, 96, 2), block(96, 192, 2), block(192, None, 1)])


def small_densenet() -> Any:
    return torchvision.models.DenseNet(growth_rate=12, block_config=(3, 4, 3), num_init_features=24)


def googlenet() -> Any:
    return torchvision.models.GoogLeNet(aux_logits=False, transform_input=True, init_weights=False)


text_encoder = partial(transformer, vocab_size=1000, intermediate_size=200)

RECIPES: dict[str, Callable[[Path], None]] = {
    "resnet50": resnet50,
    "mobilenet_v2": partial(
        convolutional, torchvision.models.mobilenet_v2, size=224, batched=False
    ),
    "minilm": minilm,
    "resnet18": partial(convolutional, torchvision.models.resnet18, fold=False),
    "resnext": partial(convolutional, small_resnext),
    "mobilenet_v3": partial(convolutional, torchvision.models.mobilenet_v3_small, size=96),
    "efficientnet": partial(convolutional, torchvision.models.efficientnet_b0, size=96),
    "convnext": partial(convolutional, small_convnext),
    "densenet": partial(convolutional, small_densenet),
    "squeezenet": partial(convolutional, torchvision.models.squeezenet1_1, size=77),
    "shufflenet": partial(convolutional, torchvision.models.shufflenet_v2_x0_5),
    "googlenet": partial(convolutional, googlenet, batched=False),
    "bert": partial(text_encoder, "bert", attention="sdpa"),
    "distilbert": partial(transformer, "distilbert", vocab_size=1000, hidden_dim=200),
    "roberta": partial(text_encoder, "roberta"),
    "albert": partial(text_encoder, "albert", embedding_size=32),
    "mpnet": partial(text_encoder, "mpnet"),
    "vit": partial(
        transformer, "vit", attention="sdpa", image_size=48, patch_size=8, intermediate_size=200
    ),
}
