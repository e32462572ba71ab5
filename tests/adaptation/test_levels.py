import json

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from sklearn.kernel_ridge import KernelRidge
from torch import nn

import rootshift
from rootshift.adaptation.levels.patches import SCALES, LevelFeatures
from rootshift.adaptation.levels.svm import (
    Affine,
    adaptation_machine,
    adapted_pairs,
    linear_svm,
)
from rootshift.domainness.evidence import Scorer
from rootshift.encoders.backbones import build_encoder
from tests.support import CPU, tiny_backbone


@pytest.mark.parametrize("classes", [2, 3])
def test_the_svm_gives_each_class_a_margin_on_features_far_from_zero(classes):
    labels = torch.arange(90) % classes
    noise = torch.randn(90, 10, generator=torch.Generator().manual_seed(0))
    features = 3 * torch.eye(10)[labels] + 0.2 * noise + 50
    signs = 2 * torch.eye(classes)[labels] - 1
    assert (signs * linear_svm(features, labels)(features)).min() > 0.7


def test_the_adaptation_machine_is_kernel_ridge_toward_the_sources_margins():
    torch.manual_seed(0)
    classifier, target = Affine(torch.randn(12, 3), torch.randn(3)), torch.randn(9, 12) / 5 + 1
    margins, centred = classifier(target), target - target.mean(0)
    peer = KernelRidge(alpha=0.1).fit(centred, margins - margins.mean(0))
    expected = peer.predict(centred) + margins.mean(0).numpy()
    np.testing.assert_allclose(adaptation_machine(classifier, target)(target), expected, atol=1e-4)


def test_pairs_solved_together_are_those_solved_one_by_one():
    torch.manual_seed(0)
    classifiers = [Affine(torch.randn(12, 4), torch.randn(4)) for _ in range(3)]
    targets = [torch.randn(9, 12) for _ in range(2)]
    expected = [adaptation_machine(each, target) for each in classifiers for target in targets]
    torch.testing.assert_close(adapted_pairs(classifiers, targets), expected, atol=1e-3, rtol=1e-3)


class Brightness(Scorer):
    """A stand-in map: the brighter a place, the more it shows its domain."""

    def forward(self, features):
        return features[..., 9:12].float().mean(dim=-1) + 100


@pytest.mark.parametrize("patches", ["shared", "crops"])
@torch.no_grad()
def test_levels_match_a_loop_over_patches(patches):
    mean_colour = nn.Sequential(nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1))
    backbone = build_encoder(rootshift.Backbone(mean_colour, size=64, mean=(0,) * 3, std=(1,) * 3))
    levels = rootshift.Levels(patches=patches)
    extractor = LevelFeatures(levels, backbone, backbone, Brightness(12))
    ramp = torch.linspace(0, 255, 448)[None, :, None].expand(448, 448, 3)
    features = extractor(ramp[None, None].to(torch.uint8))[0, 3:].view(3, len(SCALES), 3)
    for scale, (side, corners) in enumerate(zip(SCALES, extractor.corners, strict=True)):
        means = sorted((x + side / 2) / 256 for _, x in corners.tolist())
        expected = [means[32], means[65], means[99]]
        np.testing.assert_allclose(features[:, scale, 0], expected, atol=0.01)


@pytest.fixture(scope="module")
def plain_resnet(tmp_path_factory):
    """Unlike `test_resnet`, it has no batch norm left once they are folded."""
    file = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    torch.manual_seed(0)
    safetensors.torch.save_file(timm.create_model("resnet18").state_dict(), file)
    return rootshift.Backbone("resnet18", file, size=32)


@torch.no_grad()
def test_the_fast_copy_pools_from_the_same_feature_map(plain_resnet):
    backbone = build_encoder(plain_resnet)
    extractor = LevelFeatures(rootshift.Levels(grouping="random"), backbone, backbone, None)
    pixels = torch.randint(256, (1, 1, 448, 448, 3), generator=torch.manual_seed(0))
    fast = extractor.for_inference(CPU)
    torch.testing.assert_close(fast(pixels), extractor(pixels), rtol=1e-3, atol=1e-3)


def test_a_resnet_of_format_1_keeps_its_smaller_feature_map(source, target, plain_resnet, tmp_path):
    options = {"backbone": plain_resnet, "domain_backbone": plain_resnet}
    options["levels"] = rootshift.Levels(pairs="dam")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rootshift.adaptation.levels.patches.shared_size_for", lambda _: 32)
        adapted = rootshift.adapt(source, target, tmp_path, method="levels", **options)
    description = json.loads((tmp_path / "model.json").read_text())
    del description["levels"]["shared_size"]
    for encoder in description["encoders"]:
        encoder["reading"] = encoder.pop("preprocessing") | {"white_level": 65535}
    (tmp_path / "model.json").write_text(json.dumps(description | {"format": 1}))
    assert rootshift.predict(tmp_path, target) == adapted.predictions


@pytest.mark.parametrize(
    "settings", [{"pairs": "dam", "whole": "finetuned"}, {"pairs": "plain", "maps": "occlusion"}]
)
def test_the_options_give_ordinary_saved_models(source, target, weights, tmp_path, settings):
    backbone = rootshift.Backbone("test_resnet", weights, size=32)
    options = {"backbone": backbone, "domain_backbone": backbone}
    levels = rootshift.Levels(**settings)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rootshift.adaptation.levels.fusion._FINETUNING_STEPS", 10)
        adapted = rootshift.adapt(
            source, target, tmp_path, method="levels", levels=levels, **options
        )
    assert rootshift.predict(tmp_path, target) == adapted.predictions
    assert rootshift.evaluate(tmp_path, target).accuracy > 0.8


def test_where_the_backbone_is_blind_the_source_only_model_is_kept(source):
    random = np.random.default_rng(0)
    noise = random.integers(0, 20, (40, 32, 32, 3), dtype=np.uint8)
    options = {"backbone": tiny_backbone(32), "domain_backbone": tiny_backbone(32)}
    kept, baseline = (
        rootshift.adapt(source, noise, method=m, **options) for m in ("levels", "none")
    )
    assert kept.reason.startswith("Kept the source-only model")
    assert kept.predictions.labels == baseline.predictions.labels
