"""Boxes with the classes that a model gave them, as COCO or YOLO for training a detector."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import msgspec
import yaml

from rootshift.adaptation.models.model import Prediction, Predictions
from rootshift.data.annotations.annotation import BoxAnnotation, Size
from rootshift.data.annotations.coco import CocoObject
from rootshift.data.annotations.crops import box_name, with_objects
from rootshift.data.collection import Collection
from rootshift.data.files import Reader
from rootshift.data.items import ImageFile
from rootshift.report.predictions import write_predictions

_COCO_INFO = {"description": "Boxes classified by rootshift"}
COCO_SIGNATURE = _COCO_INFO["description"].encode()


class _Box(NamedTuple):
    xywh: tuple[int, int, int, int]
    prediction: Prediction
    given: str  # Its class in the input.
    outline: object


def write_coco(
    images: Collection, predictions: Predictions, classes: Sequence[str], file: Path
) -> None:
    ids = {name: number for number, name in enumerate(classes, start=1)}
    pictures: list[dict[str, Any]] = []
    objects: list[dict[str, Any]] = []
    for number, (image, (width, height), boxes) in enumerate(_scenes(images, predictions), start=1):
        pictures.append({"id": number, "file_name": image.name, "width": width, "height": height})
        for xywh, prediction, given, outline in boxes:
            found = {
                "id": len(objects) + 1,
                "image_id": number,
                "category_id": ids[prediction.label],
                "bbox": xywh,
                "area": xywh[2] * xywh[3],
                "iscrowd": 0,
                "confidence": prediction.confidence,
                "unfamiliar": prediction.unfamiliar,
                "given_category": given,
            }
            if isinstance(outline, CocoObject) and outline.segmentation:
                found |= {"segmentation": outline.segmentation, "iscrowd": int(outline.iscrowd)}
            objects.append(found)
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    data = {"info": _COCO_INFO, "images": pictures, "categories": categories}
    file.write_bytes(msgspec.json.encode({**data, "annotations": objects}))


def write_yolo(
    images: Collection, predictions: Predictions, classes: Sequence[str], folder: Path
) -> None:
    """With copies of the images, since YOLO finds each one's labels by its path."""
    numbers, taken = {name: number for number, name in enumerate(classes)}, set[str]()
    with Reader() as reader:
        scenes = sorted(_scenes(images, predictions), key=lambda scene: scene[0].position)
        for image, (width, height), boxes in scenes:
            # The name may be absolute, lead upward, or differ from another in its suffix alone.
            path = PurePosixPath(image.name)
            stem = "_".join(part for part in path.with_suffix("").parts if part not in ("/", ".."))
            while stem.casefold() in taken:
                stem += "_"
            taken.add(stem.casefold())
            copy, labels = folder / "images" / (stem + path.suffix), folder / "labels"
            copy.parent.mkdir(exist_ok=True)
            labels.mkdir(exist_ok=True)
            with image.file.fetch(reader).open() as original, copy.open("wb") as stream:
                shutil.copyfileobj(original, stream)
            lines = (
                f"{numbers[prediction.label]} {(x + w / 2) / width:.6f} {(y + h / 2) / height:.6f} "
                f"{w / width:.6f} {h / height:.6f}\n"
                for (x, y, w, h), prediction, *_ in boxes
            )
            (labels / f"{stem}.txt").write_text("".join(lines))
    settings = {"train": "images", "val": "images", "names": dict(enumerate(classes))}
    (folder / "data.yaml").write_text(yaml.safe_dump(settings))
    write_predictions(predictions, folder / "predictions.csv")


def _scenes(
    images: Collection, predictions: Predictions
) -> Iterator[tuple[ImageFile, Size, list[_Box]]]:
    """An image with a box that could not be read is left out, or the box would be background."""
    by_name = {prediction.path: prediction for prediction in predictions.predictions}
    images, found = with_objects(images)
    for image, annotation, objects in zip(images.items, images.annotations, found, strict=True):
        assert isinstance(image, ImageFile)
        outlines = annotation.outlines if isinstance(annotation, BoxAnnotation) else None
        boxes = [
            _Box((x, y, right - x, bottom - y), answer, given, outlines and outlines[row])
            for row, ((x, y, right, bottom), given) in enumerate(
                zip(objects.xyxy.tolist(), objects.classes, strict=True)
            )
            if (answer := by_name.get(box_name(image, (x, y, right, bottom))))
        ]
        if len(boxes) == len(objects.classes):
            yield image, objects.size, boxes
