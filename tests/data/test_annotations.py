import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_masks

import rootshift
from rootshift.data import items
from tests import annotated
from tests.annotated import HEIGHT, NAMES, WIDTH, coco_of, scenes, write_coco, write_yolo
from tests.support import COLOURS, labels_by_name, pixels_of, tiny_backbone

MADE = scenes(4, seed=0)
EXPECTED = {
    f"{number:02d}.png#xywh={x},{y},{right - x},{bottom - y}": NAMES[index]
    for number, (_, objects) in enumerate(MADE)
    for index, x, y, right, bottom in objects
}
WRITERS = write_coco, write_yolo, annotated.write_voc, annotated.write_masks


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_gives_the_boxes_that_were_drawn(write, tmp_path):
    path = write(tmp_path / "set", MADE)
    archive = shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set")
    for given in (path, tmp_path / "set", archive):
        assert labels_by_name(given) == EXPECTED
    assert len(rootshift.open_collection(tmp_path / "set" / "images")) == len(MADE)


def test_the_order_in_a_coco_file_does_not_matter(tmp_path):
    data = {key: rows[::-1] for key, rows in coco_of(MADE).items()}
    turned = labels_by_name(write_coco(tmp_path / "coco", MADE, data))
    assert [*turned] == [*labels_by_name(write_yolo(tmp_path / "yolo", MADE))]


def test_each_box_is_cut_around_its_object_with_some_context(tmp_path):
    boxes = rootshift.open_collection(write_coco(tmp_path, MADE))
    for row, label in enumerate(boxes.labels):
        (picture,) = pixels_of(boxes.select([row]))
        assert tuple(picture[len(picture) // 2, len(picture) // 2]) == COLOURS[label]
        assert tuple(picture[len(picture) // 2, 0]) != COLOURS[label]


def test_an_image_is_decoded_once_for_all_its_boxes(tmp_path, monkeypatch, cache_folder):
    path, decoded, picture = write_coco(tmp_path / "set", MADE), [], items.ImageFile.picture
    monkeypatch.setattr(
        items.ImageFile, "picture", lambda *a, **k: decoded.append(1) or picture(*a, **k)
    )
    assert len(rootshift.features(path, backbone=tiny_backbone()).values) == len(EXPECTED)
    assert len(decoded) == len(MADE)


def test_a_turned_photo_has_its_boxes_where_a_viewer_shows_them(tmp_path):
    plain = pixels_of(rootshift.open_collection(path := write_yolo(tmp_path, MADE)).select([0]))
    exif = Image.Exif()
    exif[0x0112] = 6
    MADE[0][0].transpose(Image.Transpose.ROTATE_90).save(tmp_path / "images/00.png", exif=exif)
    assert labels_by_name(path) == EXPECTED
    assert (pixels_of(rootshift.open_collection(path).select([0])) == plain).all()


def test_polygons_and_run_lengths_give_masks_and_boxes(tmp_path):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    mask[10:30, 40:70] = 1
    packed = coco_masks.encode(mask)
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0, append=2))
    shapes = (
        [[40, 10, 70, 10, 70, 30, 40, 30]],
        {"size": packed["size"], "counts": packed["counts"].decode()},
        {"size": packed["size"], "counts": np.diff(edges, prepend=0).tolist()},
    )
    data = coco_of(MADE[:3])
    data["annotations"] = [
        {"image_id": 100 + number, "category_id": 1, "segmentation": shape}
        for number, shape in enumerate(shapes)
    ]
    images = rootshift.open_collection(write_coco(tmp_path, MADE[:3], data), whole_images=True)
    for annotation in images.annotations:
        assert annotation.objects().xyxy.tolist() == [[40, 10, 70, 30]]
        assert (annotation.foreground() == mask).all()


def test_a_detectors_results_are_read_with_their_scores(tmp_path):
    write_coco(tmp_path, MADE)
    results = [{**found, "score": 0.9} for found in coco_of(MADE)["annotations"]]
    results.append({"image_id": 100, "category_id": 1, "bbox": [1, 1, 9, 9], "score": 0.1})
    (file := tmp_path / "results.json").write_text(json.dumps(results))
    assert labels_by_name(file) == EXPECTED
    assert "score under 0.25" in rootshift.open_collection(file).notes[-1]
    assert len(rootshift.open_collection(file, min_score=0.05)) == len(EXPECTED) + 1


def test_a_stray_box_and_a_missing_image_are_skipped_with_their_places(tmp_path):
    data = coco_of(MADE)
    data["annotations"][1]["bbox"] = [500, 10, 20, 20]
    file = write_coco(tmp_path, MADE, data)
    (tmp_path / "images" / "03.png").unlink()
    missing, stray = rootshift.open_collection(file).skipped
    assert (missing.path, stray.path) == ("03.png", "00.png")
    assert missing.reason.endswith("(images[3])")
    assert stray.reason.endswith("lies outside its 160 x 120 image (annotations[1])")


def test_an_unknown_class_is_refused_with_its_place(tmp_path):
    data = coco_of(MADE)
    data["annotations"][2]["category_id"] = 8
    with pytest.raises(rootshift.RootshiftError, match=r"annotations\[2\]: its category_id, 8"):
        rootshift.open_collection(write_coco(tmp_path / "coco", MADE, data))
    file = write_yolo(tmp_path / "yolo", MADE)
    (tmp_path / "yolo/labels/01.txt").write_text("\n7 0.5 0.5 0.1 0.1")
    with pytest.raises(rootshift.RootshiftError, match=r"01\.txt, line 2: has the class 7"):
        rootshift.open_collection(file)


def test_labels_as_windows_saves_them_give_the_same_boxes(tmp_path):
    path = write_yolo(tmp_path, MADE)
    for file in [path, *tmp_path.glob("labels/*")]:
        file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    assert labels_by_name(path) == labels_by_name(tmp_path) == EXPECTED


def test_images_that_were_resized_after_labelling_are_not_cut_in_the_wrong_place(tmp_path):
    path = write_coco(tmp_path, MADE)
    MADE[0][0].resize((320, 240)).save(tmp_path / "images" / "00.png")
    with pytest.raises(rootshift.RootshiftError, match="annotations are for 160 x 120"):
        rootshift.features(path, backbone=tiny_backbone())


@pytest.mark.parametrize("given", ["data.yaml", "."])
def test_the_keypoints_of_a_pose_are_no_polygon_and_no_score(given, tmp_path):
    settings = write_yolo(tmp_path, MADE)
    settings.write_text(settings.read_text() + "kpt_shape: [3, 3]\n")
    for file in tmp_path.glob("labels/*"):
        file.write_text(file.read_text().replace("\n", " 0.1 0.2 2 0.9 0.8 1 0 0 0\n"))
    assert labels_by_name(tmp_path / given) == EXPECTED
