"""A collection as people really keep one gives the clean one's result, through every command."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.support import read_csv, run

CLUTTER = (".DS_Store", "__MACOSX/._a.png", "images/.ipynb_checkpoints/a.png", "README")
BROKEN = {"images/Red/empty.jpg": b"", "images/Red/text.png": b"not a picture"}


def on_its_side(image, stem):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.ROTATE_90).save(f"{stem}.png", exif=exif)


SAVERS = (
    on_its_side,
    lambda image, stem: image.convert("CMYK").save(f"{stem}.TIF"),
    lambda image, stem: image.convert("RGBA").save(f"{stem} é 杯.png"),
    lambda image, stem: image.save(f"{stem}.JPG", "PNG"),
    lambda image, stem: image.save(f"{stem}.webp", lossless=True),
    lambda image, stem: image.save(f"{stem}=cmd()<script>.bmp"),
)


@pytest.fixture(
    scope="module", params=["folder", "list", "table", "zip", "gztar", "xlsx", "parquet"]
)
def messy(request, target, tmp_path_factory):
    root = tmp_path_factory.mktemp("messy")
    for number, file in enumerate(sorted(target.rglob("*.png"))):
        (folder := root / "images" / file.parent.name.replace("red", "Red")).mkdir(
            parents=True, exist_ok=True
        )
        SAVERS[number % len(SAVERS)](Image.open(file), folder / file.stem)
    for name, content in (dict.fromkeys(CLUTTER, b"x") | BROKEN).items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_bytes(content)
    files = [file for name in ("blue", "green", "Red") for file in sorted(root.glob(f"*/{name}/*"))]
    if request.param in ("zip", "gztar"):
        return shutil.make_archive(tmp_path_factory.mktemp("packed") / "a", request.param, root)
    table = pd.DataFrame({"id": [file.relative_to(root).as_posix() for file in files]})
    table["kind"] = [file.parent.name for file in files]
    if request.param == "xlsx":
        table.to_excel(root / "a.xlsx", index=False, startrow=2)
        return root / "a.xlsx"
    if request.param == "parquet":
        table["id"] = [{"bytes": (root / path).read_bytes(), "path": path} for path in table["id"]]
        table.to_parquet(root / "a.parquet", row_group_size=10)
        return root / "a.parquet"
    (root / "images" / "loop").symlink_to(root)
    if request.param == "folder":
        return root
    name, header, gap = (
        ("a.txt", "", " ") if request.param == "list" else ("a.csv", "File;Class\r\n", ";")
    )
    lines = (
        f"images\\{file.parent.name}\\{file.name}{gap}{file.parent.name}\r\n" for file in files
    )
    (root / name).write_bytes((header + "".join(lines)).encode("utf-8-sig"))
    return root / name


def answers(file):
    return sorted((row["label"], round(float(row["confidence"]), 2)) for row in read_csv(file))


def skipped(summary):
    return {file["path"] for file in summary["skipped"]}


def test_predict_and_evaluate(messy, model, source, target, tmp_path):
    assert skipped(run("predict", model, messy, "--out", tmp_path / "a.csv", "--json").json) == {
        *BROKEN
    }
    assert answers(tmp_path / "a.csv") == answers(model / "predictions.csv")
    ours, clean = (
        run("evaluate", model, f, "--gallery", source, "--json").json for f in (messy, target)
    )
    assert (ours["accuracy"], ours["map"]) == pytest.approx((clean["accuracy"], clean["map"]))


@pytest.mark.parametrize("messy", ["folder", "list", "zip", "parquet"], indirect=True)
def test_adapt(messy, model, source, tiny, tmp_path):
    assert skipped(run("adapt", source, messy, "--out", tmp_path, *tiny, "--json").json) == {
        *BROKEN
    }
    labels = [[label for label, _ in answers(f / "predictions.csv")] for f in (tmp_path, model)]
    assert labels[0] == labels[1]


def test_index_and_search(messy, target, tiny, tmp_path):
    out = tmp_path / "index"
    assert run("index", messy, "--out", out, *tiny, "--json").json["count"] == 36
    found = run("search", out, target, "-k", 1, "--html", tmp_path / "a.html", "--json").json
    assert np.max([result["matches"][0]["distance"] for result in found["results"]]) < 1e-2
    page = (tmp_path / "a.html").read_text()
    assert ("<script" in page, page.count("<img")) == (False, 2 * 36)


@pytest.mark.parametrize("messy", ["folder", "table", "gztar", "parquet"], indirect=True)
def test_explain(messy, target, tiny_explain, tmp_path):
    found = run(
        "explain", target, messy, "--out", tmp_path, "--quick", *tiny_explain, "--json"
    ).json
    assert (found["target"]["count"], skipped(found)) == (36, {*BROKEN})
    assert found["shift"]["auc"] == pytest.approx(0.5, abs=0.02)
    assert found["verdict"] != "shift"
