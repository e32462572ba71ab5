"""`rootshift explain`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import rootshift
from rootshift import defaults
from rootshift.cli import options
from rootshift.cli.classifier_options import ClassifierOptions, takes_classifier
from rootshift.cli.opener import Opener, reads_collections
from rootshift.cli.printing import show, slice_table

if TYPE_CHECKING:
    from rootshift.diagnosis.explanation import Explanation

NOT_PASSED = 1


@takes_classifier
@reads_collections
def explain(
    opener: Opener,
    own: ClassifierOptions,
    source: options.Source,
    target: options.Target,
    out: Annotated[Path, Option(help="The folder for the report.")],
    maps: Annotated[int, Option(help="How many images of each side get a map.")] = defaults.MAPS,
    map_method: Annotated[
        defaults.MapMethod,
        Option(help="evidence takes one pass. occlusion covers each spot in turn."),
    ] = defaults.MAP_METHOD,
    square: Annotated[
        int, Option(help="For occlusion: the side of the covering square, in pixels.")
    ] = defaults.OCCLUSION_SQUARE,
    stride: Annotated[
        int, Option(help="For occlusion: the square's step, in pixels.")
    ] = defaults.OCCLUSION_STRIDE,
    sample: Annotated[
        int, Option(help="The most images to draw from each side.")
    ] = defaults.SAMPLE,
    quick: Annotated[bool, Option("--quick", help="Skip the causes and the accuracy.")] = False,
    masks: Annotated[Path | None, Option(help="Object masks, in source/ and target/.")] = None,
    target_labels: Annotated[
        Path | None, Option(help="Labels of random target images, to measure your classifier on.")
    ] = None,
    costs: Annotated[
        int | None,
        Option(help="For how many causes to measure accuracy [3, or all for your classifier]."),
    ] = None,
    fail_above: Annotated[
        float | None,
        Option(min=0, max=1, metavar="AUC", help="Exit with 1 on a higher AUC or a broken target."),
    ] = None,
    by: Annotated[
        str | None,
        Option(metavar="COLUMN[=VALUE]", help="Explain this slice of the target, or the worst."),
    ] = None,
    backbone: options.BackboneName = defaults.BACKBONE,
    weights: options.Weights = None,
    domain_backbone: options.DomainBackbone = defaults.DOMAIN_BACKBONE,
    domain_weights: options.DomainWeights = None,
    source_up: options.SourceUp = None,
    target_up: options.TargetUp = None,
    device: options.Device = defaults.DEVICE,
    ray: options.Ray = None,
    seed: options.Seed = defaults.SEED,
    as_json: options.Json = False,
) -> None:
    """Say how two collections differ, where, why, and at what cost."""
    explanation = rootshift.explain(
        *opener.sides(source, target, source_up, target_up),
        out,
        maps=maps,
        map_method=map_method,
        square=square,
        stride=stride,
        sample=sample,
        quick=quick,
        masks=masks,
        classifier=own.described(),
        target_labels=target_labels,
        costs=costs,
        by=by,
        fail_above=fail_above,
        backbone=rootshift.Backbone(backbone, weights),
        domain_backbone=rootshift.Backbone(domain_backbone, domain_weights),
        device=device,
        ray=ray,
        seed=seed,
        command=options.typed_command(),
    )
    show(explanation, as_json=as_json, details=_details(explanation, out))
    if explanation.passed is False:
        raise Exit(NOT_PASSED)


def _details(explanation: Explanation, out: Path) -> Iterator[str]:
    if explanation.slices:
        yield from slice_table(explanation.slices)
    yield from (f"  {change}." for change in explanation.objects if change.findings)
    for rank, cause in enumerate(explanation.causes, start=1):
        yield f"  {rank}. {cause.name}: {cause.direction}."
        yield f"     {cause.extent} {cause.consequence}".rstrip()
    if explanation.remedy:
        yield f"The correction's code: {out / 'correction.py'}"
    if explanation.duplicates:
        yield f"Sets of identical files: {len(explanation.duplicates):,}. The report lists them."
    yield f"Verdict: {explanation.verdict}. Report: {out / 'report.html'}"
