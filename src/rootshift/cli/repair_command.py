"""`rootshift repair`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import rootshift
from rootshift import defaults
from rootshift.cli import options
from rootshift.cli.classifier_options import ClassifierOptions, takes_classifier
from rootshift.cli.opener import Opener, reads_collections
from rootshift.cli.printing import show


@takes_classifier
@reads_collections
def repair(
    opener: Opener,
    own: ClassifierOptions,
    source: Annotated[str, Argument(help="The labelled images, or - if you do not have them.")],
    target: options.Target,
    out: Annotated[Path, Option(help="The folder for the new weights and the report.")],
    teacher: Annotated[
        Path | None, Option(help="A model's folder to learn from. By default, adapt is run.")
    ] = None,
    steps: Annotated[int | None, Option(help="Training steps.")] = None,
    learning_rate: Annotated[float | None, Option(help="The highest learning rate.")] = None,
    workers: Annotated[
        int | None, Option(help="Processes that share the training [one for each GPU].")
    ] = None,
    device: options.Device = defaults.DEVICE,
    ray: options.Ray = None,
    seed: options.Seed = defaults.SEED,
    as_json: options.Json = False,
) -> None:
    """Retrain your own network so that it works on the target too."""
    if not (classifier := own.described()):
        raise rootshift.RootshiftError("give your model's checkpoint with --classifier")
    result = rootshift.repair(
        None if source == "-" else opener.open(source, None),
        opener.open(target, None, is_target=True),
        out,
        classifier=classifier,
        teacher=teacher,
        steps=steps,
        learning_rate=learning_rate,
        workers=workers,
        device=device,
        ray=ray,
        seed=seed,
        command=options.typed_command(),
    )
    files = f"Weights: {out / 'weights.safetensors'}. Report: {out / 'report.html'}"
    show(result, as_json=as_json, details=[files])
