import json
from unittest import mock

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import timm
import torch

import rootshift
from rootshift.encoders.encoder import weights_digest
from rootshift.learning import resumable
from rootshift.repairing import distillation
from rootshift.repairing.self_teaching import refined_labels
from tests.support import COLOURS, glyphs, normalised, read_csv, run, tiny_network, write_collection

pytestmark = pytest.mark.usefixtures("tiny_defaults")
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def reddened(image):
    return image.point(
        [*(min(v + 110, 255) for v in range(256)), *[v // 2 for v in range(256)] * 2]
    )


@pytest.fixture(scope="module")
def red(tmp_path_factory):
    """A target to learn from, and one that nothing trains on."""
    root = tmp_path_factory.mktemp("red")
    return [write_collection(root / str(seed), 20, seed, reddened) for seed in (3, 4)]


@pytest.fixture(scope="module")
def mine(checkpoint):
    return rootshift.Classifier(checkpoint, "test_resnet", 32, **IMAGENET, classes=[*COLOURS])


@pytest.fixture(scope="module")
def teacher(red, tmp_path_factory):
    """It has had the target's labels, so it is right."""
    folder = tmp_path_factory.mktemp("teacher") / "model"
    rootshift.adapt(red[0], red[0], folder, method="none")
    return folder


def accuracy(state, folder):
    network = timm.create_model("test_resnet", num_classes=3).eval()
    network.load_state_dict(state)
    images, labels = normalised(folder)
    return float((network(images).argmax(dim=1) == labels).float().mean())


def test_the_repaired_weights_take_the_originals_place(checkpoint, source, red, teacher, tmp_path):
    original, out = checkpoint.read_bytes(), tmp_path / "out"
    options = "--classifier", checkpoint, "--architecture", "test_resnet", "--steps", 60, "--json"
    summary = run("repair", source, red[0], "--out", out, "--teacher", teacher, *options).json
    weights = safetensors.torch.load_file(out / "weights.safetensors")
    assert checkpoint.read_bytes() == original
    assert accuracy(torch.load(checkpoint), red[1]) < 0.6
    assert min(accuracy(weights, folder) for folder in (source, red[1])) > 0.9
    assert summary == json.loads((out / "summary.json").read_text())
    assert summary["agreement"]["count"] == 12
    assert "mine.pt" in (out / "report.html").read_text()

    images, labels = normalised(red[1])
    (scores,) = onnxruntime.InferenceSession(out / "model.onnx").run(
        None, {"images": images.numpy()}
    )
    assert (scores.argmax(axis=1) == labels.numpy()).mean() == pytest.approx(
        accuracy(weights, red[1])
    )
    for file in ("weights.safetensors", "model.onnx"):  # Each says how it is to be used.
        found = run("evaluate", red[1], "--classifier", out / file, "--json").json
        assert found["accuracy"] == pytest.approx(accuracy(weights, red[1]))
    again = "--classifier", out / "weights.safetensors", "--out", out
    run("repair", source, red[0], *again).assert_refused("must stay")


class Flattening(torch.nn.Module):
    """As in many tutorials: `view`, a softmax at the end, and a layer that is never used."""

    def __init__(self):
        super().__init__()
        self.convolution, self.unused = torch.nn.Conv2d(3, 32, 4, 4), torch.nn.Linear(1, 1)
        self.linear = torch.nn.Linear(32 * 4 * 4, 3)

    def forward(self, images):
        return self.linear(self.convolution(images).relu().view(len(images), -1)).softmax(dim=1)


def test_by_default_adapt_teaches_any_module():
    source, target, unseen = (glyphs(9, seed, negative=seed > 0) for seed in range(3))
    torch.manual_seed(0)
    network = Flattening()
    optimiser = torch.optim.Adam(network.parameters(), 1e-2)
    images = torch.tensor(np.stack([image.resize((16, 16)) for image in source[0]])) / 255
    for _ in range(40):
        scores = network(images.permute(0, 3, 1, 2).contiguous())
        torch.nn.functional.nll_loss(scores.log(), torch.arange(27) % 3).backward()
        optimiser.step()
        optimiser.zero_grad()
    mine = rootshift.Classifier(network, size=16, mean=0, std=1, classes=source[1][:3])
    repaired = rootshift.repair(source, target[0], classifier=mine, steps=150, learning_rate=0.01)
    assert rootshift.evaluate(mine, unseen).accuracy < 0.5
    assert rootshift.evaluate(repaired.classifier, unseen).accuracy > 0.9


def test_without_the_source_it_learns_from_itself_and_says_so(mine, red):
    repaired = rootshift.repair(None, red[0], classifier=mine, steps=60)
    assert accuracy(repaired.weights, red[1]) > 0.9
    assert (repaired.trusted, repaired.estimate, repaired.source_accuracy) == (False, None, None)
    assert "cannot be told" in repaired.headline


def test_look_alikes_outvote_a_network_that_is_often_wrong():
    torch.manual_seed(0)
    truth = torch.arange(300) % 6
    features = 0.6 * torch.randn(6, 40)[truth] + 0.5 * torch.randn(300, 40)
    logits = torch.eye(6)[truth] + torch.randn(300, 6) + torch.tensor([2, 0, 0, 0, 0, 0])
    assert (logits.argmax(dim=1) == truth).float().mean() < 0.5
    assert (refined_labels(logits, features) == truth).float().mean() > 0.95


def test_a_given_teacher_is_the_one_that_is_learned(mine, source, red):
    files = sorted(red[0].glob("*/*.png"))
    renamed = [{"blue": "green", "green": "blue"}.get(f.parent.name, "red") for f in files]
    teacher = rootshift.adapt((files, renamed), red[0]).model
    repaired = rootshift.repair(source, red[0], classifier=mine, teacher=teacher, steps=80)
    answers = rootshift.predict(repaired.classifier, red[1]).labels
    assert np.mean(np.array(answers) == renamed) > 0.8


def test_a_teacher_that_cannot_be_trusted_asks_for_labels(tmp_path):
    images, labels = glyphs(8, seed=0)
    noise = np.random.default_rng(0).integers(256, size=(40, 64, 64, 3), dtype=np.uint8)
    network = torch.nn.Sequential(tiny_network(), torch.nn.Linear(16, 3))
    mine = rootshift.Classifier(network, size=32, **IMAGENET)
    with (
        mock.patch("rootshift.verbs.retraining.find_spec", return_value=None),
        mock.patch("rootshift.classifier.checking._LEAST_OVER_CHANCE", 0),
    ):
        repaired = rootshift.repair((images, labels), noise, tmp_path, classifier=mine, steps=2)
    assert "cannot be trusted" in repaired.headline
    assert "%" not in repaired.headline
    assert len(read_csv(tmp_path / "to_label.csv")) == 40


@pytest.mark.usefixtures("cache_folder")
def test_a_resumed_run_ends_as_an_unbroken_one(mine, source, red, teacher, monkeypatch, tmp_path):
    def repaired():
        result = rootshift.repair(source, red[0], classifier=mine, teacher=teacher, steps=25)
        return weights_digest(result.network), result.agreement

    whole, varied, calls = repaired(), distillation.augment, []

    def stop_once(*arguments, **options):
        calls.append(None)
        if len(calls) == 24:
            raise KeyboardInterrupt
        return varied(*arguments, **options)

    monkeypatch.setenv("ROOTSHIFT_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(resumable, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(distillation, "augment", stop_once)
    with pytest.raises(KeyboardInterrupt):
        repaired()
    assert repaired() == whole
    assert len(calls) == 24 + 4


def test_held_out_images_test_before_they_are_trained_on(mine, source, red, teacher, monkeypatch):
    augment = mock.Mock(wraps=distillation.augment)
    monkeypatch.setattr(distillation, "augment", augment)
    rootshift.repair(source, red[0], classifier=mine, teacher=teacher, steps=40, seed=5)
    seen = [call.args[0] for call in augment.call_args_list]
    early, late = (len(torch.cat(part).unique(dim=0)) for part in (seen[:32], seen))
    assert (early, late) == (42 + 48, 42 + 60)


def test_two_workers_share_the_training(mine, source, red, teacher):
    repaired = rootshift.repair(
        source, red[0], classifier=mine, teacher=teacher, steps=60, workers=2
    )
    assert repaired.workers == 2
    assert accuracy(repaired.weights, red[1]) > 0.9


def test_what_cannot_be_trained_is_refused(source, target, tmp_path):
    with pytest.raises(rootshift.RootshiftError, match="cannot be trained"):
        rootshift.repair(source, target, tmp_path / "out", classifier=lambda pixels: pixels)
    assert not any(tmp_path.iterdir())
