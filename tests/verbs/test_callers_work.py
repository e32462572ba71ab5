"""A call neither changes nor depends on the caller's state, and loses nothing of the user's."""

import random
import shutil
import threading
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

import rootshift
from tests.support import read_csv, run, tiny_backbone

TRAINED = {"method": "network", "training": rootshift.Training(steps=4, train="all", batch_size=4)}


def confidences(source, target, backbone):
    found = rootshift.adapt(source, target, backbone=backbone, **TRAINED).predictions
    return [prediction.confidence for prediction in found.predictions]


def test_the_callers_torch_modes_change_nothing(source, target):
    backbone = tiny_backbone(32)
    expected = confidences(source, target, backbone)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
            assert confidences(source, target, backbone) == expected
            assert torch.is_inference_mode_enabled() and torch.ones(1).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_seeds_and_threads_stay_as_they_were(source, target):
    def state():
        seeds = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
        return seeds, torch.get_num_threads()

    backbone = tiny_backbone(32)
    before = state()
    with mock.patch("torch.cuda.manual_seed_all") as seed_gpus, torch.no_grad():
        confidences(source, target, backbone)
        rootshift.explain(
            source, target, quick=True, maps=0, domain_backbone=backbone, device="cpu"
        )
    assert state() == before
    assert torch.cuda.is_available() or not seed_gpus.called


def test_apples_gpu_is_called_from_one_thread():
    engine = rootshift.Engine("cpu")
    engine.runtime = replace(engine.runtime, device=torch.device("mps"))
    threads = engine.map(lambda: lambda _: threading.get_ident(), range(9))
    assert set(threads) == {threading.get_ident()}


def test_predict_keeps_a_corrected_table_and_no_other(model, source, target, tmp_path):
    file = tmp_path / "a.csv"
    for items in (source, target):
        assert rootshift.predict(model, items, file).notes == ()
    file.write_bytes(file.read_bytes().replace(b",red,", b",corrected,", 1))
    (note,) = rootshift.predict(model, target, file).notes
    (copy,) = set(tmp_path.iterdir()) - {file}
    assert copy.name in note and "corrected" in copy.read_text()


def test_adding_labels_never_changes_a_models_method(source, target, tiny, tmp_path):
    out, labels = tmp_path / "model", tmp_path / "labels.csv"
    trained = "--method", "network", "--steps", 3
    assert run("adapt", source, target, "--out", out, *tiny, *trained).code == 0
    rows = (f"{row['path']},{row['path'].split('/')[0]}" for row in read_csv(out / "to_label.csv"))
    labels.write_text("\n".join(rows))
    measure = "adapt", source, target, "--out", out, *tiny, "--target-labels", labels
    run(*measure).assert_refused("method network, steps 3")
    run(*measure, *trained[:3], 4).assert_refused("method network, steps 3")
    for command in ((*measure, *trained), (*measure[:5], *measure[-2:])):
        summary = run(*command, "--json").json
        assert (summary["method"], summary["settings"]["steps"]) == ("network", 3)
        assert (summary["labels_learned"], summary["measured"]["after"]["count"]) == (36, 12)


@pytest.fixture(scope="module")
def partly_read(target, tmp_path_factory):
    folder = shutil.copytree(target, tmp_path_factory.mktemp("odd") / "target")
    (folder / "red" / "manual.pdf").write_bytes(b"%PDF")
    strip = Image.new("RGB", (700, 2), "red")
    strip.save(folder / "red" / "0-pages.tif", save_all=True, append_images=[strip])
    return folder


@pytest.mark.parametrize(
    "verb", ["explain", "adapt", "predict", "evaluate", "index", "search", "sweep", "features"]
)
def test_every_result_says_what_was_left_out(verb, partly_read, source, model, tmp_path):
    tiny, page = {"backbone": tiny_backbone(32)}, tmp_path / "report.html"
    short = {"training": rootshift.Training(steps=2), "vary": ["nuclear"], "values": [0]}
    calls = {
        "explain": (
            (source, partly_read, tmp_path),
            {"quick": True, "maps": 99, "domain_backbone": tiny["backbone"]},
        ),
        "adapt": ((source, partly_read, tmp_path), tiny),
        "predict": ((model, partly_read), {}),
        "evaluate": ((model, source), {"gallery": partly_read, "html": page}),
        "index": ((partly_read, tmp_path), tiny),
        "search": ((tmp_path / "index", partly_read), {"html": page}),
        "sweep": ((source, partly_read, tmp_path), tiny | short),
        "features": ((partly_read,), tiny),
    }
    if verb == "search":
        rootshift.index(source, tmp_path / "index", model=model)
    arguments, options = calls[verb]
    result = getattr(rootshift, verb)(*arguments, **options)
    assert [file.path for file in result.skipped] == ["red/manual.pdf"]
    assert sum("red/0-pages.tif" in note for note in result.notes) == 1
    if page.exists():
        assert all(words in page.read_text() for words in ("manual.pdf", "Only the first page"))
