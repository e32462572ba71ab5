"""The images from which the monitor's batches are drawn, and what several models say of them.

Each collection is cut into three: images that models train on, the reference, and a pool for the
batches. The pool is changed in many ways. What is read from it is kept in files between runs.
"""

import tempfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image, ImageDraw
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

import rootshift
from benchmarks import field_cases as cases
from benchmarks import user_models as users
from benchmarks.common import compute_parser, in_parallel
from benchmarks.planted_causes import WAYS
from rootshift.adaptation.models.model import decide
from rootshift.classifier.as_model import classifier_model
from rootshift.classifier.checking import as_stated
from rootshift.classifier.user_model import open_user_model
from rootshift.data.decoded import decoded_once
from rootshift.data.preprocessing import Preprocessing
from rootshift.monitoring.frames import Frames

FOLDER = Path(tempfile.gettempdir()) / "rootshift-monitor-streams"
# The set, the domain that is watched, and another domain. The settings were chosen on `TUNED`.
TUNED = (("aerial", "rsscn7", "ucmerced"), ("clothing", "photo", "fashion_mnist"))
UNSEEN = (
    ("cracks", "road", "masonry"),
    ("meter_digits", "wheel", "lcd"),
    ("office31", "amazon", "webcam"),
    ("steel_defects", "neu", "xsdd"),
)
POOL, MOST, CHANGED, BROKEN = 240, 500, 100, 25


def _way(cause, number, *strengths):
    way = WAYS[cause][number]
    return {f"{cause}, {way.label} {strength}": (way.change, strength) for strength in strengths}


def _turned(photo, degrees, _):
    return photo.rotate(degrees, Image.BILINEAR, fillcolor=photo.getpixel((0, 0)))


def _covered(photo, share, _):
    covered = photo.copy()
    ImageDraw.Draw(covered).rectangle((0, 0, share * photo.width, photo.height), (60, 45, 40))
    return covered


def _dead(photo, level, random):
    return Image.fromarray(random.normal(level, 3, (224, 224, 3)).clip(0, 255).astype(np.uint8))


CHANGES = {
    **_way("brightness", 0, 0.75, 0.4, 0.15),
    **_way("brightness", 2, 1.3, 2.5),
    **_way("contrast", 0, 0.7, 0.25),
    **_way("saturation", 0, 0.0),
    **_way("color_cast", 0, 0.08, 0.3),
    **_way("channel_order", 0, 1.0),
    **_way("blur", 0, 0.004, 0.012, 0.025, 0.05),
    **_way("noise", 0, 8, 30, 70),
    **_way("compression", 0, 40, 5),
    **_way("object_size", 0, 0.8, 0.4),
    **_way("overlay", 0, 0.5),
    **_way("overlay", 2, 0.15),
    **{f"turned {degrees}": (_turned, degrees) for degrees in (8, 90)},
    **{f"covered {share}": (_covered, share) for share in (0.3, 0.7)},
}
BLANKS = {"black": 4, "grey": 128, "white": 253}


def file_of(stream):
    return FOLDER / f"{stream[0]}-{stream[1]}.safetensors"


def parts(data, name, side):
    whole = cases.domain(data, name, side)
    order = np.random.default_rng(0).permutation(len(whole))
    pool, rest = order[:POOL], order[POOL:]
    # Sorted by class and dealt in turn, so that both have every class.
    rest = rest[np.argsort(whole.class_indices()[rest], kind="stable")]
    training, reference = whole.select(rest[::2]), whole.select(rest[1::2])
    return *(part.sample(MOST, seed=0) for part in (training, reference)), whole.select(pool)


def collections(data, stream):
    _, reference, pool = parts(data, *stream[:2])
    yield "reference", reference
    yield "clean", pool
    yield "other domain", cases.domain(data, *stream[::2]).sample(CHANGED, seed=0)
    photos = [item.picture(Preprocessing()).resize((224, 224)) for item in pool.items[:CHANGED]]
    random = np.random.default_rng(0)

    def changed(name, change, strength, originals):
        images = [change(photo, strength, random) for photo in originals]
        return name, rootshift.open_collection((images, pool.labels[: len(images)]))

    yield from (changed(name, *way, photos) for name, way in CHANGES.items())
    yield from (changed(name, _dead, level, photos[:BROKEN]) for name, level in BLANKS.items())
    yield changed("frozen", WAYS["noise"][0].change, 3, photos[:1] * BROKEN)


def watched_models(data, stream, engine):
    training = parts(data, *stream[:2])[0]
    other = cases.domain(data, *stream[::2]).sample(300, seed=0)
    models = {"adapted": rootshift.adapt(other, training, engine=engine).model}
    prepared = users.SIZE, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD, training.classes
    for architecture in users.ARCHITECTURES:
        network = users.trained(training, architecture, engine.runtime)
        mine = rootshift.Classifier(network, None, *prepared)
        opened = open_user_model(mine, (), engine.runtime.device)
        models[architecture] = classifier_model(as_stated(opened))
    return models


def read(data, stream, device):
    """Tensors by the name of a collection and of a column."""
    if not file_of(stream).exists():
        engine, found = rootshift.Engine(device), {}
        models, classes = (
            watched_models(data, stream, engine),
            cases.domain(data, *stream[:2]).classes,
        )
        for name, collection in collections(data, stream):
            images = decoded_once(collection, (224, users.SIZE), full_size=False)
            features = engine.read(images, engine.encoder("dinov2-small")).features
            columns = Frames.of(images.items, features)._asdict()
            columns["features"] = columns["features"].half()
            columns["labels"] = torch.tensor([*map(classes.index, collection.labels)])
            for kind, model in models.items():
                decisions = decide(
                    model.head, model.read(images, "target", engine).features, "target"
                )
                indices = torch.tensor([*map(classes.index, model.classes)])
                columns[f"{kind} answers"] = indices[decisions.class_indices]
            found |= {f"{name}/{column}": values for column, values in columns.items()}
        FOLDER.mkdir(exist_ok=True)
        safetensors.torch.save_file(found, file_of(stream))
    nested = {}
    for key, values in safetensors.torch.load_file(file_of(stream)).items():
        name, column = key.split("/")
        nested.setdefault(name, {})[column] = values.float() if column == "features" else values
    return nested


def _prepare(*arguments):
    read(*arguments)


if __name__ == "__main__":
    args = compute_parser(__doc__).parse_args()
    list(in_parallel(_prepare, [(args.data, s, args.device) for s in TUNED + UNSEEN], args.jobs))
