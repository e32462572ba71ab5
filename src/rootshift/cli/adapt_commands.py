"""`rootshift adapt`, `predict`, `evaluate` and `sweep`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rootshift
from rootshift import defaults
from rootshift.cli import options
from rootshift.cli.classifier_options import ClassifierOptions, takes_classifier
from rootshift.cli.opener import Opener, numbers, reads_collections
from rootshift.cli.printing import columns, show


@reads_collections
def adapt(
    opener: Opener,
    source: options.Source,
    target: options.Target,
    out: Annotated[Path, Option(help="The folder for the model and its report.")],
    method: Annotated[
        defaults.Method, Option(help="How to adapt. none fits to the source alone.")
    ] = defaults.METHOD,
    target_labels: Annotated[
        Path | None, Option(help="A filled-in to_label.csv, to learn from and to measure with.")
    ] = None,
    backbone: Annotated[
        str | None,
        Option(
            help=f"Use this network alone: {options.BACKBONES}. Without it, {defaults.BACKBONE} "
            "is joined by other experts where it needs them."
        ),
    ] = None,
    weights: options.Weights = None,
    size: options.Size = None,
    preset: options.Preset = None,
    train: options.Train = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    backbone_rate: options.Rate = None,
    head_rate: options.Rate = None,
    adversary: options.Adversary = None,
    source_center: options.LossWeight = None,
    target_center: options.LossWeight = None,
    nuclear: options.LossWeight = None,
    pairs: Annotated[
        defaults.Pairs | None,
        Option(help="For levels: how to adapt each pair of patch groups [refine]."),
    ] = None,
    whole: Annotated[
        defaults.Whole | None,
        Option(help="For levels: fine-tune the backbone on the source first [frozen]."),
    ] = None,
    patches: Annotated[
        defaults.Patches | None,
        Option(help="For levels: pool patches from one feature map, or crop each [shared]."),
    ] = None,
    maps: Annotated[
        defaults.MapMethod | None,
        Option("--map-method", help="For levels: how to map the shift [evidence]."),
    ] = None,
    grouping: Annotated[
        defaults.Grouping | None,
        Option(help="For levels: group patches by the map, or at random [domainness]."),
    ] = None,
    domain_backbone: options.DomainBackbone = defaults.DOMAIN_BACKBONE,
    domain_weights: options.DomainWeights = None,
    source_up: options.SourceUp = None,
    target_up: options.TargetUp = None,
    device: options.Device = defaults.DEVICE,
    ray: options.Ray = None,
    seed: options.Seed = defaults.SEED,
    as_json: options.Json = False,
) -> None:
    """Fit a model that works on the target, without its labels."""
    given = locals()
    chosen = rootshift.Backbone(backbone or defaults.BACKBONE, weights, size)
    adaptation = rootshift.adapt(
        *opener.sides(source, target, source_up, target_up),
        out,
        method=method,
        backbone=chosen if backbone or weights or size else None,
        target_labels=target_labels,
        training=options.settings_from(rootshift.Training, given),
        levels=options.settings_from(rootshift.Levels, given),
        domain_backbone=rootshift.Backbone(domain_backbone, domain_weights),
        device=device,
        ray=ray,
        seed=seed,
        command=options.typed_command(),
    )
    details = adaptation.reason, f"Model: {out}. Report: {out / 'report.html'}"
    show(adaptation, as_json=as_json, details=details)


@takes_classifier
@reads_collections
def predict(
    opener: Opener,
    own: ClassifierOptions,
    model: options.ModelUnlessClassifier,
    out: Annotated[Path, Option(help="The file to write, or for yolo the folder.")],
    items: Annotated[
        str | None, Argument(metavar="INPUT", help=f"One file, or {options.COLLECTION}.")
    ] = None,
    format: Annotated[
        defaults.PredictionFormat | None,
        Option(help="coco and yolo are for boxes [csv, or coco if --out ends in .json]."),
    ] = None,
    side: options.Side = "target",
    up: options.Up = None,
    device: options.Device = defaults.DEVICE,
    ray: options.Ray = None,
    as_json: options.Json = False,
) -> None:
    """Classify images or shapes with a saved model, or images with your own."""
    chosen, items = own.model_and_items(model, items)
    collection = opener.open(items, up)
    predictions = rootshift.predict(
        chosen, collection, out, format=format, side=side, device=device, ray=ray
    )
    show(predictions, as_json=as_json, details=[f"Predictions: {out}"])


@takes_classifier
@reads_collections
def evaluate(
    opener: Opener,
    own: ClassifierOptions,
    model: options.ModelUnlessClassifier,
    labelled: Annotated[
        str | None, Argument(metavar="LABELLED", help=f"Items with labels: {options.COLLECTION}.")
    ] = None,
    target_labels: Annotated[
        Path | None, Option(help="A filled-in to_label.csv, in place of the items' own labels.")
    ] = None,
    gallery: Annotated[str | None, Option(help="Also score how each item ranks this.")] = None,
    html: options.Html = None,
    side: options.Side = "target",
    up: options.Up = None,
    gallery_up: options.Up = None,
    device: options.Device = defaults.DEVICE,
    ray: options.Ray = None,
    as_json: options.Json = False,
) -> None:
    """Measure a model's accuracy, and its retrieval against a gallery."""
    chosen, labelled = own.model_and_items(model, labelled)
    evaluation = rootshift.evaluate(
        chosen,
        opener.open(labelled, up, is_target=True),
        target_labels=target_labels,
        gallery=None if gallery is None else opener.open(gallery, gallery_up),
        html=html,
        side=side,
        device=device,
        ray=ray,
    )
    rows = [
        (c.name, c.count, f"{c.accuracy:.1%}", c.most_taken_for or "") for c in evaluation.classes
    ]
    table = columns(("class", "items", "accuracy", "most often taken for"), rows) if rows else []
    show(evaluation, as_json=as_json, details=table)


@reads_collections
def sweep(
    opener: Opener,
    source: options.Source,
    target: options.Target,
    out: Annotated[Path, Option(help="The folder for the table and the plots.")],
    queries: Annotated[str | None, Option(help="Labelled queries [the target itself].")] = None,
    vary: Annotated[
        str, Option(help="The weights to change, with commas.")
    ] = "source_center,target_center,nuclear",
    values: Annotated[str, Option(help="Their values, with commas.")] = ",".join(
        map(str, defaults.SWEEP_VALUES)
    ),
    grid: Annotated[bool, Option("--grid", help="Every combination, not one at a time.")] = False,
    backbone: options.BackboneName = defaults.BACKBONE,
    weights: options.Weights = None,
    size: options.Size = None,
    preset: options.Preset = None,
    train: options.Train = None,
    steps: options.Steps = None,
    batch_size: options.BatchSize = None,
    backbone_rate: options.Rate = None,
    head_rate: options.Rate = None,
    adversary: options.Adversary = None,
    source_center: options.LossWeight = None,
    target_center: options.LossWeight = None,
    nuclear: options.LossWeight = None,
    source_up: options.SourceUp = None,
    target_up: options.TargetUp = None,
    device: options.Device = defaults.DEVICE,
    seed: options.Seed = defaults.SEED,
    as_json: options.Json = False,
) -> None:
    """Try the network method's loss weights against labelled queries."""
    given = locals()
    result = rootshift.sweep(
        *opener.sides(source, target, source_up, target_up),
        out,
        queries=None if queries is None else opener.open(queries, target_up, is_target=True),
        vary=[name.strip().replace("-", "_") for name in vary.split(",")],
        values=numbers("--values", values, float),
        grid=grid,
        training=options.settings_from(rootshift.Training, given),
        backbone=rootshift.Backbone(backbone, weights, size),
        device=device,
        seed=seed,
        command=options.typed_command(),
    )
    rows = result.rows()
    table = columns([*rows[0]], ([f"{value:.4g}" for value in row.values()] for row in rows))
    show(result, as_json=as_json, details=[*table, f"Report: {out / 'report.html'}"])
