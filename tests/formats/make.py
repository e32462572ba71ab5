"""Save the fixtures of a new format version: `python -m tests.formats.make`.

Fixtures of released versions never change. They stand for the files that users hold.
"""

import copy
import json
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory
from unittest import mock

import numpy as np
from PIL import ImageOps

import rootshift
from rootshift.adaptation.experts import ensemble, small_network
from rootshift.adaptation.models import storage
from rootshift.adaptation.refine import refinement
from rootshift.encoders import backbones
from rootshift.encoders.descriptors import Textures
from tests.support import COLOURS, darkened, scene, tiny_backbone, tiny_network, write_shapes


def images(count, seed):
    random = np.random.default_rng(seed)
    labels = [[*COLOURS][number % 3] for number in range(count)]
    return [scene(random, label, size=(32, 32)) for label in labels], labels


def with_descriptors(source, target):
    """A model of every descriptor, with a tiny random network for each pretrained one."""
    resnet = backbones.untrained_network("test_resnet", 224)

    def compressible_textures(*arguments):
        textures = Textures(*arguments)
        textures.projection.sign_()
        return textures

    with (
        mock.patch.object(
            backbones, "SHORT_NAMES", dict.fromkeys(backbones.SHORT_NAMES, "test_resnet")
        ),
        mock.patch.object(backbones, "_timm_network", lambda *_, **__: copy.deepcopy(resnet)),
        mock.patch.object(backbones, "_hub_weights", str),
        mock.patch.object(backbones, "read_tensors"),
        mock.patch.object(ensemble, "Textures", side_effect=compressible_textures, SIZE=112),
        mock.patch.object(ensemble, "helpers_for", lambda _: [*ensemble.TITLES][1:]),
        mock.patch.object(small_network, "SCHEDULE", replace(small_network.SCHEDULE, steps=50)),
        mock.patch.object(refinement, "weigh_experts", side_effect=[[1.0], [0.0, 0.0, 0.5, 0.5]]),
        mock.patch.object(refinement, "_sign_of_harm", return_value=None),
    ):
        model = rootshift.adapt(source, target).model
    assert list(model.extractor.parts) == ["textures", "gradients", "small_network"]
    return model


def with_labels(source, target):
    """A trained model that has learned a new class, and items of no class."""
    names = ["blue", "amber", "red", "none", "green", "red"] * 3
    options = {"backbone": tiny_backbone(32), "training": rootshift.Training(steps=5)}
    with NamedTemporaryFile("w", suffix=".csv") as file:
        file.write("path,label\n" + "".join(f"{row},{name}\n" for row, name in enumerate(names)))
        file.flush()
        return rootshift.adapt(
            source, target, method="finetune", target_labels=file.name, **options
        ).model


def of_shapes():
    with TemporaryDirectory() as folder:
        shapes = write_shapes(Path(folder), 3, "off", seed=0)
        options = {"backbone": tiny_backbone(32), "training": rootshift.Training(steps=20)}
        return rootshift.adapt(shapes, shapes, method="network", **options).model


def answers(folder):
    """What the model or index in `folder` says of the saved queries."""
    queries = np.load(folder.parent / "queries.npy")
    if folder.name == "scaled":
        queries = queries.astype(np.uint16) * 16
    if (folder / "index.json").exists():
        found = rootshift.search(rootshift.open_index(folder, module=tiny_network()), queries, k=2)
        return [[row["path"], row["distance"]] for row in found.rows()]
    found = rootshift.predict(rootshift.load_model(folder, module=tiny_network()), queries)
    return [[prediction.label, prediction.confidence] for prediction in found.predictions]


def main():
    root = Path(__file__).parent / f"v{storage.FORMAT}"
    root.mkdir()
    source, target = images(30, seed=1), [darkened(image) for image in images(24, seed=2)[0]]
    np.save(root / "queries.npy", np.stack(images(6, seed=3)[0]))
    tiny = {"backbone": tiny_backbone(32)}
    lenet = {"backbone": rootshift.Backbone("lenet", size=16)}
    methods = {
        "refine": tiny,
        "network": {**lenet, "training": rootshift.Training(steps=60, batch_size=8)},
        "levels": {**tiny, "domain_backbone": tiny_backbone(32)},
    }
    for method, options in methods.items():
        (root / method).mkdir()
        model = rootshift.adapt(source, target, method=method, **options).model
        storage.write_model(model, root / method)
    (root / "experts").mkdir()
    inverted = list(map(ImageOps.invert, target))
    storage.write_model(with_descriptors(source, inverted), root / "experts")
    (root / "scaled").mkdir()
    deep = [np.asarray(image, np.uint16) * 16 for image in source[0]], source[1]
    chosen = rootshift.open_collection(deep, window=(100, 4000), bands=(1,))
    storage.write_model(rootshift.adapt(chosen, chosen, **tiny).model, root / "scaled")
    (root / "labelled").mkdir()
    storage.write_model(with_labels(source, target), root / "labelled")
    (root / "shapes").mkdir()
    storage.write_model(of_shapes(), root / "shapes")
    rootshift.index(source, root / "index", **tiny)
    (root / "index" / ".rootshift-lock").unlink(missing_ok=True)
    expected = {
        folder.name: answers(folder) for folder in sorted(root.iterdir()) if folder.is_dir()
    }
    (root / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
