import os

import pytest
from PIL import Image

from rootshift import RootshiftError, open_collection
from rootshift.data.classes import match_classes
from tests.support import labels_by_name, write_files


def test_clutter_is_ignored_and_never_a_class(tmp_path):
    clutter = (".DS_Store", "mug/._a.jpg", "__MACOSX/mug/a.jpg", ".ipynb_checkpoints/a.jpg")
    write_files(
        tmp_path, "mug/a.jpg", "pen/b.JPG", "pen/Thumbs.db", "README", "README.md", *clutter
    )
    assert labels_by_name(tmp_path) == {"mug/a.jpg": "mug", "pen/b.JPG": "pen"}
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
    assert list(labels_by_name(write_files(tmp_path, *files)).values()) == ["mug", "pen"]


@pytest.mark.parametrize("tops", [("train", "test"), ("amazon", "webcam")])
def test_an_ambiguous_layout_is_an_error_only_where_labels_are_needed(tmp_path, tops):
    write_files(tmp_path, *(f"{top}/{name}/a.jpg" for top in tops for name in ("mug", "pen")))
    collection = open_collection(tmp_path)
    assert (len(collection), collection.classes) == (4, ())
    with pytest.raises(RootshiftError, match="give one of"):
        collection.only_labelled()


def test_a_stray_file_beside_the_classes_is_listed(tmp_path):
    write_files(tmp_path, "preview.png", "images/mug/a.jpg", "images/pen/b.jpg")
    labelled = open_collection(tmp_path).only_labelled()
    assert labelled.classes == ("mug", "pen")
    assert [file.path for file in labelled.skipped] == ["preview.png"]


def test_empty_classes_and_twin_spellings_are_reported(tmp_path):
    (write_files(tmp_path, "mug/a.jpg", "pen/a.jpg") / "stapler").mkdir()
    assert "stapler" in open_collection(tmp_path).notes[0]
    twins = open_collection(([Image.new("RGB", (4, 4))] * 2, ["Mug", "mug"]))
    assert "Mug, mug" in twins.notes[0]


def test_classes_match_by_name():
    match = match_classes(["Mug", "cafe\u0301", "pen"], ["caf\u00e9", "mug", "ruler"])
    assert match.known_as == {"Mug": "mug", "cafe\u0301": "caf\u00e9"}
    assert (match.unknown, match.absent) == (("pen",), ("ruler",))


def test_links_are_followed_once_and_loops_end(tmp_path):
    root = write_files(tmp_path / "root", "tasse à café/杯 1.jpg")
    write_files(tmp_path, "elsewhere/b.jpg")
    (root / "pen").symlink_to(tmp_path / "elsewhere")
    (root / "alias").symlink_to(root / "tasse à café")
    (root / "tasse à café" / "up").symlink_to(tmp_path)
    (root / "self").symlink_to(root / "self")
    assert labels_by_name(root) == {"pen/b.jpg": "pen", "tasse à café/杯 1.jpg": "tasse à café"}
    assert [file.path for file in open_collection(root).skipped] == ["self"]


def test_unknown_files_are_judged_by_content_and_pipes_are_not_opened(tmp_path):
    write_files(tmp_path, "a.jpg", "no-suffix")
    (tmp_path / "b.pdf").write_bytes(b"%PDF")
    os.mkfifo(tmp_path / "c.jpg")
    collection = open_collection(tmp_path)
    assert [item.name for item in collection.items] == ["a.jpg", "no-suffix"]
    assert [file.path for file in collection.skipped] == ["b.pdf", "c.jpg"]


def test_a_folder_of_views_is_one_item(tmp_path):
    write_files(tmp_path, *(f"{c}/one/view_{n}.png" for c in ("bed", "desk") for n in range(3)))
    assert labels_by_name(tmp_path) == {"bed/one": "bed", "desk/one": "desk"}


def test_missing_and_empty_folders(tmp_path):
    with pytest.raises(RootshiftError, match="no such file or folder"):
        open_collection(tmp_path / "absent")
    with pytest.raises(RootshiftError, match="holds no images"):
        open_collection(tmp_path)


@pytest.mark.parametrize(
    "name", ["license", "README", "notes.txt", "train", "mask", "contact-sheets", "NA"]
)
def test_any_name_can_be_a_class(tmp_path, name):
    write_files(tmp_path, f"{name}/a.jpg", f"{name}/license.jpg", "test tube/a.jpg", "bus/a.jpg")
    assert open_collection(tmp_path).only_labelled().labels.count(name) == 2


def test_a_hidden_folder_of_the_users_is_reported(tmp_path):
    write_files(tmp_path, ".22/a.jpg", "9mm/a.jpg", ".git/a.jpg")
    assert open_collection(tmp_path).notes == (f"Hidden folders in {tmp_path} are left out: .22.",)


@pytest.mark.parametrize(
    "files",
    [
        ("train/mug/a.jpg", "train/pen/a.jpg", "test/mug/a.jpg", "pred/a.jpg"),
        ("train/mug/a.jpg", "train/pen/a.jpg", "unlabelled/a.jpg"),
        ("seg_train/a.jpg", "seg_test/a.jpg", "seg_pred/a.jpg"),
        ("Training/a.jpg", "Validation/a.jpg", "x/a.jpg", "y/a.jpg", "z/a.jpg"),
    ],
)
def test_splits_are_not_classes_whatever_lies_beside_them(tmp_path, files):
    with pytest.raises(RootshiftError, match="are splits"):
        open_collection(write_files(tmp_path, *files)).only_labelled()


@pytest.mark.parametrize(
    ("images", "masks"),
    [("images", "masks"), ("JPEGImages", "SegmentationClass"), ("train_img", "train_gt")],
)
def test_masks_are_neither_items_nor_a_class(tmp_path, images, masks):
    write_files(tmp_path, *(f"{c}/{f}/a.png" for c in ("ill", "well") for f in (images, masks)))
    assert labels_by_name(tmp_path) == {f"{c}/{images}/a.png": c for c in ("ill", "well")}
    alone = open_collection(tmp_path / "ill", whole_images=True)
    assert ([item.name for item in alone.items], len(alone.annotations)) == (["a.png"], 1)


def test_a_stray_shape_costs_no_photo_and_previews_are_reported(tmp_path):
    write_files(tmp_path / "photos", "part.stl", *(f"mug/{n}.jpg" for n in range(9)))
    photos = open_collection(tmp_path / "photos")
    assert (len(photos), photos.holds_shapes) == (10, False)
    write_files(tmp_path / "cad", "a.obj", "a.mtl", *(f"textures/{n}.jpg" for n in range(9)))
    write_files(tmp_path / "cad", "b/b.stl", "b/b.png")
    shapes = open_collection(tmp_path / "cad")
    assert [item.name for item in shapes.items] == ["a.obj", "b/b.stl"]
    assert "b/b.png, textures/0.jpg" in shapes.notes[0]


def test_the_clip_of_a_live_photo_is_left_out(tmp_path):
    collection = open_collection(write_files(tmp_path, "IMG_1.JPG", "IMG_1.MOV"))
    assert (len(collection), "IMG_1.MOV" in collection.notes[0]) == (1, True)
