"""Save the fixtures of a new format version: `python -m tests.formats.make`.

Fixtures of released versions never change. They stand for the files that users hold.
"""

import json
from pathlib import Path

import numpy as np

import rootshift
from rootshift.adaptation import storage
from tests.support import COLOURS, darkened, scene, tiny_backbone, tiny_network


def images(count, seed):
    random = np.random.default_rng(seed)
    labels = [[*COLOURS][number % 3] for number in range(count)]
    return [scene(random, label, size=(32, 32)) for label in labels], labels


def answers(folder):
    """What the model or index in `folder` says of the saved queries."""
    queries = np.load(folder.parent / "queries.npy")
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
    rootshift.index(source, root / "index", **tiny)
    (root / "index" / ".rootshift-lock").unlink(missing_ok=True)
    expected = {name: answers(root / name) for name in (*methods, "index")}
    (root / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
