"""The options that name the user's own classifier, declared once for every command."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import rootshift
from rootshift.cli.opener import numbers, with_options_of

if TYPE_CHECKING:
    from rootshift.classifier.description import Classifier

_OF_PIXELS = "One number or R,G,B, for pixels in 0..1."


@dataclass(frozen=True)
class ClassifierOptions:
    classifier: Annotated[
        Path | None, Option(help="Your own model: an ONNX file or a PyTorch checkpoint.")
    ] = None
    architecture: Annotated[
        str | None,
        Option(help="Its network: a timm or torchvision name, or package.module:function."),
    ] = None
    classifier_size: Annotated[int | None, Option(help="Its input size in pixels.")] = None
    classifier_mean: Annotated[
        str | None, Option(help=f"The mean that it subtracts. {_OF_PIXELS}")
    ] = None
    classifier_std: Annotated[
        str | None, Option(help=f"The deviation that it divides by. {_OF_PIXELS}")
    ] = None
    classes: Annotated[
        Path | None, Option(help="A file with its classes in order, one on each line.")
    ] = None

    def described(self) -> Classifier | None:
        if not self.classifier:
            if given := [name for name, value in vars(self).items() if value is not None]:
                option = given[0].replace("_", "-")
                raise rootshift.RootshiftError(f"--{option} is for a --classifier; give one too")
            return None
        mean, std = (
            None if text is None else numbers(f"--classifier-{name}", text, float)
            for name, text in (("mean", self.classifier_mean), ("std", self.classifier_std))
        )
        return rootshift.Classifier(
            self.classifier, self.architecture, self.classifier_size, mean, std, self.classes
        )

    def model_and_items(self, first: str, second: str | None) -> tuple[Classifier | Path, str]:
        """From a command's two arguments. A classifier takes the place of the first."""
        classifier = self.described()
        if classifier and (second is None or first == "-"):
            return classifier, second or first
        if classifier or second is None:
            raise rootshift.RootshiftError(
                "give a model's folder and the items, or the items and --classifier"
            )
        return Path(first), second


def takes_classifier(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's first parameter, a `ClassifierOptions`, by those options."""
    return with_options_of(ClassifierOptions, command)
