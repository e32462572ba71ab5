"""`predict` and `evaluate` with the user's classifier, against the network run by hand."""

import json
import os

import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

import rootshift
from rootshift.classifier.checkpoints import open_checkpoint
from rootshift.classifier.user_model import STATED
from tests.support import COLOURS, normalised, read_csv, run

MEAN, STD = "0.485,0.456,0.406", "0.229,0.224,0.225"
PREPARED = "--classifier-size", 32, "--classifier-mean", MEAN, "--classifier-std", STD


def named(checkpoint, architecture="test_resnet"):
    return "--classifier", checkpoint, "--architecture", architecture


@pytest.fixture
def classes(tmp_path):
    (tmp_path / "classes.txt").write_text("\n".join(COLOURS))
    return "--classes", tmp_path / "classes.txt"


def test_predictions_are_the_networks_own(checkpoint, target, classes, tmp_path):
    out = "--out", tmp_path / "p.csv"
    outcome = run("predict", target, *named(checkpoint), *PREPARED, *classes, *out)
    network = timm.create_model("test_resnet", num_classes=3).eval()
    network.load_state_dict(torch.load(checkpoint))
    confidences, indices = network(normalised(target)[0]).softmax(dim=1).max(dim=1)
    rows = read_csv(tmp_path / "p.csv")
    assert "by mine.pt" in outcome.stdout
    assert [row["label"] for row in rows] == [[*COLOURS][index] for index in indices]
    found = [float(row["confidence"]) for row in rows]
    assert found == pytest.approx(confidences.tolist(), abs=1e-3)


def test_preprocessing_is_found_on_the_source_and_never_guessed(
    checkpoint, source, target, classes, tmp_path
):
    found = run("evaluate", source, *named(checkpoint), "--side", "source", "--json").json
    assert found["notes"][0].endswith(" ".join(map(str, PREPARED)))
    assert found["headline"].startswith("Accuracy of mine.pt: 100.0%")
    run("evaluate", target, *named(checkpoint)).assert_refused("--classifier-size", "--side source")
    assert run("evaluate", "-", target, *named(checkpoint), *PREPARED, "--json").json["count"] == 36
    predict = "predict", target, "--out", tmp_path / "p.csv", *named(checkpoint)
    run(*predict, *classes).assert_refused("--classifier-mean")
    run(*predict, *PREPARED).assert_refused("--classes")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--architecture", "resnet18"), "does not hold weights for resnet18"),
        (("--architecture", "nonesuch"), "unknown architecture"),
        (("--architecture", "nonesuch:build"), "cannot be imported"),
        ((), "--architecture"),
        (("--architecture", "test_resnet", "--classifier-mean", 0.5), "both"),
        (
            ("--architecture", "test_resnet", "--classifier-mean", 127, "--classifier-std", 58),
            "255",
        ),
    ],
)
def test_a_wrong_description_is_refused(checkpoint, source, options, words):
    run("evaluate", source, "--classifier", checkpoint, *options).assert_refused(words)


def test_a_model_and_a_classifier_are_not_both_taken(checkpoint, source):
    run("evaluate", "model", source, *named(checkpoint)).assert_refused("or the items and")
    run("evaluate", source).assert_refused("or the items and")


def test_no_code_runs_from_a_file(source, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save(MakesAFolder(), tmp_path / "a.pt")
    run("evaluate", source, *named(tmp_path / "a.pt")).assert_refused("state_dict()")
    assert not (tmp_path / "made").exists()
    metadata = {STATED: json.dumps({"architecture": "torch.nn:Identity"})}
    safetensors.torch.save_file({"w": torch.ones(1)}, tmp_path / "b.safetensors", metadata)
    run("evaluate", source, "--classifier", tmp_path / "b.safetensors").assert_refused("--archi")


def test_the_users_own_function_builds_the_network(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "their_network.py").write_text(
        "from torch import nn\n"
        "def build():\n"
        "    return nn.Sequential(nn.Conv2d(3, 3, 1), nn.AdaptiveMaxPool2d(1), nn.Flatten())\n"
    )
    weight = (torch.eye(3).flip(0) - 1 / 3)[..., None, None]
    torch.save({"0.weight": weight, "0.bias": torch.zeros(3)}, "theirs.pt")
    options = *named("theirs.pt", "their_network:build"), *PREPARED, "--json"
    assert run("evaluate", source, *options).json["accuracy"] == 1


@pytest.mark.parametrize("prefix", ["", "module."])
def test_new_weights_keep_the_keys_and_types_that_came_in(tmp_path, prefix):
    theirs = torchvision.models.squeezenet1_1(num_classes=7).half()
    state = {prefix + name: tensor for name, tensor in theirs.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state, "best": torch.ones(1)}, tmp_path / "a.pt")
    opened = open_checkpoint(tmp_path / "a.pt", "squeezenet1_1", None)
    nn.init.ones_(opened.network.classifier[1].bias)
    new = opened.with_weights_of(opened.network)
    assert {k: (t.shape, t.dtype) for k, t in new.items()} == {
        k: (t.shape, t.dtype) for k, t in state.items()
    }
    assert [k for k in new if not torch.equal(new[k], state[k])] == [f"{prefix}classifier.1.bias"]


def test_a_function_that_answers_outside_its_classes_is_refused(target):
    mine = rootshift.Classifier(lambda pixels: ["mauve"] * len(pixels), classes=[*COLOURS])
    with pytest.raises(rootshift.RootshiftError, match="none of its classes"):
        rootshift.predict(mine, target)
