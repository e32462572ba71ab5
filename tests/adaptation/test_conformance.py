"""What every method must do."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import rootshift
from tests.support import COLOURS, read_csv, run, write_collection

OPTIONS = {
    "none": (),
    "refine": (),
    "network": ("--steps", 100, "--batch-size", 8),
    "finetune": ("--steps", 8),
    "levels": (),
}


@pytest.fixture(scope="module", params=OPTIONS)
def method(request):
    return request.param


@pytest.fixture(scope="module")
def adapt(method, source, tiny, weights, tmp_path_factory):
    def adapt(target, *changes):
        folder = tmp_path_factory.mktemp(method) / "model"
        domain = "--domain-backbone", "test_resnet", "--domain-weights", weights
        own = () if "--method" in changes else ("--method", method, *OPTIONS[method])
        options = *own, *tiny, *domain, *changes, "--json"
        return folder, run("adapt", source, target, "--out", folder, *options).json

    return adapt


@pytest.fixture(scope="module")
def adapted(adapt, target):
    return adapt(target)


def test_it_learns_and_its_summary_has_the_promised_fields(adapted, target):
    folder, summary = adapted
    assert run("evaluate", folder, target, "--json").json["accuracy"] > 0.8
    for estimate in (summary["estimate"]["before"], summary["estimate"]["after"]):
        assert 0 <= estimate["low"] <= estimate["accuracy"] <= estimate["high"] <= 1
    assert sum(outlook["target_share"] for outlook in summary["classes"]) == pytest.approx(1)
    assert {file.suffix for file in folder.glob("[!.]*")} == {
        ".json",
        ".safetensors",
        ".csv",
        ".html",
    }


def test_it_beats_its_own_source_only_baseline_on_a_planted_shift(method, adapt, tmp_path):
    """The target has a stripe in one class's colour. A trained head takes a wider one to fool."""
    if method == "none":
        pytest.skip("it is the baseline")
    width, baseline = 12, ("--method", "none")
    if method == "network":
        width, baseline = 22, ("--adversary", "none", "--nuclear", 0, "--target-center", 0)

    def striped(image):
        image.paste(COLOURS["red"], (image.width - width, 0, *image.size))
        return image

    target = write_collection(tmp_path / "striped", 12, seed=2, change=striped)
    before, after = (
        run("evaluate", adapt(target, *changes)[0], target, "--json").json["accuracy"]
        for changes in (baseline, ())
    )
    assert after > max(before + 0.1, 0.9)


def test_a_moved_model_gives_its_predictions_again(adapted, target, tmp_path):
    moved = shutil.copytree(adapted[0], tmp_path / "moved")
    assert run("predict", moved, target, "--out", tmp_path / "again.csv").code == 0
    assert (tmp_path / "again.csv").read_bytes() == (moved / "predictions.csv").read_bytes()


@pytest.mark.usefixtures("cache_folder")
def test_an_answer_does_not_depend_on_the_batch(adapted, target):
    model = rootshift.load_model(adapted[0])
    for row in read_csv(adapted[0] / "predictions.csv")[::12]:
        (alone,) = rootshift.predict(model, Image.open(target / row["path"])).predictions
        assert alone.label == row["label"]
        assert alone.confidence == pytest.approx(float(row["confidence"]), abs=0.02)


def test_the_targets_folders_and_names_change_nothing(adapt, adapted, target, tmp_path):
    rows = read_csv(adapted[0] / "predictions.csv")
    for number, row in enumerate(rows):
        shutil.copy(target / row["path"], tmp_path / f"{99 - number}.png")
    flat = read_csv(adapt(tmp_path)[0] / "predictions.csv")[::-1]
    assert [(r["label"], r["confidence"]) for r in flat] == [
        (r["label"], r["confidence"]) for r in rows
    ]


@pytest.fixture(scope="module")
def taught(adapt, adapted, target, tmp_path_factory):
    """The user calls red by another name."""
    paths = [row["path"] for row in read_csv(adapted[0] / "to_label.csv")[:18]]
    rows = (f"{path},{path.split('/')[0].replace('red', 'amber')}\n" for path in paths)
    (file := tmp_path_factory.mktemp("labels") / "a.csv").write_text("path,label\n" + "".join(rows))
    return adapt(target, "--target-labels", file)


def test_it_learns_from_labels(method, taught, source, target, tmp_path):
    folder, summary = taught
    assert (summary["method"], summary["labels_learned"]) == (method, 18)
    found = rootshift.predict(folder, target, tmp_path / "again.csv").predictions
    assert np.mean([p.label == p.path.split("/")[0].replace("red", "amber") for p in found]) > 0.8
    assert (tmp_path / "again.csv").read_bytes() == (folder / "predictions.csv").read_bytes()
    assert rootshift.evaluate(folder, target, gallery=source).map > 0.7


def test_the_onnx_file_agrees(method, adapted, taught, target, tmp_path):
    adapted = taught if method == "none" else adapted  # Its head is tested under `refine`.
    outcome = run("export", adapted[0], "--onnx", tmp_path / "model.onnx", "--json")
    if method == "levels":
        outcome.assert_refused("cannot be exported")
        return
    assert "48 x 48" in outcome.json["preprocessing"]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    rows = read_csv(adapted[0] / "predictions.csv")
    pixels = np.stack([Image.open(target / row["path"]).resize((48, 48)) for row in rows])
    for count in (1, len(rows)):
        probabilities, embedding, _ = session.run(None, {"pixels": pixels[:count]})
        assert [classes[c] for c in probabilities.argmax(1)] == [r["label"] for r in rows[:count]]
        assert len(embedding) == count
