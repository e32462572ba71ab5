"""Arguments and options that several commands share."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from rootshift import defaults
from rootshift.defaults import UpAxis

COLLECTION = "a folder, an archive, a table, an array file or a video"
BACKBONES = "dinov2-small, dinov2-base, resnet18, resnet50, a timm name, or hf-hub:OWNER/NAME"

Source = Annotated[str, Argument(help=f"The labelled collection: {COLLECTION}.")]
Target = Annotated[str, Argument(help="The collection on which the model must work.")]
Model = Annotated[Path, Argument(help="A folder that adapt wrote.")]
ModelUnlessClassifier = Annotated[
    str,
    Argument(metavar="[MODEL]", help="A folder that adapt wrote. Leave it out for --classifier."),
]

BackboneName = Annotated[str, Option("--backbone", help=f"{BACKBONES}.")]
Weights = Annotated[Path | None, Option(help="A local weights file for the backbone.")]
Size = Annotated[int | None, Option(min=1, help="The backbone's input size in pixels [224].")]
DomainBackbone = Annotated[
    str, Option(help="The backbone of the classifier that tells the sides apart.")
]
DomainWeights = Annotated[Path | None, Option(help="A local weights file for that backbone.")]

Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1, mps, ...")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Compute on a Ray cluster, or 'local'.")]
Seed = Annotated[int, Option(help="One seed gives one result on one machine.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object and nothing else.")]
Html = Annotated[Path | None, Option(help="Also write a page to this file.")]
Side = Annotated[Literal["source", "target"], Option(help="Which collection the items are like.")]

Up = Annotated[UpAxis | None, Option(help="The shapes' up axis [y for GLB, otherwise z].")]
SourceUp = Annotated[UpAxis | None, Option(help="The up axis of the source's shapes.")]
TargetUp = Annotated[UpAxis | None, Option(help="The up axis of the target's shapes.")]

Preset = Annotated[
    defaults.Preset | None, Option(help="For network: paper uses the published rates.")
]
Train = Annotated[defaults.Part | None, Option(help="For network and finetune: the part to train.")]
Steps = Annotated[int | None, Option(help="For network and finetune: training steps.")]
BatchSize = Annotated[
    int | None, Option(help="For network and finetune: items from each side in a step.")
]
Rate = Annotated[float | None, Option(help="For network and finetune: a learning rate.")]
Adversary = Annotated[
    defaults.Adversary | None, Option(help="For network: the adversarial loss [cdan].")
]
LossWeight = Annotated[float | None, Option(help="For network: the weight of this loss.")]


def settings_from(kind: Any, options: dict[str, Any]) -> Any:
    """A settings class filled from the options of the same names. None if none was given."""
    given = {name: options[name] for name in kind.__dataclass_fields__ if options[name] is not None}
    return kind(**given) if given else None


def typed_command() -> str:
    return shlex.join(["rootshift", *sys.argv[1:]])
