import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import stats
from torch import nn

import rootshift
from rootshift import Features, RootshiftError
from tests.support import read_csv, run, tiny_backbone, tiny_network


def blobs(count, seed, width=6):
    labels = np.arange(count) % 3
    return 4 * np.eye(width)[labels] + np.random.default_rng(seed).normal(
        size=(count, width)
    ), labels


def test_a_filled_in_sample_gives_a_measured_accuracy_and_is_kept(source, target, tiny, tmp_path):
    command = "adapt", source, target, "--out", tmp_path, *tiny, "--json"
    assert run(*command).json["measured"] is None
    sample = tmp_path / "to_label.csv"
    run(*command, "--target-labels", sample).assert_refused("has no labels yet")

    predicted = {row["path"]: row["label"] for row in read_csv(tmp_path / "predictions.csv")}
    rows = read_csv(sample)
    assert all((row["label"], row["suggestion"]) == ("", predicted[row["path"]]) for row in rows)
    labels = [row["suggestion"].upper() for row in rows[:18]] + ["other"] * 6 + [""] * 12
    lines = (f"{row['path']};{label}\r\n" for row, label in zip(rows, labels, strict=True))
    sample.write_bytes(filled := ("path;label\r\n" + "".join(lines)).encode("utf-8-sig"))
    measured = run(*command, "--target-labels", sample).json["measured"]["without_labels"]
    low, high = stats.binomtest(6, 8).proportion_ci(method="wilson")
    assert measured == pytest.approx({"accuracy": 0.75, "low": low, "high": high, "count": 8})
    assert sample.read_bytes() == filled


def test_bad_sources_are_refused(source, target, tiny, tmp_path):
    out = "--out", tmp_path / "model", *tiny
    run("adapt", source / "red", target, *out).assert_refused("needs labels", "folder of its own")
    shutil.copytree(source / "red", tmp_path / "one" / "images")
    run("adapt", tmp_path / "one", target, *out).assert_refused("single class")
    run("adapt", source, target, *out, "--steps", 5).assert_refused("not for refine")
    run("adapt", source, target, *out[:2], "--backbone", "lenet").assert_refused("not pretrained")
    assert not (tmp_path / "model").exists()


def test_feature_arrays(tmp_path, target):
    source, (values, labels) = Features(*blobs(60, seed=0)), blobs(90, seed=1)
    adapted = rootshift.adapt(source, values, tmp_path)
    assert rootshift.predict(tmp_path, values) == adapted.predictions
    assert rootshift.evaluate(tmp_path, (values, labels)).accuracy > 0.95
    for items, message in ((values[:, :4], "4 features"), (target, "takes no images")):
        with pytest.raises(RootshiftError, match=message):
            rootshift.predict(tmp_path, items)
    with pytest.raises(RootshiftError, match="non-finite"):
        rootshift.adapt(source, values * np.inf)


def test_a_model_with_your_own_module_asks_for_it_and_checks_it(source, target, tmp_path):
    adapted = rootshift.adapt(source, target, tmp_path, backbone=tiny_backbone())
    model = rootshift.load_model(tmp_path, module=tiny_network(seed=5))
    assert rootshift.predict(model, target) == adapted.predictions
    other = tiny_network()
    other[1] = nn.Tanh()
    wrong = {"pass that as `module`": None, "does not compute": other, "layers": other[:2]}
    for message, module in wrong.items():
        with pytest.raises(RootshiftError, match=message):
            rootshift.load_model(tmp_path, module=module)


def test_the_scale_of_16_bit_images_is_kept_in_the_model(source, tmp_path, weights):
    for file in source.rglob("*.png"):
        (folder := tmp_path / "deep" / file.parent.name).mkdir(parents=True, exist_ok=True)
        red = np.asarray(Image.open(file))[..., 0]
        Image.fromarray(red.astype(np.uint16) * 16).save(folder / file.name)
    backbone = rootshift.Backbone("test_resnet", weights, size=48)
    rootshift.adapt(tmp_path / "deep", tmp_path / "deep", tmp_path / "model", backbone=backbone)
    assert rootshift.load_model(tmp_path / "model").scales["target"].window.white == 4095


def test_evaluate_matches_classes_by_name(model, target, tmp_path):
    shutil.copytree(target / "red", tmp_path / "Red")
    shutil.copytree(target / "blue", tmp_path / "amber")
    found = run("evaluate", model, tmp_path, "--json")
    rows = [row for row in read_csv(model / "predictions.csv") if row["path"].startswith("red/")]
    assert found.json["accuracy"] == np.mean([row["label"] == "red" for row in rows])
    assert [(score["name"], score["count"]) for score in found.json["classes"]] == [("red", 12)]
    assert all(words in found.stderr for words in ("Red = red", "amber", "leaves out 12"))
    shutil.rmtree(tmp_path / "Red")
    run("evaluate", model, tmp_path).assert_refused("none of its classes")


def test_results_show_in_a_notebook_and_convert_to_tables():
    values, labels = blobs(60, seed=0)
    adapted = rootshift.adapt((values, np.array(["<b>", "=1+1", "c"])[labels]), values)
    assert list(adapted.to_frame()["name"]) == ["<b>", "=1+1", "c"]
    assert adapted.predictions.to_frame().shape == (60, 4)
    assert "&lt;b&gt;" in adapted._repr_html_()
    assert "<b>" not in adapted.predictions._repr_html_()


def test_a_sweep_gives_its_table_and_goes_on_from_the_cache(source, target, tmp_path, monkeypatch):
    options = "--backbone", "lenet", "--steps", 20, "--batch-size", 8, "--values", "0,0.01"
    command = "sweep", source, target, "--out", tmp_path, *options, "--json"
    grid = run(*command, "--grid", "--vary", "source_center,nuclear").json
    assert [(t["source_center"], t["nuclear"]) for t in grid["trials"]] == [
        (a, b) for a in (0, 0.01) for b in (0, 0.01)
    ]
    assert grid["best"]["map"] == max(float(row["map"]) for row in read_csv(tmp_path / "sweep.csv"))
    assert "used the queries' labels" in grid["headline"]
    monkeypatch.setattr("rootshift.retrieval.sweep.train_network", None)
    single = run(*command, "--vary", "nuclear", "--source-center", 0).json
    assert single["trials"] == grid["trials"][:2]
    run("sweep", source, target / "red", "--out", tmp_path).assert_refused("labelled queries")
