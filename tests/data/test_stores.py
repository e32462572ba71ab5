"""Archives, parquet files and videos are read in place, in one pass, and under limits."""

import gzip
import io
import json
import shutil
import struct
import sys
import tarfile
import zipfile
from contextlib import suppress

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import rootshift
from rootshift import Engine, RootshiftError, open_collection
from rootshift.data.pixels import video
from rootshift.data.preprocessing import Preprocessing
from rootshift.data.sources import archives
from tests.support import (
    encoded,
    labels_by_name,
    pictures,
    run,
    tiny_backbone,
    write_files,
    write_shapes,
)

SHADES = [encoded(Image.new("L", (4, 4), shade)) for shade in range(40)]


def packed(file, members):
    if file.suffix == ".zip":
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return file
    with tarfile.open(file, "w" if file.suffix == ".tar" else f"w:{file.suffix[1:]}") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file


def shades(collection):
    return pictures(collection)[:, 0, 0, 0].tolist()


def write_video(file, seconds, codec="mpeg4", rate=10):
    """The shade of each frame tells its second."""
    with av.open(file, "w") as container:
        stream = container.add_stream(codec, rate, {"bf": "2"}, width=32, height=32)
        for number in range(seconds * rate):
            frame = Image.new("RGB", (32, 32), (20 + number // rate * 7,) * 3)
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    return file


part = st.sampled_from(["mug", "é 杯", "images", "masks", "train", ".git", ".x", "license"])
leaf = st.sampled_from(["a.png", "b.JPG", "._a.png", "README", "bare", "view_0.png", "view_1.png"])
path = st.builds(lambda parts, name: "/".join([*parts, name]), st.lists(part, max_size=3), leaf)


@given(
    st.lists(path, min_size=1, max_size=8), st.sampled_from(["zip", "tar", "gztar"]), st.booleans()
)
def test_an_archive_is_the_folder_inside_it(tmp_path_factory, names, kind, is_wrapped):
    root = write_files(tmp_path_factory.mktemp("tree") / "a", "z.png", *names)
    file = shutil.make_archive(root, kind, *((root.parent, "a") if is_wrapped else (root,)))
    folder, archive = map(open_collection, (root, file))
    for describe in (
        labels_by_name,
        lambda found: [item.digest() for item in found.items],
        lambda found: [note.replace(found.name, "") for note in found.notes],
        lambda found: (found.ambiguity, [file.path for file in found.skipped]),
    ):
        assert describe(archive) == describe(folder)


@pytest.mark.parametrize("name", ["a.zip", "a.tar.xz"])
def test_a_path_leads_on_to_a_folder_or_a_table_in_the_archive(tmp_path, name):
    members = {f"set/{split}/{n}.png": SHADES[n] for split in ("train", "test") for n in (1, 2)}
    file = packed(tmp_path / name, {**members, "set/train.csv": b"id,label\n2,mug\n1,pen"})
    assert labels_by_name(file / "set" / "test") == {"1.png": None, "2.png": None}
    assert shades(open_collection(file / "set" / "train.csv")) == [2, 1]
    (tmp_path / "test.csv").write_text("id,label\n1,pen")
    assert shades(open_collection(tmp_path / "test.csv", image_root=file)) == [1]
    with pytest.raises(RootshiftError, match="no such file or folder"):
        open_collection(file / "absent")


def test_a_compressed_tar_is_unpacked_a_fixed_number_of_times(tmp_path, monkeypatch):
    order = np.random.default_rng(0).permutation(40)
    file = packed(tmp_path / "a.tar.gz", {f"{n:02d}.png": SHADES[n] for n in order})
    rewinds, seek = [], gzip.GzipFile.seek

    def counting(stream, offset, *rest):
        rewinds.append(offset < seek(stream, 0, io.SEEK_CUR))
        return seek(stream, offset, *rest)

    collection = open_collection(file)
    monkeypatch.setattr(gzip.GzipFile, "seek", counting)
    found = rootshift.features(collection, backbone=tiny_backbone(16)).values
    assert len(rewinds) >= 40 and sum(rewinds) <= 6  # Opening it takes a few.
    assert np.allclose(found, rootshift.features(SHADES, backbone=tiny_backbone(16)).values)
    assert [path.name for path in tmp_path.iterdir()] == ["a.tar.gz"]


@given(st.sampled_from(["a.zip", "a.tar", "a.tar.gz"]), st.floats(0, 0.99), st.booleans())
def test_a_damaged_archive_never_loses_items_in_silence(tmp_path_factory, name, share, is_cut):
    file = tmp_path_factory.mktemp("damaged") / name
    content = bytearray(packed(file, {f"{n}.png": SHADES[n] for n in range(9)}).read_bytes())
    at = int(share * len(content))
    content[at] ^= 0xFF
    file.write_bytes(content[:at] if is_cut else content)
    with suppress(RootshiftError):
        collection = open_collection(file)
        assert len(collection) + len(collection.skipped) == 9


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_MEMBERS", 2, "more members than the limit"),
        ("ALWAYS_UNPACKED_BYTES", 10**5, "unpacks to"),
        ("MAX_MEMBER_BYTES", 10**5, "bytes for a member"),
    ],
)
def test_limits(tmp_path, monkeypatch, name, limit, value, message):
    file = packed(tmp_path / name, {f"{n}.png": bytes(10**6) for n in range(3)})
    monkeypatch.setattr(archives, limit, value)
    with pytest.raises(RootshiftError, match=message):
        rootshift.features(file, backbone=tiny_backbone())


def test_a_zip_of_too_many_members_is_refused_from_its_end_record(tmp_path):
    (tmp_path / "a.zip").write_bytes(b"PK\x06\x06" + bytes(28) + struct.pack("<Q", 10**9))
    with pytest.raises(RootshiftError, match="more members than the limit"):
        open_collection(tmp_path / "a.zip")


def test_shapes_render_from_an_archive_and_stay_inside_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shape = (write_shapes(tmp_path / "cad", 1, "off", seed=0) / "ball" / "0.off").read_bytes()
    packed(tmp_path / "a.zip", {"../../a.off": shape, "D:/a.off": shape})
    names = ["..\\a.off", "a.off", "cad/../a.off", str(tmp_path / "a.off")]
    for name in names:
        (tmp_path / name).write_bytes(shape)
    before = set(tmp_path.rglob("*"))
    assert run("render", "a.zip", "--out", "out/zip", "--size", 16).code == 0
    rootshift.render(names, "out/list", size=16)
    views = {file.parent for file in set(tmp_path.rglob("view_*.png")) - before}
    assert len(views) == 6
    assert not any(":" in str(view) or "\\" in str(view) for view in views)
    assert all(view.is_relative_to(tmp_path / "out") for view in views)


def write_parquet(file, numbers):
    features = {"label": {"_type": "ClassLabel", "names": ["pen", "mug"]}}
    table = pa.table(
        {
            "image": [{"bytes": SHADES[n], "path": None} for n in numbers],
            "label": [n % 3 - 1 for n in numbers],
            "camera": list(numbers),
        },
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    file.parent.mkdir(exist_ok=True)
    pq.write_table(table, file, row_group_size=11)
    return file


@given(st.lists(st.integers(0, 29), min_size=1, max_size=9))
def test_any_rows_of_parquet_shards_are_the_right_ones(tmp_path_factory, rows):
    root = tmp_path_factory.mktemp("hub")
    write_parquet(root / "data/train-00000-of-00002.parquet", range(25))
    write_parquet(root / "data/train-00001-of-00002.parquet", range(25, 30))
    collection = open_collection(root).select(rows)
    assert shades(collection) == collection.columns["camera"] == rows
    assert collection.labels == tuple((None, "pen", "mug")[row % 3] for row in rows)


def test_a_folder_of_several_splits_asks_for_one(tmp_path):
    for split, count in (("train", 5), ("test", 3)):
        write_parquet(tmp_path / "data" / f"{split}-00000-of-00001-ab12.parquet", range(count))
    assert len(open_collection(f"{tmp_path}:test")) == 3
    with pytest.raises(RootshiftError, match="FOLDER:SPLIT: test, train"):
        open_collection(tmp_path)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.avi", "mpeg4"), ("a.mkv", "libx264"), ("a.webm", "libvpx")],
)
def test_a_video_gives_a_frame_a_second_in_any_order(tmp_path, name, codec):
    collection = open_collection(write_video(tmp_path / name, 30, codec))
    assert [round(float(item.name.split("=")[1])) for item in collection.items] == [*range(30)]
    assert shades(collection) == pytest.approx(20 + 7 * np.arange(30), abs=3)
    assert shades(collection.select([29, 2, 17])) == pytest.approx([223, 34, 139], abs=3)
    assert collection.items[21].views(Preprocessing(8)).mean() == pytest.approx(167, abs=3)


def test_frames_have_their_videos_class_and_neighbours_stay_together(tmp_path):
    clip = write_video(tmp_path / "a.mp4", 10).read_bytes()
    file = packed(tmp_path / "a.tar.gz", {"run/a.mp4": clip, "sit/b.png": SHADES[0]})
    collection = open_collection(file, frame_rate=2)
    assert collection.labels == ("run",) * 20 + ("sit",)
    assert "a frame every 0.5 s" in collection.notes[0]
    engine = Engine("cpu")
    groups = engine.read(collection, engine.encoder(tiny_backbone(16))).groups
    assert [len(set(part)) for part in (groups[:10], groups[10:20], groups)] == [1, 1, 3]


def test_videos_that_cannot_be_read_say_why(tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", 5)
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    with pytest.raises(RootshiftError, match="damaged"):
        open_collection(tmp_path / "list.mp4")
    monkeypatch.setattr(video, "MAX_FRAMES", 4)
    with pytest.raises(RootshiftError, match="lower --frame-rate"):
        open_collection(tmp_path / "a.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(RootshiftError, match=r'pip install ".\[video\]"'):
        open_collection(tmp_path / "a.mp4")
