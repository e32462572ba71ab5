"""Time and peak memory of `adapt` on large targets of made-up features, each in a new process."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import argument_parser, print_table, run_python

WIDTH = 384
SOURCE_ITEMS = 10_000
CASES = ((10_000, 31), (100_000, 31), (100_000, 1000))
CLASS_SPREAD, SHIFT_SPREAD = 0.25, 0.3  # Of each feature, against 1 within a class.

ADAPT = """
import sys, numpy, rootshift
data = numpy.load(sys.argv[1])
source = rootshift.Features(data["source"], data["source_labels"])
result = rootshift.adapt(source, rootshift.Features(data["target"]), sys.argv[2])
print(result.adapted, numpy.mean(numpy.int64(result.predictions.labels) == data["target_labels"]))
"""


def write_task(file, items, classes):
    random = np.random.default_rng(0)
    means = random.normal(0, CLASS_SPREAD, (classes, WIDTH)).astype(np.float32)
    shift = random.normal(0, SHIFT_SPREAD, WIDTH).astype(np.float32)
    arrays = {}
    for side, count, offset in (("source", SOURCE_ITEMS, 0), ("target", items, shift)):
        labels = arrays[f"{side}_labels"] = np.arange(count) % classes
        arrays[side] = means[labels] + offset + random.standard_normal((count, WIDTH), np.float32)
    np.savez(file, **arrays)


def measure(items, classes):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_task(folder / "task.npz", items, classes)
        seconds, peak, output = run_python(
            "-c", ADAPT, folder / "task.npz", folder / "model", cache=folder / "cache"
        )
        weights = sum(file.stat().st_size for file in folder.glob("model/*.safetensors"))
    adapted, accuracy = output.split()
    figures = f"{seconds:.0f}", f"{peak / 1e9:.1f}", f"{weights / 1e6:.0f}"
    return f"{items:,}", f"{classes:,}", *figures, adapted, f"{float(accuracy):.1%}"


def main():
    argument_parser(__doc__).parse_args()
    header = "Target items", "Classes", "Seconds", "Peak GB", "Model MB", "Adapted", "Accuracy"
    print_table(header, (measure(*case) for case in CASES))


if __name__ == "__main__":
    main()
