import json
import runpy
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn

import rootshift
from rootshift.data.items import ImageFile
from tests.support import COLOURS, glyphs, read_csv, run, scene, tiny_backbone, write_collection

STAMP = 14


def explain(source, target, out=None, **options):
    backbones = {"backbone": tiny_backbone(), "domain_backbone": tiny_backbone()}
    return rootshift.explain(source, target, out, **backbones | options)


def scenes(count, seed, size=(64, 64)):
    random = np.random.default_rng(seed)
    return [scene(random, size=size) for _ in range(count)]


def stamped(image, random):
    left, top = (int(random.integers(0, side - STAMP)) for side in image.size)
    image.paste((255, 0, 255), (left, top, left + STAMP, top + STAMP))
    return image


def is_stamp(picture):
    red, green, _ = np.moveaxis(np.asarray(picture).astype(int), -1, 0)
    return red - green > 150


@pytest.fixture(scope="module")
def report(tmp_path_factory, tiny_explain):
    """A portrait target, stored on its side with a stamp, and every kind of clutter."""
    root, random, exif = tmp_path_factory.mktemp("explain"), np.random.default_rng(0), Image.Exif()
    exif[0x0112] = 6
    write_collection(root / "source", 12, seed=1)
    (root / "target").mkdir()
    for number in range(36):
        image = stamped(scene(random, [*COLOURS][number % 3], size=(48, 80)), random)
        name = "=cmd() <script>.png" if number == 0 else f"{number}.png"
        image.transpose(Image.ROTATE_90).save(root / "target" / name, exif=exif)
    (root / "target" / "cut.jpg").write_bytes(b"")
    shutil.copy(root / "target" / "1.png", root / "target" / "copy.png")
    arguments = root / "source", root / "target", "--out", root / "out", "--maps", 37
    return root / "out", run("explain", *arguments, *tiny_explain, "--json").json


def test_the_summary_has_the_promised_fields(report):
    folder, summary = report
    assert summary == json.loads((folder / "summary.json").read_text())
    assert summary["verdict"] == "shift"
    assert summary["shift"]["auc"] > 0.9
    assert 0 < summary["shift"]["p_value"] < 0.005
    assert (summary["source"]["count"], summary["target"]["count"]) == (36, 37)
    assert [(s["path"], s["reason"]) for s in summary["skipped"]] == [("cut.jpg", "empty file")]
    assert summary["duplicates"] == [["target: 1.png", "target: copy.png"]]
    assert 0 <= summary["estimate"]["before"]["accuracy"] <= 1


def test_maps_find_the_stamp_in_the_upright_frame(report):
    folder, summary = report
    scores = []
    for entry in summary["maps"]:
        if entry["side"] == "target":
            values = np.load(folder / entry["file"])
            assert values.shape[0] > values.shape[1]
            upright = Image.open(folder.parent / "target" / entry["path"]).transpose(
                Image.ROTATE_270
            )
            mask = is_stamp(upright.resize(values.shape[::-1]))
            scores.append(roc_auc_score(mask.ravel(), values.ravel()))
    assert len(scores) == 37
    assert np.mean(scores) > 0.85  # From 18 training images; a wrong frame gives 0.5.


def test_users_text_stays_text(report):
    folder, _ = report
    page = (folder / "report.html").read_text()
    assert "<script" not in page
    assert "=cmd() &lt;script&gt;.png" in page
    assert "rootshift explain " in page
    assert page.count('src="') == page.count('src="data:image/')
    rows = [row for row in read_csv(folder / "scores.csv") if row["side"] == "target"]
    assert all((folder.parent / "target" / row["path"]).is_file() for row in rows)
    assert not any(row["path"].startswith("=") for row in rows)
    assert len({row["group"] for row in rows if row["path"] in ("1.png", "copy.png")}) == 1


def test_like_collections_are_no_shift_even_in_bursts_and_at_other_file_sizes():
    random = np.random.default_rng(0)

    def bursts(images):
        noisy = (np.asarray(image) + random.normal(0, 2, (4, 1, 1, 3)) for image in images)
        return [frame for burst in noisy for frame in burst.clip(0, 255).astype(np.uint8)]

    larger = [image.resize((128, 128), Image.NEAREST) for image in scenes(30, seed=2)]
    source = [image.resize((256, 256), Image.NEAREST) for image in scenes(30, seed=1)]
    found = explain(bursts(source), bursts(larger), quick=True, domain_backbone=tiny_backbone(32))
    assert found.verdict != "shift"
    assert 20 <= found.source.groups <= 30
    assert max(np.abs(example.values).max() for example in found.maps) < 2


@pytest.mark.parametrize("count", [1, 10])
def test_too_few_images_say_how_many_are_needed(count, tmp_path):
    found = explain(
        scenes(count, 1), [image.point(lambda v: v // 3) for image in scenes(count, 2)], tmp_path
    )
    assert (found.verdict, found.causes) == ("inconclusive", ())
    assert "at least 20 a side" in (tmp_path / "report.html").read_text()


def test_large_collections_are_sampled_and_say_so():
    found = explain(scenes(40, 1), scenes(8, 2), sample=8, quick=True)
    assert (found.source.count, found.source.sampled, len(found.to_frame())) == (40, 8, 16)
    assert "sample of 8 of the 40" in found.notes[0]


def test_occlusion_maps_find_the_stamp(tmp_path):
    random = np.random.default_rng(0)
    target = [stamped(image, random) for image in scenes(24, seed=2)]
    options = {"map_method": "occlusion", "square": 8, "stride": 4, "maps": 4, "quick": True}
    shown = [
        e for e in explain(scenes(24, 1), target, tmp_path, **options).maps if e.side == "target"
    ]
    assert (
        np.mean([roc_auc_score(is_stamp(e.picture).ravel(), e.values.ravel()) for e in shown]) > 0.9
    )


@pytest.fixture(scope="module")
def dark(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dark") / "dark"
    return write_collection(folder, 12, seed=2, change=lambda image: image.point(lambda v: v // 2))


def by_absolute_colour(pixels):
    """Right on the source, and says "blue" in the dark."""
    red, green, _ = np.moveaxis(pixels.astype(int), -1, 0)
    is_red, is_green = (red - green > 150).any(axis=(1, 2)), (green - red > 130).any(axis=(1, 2))
    return np.where(is_red, "red", np.where(is_green, "Green", "blue"))


def test_the_cause_and_its_cost_are_those_of_the_users_classifier(source, dark):
    found = explain(source, dark, classifier=by_absolute_colour)
    assert found.impact.source_accuracy == 1
    assert found.estimate.before.accuracy == pytest.approx(1 / 3, abs=0.1)
    assert "It matters" in found.headline
    assert found.causes[0].name == "brightness"
    assert found.causes[0].cost.lost == pytest.approx(2 / 3, abs=0.05)


def test_the_correction_that_is_offered_mends_the_classifier(source, dark, tmp_path):
    files = sorted(dark.glob("*/*.png"))
    rows = [f"{file.relative_to(dark)},{file.parent.name}" for file in files[::2]]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))
    options = {"classifier": by_absolute_colour, "target_labels": tmp_path / "labels.csv"}
    found = explain(source, dark, tmp_path / "out", **options)
    assert found.impact.measured.accuracy == pytest.approx(1 / 3)
    assert found.remedy.measured.gained == pytest.approx(2 / 3)
    assert "67 points" in found.headline
    correct = runpy.run_path(tmp_path / "out" / "correction.py")["correct"]
    answers = by_absolute_colour(np.stack([correct(Image.open(file)) for file in files]))
    assert [answer.lower() for answer in answers] == [file.parent.name for file in files]


def test_no_correction_is_offered_to_a_classifier_that_needs_none(source, dark):
    def by_hue(pixels):
        excess = pixels - pixels.mean(axis=3, keepdims=True)
        return excess.max(axis=(1, 2))[:, ::-1]

    found = explain(source, dark, classifier=by_hue)
    assert (found.causes[0].name, found.remedy) == ("brightness", None)
    assert found.causes[0].advice.snippet is None


def test_an_onnx_classifier_gets_the_normalisation_that_fits_it(
    source, dark, tiny_explain, tmp_path
):
    class Peaks(nn.Module):
        def forward(self, images):
            excess = (images - images.mean(dim=1, keepdim=True)).amax(dim=(2, 3))
            return excess.flip(1).clamp(min=50)

    torch.onnx.export(Peaks().eval(), (torch.zeros(1, 3, 32, 32),), tmp_path / "mine.onnx")
    options = "--classifier", tmp_path / "mine.onnx", "--fail-above", 0.8, "--json"
    outcome = run("explain", source, dark, "--out", tmp_path / "out", *tiny_explain, *options)
    assert outcome.code == 1
    summary = json.loads(outcome.stdout)
    assert summary["impact"]["model"] == "mine.onnx"
    assert "with pixels in 0..255" in summary["notes"][0]


def test_the_users_masks_place_a_change_to_the_background(source, weights, tmp_path):
    def disc(image):
        return np.ptp(np.asarray(image), axis=2) > 100

    def paler_background(image):
        pixels = np.asarray(image)
        return Image.fromarray(np.where(disc(image)[..., None], pixels, pixels // 2 + 125))

    target = write_collection(tmp_path / "pale", 12, seed=2, change=paler_background)
    for side, folder in (("source", source), ("target", target)):
        for file in folder.rglob("*.png"):
            mask = tmp_path / "masks" / side / file.relative_to(folder)
            mask.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(disc(Image.open(file)).astype(np.uint8)).save(mask)
    options = {
        "masks": tmp_path / "masks",
        "domain_backbone": rootshift.Backbone("test_resnet", weights, 128),
    }
    found = explain(source, target, tmp_path / "out", **options).foreground
    assert (found.verdict, found.masks_given) == ("background", 78)
    assert set(found.by_class) == set(COLOURS)
    with pytest.raises(rootshift.RootshiftError, match="either side"):
        explain(source, target, masks=tmp_path / "masks" / "source")


def test_a_cost_that_cannot_be_told_is_not_given(tmp_path):
    found = explain(glyphs(12, seed=0), glyphs(12, seed=1, negative=True), tmp_path, costs=0)
    page = (tmp_path / "report.html").read_text()
    assert not found.estimate.before.reliable
    for text in (found.headline, page):
        assert "cannot be told without target labels" in text
        assert not any(words in text for words in ("It matters", "costs little", "A new model"))


@pytest.mark.usefixtures("cache_folder")
@pytest.mark.parametrize("options", [{}, {"quick": True, "map_method": "occlusion", "stride": 16}])
def test_each_image_is_decoded_once(source, target, tmp_path, options):
    with mock.patch.object(
        ImageFile, "picture", autospec=True, side_effect=ImageFile.picture
    ) as spy:
        explain(source, target, tmp_path, maps=1, **options)
    assert (
        len({call.args[0].location() for call in spy.call_args_list}) == spy.call_count == 42 + 36
    )
