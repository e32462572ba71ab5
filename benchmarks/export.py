"""An exported model under ONNX Runtime beside `predict`, from Amazon to Webcam."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

import rootshift
from benchmarks import tasks
from benchmarks.common import argument_parser, print_table


def agreement(task, method, backbone):
    adapted = rootshift.adapt(task.source, task.target, method=method, backbone=backbone)
    with tempfile.TemporaryDirectory() as scratch:
        exported = rootshift.export(adapted.model, Path(scratch, "model.onnx"))
        session = onnxruntime.InferenceSession(exported.file)
    same = 0
    for item, label in zip(task.target.items, adapted.predictions.labels, strict=True):
        image = Image.open(item.location())
        pixels = image.convert("RGB").resize((224, 224), Image.Resampling.BICUBIC)
        probabilities = session.run(["probabilities"], {"pixels": np.asarray(pixels)[None]})[0]
        same += exported.classes[probabilities.argmax()] == label
    return method, backbone, f"{same} of {len(task.target)} ({same / len(task.target):.1%})"


if __name__ == "__main__":
    parser = argument_parser(__doc__)
    parser.add_argument("--methods", nargs="+", default=["refine"])
    parser.add_argument("--backbone", default="dinov2-small")
    args = parser.parse_args()
    rows = (agreement(tasks.office(args.data), method, args.backbone) for method in args.methods)
    print_table(("Method", "Backbone", "Same label as predict"), rows)
