import json

import pytest
import torch
from pycocotools.coco import COCO

import rootshift
from rootshift.adaptation.labelling.candidates import Candidates
from rootshift.adaptation.pipeline import fit_and_estimate
from rootshift.adaptation.problem import Problem
from rootshift.adaptation.refine.frozen_methods import fit_source_only, refine_problem
from rootshift.data.annotations.empty_places import empty_boxes
from rootshift.data.collection import Collection
from tests.annotated import NAMES, coco_of, scenes, write_coco, write_voc, write_yolo
from tests.support import labels_by_name, read_csv, run, tiny_backbone

BACKBONE = tiny_backbone()
TARGET = scenes(8, seed=2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxes")
    write_yolo(folder / "source", scenes(24, seed=1))
    write_voc(folder / "true", TARGET)
    wrong = coco_of(TARGET)
    for found in wrong["annotations"]:
        found["category_id"] = 1
    wrong["annotations"][0]["segmentation"] = [[1, 1, 9, 1, 9, 9]]
    write_coco(folder / "wrong", TARGET, wrong)
    rootshift.adapt(folder / "source", folder / "wrong", folder / "model", backbone=BACKBONE)
    return folder


@pytest.fixture(scope="module")
def boxes_model(folder):
    return rootshift.load_model(folder / "model", module=BACKBONE.network)


def test_the_targets_boxes_are_relabelled_whatever_their_own_classes(folder, boxes_model):
    rows = read_csv(folder / "model" / "predictions.csv")
    assert {row["path"]: row["label"] for row in rows} == labels_by_name(folder / "true")
    assert rows[0]["path"] == "{image}#xywh={x},{y},{width},{height}".format(**rows[0])
    other = rootshift.adapt(folder / "source", folder / "true", backbone=BACKBONE)
    assert [str(p.confidence) for p in other.predictions.predictions] == [
        row["confidence"] for row in rows
    ]
    assert rootshift.evaluate(boxes_model, folder / "true").accuracy == 1


def test_the_boxes_of_an_image_stay_together(folder):
    engine = rootshift.Engine("cpu")
    read = engine.read(rootshift.open_collection(folder / "true"), engine.encoder(BACKBONE))
    images = [item.name.partition("#")[0] for item in read.collection.items]
    assert len({*zip(images, read.groups, strict=True)}) == len({*read.groups}) == len(TARGET)


def test_predictions_are_written_for_training_a_detector(folder, boxes_model, tmp_path):
    for out, options in (("new.json", {}), ("yolo", {"format": "yolo"})) * 2:
        rootshift.predict(boxes_model, folder / "wrong", tmp_path / out, **options)
    truth = labels_by_name(folder / "true")
    assert labels_by_name(tmp_path / "yolo" / "data.yaml") == truth
    assert labels_by_name(tmp_path / "new.json", image_root=folder / "wrong" / "images") == truth
    written = COCO(tmp_path / "new.json").anns.values()
    assert {found["given_category"] for found in written} == {NAMES[0]}
    assert sum("segmentation" in found for found in written) == 1
    with pytest.raises(rootshift.RootshiftError, match="has no boxes"):
        rootshift.predict(boxes_model, folder / "true" / "images", tmp_path / "no", format="yolo")


def test_yolo_copies_stay_inside_their_folder(folder, boxes_model, tmp_path):
    data = coco_of(TARGET)
    for image in data["images"]:
        image["file_name"] = str(folder / "true" / "images" / image["file_name"])
    (tmp_path / "far.json").write_text(json.dumps(data))
    rootshift.predict(boxes_model, tmp_path / "far.json", tmp_path / "out", format="yolo")
    assert len([*tmp_path.glob("out/images/*.png")]) == len(TARGET)


def test_objects_are_searched_across_collections(folder, tiny, tmp_path):
    assert run("index", folder / "source", "--out", tmp_path / "index", *tiny).code == 0
    found = rootshift.search(tmp_path / "index", folder / "true", k=1, html=tmp_path / "page.html")
    truth = labels_by_name(folder / "true")
    assert [row["label"] for row in found.rows()] == [truth[row["query"]] for row in found.rows()]
    assert (tmp_path / "page.html").read_text().count("<img") > 20


def test_explain_names_the_classes_that_changed(folder, tmp_path):
    target = write_coco(tmp_path / "b", scenes(24, 3, kept=(1, 0.2, 1), radii=(14, 14, 9)))
    options = {"backbone": BACKBONE, "domain_backbone": BACKBONE, "maps": 0}
    found = rootshift.explain(folder / "source", target, tmp_path / "report", **options)
    aspects = {c.name: {finding.aspect for finding in c.findings} for c in found.objects}
    assert (aspects["green"], aspects["blue"], "size" in aspects["red"]) == ({"count"}, set(), True)
    assert "Most at risk: green (the count falls" in found.headline
    assert "class by class" in (tmp_path / "report" / "report.html").read_text()


@pytest.mark.parametrize("has_model", [False, True])
def test_monitor_raises_an_alarm_when_a_class_goes(folder, boxes_model, tmp_path, has_model):
    options = {"backbone": BACKBONE, "model": boxes_model if has_model else None}
    same, thinned = (
        rootshift.monitor(folder / "source", write_coco(tmp_path / n, m), tmp_path / "w", **options)
        for n, m in (("a", scenes(20, 4)), ("b", scenes(20, 5, kept=(1, 0.1, 1))))
    )
    assert (same.status, thinned.status) == ("ok", "alarm")
    assert thinned.reasons[0].finding.startswith("green: the count falls")


def test_a_false_box_is_flagged_also_when_the_target_has_many(folder, tmp_path):
    made = scenes(20, seed=5)
    cells = [(0, x + 6, y + 6, x + 34, y + 34) for x in range(0, 160, 40) for y in (0, 40, 80)]
    false = set()
    for number, (_, objects) in enumerate(made):
        taken = {(x // 40, y // 40) for _, x, y, _, _ in objects}
        for cell in [c for c in cells if (c[1] // 40, c[2] // 40) not in taken][:3]:
            objects.append(cell)
            false.add(f"{number:02d}.png#xywh={cell[1]},{cell[2]},28,28")
    write_coco(tmp_path / "found", made)
    rootshift.adapt(folder / "source", tmp_path / "found", tmp_path / "model", backbone=BACKBONE)
    model = rootshift.load_model(tmp_path / "model", module=BACKBONE.network)
    found = rootshift.predict(model, tmp_path / "found").predictions
    flagged = {prediction.path for prediction in found if prediction.unfamiliar}
    assert false <= flagged
    assert len(flagged - false) < 0.1 * len(found)


def test_every_model_that_labels_may_choose_flags_empty_places(folder):
    source, target = (rootshift.open_collection(folder / side) for side in ("source", "true"))
    engine = rootshift.Engine("cpu")
    problem = Problem.read(source, target, engine.encoder(BACKBONE), engine, seed=0)
    checked = fit_and_estimate(problem, fit_source_only)
    empty = Collection.of("empty", empty_boxes(target.items, 20, seed=1))
    features = engine.read(empty, problem.encoder).features
    # With no landmark too far away, only the boundary can raise the flag.
    other = refine_problem(problem)
    other.baseline.familiarity.radii.fill_(torch.inf)
    members = Candidates.of(problem, other, checked.fit, with_experts=False).members
    assert members[1].head is other.baseline
    assert other.baseline.familiarity.get().flags(features).float().mean() > 0.9


def test_empty_places_touch_no_object_and_need_all_of_an_images_boxes(folder):
    boxes = rootshift.open_collection(folder / "source")
    images = boxes.whole_images
    masks = {i.name: a.foreground() for i, a in zip(images.items, images.annotations, strict=True)}
    empty = empty_boxes(boxes.items, 40, seed=0)
    assert len(empty) == 40
    for box in empty:
        left, top, right, bottom = box.xyxy
        assert masks[box.scene.image.name][top:bottom, left:right].mean() < 0.1
    assert not empty_boxes(boxes.items[::2], 40, seed=0)
