"""The factory for networks: short names, timm names, local weights and the user's own modules."""

import copy
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import timm
import torch
import torchvision
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from rootshift import defaults
from rootshift.data.preprocessing import FULL_16_BITS, Preprocessing
from rootshift.encoders.encoder import OWN_MODULE, Encoder, EncoderSpec
from rootshift.errors import RootshiftError

SHORT_NAMES = {
    "dinov2-small": "vit_small_patch14_dinov2.lvd142m",
    "dinov2-base": "vit_base_patch14_dinov2.lvd142m",
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.tv_in1k",
}
LENET, ALEXNET = "lenet", "alexnet"
SMALL_NETWORK = "rootshift-small"
_LENET_SIZE = 28
_HUB_FILE = "model.safetensors"


@dataclass(frozen=True)
class Backbone:
    """A network with its options. Where none are needed, the bare name or module will do.

    Example:
        >>> backbone = rootshift.Backbone("resnet18", size=64)
        >>> rootshift.features("catalogue", backbone=backbone)
    """

    network: str | nn.Module
    weights: str | Path | None = None  # A local file, in place of the hub's.
    size: int | None = None
    # Of pixels in 0..1. By default the network's own, or ImageNet's for a module.
    mean: tuple[float, float, float] | None = None
    std: tuple[float, float, float] | None = None


BackboneLike: TypeAlias = Backbone | str | nn.Module


def as_backbone(backbone: BackboneLike) -> Backbone:
    return backbone if isinstance(backbone, Backbone) else Backbone(backbone)


def short_name(architecture: str) -> str:
    return next(
        (short for short, name in SHORT_NAMES.items() if name == architecture), architecture
    )


def build_encoder(
    backbone: BackboneLike,
    *,
    size: int = defaults.SIZE,
    white_level: float = FULL_16_BITS,
    for_shapes: bool = False,
    seed: int = 0,
) -> Encoder:
    """An encoder with pretrained weights. `size` holds unless the backbone names its own."""
    backbone = as_backbone(backbone)
    size = backbone.size or (_LENET_SIZE if backbone.network == LENET else size)
    if isinstance(backbone.network, nn.Module):
        architecture, network = OWN_MODULE, copy.deepcopy(backbone.network).cpu().float()
    else:
        architecture = SHORT_NAMES.get(backbone.network, backbone.network)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            network = _pretrained(architecture, size, backbone.weights)
    config = getattr(network, "pretrained_cfg", {})
    spec = EncoderSpec(
        architecture,
        Preprocessing(size, white_level),
        mean=tuple(backbone.mean or config.get("mean", IMAGENET_DEFAULT_MEAN)),
        std=tuple(backbone.std or config.get("std", IMAGENET_DEFAULT_STD)),
        appends_maximum=for_shapes,
    )
    return Encoder(spec, network)


def untrained_network(architecture: str, size: int) -> nn.Module:
    """The architecture with random weights, ending in its last hidden features."""
    if architecture == LENET:
        return _lenet(size)
    if architecture == SMALL_NETWORK:
        return _small_network()
    if architecture == ALEXNET:
        return _without_classifier(torchvision.models.alexnet())
    return _timm_network(architecture, size)


def _pretrained(architecture: str, size: int, weights: str | Path | None) -> nn.Module:
    if weights is not None and not Path(weights).is_file():
        raise RootshiftError(f"{weights}: no such weights file")
    if architecture == LENET:
        network = _lenet(size)
        return _loading(weights, lambda: _with_weights(network, weights)) if weights else network
    if architecture == SMALL_NETWORK:
        return _small_network()
    if architecture == ALEXNET:
        return _without_classifier(_pretrained_alexnet(weights))
    source = _hub_weights(architecture) if weights is None else weights
    overlay = {"file": str(source), "custom_load": False}
    return _loading(
        source,
        lambda: _timm_network(architecture, size, pretrained=True, pretrained_cfg_overlay=overlay),
    )


def _lenet(size: int) -> nn.Module:
    """The retrieval paper's digit network, up to its bottleneck: twice 20 kernels of 5 x 5."""
    if size < 16:
        raise RootshiftError(f"lenet needs images of 16 px or more, not {size}")
    return nn.Sequential(
        *(nn.Conv2d(3, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
        *(nn.Conv2d(20, 20, 5), nn.MaxPool2d(2), nn.ReLU()),
        nn.Flatten(),
    )


def _small_network() -> nn.Module:
    """Six convolutions, for 32 px images. Strides in place of pooling keep it quick to train."""
    layers: list[nn.Module] = []
    inputs = 3
    for outputs in (32, 64, 128):
        for stride in (2, 1):
            kernel = 3 if layers else 5
            convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
            inputs = outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _pretrained_alexnet(weights: str | Path | None) -> Any:
    if weights is not None:
        return _loading(weights, lambda: _with_weights(torchvision.models.alexnet(), weights))
    return _fetching(ALEXNET, lambda: torchvision.models.alexnet(weights="DEFAULT", progress=False))


def _without_classifier(alexnet: Any) -> nn.Module:
    return nn.Sequential(*alexnet.features, alexnet.avgpool, nn.Flatten(), *alexnet.classifier[:-1])


def _with_weights(network: nn.Module, weights: str | Path) -> nn.Module:
    timm.models.load_checkpoint(network, str(weights), weights_only=True)
    return network


def _timm_network(architecture: str, size: int, **options: Any) -> nn.Module:
    if _timm_config(architecture).fixed_input_size:
        options["img_size"] = size
    return timm.create_model(architecture, num_classes=0, **options)


def _timm_config(architecture: str) -> Any:
    try:
        config = timm.get_pretrained_cfg(architecture) if timm.is_model(architecture) else None
    except RuntimeError:  # A known architecture with an unknown tag.
        config = None
    if config is None:
        names = ", ".join([*SHORT_NAMES, LENET, ALEXNET])
        raise RootshiftError(f"unknown backbone {architecture!r}: use {names} or a timm name")
    return config


def _hub_weights(architecture: str) -> str:
    """The path of the weights. Once they are on disk, the network is not touched again."""
    repository = _timm_config(architecture).hf_hub_id
    if not repository:
        raise RootshiftError(f"{architecture} has no published weights; give a weights file")
    cached = try_to_load_from_cache(repository, _HUB_FILE)
    if isinstance(cached, str):
        return cached
    # The hub logs each retry; the one message below says all that the user needs.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    return _fetching(architecture, lambda: hf_hub_download(repository, _HUB_FILE))


def _fetching(architecture: str, fetch: Callable[[], Any]) -> Any:
    try:
        return fetch()
    except Exception as error:  # The HTTP clients' errors share no base class.
        raise RootshiftError(
            f"cannot fetch the weights of {architecture} ({type(error).__name__}); check the "
            "connection, or give a local file with --weights or --domain-weights"
        ) from error


def _loading(file: object, load: Callable[[], Any]) -> Any:
    try:
        return load()
    except RootshiftError:
        raise
    except Exception as error:  # Each weight format fails in its own way.
        reason = " ".join(str(error).split())[:160]
        raise RootshiftError(
            f"{file}: does not hold weights for this backbone: {reason}"
        ) from error
