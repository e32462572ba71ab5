"""A model as one ONNX file, from resized pixels to probabilities and the search embedding."""

import contextlib
import io
import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rootshift.adaptation.levels.patches import LevelFeatures
from rootshift.adaptation.models.model import Model
from rootshift.aliases import Side
from rootshift.data.items import NO_SCALE
from rootshift.errors import RootshiftError, import_extra
from rootshift.isolation import quiet
from rootshift.outputs import staged_file
from rootshift.results import Result

_PRODUCER = "rootshift"
_OUTPUTS = ("probabilities", "embedding", "unfamiliar")


@dataclass(frozen=True)
class Export(Result):
    file: str
    input: str
    outputs: tuple[str, ...]
    preprocessing: str
    classes: tuple[str, ...]

    @property
    def headline(self) -> str:
        return f"Wrote {self.file}. {self.preprocessing}"

    def rows(self) -> list[dict[str, Any]]:
        return [{"column": column, "class": name} for column, name in enumerate(self.classes)]


class _Whole(nn.Module):
    def __init__(self, model: Model, side: Side, *, has_views: bool) -> None:
        super().__init__()
        self.extractor, self.head, self.side = model.extractor, model.head, side
        self.has_views = has_views

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        if self.extractor:
            inputs = self.extractor(inputs if self.has_views else inputs[:, None])
        return tuple(self.head(inputs, self.side))


def export_onnx(model: Model, file: Path, *, side: Side, views: int) -> Export:
    if isinstance(model.extractor, LevelFeatures):
        raise RootshiftError("a levels model cannot be exported; every other method can")
    name, example, preprocessing = _input(model, side, views)
    metadata = {"classes": json.dumps(model.classes), "preprocessing": preprocessing, "side": side}
    with staged_file(file, signature=_PRODUCER.encode()) as staged:
        whole = _Whole(model, side, has_views=views > 1).eval()
        staged.write_bytes(traced(whole, example, [name], _OUTPUTS, metadata))
    return Export(str(file), name, _OUTPUTS, preprocessing, model.classes)


def _input(model: Model, side: Side, views: int) -> tuple[str, Tensor, str]:
    if model.extractor is None:
        width = model.feature_width
        return "features", torch.zeros(2, width), f"Give float32 features, [batch, {width}]."
    size = model.extractor.preprocessing.size
    shape = [views, size, size, 3] if views > 1 else [size, size, 3]
    preprocessing = (
        f"Turn each image upright, flatten it on white, and resize the whole of it to {size} x "
        f"{size} with Pillow's bicubic filter. Give uint8 RGB, [batch, {str(shape)[1:]}; "
        "the graph normalises it."
    )
    scale = model.scales.get(side, NO_SCALE)
    if scale.bands:
        preprocessing += f" Of many bands, take {list(scale.bands)}, counted from 1."
    if scale.window:
        black, white = scale.window.black, scale.window.white
        preprocessing += f" In images of more than 8 bits, map {black:g} to 0 and {white:g} to 255."
    return "pixels", torch.zeros(2, *shape, dtype=torch.uint8), preprocessing


def traced(
    module: nn.Module,
    example: Tensor,
    inputs: Sequence[str],
    outputs: Sequence[str],
    metadata: dict[str, str],
) -> bytes:
    """The module as an ONNX file, for batches of any size."""
    onnx = import_extra("onnx", extra="onnx", purpose="export")
    import_extra("onnxscript", extra="onnx", purpose="export")
    with (
        quiet("torch.onnx"),
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        try:
            program: Any = torch.onnx.export(
                module,
                (example,),
                input_names=inputs,
                output_names=outputs,
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).splitlines()[0]
            raise RootshiftError(f"this network cannot be exported to ONNX: {cause}") from error
    graph = program.model_proto
    graph.producer_name = _PRODUCER
    for node in graph.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this machine.
    onnx.helper.set_model_props(graph, metadata)
    return graph.SerializeToString()
