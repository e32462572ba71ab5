"""The default method, on a shift that blinds its backbone: dark strokes become pale ones."""

import json

import numpy as np
import onnxruntime
import pytest
import torch

import rootshift
from rootshift.adaptation.experts import ensemble, small_network
from rootshift.adaptation.refine.expert import Expert, weigh_experts
from rootshift.adaptation.refine.refinement import refine_jointly
from rootshift.adaptation.refine.source_fit import fit_source
from rootshift.adaptation.training.distortion import distort
from tests.adaptation.blobs import Blobs, accuracy
from tests.support import glyphs, run, scene

pytestmark = pytest.mark.usefixtures("tiny_defaults")


@pytest.fixture(scope="module")
def sides():
    return glyphs(20, seed=0), glyphs(20, seed=1, negative=True)


@pytest.fixture(scope="module")
def adapted(tiny_defaults, sides, tmp_path_factory):
    folder = tmp_path_factory.mktemp("experts")
    return folder, rootshift.adapt(*sides, folder)


def test_other_experts_mend_what_the_backbone_alone_cannot(sides, adapted):
    folder, result = adapted
    fresh = glyphs(20, seed=2, negative=True)
    alone = rootshift.adapt(*sides, backbone="dinov2-small")
    assert not alone.experts
    assert rootshift.evaluate(alone.model, fresh).accuracy < 0.8
    assert rootshift.evaluate(folder, fresh).accuracy > 0.95
    assert sum(result.experts.values()) == pytest.approx(1)
    assert all(ensemble.TITLES[name] in result.reason for name in result.experts)


def test_an_expert_without_weight_is_not_saved(adapted):
    folder, result = adapted
    assert "backbone" not in result.experts
    saved = json.loads((folder / "model.json").read_text())["parts"]["names"]
    assert set(saved) == {*result.experts, "textures"}  # That one then judges familiarity.


@pytest.mark.usefixtures("cache_folder")
def test_the_saved_model_predicts_searches_and_flags(sides, adapted, tmp_path):
    (folder, result), (images, labels) = adapted, sides[1]
    assert rootshift.predict(folder, images).labels == result.predictions.labels
    rootshift.index(sides[0], tmp_path / "index", model=folder)
    found = rootshift.search(tmp_path / "index", images[:9], k=1)
    assert [row["label"] for row in found.rows()] == labels[:9]
    strangers = [scene(np.random.default_rng(seed)) for seed in range(10)]
    assert all(p.unfamiliar for p in rootshift.predict(folder, strangers).predictions)


def test_the_onnx_file_agrees_with_every_expert_in_it(sides, tmp_path, monkeypatch):
    monkeypatch.setattr("rootshift.adaptation.refine.expert._TEMPERATURE", 100)
    result = rootshift.adapt(*sides, tmp_path / "model")
    assert set(result.experts) == set(ensemble.TITLES)
    rootshift.export(tmp_path / "model", tmp_path / "model.onnx")
    pixels = np.stack([image.resize((224, 224)) for image in sides[1][0][:7]])
    found = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"pixels": pixels})[0]
    expected = result.predictions.predictions[:7]
    assert [result.model.classes[c] for c in found.argmax(1)] == [p.label for p in expected]
    assert found.max(1) == pytest.approx([p.confidence for p in expected], abs=0.03)


def test_the_small_network_is_trained_once_for_a_source(sides, adapted, monkeypatch):
    monkeypatch.setattr(small_network, "_train", None)
    assert rootshift.adapt(*sides).predictions == adapted[1].predictions


def test_nothing_else_runs_where_the_backbone_suffices(source, monkeypatch):
    monkeypatch.setattr(ensemble, "build_descriptor", None)
    assert rootshift.adapt(source, source).experts == {"backbone": 1}


@pytest.mark.parametrize("option", ["--backbone", "--weights", "--size"])
def test_any_option_of_the_backbone_means_that_one_alone(option, source, target, weights, tmp_path):
    value = {"--backbone": "dinov2-small", "--weights": weights, "--size": 64}[option]
    assert not run("adapt", source, target, "--out", tmp_path, option, value, "--json").json[
        "experts"
    ]


@pytest.mark.parametrize("blind", [0, 1])
def test_an_expert_whose_classes_do_not_carry_over_gets_no_weight(blind):
    views = [Blobs(distance=6.0, seed=seed) for seed in (0, 1)]
    fits = [fit_source(*view.draw(40), groups=None, seed=0) for view in views]
    targets, (truth, _) = zip(*(view.draw(40, shifted=True) for view in views), strict=True)
    targets = [views[0].noise(240, 48) + 3 if at == blind else x for at, x in enumerate(targets)]
    assert weigh_experts(list(map(Expert.on_target, fits, targets, strict=True)))[blind] == 0
    result = refine_jointly(fits, targets, seed=0)
    assert result.inputs == [1 - blind]
    assert accuracy(result.head, targets[1 - blind], truth) > 0.97


def test_experts_that_err_apart_beat_each_one():
    views = [Blobs(distance=3.0, seed=seed) for seed in (0, 1)]
    fits = [fit_source(*view.draw(80), groups=None, seed=0) for view in views]
    targets, (truth, _) = zip(*(view.draw(80, shifted=True) for view in views), strict=True)
    alone = [
        accuracy(refine_jointly([fit], [target], seed=0).head, target, truth)
        for fit, target in zip(fits, targets, strict=True)
    ]
    together = refine_jointly(fits, targets, seed=0).head
    assert accuracy(together, torch.cat(targets, dim=1), truth) > max(alone) + 0.03


def test_distortion_is_finite_on_blank_images_and_inverts_half():
    torch.manual_seed(0)
    images = torch.zeros(400, 3, 32, 32)
    assert distort(images).isfinite().all()
    images[..., 10:22, 10:22] = 255
    assert (distort(images)[..., 16, 16] > 0).float().mean() == pytest.approx(0.5, abs=0.1)
