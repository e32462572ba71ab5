"""`rootshift monitor`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import rootshift
from rootshift import defaults
from rootshift.cli import options
from rootshift.cli.classifier_options import ClassifierOptions, takes_classifier
from rootshift.cli.opener import Opener, reads_collections
from rootshift.cli.printing import show, slice_table

if TYPE_CHECKING:
    from rootshift.monitoring.check import Monitoring

ALARM = 1


@takes_classifier
@reads_collections
def monitor(
    opener: Opener,
    own: ClassifierOptions,
    reference: Annotated[
        str, Argument(help="Images on which the model works. Only the first call reads them.")
    ],
    batch: Annotated[str, Argument(help=f"The new images: {options.COLLECTION}.")],
    out: Annotated[Path, Option(help="The folder that keeps the history and the report.")],
    name: Annotated[str | None, Option(help="What to call the batch [its path].")] = None,
    by: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Check each value of this column, or each subfolder, apart."),
    ] = None,
    model: Annotated[Path | None, Option(help="A folder that adapt wrote.")] = None,
    max_loss: Annotated[
        float, Option(help="The points of accuracy that may be lost without an alarm.")
    ] = defaults.MAX_LOSS,
    target_labels: Annotated[
        Path | None, Option(help="Labels of random images of the batch: a table or class folders.")
    ] = None,
    sample: Annotated[
        int, Option(help="The most images to draw from the reference and from each batch.")
    ] = defaults.MONITOR_SAMPLE,
    side: options.Side = "target",
    backbone: options.BackboneName = defaults.BACKBONE,
    weights: options.Weights = None,
    device: options.Device = defaults.DEVICE,
    as_json: options.Json = False,
) -> None:
    """Check a batch against a reference. Exit with 1 if it is broken or will do harm."""
    if (classifier := own.described()) and model:
        raise rootshift.RootshiftError("give --model or --classifier, not both")
    is_started = (out / defaults.MONITOR_DATABASE).is_file()
    result = rootshift.monitor(
        None if reference == "-" else reference if is_started else opener.open(reference, None),
        opener.open(batch, None, is_target=True),
        out,
        name=name,
        by=by,
        model=classifier or model,
        max_loss=max_loss,
        target_labels=target_labels,
        sample=sample,
        side=side,
        backbone=rootshift.Backbone(backbone, weights),
        device=device,
    )
    show(result, as_json=as_json, details=_details(result, out))
    if result.status == "alarm":
        raise Exit(ALARM)


def _details(result: Monitoring, out: Path) -> Iterator[str]:
    if len(result.batches) > 1:
        yield from slice_table(result.batches)
    yield f"Status: {result.status}. Report: {out / 'report.html'}"
