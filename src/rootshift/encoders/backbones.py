"""The factory for networks: short names, timm names, local weights and the user's own modules."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from rootshift import defaults
from rootshift.data.preprocessing import Preprocessing
from rootshift.encoders.dinov2 import DINOV2_SMALL, PATCH, Dinov2
from rootshift.encoders.encoder import OWN_MODULE, Encoder, EncoderSpec
from rootshift.encoders.hub import HUB_PREFIXES, WEIGHTS_FILE, fetching, hub_config, hub_file
from rootshift.encoders.weights import State, read_tensors, with_weights
from rootshift.errors import RootshiftError
from rootshift.isolation import seeded

SHORT_NAMES = {
    "dinov2-small": DINOV2_SMALL,
    "dinov2-base": "vit_base_patch14_dinov2.lvd142m",
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.tv_in1k",
}
LENET, ALEXNET = "lenet", "alexnet"
SMALL_NETWORK = "rootshift-small"
_LENET_SIZE = 28
_ALEXNET_CLASSIFIER = "classifier.6."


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


type BackboneLike = Backbone | str | nn.Module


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
    for_shapes: bool = False,
    seed: int = 0,
) -> Encoder:
    """An encoder with pretrained weights. `size` holds unless the backbone names its own."""
    backbone = as_backbone(backbone)
    size = backbone.size or (_LENET_SIZE if backbone.network == LENET else size)
    published: dict[str, Any] = {}
    if isinstance(backbone.network, nn.Module):
        if backbone.weights:
            raise RootshiftError("weights are for a named backbone; load your module's yourself")
        architecture, network = OWN_MODULE, copy.deepcopy(backbone.network).cpu().float()
    else:
        architecture = SHORT_NAMES.get(backbone.network, backbone.network)
        weights = backbone.weights
        if architecture.startswith(HUB_PREFIXES):
            repository = architecture.partition(":")[2]
            architecture, published = hub_config(repository)
            tagged = f"{architecture}.{published.get('tag')}"
            architecture = tagged if _timm().is_model_pretrained(tagged) else architecture
            weights = weights or hub_file(repository, WEIGHTS_FILE)
        with seeded(seed):
            network = _pretrained(architecture, size, weights)
    config = {**getattr(network, "pretrained_cfg", {}), **published}
    spec = EncoderSpec(
        architecture,
        Preprocessing(size),
        mean=tuple(backbone.mean or config.get("mean", defaults.IMAGENET_MEAN)),
        std=tuple(backbone.std or config.get("std", defaults.IMAGENET_STD)),
        appends_maximum=for_shapes,
    )
    return Encoder(spec, network)


def untrained_network(architecture: str, size: int) -> nn.Module:
    """The architecture without its weights, ending in its last hidden features."""
    if architecture == DINOV2_SMALL:
        return Dinov2(size)
    if architecture == LENET:
        return _lenet(size)
    if architecture == SMALL_NETWORK:
        return _small_network()
    if architecture == ALEXNET:
        return _without_classifier(_alexnet())
    return _timm_network(architecture, size)


def _pretrained(architecture: str, size: int, weights: str | Path | None) -> nn.Module:
    if weights is not None and architecture == ALEXNET:
        build = partial(_filled, _alexnet)
        return _without_classifier(with_weights(weights, build, unused=(_ALEXNET_CLASSIFIER,)))
    if architecture == ALEXNET:
        fetch = partial(_alexnet, weights="DEFAULT", progress=False)
        return _without_classifier(fetching(ALEXNET, fetch))
    if architecture in (LENET, SMALL_NETWORK):
        make = partial(untrained_network, architecture, size)
        return with_weights(weights, partial(_filled, make)) if weights else make()
    if weights is not None:
        return with_weights(weights, partial(_timm_network, architecture, size))
    if architecture == DINOV2_SMALL:
        if size < PATCH:
            raise RootshiftError(f"the backbone cannot take {size} px images")
        network = Dinov2(size)
        network.load_published(read_tensors(hub_file(f"timm/{architecture}", WEIGHTS_FILE)))
        return network
    # The architecture's own weights need no check, which would take a second network.
    return _timm_network(architecture, size, read_tensors(_hub_weights(architecture)))


def _filled(make: Callable[[], nn.Module], state: State | None) -> nn.Module:
    network = make()
    network.load_state_dict(state or {}, strict=False)
    return network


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


def _timm() -> Any:
    import timm  # Slow to import, as is torchvision. The default backbone needs neither.

    return timm


def _alexnet(**options: Any) -> nn.Module:
    import torchvision

    return torchvision.models.alexnet(**options)


def _without_classifier(alexnet: Any) -> nn.Module:
    return nn.Sequential(*alexnet.features, alexnet.avgpool, nn.Flatten(), *alexnet.classifier[:-1])


def _timm_network(architecture: str, size: int, state: State | None = None) -> nn.Module:
    """timm converts a `state` from its first publisher's names, and to this input size."""
    options: dict[str, Any] = {}
    if _timm_config(architecture).fixed_input_size:
        options["img_size"] = size
    if state:
        overlay = {"state_dict": state, "custom_load": False}
        options |= {"pretrained": True, "pretrained_cfg_overlay": overlay}
    network: Any = _timm().create_model(architecture, num_classes=0, **options)
    network.pretrained_cfg.pop("state_dict", None)  # Or every copy would carry the weights twice.
    return network


def _timm_config(architecture: str) -> Any:
    timm = _timm()
    try:
        config = timm.get_pretrained_cfg(architecture) if timm.is_model(architecture) else None
    except RuntimeError:  # A known architecture with an unknown tag.
        config = None
    if config is None:
        names = ", ".join([*SHORT_NAMES, LENET, ALEXNET])
        raise RootshiftError(f"unknown backbone {architecture!r}: use {names} or a timm name")
    return config


def _hub_weights(architecture: str) -> str:
    repository = _timm_config(architecture).hf_hub_id
    if not repository:
        raise RootshiftError(f"{architecture} has no published weights; give a weights file")
    return hub_file(repository, WEIGHTS_FILE)
