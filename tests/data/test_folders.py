import os

import pytest
from PIL import Image

from rootshift import RootshiftError, open_collection
from rootshift.data.classes import match_classes


def layout(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(root / name, "PNG")
    return root


def listing(root):
    collection = open_collection(root)
    return dict(zip((item.name for item in collection.items), collection.labels, strict=True))


def test_clutter_is_ignored_and_never_a_class(tmp_path):
    clutter = (".DS_Store", "mug/._a.jpg", "__MACOSX/mug/a.jpg", ".ipynb_checkpoints/a.jpg")
    layout(tmp_path, "mug/a.jpg", "pen/b.JPG", "pen/Thumbs.db", "README", "README.md", *clutter)
    assert listing(tmp_path) == {"mug/a.jpg": "mug", "pen/b.JPG": "pen"}
    assert open_collection(tmp_path).skipped == ()


@pytest.mark.parametrize(
    "files",
    [
        ("images/mug/a.jpg", "images/pen/b.jpg"),
        ("v1/images/mug/a.jpg", "v1/images/pen/b.jpg"),
        ("mug/day1/a.jpg", "pen/day2/deep/b.jpg"),
        ("mug/images/a.jpg", "pen/images/b.jpg"),
    ],
)
def test_extra_levels_give_the_right_classes(tmp_path, files):
    assert list(listing(layout(tmp_path, *files)).values()) == ["mug", "pen"]


@pytest.mark.parametrize("tops", [("train", "test"), ("amazon", "webcam")])
def test_an_ambiguous_layout_is_an_error_only_where_labels_are_needed(tmp_path, tops):
    layout(tmp_path, *(f"{top}/{name}/a.jpg" for top in tops for name in ("mug", "pen")))
    collection = open_collection(tmp_path)
    assert (len(collection), collection.classes) == (4, ())
    with pytest.raises(RootshiftError, match="give one of"):
        collection.only_labelled()


def test_a_stray_file_beside_the_classes_is_listed(tmp_path):
    layout(tmp_path, "preview.png", "images/mug/a.jpg", "images/pen/b.jpg")
    labelled = open_collection(tmp_path).only_labelled()
    assert labelled.classes == ("mug", "pen")
    assert [file.path for file in labelled.skipped] == ["preview.png"]


def test_empty_classes_and_twin_spellings_are_reported(tmp_path):
    (layout(tmp_path, "mug/a.jpg", "pen/a.jpg") / "stapler").mkdir()
    assert "stapler" in open_collection(tmp_path).notes[0]
    twins = open_collection(([Image.new("RGB", (4, 4))] * 2, ["Mug", "mug"]))
    assert "Mug, mug" in twins.notes[0]


def test_classes_match_by_name():
    match = match_classes(["Mug", "cafe\u0301", "pen"], ["caf\u00e9", "mug", "ruler"])
    assert match.known_as == {"Mug": "mug", "cafe\u0301": "caf\u00e9"}
    assert (match.unknown, match.absent) == (("pen",), ("ruler",))


def test_links_are_followed_once_and_loops_end(tmp_path):
    root = layout(tmp_path / "root", "tasse à café/杯 1.jpg")
    layout(tmp_path, "elsewhere/b.jpg")
    (root / "pen").symlink_to(tmp_path / "elsewhere")
    (root / "alias").symlink_to(root / "tasse à café")
    (root / "tasse à café" / "up").symlink_to(tmp_path)
    (root / "self").symlink_to(root / "self")
    assert listing(root) == {"pen/b.jpg": "pen", "tasse à café/杯 1.jpg": "tasse à café"}
    assert [file.path for file in open_collection(root).skipped] == ["self"]


def test_unknown_files_are_judged_by_content_and_pipes_are_not_opened(tmp_path):
    layout(tmp_path, "a.jpg", "no-suffix")
    (tmp_path / "b.pdf").write_bytes(b"%PDF")
    os.mkfifo(tmp_path / "c.jpg")
    collection = open_collection(tmp_path)
    assert [item.name for item in collection.items] == ["a.jpg", "no-suffix"]
    assert [file.path for file in collection.skipped] == ["b.pdf", "c.jpg"]


def test_a_folder_of_views_is_one_item(tmp_path):
    layout(tmp_path, *(f"{c}/one/view_{n}.png" for c in ("bed", "desk") for n in range(3)))
    assert listing(tmp_path) == {"bed/one": "bed", "desk/one": "desk"}


def test_missing_and_empty_folders(tmp_path):
    with pytest.raises(RootshiftError, match="no such file or folder"):
        open_collection(tmp_path / "absent")
    with pytest.raises(RootshiftError, match="holds no images"):
        open_collection(tmp_path)
