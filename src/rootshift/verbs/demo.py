"""`demo`: every capability, on data that it makes itself."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rootshift import defaults
from rootshift.adaptation.training.training_settings import Training
from rootshift.encoders.backbones import Backbone
from rootshift.outputs import staged_folder
from rootshift.results import Result
from rootshift.verbs.adapting import adapt, sweep
from rootshift.verbs.applying import evaluate, export, predict
from rootshift.verbs.arguments import PathLike
from rootshift.verbs.demo_data import train_demo_classifier, write_demo_data
from rootshift.verbs.explaining import explain
from rootshift.verbs.rendering import render
from rootshift.verbs.retraining import repair
from rootshift.verbs.searching import index, search
from rootshift.verbs.watching import monitor


@dataclass(frozen=True)
class Step:
    name: str
    outcome: str


@dataclass(frozen=True)
class Demo(Result):
    report: str
    steps: tuple[Step, ...]

    @property
    def headline(self) -> str:
        return f"Start with the report: {self.report}"

    def rows(self) -> list[dict[str, Any]]:
        return [vars(step).copy() for step in self.steps]


def demo(
    out: PathLike = defaults.DEMO_FOLDER,
    *,
    device: str = defaults.DEVICE,
    seed: int = defaults.SEED,
    on_step: Callable[[Step], None] | None = None,
) -> Demo:
    """Run everything on a made-up shift: clean digits against photographed ones.

    Args:
        out: The folder for the data and all the results.
        device: Where to compute. See `Engine`.
        seed: One seed gives one result on one machine.
        on_step: Called with each result as it is ready.

    Example:
        >>> rootshift.demo("demo").report
    """
    out, steps = Path(out), []
    with staged_folder(out / "data", "demo") as folder:
        write_demo_data(folder, seed=seed)
    clean, photographed, shapes = (out / "data" / n for n in ("clean", "photographed", "shapes"))
    model = out / "model"
    on_device: dict[str, Any] = {"device": device}
    seeded = {**on_device, "seed": seed}

    def record(name: str, result: Result) -> None:
        steps.append(Step(name, result.headline))
        if on_step:
            on_step(steps[-1])

    record("explain", explain(clean, photographed, out / "explain", costs=1, **seeded))
    record("adapt", adapt(clean, photographed, model, **seeded))
    record("predict", predict(model, photographed, out / "predictions.csv", **on_device))
    page = out / "evaluation.html"
    record("evaluate", evaluate(model, photographed, gallery=clean, html=page, **on_device))
    record("index", index(clean, out / "index", model=model, **on_device))
    queries = [min(folder.iterdir()) for folder in sorted(photographed.iterdir())]
    record("search", search(out / "index", queries, html=out / "search.html", **on_device))

    mine = train_demo_classifier(clean, seed=seed)
    record("evaluate --classifier", evaluate(mine, photographed, **on_device))
    record("monitor", monitor(clean, photographed, out / "monitor", model=mine, **on_device))
    taught: dict[str, Any] = {"classifier": mine, "teacher": model, "steps": 200}
    repaired = repair(clean, photographed, out / "repaired", **taught, **seeded)
    record("repair", repaired)
    record("evaluate, once repaired", evaluate(repaired.classifier, photographed, **on_device))

    # A small backbone and short runs: these show each method beside `none`, not at its best.
    small, short = Backbone("resnet18", size=128), Training(steps=300, batch_size=32)
    trainings: dict[defaults.Method, Training | None] = {
        "none": None,
        "network": short,
        "finetune": Training(steps=100),
        "levels": None,
    }
    for method, training in trainings.items():
        options: dict[str, Any] = {"method": method, "backbone": small, "training": training}
        found = evaluate(
            adapt(clean, photographed, **options, **seeded).model, photographed, **on_device
        )
        record(f"adapt --backbone resnet18 --size 128 --method {method}", found)
    swept: dict[str, Any] = {"vary": ["nuclear"], "values": [0, 0.01], "training": short}
    record("sweep", sweep(clean, photographed, out / "sweep", backbone=small, **swept, **seeded))

    record("render", render(shapes, out / "views"))
    index(shapes, out / "shape-index", backbone=small, **on_device)
    page = out / "shape-search.html"
    record("search shapes", search(out / "shape-index", shapes, k=3, html=page, **on_device))
    if find_spec("onnxscript"):
        record("export", export(model, out / "model.onnx"))
    return Demo(str(out / "explain" / "report.html"), tuple(steps))
