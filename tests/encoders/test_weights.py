"""Weights load whole or not at all, and a backbone does its job or is refused for it."""

import argparse
import json
import pathlib
from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub.errors import GatedRepoError
from torch import nn

import rootshift
from rootshift import Backbone, RootshiftError
from rootshift.data.preprocessing import Preprocessing
from rootshift.encoders import hub
from rootshift.encoders.backbones import build_encoder, untrained_network
from rootshift.encoders.encoder import Encoder, EncoderSpec


@pytest.fixture(scope="module")
def state(weights):
    return safetensors.torch.load_file(weights)


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def zeroed(state):
    return {name: torch.zeros_like(tensor) for name, tensor in state.items()}


def loaded(folder, checkpoint, architecture="test_resnet", size=32):
    torch.save(checkpoint, folder / "a.pt")
    return build_encoder(Backbone(architecture, folder / "a.pt", size)).network.state_dict()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda s: s,
        lambda s: {
            "model_state_dict": s,
            "best": np.float64(0.9),
            "args": argparse.Namespace(out=pathlib.Path()),
        },
        lambda s: {
            "state_dict": prefixed("model.backbone.", s) | {"model.head.bias": torch.ones(2)}
        },
        lambda s: prefixed("module._orig_mod.", s),
        lambda s: {"model": zeroed(s), "model_ema": prefixed("module.", s)},
        lambda s: {**s, "fc.weight": torch.ones(5, 96), "fc.bias": torch.ones(5)},
        lambda s: {name: tensor for name, tensor in s.items() if not name.startswith("fc.")},
    ],
)
def test_usual_wrappers_load(tmp_path, state, wrap):
    found = loaded(tmp_path, wrap(state))
    assert all(torch.equal(tensor, state[name]) for name, tensor in found.items())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: {"epoch": 3}, "it lacks"),
        (lambda s: timm.create_model("test_vit").state_dict(), "it lacks"),
        (lambda s: {k: t for k, t in s.items() if k != "bn1.running_var"}, "lacks 1 of"),
        (lambda s: {**s, "bn1.bias": torch.ones(1)}, "size mismatch"),
        (lambda s: {**s, "layer1.1.conv1.weight": s["layer1.0.conv1.weight"]}, "deeper network"),
        (lambda s: nn.Linear(1, 1), "could run code"),
    ],
)
def test_anything_that_leaves_a_tensor_unset_is_refused(tmp_path, state, change, message):
    with pytest.raises(RootshiftError, match=message):
        loaded(tmp_path, change(state))


def test_no_code_runs_from_a_weights_file(tmp_path):
    class Trap:
        def __reduce__(self):
            return pathlib.Path.touch, (tmp_path / "ran",)

    with pytest.raises(RootshiftError, match="could run code"):
        loaded(tmp_path, {"state_dict": Trap()})
    assert not (tmp_path / "ran").exists()


def test_a_transformers_positions_are_resized_and_lenet_is_checked_too(tmp_path):
    saved = timm.create_model("test_vit").state_dict()
    found = loaded(tmp_path, {"teacher": prefixed("backbone.", saved)}, "test_vit", size=64)
    assert torch.equal(found["cls_token"], saved["cls_token"])
    assert found["pos_embed"].shape[1] == 17
    with pytest.raises(RootshiftError, match="it lacks"):
        loaded(tmp_path, saved, "lenet")


def test_hub_names(tmp_path, weights, state, monkeypatch):
    config = {"architecture": "test_resnet", "pretrained_cfg": {"mean": [0.1, 0.2, 0.3]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    files = {"config.json": tmp_path / "config.json", "model.safetensors": weights}
    monkeypatch.setattr(hub, "hf_hub_download", lambda filename, **_: str(files[filename]))
    encoder = build_encoder("hf-hub:someone/network", size=32)
    assert (encoder.spec.architecture, encoder.spec.mean) == ("test_resnet", (0.1, 0.2, 0.3))
    assert "state_dict" not in encoder.network.pretrained_cfg
    assert torch.equal(encoder.network.bn1.weight, state["bn1.weight"])
    gated = GatedRepoError("401", response=mock.MagicMock())
    monkeypatch.setattr(hub, "hf_hub_download", mock.Mock(side_effect=gated))
    with pytest.raises(RootshiftError, match="gated repository; accept its terms"):
        build_encoder("hf-hub:someone/network")


SMALL = {"embed_dim": 24, "depth": 2, "num_heads": 2}


@pytest.mark.parametrize(
    ("name", "options", "side"),
    [
        (
            "swin_tiny_patch4_window7_224",
            {"embed_dim": 8, "depths": (1, 1), "num_heads": (1, 1)},
            8,
        ),
        ("eva02_tiny_patch14_224", SMALL, 4),
        ("vit_small_patch16_dinov3", SMALL, 4),
        ("deit_tiny_distilled_patch16_224", SMALL, 4),
    ],
)
def test_other_transformers_give_their_grids(name, options, side):
    size = 56 if "14" in name else 64
    network = timm.create_model(name, num_classes=0, img_size=size, **options)
    encoder = Encoder(EncoderSpec(name, Preprocessing(size), (0.5,) * 3, (0.5,) * 3), network)
    images = torch.rand(2, 3, size, size)
    grids, pooled = encoder.activations(images)
    expected = network.forward_intermediates(images, output_fmt="NCHW", intermediates_only=True)
    assert grids[-1].shape == expected[-1].shape and grids[-1].shape[2:] == (side, side)
    assert torch.allclose(pooled.flatten(1), network(images), atol=1e-5)


def test_a_stage_that_is_too_coarse_runs_only_once():
    spec = EncoderSpec("resnet10t", Preprocessing(64), (0.5,) * 3, (0.5,) * 3)
    encoder, runs = Encoder(spec, timm.create_model("resnet10t", num_classes=0)), []
    encoder.network.layer4[0].register_forward_hook(lambda *_: runs.append(1))
    images = torch.rand(1, 3, 64, 64)
    first, second = (encoder.activations(images, coarsest=4)[0] for _ in range(2))
    assert len(runs) == 1 and [grid.shape[-1] for grid in second] == [32, 16, 8, 4]
    assert all(map(torch.equal, first, second, strict=True))
    assert encoder.activations(images)[0][-1].shape[-1] == 2


def test_a_backbone_is_refused_for_a_job_that_it_cannot_do(source, target, tmp_path):
    flat = Backbone(nn.Sequential(nn.Flatten(), nn.LazyLinear(4)), size=16)
    flat.network(torch.zeros(1, 3, 16, 16))
    with pytest.raises(RootshiftError, match="needs a backbone's feature maps"):
        rootshift.explain(source, target, quick=True, domain_backbone=flat)
    name = "deit_tiny_distilled_patch16_224"
    torch.save(untrained_network(name, 16).state_dict(), tmp_path / "a.pt")
    options = {"backbone": Backbone(name, tmp_path / "a.pt", 16), "method": "finetune"}
    with pytest.raises(RootshiftError, match="give --train all"):
        rootshift.adapt(source, target, training=rootshift.Training(train="last"), **options)
