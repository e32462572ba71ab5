import json
import shlex
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import rootshift
from rootshift.monitoring import history
from rootshift.verbs import watching
from tests.support import (
    COLOURS,
    darkened,
    read_csv,
    run,
    scene,
    tiny_backbone,
    write_collection,
)

BACKBONE = tiny_backbone()


def images(count, seed, change=lambda image: image):
    random = np.random.default_rng(seed)
    return [change(scene(random, [*COLOURS][number % 3])) for number in range(count)]


def black(count):
    noise = np.random.default_rng(0).integers(0, 6, (count, 64, 64, 3), np.uint8)
    return [*map(Image.fromarray, noise)]


def by_colour(pixels):
    return pixels.astype(int).sum(axis=(1, 2))[:, ::-1]


def by_level(pixels):
    """Right on the source, and lost once the images are darker."""
    counts = (pixels > 180).sum(axis=(1, 2))[:, ::-1]
    saturated = ((pixels > 180) & (pixels.min(axis=-1, keepdims=True) < 65)).sum(axis=(1, 2))
    return np.where(counts.any(axis=1, keepdims=True), saturated[:, ::-1], 0)


@pytest.fixture
def watch(source, tmp_path):
    def check(batch, reference=source, **options):
        return rootshift.monitor(reference, batch, tmp_path / "watch", backbone=BACKBONE, **options)

    check.folder = tmp_path / "watch"
    check.rows = lambda: read_csv(check.folder / "history.csv")
    return check


def kinds(result):
    return [reason.kind for reason in result.reasons]


def test_a_clean_batch_is_ok_and_its_range_holds_the_truth(watch):
    found = watch(images(30, 5), model=rootshift.Classifier(by_colour))
    assert (found.status, found.reasons) == ("ok", ())
    assert found.estimate.reliable
    assert found.estimate.low <= 1 <= found.estimate.high


def test_one_change_harms_one_model_and_not_another(source, tmp_path):
    batch = images(30, 5, lambda image: image.point(lambda value: int(0.8 * value)))
    robust, fragile = (
        rootshift.monitor(
            source, batch, tmp_path / f.__name__, model=rootshift.Classifier(f), backbone=BACKBONE
        )
        for f in (by_colour, by_level)
    )
    assert (robust.status, fragile.status) == ("changed", "alarm")
    assert kinds(fragile) == ["loss"]
    assert "darker" in fragile.reasons[0].cause
    assert fragile.estimate.low <= 1 / 3 <= fragile.estimate.high


@pytest.mark.parametrize(
    ("kind", "broken"),
    [("blank", black(8)), ("frozen", images(1, 9) * 8), ("unreadable", [b"x"] * 8)],
)
def test_a_fifth_of_broken_frames_raise_an_alarm_that_shows_them(watch, kind, broken):
    found = watch(images(32, 5) + broken)
    assert (found.status, kinds(found)) == ("alarm", [kind])
    assert found.reasons[0].finding.startswith("20% of the images")
    assert all(int(example.split()[0]) >= 32 for example in found.reasons[0].examples)
    assert found.estimate.reliable == (kind == "unreadable")


def test_a_batch_of_which_nothing_can_be_read_is_an_alarm(watch):
    found = watch([b"x", b"y"])
    assert (found.status, kinds(found), found.estimate) == ("alarm", ["unreadable"], None)


def test_without_labels_no_accuracy_is_claimed(source, tmp_path):
    reference = rootshift.open_collection(source).without_labels()
    options = {"backbone": BACKBONE, "batch": images(30, 5)}
    alone = rootshift.monitor(reference, out=tmp_path / "alone", **options)
    assert (alone.status, alone.estimate, alone.model) == ("ok", None, None)
    mine = rootshift.Classifier(by_colour, classes=[*COLOURS])
    with_model = rootshift.monitor(reference, out=tmp_path / "mine", model=mine, **options)
    assert not with_model.estimate.reliable
    assert abs(with_model.batches[0].loss) < 0.05


def test_the_batchs_own_folders_never_count(source, target, tmp_path):
    wrong = shutil.copytree(target, tmp_path / "wrong")
    (wrong / "red").rename(wrong / "amber")
    right, misfiled = (
        rootshift.monitor(source, batch, tmp_path / name, backbone=BACKBONE)
        for name, batch in (("first", target), ("second", wrong))
    )
    assert misfiled.estimate.accuracy == pytest.approx(right.estimate.accuracy, abs=1e-5)


def test_a_batch_counts_once_and_late_labels_replace_its_estimate(watch, target, tmp_path):
    assert watch(target, name="monday").status != "alarm"
    watch(images(30, 5), name="tuesday")
    assert "counts once" in watch(shutil.copytree(target, tmp_path / "copy")).notes[-1]
    table = tmp_path / "labels.csv"
    table.write_text("path,label\n" + "".join(f"red/{n:02d}.png,blue\n" for n in range(12)))
    labelled = watch(target, target_labels=table)
    assert (labelled.status, labelled.estimate.accuracy) == ("alarm", 0)
    assert watch(target).estimate == labelled.estimate
    found = [(row["name"], row["status"], row["labelled"]) for row in watch.rows()]
    assert found == [("monday", "alarm", "12"), ("tuesday", "ok", "0")]
    assert watch(target, target_labels=target).estimate.accuracy == 1


def test_later_calls_need_the_same_setting_but_not_the_references_files(watch, source, tmp_path):
    reference = shutil.copytree(source, tmp_path / "reference")
    watch(images(21, 5), reference)
    shutil.rmtree(reference)
    for same in (reference, source, None):
        assert watch(images(21, 5), same).status == "ok"
    with pytest.raises(rootshift.RootshiftError, match="another reference"):
        watch(images(21, 5), images(42, 6))
    with pytest.raises(rootshift.RootshiftError, match="another model"):
        watch(images(21, 5), model=rootshift.Classifier(by_colour))


@pytest.fixture
def cameras(tmp_path):
    """Camera b is dead, and the files of camera c are gone."""
    rows = ["path,camera,time"]
    for number, image in enumerate(images(21, 5) + black(21) + [None] * 6):
        if image:
            image.save(tmp_path / f"{number}.png")
        rows.append(f"{number}.png,{'abc'[number // 21]},2026-03-0{1 + number % 2} 10:{number}:00")
    (tmp_path / "day.csv").write_text("\n".join(rows))
    return tmp_path / "day.csv"


def test_each_slice_is_a_batch_and_the_worst_comes_first(watch, cameras):
    found = watch(cameras, by="Camera")
    assert {c.slice: kinds(c) for c in found.batches} == {
        "a": [],
        "b": ["blank"],
        "c": ["unreadable"],
    }
    assert (found.status, found.batches[-1].slice) == ("alarm", "a")
    families = text_string_to_metric_families((watch.folder / "metrics.prom").read_text())
    status = next(family for family in families if family.name == "rootshift_monitor_status")
    assert {s.labels["slice"]: s.value for s in status.samples} == {"a": 0, "b": 2, "c": 2}
    assert {check.slice for check in watch(cameras, by="time").batches} == {
        "2026-03-01",
        "2026-03-02",
    }
    with pytest.raises(rootshift.RootshiftError, match="has no column site"):
        watch(cameras, by="site")


@pytest.mark.usefixtures("tiny_defaults")
def test_the_command_exits_with_1_and_its_explain_command_runs(
    source, cameras, checkpoint, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    mine = "--classifier", checkpoint, "--architecture", "test_resnet", "--classifier-size", 32
    outcome = run("monitor", source, cameras, "--out", "watch", "--by", "camera", *mine, "--json")
    assert (outcome.code, json.loads(outcome.stdout)["status"]) == (1, "alarm")
    command = shlex.split(read_csv(tmp_path / "watch" / "history.csv")[1]["explain"])
    explained = run(*command[1:], "--fail-above", 0.99, "--json")
    assert explained.code == 1
    assert [fault["kind"] for fault in json.loads(explained.stdout)["faults"]] == ["blank"]


def test_a_saved_model_is_watched(source, target, model, tiny, tmp_path):
    options = "--out", tmp_path / "watch", "--model", model, *tiny[:4], "--json"
    found = run("monitor", target, write_collection(tmp_path / "b", 8, 7, darkened), *options).json
    assert (found["status"], found["model"]) == ("ok", "the model")
    assert found["reference_accuracy"] == rootshift.evaluate(model, target).accuracy


@pytest.mark.parametrize("quick", [True, False])
def test_explain_does_not_pass_a_broken_target(source, quick):
    options = {"backbone": BACKBONE, "domain_backbone": BACKBONE, "quick": quick, "maps": 0}
    broken = rootshift.explain(source, images(32, 5) + black(8), fail_above=0.9, **options)
    assert (broken.passed, broken.estimate) == (False, None)
    assert broken.headline.startswith("20% of the images are blank")
    assert rootshift.explain(source, images(40, 5), fail_above=0.9, **options).passed


def test_explain_takes_the_worst_slice(source, cameras):
    options = {"backbone": BACKBONE, "domain_backbone": BACKBONE, "quick": True}
    found = rootshift.explain(source, cameras, by="camera", **options)
    assert (found.target.name, len(found.slices)) == (f"b in {cameras}", 3)


def test_runs_at_once_and_a_run_that_dies_lose_no_history(watch, monkeypatch):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda seed: watch(images(12, seed), name=str(seed)), (5, 6, 7)))
    with monkeypatch.context() as patch:
        patch.setattr(watching, "write_monitor", lambda *_, **__: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            watch(images(12, 8), name="8")
    watch(images(12, 9), name="9")
    assert sorted(row["name"] for row in watch.rows()) == [*"56789"]


def test_a_folder_that_cannot_be_used_is_named(watch):
    with pytest.raises(rootshift.RootshiftError, match="at least 20 distinct"):
        watch(images(12, 5), images(12, 6))
    assert not watch.folder.exists()
    watch(images(12, 5))
    with closing(sqlite3.connect(watch.folder / "monitor.sqlite")) as database:
        database.execute(f"PRAGMA user_version = {history.FORMAT + 1}")
    with pytest.raises(rootshift.RootshiftError, match="upgrade rootshift"):
        watch(images(12, 6))
    (watch.folder / "monitor.sqlite").write_text("no database" * 20)
    with pytest.raises(rootshift.RootshiftError, match=r"monitor\.sqlite: cannot be used"):
        watch(images(12, 6))


def test_names_stay_text_and_old_pictures_go(watch, monkeypatch):
    monkeypatch.setattr(history, "PICTURED_BATCHES", 1)
    watch(black(6), name="=1+1")
    watch(black(7), name="<script>")
    page = (watch.folder / "report.html").read_text()
    assert "<script>" not in page
    assert page.count("<img") == 12  # The reference's, and the last alarm's.
    assert watch.rows()[0]["name"] == "'=1+1"
